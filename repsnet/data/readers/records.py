"""A table as records of cells, and the reader of separated text."""

import ast
import csv
import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from repsnet.data import limits
from repsnet.data.readers.columns import simplified
from repsnet.data.rows import BadRowError, IngestLog
from repsnet.errors import RepsNetError

HEADER_WITHIN = 30  # rows

_NO_ID = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n", "unknown", "<na>")
EXACT_BELOW = 10**15  # a spreadsheet keeps 15 digits of a number
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
# What exports leave in text and nobody sees: no-break spaces, padding, stray byte-order marks.
_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\0": None, "\ufeff": None, "\u200b": None})

NumberedRow = tuple[int, Sequence[object]]  # a row's number, and its cells
_SEPARATORS = ",\t;|"
_SAMPLE = 2**18  # characters in which the header is looked for
_EXCEL_TEXT = re.compile(r'="([^"]*)"')  # ="007", by which an export keeps the zeros


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    cells: Mapping[str, object]

    def text(self, column: str | None) -> str | None:
        return None if column is None else cell_text(self.cells.get(column), column)

    def required(self, column: str) -> str:
        if text := self.text(column):
            return text
        raise BadRowError(f'"{column}" is blank')

    def identifier(self, column: str | None) -> str | None:
        """Like `text`, but "n/a" must not make one patient of many, nor "7.0" two of one."""
        text = self.text(column)
        if text is None or text.lower() in _NO_ID:
            return None
        value = self.cells[column or ""]
        if _ROUNDED_ID.fullmatch(text) or (isinstance(value, float) and value >= EXACT_BELOW):
            raise BadRowError(f'a spreadsheet rounded "{column}" (as in 1.2E+15); save it as text')
        return re.sub(r"^(\d+)\.0$", r"\1", text)

    def facts(self, names: Sequence[str]) -> dict[str, str]:
        """The cells of those named columns that the record has; "" for a blank one."""
        if not names:
            return {}
        columns = {simplified(re.sub(r"(?i)^metadata\.", "", c)): c for c in self.cells}
        columns |= {simplified(column): column for column in self.cells}
        found = {name: columns.get(simplified(name)) for name in names}
        return {name: self.text(column) or "" for name, column in found.items() if column}


@dataclass(frozen=True)
class RecordTable:
    name: str
    header: Sequence[str]
    records: Iterable[Record]
    part: str | None = None  # the sheet or JSON key, which may name a split


def cell_text(value: object, column: str) -> str | None:
    """A cell as its author saw it; None if it is blank."""
    match value:
        case None:
            return None
        case bool():
            return "true" if value else "false"
        case float() if math.isnan(value):
            return None
        case float():  # one blank cell turns a column of whole numbers into floats
            return str(int(value)) if value.is_integer() else f"{value:.15g}"
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case list() | dict() | bytes():
            raise BadRowError(f'"{column}" holds a list, an object or bytes instead of text')
    text = str(value)
    limits.check_text(text, column)
    text = text.replace("\r\n", "\n").replace("\r", "\n").translate(_INVISIBLE).strip()
    if not text.isascii():
        if re.search("[\ud800-\udfff]", text):
            raise BadRowError(f'"{column}" holds broken Unicode')
        text = unicodedata.normalize("NFC", text)  # macOS writes an accent as a letter of its own
    return text or None


def cell_texts(values: Sequence[object], column: str) -> list[str]:
    return [text for value in values if (text := cell_text(value, column))]


def cell_items(value: object, separators: str = "|") -> list[object]:
    """A cell that may hold several values: a list, a printed list, or separated text."""
    if isinstance(value, str) and len(value) > limits.MAX_TEXT:
        return [value]  # which `cell_text` refuses
    if isinstance(value, str) and value.strip().startswith("["):
        try:
            value = ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [value]
    if isinstance(value, str):
        return list(re.split(f"[{separators}]", value))
    return list(value) if isinstance(value, list) else [value]


def header_score(cells: Sequence[object], known: frozenset[str]) -> int:
    return len({simplified(cell) for cell in cells if isinstance(cell, str)} & known)


def grid_table(
    name: str,
    lines: Sequence[NumberedRow],
    known: frozenset[str],
    log: IngestLog,
    part: str | None = None,
) -> RecordTable:
    """Find the header under any title rows, and pair the rows below with it."""
    lines = [(number, cells) for number, cells in lines if not all(map(_is_blank, cells))]
    if not lines:
        return RecordTable(name, (), (), part)
    top = lines[:HEADER_WITHIN]
    start = max(range(len(top)), key=lambda i: header_score(top[i][1], known))
    if start:
        log.note(f"{name}: the header is row {lines[start][0]}; what is above was not read.")
    header = ["" if cell is None else str(cell).strip() for cell in lines[start][1]]
    records = _records(name, header, lines[start + 1 :], log)
    return RecordTable(name, [column for column in header if column], records, part)


def _records(
    name: str, header: Sequence[str], lines: Sequence[NumberedRow], log: IngestLog
) -> Iterator[Record]:
    width = max(i for i, column in enumerate(header) if column) + 1 if any(header) else 0
    # An unquoted separator shifts a row. Blank extra cells are harmless only if they are usual.
    lengths = Counter(len(cells) for _, cells in lines)
    longest = max(len(header), min(lengths, key=lambda n: (-lengths[n], n), default=0))
    for number, cells in lines:
        where = f"{name}, row {number}"
        if [str(cell or "").strip() for cell in cells[:width]] == header[:width]:
            log.note(f"{name}: a repeat of the header was skipped.")
        elif len(cells) > longest or not all(map(_is_blank, cells[width:])):
            cause = "more cells than the header names; name the column, or quote the separator"
            log.fault(where, BadRowError(cause))
        else:
            yield Record(where, dict(zip(header, cells, strict=False)))


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def read_delimited(text: str, name: str, known: frozenset[str], log: IngestLog) -> RecordTable:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_TABLE_BYTES))
    separator = max(
        _SEPARATORS, key=lambda separator: _separator_score(text[:_SAMPLE], separator, known)
    )
    limits.check_shape(0, text.count(separator), name)
    lines: list[NumberedRow] = []

    def read(reader: Iterable[list[str]]) -> None:
        for number, cells in enumerate(reader, start=1):
            limits.check_shape(number, 0, name)
            lines.append((number, [_unwrapped(cell) for cell in cells]))

    try:
        read(csv.reader(lines_of(text), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if separator != "\t":
            raise RepsNetError(
                f"{name}, row {len(lines) + 1}: a quoted cell does not end where it should. "
                'Close the quote, and double any quote inside a cell ("").'
            ) from error
        lines.clear()  # many TSV writers never quote
        read(csv.reader(lines_of(text), delimiter="\t", quoting=csv.QUOTE_NONE))
    return grid_table(name, lines, known, log)


def lines_of(text: str) -> Iterator[str]:
    """As a file gives them, without the copy at four bytes a character that StringIO makes."""
    return (line[0] for line in re.finditer(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+", text))


def _unwrapped(cell: str) -> str:
    return found[1] if cell[:1] == "=" and (found := _EXCEL_TEXT.fullmatch(cell)) else cell


def _separator_score(text: str, separator: str, known: frozenset[str]) -> tuple[int, int]:
    lines = islice(lines_of(text), HEADER_WITHIN * 2)
    rows = [line.split(separator) for line in lines if line.strip()] or [[]]
    return max(header_score(row, known) for row in rows), len(rows[0])
