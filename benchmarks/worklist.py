"""The time to open the worklist with 100,000 studies, as a multiple of that with 1,000.

    python benchmarks/worklist.py [--postgres URL URL]

The two PostgreSQL databases must be empty. Studies are copies of one row with scattered
probabilities for 30 findings, all unread or all but 1,000 signed. Opening the list is what its
page asks of the database: the first 50 rows, the findings' names, and the delivery status.
"""

import argparse
import random
import tempfile
from contextlib import closing
from functools import partial

from sqlalchemy import insert, literal, select, true, update
from timing import medians

from repsnet.clinical.schemas import Draft, Images, Query, Sighting, User
from repsnet.clinical.tables import scores, studies
from repsnet.clinical.worklist import Worklist

SIZES = (1_000, 100_000)
PRIME = 1_000_003
FINDINGS = [f"Finding {number}" for number in range(30)]
READER = User(id="reader", name="Reader", roles=frozenset({"reader"}))


def fill(worklist: Worklist, size: int) -> None:
    tags = {"StudyInstanceUID": "1.2.1", "PatientID": "P1", "PatientName": "Roe^Jane"}
    worklist.intake.sighted([Sighting(tags, ("CR",), 1)], 0)
    worklist.intake.finish(worklist.intake.claim(pacs=True), Draft(Images()))
    chance = random.Random(0)
    for start in range(2, size + 1, 5_000):
        ids = range(start, min(start + 5_000, size + 1))
        with worklist.database.writing() as connection:
            first = connection.execute(select(studies).where(studies.c.id == 1)).one()._asdict()
            own = [{"id": n, "uid": f"1.2.{n}", "search": f"roe jane p{n}"} for n in ids]
            connection.execute(insert(studies), [first | one | {"state": "drafted"} for one in own])
    for name in FINDINGS:
        scattered = studies.c.id * chance.randrange(PRIME) % PRIME / -float(PRIME)
        ranks = select(studies.c.id, literal(name), true(), scattered)
        with worklist.database.writing() as connection:
            connection.execute(insert(scores).from_select(list(scores.c), ranks))


def close_all_but(worklist: Worklist, size: int, left: int) -> None:
    with worklist.database.writing() as connection:
        old = update(studies).where(studies.c.id <= size - left)
        connection.execute(old.values(state="signed", is_open=False))
        connection.execute(
            update(scores).where(scores.c.study_id <= size - left).values(is_open=False)
        )


def settle(worklist: Worklist) -> None:
    """What PostgreSQL's autovacuum does as a list grows."""
    if worklist.database.engine.name == "postgresql":
        with worklist.database.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("VACUUM ANALYZE")


def open_list(worklist: Worklist, query: Query, after: str | None = None) -> None:
    assert worklist.page(query, after).items and worklist.findings() == sorted(FINDINGS)
    worklist.status()


def compare(lists: list[Worklist], case: str) -> None:
    by_finding = Query(finding=FINDINGS[7])
    views = {
        "by waiting time": lambda it, size: open_list(it, Query()),
        "by a finding": lambda it, size: open_list(it, by_finding),
        "a middle page, by a finding": lambda it, size: open_list(it, by_finding, "-0.5:1"),
        "all, newest first": lambda it, size: open_list(it, Query(show="all")),
        "a search for one patient": lambda it, size: open_list(it, Query(search=f"p{size}")),
        "one study": lambda it, size: it.open(size, READER),
    }
    for name, view in views.items():
        work = {size: partial(view, it, size) for size, it in zip(SIZES, lists, strict=True)}
        small, large = (1000 * seconds for seconds in medians(work, 41).values())
        print(f"| {case} | {name} | {small:.1f} | {large:.1f} | {large / small:.2f} |", flush=True)


def measure(kind: str, databases: list[str]) -> None:
    with closing(Worklist(databases[0])) as small, closing(Worklist(databases[1])) as large:
        for worklist, size in zip((small, large), SIZES, strict=True):
            if worklist.page(Query(show="all")).items:
                raise SystemExit(f"{worklist.database.name} holds studies. Name an empty database.")
            fill(worklist, size)
            settle(worklist)
        compare([small, large], f"{kind}, all unread")
        close_all_but(large, SIZES[1], SIZES[0])
        settle(large)
        compare([small, large], f"{kind}, 1,000 unread")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", nargs=2, metavar="URL", help="measure these, not SQLite")
    urls = parser.parse_args().postgres
    print("| database | view | ms with 1,000 | ms with 100,000 | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{size}.db" for size in SIZES]
        measure("PostgreSQL" if urls else "SQLite", urls or files)


if __name__ == "__main__":
    main()
