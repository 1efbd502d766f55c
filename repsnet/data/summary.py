"""A dataset's summary, as counted when it was written."""

from collections import Counter

from pydantic import BaseModel

from repsnet.data.options import ReadRule, SplitRule
from repsnet.data.rows import IngestLog, LeftOut, counted
from repsnet.data.schema import Kind, Split


class Overlap(BaseModel, frozen=True):
    """The leakage between a split and an earlier one."""

    split: Split
    earlier: Split
    images: int
    patients: int
    image_questions: int
    copies: int = 0  # of those images, the ones that are shared only as resized or re-saved copies


class Flagged(BaseModel, frozen=True):
    """The studies whose text seems to hold one kind of identifier."""

    kind: str
    count: int
    studies: list[str]  # the first ids


class IngestCounts(BaseModel, frozen=True):
    """How many of a source's rows were read, kept and left out."""

    format: str
    read: int
    kept: int
    left_out: dict[str, int]  # by cause
    bad: int  # of those left out, the faulty ones

    @staticmethod
    def of(log: IngestLog, format: str) -> "IngestCounts":
        causes = Counter(row.cause for row in (*log.faults, *log.expected))
        return IngestCounts(
            format=format,
            read=log.kept + causes.total(),
            kept=log.kept,
            left_out=dict(causes.most_common()),
            bad=len(log.faults),
        )

    def __str__(self) -> str:
        lost = sum(self.left_out.values())
        return f"{counted(self.read, 'row')} read = {self.kept:,} kept + {lost:,} left out"


class DatasetOrigin(BaseModel, frozen=True):
    """A dataset's provenance. Appending to the dataset extends it."""

    uri: str = ""  # these two are known only once the dataset is written
    fingerprint: str = ""
    format: str = ""
    synthetic: bool = False
    sources: list[IngestCounts] = []
    split_rule: SplitRule = SplitRule()
    read_rule: ReadRule | None = None  # format 2 has none
    id_key: str | None = None  # tells keys apart; it is not the key
    tag_key: str | None = None  # likewise, where patients were taken from a table's DICOM files
    hashes_as_written: bool = False  # patients' ids were hashed, and not their keys
    notes: list[str] = []
    left_out: list[LeftOut] = []


class DatasetSummary(DatasetOrigin, frozen=True):
    studies: int
    patients: int
    images: int  # distinct ones, slices and frames included
    copies: int = 0  # stills that are another one, resized or saved again
    series: int = 0  # volumes and clips
    linked: int = 0  # studies that have an earlier study
    examples: int
    questions: int
    splits: dict[Split, int]
    kinds: dict[Kind, int]
    metadata_columns: list[str]
    overlaps: list[Overlap]
    unseen_answers: dict[Split, int]
    identifiers: list[Flagged] = []
    warnings: list[str]
