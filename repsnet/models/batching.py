"""Batches that fit a GPU: sized by its free memory, and halved when it runs out all the same."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import torch

from repsnet.devices import free_bytes
from repsnet.errors import GpuMemoryError

T = TypeVar("T")
R = TypeVar("R")

_USABLE = 0.8  # of the free memory; the rest is for activations and fragmentation


def fitting(device: torch.device, each: int, most: int) -> int:
    """How many items of `each` bytes this GPU has room for now: from 1 to `most`."""
    return max(1, min(most, int(_USABLE * free_bytes(device)) // each))


def in_batches(
    work: Callable[[list[T]], Iterable[R]],
    items: Iterable[T],
    size: int,
    what: str,
    remedy: str = "",
    *,
    retry: bool = True,
) -> Iterator[R]:
    """The results of `work` on batches of `size`. One that runs out of memory is tried in halves.

    `what` and `remedy` word the error for a single item that does not fit.
    """
    rest, batch = iter(items), list[T]()
    while batch := batch + list(islice(rest, max(0, size - len(batch)))):
        own = batch[:size]
        with memory_explained(what, remedy):
            try:
                results: list[R] | None = list(work(own))
            except (torch.OutOfMemoryError, GpuMemoryError):
                if len(own) == 1 or not retry:
                    raise
                results = None
        if results is None:  # only here has the traceback let go of the attempt's tensors
            torch.cuda.empty_cache()
            size = len(own) // 2
        else:
            batch = batch[size:]
            yield from results


@contextmanager
def memory_explained(what: str, remedy: str = "") -> Iterator[None]:
    """Turn running out of GPU memory into a short error. `remedy` is what this work could spare."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = f"{remedy}, end" if remedy else "End"
        raise GpuMemoryError(
            f"the GPU ran out of memory while {what}. {advice} any other work on this GPU, or use "
            "one with more memory."
        ) from error
