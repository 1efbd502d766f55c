"""Notice that training must stop soon, so that it saves a checkpoint first.

A signal or the job's driver gives notice to the main worker. The training loop acts on it.
"""

import signal
import threading
from collections.abc import Iterator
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
def saved_on_sigterm() -> Iterator[None]:
    """SIGTERM ends the process with its usual status, but lets a listening loop save first.

    A second SIGTERM does not wait.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    terminated = SystemExit(128 + signal.SIGTERM)

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        if noticed() or not is_listening():
            raise terminated
        give_notice()

    before = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    except Preempted:
        raise terminated from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
        _notice.clear()
