"""Opens a study from files, folders, zips, uploads and open images."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, overload

from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.formats import START_BYTES, NoImageError, kind_of
from repsnet.imaging.identity import PATIENT_TAGS, Identity, first_time
from repsnet.imaging.image_file import ImageFile, ZipError, file_frames, inspect_file
from repsnet.imaging.layout import FrameRef, arrange, left_out_warnings
from repsnet.imaging.raster import displayable
from repsnet.imaging.sources import (
    GivenFile,
    Source,
    image_files,
    in_folder,
    in_zip,
    is_junk,
    source_of,
)
from repsnet.imaging.study import Frame, Series, StudyImages

if TYPE_CHECKING:
    from repsnet.imaging.dicom.series import Instance

Given = GivenFile | Image.Image


@dataclass
class StudyFiles:
    """A study's image files with their headers, before anything is decoded."""

    sources: list[Source | Image.Image] = field(default_factory=list)
    files: list[ImageFile] = field(default_factory=list)  # one for each
    left_out: Counter[str] = field(default_factory=Counter)  # files, by cause

    def frames(self, refs: Sequence[FrameRef]) -> Iterator[Frame]:
        """A file is opened once for each run of its frames."""
        for at, run in groupby(refs, key=lambda ref: ref.file):
            source = self.sources[at]
            if isinstance(source, Image.Image):
                yield Frame(displayable(source, "image"))
            else:
                yield from file_frames(source, self.files[at], [ref.frame for ref in run])


def open_study(given: Iterable[Given], lazy_stills: bool = False) -> StudyImages:
    """One study, whose series are decoded as they are read. Two patients or studies are refused.

    With `lazy_stills` a still is decoded whenever it is taken, so only one need be in memory,
    and the study's `identity` costs no more than its headers.
    """
    return study_of(study_files(given), lazy_stills)


def study_of(found: StudyFiles, lazy_stills: bool = False) -> StudyImages:
    layout, series = arrange(found.files), []
    for one in layout.series:
        header = found.files[one.frames[0].file].header
        measures = (header.hounsfield, header.spacing) if header else (False, None)
        read = partial(_slices, found, one.frames)
        series.append(Series(one.axis, one.positions, one.length, read, *measures))
    stills = _Stills(found.frames, layout.stills)
    return StudyImages(
        stills if lazy_stills else list(found.frames(layout.stills)),
        series,
        [*layout.warnings, *left_out_warnings(found.left_out)],
        layout.even,
        identity_of([file.header for file in found.files if file.header]),
    )


def study_files(given: Iterable[Given], tags: Sequence[str] = ()) -> StudyFiles:
    """Reads every file's header, and compares them for one patient and one study."""
    items, found, no_image = list(given), StudyFiles(), list[RepsNetError]()
    limits.check_files(len(items), "the study")

    def add(source: Source) -> None:
        try:
            found.files.append(inspect_file(source, tags))
            found.sources.append(source)
        except NoImageError as error:  # an export also holds reports, plans and the like
            found.left_out["DICOM, but no image"] += 1
            no_image.append(error)
        limits.check_files(len(found.files) + len(no_image), source.name)

    for item in items:
        if isinstance(item, Image.Image):
            found.files.append(ImageFile("", *item.size, keys=(0,)))
            found.sources.append(item)
            continue
        source = source_of(item)
        if not (inside := in_folder(item)):
            if items[1:] and is_junk(source.name.rpartition("/")[2]) and not _is_image(source):
                continue
            try:
                add(source)
                continue
            except ZipError:
                inside = in_zip(source)
        for member in (images := image_files(inside, source.name)):
            add(member)
        found.left_out += Counter({"not one of its images": len(inside) - len(images)})
    headers = [file.header for file in found.files if file.header]
    identity_of(headers)
    if items and not any(file.frames for file in found.files):
        raise _no_image(headers, no_image)
    return found


def identity_of(headers: Sequence["Instance"]) -> Identity:
    """Refuses headers of two patients or two studies."""
    if not headers:
        return Identity()
    from repsnet.imaging.dicom.series import check_one_study

    check_one_study(headers)
    tags = {keyword: value for header in headers for keyword, value in header.identity.items()}
    time = first_time(header.time for header in headers)
    patient = tuple(tags.get(keyword, "") for keyword in PATIENT_TAGS)
    return Identity(patient, tags.get("StudyInstanceUID", ""), time)


class _Stills(Sequence[Frame]):
    def __init__(
        self, read: Callable[[Sequence[FrameRef]], Iterator[Frame]], refs: Sequence[FrameRef]
    ) -> None:
        self._read, self._refs = read, refs

    def __len__(self) -> int:
        return len(self._refs)

    @overload
    def __getitem__(self, at: int) -> Frame: ...

    @overload
    def __getitem__(self, at: slice) -> Sequence[Frame]: ...

    def __getitem__(self, at: int | slice) -> Frame | Sequence[Frame]:
        if isinstance(at, slice):
            return _Stills(self._read, self._refs[at])
        [frame] = self._read([self._refs[at]])
        return frame


def _slices(found: StudyFiles, refs: Sequence[FrameRef], indices: Sequence[int]) -> Iterator[Frame]:
    return found.frames([refs[index] for index in indices])


def _is_image(source: Source) -> bool:
    with source.open() as stream:
        return kind_of(stream.read(START_BYTES)) is not None


def _no_image(headers: Sequence["Instance"], errors: Sequence[RepsNetError]) -> RepsNetError:
    if headers and headers[0].page:
        from repsnet.imaging.dicom.pages import PageError

        return PageError(headers[0].file, headers[0].page)
    return errors[0] if errors else RepsNetError("Only hidden files were given. Give an image.")
