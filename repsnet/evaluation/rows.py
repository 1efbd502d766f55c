"""The predictions table: one row per example, with the model's and each control's output."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from repsnet.data.schema import Case, Example, Kind, Study
from repsnet.inference.replies import UNITS, KeySlice

KIND, VERSION = "evaluation", 2
PREDICTIONS, SCORES, REPORT, RADEVAL = (
    "predictions.parquet",
    "scores.json",
    "report.html",
    "radeval.json",
)

_CONTROL = "control_"
_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("text", pa.string()),
        ("reference", pa.string()),
        ("kind", pa.string()),
        ("owner", pa.string()),
        ("study_id", pa.string()),
        ("question", pa.string()),
        ("alternatives", pa.list_(pa.string())),
        ("answer_type", pa.string()),
        ("category", pa.string()),
        ("confidence", pa.float64()),
        ("seen", pa.bool_()),
        ("answered_yes", pa.list_(pa.string())),
        ("answered_no", pa.list_(pa.string())),
        ("images", pa.list_(pa.string())),
        ("captions", pa.list_(pa.string())),
        ("earlier_images", pa.list_(pa.string())),
        ("earlier_report", pa.string()),
        ("compared", pa.bool_()),
        ("metadata", pa.map_(pa.string(), pa.string())),
    ]
)


@dataclass(frozen=True, slots=True)
class EvaluationRow:
    id: str
    text: str  # the output that is scored
    reference: str
    kind: Kind | None  # None when a table does not say: the row is then scored both ways
    owner: str
    study_id: str
    question: str = ""
    alternatives: Sequence[str] = ()
    answer_type: str | None = None
    category: str | None = None
    confidence: float | None = None
    seen: bool = False  # whether RepsNet's protocol keeps the row
    answered_yes: Sequence[str] = ()  # findings, by the closed answers beside a text
    answered_no: Sequence[str] = ()
    images: Sequence[str] = ()  # hashes: the still images, and a slice of each series
    captions: Sequence[str] = ()  # which slice each is; "" for a still image
    earlier_images: Sequence[str] = ()  # as `images`; none if there is no earlier study
    earlier_report: str | None = None
    compared: bool = False  # the system read the earlier study
    metadata: Mapping[str, str] = field(default_factory=dict)
    controls: Mapping[str, str] = field(default_factory=dict)  # name -> output

    @classmethod
    def of(
        cls,
        case: Case,
        example: Example,
        controls: Mapping[str, str],
        slices: Sequence[KeySlice] = (),
    ) -> "EvaluationRow":
        """A dataset's example, with no output yet. A series is shown by its first of `slices`."""
        shown, earlier = list(_shown(case.study, slices)), case.study.earlier
        return cls(
            id=example.id,
            text="",
            reference=example.answer,
            kind=example.kind,
            owner=case.study.owner,
            study_id=case.study.id,
            question=example.question,
            alternatives=example.alternatives,
            answer_type=example.answer_type,
            category=example.category,
            images=[sha256 for sha256, _ in shown],
            captions=[caption for _, caption in shown],
            earlier_images=[one.sha256 for one in earlier.study.key_images] if earlier else [],
            earlier_report=earlier.report if earlier else None,
            metadata=dict(case.study.metadata),
            controls=controls,
        )

    @property
    def is_text(self) -> bool:
        return self.kind != "closed"

    @property
    def is_short_answer(self) -> bool:
        """Whether the row counts towards accuracy, as a VQA benchmark's "open" questions do."""
        return self.kind != "open" or self.answer_type is not None


def _shown(study: Study, slices: Sequence[KeySlice]) -> Iterator[tuple[str, str]]:
    for image in study.images:
        yield image.sha256, ""
    for number, series in enumerate(study.series):
        indices = [position.index for position in series.positions]
        keys = [one.index for one in slices if one.series == number]
        at = indices.index(keys[0]) if keys else len(indices) // 2
        caption = f"{'key ' * bool(keys)}{UNITS[series.axis]} {indices[at] + 1} of {series.length}"
        yield series.slices[at].sha256, caption


def identity(rows: Sequence[EvaluationRow]) -> list[tuple[object, ...]]:
    """A key that is equal for two systems with the same examples and references."""
    return [(row.id, row.owner, row.kind, row.reference, row.metadata) for row in rows]


def to_parquet(rows: Sequence[EvaluationRow]) -> bytes:
    table = pa.table(
        {name: [getattr(row, name) for row in rows] for name in _SCHEMA.names}, schema=_SCHEMA
    )
    for name in rows[0].controls:
        table = table.append_column(_CONTROL + name, [[row.controls[name] for row in rows]])
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def from_parquet(data: bytes) -> list[EvaluationRow]:
    table = pq.ParquetFile(pa.BufferReader(data)).read()
    controls = [name for name in table.column_names if name.startswith(_CONTROL)]
    return [
        EvaluationRow(
            **{name: record[name] for name in _SCHEMA.names if name in record},
            controls={name.removeprefix(_CONTROL): record[name] for name in controls},
        )
        for record in table.to_pylist(maps_as_pydicts="strict")
    ]
