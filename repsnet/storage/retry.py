"""The time limits for retrying a store that does not answer."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from repsnet.errors import RepsNetError

WAIT, FIRST_WAIT = "REPSNET_S3_WAIT", "REPSNET_S3_FIRST_WAIT"
_DEFAULTS = {WAIT: 180.0, FIRST_WAIT: 3.0}

_limit: ContextVar[float] = ContextVar("limit", default=math.inf)


def seconds(*, reached: bool) -> float:
    """The retry limit: short until the store has answered once, as it may be mistyped."""
    name = WAIT if reached else FIRST_WAIT
    try:
        wait = float(os.environ.get(name) or _DEFAULTS[name])
    except ValueError:
        wait = math.nan
    if not wait >= 0:
        raise RepsNetError(f"{name}={os.environ[name]} is not a number of seconds. Correct it.")
    return min(wait, _limit.get())


def for_workers() -> dict[str, str]:
    """Environment variables that give a worker the long limit from its first request.

    It may start in the middle of an outage, and its driver has reached the store already.
    """
    return {FIRST_WAIT: f"{seconds(reached=True):g}"}


@contextmanager
def at_most(limit: float) -> Iterator[None]:
    """Cap the retry limit in this thread, for work that is optional or will be repeated."""
    token = _limit.set(limit)
    try:
        yield
    finally:
        _limit.reset(token)
