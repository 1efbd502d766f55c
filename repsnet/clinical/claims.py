"""Work that replicas share. A claim only postpones its row, so a dead holder loses it."""

import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, Table, Update, select, update

from repsnet.clinical.database import Database

LEASE = 20.0  # seconds; its holder renews it while it works


@dataclass(frozen=True)
class Claim:
    table: Table
    row: Row[Any]  # as it was claimed

    def update(self, **values: object) -> Update:
        """It changes nothing once the claim has been lost."""
        columns = self.table.c
        held = (columns.id == self.row.id, columns.claim == self.row.claim)
        return update(self.table).where(*held).values(values)


def take(database: Database, table: Table, *where: ColumnElement[bool]) -> Claim | None:
    """The row that has been due for the longest."""
    now = database.now()
    first = select(table.c.id).where(table.c.due <= now, *where).order_by(table.c.due, table.c.id)
    with database.reading() as connection:  # an idle replica takes no lock
        if connection.scalar(first.limit(1)) is None:
            return None
    with database.writing() as connection:
        free = connection.scalar(first.limit(1).with_for_update(skip_locked=True, of=table))
        if free is None:
            return None
        taken = update(table).where(table.c.id == free)
        taken = taken.values(
            due=now + timedelta(seconds=LEASE),
            claim=secrets.token_hex(8),
            attempts=table.c.attempts + 1,
        )
        return Claim(table, connection.execute(taken.returning(table)).one())


def renew(database: Database, claim: Claim) -> None:
    with database.writing() as connection:
        connection.execute(claim.update(due=database.now() + timedelta(seconds=LEASE)))


def release(database: Database, claim: Claim, wait: float | None, **values: object) -> None:
    """End a claim. The row falls due again in `wait` seconds, or never."""
    due = None if wait is None else database.now() + timedelta(seconds=wait)
    with database.writing() as connection:
        connection.execute(claim.update(due=due, claim=None, **values))
