"""The worklist as its readers use it: list, open, save, sign and amend."""

import os
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select

from repsnet.clinical import erasure, listing, tables, watching
from repsnet.clinical.audit import AuditTrail
from repsnet.clinical.database import Database
from repsnet.clinical.earlier import redraft_later, stored_earlier
from repsnet.clinical.errors import ConflictError, NotFoundError
from repsnet.clinical.intake import Intake, stored_images, without_evidence
from repsnet.clinical.outbox import Outbox
from repsnet.clinical.rows import CLOSED, change, is_late, signed_report, study_row
from repsnet.clinical.schemas import (
    Destination,
    Earlier,
    Entry,
    Erased,
    Opened,
    Page,
    Query,
    SignedStudy,
    Status,
    User,
    Viewed,
)
from repsnet.clinical.sessions import Sessions
from repsnet.clinical.tables import addenda, drafts, edits, reports, studies
from repsnet.data.limits import MAX_TEXT
from repsnet.data.patients import same_patient
from repsnet.errors import RepsNetError
from repsnet.exports.content import check_length, one_line
from repsnet.exports.reviewed import ReviewedReport, StudyReport, plain
from repsnet.exports.signed import (
    NO_MODEL,
    Addendum,
    Signature,
    SignedReport,
    final_content,
    new_uid,
)
from repsnet.models.task import Task

READER = "reader"  # the role that may change and sign reports

_SIGNED = "This report is signed, and cannot change. Open it again, and add an addendum."
_BATCH = 200


class Worklist:
    """Safe to share between threads, and to open from many processes.

    A change quotes the `version` and `revision` of `Opened`, and gives the new version. One that
    is sent again, because its reply was lost, succeeds and changes nothing.
    """

    def __init__(
        self,
        database: str | os.PathLike[str],
        destinations: Collection[Destination] = (),
        *,
        organisation: str = "",
        create: bool = True,
    ) -> None:
        """`database` is a SQLite file or a PostgreSQL URL. `organisation` is the signers'."""
        self.database = Database(database, create=create)
        self.audit = AuditTrail(self.database)
        self.sessions = Sessions(self.database, self.audit)
        self.intake = Intake(self.database, self.audit)
        self.outbox = Outbox(self.database, self.audit, destinations)
        self._organisation = one_line(organisation)

    def close(self) -> None:
        self.database.close()

    def page(
        self, query: Query | None = None, after: str | None = None, limit: int = 50
    ) -> Page[Entry]:
        with self.database.reading() as connection:
            return listing.page(connection, query or Query(), after, limit)

    def following(self, study_id: int, query: Query | None = None) -> int | None:
        """The next study in the list's order; after the last, the first."""
        with self.database.reading() as connection:
            study = study_row(connection, study_id)
            return listing.following(connection, query or Query(), study.id)

    def findings(self) -> list[str]:
        """The findings that the list can be sorted by."""
        with self.database.reading() as connection:
            return listing.findings(connection)

    def entry(self, study_id: int) -> Entry:
        with self.database.reading() as connection:
            return listing.entries(connection, [study_row(connection, study_id)])[0]

    def status(self) -> Status:
        outbox, chores = tables.outbox, tables.chores
        waiting = select(func.count(), func.min(outbox.c.created)).where(outbox.c.due.is_not(None))
        with self.database.reading() as connection:
            unsent, oldest = connection.execute(waiting).one()
            done = {row.id: row for row in connection.execute(select(chores))}
        polled, error = done["poll"].succeeded, done["poll"].error or done["sweep"].error
        return Status(unsent=unsent, oldest_unsent=oldest, polled=polled, pacs_error=error)

    def open(self, study_id: int, user: User) -> Opened:
        with self.database.writing() as connection:
            study = study_row(connection, study_id, lock=True)
            self.audit.record(connection, user, "opened", study)
            draft = connection.scalar(select(drafts.c.report).where(drafts.c.study_id == study.id))
            work, before = _work(connection, study), stored_earlier(connection, study.id)
            return Opened(
                entry=listing.entries(connection, [study])[0],
                version=study.version,
                revision=study.revision,
                context=study.context,
                images=stored_images(connection, study.id),
                draft=StudyReport.model_validate_json(draft) if draft else None,
                work=ReviewedReport.model_validate_json(work) if work else None,
                other_earlier=bool(work and before and study.seen < before.since),
                signed=signed_report(connection, study.id),
                deliveries=self.outbox.of_study(connection, study.id),
            )

    def images(self, study_id: int) -> Viewed:
        with self.database.reading() as connection:
            return _viewed(connection, study_row(connection, study_id))

    def earlier(self, study_id: int) -> Earlier | None:
        with self.database.reading() as connection:
            return stored_earlier(connection, study_row(connection, study_id).id)

    def view(self, study_id: int, user: User, revision: int, earlier: bool = False) -> Viewed:
        """Record that a reader sees a study's images, or its earlier study's, and say where."""
        with self.database.writing() as connection:
            return self._view(connection, study_id, user, revision, earlier)

    def pictures(
        self, study_id: int, user: User, revision: int, earlier: bool = False
    ) -> list[bytes]:
        """The still ones as PNG, in the model's order."""
        own = select(tables.pictures.c.png).filter_by(study_id=study_id, earlier=earlier)
        with self.database.writing() as connection:
            self._view(connection, study_id, user, revision, earlier)
            return list(connection.scalars(own.order_by(tables.pictures.c.number)))

    def _view(
        self, connection: Connection, study_id: int, user: User, revision: int, earlier: bool
    ) -> Viewed:
        _check_images(study := study_row(connection, study_id, lock=True), revision)
        if not earlier:
            self.audit.record_once(connection, user, "opened", study)
            return _viewed(connection, study)
        if not (found := stored_earlier(connection, study.id)):
            raise NotFoundError("This study has no earlier one. Open it again.")
        self.audit.record_once(connection, user, "compared", study, found.uid)
        return Viewed(found.uid, found.posted, found.images)

    def files(self, study_id: int) -> Iterator[bytes]:
        """A posted study's files, one at a time. A study of the PACS has none here."""
        files = tables.files
        own = select(files.c.content).where(files.c.study_id == study_id)
        with self.database.reading() as connection:
            study_row(connection, study_id)
            listed = own.with_only_columns(files.c.name).order_by(files.c.number)
            names = connection.scalars(listed).all()
        for name in names:
            with self.database.reading() as connection:
                study_row(connection, study_id)
                content = connection.execute(own.where(files.c.name == name)).scalar_one()
            yield content

    def save(
        self,
        study_id: int,
        user: User,
        report: ReviewedReport,
        *,
        version: int,
        revision: int,
        context: str | None = None,
    ) -> int:
        """Keep a reader's work. It is kept even if images came meanwhile: the study is `late`."""
        check_length(report, context or "")
        work = without_evidence(report)
        with self.database.writing() as connection:
            study = _for_reader(connection, study_id, user)
            if study.state == "signed":
                raise ConflictError(_SIGNED)
            context = study.context if context is None else plain(context)
            again = _is_repeat(study, user, version) and context == study.context
            if again and _work(connection, study) == work:
                return version + 1
            _check_version(study, version)
            connection.execute(delete(edits).where(edits.c.study_id == study.id))
            connection.execute(insert(edits).values(study_id=study.id, report=work))
            values = {"state": "editing", "closed": None, "context": context}
            _advance(connection, study, user, seen=max(0, min(revision, study.revision)), **values)
            self.audit.record_once(connection, user, "changed", study)
        return version + 1

    def sign(
        self,
        study_id: int,
        user: User,
        report: ReviewedReport,
        task: Task,
        *,
        version: int,
        revision: int,
        context: str | None = None,
    ) -> int:
        """Sign the report as the reader has it, and queue it. `task` is the served model's."""
        check_length(report, context or "")
        content, work = final_content(report, task), without_evidence(report)
        tally = watching.report_tally(content, task)
        with self.database.writing() as connection:
            study = _for_reader(connection, study_id, user)
            if study.state == "signed":
                if _is_repeat(study, user, version) and _work(connection, study) == work:
                    return version + 1
                raise ConflictError(_SIGNED)
            _check_version(study, version)
            _check_images(study, revision)
            if not revision:
                raise ConflictError("This study's images are still arriving. Wait for them.")
            signed = SignedReport(
                signature=self._signature(user),
                series=new_uid(),
                tags=study.tags,
                images=stored_images(connection, study.id).references,
                model=None if report.model == NO_MODEL else report.model,
                context=study.context if context is None else plain(context),
                sections=content.sections,
                findings=content.findings,
            )
            row = insert(reports).values(
                study_id=study.id,
                signed=signed.signature.at,
                document=signed.model_dump_json(),
                reviewed=work,
            )
            connection.execute(row)
            connection.execute(delete(edits).where(edits.c.study_id == study.id))
            self.outbox.add(connection, study.id, signed)
            values = {"state": "signed", "closed": signed.signature.at, "context": signed.context}
            _advance(connection, study, user, seen=revision, **values)
            self.audit.record(connection, user, "signed", study)
            redraft_later(connection, study, signed.signature.at)
            tally += watching.wait_tally(signed.signature.at - study.arrived)
            watching.add(self.database, connection, signed.model, tally)
        return version + 1

    def amend(self, study_id: int, user: User, text: str, *, version: int, revision: int) -> int:
        """Sign an addendum to a signed report, and queue it."""
        if not 0 < len(text := plain(text)) <= MAX_TEXT:
            raise RepsNetError(f"text: an addendum has 1 to {MAX_TEXT:,} characters. Correct it.")
        with self.database.writing() as connection:
            study = _for_reader(connection, study_id, user)
            if not (signed := signed_report(connection, study.id)):
                raise ConflictError("This report is not signed yet. Change the report itself.")
            if not same_patient(signed.tags.get("PatientID"), study.tags.get("PatientID")):
                raise ConflictError(
                    "The PACS now has this study under another patient than its signed report, "
                    "whom an addendum would go to. Correct it in the RIS, and dismiss it here."
                )
            last = [addendum.text for addendum in signed.addenda[-1:]]
            if _is_repeat(study, user, version) and last == [text]:
                return version + 1
            _check_version(study, version)
            _check_images(study, revision)
            signed.addenda.append(addendum := Addendum(text=text, signature=self._signature(user)))
            row = {"number": len(signed.addenda), "document": addendum.model_dump_json()}
            connection.execute(insert(addenda).values(study_id=study.id, **row))
            self.outbox.add(connection, study.id, signed)
            _advance(connection, study, user, seen=revision, closed=addendum.signature.at)
            self.audit.record(connection, user, "amended", study)
            redraft_later(connection, study, addendum.signature.at)
        return version + 1

    def dismiss(self, study_id: int, user: User, *, version: int, revision: int) -> int:
        """Close a study that needs no report here; or a signed one, whose late images need none."""
        with self.database.writing() as connection:
            study = _for_reader(connection, study_id, user)
            if _is_repeat(study, user, version) and study.state in CLOSED and not is_late(study):
                return version + 1
            _check_version(study, version)
            _check_images(study, revision)
            signed = study.state == "signed"
            values = {"state": "signed" if signed else "dismissed", "closed": self.database.now()}
            _advance(connection, study, user, seen=revision, **values)
            self.audit.record(connection, user, "acknowledged" if signed else "dismissed", study)
        return version + 1

    def exported(self, study_id: int, user: User, form: str) -> SignedReport | None:
        """Record an export in this format, and give the signed report if there is one."""
        with self.database.writing() as connection:
            study = study_row(connection, study_id, lock=True)
            self.audit.record(connection, user, "exported", study, form)
            return signed_report(connection, study.id)

    def signed_studies(self, since: datetime | None = None) -> Iterator[SignedStudy]:
        """Every signed report with its addenda, in the order of the studies' arrival."""
        query = select(studies).join(reports).order_by(studies.c.id).limit(_BATCH)
        query, last = query.where(reports.c.signed >= since) if since else query, 0
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(query.where(studies.c.id > last)).all()
                batch = [
                    SignedStudy(row.id, row.uid, row.source, report, is_late(row))
                    for row in rows
                    if (report := signed_report(connection, row.id))
                ]
            if not batch:
                return
            yield from batch
            last = batch[-1].id

    def remove_patient(self, patient_id: str, user: User) -> Erased:
        """Erase a patient's studies, reports included, from the database's files too."""
        return erasure.remove_patient(self.database, self.audit, patient_id, user)

    def _signature(self, user: User) -> Signature:
        return Signature(
            signer_id=one_line(user.id),
            signer=one_line(user.name) or one_line(user.id),
            organisation=self._organisation,
            at=self.database.now(),
            uid=new_uid(),
        )


def _for_reader(connection: Connection, study_id: int, user: User) -> Row[Any]:
    if READER not in user.roles:
        raise RepsNetError("Only a reader may change or sign a report. Sign in as one.")
    return study_row(connection, study_id, lock=True)


def _viewed(connection: Connection, study: Row[Any]) -> Viewed:
    posted = study.id if study.source == "posted" else None
    return Viewed(study.uid, posted, stored_images(connection, study.id))


def _work(connection: Connection, study: Row[Any]) -> str | None:
    column = reports.c.reviewed if study.state == "signed" else edits.c.report
    work: str | None = connection.scalar(select(column).where(column.table.c.study_id == study.id))
    return work


def _is_repeat(study: Row[Any], user: User, version: int) -> bool:
    """Whether the last change was this user's, made from this version."""
    return bool(study.version == version + 1 and study.editor_id == one_line(user.id))


def _check_version(study: Row[Any], version: int) -> None:
    if study.version != version:
        raise ConflictError(
            f"{study.editor or 'Somebody'} has changed this study since you opened it, so your "
            "change was not made. Copy what you need, and open it again."
        )


def _check_images(study: Row[Any], revision: int) -> None:
    if study.revision != revision:
        raise ConflictError(
            "This study's images or details have changed since you opened it. Open it again, and "
            "look at them."
        )


def _advance(connection: Connection, study: Row[Any], user: User, **values: object) -> None:
    editor = {"editor_id": one_line(user.id), "editor": one_line(user.name)}
    change(connection, study, version=study.version + 1, **editor, **values)
