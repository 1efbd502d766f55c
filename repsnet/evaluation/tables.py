"""Tables keyed by id: predictions, references, reports and external scores."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from repsnet.data.dataset import Dataset
from repsnet.data.readers.columns import simplified
from repsnet.data.readers.files import open_tables
from repsnet.data.readers.records import Record, RecordTable
from repsnet.data.rows import BadRowError, IngestLog, list_by_cause
from repsnet.data.schema import Split, Study
from repsnet.errors import RepsNetError
from repsnet.evaluation.rows import PREDICTIONS
from repsnet.findings.labelling import ReportText
from repsnet.storage import files
from repsnet.storage.artefact import find_artefact

TEXTS = ("id", "text")


@dataclass(frozen=True, slots=True)
class KeyedRow:
    where: str
    cells: Mapping[str, str]  # those that are not blank


def read_predictions(uri: files.Uri, log: IngestLog) -> dict[str, KeyedRow]:
    return read_lines(_table_in(uri), TEXTS, (), log)


def refuse_faults(log: IngestLog, needed: str = "one prediction and one reference") -> None:
    if log.faults:
        remedy = f"Every row is scored, so give each id {needed}."
        raise RepsNetError("\n".join([*list_by_cause(log.faults), remedy]))


def plain_id(text: str) -> str:
    """An id in canonical form. pandas writes 17 as 17.0 once the column has held a blank."""
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFC", text))


def _table_in(predictions: files.Uri) -> files.Uri:
    """The table itself, or the one in a folder that `predict` or `evaluate` wrote."""
    if files.exists(predictions) or not files.list_files(predictions):
        return predictions
    folder = find_artefact(predictions, "folder of predictions")
    if not folder.names(PREDICTIONS):
        raise RepsNetError(f"{folder.uri} is a {folder.kind}. Give a table of predictions.")
    return folder.file_uri(PREDICTIONS)


def read_lines(
    uri: files.Uri, required: Sequence[str], optional: Sequence[str] | None, log: IngestLog
) -> dict[str, KeyedRow]:
    """The rows by id. With `optional` None, every other column is read, under its own name."""
    name = str(uri)
    known = frozenset(map(simplified, (*required, *(optional or ()))))
    tables = open_tables(files.absolute(uri), name, known, log)
    rows: dict[str, KeyedRow] = {}
    for table in _with_columns(tables, required, log):
        columns = _columns(table, required, optional)
        for record in table.records:
            try:
                key, row = _keyed_row(record, columns)
                if key in rows:
                    raise BadRowError("a repeated id", f'id "{key}" is also in {rows[key].where}')
                rows[key] = row
            except BadRowError as error:
                log.fault(record.where, error)
    if not rows and not log.faults:
        raise RepsNetError(f"{name}: the table has no rows. Export it again.")
    return rows


def _with_columns(
    tables: Sequence[RecordTable], required: Sequence[str], log: IngestLog
) -> Sequence[RecordTable]:
    """The tables that have the required columns, which a workbook's cover sheet does not."""
    kept = [table for table in tables if set(required) <= set(map(simplified, table.header))]
    for table in tables if kept else ():
        if table.header and all(table is not other for other in kept):
            log.note(f"{table.name} has no {' and '.join(required)} columns and was not read.")
    return kept or tables[:1]


def _columns(
    table: RecordTable, required: Sequence[str], optional: Sequence[str] | None
) -> dict[str, str]:
    if optional is None:
        optional = [column for column in table.header if simplified(column) not in required]
    columns = {}
    for role in (*required, *optional):
        matches = [column for column in table.header if simplified(column) == simplified(role)]
        if len(matches) > 1:
            raise RepsNetError(f'{table.name}: there are two "{role}" columns. Remove one.')
        if matches:
            columns[role] = matches[0]
        elif role in required:
            header = " and ".join(f'"{one}"' for one in required)
            raise RepsNetError(
                f'{table.name}: no "{role}" column. Give the table a header with {header}.'
            )
    return columns


def _keyed_row(record: Record, columns: Mapping[str, str]) -> tuple[str, KeyedRow]:
    cells = {
        role: unicodedata.normalize("NFC", text)  # an accent has two encodings
        for role, column in columns.items()
        if (text := record.text(column))
    }
    if "id" not in cells:
        raise BadRowError("the id is blank")
    return plain_id(cells["id"]), KeyedRow(record.where, cells)


def read_reports(source: files.Uri, *splits: Split) -> tuple[list[ReportText], list[str]]:
    """The reports in their order, and notes on reading them. `splits` narrow a dataset."""
    if not files.exists(source) and not files.is_empty(source):
        return _from_dataset(Dataset(source), splits), []
    log = IngestLog()
    rows = read_lines(source, TEXTS, ("patient_id",), log)
    if log.faults:
        raise RepsNetError("\n".join([*list_by_cause(log.faults), "Correct those rows."]))
    reports = [
        ReportText(
            key, row.cells.get("text", ""), Study(key, (), row.cells.get("patient_id")).owner
        )
        for key, row in rows.items()
    ]
    blank = sum(not report.text for report in reports)
    if blank == len(reports):
        raise RepsNetError(f"{source}: no row has any text. Export the table again.")
    if blank:
        log.note(f"{source}: {blank:,} of {len(reports):,} rows have no text.")
    return reports, log.notes


def _from_dataset(dataset: Dataset, splits: tuple[Split, ...]) -> list[ReportText]:
    reports = [
        ReportText(example.id, example.answer, case.study.owner)
        for case in dataset.cases(*splits)
        for example in case.examples
        if example.kind == "open"
    ]
    if not reports:
        where = f" in {' or '.join(splits)}" if splits else ""
        raise RepsNetError(
            f"{dataset.uri}: there are no reports{where}, only closed answers or none. Give a "
            'dataset with open answers, or a table with "id" and "text" columns.'
        )
    return reports
