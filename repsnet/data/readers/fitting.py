"""Fits the user's flags to one table, before its columns are matched."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

from repsnet.data.options import IngestOptions
from repsnet.data.readers.columns import Columns, match_columns, simplified
from repsnet.data.readers.records import RecordTable
from repsnet.data.rows import IngestLog
from repsnet.errors import RepsNetError

_SAMPLE = 50  # rows
_QUESTION = re.compile(r"\s*+(?:<image>\s*+)?[^.\n]{1,300}[?\uff1f]")
_QUESTION_IDS = ("questionid", "qid")


def fit_columns(
    table: RecordTable, options: IngestOptions, log: IngestLog, *, images: bool
) -> tuple[RecordTable, Columns]:
    """The table to read in place of the given one, which is partly consumed, and its columns."""
    options = _without_absent(table, options, log)
    columns = match_columns(table.header, options, table.name, images=images)
    text = next((name for name in table.header if simplified(name) == "text"), None)
    is_free = text in columns.unused or text == columns.roles.get("answer")
    is_told = text in options.columns.values() or options.headings
    if not text or not is_free or is_told or {"question", "conversation"} & columns.roles.keys():
        return table, columns

    # LLaVA's question files call the question "text", and others the caption.
    records = iter(table.records)
    first = list(islice(records, _SAMPLE))
    table = replace(table, records=chain(first, records))
    asks = 2 * sum(bool(_QUESTION.match(str(row.cells.get(text)))) for row in first) > len(first)
    if not asks and not any(simplified(name) in _QUESTION_IDS for name in table.header):
        return table, columns
    as_questions = options.model_copy(update={"columns": {**options.columns, "question": text}})
    try:
        asked = match_columns(table.header, as_questions, table.name, images=images)
    except RepsNetError:
        asked = None
    if asked and (asks or text in columns.unused):
        return table, asked
    answers = "" if asked else ", and name the answers with --column answer=NAME"
    raise RepsNetError(
        f'{table.name}: "{text}" could hold the questions or the answers. For answers, pass '
        f"--column answer={text}. For questions, pass --column question={text}{answers}."
    )


def _without_absent(table: RecordTable, options: IngestOptions, log: IngestLog) -> IngestOptions:
    """The options without inherited columns that this table lacks."""
    if (given := options.given) is None:
        return options
    header = set(map(simplified, table.header))
    headings = options.headings and (given.headings or "question" not in header)
    absent: list[str] = []

    def present(names: Iterable[str], asked: Iterable[str]) -> tuple[str, ...]:
        absent.extend(n for n in names if simplified(n) not in header and n not in asked)
        return tuple(name for name in names if name not in absent)

    sections = options.sections if headings else given.sections
    named = present(options.columns.values(), given.columns.values())
    changes = {
        "headings": headings,
        "columns": {role: name for role, name in options.columns.items() if name in named},
        "keep": present(options.keep, given.keep),
        "fields": present(options.fields, given.fields),
        "sections": sections if options.headings else present(options.sections, given.sections),
    }
    if absent:
        names = ", ".join(dict.fromkeys(absent))
        log.note(f"{table.name} lacks these columns of the dataset's first source: {names}.")
    return options.model_copy(update=changes)
