"""How studies reach the list, found in the PACS or posted, and get their drafts."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select, update

from repsnet.clinical import claims, watching
from repsnet.clinical.audit import AuditTrail
from repsnet.clinical.claims import Claim
from repsnet.clinical.database import Database
from repsnet.clinical.earlier import forget_earlier, redraft_later, stored_earlier, wrongly_compared
from repsnet.clinical.errors import ConflictError
from repsnet.clinical.rows import change, identity_columns, study_row
from repsnet.clinical.schemas import (
    MAX_POSTED_BYTES,
    POST_LESS,
    Draft,
    Images,
    Sighting,
    User,
    marker_of,
)
from repsnet.clinical.tables import drafts, earlier, files, passed_over, pictures, scores, studies
from repsnet.data.patients import same_patient
from repsnet.errors import RepsNetError
from repsnet.exports.content import one_line
from repsnet.exports.reviewed import StudyReport, plain
from repsnet.exports.statuses import is_positive
from repsnet.exports.study_identity import STUDY_TAGS, StudyIdentity, origin_of, study_digest
from repsnet.imaging.dicom.series import Instance, read_instance
from repsnet.imaging.formats import NoImageError
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.sources import GivenFile, Source, expand, natural_key, size_of, source_of

_UID = "StudyInstanceUID"
_IDENTITY = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
_TIME = ("StudyDate", "StudyTime")
_NOT_EARLIER = (
    "This study was compared with one that the PACS now has under another patient, or at a later "
    "time. Do not rely on that comparison."
)
_UNREAD = ("arriving", "drafted", "undrafted")


class Intake:
    def __init__(self, database: Database, audit: AuditTrail) -> None:
        self._database, self._audit = database, audit

    def sighted(self, seen: Sequence[Sighting], quiet: float, *, recent: bool = True) -> None:
        """List the new studies, and draft the changed ones again after `quiet` unchanged seconds.

        Unless they are `recent`, studies that are older than the worklist stay out.
        """
        by_uid = {one_line(it.tags[_UID]): it for it in seen}
        digests = {uid: self._database.digest(uid) for uid in by_uid}
        known = select(studies.c.uid, studies.c.marker).where(studies.c.uid.in_(by_uid))
        passed = select(passed_over.c.digest).where(
            passed_over.c.digest.in_(digests.values()), *[passed_over.c.erased] * recent
        )
        with self._database.reading() as connection:
            markers = {row.uid: row.marker for row in connection.execute(known)}
            left_out = set(connection.scalars(passed))
        for uid, one in by_uid.items():
            marker = one.marker
            if markers.get(uid) == marker or (uid not in markers and digests[uid] in left_out):
                continue
            columns = identity_columns(one.tags, one.modalities)
            with self._database.writing() as connection:
                study = self._found_or_made(connection, uid, "pacs", columns)
                erased = passed_over.c.digest == digests[uid], passed_over.c.erased
                is_erased = connection.scalar(select(passed_over.c.erased).where(*erased))
                if study.source == "pacs" and is_erased and not study.marker:  # a moment ago
                    connection.execute(delete(studies).where(studies.c.id == study.id))
                elif study.marker != marker:
                    self._follow(connection, study, one, quiet)
        self._withdraw_earlier(by_uid)

    def _withdraw_earlier(self, listed: Mapping[str, Sighting]) -> None:
        """Whatever the later study's state. Most earlier studies are too old to be on the list."""
        with self._database.reading() as connection:
            wrong = wrongly_compared(connection, listed)
        for study_id in wrong:
            with self._database.writing() as connection:
                locked = select(studies).where(studies.c.id == study_id).with_for_update()
                study = connection.execute(locked).first()
                if not study or study_id not in wrongly_compared(connection, listed):
                    continue  # another replica was first
                forget_earlier(connection, study_id)
                images = stored_images(connection, study_id).model_dump()
                noted = update(drafts).values(images=images | {"earlier_note": _NOT_EARLIER})
                connection.execute(noted.where(drafts.c.study_id == study_id))
                change(connection, study, revision=study.revision + 1)
                if study.state != "signed":
                    self._schedule(connection, study_row(connection, study_id), 0, drafted=None)

    def _follow(self, connection: Connection, study: Row[Any], one: Sighting, quiet: float) -> None:
        """Take the PACS's word, also for a study that was posted."""
        is_hers = same_patient(study.tags.get("PatientID"), one.tags.get("PatientID"))
        columns = identity_columns((study.tags if is_hers else {}) | one.tags, one.modalities)
        if study.source == "posted":
            if study.state == "signed" and set(one.modalities) <= {"SR"}:  # it has only our report
                return change(connection, study, marker=one.marker)
            if not is_hers:  # two studies: the posted one gives up the UID, and so gets no SR
                tags = {keyword: value for keyword, value in study.tags.items() if keyword != _UID}
                change(connection, study, uid=marker_of(study.uid, study.id), tags=tags)
                study = self._found_or_made(connection, study.uid, "pacs", columns)
        due = self._schedule(connection, study, quiet, **columns, source="pacs", marker=one.marker)
        redraft_later(connection, study_row(connection, study.id), due)

    def pass_over(self, uids: Sequence[str]) -> None:
        """Note studies that the PACS had before the worklist began."""
        if rows := [{"digest": self._database.digest(one_line(uid))} for uid in uids]:
            with self._database.writing() as connection:
                connection.execute(
                    self._database.insert_new(passed_over).values(erased=False), rows
                )

    def post(
        self,
        posted: Sequence[GivenFile],
        user: User,
        context: str = "",
        tags: Mapping[str, str] | None = None,
    ) -> int:
        """List a study, or add to the posted one with its UID. `tags` fill in what files lack."""
        if not posted:
            raise RepsNetError("image: none was given. Send the study's images.")
        sent = [source_of(file) for file in posted]
        origin = origin_of(sent)
        own = {keyword: value for keyword in (*STUDY_TAGS, _UID) if (value := origin.tag(keyword))}
        given = {key: value for key, value in (tags or {}).items() if key in STUDY_TAGS and value}
        if not same_patient(own.get("PatientID"), given.get("PatientID")):
            raise RepsNetError("PatientID: the files have another. Leave it out, or correct it.")
        uid = one_line(own.get(_UID, "")) or marker_of(study_digest(sent), given)
        modalities = [instance.modality for instance in origin.instances]
        columns = identity_columns(given | own, modalities)
        kept = _to_keep(sent, origin)
        with self._database.writing() as connection:
            study = self._found_or_made(connection, uid, "posted", columns)
            if study.source == "pacs":
                raise ConflictError("This study is listed from the PACS. Send its images there.")
            if study.patient_key != columns["patient_key"]:
                raise ConflictError(
                    "The list has a study of this UID for another PatientID. Correct the files."
                )
            added = [self._keep(connection, study.id, name, file.read()) for name, file in kept]
            size = select(func.sum(func.length(files.c.content))).filter_by(study_id=study.id)
            _check_size(connection.scalar(size) or 0)
            context = plain(context) or study.context
            if any(added) or context != study.context:
                both = identity_columns(
                    given | own | study.tags, [*study.modalities.split(), *modalities]
                )
                due = self._schedule(connection, study, 0, **both, context=context)
                redraft_later(connection, study, due)
            self._audit.record(connection, user, "posted", study)
        return int(study.id)

    def redraft(self, study_id: int, user: User) -> None:
        """Draft a study again with the model in service. A reader's work stays as it is."""
        with self._database.writing() as connection:
            study = study_row(connection, study_id, lock=True)
            self._schedule(connection, study, 0, drafted=None)
            self._audit.record(connection, user, "redrafted", study)

    def claim(self, *, pacs: bool) -> Claim | None:
        return claims.take(self._database, studies, *[studies.c.source == "posted"] * (not pacs))

    def is_current(self, claim: Claim, marker: str) -> bool:
        """Whether the study's draft is of these images. Our own SR changes the PACS's count."""
        with self._database.reading() as connection:
            images = stored_images(connection, claim.row.id)
        return claim.row.drafted is not None and images.marker == marker

    def postpone(self, claim: Claim, wait: float, note: str, counts: bool = False) -> None:
        """Give a study back. The attempt `counts` only if the cause may be the study's own."""
        values = {"note": note} if claim.row.state == "arriving" else {}
        claims.release(
            self._database, claim, wait, attempts=claim.row.attempts - (not counts), **values
        )

    def finish(self, claim: Claim, draft: Draft | None) -> None:
        """Store a draft, or keep the old one, unless the study has changed since its claim."""
        with self._database.writing() as connection:
            done = claim.update(due=None, claim=None, attempts=0).returning(studies)
            if not (study := connection.execute(done).first()) or not draft:
                return
            old, new = stored_images(connection, study.id), draft.images
            replaced = study.source == "posted" and old.digest != new.digest
            changed = replaced or old.marker != new.marker
            for table in (drafts, scores):
                connection.execute(delete(table).where(table.c.study_id == study.id))
            if study.state != "signed":  # which keeps the earlier study that its signer saw
                changed |= _keep_earlier(connection, study, draft)
            report = draft.report and without_evidence(draft.report)
            images = draft.images.model_copy(update={"pictures": len(draft.pictures)})
            connection.execute(
                insert(drafts).values(study_id=study.id, images=images.model_dump(), report=report)
            )
            _keep_pictures(connection, study.id, draft.pictures, of_earlier=False)
            self._list(connection, study, draft, study.revision + (changed or not study.revision))

    def _list(self, connection: Connection, study: Row[Any], draft: Draft, revision: int) -> None:
        report = draft.report
        planned = [it.answer.finding for it in report.sections] if report else []
        found = {one_line(it.name): it for it in (*draft.chosen, *planned) if it}
        if ranks := [
            {"finding": name, "rank": -it.probability}
            for name, it in found.items()
            if it.probability is not None
        ]:
            own = insert(scores).values(study_id=study.id, is_open=study.is_open)
            connection.execute(own, ranks)
        flags = sorted(filter(is_positive, found.values()), key=lambda it: -(it.probability or 0))
        unread = "drafted" if report else "undrafted"
        unfamiliar = bool(draft.unfamiliar_to)
        is_first = study.state in ("arriving", "undrafted") and not study.unfamiliar
        if is_first and (model := report.model if report else draft.unfamiliar_to):
            tally = watching.draft_tally(unfamiliar=unfamiliar)
            watching.add(self._database, connection, model, tally)
        change(
            connection,
            study,
            **identity_columns(study.tags | draft.tags, study.modalities.split()),
            state=unread if study.state in _UNREAD else study.state,
            revision=revision,
            note=plain(draft.note),
            drafted=self._database.now(),
            unfamiliar=unfamiliar,
            flags=[it.model_dump(include={"name", "probability"}) for it in flags],
        )

    def _found_or_made(
        self, connection: Connection, uid: str, source: str, columns: dict[str, object]
    ) -> Row[Any]:
        """The study of this UID, locked."""
        query = select(studies).where(studies.c.uid == uid).with_for_update()
        if found := connection.execute(query).first():
            return found
        new = {"uid": uid, "source": source, "state": "arriving", "arrived": self._database.now()}
        connection.execute(self._database.insert_new(studies).values(new | columns))
        return connection.execute(query).one()

    def _schedule(
        self, connection: Connection, study: Row[Any], wait: float, **values: Any
    ) -> datetime:
        """Ending the claim discards a draft that is being made of the earlier images."""
        due = self._database.now() + timedelta(seconds=wait)
        tags, context = values.get("tags", study.tags), values.get("context", study.context)
        differs = any(tags.get(keyword) != study.tags.get(keyword) for keyword in _IDENTITY)
        if study.revision and (differs or context != study.context):  # nobody signs these unseen
            values["revision"] = study.revision + 1
        if tags.get("PatientID") != study.tags.get("PatientID"):
            forget_earlier(connection, study.id)
        if differs or any(tags.get(keyword) != study.tags.get(keyword) for keyword in _TIME):
            values["drafted"] = None  # its earlier study may be another now
        change(connection, study, **values, due=due, claim=None, attempts=0)
        return due

    def _keep(self, connection: Connection, study_id: int, name: str, content: bytes) -> bool:
        """Whether the file is new. One with an earlier file's UID replaces it."""
        name, own = name or hashlib.sha256(content).hexdigest(), files.c.study_id == study_id
        if connection.scalar(select(files.c.content).where(own, files.c.name == name)) == content:
            return False
        connection.execute(delete(files).where(own, files.c.name == name))
        number = (connection.scalar(select(func.max(files.c.number)).where(own)) or 0) + 1
        row = {"study_id": study_id, "name": name, "number": number, "content": content}
        connection.execute(insert(files), row)
        return True


def _to_keep(sent: Sequence[Source], origin: StudyIdentity) -> list[tuple[str, Source]]:
    """DICOM images one by one, with their UIDs. Other files as they came, and a series in order."""
    if origin.instances:
        kept = [(one_line(it.uid), file) for file in expand(sent) if (it := _image_header(file))]
    else:
        by_name = sorted(sent, key=lambda file: natural_key(file.name))
        kept = [("", file) for file in (by_name if len(sent) > MOST_IMAGES else sent)]
    size = 0
    for _, file in kept:
        with file.open() as stream:
            _check_size(size := size + size_of(stream))
    _check_uids(kept)
    return kept


def _check_uids(images: Sequence[tuple[str, Source]]) -> None:
    """Some anonymisers give every slice one UID, and each would replace the one before."""
    firsts: dict[str, Source] = {}
    for uid, file in images:
        first = firsts.setdefault(uid, file)
        if uid and first is not file and first.read() != file.read():
            raise RepsNetError(
                f"{first.name} and {file.name} differ, but have one SOPInstanceUID. Leave one out, "
                "or export them with a UID each."
            )


def _image_header(file: Source) -> Instance | None:
    with file.open() as stream, suppress(NoImageError):
        return read_instance(stream, file.name, file.name)
    return None


def _check_size(size: int) -> None:
    if size > MAX_POSTED_BYTES:
        most = MAX_POSTED_BYTES // 2**20
        raise RepsNetError(f"image: the worklist keeps {most} MiB of a study's files. {POST_LESS}.")


def _keep_earlier(connection: Connection, study: Row[Any], draft: Draft) -> bool:
    """Whether a reader would see another earlier study, or other images or text of it."""
    old, new = stored_earlier(connection, study.id), draft.earlier
    forget_earlier(connection, study.id)
    if new:
        since = old.since if old and old.uid == new.uid else study.revision + 1
        stored = new.model_copy(update={"since": since}).model_dump_json()
        connection.execute(insert(earlier).values(study_id=study.id, uid=new.uid, document=stored))
        _keep_pictures(connection, study.id, draft.earlier_pictures, of_earlier=True)
    before, now = (it and (it.uid, it.images.marker, it.report) for it in (old, new))
    return before != now


def _keep_pictures(
    connection: Connection, study_id: int, shown: Sequence[bytes], *, of_earlier: bool
) -> None:
    own = {"study_id": study_id, "earlier": of_earlier}
    connection.execute(delete(pictures).filter_by(**own))
    for number, png in enumerate(shown):
        connection.execute(insert(pictures), own | {"number": number, "png": png})


def stored_images(connection: Connection, study_id: int) -> Images:
    stored = connection.scalar(select(drafts.c.images).where(drafts.c.study_id == study_id))
    return Images.model_validate(stored or {})


def without_evidence(report: StudyReport) -> str:
    """JSON without the retrieved cases: they are other patients', whom a removal would miss."""
    answers = {"answer": {"evidence"}, "rewritten": {"evidence"}}
    return report.model_dump_json(exclude={"sections": {"__all__": answers}})
