"""Signed documents on their way. A row is made with the signature, and stays due until sent."""

from collections.abc import Collection

from sqlalchemy import Connection, exists, insert, select, update

from repsnet.clinical import claims
from repsnet.clinical.audit import AuditTrail
from repsnet.clinical.claims import Claim
from repsnet.clinical.database import Database
from repsnet.clinical.rows import position, signed_report, study_row
from repsnet.clinical.schemas import Delivery, Destination, Page, User
from repsnet.clinical.tables import outbox
from repsnet.exports.signed import SignedReport

_LONGEST_WAIT = 15.0  # seconds between tries, while the receiver is away
_LONGEST_AFTER_REFUSAL = 600.0


class Outbox:
    def __init__(
        self, database: Database, audit: AuditTrail, destinations: Collection[Destination]
    ) -> None:
        self._database, self._audit, self._destinations = database, audit, destinations

    def add(self, connection: Connection, study_id: int, report: SignedReport) -> None:
        """Queue the report's last document for each receiver that can tell whose it is."""
        signature, tags = report.signatures[-1], report.tags
        identifiers = {
            "pacs": "StudyInstanceUID" in tags and signature.uid,
            "ris": ("PatientID" in tags or "AccessionNumber" in tags) and signature.control_id,
        }
        earlier = select(outbox.c.destination).where(outbox.c.study_id == study_id)
        for destination in sorted({*self._destinations, *connection.scalars(earlier)}):
            if identifier := identifiers[destination]:
                row = {"study_id": study_id, "number": len(report.addenda), "due": signature.at}
                row |= {"destination": destination, "identifier": identifier}
                connection.execute(insert(outbox).values(**row, created=signature.at))

    def of_study(self, connection: Connection, study_id: int) -> list[Delivery]:
        rows = connection.execute(
            select(outbox).where(outbox.c.study_id == study_id).order_by(outbox.c.id)
        )
        return [Delivery.model_validate(row, from_attributes=True) for row in rows]

    def unsent(self, after: str | None = None, limit: int = 100) -> Page[Delivery]:
        """The oldest first."""
        later = outbox.c.id > (position(after)[1] if after else 0)
        query = select(outbox).where(outbox.c.due.is_not(None), later).order_by(outbox.c.id)
        with self._database.reading() as connection:
            rows = connection.execute(query.limit(limit + 1)).all()
        items = [Delivery.model_validate(row, from_attributes=True) for row in rows[:limit]]
        return Page(items=items, next=str(items[-1].id) if rows[limit:] else None)

    def retry(self, study_id: int, user: User) -> None:
        """Make a study's unsent documents due now."""
        idle = (outbox.c.study_id == study_id, outbox.c.sent.is_(None), outbox.c.claim.is_(None))
        with self._database.writing() as connection:
            self._audit.record(connection, user, "resent", study_row(connection, study_id))
            connection.execute(update(outbox).where(*idle).values(due=self._database.now()))

    def claim(self, destination: Destination) -> Claim | None:
        """A due document whose predecessors this receiver has."""
        earlier = outbox.alias()
        overtakes = exists().where(
            earlier.c.study_id == outbox.c.study_id,
            earlier.c.destination == destination,
            earlier.c.number < outbox.c.number,
            earlier.c.sent.is_(None),
        )
        return claims.take(self._database, outbox, outbox.c.destination == destination, ~overtakes)

    def document(self, claim: Claim) -> SignedReport | None:
        """The report as it stood when the claimed document was signed; None if it was erased."""
        with self._database.reading() as connection:
            if report := signed_report(connection, claim.row.study_id):
                del report.addenda[claim.row.number :]
        return report

    def sent(self, claim: Claim) -> None:
        claims.release(self._database, claim, None, sent=self._database.now(), error="")

    def failed(self, claim: Claim, error: str, *, refused: bool) -> None:
        longest = _LONGEST_AFTER_REFUSAL if refused else _LONGEST_WAIT
        wait = min(2.0 ** min(claim.row.attempts, 20), longest)
        claims.release(self._database, claim, wait, error=error)
