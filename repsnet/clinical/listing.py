"""The list of studies. A page is read from an index, so its cost does not grow with the list."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, exists, func, literal, null, select, tuple_

from repsnet.clinical.rows import CLOSED, folded, is_late, position
from repsnet.clinical.schemas import Entry, Page, Query
from repsnet.clinical.tables import outbox, scores, studies
from repsnet.exports.content import one_line

MOST_ROWS = 200


def page(
    connection: Connection, query: Query, after: str | None, limit: int, *more: ColumnElement[bool]
) -> Page[Entry]:
    limit = max(1, min(limit, MOST_ROWS))
    rank, last = position(after) if after else (None, 0)
    filters = [*_filters(query), *more]
    finding, rows = one_line(query.finding), list[Row[Any]]()
    if finding and (rank is not None or not after):
        ranked = select(studies, scores.c.rank).join(scores).where(scores.c.finding == finding)
        if query.show not in ("all", *CLOSED):
            ranked = ranked.where(scores.c.is_open == (query.show != "closed"))
        if rank is not None:
            start = tuple_(literal(rank), literal(last))
            ranked = ranked.where(tuple_(scores.c.rank, scores.c.study_id) > start)
        ranked = ranked.where(*filters).order_by(scores.c.rank, scores.c.study_id)
        rows, last = list(connection.execute(ranked.limit(limit + 1))), 0
    if len(rows) <= limit:  # a study that has no probability follows, and is not hidden
        rest = select(studies, null().label("rank")).where(*filters)
        if finding:
            scored = exists().where(scores.c.study_id == studies.c.id, scores.c.finding == finding)
            rest = rest.where(~scored)
        if query.show in ("closed", "all", *CLOSED):  # nobody waits for these: the newest first
            rest = rest.where(*[studies.c.id < last] * bool(last)).order_by(studies.c.id.desc())
        else:
            rest = rest.where(studies.c.id > last).order_by(studies.c.id)
        rows += connection.execute(rest.limit(limit + 1 - len(rows)))
    following = _place(rows[limit - 1].rank, rows[limit - 1].id) if rows[limit:] else None
    return Page(items=entries(connection, rows[:limit]), next=following)


def following(connection: Connection, query: Query, study_id: int) -> int | None:
    """The next study that can be read, or else the first. This one may have left the list."""
    own = (scores.c.study_id == study_id, scores.c.finding == one_line(query.finding))
    readable = (studies.c.id != study_id, studies.c.state != "arriving")
    for after in (_place(connection.scalar(select(scores.c.rank).where(*own)), study_id), None):
        if found := page(connection, query, after, 1, *readable).items:
            return found[0].id
    return None


def findings(connection: Connection) -> list[str]:
    """The findings that the list can be sorted by. Each costs one step in the index."""
    names = [""]
    first = select(func.min(scores.c.finding))
    while name := connection.scalar(first.where(scores.c.finding > names[-1])):
        names.append(name)
    return names[1:]


def entries(connection: Connection, rows: Sequence[Row[Any]]) -> list[Entry]:
    waiting = select(outbox.c.study_id).where(
        outbox.c.study_id.in_([row.id for row in rows]), outbox.c.sent.is_(None)
    )
    unsent = connection.scalars(waiting).all()
    return [
        Entry.model_validate(
            {
                **row._asdict(),
                "modalities": row.modalities.split(),
                "late": is_late(row),
                "probability": None if (rank := getattr(row, "rank", None)) is None else 0 - rank,
                "unsent": unsent.count(row.id),
            }
        )
        for row in rows
    ]


def _place(rank: float | None, study_id: int) -> str:
    return str(study_id) if rank is None else f"{rank!r}:{study_id}"


def _filters(query: Query) -> list[ColumnElement[bool]]:
    words = folded(query.search).split()
    filters = [studies.c.search.contains(word, autoescape=True) for word in words]
    if modality := one_line(query.modality).upper():
        filters.append(studies.c.modalities.contains(f" {modality} ", autoescape=True))
    if query.show in ("open", "closed"):
        filters.append(studies.c.is_open == (query.show == "open"))
    elif query.show != "all":
        filters.append(studies.c.state == query.show)
    return filters
