"""Cohort selection, and the splits that conditions assign."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from repsnet.data.conditions import VIEW, Condition
from repsnet.data.options import IngestOptions
from repsnet.data.readers.columns import simplified
from repsnet.data.rows import BadRowError, IngestLog, SourceRow
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError

OUTSIDE = "outside the cohort"


class _OutsideError(Exception):
    """A sound row that is not wanted. The message is the cause."""


def select(
    rows: Iterable[SourceRow], options: IngestOptions, log: IngestLog
) -> Iterator[SourceRow]:
    """The cohort's rows. Under split conditions, rows that meet none get "train"."""
    where = list(map(Condition.parse, options.where))
    by_split: dict[Split, list[Condition]] = {
        "test": list(map(Condition.parse, options.test_where)),
        "validation": list(map(Condition.parse, options.validation_where)),
    }
    if any(_is_view(condition) for conditions in by_split.values() for condition in conditions):
        raise RepsNetError("a split cannot depend on the view, since a study has several.")
    views, columns = list(filter(_is_view, where)), options.cohort_columns
    where = [condition for condition in where if not _is_view(condition)]
    unseen, any_row = set(columns), False
    for row in rows:
        cells = _cells(row, columns)
        unseen, any_row = unseen - cells.keys(), True
        try:
            _require(where, cells, options)
            row = _with_views(row, views) if views else row
            if options.by_condition:
                row = replace(row, split=_split(by_split, cells, options))
            elif options.resplit:
                row = replace(row, split=None)
        except _OutsideError as outside:
            log.leave_out(row.where, str(outside))
        except BadRowError as error:
            log.fault(row.where, error, *row.faults)
        else:
            yield row
    if unseen and any_row:
        raise RepsNetError(f'no row has a column or tag "{min(unseen)}". Check the condition.')


def _is_view(condition: Condition) -> bool:
    return condition.column.lower() == VIEW


def _cells(row: SourceRow, columns: Sequence[str]) -> dict[str, str]:
    if not columns:
        return {}
    known = {simplified(name): text for name, text in (*row.metadata.items(), *row.facts.items())}
    return {name: known[key] for name in columns if (key := simplified(name)) in known}


def _require(where: Sequence[Condition], cells: dict[str, str], options: IngestOptions) -> None:
    """Raise unless the row meets all conditions. Exclusion goes before an unreadable cell."""
    unreadable = []
    for condition in where:
        cell = cells.get(condition.column)
        if not cell and condition.sign != "!=":
            raise _OutsideError(f'{OUTSIDE}: "{condition.column}" is blank')
        try:
            if cell and not condition.holds(cell, options.dates):
                raise _OutsideError(f'{OUTSIDE} by its "{condition.column}"')
        except BadRowError as error:
            unreadable.append(error)
    if unreadable:
        raise unreadable[0]


def _with_views(row: SourceRow, views: Sequence[Condition]) -> SourceRow:
    images = tuple(i for i in row.images if all(view.holds(i.view or "") for view in views))
    if not images and not row.faults:
        raise _OutsideError(f"{OUTSIDE}: no image of the chosen views")
    return replace(row, images=images)


def _split(
    by_split: dict[Split, list[Condition]], cells: dict[str, str], options: IngestOptions
) -> Split:
    for split, conditions in by_split.items():
        for condition in conditions:
            if not (cell := cells.get(condition.column)):
                raise BadRowError(f'"{condition.column}" is blank, and the split depends on it')
            if not condition.holds(cell, options.dates):
                break
        else:
            if conditions:
                return split
    return "train"
