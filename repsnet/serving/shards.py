"""The index as Serve deployments: one for each shard, and the client that asks them all."""

import asyncio
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from repsnet.inference.metadata import find_index, open_model
from repsnet.progress import say, warn
from repsnet.ray_internals import keep_replica_on_loopback
from repsnet.retrieval.entries import SearchFilter, SearchResult, Vectors
from repsnet.retrieval.io import StoredIndex
from repsnet.retrieval.shard_set import ShardResult, ShardSet, merge_results

if TYPE_CHECKING:
    from ray.serve import Application
    from ray.serve.handle import DeploymentHandle, DeploymentResponse

REFRESH_SECONDS = 2.0  # between looks at the index's manifest
PATIENCE_SECONDS, SECONDS_A_QUERY = 3.0, 0.025  # a shard that takes longer counts as down
_PROBE_SECONDS = 0.25  # between tries of a shard that is down
_START_SECONDS = 10.0  # for a new handle to find its replicas
_LAST_SECONDS = 0.2

Pending = Callable[
    [float], ShardResult | str
]  # waits until a deadline for a part, or says why none came


def bind_shards(model: str, **deployment_options: Any) -> list["Application"]:
    """A deployment for each shard that the index has now. Options are `serve.deployment`'s."""
    from ray import serve

    artefact, card = open_model(model)
    if (uri := find_index(artefact.uri, card)) is None:
        return []
    count = StoredIndex(uri).for_model(artefact.fingerprint).shards
    options: dict[str, Any] = {"ray_actor_options": {"num_cpus": 0}, "max_ongoing_requests": 16}
    return [
        serve.deployment(name=f"shard-{number}", **options | deployment_options)(_Replica).bind(
            uri, artefact.fingerprint, number, count
        )
        for number in range(count)
    ]


class _Replica:
    def __init__(self, uri: str, model: str, number: int, of: int) -> None:
        keep_replica_on_loopback()
        self._share = ShardSet(uri, model, number, of)
        self._follower = Thread(target=self._follow, daemon=True)
        self._follower.start()

    def _follow(self) -> None:
        while True:
            time.sleep(REFRESH_SECONDS)
            self._share.refresh()

    async def check_health(self) -> None:
        if not self._follower.is_alive():  # say, out of memory: Serve then starts a fresh replica
            raise RuntimeError("this shard no longer follows changes to its index")

    async def __call__(
        self, queries: Vectors, scopes: Sequence[SearchFilter], count: int, model: str, of: int
    ) -> ShardResult | None:
        return await asyncio.to_thread(self._share.search, queries, scopes, count, model, of)


class RemoteShards:
    """A `Searcher` for the model with this fingerprint. Use it from a thread, not the loop."""

    def __init__(self, handles: Sequence["DeploymentHandle[Any]"], model: str) -> None:
        self._links = [_ShardClient(handle, model, len(handles)) for handle in handles]
        self._ready_by = time.monotonic() + _START_SECONDS
        for link in self._links:
            weakref.finalize(self, link.closed.set)

    def search_all(
        self, queries: Vectors, scopes: Sequence[SearchFilter], count: int
    ) -> SearchResult:
        for link in self._links:
            link.met.wait(max(0.0, self._ready_by - time.monotonic()))
        asked = [link.ask(queries, scopes, count) for link in self._links]
        deadline = time.monotonic() + PATIENCE_SECONDS + SECONDS_A_QUERY * len(scopes)
        parts = [link.collect(one, deadline) for link, one in zip(self._links, asked, strict=True)]
        return merge_results(parts, len(scopes), count)


class _ShardClient:
    """The way to one shard. Once it fails, only a background probe waits for it."""

    def __init__(self, handle: "DeploymentHandle[Any]", model: str, of: int) -> None:
        self._handle, self._model, self._of = handle, model, of
        self.met, self.closed = Event(), Event()
        self._down = Lock()  # held while the probe runs
        self._sample: tuple[Vectors, Sequence[SearchFilter], int] = (
            np.empty((0, 0), np.float32),
            [],
            0,
        )
        self._mark_down()

    def ask(self, queries: Vectors, scopes: Sequence[SearchFilter], count: int) -> Pending | None:
        if self._down.locked():
            return None
        self._sample = queries[:1], scopes[:1], count  # a slow shard passes an empty probe
        return self._send(queries, scopes, count)

    def collect(self, pending: Pending | None, deadline: float) -> ShardResult | None:
        result = pending(deadline) if pending else None
        if isinstance(result, str):
            if self._mark_down():
                warn(f"{self._handle.deployment_name} is down ({result}): replies are degraded")
            return None
        return result

    def _send(self, queries: Vectors, scopes: Sequence[SearchFilter], count: int) -> Pending:
        try:
            response = self._handle.remote(queries, list(scopes), count, self._model, self._of)
        except Exception as error:  # noqa: BLE001 (as in `_result`)
            cause = type(error).__name__
            return lambda deadline: cause
        return partial(_result, cast("DeploymentResponse[ShardResult | None]", response))

    def _mark_down(self) -> bool:
        if was_up := self._down.acquire(blocking=False):
            Thread(target=self._probe, daemon=True).start()
        return was_up

    def _probe(self) -> None:
        while isinstance(self._send(*self._sample)(time.monotonic() + PATIENCE_SECONDS), str):
            if self.closed.wait(_PROBE_SECONDS):
                return
        self._down.release()
        if self.met.is_set():
            say(f"{self._handle.deployment_name} answers again")
        self.met.set()


def _result(
    response: "DeploymentResponse[ShardResult | None]", deadline: float
) -> ShardResult | str:
    try:
        # A moment is left even past the deadline, to fetch what arrived while others were awaited.
        part = response.result(timeout_s=max(_LAST_SECONDS, deadline - time.monotonic()))
    except Exception as error:  # noqa: BLE001 (Ray, Serve and gRPC each have their own kinds)
        with suppress(Exception):  # cancelling raises a failed request's error again
            response.cancel()  # type: ignore[no-untyped-call]
        return type(error).__name__
    return part or "it holds no index for this model"
