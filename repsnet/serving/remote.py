"""The model's replicas, as the ingress reaches them."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cachetools import TTLCache, cached
from ray import serve
from ray.exceptions import ObjectLostError, RayActorError, RayError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import DeploymentStatusOverview

from repsnet.serving.jobs import BusyError, Job, JobResult, TextDelta

PATIENCE = 600.0  # seconds; a full queue of long reports on a small CPU

_DIED = (RayActorError, ObjectLostError)
_STATUS_AGE, _STATUS_PATIENCE = 1.0, 3.0


class RemoteModel:
    """A job whose replica dies is tried once more, and no more, in case it was the cause."""

    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        # A handle's type does not say whether its calls stream.
        self._run: Any = handle.options(method_name="run")
        self._stream: Any = handle.options(method_name="stream", stream=True)
        self._application = handle.app_name
        self._known: dict[str, int] = {}
        self._count = cached(TTLCache(1, _STATUS_AGE))(self._ask_the_controller)
        self._counting = asyncio.Lock()

    async def run(self, job: Job) -> JobResult:
        with _as_busy():
            with suppress(*_DIED):
                return await self._run_once(job)
            return await self._run_once(job)

    async def stream(self, job: Job) -> AsyncIterator[TextDelta | JobResult]:
        with _as_busy():
            started = False
            try:
                async for item in self._stream_once(job):
                    started = True
                    yield item
            except _DIED:
                if started:  # another replica's text might not continue it
                    raise
                async for item in self._stream_once(job):
                    yield item

    async def replicas(self) -> dict[str, int]:
        """Replicas answer without the controller, so while it is away its last word stands."""
        with suppress(TimeoutError, RayError):
            async with asyncio.timeout(_STATUS_PATIENCE), self._counting:
                self._known = await asyncio.to_thread(self._count)
        return self._known

    async def _run_once(self, job: Job) -> JobResult:
        response = self._run.remote(job)
        try:
            async with asyncio.timeout(PATIENCE):
                outcome: JobResult = await response
        except (TimeoutError, asyncio.CancelledError):
            response.cancel()
            raise
        return outcome

    async def _stream_once(self, job: Job) -> AsyncIterator[TextDelta | JobResult]:
        items, item = self._stream.remote(job), None
        try:
            while True:
                async with asyncio.timeout(PATIENCE):
                    item = await anext(items, None)
                if item is None:
                    return
                yield item
        except (TimeoutError, asyncio.CancelledError, GeneratorExit):
            items.cancel()
            raise

    def _ask_the_controller(self) -> dict[str, int]:
        application = serve.status().applications.get(self._application)
        return {
            # One on a node that is being stopped serves until its replacement is up.
            name: replicas_in("RUNNING", deployment) + replicas_in("PENDING_MIGRATION", deployment)
            for name, deployment in (application.deployments if application else {}).items()
            if name != "ingress"
        }


def replicas_in(state: str, deployment: DeploymentStatusOverview) -> int:
    """By the state's name, since Ray keeps its enumeration private."""
    return sum(count for name, count in deployment.replica_states.items() if name == state)


@contextmanager
def _as_busy() -> Iterator[None]:
    try:
        yield
    except (*_DIED, BackPressureError, DeploymentUnavailableError, TimeoutError):
        raise BusyError("No replica of the model answered. Send the request again.") from None
