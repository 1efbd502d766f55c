"""A user's own table, or a folder of tables named after splits, as Hugging Face exports them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from repsnet.data.options import IngestOptions
from repsnet.data.patients import patient_in_path
from repsnet.data.readers.answers import note_unplaced, read_answers
from repsnet.data.readers.columns import (
    SPLIT_NAMES,
    TIME_ROLES,
    Columns,
    header_names,
    simplified,
)
from repsnet.data.readers.files import open_tables
from repsnet.data.readers.fitting import fit_columns
from repsnet.data.readers.folder import find_tables, split_named
from repsnet.data.readers.records import (
    Record,
    RecordTable,
    cell_items,
    cell_text,
    cell_texts,
    header_score,
)
from repsnet.data.readers.source import Source, missing_image
from repsnet.data.rows import BadRowError, IngestLog, SourceImage, SourceRow, TimeCell, counted
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.modality import named_modalities
from repsnet.text.sections import section_name

_T = TypeVar("_T")


@dataclass(frozen=True)
class _MatchedTable:
    file: str
    table: RecordTable
    columns: Columns
    split: Split | None


class _Faults(list[BadRowError]):
    """A row's faults, collected so that all are reported in one run."""

    def attempt(self, read: Callable[[], _T]) -> _T | None:
        try:
            return read()
        except BadRowError as error:
            self.append(error)
            return None


def read_tables(
    source: Source, options: IngestOptions, log: IngestLog, *, images: bool = True
) -> Iterator[SourceRow]:
    """The rows of a source's tables. Without `images`, the caller finds their images."""
    blank: Counter[str] = Counter()
    unplaced: list[str] = []
    cohort = options.cohort_columns
    for part in _parts(source, options, log, images):
        columns = part.columns
        optional = (*columns.fields, *columns.sections, *map(section_name, columns.headings))
        for record in part.table.records:
            try:
                facts = record.facts(cohort)
            except BadRowError as error:
                log.fault(record.where, error)
                continue
            row = _row(record, part, source, options.resplit, facts, unplaced)
            if optional and not row.faults:
                given = {pair.category for pair in row.answers}
                blank.update(name for name in optional if name not in given)
            yield row
    for column, count in blank.items():
        log.note(f'"{column}" is blank in {counted(count, "row")}, which got no such question.')
    note_unplaced(unplaced, log)
    if source.moved:
        log.note(f"{counted(len(source.moved), 'Windows path')} matched to files by the end.")


def _parts(
    source: Source, options: IngestOptions, log: IngestLog, images: bool
) -> list[_MatchedTable]:
    known, parts, errors = header_names(options), [], []
    for name, split in find_tables(source).items():
        try:
            tables = open_tables(source.file(name), name, known, log, options.encoding)
            for table in _with_data(tables, known, log):
                table, columns = fit_columns(table, options, log, images=images)
                parts.append(
                    _MatchedTable(name, table, columns, split_named(table.part or "") or split)
                )
        except StorageUnavailableError:
            raise
        except RepsNetError as error:
            errors.append(str(error))
    if errors:
        raise RepsNetError("\n".join(errors))
    for part in parts:
        if renamed := [f'"{c}" as {role}' for role, c in part.columns.roles.items() if c != role]:
            log.note(f"Columns read: {', '.join(renamed)}.")
        if part.columns.unused:
            log.note(f"Columns not used: {', '.join(part.columns.unused)}.")
    return parts


def _with_data(
    tables: list[RecordTable], known: frozenset[str], log: IngestLog
) -> list[RecordTable]:
    """The tables that hold data, which a workbook's cover sheet does not."""
    tables = [table for table in tables if table.header]
    found = [table for table in tables if header_score(table.header, known) >= 2] or tables[:1]
    for table in tables:
        if not any(table is other for other in found):
            log.note(f"{table.name} has no image and answer columns and was not read.")
    return found


def _row(
    record: Record,
    part: _MatchedTable,
    source: Source,
    resplit: bool,
    facts: dict[str, str],
    unplaced: list[str],
) -> SourceRow:
    columns, roles, faults = part.columns, part.columns.roles, _Faults()

    def text(column: str | None) -> str | None:
        return faults.attempt(lambda: record.text(column))

    images = faults.attempt(lambda: _images(record, columns, source, part.file, faults)) or ()
    read = faults.attempt(lambda: read_answers(record, columns, unplaced))
    answers, indication, is_amended = read or ((), None, False)
    study_id = faults.attempt(lambda: record.identifier(roles.get("study_id")))
    patient = faults.attempt(lambda: record.identifier(roles.get("patient_id")))
    by_path = not study_id and all(isinstance(image.content, str) for image in images)
    split = None if resplit else text(roles.get("split"))
    if split and simplified(split) not in SPLIT_NAMES:
        faults.append(BadRowError("the split is not train, validation or test"))
    return SourceRow(
        record.where,
        ("+".join(image.name for image in images) or None) if by_path else study_id,
        images,
        answers,
        split=SPLIT_NAMES.get(simplified(split)) if split else part.split,
        patient_id=patient or _patient_in_paths(images),
        context=text(roles.get("context")) or indication,
        metadata={key: cell for key, column in columns.metadata.items() if (cell := text(column))},
        synthetic=(text(roles.get("synthetic")) or "").lower() in ("true", "yes", "1"),
        facts=facts,
        named_by_files=not study_id,
        faults=tuple(faults),
        time=_time(record, columns),
        is_amended=is_amended,
    )


def _time(record: Record, columns: Columns) -> TimeCell | None:
    names = [columns.roles.get(role) for role in TIME_ROLES]
    try:
        day, clock = (record.identifier(name) or "" for name in names)
    except BadRowError:  # a list or a rounded number, which is reported like any other non-date
        day, clock = "?", ""
    return TimeCell(next(filter(None, names)), day, clock) if day or clock else None


def _patient_in_paths(images: Sequence[SourceImage]) -> str | None:
    paths = (image.name for image in images if isinstance(image.content, str))
    return next(filter(None, map(patient_in_path, paths)), None)


def _images(
    record: Record, columns: Columns, source: Source, file: str, faults: _Faults
) -> tuple[SourceImage, ...]:
    images: list[SourceImage] = []
    for column in columns.images:
        value = record.cells.get(column)
        view = next((view for view in ("frontal", "lateral") if view in column.lower()), None)
        items = cell_items(value, "|;,\n")
        whole = cell_text(value, column) if items[1:] and isinstance(value, str) else None
        if whole and "://" not in whole and _found(whole, source, file):
            items = [value]  # the file's own name holds a separator
        for item in items:
            if image := faults.attempt(partial(_image, item, column, source, file)):
                images.append(replace(image, view=view) if view else image)
    if columns.images and not images and not faults:
        raise BadRowError(f'"{columns.images[0]}" is blank')
    if "view" in columns.roles and not faults:
        column = columns.roles["view"]
        views = cell_texts(cell_items(record.cells.get(column), "|;,"), column)
        if views and len(views) != len(images):
            raise BadRowError(f'"{column}" does not name one view for each image')
        if views:
            images = [replace(i, view=v.lower()) for i, v in zip(images, views, strict=True)]
    if "modality" in columns.roles:
        column = columns.roles["modality"]
        cell = " ".join(cell_texts(cell_items(record.cells.get(column), "|;,"), column))
        images = [replace(image, modalities=tuple(named_modalities(cell))) for image in images]
    return tuple(images)


def _image(value: object, column: str, source: Source, file: str) -> SourceImage | None:
    if isinstance(value, dict) and {"bytes", "path"} & value.keys():
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return SourceImage(column, value)
    path = cell_text(value, column)
    if path is None:
        return None
    if image := _found(path, source, file):
        return image
    raise missing_image(path)


def _found(path: str, source: Source, file: str) -> SourceImage | None:
    if image := source.find_image(path, file):
        return replace(image, holds_files=image.name.lower().endswith(".zip"))
    return source.find_folder(path, file)
