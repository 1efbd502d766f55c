"""A study's images with their roles: still images, and series that are decoded as they are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from repsnet.imaging.identity import Identity

Axis = Literal["space", "time"]  # a volume's slices, or a clip's frames


@dataclass(frozen=True, slots=True)
class SlicePosition:
    """Where a slice lies in its series. A clip's frames are slices in time."""

    index: int  # from 0, among all of the source's slices, whether or not they were kept
    offset: float | None = None  # from the first: millimetres along the normal, or seconds


class Place(NamedTuple):
    """Which of a study's images."""

    series: int | None  # None for a still
    at: int  # into the stills, or into the series' `positions`


@dataclass(frozen=True)
class Frame:
    """One decoded image."""

    image: Image.Image  # as a viewer shows it: 8-bit "L" or "RGB"
    hounsfield: NDArray[np.int16] | None = None  # a CT's values, pixel for pixel; from -1024 up
    spacing: tuple[float, float] | None = None  # millimetres between rows, and between columns
    window: tuple[float, float] | None = None  # a CT file's own: its centre and width


@dataclass(frozen=True)
class Series:
    """Slices in their order. `read` takes rising indices into `positions`, and streams those."""

    axis: Axis
    positions: Sequence[SlicePosition]
    length: int  # of the source; `positions` has fewer where a long clip was thinned
    read: Callable[[Sequence[int]], Iterator[Frame]]
    hounsfield: bool = False  # whether its first slice has such values
    spacing: tuple[float, float] | None = None  # its first slice's


@dataclass(frozen=True)
class StudyImages:
    """All that one study shows, before any model's sampling and windows."""

    stills: Sequence[Frame] = ()
    series: Sequence[Series] = ()
    warnings: Sequence[str] = ()  # what was left out, and why
    # What `images.pooling=even` reads, in its order. It depends on how the images were split
    # into files, which only a reader knows. With None, each still and series gets an equal share.
    even: Sequence[Place] | None = None
    identity: Identity = Identity()  # noqa: RUF009  # frozen
