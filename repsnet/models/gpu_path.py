"""Where a GPU is best served by other code than a CPU, a dry run on the CPU has to take it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_forced = ContextVar("gpu_path", default=False)


def takes_gpu_path(device: torch.device) -> bool:
    """Ask this, and not the device's type, wherever the choice changes a training step's memory."""
    return device.type != "cpu" or _forced.get()


@contextmanager
def gpu_path_forced() -> Iterator[None]:
    token = _forced.set(True)
    try:
        yield
    finally:
        _forced.reset(token)
