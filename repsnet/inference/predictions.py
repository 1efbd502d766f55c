"""A batch of predictions on storage: Parquet, and the same rows in other formats on request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from repsnet.errors import RepsNetError
from repsnet.inference.replies import Answer
from repsnet.inference.slices import slices_of
from repsnet.storage import files
from repsnet.storage.artefact import open_artefact
from repsnet.storage.files import write_csv

KIND, VERSION = "predictions", 2
FORMATS = {
    "csv": "predictions.csv",
    "imageclef": "submission.txt",
    "imageclef-csv": "submission.csv",
}

_TABLE = "predictions.parquet"
_SCHEMA = pa.schema(
    [
        ("id", pa.string()),  # with `text`, what `repsnet score` reads
        ("study_id", pa.string()),
        ("question", pa.string()),
        ("text", pa.string()),
        ("confidence", pa.float64()),
        ("kind", pa.string()),
        ("abstained", pa.bool_()),
        ("change", pa.string()),
        ("slices", pa.string()),
    ]
)

Row = tuple[str, str, str, str, float, str, bool, str, str]


class Predictions(BaseModel):
    output: str
    table: str
    exports: list[str]
    examples: int
    model: str  # fingerprints
    dataset: str | None


def row(example: str, study: str, answer: Answer) -> Row:
    said = answer.answer, answer.confidence, answer.kind, answer.abstained
    change = (answer.finding and answer.finding.change) or ""
    slices = " ".join(f"{one.series}:{one.index}" for one in slices_of(answer))
    return example, study, answer.question, *said, change, slices


def check_formats(formats: Sequence[str]) -> None:
    for name in formats:
        if name not in FORMATS:
            raise RepsNetError(f"--format {name}: choose from {', '.join(FORMATS)}.")


def check_submission(formats: Sequence[str], studies: Iterable[tuple[str, int]]) -> None:
    """Before any work is done. `studies` are ids, each with its number of questions."""
    for name in formats:
        if name.startswith("imageclef"):
            for study, questions in studies:
                if questions != 1:
                    raise RepsNetError(
                        f'--format {name}: a submission has one answer an image, and "{study}" '
                        f"has {questions} questions. Ask one, or use --format csv."
                    )
                if re.search(r"\||[^\S ]|^ | $", study):
                    raise RepsNetError(
                        f"--format {name}: a submission cannot hold the id {study!r}. Rename it."
                    )
            return


def write_predictions(folder: Path, parts: Iterable[Sequence[Row]], formats: Sequence[str]) -> None:
    with pq.ParquetWriter(folder / _TABLE, _SCHEMA) as writer:
        for part in parts:
            writer.write_table(pa.table(list(map(list, zip(*part, strict=True))), schema=_SCHEMA))
    for name in formats:
        rows, target = _read(folder / _TABLE), folder / FORMATS[name]
        captions = ((study, _caption(text)) for _, study, _, text, *_ in rows)
        if name == "csv":
            write_csv(target, _SCHEMA.names, rows)
        elif name == "imageclef-csv":
            write_csv(target, ["ID", "Caption"], captions)
        else:
            files.write_bytes(target, "".join(f"{a}|{b}\n" for a, b in captions).encode())


def _read(table: Path) -> Iterator[Row]:
    with pq.ParquetFile(table) as file:
        for batch in file.iter_batches():
            yield from zip(*batch.to_pydict().values(), strict=True)


def _caption(text: str) -> str:
    """The organisers' scripts refuse a line break, a second bar and an empty answer."""
    return " ".join(text.replace("|", " ").split()) or "."


def describe_predictions(uri: files.Uri) -> Predictions:
    artefact = open_artefact(uri, KIND, VERSION)
    with files.open_input(artefact.file_uri(_TABLE)) as file:
        examples = pq.read_metadata(file).num_rows
    return Predictions(
        output=artefact.uri,
        table=artefact.file_uri(_TABLE),
        exports=[artefact.file_uri(name) for name in artefact.names() if name != _TABLE],
        examples=examples,
        model=artefact.sources["model"],
        dataset=artefact.sources.get("dataset"),
    )
