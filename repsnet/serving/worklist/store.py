"""An ingress's way to the worklist's database."""

import time
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from anyio import CapacityLimiter, to_thread

from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.schemas import Destination
from repsnet.clinical.worklist import Worklist
from repsnet.serving.worklist.config import WorklistConfig

_THREADS = 8
_PAUSE = 2.0  # seconds

P = ParamSpec("P")
T = TypeVar("T")


def open_store(config: WorklistConfig, patience: float = 0) -> Worklist:
    """Waits `patience` seconds for a database that is down."""
    addresses: dict[Destination, str | None] = {"pacs": config.pacs, "ris": config.ris}
    destinations = [name for name, address in addresses.items() if address]
    deadline = time.monotonic() + patience
    while True:
        try:
            return Worklist(config.database, destinations, organisation=config.organisation)
        except DatabaseUnavailableError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_PAUSE)


class Threads:
    """The store's own, so that a database that hangs holds up no prediction."""

    def __init__(self) -> None:
        self._limiter = CapacityLimiter(_THREADS)

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await to_thread.run_sync(partial(call, *args, **kwargs), limiter=self._limiter)
