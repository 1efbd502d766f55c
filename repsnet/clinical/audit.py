"""The audit trail: who did what to which study. It holds no report text."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, insert, select

from repsnet.clinical.database import Database
from repsnet.clinical.rows import position
from repsnet.clinical.schemas import Action, Event, Page, User
from repsnet.clinical.tables import audit
from repsnet.exports.content import one_line

_ONE_SITTING = timedelta(minutes=5)


class AuditTrail:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(
        self,
        connection: Connection,
        user: User,
        action: Action,
        study: Row[Any] | None = None,
        detail: str = "",
        uid: str = "",
    ) -> None:
        """In the transaction of what it records. `uid` is that of the study's earlier study."""
        now, user_id = self._database.now(), one_line(user.id)
        line = {"at": now, "user_id": user_id, "user_name": one_line(user.name), "action": action}
        if study:
            patient = self._database.digest(study.patient_key) if study.patient_key else None
            line |= {"study_id": study.id, "study_uid": uid or study.uid, "patient": patient}
        connection.execute(insert(audit).values(**line, detail=detail))

    def record_once(
        self, connection: Connection, user: User, action: Action, study: Row[Any], uid: str = ""
    ) -> None:
        """Unless the last line about it says the same, and is under five minutes old."""
        about = audit.c.study_id == study.id, audit.c.study_uid == (uid or study.uid)
        latest = select(audit).where(*about).order_by(audit.c.id.desc())
        last = connection.execute(latest.limit(1)).first()
        is_recent = last is not None and self._database.now() - last.at < _ONE_SITTING
        if not (last and is_recent and (last.user_id, last.action) == (one_line(user.id), action)):
            self.record(connection, user, action, study, uid=uid)

    def page(
        self, study_id: int | None = None, after: str | None = None, limit: int = 100
    ) -> Page[Event]:
        """The newest first."""
        query = select(audit).order_by(audit.c.id.desc()).limit(limit + 1)
        if study_id is not None:
            query = query.where(audit.c.study_id == study_id)
        if after:
            query = query.where(audit.c.id < position(after)[1])
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        events = [Event.model_validate(row, from_attributes=True) for row in rows[:limit]]
        return Page(items=events, next=str(events[-1].id) if rows[limit:] else None)
