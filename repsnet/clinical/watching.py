"""How drafts fare with their readers, by model and week.

Each draft and signature adds to a few tallies in its own transaction. So reading them costs the
same however long the list is, and they hold nothing of a patient that a removal would have to find.
"""

import math
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import Connection, select, update

from repsnet.clinical.database import Database
from repsnet.clinical.tables import tallies
from repsnet.exports.signed import NO_MODEL, FinalContent
from repsnet.metrics.alignment import word_edits
from repsnet.models.task import Task
from repsnet.text.words import words

Tally = Counter[tuple[str, str]]  # by measure, and by finding or histogram bin

_BINS_PER_DOUBLING = 8  # so a median is off by 4.4% at most
_MOST_ALIGNED = 10_000  # characters; aligning sentences takes quadratic time
_OTHER = "other"


class Week(BaseModel):
    """One model's week. A study counts where it was first drafted, and a report where signed."""

    week: date  # its Monday, in UTC
    model: str | None  # None for reports that were written without a draft
    drafted: int
    unfamiliar_share: float | None  # of the drafted studies, those with an unfamiliar image
    signed: int
    edits_per_report: float | None  # words inserted, deleted or replaced
    unchanged_share: float | None  # of the signed reports, those with no word or finding changed
    added: dict[str, int]  # reports in which the reader added each finding
    removed: dict[str, int]
    seconds_to_sign: float | None  # the median, from the study's arrival


def week_of(moment: datetime) -> date:
    day = moment.astimezone(UTC).date()
    return day - timedelta(days=day.weekday())


def draft_tally(*, unfamiliar: bool) -> Tally:
    return Counter({("drafted", ""): 1, ("unfamiliar", ""): int(unfamiliar)})


def report_tally(content: FinalContent, task: Task) -> Tally:
    """What a reader changed. A client named the findings, so only the model's names are kept."""
    known = {field.finding or field.question for field in task.fields}
    known.update(task.vocabulary.names if task.vocabulary else ())
    edits = _edits(content.drafted_text, content.text)
    tally = Counter({("signed", ""): 1, ("edits", ""): edits})
    tally["unchanged", ""] = int(not (edits or content.added or content.removed))
    for measure, names in (("added", content.added), ("removed", content.removed)):
        tally.update((measure, name if name in known else _OTHER) for name in names)
    return tally


def wait_tally(wait: timedelta) -> Tally:
    doublings = math.log2(max(1, wait.total_seconds()))
    return Counter({("wait", str(round(doublings * _BINS_PER_DOUBLING))): 1})


def add(database: Database, connection: Connection, model: str | None, tally: Tally) -> None:
    """Add to this week's tallies. Rows are locked in one order, so writers cannot deadlock."""
    group = {"model": model or NO_MODEL, "week": week_of(database.now())}
    for (measure, finding), value in sorted((+tally).items()):
        key = group | {"measure": measure, "finding": finding}
        connection.execute(database.insert_new(tallies).values(**key, value=0))
        connection.execute(update(tallies).filter_by(**key).values(value=tallies.c.value + value))


def recent_weeks(database: Database, count: int) -> list[Week]:
    """This week and those before it, the latest first."""
    first = week_of(database.now()) - timedelta(weeks=count - 1)
    found: defaultdict[tuple[date, str], Tally] = defaultdict(Counter)
    with database.reading() as connection:
        for row in connection.execute(select(tallies).where(tallies.c.week >= first)):
            found[row.week, row.model][row.measure, row.finding] = row.value
    weeks = (_week(*key, tally) for key, tally in found.items())
    return sorted(weeks, key=lambda one: (one.week, one.drafted, one.model or ""), reverse=True)


def _edits(draft: str, signed: str) -> int:
    if max(len(draft), len(signed)) <= _MOST_ALIGNED:
        return word_edits(draft, signed)
    before, after = Counter(words(draft)), Counter(words(signed))
    return max((before - after).total(), (after - before).total())


def _week(week: date, model: str, tally: Tally) -> Week:
    def parts(measure: str) -> dict[str, int]:
        return {part: count for (name, part), count in tally.most_common() if name == measure}

    def rate(measure: str, total: int) -> float | None:
        return tally[measure, ""] / total if total and has_draft else None

    has_draft, drafted, signed = model != NO_MODEL, tally["drafted", ""], tally["signed", ""]
    return Week(
        week=week,
        model=model if has_draft else None,
        drafted=drafted,
        unfamiliar_share=rate("unfamiliar", drafted),
        signed=signed,
        edits_per_report=rate("edits", signed),
        unchanged_share=rate("unchanged", signed),
        added=parts("added") if has_draft else {},
        removed=parts("removed") if has_draft else {},
        seconds_to_sign=_median_wait({int(bin_): n for bin_, n in parts("wait").items()}),
    )


def _median_wait(histogram: dict[int, int]) -> float | None:
    seen, total = 0, sum(histogram.values())
    for number in sorted(histogram):
        seen += histogram[number]
        if 2 * seen >= total:
            return math.exp2(number / _BINS_PER_DOUBLING)
    return None
