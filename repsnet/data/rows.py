"""The rows that a reader yields, and the log of those that it leaves out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from repsnet.data.schema import Kind, Split
from repsnet.imaging.sources import Source

_SHOWN_PER_CAUSE = 5
AMENDED = "the report has an addendum, which may take back what it says"


@dataclass(frozen=True, slots=True)
class SourceImage:
    name: str  # as the source spells it
    content: str | bytes  # a URI, or the embedded file
    view: str | None = None
    modalities: tuple[str, ...] = ()  # by the table; a DICOM file's own tag overrules them
    holds_files: bool = False  # it is a folder or a zip
    member: Source | None = None  # the way to a file in one, whose `content` is only a key


class TimeCell(NamedTuple):
    column: str  # for messages
    day: str
    clock: str


@dataclass(frozen=True, slots=True)
class QAPair:
    question: str
    answer: str
    kind: Kind | None = None  # None: judge by the answers
    id: str | None = None
    alternatives: tuple[str, ...] = ()
    answer_type: str | None = None
    category: str | None = None


@dataclass(frozen=True, slots=True)
class SourceRow:
    where: str  # "reports.csv, row 41"
    study_id: str | None  # None: name the study after its pixels
    images: tuple[SourceImage, ...]
    answers: tuple[QAPair, ...]
    split: Split | None = None
    patient_id: str | None = None
    context: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    synthetic: bool = False
    facts: Mapping[str, str] = field(default_factory=dict)  # for cohorts only; never stored
    faults: tuple["BadRowError", ...] = ()  # reported with those of its images, if it is wanted
    named_by_files: bool = False  # then another source may mean another study by the same id
    patient_tag: str | None = None  # as its files' PatientID would be used; never stored
    time: TimeCell | None = None
    is_amended: bool = False  # its report has an addendum


class BadRowError(Exception):
    """A fault that spoils one row and leaves the others readable. It never quotes an answer."""

    def __init__(self, cause: str, detail: str | None = None) -> None:
        super().__init__(detail or cause)
        self.cause = cause  # the same for all rows with this kind of fault


class LeftOut(BaseModel, frozen=True):
    where: str
    cause: str
    detail: str


class IngestLog:
    """The faults, exclusions and notes of one source."""

    def __init__(self) -> None:
        self.faults: list[LeftOut] = []  # these stop the ingest, unless bad rows are skipped
        self.expected: list[LeftOut] = []  # outside the cohort, or a collection's known gaps
        self.kept = 0
        self.amended: set[str] = set()  # studies that the dataset must not keep, by id
        self.notes: list[str] = []
        self.id_key: str | None = None  # tells apart the keys under which ids are hashed
        self.fault_names: dict[str, str] = {}  # of hashed places, if a fault will not be stored

    def fault(self, where: str, *errors: BadRowError) -> None:
        """Record a bad row, once, with all that is wrong with it."""
        cause = "; ".join(dict.fromkeys(error.cause for error in errors))
        detail = "; ".join(dict.fromkeys(map(str, errors)))
        where = self.fault_names.get(where, where)
        self.faults.append(LeftOut(where=where, cause=cause, detail=detail))

    def leave_out(self, where: str, cause: str) -> None:
        self.expected.append(LeftOut(where=where, cause=cause, detail=cause))

    def leave_out_amended(self, where: str, study_ids: Iterable[str]) -> None:
        self.leave_out(where, AMENDED)
        self.amended.update(study_ids)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def list_by_cause(rows: Iterable[LeftOut], limit: int = _SHOWN_PER_CAUSE) -> list[str]:
    """The first few rows of every cause, so that a common fault does not hide a rare one."""
    groups: dict[str, list[LeftOut]] = defaultdict(list)
    for row in rows:
        groups[row.cause].append(row)
    lines = []
    for cause, group in groups.items():
        lines += [f"{row.where}: {row.detail}" for row in group[:limit]]
        if len(group) > limit:
            lines.append(f"... and {len(group) - limit:,} more: {cause}")
    return lines


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
