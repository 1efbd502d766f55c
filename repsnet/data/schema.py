"""The rows of a dataset: a report is a list of answered questions about a study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from repsnet.imaging.study import Axis, Place, SlicePosition

Split = Literal["train", "validation", "test"]
Kind = Literal["closed", "open"]  # classified or generated

SPLITS: tuple[Split, ...] = ("train", "validation", "test")

# The questions given to rows whose source has none.
CAPTION_QUESTION = "Describe the image."
FINDINGS_QUESTION = "What are the findings?"


@dataclass(frozen=True, slots=True)
class StudyImage:
    sha256: str  # of the decoded pixels, so that an image saved twice is stored once
    view: str | None = None
    modalities: tuple[str, ...] = ()  # as DICOM codes; a cell may name two, as in "PET/CT"
    spacing: tuple[float, float] | None = None  # millimetres between rows, and between columns
    hounsfield: bool = False  # a CT's values are stored too, and `sha256` covers them
    shown: str | None = None  # then, the hash of its picture alone
    original: str | None = None  # the picture that stands for all its resized or re-saved copies
    blank: bool = False  # one shade throughout
    body_part: str | None = None  # as its DICOM file names it
    side: str | None = None  # "L" or "R"

    @property
    def picture(self) -> str:
        """The hash of what a viewer shows."""
        return self.shown or self.sha256

    @property
    def identity(self) -> str:
        """The same for a picture and its copies, which must not lie in two splits."""
        return self.original or self.picture


@dataclass(frozen=True, slots=True)
class StudySeries:
    axis: Axis
    slices: tuple[StudyImage, ...]  # in their order
    positions: tuple[SlicePosition, ...]  # one for each
    length: int  # of the source; there are fewer slices where a long clip was thinned


@dataclass(frozen=True, slots=True)
class Study:
    id: str
    images: tuple[StudyImage, ...]  # the still ones
    patient_id: str | None = None
    context: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    series: tuple[StudySeries, ...] = ()
    time: datetime | None = None  # shifted for each patient: only order and intervals hold
    earlier: "EarlierStudy | None" = None
    even: tuple[Place, ...] | None = None  # as `StudyImages.even`, if it has a series

    @property
    def all_images(self) -> tuple[StudyImage, ...]:
        return self.images + tuple(one for series in self.series for one in series.slices)

    @property
    def key_images(self) -> tuple[StudyImage, ...]:
        """A few that show the study: its stills, and the middle slice of each series."""
        return self.images + tuple(one.slices[len(one.slices) // 2] for one in self.series)

    @property
    def owner(self) -> str:
        """The unit whose rows are not independent: the patient, or else the study."""
        return f"patient:{self.patient_id}" if self.patient_id else f"study:{self.id}"


@dataclass(frozen=True, slots=True)
class EarlierStudy:
    """The patient's last study before this one, in the same split. Its own `earlier` is None."""

    study: Study
    report: str | None


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    study_id: str
    split: Split  # per example, because VQA-RAD divides one image's questions between splits
    question: str
    answer: str
    kind: Kind
    alternatives: tuple[str, ...] = ()
    answer_type: str | None = None  # the source's own label, in lower case
    category: str | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """A study with its examples in the splits that were asked for."""

    study: Study
    examples: tuple[Example, ...]
