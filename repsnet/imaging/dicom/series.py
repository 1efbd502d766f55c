"""DICOM headers: slice order, checks of identity, and the choice of a study's files."""

import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO

import numpy as np
from pydicom import Dataset

from repsnet.errors import RepsNetError
from repsnet.imaging.dicom.measures import MEASURE_TAGS, is_hounsfield, is_localiser, pixel_spacing
from repsnet.imaging.dicom.pages import PAGE_TAGS, may_be_text, page_kind
from repsnet.imaging.dicom.parsing import items, number, numbers, parse, text, translate_errors
from repsnet.imaging.identity import PATIENT_TAGS
from repsnet.imaging.sampling import spread
from repsnet.imaging.suppress_logs import suppress_logs

_EVENTS = ("Study", "Series", "Acquisition", "Content")  # whose date and time are tried in turn
_TAGS = (
    *(f"{event}{part}" for event in _EVENTS for part in ("Date", "Time")),
    *("SamplesPerPixel", "BitsAllocated", *MEASURE_TAGS),
    *("BodyPartExamined", "Laterality", "ImageLaterality"),
    *("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "AccessionNumber", "PatientID"),
    *("Modality", "ViewPosition", "ViewCodeSequence", "SeriesNumber", "InstanceNumber"),
    *("ImagePositionPatient", "ImageOrientationPatient", *PATIENT_TAGS, *PAGE_TAGS),
)
_FRONTAL_VIEWS = ("pa", "ap", "frontal", "postero-anterior", "antero-posterior")
_FILMS = ("CR", "DX", "MG")
_PLANES = ("sagittal", "coronal", "axial")  # across DICOM's x, y and z


@dataclass(frozen=True, slots=True)
class Location:
    """Where a slice lies in the patient."""

    plane: str
    depth: float  # in mm: towards the patient's left, back or head
    normal: tuple[float, ...]  # of unit length, in that direction
    corner: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Instance:
    """One image file's header. A tag that the file lacks is ""."""

    file: str
    uid: str
    series: str
    study: str
    accession: str
    patient: str
    modality: str
    view: str | None
    numbers: tuple[int, int]  # of the series, and of the instance in it
    position: Location | None
    tags: Mapping[str, str]
    identity: Mapping[str, str]  # of the patient and the study, by keyword, in a form to compare
    page: str | None  # what it is, if no image of the patient
    may_be_text: bool  # only its pixels can say whether it is a page
    time: datetime | None = None  # of the study
    body_part: str | None = None
    side: str | None = None  # "L" or "R"
    shape: tuple[int, int, int] = (1, 0, 0)  # frames, rows and columns, as its tags claim
    plain_bytes: int = 0  # of one frame, uncompressed
    syntax: str = ""
    is_projection: bool = False  # a film or a localiser, which is no slice whatever its position
    hounsfield: bool = False
    spacing: tuple[float, float] | None = None

    @property
    def series_key(self) -> tuple[str, int]:
        """Where an anonymiser has blanked the UIDs, numbers still tell series apart."""
        return self.series, 0 if self.series else self.numbers[0]

    @property
    def copy_key(self) -> Hashable:
        """The same for two copies of a file. Some anonymisers give every file one UID."""
        return self.study, self.series, self.uid, self.numbers, self.position


def read_instance(stream: BinaryIO, file: str, name: str, tags: Sequence[str] = ()) -> Instance:
    """Raises NoImageError for DICOM files of other kinds. Pixels are not read."""
    with translate_errors(name), suppress_logs():
        dataset = parse(stream, name, [*_TAGS, *tags])
        position, page = slice_position(dataset, dataset), page_kind(dataset)
        codes = items(dataset, "ViewCodeSequence")
        view = text(dataset, "ViewPosition") or (text(codes[0], "CodeMeaning") if codes else "")
        series, own = (int(number(dataset, tag, 0)) for tag in ("SeriesNumber", "InstanceNumber"))
        frames, rows, columns, samples, bits = (
            max(int(number(dataset, tag, 1)), 1)
            for tag in ("NumberOfFrames", "Rows", "Columns", "SamplesPerPixel", "BitsAllocated")
        )
        side = (text(dataset, "ImageLaterality") or text(dataset, "Laterality")).upper()
        return Instance(
            file,
            uid=text(dataset, "SOPInstanceUID"),
            series=text(dataset, "SeriesInstanceUID"),
            study=text(dataset, "StudyInstanceUID"),
            accession=text(dataset, "AccessionNumber"),
            patient=text(dataset, "PatientID"),
            modality=text(dataset, "Modality"),
            view=view.lower() or (position.plane if position else None),
            numbers=(series, own),
            position=position,
            tags={keyword: value for keyword in tags if (value := text(dataset, keyword))},
            identity={
                keyword: sys.intern(value)  # a folder may have a million slices
                for keyword in (*PATIENT_TAGS, "StudyInstanceUID")
                if (value := text(dataset, keyword).rstrip("^").casefold())
            },
            page=page,
            may_be_text=not page and may_be_text(dataset),
            time=_time(dataset),
            body_part=sys.intern(text(dataset, "BodyPartExamined").upper()) or None,
            side=side if side in ("L", "R") else None,
            shape=(frames, rows, columns),
            plain_bytes=rows * columns * samples * bits // 8,
            syntax=sys.intern(str(dataset.file_meta.TransferSyntaxUID)),
            is_projection=is_localiser(dataset) or text(dataset, "Modality") in _FILMS,
            hounsfield=is_hounsfield(dataset, 0),
            spacing=pixel_spacing(dataset, 0),
        )


def _time(dataset: Dataset) -> datetime | None:
    """The first date that is valid, with its time of day if that is too."""
    for event in _EVENTS:
        day = re.sub(r"\D", "", text(dataset, f"{event}Date"))
        clock = text(dataset, f"{event}Time").replace(":", "").partition(".")[0]
        for written in (clock, ""):
            with suppress(ValueError):
                return datetime.fromisoformat(f"{day}T{written:0<6}")
    return None


def choose(instances: Iterable[Instance], limit: int) -> list[Instance]:
    """Up to `limit` files: frontal views first, then series by series, each sampled uniformly."""
    by_series: dict[str, list[Instance]] = defaultdict(list)
    for instance in sorted(instances, key=lambda it: (it.numbers, it.series, it.uid, it.file)):
        by_series[instance.series].append(instance)
    series = [
        [files[i] for i in anatomical_order([file.position for file in files])]
        for files in by_series.values()
    ]
    return sorted(spread(series, limit), key=lambda instance: instance.view not in _FRONTAL_VIEWS)


def slice_position(position: Dataset, orientation: Dataset) -> Location | None:
    """Where a slice lies in the patient. File names and instance numbers often disagree."""
    corner = numbers(position, "ImagePositionPatient")
    axes = numbers(orientation, "ImageOrientationPatient")
    if len(corner) != 3 or len(axes) != 6:
        return None
    normal = np.cross(axes[:3], axes[3:])
    axis = int(np.abs(normal).argmax())
    if normal[axis] == 0:
        return None
    normal *= np.sign(normal[axis])
    unit = tuple((normal / np.linalg.norm(normal)).round(6).tolist())
    return Location(_PLANES[axis], round(float(normal @ corner), 2), unit, tuple(corner))


def anatomical_order(positions: Sequence[Location | None]) -> list[int]:
    """Indices by plane and then by depth; in the given order if any position is missing."""
    known = [position for position in positions if position]
    if len(known) < len(positions):
        return list(range(len(positions)))
    return sorted(range(len(known)), key=lambda i: (known[i].plane, known[i].depth))


def conflict(instances: Sequence[Instance], keyword: str) -> tuple[Instance, Instance] | None:
    """Two files that differ in an identifying tag. A blank one contradicts nothing."""
    by_value = {it.identity[keyword]: it for it in instances if keyword in it.identity}
    files = list(by_value.values())
    return (files[0], files[1]) if files[1:] else None


def check_one_study(instances: Iterable[Instance]) -> None:
    """Refuse files of two patients or two studies: one report would stand for both."""
    instances = list(instances)
    for keyword in (*PATIENT_TAGS, "StudyInstanceUID"):
        if pair := conflict(instances, keyword):
            several = "patients" if keyword in PATIENT_TAGS else "studies"
            raise RepsNetError(
                f"{pair[0].file} and {pair[1].file} are of different {several} (their {keyword} "
                "differs). Give the files of one study."
            )
