"""Excel workbooks, read as Excel shows them."""

import io
import re
import warnings
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import openpyxl
from openpyxl.utils import range_boundaries

from repsnet.data import limits
from repsnet.data.readers.records import EXACT_BELOW, RecordTable, grid_table
from repsnet.data.rows import IngestLog
from repsnet.errors import RepsNetError

# openpyxl parses through defusedxml, whose refusal of entities is a ValueError.
_BROKEN = (
    *(BadZipFile, ZlibError, ParseError, EOFError, OSError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError, OverflowError),
)
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")

Rows = dict[int, list[object]]  # by their number, without the blank ones


def read_workbook(
    data: bytes, name: str, known: frozenset[str], log: IngestLog
) -> list[RecordTable]:
    tables = []
    try:
        with ZipFile(io.BytesIO(data)) as archive:  # it never unpacks more than is declared
            limits.check_bytes(sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not read
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in workbook.worksheets:
                label = name if len(workbook.worksheets) == 1 else f'{name}, sheet "{sheet.title}"'
                if sheet.sheet_state == "visible":
                    lines = list(_rows(sheet, label).items())
                    tables.append(grid_table(label, lines, known, log, sheet.title))
                else:
                    log.note(f"{label} is hidden and was not read.")
    except _BROKEN as error:
        raise RepsNetError(
            f"{name}: not a readable .xlsx workbook. Save it again, or unpack it if it is a zip."
        ) from error
    return tables


def _rows(sheet: Any, label: str) -> Rows:
    sheet.reset_dimensions()  # some writers declare too few cells, and a stray format billions
    rows: Rows = {}
    cells = 0
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells += len(row)
        limits.check_shape(number, cells, label)
        filled = [i for i, cell in enumerate(row) if cell.value is not None]
        if filled:
            rows[number] = [_shown(cell) for cell in row[: filled[-1] + 1]]
    with sheet._get_source() as xml:  # a sheet that is streamed does not list its merged cells
        merged = _MERGED.findall(xml.read())
    for reference in merged:  # one study id beside several rows
        column, top, _, bottom = (bound or 1 for bound in range_boundaries(reference.decode()))
        below = range(top + 1, min(bottom, next(reversed(rows), 0)) + 1)
        cells += len(below) * column
        limits.check_shape(0, cells, label)
        if value := rows.get(top, [])[column - 1 : column]:
            for row in filter(None, map(rows.get, below)):
                row += [None] * (column - len(row))
                row[column - 1] = value[0]
    return rows


def _shown(cell: Any) -> object:
    """The value that Excel displays, where that differs from the one that it stores."""
    value, pattern = cell.value, cell.number_format or ""
    if cell.data_type == "e":
        return None  # #N/A and its kin
    if isinstance(value, str):
        return value.replace("_x000D_", "")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) >= EXACT_BELOW:
            return float(value)  # which no id may be
        if pattern.endswith("%"):
            return f"{value * 100:.10g}%"
        if set(pattern) == {"0"} and value % 1 == 0:
            return str(int(value)).zfill(len(pattern))
    return value
