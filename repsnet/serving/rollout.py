"""Keeps the model that is at a URI in service, and replaces it without dropping a request.

The ingress is one Serve application, and each model with its shards another. So the old model keeps
its own shards until its last request has ended, and a new one that fails changes nothing.
"""

import math
import os
import re
import threading
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.schema import ApplicationStatusOverview

from repsnet.errors import RepsNetError
from repsnet.orchestration.capacity import largest_node, room_for
from repsnet.progress import say, warn
from repsnet.ray_internals import delete_application
from repsnet.serving.application import QUIET, ServeConfig, bind_ingress, bind_model, offer_of
from repsnet.serving.info import ServerInfo
from repsnet.serving.remote import PATIENCE, replicas_in
from repsnet.storage.files import is_remote

_FRONT = "repsnet"
_MOST_THREADS = 4
# Ray packs fractions onto one card. So a card's replicas reserve all of it but this sliver, which
# lets a roll-out start one replica of the new model when every card is taken.
_SLIVER = 0.01
_LOOK_EVERY, _POLL_EVERY = 3.0, 0.25  # seconds
_DRAIN_PATIENCE = 30.0  # seconds; an ingress that is silent for so long finishes nothing
_LAST_WRITES = 1.0  # seconds for the proxy to send the last replies, since Serve just kills it


@dataclass(frozen=True)
class Release:
    arguments: ServeConfig
    offer: ServerInfo

    @property
    def identity(self) -> tuple[str, str, bool]:
        """A first index needs shards, so it is rolled out like a new model."""
        return self.arguments.model, self.offer.info.model, self.offer.has_index


def release_at(arguments: ServeConfig) -> Release:
    """A link is followed now, so that a replica that restarts later loads the same model."""
    if not is_remote(arguments.model):
        arguments = arguments.model_copy(update={"model": os.path.realpath(arguments.model)})
    return Release(arguments, offer_of(arguments))


def room_for_replicas() -> int:
    return max(1, _cards() or int(largest_node("CPU") // _MOST_THREADS))


def _cards() -> int:
    return max(int(largest_node("GPU")), room_for({"GPU": 1}))


def _replicas_a_card(replicas: int) -> int:
    return math.ceil(replicas / _cards())


def _gpu_share(replicas: int) -> float:
    """What a replica reserves, so that they spread evenly. With a card each, none shares one."""
    return int(1000 * (1 - _SLIVER) / _replicas_a_card(replicas)) / 1000 if _cards() else 0


@cache
def _lock_router_configs() -> None:
    """Making one sets and clears a flag of the whole process, and fails if two threads overlap.

    A roll-out makes them in its own thread, and so does `serve.status()` in the caller's.
    """
    lock, unlocked = threading.Lock(), RequestRouterConfig.__init__

    def locked(self: RequestRouterConfig, **fields: Any) -> None:
        with lock:
            unlocked(self, **fields)

    RequestRouterConfig.__init__ = locked  # type: ignore[method-assign]


class Rollouts:
    def __init__(self, keyed: bool) -> None:
        _lock_router_configs()
        self._keyed, self._count, self._serving = keyed, 0, ""
        self.stopped = threading.Event()

    def start(self, release: Release) -> None:
        self._serving = self._next_name()
        _start_model(self._serving, release.arguments)
        self._start_ingress(self._serving, release.offer)
        self._wait_for(self._serving, _FRONT)

    def follow(self, arguments: ServeConfig, release: Release) -> None:
        """Until `stopped` is set. A model that fails to start is not tried again."""
        tried, complaint = release.identity, ""
        while not self.stopped.wait(_LOOK_EVERY):
            try:
                if (release := release_at(arguments)).identity != tried:
                    tried = release.identity
                    self._replace(release)
                complaint = ""
            except Exception as error:  # noqa: BLE001 - the next model must still be noticed
                if complaint != (complaint := str(error)) and not self.stopped.is_set():
                    warn(f"the model in service stays. {error}")

    def drain(self) -> None:
        """Have the ingress refuse new requests, and wait for those in flight."""
        ingress: Any = serve.get_deployment_handle("ingress", _FRONT)
        deadline, told = time.monotonic() + PATIENCE, False
        while time.monotonic() < deadline:
            # In a roll-out there are two: Serve drains the old one, and then the new one is asked.
            alone = _has_settled(serve.status().applications[_FRONT])
            in_flight = sum(ingress.broadcast("drain").results(timeout_s=_DRAIN_PATIENCE))
            if alone and not in_flight:
                break
            if not told:
                say("Finishing the requests in flight. Another Ctrl-C drops them.")
                told = True
            time.sleep(_POLL_EVERY)
        time.sleep(_LAST_WRITES)

    def _replace(self, release: Release) -> None:
        say(f"Rolling out model {release.offer.info.model}")
        name, squeezed = self._next_name(), self._cards_are_taken(release.arguments.replicas)
        _start_model(name, release.arguments, squeezed=squeezed)
        try:
            self._wait_for(name)
        except RepsNetError:
            delete_application(name)
            raise
        self._start_ingress(name, release.offer)
        self._wait_for(_FRONT)
        delete_application(self._serving)
        self._serving = name
        say(f"Serving model {release.offer.info.model}")
        if squeezed:  # Serve ends that replica once one with a card of its own is up
            _start_model(name, release.arguments)
            self._wait_for(name)

    def _next_name(self) -> str:
        self._count += 1
        return f"{_FRONT}-model-{self._count}"

    def _cards_are_taken(self, replicas: int) -> bool:
        if not _cards():
            return False
        model = serve.status().applications[self._serving].deployments["model"]
        return sum(model.replica_states.values()) >= _cards() * _replicas_a_card(replicas)

    def _start_ingress(self, name: str, offer: ServerInfo) -> None:
        model = serve.get_deployment_handle("model", name)
        ingress = bind_ingress(model, offer, keyed=self._keyed)
        _deploy(serve.RunTarget(ingress, _FRONT, logging_config=QUIET))

    def _wait_for(self, *names: str) -> None:
        while not self.stopped.wait(_POLL_EVERY):
            applications = serve.status().applications
            settled = [_has_settled(applications[name]) for name in names]  # any one may raise
            if all(settled):
                return
        raise RepsNetError("the server is stopping.")


def _start_model(name: str, arguments: ServeConfig, *, squeezed: bool = False) -> None:
    """`squeezed` starts a single replica, on a card that the model in service holds."""
    replicas, cpus = arguments.replicas, largest_node("CPU")
    threads = int(min(_MOST_THREADS, max(1, cpus // replicas)))
    application = bind_model(
        arguments.model_copy(update={"replicas": 1}) if squeezed else arguments,
        threads=None if "OMP_NUM_THREADS" in os.environ else threads,
        cpus=_reserved(min(threads, cpus / replicas)),
        gpus=_SLIVER if squeezed else _gpu_share(replicas),
    )
    _deploy(serve.RunTarget(application, name, route_prefix=None, logging_config=QUIET))


def _reserved(share: float) -> float:
    """Under half of its share: a roll-out has two of each replica, beside ingress and shards."""
    return int(share * 400) / 1000


def _deploy(target: serve.RunTarget) -> None:
    serve.run_many([target], wait_for_applications_running=False)


def _has_settled(application: ApplicationStatusOverview) -> bool:
    """Its replicas are up, and those that they replace have finished their requests."""
    deployments = application.deployments.values()
    if application.status == "DEPLOY_FAILED":
        log = "\n".join([application.message, *(one.message for one in deployments)])
        causes = re.findall(r"^[\w.]+Error: (.+)", log, re.MULTILINE) or [log.strip()]
        raise RepsNetError(f"a replica did not start: {causes[-1]}")
    stopping = any(replicas_in("STOPPING", one) for one in deployments)
    return application.status == "RUNNING" and not stopping
