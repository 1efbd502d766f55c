"""The records of an index, and the types that a search takes and returns."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from repsnet.data.schema import Case, Kind, Split, Study, StudyImage

Vectors = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class IndexEntry:
    """An indexed question and its answer, with the ids of their study."""

    example_id: str
    study_id: str
    owner: str  # the patient, or else the study
    question: str
    answer: str
    kind: Kind
    case: str = ""  # names the study to clients; given when the index is stored
    images: str = ""  # a hash of the study's pixels, which knows it again under other ids
    dataset: str = ""  # the fingerprint of the one it came from; given when the index is stored
    split: Split = "train"


_COLUMNS = [column.name for column in fields(IndexEntry)]


@dataclass(frozen=True, slots=True)
class Trace:
    """A study of any split, with the rows of the model's tables that came from it.

    Removing a patient deletes those rows. The ids are as in `IndexEntry`, and the fields' names
    are the columns of a stored file.
    """

    owner: str
    study_id: str
    images: str
    labels: list[int] = field(default_factory=list)  # in `task.answers`
    questions: list[int] = field(default_factory=list)  # in `task.kinds`
    image_points: list[int] = field(default_factory=list)  # in the reference features
    question_points: list[int] = field(default_factory=list)
    voters: list[int] = field(default_factory=list)  # in the kernel head's support set


@dataclass(frozen=True, slots=True)
class SearchFilter:
    """Limits a search to answers of one kind and, for a report's field, to that question."""

    kind: Kind | None  # None for both
    question: str | None = None


@dataclass(frozen=True, slots=True)
class Hit:
    entry: IndexEntry
    similarity: float
    row: int = 0  # its position in the whole index: of two equally near, the earlier comes first


@dataclass
class SearchResult:
    hits: list[list[Hit]]  # for each query, nearest first
    degraded: bool = False  # a shard did not answer
    removed_labels: frozenset[int] = frozenset()  # for a model that was loaded before a removal


class Searcher(Protocol):
    def search_all(
        self, queries: Vectors, filters: Sequence[SearchFilter], count: int
    ) -> SearchResult:
        """The nearest `count` distinct answers for each query that pass its filter. It blocks."""


def entries_of(cases: Iterable[Case]) -> list[IndexEntry]:
    entries = []
    for case in cases:
        study = case.study
        pixels = " ".join(sorted(image.picture for image in _sampled(study)))
        images = hashlib.sha256(pixels.encode()).hexdigest()[:20]
        for row in case.examples:
            texts = row.id, study.id, study.owner, row.question, row.answer
            entries.append(IndexEntry(*texts, row.kind, images=images, split=row.split))
    return entries


def _sampled(study: Study) -> Sequence[StudyImage]:
    """The images that a study is known by: its even sample, which every dataset format has.

    A format 2 dataset kept no others, and a study removed then must stay out when ingested whole.
    """
    if study.even is None:
        return study.all_images
    return [(study.images if n is None else study.series[n].slices)[at] for n, at in study.even]


def to_table(entries: Sequence[IndexEntry], rows: Sequence[int]) -> pa.Table:
    """These rows of `entries` as an Arrow table, which takes far less memory than objects."""
    columns = {
        name: pa.array([getattr(entries[row], name) for row in rows], pa.large_string())
        for name in _COLUMNS
    }
    return pa.table({"row": pa.array(rows, pa.int64()), **columns})


def from_tables(tables: Sequence[pa.Table]) -> list[IndexEntry]:
    """The entries of several shards' tables, in the order of their rows."""
    table = pa.concat_tables(tables).sort_by("row")
    return list(map(IndexEntry, *(table[name].to_pylist() for name in _COLUMNS)))


def traces_to_table(traces: Sequence[Trace]) -> pa.Table:
    return pa.Table.from_pylist(list(map(asdict, traces)))


def traces_from_table(table: pa.Table) -> list[Trace]:
    return [Trace(**row) for row in table.to_pylist()]
