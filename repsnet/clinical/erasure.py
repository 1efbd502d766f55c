"""Erasing studies: those of one patient, and those past the retention period."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, insert, select, update

from repsnet.clinical.audit import AuditTrail
from repsnet.clinical.database import Database
from repsnet.clinical.errors import NotFoundError
from repsnet.clinical.schemas import Erased, User
from repsnet.clinical.tables import audit, outbox, passed_over, studies
from repsnet.data.patients import patient_key
from repsnet.errors import RepsNetError
from repsnet.exports.content import one_line

_RETENTION = User(id="repsnet", name="The retention period")
_BATCH = 100  # studies to a transaction, so that no reader waits for long


def has_patient(database: Database, patient_id: str) -> bool:
    """Whether the worklist has her studies, or has had them."""
    if not one_line(patient_id):
        raise RepsNetError("patient: the id is blank. Give the PatientID that the list shows.")
    key = patient_key(one_line(patient_id))
    listed = exists().where(studies.c.patient_key == key)
    audited = exists().where(audit.c.patient == database.digest(key))
    with database.reading() as connection:
        return bool(connection.scalar(select(listed | audited)))


def remove_patient(database: Database, trail: AuditTrail, patient_id: str, user: User) -> Erased:
    if not has_patient(database, patient_id):
        raise NotFoundError(
            "patient: the worklist has no patient of that id. Give the PatientID that the list "
            "shows."
        )
    key = patient_key(one_line(patient_id))
    with database.writing() as connection:
        hers = audit.c.patient == database.digest(key)
        signed = select(audit.c.study_id).where(hers, audit.c.action == "signed")
        own = select(studies).where((studies.c.patient_key == key) | studies.c.id.in_(signed))
        rows = connection.execute(own.with_for_update()).all()
        ids = [row.id for row in rows]
        waiting = select(outbox.c.id).where(outbox.c.study_id.in_(ids), outbox.c.sent.is_(None))
        erased = Erased(
            studies=len(rows),
            reports=sum(row.state == "signed" for row in rows),
            unsent=len(connection.execute(waiting).all()),
        )
        for row in rows:
            trail.record(connection, user, "removed", row)
        _erase(database, connection, [row for row in rows if row.patient_key == key])
        # A study that was signed as hers and is now another's is listed afresh, with no report.
        connection.execute(delete(studies).where(studies.c.id.in_(ids)))
        # Before the PACS corrected its patient, a study of hers may have been another's earlier.
        uids = [row.uid for row in rows if row.patient_key == key]
        # The hash stays, so that a removal that was cut short can be run again.
        lines = update(audit).where(hers | audit.c.study_id.in_(ids) | audit.c.study_uid.in_(uids))
        connection.execute(lines.values(study_uid=None))
    database.scrub()
    return erased


def expire(database: Database, trail: AuditTrail, days: float) -> int:
    """Erase the studies that were closed so long ago, and have nothing unsent. Says how many."""
    unsent = exists().where(outbox.c.study_id == studies.c.id, outbox.c.sent.is_(None))
    old = studies.c.closed < database.now() - timedelta(days=days)
    query = select(studies).where(old, ~studies.c.is_open, ~unsent)
    count = 0
    while True:
        with database.writing() as connection:
            rows = connection.execute(query.limit(_BATCH).with_for_update()).all()
            for row in rows:
                trail.record(connection, _RETENTION, "expired", row)
            _erase(database, connection, rows)
        if not rows:
            return count
        count += len(rows)


def _erase(database: Database, connection: Connection, rows: Sequence[Row[Any]]) -> None:
    """The PACS still has these studies, so each leaves a hash that keeps it off the list."""
    for row in rows:
        digest = database.digest(row.uid)
        connection.execute(delete(passed_over).where(passed_over.c.digest == digest))
        connection.execute(insert(passed_over).values(digest=digest, erased=True))
        connection.execute(delete(studies).where(studies.c.id == row.id))
