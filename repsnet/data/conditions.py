"""Conditions on a column, such as "site=north,east" or "date>=2024-01-01"."""

import datetime
import operator
import re
import unicodedata
from dataclasses import dataclass

from repsnet.data.dates import DateOrder, is_date, read_date
from repsnet.data.rows import BadRowError
from repsnet.errors import RepsNetError

VIEW = "view"  # not a column: a condition on it chooses among a study's images

_CONDITION = re.compile(r"([^<>=!]+)(!=|<=|>=|==?|<|>)([^<>=].*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBERS = {  # by their decimal mark; the other mark, a space or an apostrophe groups thousands
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{other} '\u2019]\d{{3}})+|\d*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_AGE = re.compile(r"(\d{3})([DWMY])")  # as DICOM writes it
_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1}


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    value: str

    @staticmethod
    def parse(text: str) -> "Condition":
        match = _CONDITION.fullmatch(text.strip())
        if not match:
            raise RepsNetError(
                f'"{text}" is not a condition. Write it in quotes, as "site=north,east", '
                '"site!=west", "age>=18" or "date<2024-01-01".'
            )
        condition = Condition(*(part.strip() for part in match.groups()))
        comparable = _bound(condition.value) is not None or _iso_date(condition.value)
        if condition.sign in _ORDERS and not comparable:
            raise RepsNetError(
                f'"{text}": compare with a number such as 1200 or 1.2, or a date such as '
                "2024-01-31."
            )
        return condition

    def holds(self, cell: str, dates: DateOrder | None = None) -> bool:
        """Whether the cell meets the condition. BadRowError if it is no such date or number."""
        if self.sign not in _ORDERS:
            choices = [self.value, *map(str.strip, self.value.split(","))]
            return any(self._equals(cell, one, dates) for one in choices) != (self.sign == "!=")
        if bound := _iso_date(self.value):
            return bool(_ORDERS[self.sign](read_date(cell, self.column, dates), bound))
        limit = _bound(self.value)
        assert limit is not None  # `parse` has checked
        first, *others = {bool(_ORDERS[self.sign](n, limit)) for n in self._numbers(cell)}
        if others:
            raise BadRowError(
                f'"{self.column}" has a point or comma that could mark thousands or decimals; '
                f"compare with {self.value}.0 if decimals follow a point, or with {self.value},0 "
                "if they follow a comma"
            )
        return first

    def _equals(self, cell: str, wanted: str, dates: DateOrder | None) -> bool:
        if day := _iso_date(wanted):
            return read_date(cell, self.column, dates) == day
        if "," in cell and (parses := _parses(cell)).keys() == {","} and "," not in wanted:
            return parses[","] == _bound(wanted)
        # One blank cell makes pandas write a column of whole numbers as 3.0.
        return wanted.casefold() in (cell.casefold(), re.sub(r"^(\d+)\.0+$", r"\1", cell))

    def _numbers(self, cell: str) -> list[float]:
        if age := _AGE.fullmatch(cell):
            return [int(age[1]) / _PER_YEAR[age[2]]]
        # Every date written 20240131 is above the number 2024, which is never what was meant.
        if is_date(cell) and re.fullmatch(r"(19|20)\d\d", self.value):
            raise BadRowError(f'"{self.column}" is a date; compare it with {self.value}-01-01')
        if not (parses := _parses(cell)):
            raise BadRowError(f'"{self.column}" is not a number such as 1234.5')
        # The bound's decimal mark says which the cells have.
        marked = [number for mark, number in parses.items() if mark in self.value]
        return marked or list(parses.values())


def _parses(text: str) -> dict[str, float]:
    """The number under each decimal mark that fits: "1,200" is 1.2 or 1200, and "41,5" is 41.5."""
    text = unicodedata.normalize("NFKC", text)
    return {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def _bound(text: str) -> float | None:
    """The number that a condition compares with. There a point is always decimal."""
    parses = _parses(text)
    if "," in text and len(parses) > 1:
        return None
    return next(iter(parses.values()), None)


def _iso_date(text: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(text) if text.count("-") == 2 else None
    except ValueError:
        return None
