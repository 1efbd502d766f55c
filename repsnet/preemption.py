"""Notice that training must stop soon, so that it saves a checkpoint first.

A signal or the job's driver gives notice to the main worker. The training loop acts on it.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_notice = threading.Event()
_listening = threading.Event()


class Preempted(BaseException):
    """Raised by every worker once the checkpoint that a notice asked for is saved."""


def noticed() -> bool:
    """Whether this process has had notice. It costs nothing, so ask after every step."""
    return _notice.is_set()


def give_notice() -> None:
    _notice.set()


@contextmanager
def listening() -> Iterator[None]:
    """Marks a loop that answers a notice. Outside one there is nothing to save, or to wait for."""
    _listening.set()
    try:
        yield
    finally:
        _listening.clear()


def is_listening() -> bool:
    return _listening.is_set()


@contextmanager
def saved_on_sigterm(will_save: Callable[[], bool] = is_listening) -> Iterator[None]:
    """SIGTERM ends the process with its usual status, but lets a listening loop save first.

    A second SIGTERM does not wait. `will_save` is for a driver, whose loop runs elsewhere.
    """
    terminated = SystemExit(128 + signal.SIGTERM)
    received: list[int] = []

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if noticed() or not will_save():
            raise terminated
        give_notice()

    can_handle = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, on_sigterm) if can_handle else None
    try:
        yield
        if noticed():  # too late for the loop, but whatever follows must not start
            raise terminated
    except Preempted:
        raise terminated from None
    except SystemExit:
        if received:  # an exit raised while Ray is waiting comes out with status 1
            raise terminated from None
        raise
    finally:
        if can_handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
        _notice.clear()
