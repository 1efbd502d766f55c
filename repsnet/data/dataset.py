"""The dataset format: studies and examples as Parquet, in the same order, read as a stream."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from repsnet.data.images import ImageReader
from repsnet.data.rows import LeftOut
from repsnet.data.schema import SPLITS, Case, Example, Split, Study, StudyImage
from repsnet.data.study_table import STUDY_SCHEMA, study_of, study_row
from repsnet.data.summary import DatasetSummary
from repsnet.data.upgrade import upgraded_study, upgraded_summary
from repsnet.errors import RepsNetError
from repsnet.imaging.modality import mark_modality
from repsnet.imaging.study import Frame, Series, StudyImages
from repsnet.storage.artefact import open_artefact
from repsnet.storage.files import absolute, open_input

KIND = "dataset"
VERSION = 3
_OLDEST = 2

_STUDIES, _EXAMPLES, _SUMMARY = "studies.parquet", "examples.parquet", "summary.json"
_LEFT_OUT, _REPLACED = "left_out.parquet", "replaced.txt"
_GROUP_ROWS, _GROUP_IMAGES = 4096, 2**15
_BATCH_STUDIES, _BATCH_SERIES = 256, 8  # studies that are turned into Python objects at a time
_BITS = {split: 1 << position for position, split in enumerate(SPLITS)}
_TEXT = pa.string()

_EXAMPLE_SCHEMA = pa.schema(
    [
        *((name, _TEXT) for name in ("id", "study_id", "split", "question", "answer", "kind")),
        ("alternatives", pa.list_(_TEXT)),
        ("answer_type", _TEXT),
        ("category", _TEXT),
    ]
)


def write_tables(
    folder: Path, cases: Sequence[Case], summary: DatasetSummary, replaced: Set[str] = frozenset()
) -> None:
    with (
        pq.ParquetWriter(folder / _STUDIES, STUDY_SCHEMA, write_page_checksum=True) as studies,
        pq.ParquetWriter(folder / _EXAMPLES, _EXAMPLE_SCHEMA, write_page_checksum=True) as examples,
    ):
        for group in _row_groups(cases):
            studies.write_table(pa.Table.from_pylist(list(map(study_row, group)), STUDY_SCHEMA))
            rows = [
                {name: getattr(example, name) for name in _EXAMPLE_SCHEMA.names}
                for case in group
                for example in case.examples
            ]
            examples.write_table(pa.Table.from_pylist(rows, _EXAMPLE_SCHEMA), _GROUP_ROWS)
    if summary.left_out:
        pq.write_table(pa.Table.from_pylist(list(map(dict, summary.left_out))), folder / _LEFT_OUT)
    if replaced:
        (folder / _REPLACED).write_text("\n".join(sorted(replaced)), encoding="ascii")
    text = summary.model_dump_json(indent=1, exclude={"uri", "fingerprint", "left_out"})
    (folder / _SUMMARY).write_text(text, encoding="utf-8")


def _row_groups(cases: Sequence[Case]) -> Iterator[Sequence[Case]]:
    start = images = 0
    for end, case in enumerate(cases, start=1):
        images += len(case.study.all_images)
        if end - start == _GROUP_ROWS or images >= _GROUP_IMAGES or end == len(cases):
            yield cases[start:end]
            start, images = end, 0


class Dataset:
    """A finished dataset, local or on S3."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self.artefact = open_artefact(absolute(uri), KIND, VERSION)
        self.uri: str = self.artefact.uri
        if self.artefact.version < _OLDEST:
            raise RepsNetError(
                f"{self.uri} has dataset format {self.artefact.version}, which is no longer read. "
                "Ingest its source again with --overwrite."
            )
        self.fingerprint: str = self.artefact.fingerprint
        stored = DatasetSummary.model_validate_json(self.artefact.read(_SUMMARY))
        self._stored = stored = upgraded_summary(stored, self.artefact.version)
        self.splits: Mapping[Split, int] = stored.splits
        self.synthetic: bool = stored.synthetic
        self.warnings: list[str] = stored.warnings
        self.metadata_columns: list[str] = stored.metadata_columns
        self.has_series: bool = stored.series > 0
        self.linked: int = stored.linked  # studies that have an earlier study
        self._reader: ImageReader | None = None

    def __reduce__(self) -> tuple[type["Dataset"], tuple[str]]:
        return Dataset, (self.artefact.generation,)  # a worker opens its own files

    @cached_property
    def summary(self) -> DatasetSummary:
        """The summary with the rows left out. Those can be many, so a worker never loads it."""
        known: dict[str, object] = {"uri": self.uri, "fingerprint": self.fingerprint}
        if self.artefact.names(_LEFT_OUT):
            file = pq.ParquetFile(pa.BufferReader(self.artefact.read(_LEFT_OUT)))
            known["left_out"] = [LeftOut(**row) for row in file.read(use_threads=False).to_pylist()]
        return self._stored.model_copy(update=known)

    def replaced(self) -> list[str]:
        """Digests of the answers that corrections have replaced."""
        stored = self.artefact.names(_REPLACED)
        return self.artefact.read(_REPLACED).decode().split() if stored else []

    def require(self, split: str) -> Split:
        for known in SPLITS:
            if known == split and self.splits[known]:
                return known
        filled = ", ".join(known for known in SPLITS if self.splits[known])
        if split not in SPLITS:
            raise RepsNetError(f'{self.uri}: there is no split "{split}". Choose from: {filled}.')
        raise RepsNetError(
            f"{self.uri}: the {split} split is empty (it has only: {filled}). "
            "Ingest the source again with --resplit, or with more studies."
        )

    def count(self, *splits: Split) -> int:
        """How many studies `cases` gives."""
        return len(self._positions(splits))

    def cases(self, *splits: Split, start: int = 0, stop: int | None = None) -> Iterator[Case]:
        """The studies with an example in these splits (in any, if none is named).

        `start` and `stop` slice them; only the row groups that hold the slice are read.
        """
        wanted, starts = splits or SPLITS, self._row_index[1]
        positions = self._positions(splits)[start:stop]
        size = _BATCH_SERIES if self.has_series else _BATCH_STUDIES
        with self._table(_STUDIES) as studies, self._table(_EXAMPLES) as examples:
            for offset in range(0, len(positions), size):
                batch = positions[offset : offset + size]
                spans = [range(starts[study], starts[study + 1]) for study in batch]
                rows = iter(examples.take([row for span in spans for row in span]))
                for study, span in zip(studies.take(batch), spans, strict=True):
                    own = [row for row in islice(rows, len(span)) if row["split"] in wanted]
                    yield Case(
                        study_of(upgraded_study(study, self.artefact.version)),
                        tuple(map(_example, own)),
                    )

    def image(self, sha256: str) -> Image.Image:
        """An image by its hash, as a viewer shows it."""
        return self._images().image(sha256)

    def frame(self, sha256: str) -> Frame:
        """An image by its hash, with a CT's Hounsfield values."""
        return self._images().frame(sha256)

    def study_images(self, study: Study) -> StudyImages:
        """A study as its files would give it. Its series are read when they are asked for."""
        series = [
            Series(
                one.axis,
                one.positions,
                one.length,
                partial(self._frames, one.slices),
                one.slices[0].hounsfield,
                one.slices[0].spacing,
            )
            for one in study.series
        ]
        stills = list(self._frames(study.images, range(len(study.images))))
        return StudyImages(stills, series, even=study.even)

    def _frames(self, images: Sequence[StudyImage], indices: Sequence[int]) -> Iterator[Frame]:
        for image in map(images.__getitem__, indices):
            frame = replace(self.frame(image.sha256), spacing=image.spacing)
            if len(image.modalities) == 1:
                mark_modality(frame.image, image.modalities[0])
            yield frame

    def _images(self) -> ImageReader:
        """Thread-safe: at worst, the index is read twice."""
        if self._reader is None:
            self._reader = ImageReader(self.artefact)
        return self._reader

    def _positions(self, splits: Sequence[Split]) -> np.ndarray:
        return np.flatnonzero(self._row_index[0] & sum(map(_BITS.__getitem__, {*splits} or SPLITS)))

    @cached_property
    def _row_index(self) -> tuple[np.ndarray, np.ndarray]:
        """Each study's splits as bits, and the row of its first example: 9 bytes a study."""
        bits, starts, row, last = [], [], 0, ""
        with self._table(_EXAMPLES) as examples:
            for group in examples.groups(["study_id", "split"]):
                ids, splits = (np.array(column.to_pylist(), object) for column in group.columns)
                starts.append(row + np.flatnonzero(ids != np.append(last, ids[:-1])))
                bits.append(np.fromiter(map(_BITS.__getitem__, splits), np.uint8))
                row, last = row + len(ids), ids[-1]
        first = np.concatenate(starts)
        return np.bitwise_or.reduceat(np.concatenate(bits), first), np.append(first, row)

    @contextmanager
    def _table(self, name: str) -> Iterator["_Table"]:
        damaged = f"{self.uri}: {name} is damaged. Copy or ingest the dataset again."
        with open_input(self.artefact.file_uri(name)) as stream:
            yield _Table(stream, damaged)


class _Table:
    """A Parquet file that is read forwards, with one row group in memory."""

    def __init__(self, stream: BinaryIO, damaged: str) -> None:
        self._damaged = damaged
        with self._checked():
            self._file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self._number, self._group = -1, pa.table({})

    def groups(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (self._read(number, columns) for number in range(self._file.num_row_groups))

    def take(self, rows: Sequence[int] | np.ndarray) -> list[dict[str, Any]]:
        wanted, records = np.asarray(rows), []
        numbers = np.searchsorted(self._starts, wanted, side="right") - 1
        for number in np.unique(numbers).tolist():
            if number != self._number:
                self._number, self._group = number, self._read(number)
            records += self._group.take(
                wanted[numbers == number] - self._starts[number]
            ).to_pylist()
        return records

    def _read(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        with self._checked():
            return self._file.read_row_group(number, columns, use_threads=False)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise RepsNetError(self._damaged) from error


def _example(row: Mapping[str, Any]) -> Example:
    return Example(**{**row, "alternatives": tuple(row["alternatives"])})
