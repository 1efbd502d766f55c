"""The predictions table: one row per example, with the model's and each control's output."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from repsnet.data.schema import Case, Example, Kind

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
    images: Sequence[str] = ()  # hashes
    metadata: Mapping[str, str] = field(default_factory=dict)
    controls: Mapping[str, str] = field(default_factory=dict)  # name -> output

    @classmethod
    def of(cls, case: Case, example: Example, controls: Mapping[str, str]) -> "EvaluationRow":
        """A dataset's example, with no output yet."""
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
            images=[image.sha256 for image in case.study.images],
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
