"""Which of a study's frames are stills and which are series, in what order, from headers alone."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repsnet.imaging import limits
from repsnet.imaging.image_file import ImageFile
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.sampling import spread, uniform_sample
from repsnet.imaging.sources import natural_key
from repsnet.imaging.study import Axis, Place, SlicePosition

_FEWEST_SLICES = 3  # two images are views, not a series
_BESIDE_SERIES = MOST_IMAGES // 2  # stills; the rest of what a model sees is left to key slices
_PARALLEL = 0.9999  # the cosine of 0.8 degrees
_SAME_PLACE = 0.005  # millimetres


class FrameRef(NamedTuple):
    file: int
    frame: int  # among that file's kept frames


@dataclass(frozen=True)
class SeriesLayout:
    axis: Axis
    frames: Sequence[FrameRef]
    positions: Sequence[SlicePosition]
    length: int


@dataclass(frozen=True)
class Layout:
    stills: Sequence[FrameRef]
    series: Sequence[SeriesLayout]
    even: Sequence[Place]  # see `StudyImages`
    warnings: Sequence[str]


def arrange(files: Sequence[ImageFile], most: int = MOST_IMAGES) -> Layout:
    """Pages and second copies of a slice are left out. Patients are not compared.

    `most` is the number of stills, and of the even choice.
    """
    kept, left_out = _without_pages_and_copies(files)
    total = 0
    for at in kept:
        limits.check_slices(total := total + files[at].frames, files[at].name)
    order = _chosen_files(files, kept, len(kept))
    rank = {at: place for place, at in enumerate(order)}
    series, located = [], defaultdict[Hashable, list[FrameRef]](list)
    for at in order:
        file = files[at]
        refs = [FrameRef(at, frame) for frame in range(file.frames)]
        if file.axis:
            series.append(SeriesLayout(file.axis, refs, file.positions, file.length))
        elif file.header and file.locations and not (file.header.is_projection and not refs[1:]):
            located[file.header.series_key, file.width, file.height] += refs
    for refs in located.values():
        series += _stacks(files, refs)
    taken = {ref for one in series for ref in one.frames}
    every = (FrameRef(at, frame) for at in order for frame in range(files[at].frames))
    stills = [ref for ref in every if ref not in taken]
    if series or len(stills) > max(most, MOST_IMAGES):
        stills, piles = _piled(files, stills)
        series += piles
    even = _even(files, kept, most)
    if len(stills) > most:
        stills = [ref for ref in stills if ref in even]
    series = sorted(series, key=lambda one: min(rank[ref.file] for ref in one.frames))
    places = {ref: Place(None, at) for at, ref in enumerate(stills)}
    for number, one in enumerate(series):
        places |= {ref: Place(number, at) for at, ref in enumerate(one.frames)}
    return Layout(stills, series, [places[ref] for ref in even], left_out_warnings(left_out))


def left_out_warnings(causes: Counter[str]) -> list[str]:
    return [
        f"{'1 file was' if count == 1 else f'{count:,} files were'} left out of the study: {cause}."
        for cause, count in causes.items()
    ]


def _without_pages_and_copies(files: Sequence[ImageFile]) -> tuple[list[int], Counter[str]]:
    kept, seen, left_out = [], set[Hashable](), Counter[str]()
    for at, file in enumerate(files):
        header = file.header
        is_slice = header and header.uid and file.locations and not header.is_projection
        key = (header.copy_key, *file.locations) if header and is_slice else None
        if file.page:
            left_out[f"{file.page} is not an image of the patient"] += 1
        elif key and key in seen:
            left_out["a second copy of a slice"] += 1
        else:
            kept.append(at)
            seen.add(key)
    return kept, left_out


def _chosen_files(files: Sequence[ImageFile], kept: Sequence[int], most: int) -> list[int]:
    headers = {id(header): header for at in kept if (header := files[at].header)}
    if len(kept) < 2 or not all(files[at].header for at in kept):
        return uniform_sample(kept, most)  # unless all are DICOM, the caller's order is the best
    from repsnet.imaging.dicom.series import choose  # pydicom is slow to import

    places = defaultdict[int, list[int]](list)  # one file may be listed twice
    for at in reversed(kept):
        places[id(files[at].header)].append(at)
    listed = [headers[id(files[at].header)] for at in kept]
    return [places[id(header)].pop() for header in choose(listed, most)]


def _even(files: Sequence[ImageFile], kept: Sequence[int], most: int) -> list[FrameRef]:
    """Files are sampled first, series by series, and then the frames of each."""
    groups = []
    for at in _chosen_files(files, kept, most):
        room = limits.max_frames(most, files[at].width, files[at].height)
        groups.append([FrameRef(at, n) for n in uniform_sample(range(files[at].frames), room)])
    return spread(groups, most)


def _stacks(files: Sequence[ImageFile], refs: Sequence[FrameRef]) -> Iterator[SeriesLayout]:
    """A DICOM series' sets of parallel slices, each ordered along its normal."""
    refs = sorted(refs, key=lambda ref: (_number(files[ref.file]), ref.frame))
    found = [files[ref.file].locations[ref.frame] for ref in refs]
    normals, corners = np.array([it.normal for it in found]), np.array([it.corner for it in found])
    left = np.arange(len(refs))
    while len(left):
        normal = normals[left[0]]
        parallel = np.abs(normals[left] @ normal) >= _PARALLEL
        parallel[0] = True  # even if absurd tags made it no number
        members, left = left[parallel], left[~parallel]
        if len(members) >= _FEWEST_SLICES:
            # Under a tilted gantry the table's travel is longer than the distance between slices.
            yield from _volumes([refs[i] for i in members], corners[members] @ normal)


def _volumes(refs: Sequence[FrameRef], depths: np.ndarray) -> Iterator[SeriesLayout]:
    """One volume; or one for each phase or echo, if every place is scanned equally often."""
    order = np.argsort(depths, stable=True)
    steps = np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1
    places = [sorted(place.tolist()) for place in np.split(order, steps)]
    if len({len(place) for place in places}) > 1:
        volumes = [[at for place in places for at in place]]
    elif len(places) < len(places[0]) and len(places) < _FEWEST_SLICES:
        yield from (_unplaced("time", [refs[at] for at in place]) for place in places)
        return
    else:
        volumes = [list(volume) for volume in zip(*places, strict=True)]
    for volume in volumes:
        offsets = (depths[volume] - depths[volume[0]]).round(3).tolist()
        positions = [SlicePosition(index, offset) for index, offset in enumerate(offsets)]
        yield SeriesLayout("space", [refs[at] for at in volume], positions, len(volume))


def _piled(
    files: Sequence[ImageFile], stills: list[FrameRef]
) -> tuple[list[FrameRef], list[SeriesLayout]]:
    """Too many stills become series: by DICOM series, multi-page file or folder, or else as one."""
    if len(stills) <= _BESIDE_SERIES:
        return stills, []
    groups = defaultdict[Hashable, list[FrameRef]](list)
    for ref in stills:
        file = files[ref.file]
        folder = ref.file if file.frames > 1 else file.name.rpartition("/")[0]
        groups[file.header.series_key if file.header else folder].append(ref)
    piles = [group for group in groups.values() if len(group) >= _FEWEST_SLICES]
    taken = {ref for pile in piles for ref in pile}
    stills = [ref for ref in stills if ref not in taken]
    if len(stills) > _BESIDE_SERIES:
        stills, piles = [], [*piles, stills]
    for pile in piles:
        if not all(files[ref.file].header for ref in pile):
            pile.sort(key=lambda ref: (_number(files[ref.file]), natural_key(files[ref.file].name)))
    return stills, [_unplaced("space", pile) for pile in piles]


def _unplaced(axis: Axis, refs: Sequence[FrameRef]) -> SeriesLayout:
    return SeriesLayout(axis, refs, [SlicePosition(index) for index in range(len(refs))], len(refs))


def _number(file: ImageFile) -> tuple[int, int]:
    return file.header.numbers if file.header else (0, 0)
