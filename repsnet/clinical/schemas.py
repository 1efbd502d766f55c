"""What the worklist takes and gives."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from repsnet.exports.reviewed import ReviewedReport, StudyReport
from repsnet.exports.signed import ImageReference, SignedReport
from repsnet.imaging.study import Axis, SlicePosition
from repsnet.inference.replies import PlannedFinding

T = TypeVar("T")

MAX_POSTED_BYTES = 128 * 2**20  # of one study's files, which the database keeps
POST_LESS = "Send a larger study to the PACS, where its images stay"

# "arriving" has no pictures yet. "undrafted" is for a reader alone: its `note` says why.
State = Literal["arriving", "drafted", "undrafted", "editing", "signed", "dismissed"]
Destination = Literal["pacs", "ris"]
Action = Literal[
    "posted",
    "opened",
    "compared",
    "changed",
    "signed",
    "amended",
    "exported",
    "dismissed",
    "acknowledged",
    "redrafted",
    "resent",
    "removed",
    "expired",
    "signed in",
    "signed out",
]


def marker_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class User(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    roles: frozenset[str] = frozenset()  # only a "reader" may change or sign a report


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None  # pass it as `after` for the next page


class Query(BaseModel):
    """Which studies, and in what order. An "open" one needs a reader."""

    model_config = ConfigDict(extra="forbid")

    show: Literal["open", "closed", "all"] | State = "open"
    search: str = Field(default="", max_length=200)  # every word, in name, ids or description
    modality: str = Field(default="", max_length=16)
    finding: str = Field(default="", max_length=2000)  # most probable first; else longest waiting


class Flag(BaseModel):
    name: str
    probability: float | None


class Entry(BaseModel):
    """A row of the list."""

    id: int
    source: Literal["pacs", "posted"]
    tags: dict[str, str]  # the patient and the study, by DICOM keyword
    modalities: list[str]
    arrived: datetime
    state: State
    note: str  # why it has no draft, or what it is waiting for
    late: bool  # its revision changed after a reader began or signed, and nobody has seen that
    editor: str | None  # who changed it last
    flags: list[Flag]  # the draft's positive findings
    unfamiliar: bool
    probability: float | None = None  # of the finding that the list is sorted by
    unsent: int = 0  # deliveries


class SeriesOutline(BaseModel):
    """A series without its pixels."""

    axis: Axis
    length: int
    positions: list[SlicePosition]  # fewer than `length` where a long clip was thinned
    spacing: tuple[float, float] | None = None  # millimetres between rows, and between columns
    hounsfield: bool = False


class StoredSeries(SeriesOutline):
    frames: list[tuple[int, int]] = []  # of DICOM: each position's reference, and its frame in it


class Images(BaseModel):
    """What a study's pictures were made from. A series' slices stay in their files."""

    digest: str = ""  # of the files, as in `StudyReport.study`
    marker: str = ""  # of all the study's images and its identity
    references: list[ImageReference] = []
    pictures: int = 0  # still ones
    series: list[StoredSeries] = []
    frames: int = 0
    all_dicom: bool = True
    earlier_note: str = ""  # why it has no earlier study, although the patient may have one


class Earlier(BaseModel):
    """The patient's earlier study, as it was when a later one was drafted."""

    uid: str
    posted: int | None = None  # the id under which the worklist has its files; else the PACS has
    tags: dict[str, str]  # the patient and the study, by DICOM keyword
    images: Images
    report: str | None = None
    report_source: Literal["worklist", "pacs"] | None = None
    since: int = 0  # the later study's first revision to have this one


class Delivery(BaseModel):
    id: int
    study_id: int
    number: int  # 0 for the report, and then its addenda
    destination: Destination
    identifier: str  # the SR's SOP instance UID, or the message's control id
    created: datetime
    sent: datetime | None
    attempts: int
    error: str


class Opened(BaseModel):
    """A study on the desk. A change quotes its `version` and `revision`."""

    entry: Entry
    version: int  # counts saves, the signature and addenda
    revision: int  # counts changes of its images, patient's details, context and earlier study
    context: str
    images: Images
    draft: StudyReport | None  # of the present images
    work: ReviewedReport | None  # as last saved or signed; while `late`, of earlier images
    other_earlier: bool  # `work` was saved beside another earlier study than today's, or none
    signed: SignedReport | None
    deliveries: list[Delivery]


class Event(BaseModel):
    """A line of the audit trail."""

    id: int
    at: datetime
    user_id: str
    user_name: str
    action: Action
    detail: str  # such as an export's format; never report text
    study_id: int | None
    study_uid: str | None


class Status(BaseModel):
    unsent: int
    oldest_unsent: datetime | None
    polled: datetime | None  # when the PACS last answered
    pacs_error: str  # of the last poll


class Erased(BaseModel):
    studies: int
    reports: int
    unsent: int  # deliveries that will now never be made


@dataclass(frozen=True)
class Sighting:
    """A study as the PACS lists it."""

    tags: dict[str, str]  # with its StudyInstanceUID
    modalities: tuple[str, ...] = ()
    instances: int = 0

    @property
    def marker(self) -> str:
        return marker_of(self.instances, self.tags)


@dataclass(frozen=True)
class Draft:
    """The outcome of drafting. Without a `report`, the `note` says why."""

    images: Images
    pictures: list[bytes] = field(default_factory=list)  # PNG
    report: StudyReport | None = None
    note: str = ""
    chosen: list[PlannedFinding] = field(default_factory=list)  # besides its yes/no findings
    tags: dict[str, str] = field(default_factory=dict)  # those that a PACS's list lacks
    unfamiliar_to: str = ""  # the model that found an image unlike its training images
    earlier: Earlier | None = None
    earlier_pictures: list[bytes] = field(default_factory=list)


@dataclass(frozen=True)
class Viewed:
    """A study, or its earlier one, as a reader is shown it."""

    uid: str
    posted: int | None  # as in `Earlier`
    images: Images


@dataclass(frozen=True)
class SignedStudy:
    """A signed report, for training."""

    id: int
    uid: str
    source: Literal["pacs", "posted"]  # where its images are
    report: SignedReport
    late: bool  # it has images that the report's signer did not see
