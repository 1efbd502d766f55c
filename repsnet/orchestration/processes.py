"""The state of this process that Ray changes: children, signals, environment and streams."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def with_descendants(parents: set[psutil.Process]) -> set[psutil.Process]:
    family = set(parents)
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            family.update(parent.children(recursive=True))
    return family


def kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


@contextmanager
def ended_by_signals() -> Iterator[None]:
    """Make a signal unwind the block, and end the process with the status that a shell expects.

    An exit raised while Ray is waiting comes out with status 1, whatever it was given.
    """
    received: list[int] = []

    def leave(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    handle((signal.SIGTERM, signal.SIGHUP), leave)
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if received:
            raise SystemExit(128 + received[0]) from None
        if error.code in (0, 1) and signal.getsignal(signal.SIGINT) is not on_ctrl_c:
            raise KeyboardInterrupt from None  # Ray Train's own handler exits instead of raising
        raise


def handle(
    numbers: tuple[signal.Signals, ...],
    handler: Callable[[int, FrameType | None], object] | int | None,
) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        for number in numbers:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, handler)


@contextmanager
def signals_restored() -> Iterator[None]:
    """Restore the signal handlers afterwards: Ray and Ray Train leave their own in place."""
    handlers = {number: signal.getsignal(number) for number in ENDING}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def errors_to(path: Path) -> Iterator[None]:
    """Divert standard error below Python, where Ray's C++ core announces its log level."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with path.open("wb") as log:
            os.dup2(log.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
