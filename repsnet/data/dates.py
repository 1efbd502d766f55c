"""Dates and times of day, as tables and DICOM write them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Literal

from repsnet.data.rows import BadRowError

DateOrder = Literal["day-first", "month-first"]

_CLOCK = r"(?:(?:[T ,]+| at )(?P<clock>\d{1,2}[:.]?\d\d.*))?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?P<year>\d{{4}})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?{_CLOCK}",
        rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_CLOCK}",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?P<clock>(\d\d){2,3}([.+-].*)?)",
        rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(?P<year>\d{{4}}){_CLOCK}",
        # With hyphens, a year of two digits is as often first.
        rf"(?P<first>\d\d?)(?P<mark>[/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d\d){_CLOCK}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th)?[-. ]*(?P<name>[a-z]{{3,9}})[-., ]*{_YEAR}{_CLOCK}",
        rf"(?P<name>[a-z]{{3,9}})[-. ]+(?P<day>\d\d?)(?:st|nd|rd|th)?[-., ]+{_YEAR}{_CLOCK}",
    )
]
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", re.IGNORECASE)
_TIME = re.compile(
    r"(?P<hour>\d\d?)(?P<mark>[:.]?)(?P<minute>\d\d)(?:(?P=mark)(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?:Z|UTC|GMT)?(?:(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_LAST_SHORT_YEAR = 68  # as POSIX reads two digits: 2068, and then 1969


def read_date(cell: str, column: str, order: DateOrder | None) -> date:
    """The day of a cell, whatever time follows it."""
    parts = _parts(cell)
    with suppress(KeyError, ValueError):  # no such form, month or day
        year = int(parts["year"])
        if len(parts["year"]) == 2:
            year += 2000 if year <= _LAST_SHORT_YEAR else 1900
        if "name" in parts:
            month = _MONTHS.split().index(parts["name"][:3].lower()) + 1
            return date(year, month, int(parts["day"]))
        if "first" not in parts:
            return date(year, int(parts["month"]), int(parts["day"]))
        day, month = int(parts["first"]), int(parts["second"])
        if order is None and day != month and max(day, month) <= 12:
            raise BadRowError(
                f'"{column}" could have its day or its month first; pass --dates day-first or '
                "--dates month-first"
            )
        if order == "month-first" or (order is None and month > 12):
            day, month = month, day
        return date(year, month, day)
    raise BadRowError(f'"{column}" is not a date such as 2024-01-31')


def read_time(cell: str, column: str, order: DateOrder | None) -> datetime:
    """A cell's day and time, in UTC if it has an offset. Without a readable clock, midnight."""
    day = datetime.combine(read_date(cell, column, order), time())
    clock = _parts(cell).get("clock", "")
    if found := _TIME.fullmatch(clock.strip()):
        hour, sign = int(found["hour"]), -1 if "-" in clock else 1
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"].lower() == "p")
        zone = timedelta(hours=int(found["hours"] or 0), minutes=sign * int(found["minutes"] or 0))
        with suppress(ValueError, OverflowError):
            at = day.replace(hour=hour, minute=int(found["minute"]))
            return at.replace(second=int(found["second"] or 0)) - zone
    return day


def joined(cells: Sequence[tuple[str, str]]) -> list[str]:
    """A column of dates and one of times, as one. Either may hold both."""
    clocks = [clock for _, clock in cells]
    # A time of day that a program has parsed gets a dummy date, which is the same in every row.
    days = {(*(_parts(one) | {"clock": ""}).values(),) for one in clocks if "clock" in _parts(one)}
    has_days = len(days) > 1 or not any(day for day, _ in cells)
    # A spreadsheet drops the zeros of DICOM's 001500, which must not then pass for 15:00.
    has_seconds = any(re.fullmatch(r"\d{5,6}|\d{3,6}\.\d+", clock) for clock in clocks)
    return [_joined(day, clock, has_days, has_seconds) for day, clock in cells]


def _joined(day: str, clock: str, has_days: bool, has_seconds: bool) -> str:
    if is_date(clock) and not _TIME.fullmatch(clock):  # 10.30.15 is a time here
        if has_days:
            return clock
        clock = _parts(clock).get("clock", "")
    elif has_seconds and re.fullmatch(r"\d{1,6}(\.\d+)?", clock):
        clock = clock.partition(".")[0].zfill(6)
    if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", day):  # a spreadsheet's days, from 1954 to 2091
        seconds = round(float(day.replace(",", ".")) * 86_400)
        day = str(_SPREADSHEET_EPOCH + timedelta(seconds=seconds))
    day = re.sub(r"[T ]0?0:00(:00(\.0+)?)?$", "", day)
    both = f"{day} {clock}"
    return both if is_date(day) and "clock" not in _parts(day) and is_date(both) else day


def is_date(cell: str) -> bool:
    return bool(_parts(cell))


def evident_order(cells: Iterable[str]) -> DateOrder | None:
    """The order that a column shows by a date such as 31/01/2024, unless another contradicts it."""
    orders = set[DateOrder]()
    for parts in map(_parts, cells):
        if int(parts.get("first", 0)) > 12:
            orders.add("day-first")
        if int(parts.get("second", 0)) > 12:
            orders.add("month-first")
    return orders.pop() if len(orders) == 1 else None


def _parts(cell: str) -> dict[str, str]:
    cell = _WEEKDAY.sub("", cell)
    found = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    return {name: text for name, text in found.groupdict().items() if text} if found else {}
