"""Uniform sampling of the frames or slices of a series that is too long."""

from collections.abc import Sequence
from typing import TypeVar

from repsnet.imaging import limits

_T = TypeVar("_T")


def uniform_sample(items: Sequence[_T], limit: int) -> list[_T]:
    """The middle item of each of `limit` equal stretches, in order; all, if there are no more."""
    if len(items) <= limit:
        return list(items)
    return [items[(2 * i + 1) * len(items) // (2 * limit)] for i in range(limit)]


def kept_frames(length: int) -> list[int]:
    """Which of a clip's frames every reader keeps."""
    return uniform_sample(range(length), limits.KEPT_FRAMES)


def _shares(lengths: Sequence[int], limit: int) -> list[int]:
    """How many to take from each series: equally, with what a short one leaves given to others.

    So a scout view is not lost beside 300 slices. With more series than that, the longest win.
    """
    taken = [0] * len(lengths)
    longest_first = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    left = min(limit, sum(lengths))
    while left:
        for i in [i for i in longest_first if taken[i] < lengths[i]][:left]:
            taken[i] += 1
            left -= 1
    return taken


def spread(groups: Sequence[Sequence[_T]], most: int) -> list[_T]:
    """Up to `most` items in their order, with each group sampled uniformly for its share."""
    counts = _shares([len(group) for group in groups], most)
    return [
        item for group, n in zip(groups, counts, strict=True) for item in uniform_sample(group, n)
    ]
