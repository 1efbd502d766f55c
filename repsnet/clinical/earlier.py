"""Which of a patient's studies is the earlier one, and what was reported of it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, or_, select, update

from repsnet.clinical.database import Database
from repsnet.clinical.rows import signed_report
from repsnet.clinical.schemas import Earlier, Sighting
from repsnet.clinical.tables import earlier, pictures, studies
from repsnet.data.options import IngestOptions
from repsnet.data.patients import is_anonymous, patient_key
from repsnet.data.readers.reports import has_addendum, report_rows, standing
from repsnet.data.readers.sr import read_sr
from repsnet.data.rows import IngestLog
from repsnet.imaging.dicom.series import Instance
from repsnet.imaging.modality import tagged_modality

Tags = Mapping[str, str]

_NO_IMAGES = {"SR", "PR", "KO", "DOC", "SEG", "REG"}  # among a study's modalities


def patient_of(tags: Tags) -> str:
    """The id to look for other studies by; "" if it would find other people's."""
    patient = tags.get("PatientID", "")
    return "" if not patient or is_anonymous(patient) else patient


def is_before(one: Tags, other: Tags) -> bool:
    """Whether the tags prove it. On one day that takes two times, which may lack their seconds."""
    first, second = _moment(one), _moment(other)
    known = min(len(first), len(second))
    return first[:known] < second[:known]


def _moment(tags: Tags) -> str:
    day = re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", tags.get("StudyDate", ""))
    clock = re.match(r"(\d\d){1,3}", tags.get("StudyTime", "").replace(":", ""))
    return "".join(day.groups()) + (clock[0] if clock else "") if day else ""


def candidates(study: Sighting, others: Iterable[Sighting]) -> list[Sighting]:
    """Those that may be the study's earlier one by what a list says of them, the latest first."""
    patient, uid = patient_of(study.tags), study.tags.get("StudyInstanceUID")
    found = [
        other
        for other in others
        if patient
        and other.tags.get("PatientID") == patient
        and other.tags["StudyInstanceUID"] != uid
        and is_before(other.tags, study.tags)
        and not _is_one_examination(other.tags, study.tags)
        and _agree(_kinds(other.modalities), _kinds(study.modalities))
    ]
    return sorted(found, key=lambda other: _moment(other.tags), reverse=True)


def _is_one_examination(one: Tags, other: Tags) -> bool:
    """A scanner may file each view of an order as a study of its own."""
    keywords = ("AccessionNumber", "StudyDate")
    return all(one.get(keyword) and one[keyword] == other.get(keyword) for keyword in keywords)


def is_comparable(study: Sequence[Instance], other: Sequence[Instance]) -> bool:
    """By the images' headers: one issuer, and one modality, body part and side where known."""

    def known(value: Callable[[Instance], str | None]) -> list[set[str]]:
        return [set(filter(None, map(value, own))) for own in (study, other)]

    issuers = known(lambda it: it.identity.get("IssuerOfPatientID"))
    return (
        bool(other)
        and issuers[0] == issuers[1]
        and _agree(*map(_kinds, known(lambda it: it.modality)))
        and _agree(*known(lambda it: it.body_part))
        and _agree(*known(lambda it: it.side))
    )


def _kinds(modalities: Iterable[str]) -> set[str]:
    return {code for code in map(tagged_modality, modalities) if code} - _NO_IMAGES


def _agree(one: set[str], other: set[str]) -> bool:
    return not one or not other or not one.isdisjoint(other)


def posted_studies(database: Database, patient: str) -> dict[int, Sighting]:
    """A patient's studies whose files the worklist keeps, by id."""
    hers = studies.c.patient_key == patient_key(patient), studies.c.source == "posted"
    with database.reading() as connection:
        rows = connection.execute(select(studies).where(*hers)).all()
    return {
        row.id: Sighting(row.tags | {"StudyInstanceUID": row.uid}, tuple(row.modalities.split()))
        for row in rows
    }


def signed_text(database: Database, uid: str, patient: str) -> str | None:
    """The text and addenda of a study's report, if it was signed here and for this patient."""
    with database.reading() as connection:
        study = connection.scalar(select(studies.c.id).where(studies.c.uid == uid))
        signed = signed_report(connection, study) if study else None
    if not signed or signed.tags.get("PatientID") != patient:
        return None
    texts = [signed.text or "\n".join(signed.answers), *(it.text for it in signed.addenda)]
    return "\n\n".join(texts).strip() or None


def archived_text(files: Iterable[bytes], patient: str) -> str | None:
    """The findings and impression that a study's verified SRs leave standing."""
    versions = [it for it in map(read_sr, files) if it and it.patients == (patient,)]
    if not (report := standing(versions, log := IngestLog())):
        return None
    [row] = report_rows([report], IngestOptions(), log)
    if has_addendum(report.parts) or not row.answers:  # then all of it: an addendum may overrule
        return "\n\n".join(text for _, text in report.parts)
    return "\n\n".join(pair.answer for pair in row.answers)


def stored_earlier(connection: Connection, study_id: int) -> Earlier | None:
    stored = connection.scalar(select(earlier.c.document).where(earlier.c.study_id == study_id))
    return Earlier.model_validate_json(stored) if stored else None


def redraft_later(connection: Connection, study: Row[Any], due: datetime) -> None:
    """Draft again the unread studies that this one may be the earlier study of, or was."""
    compared = studies.c.id.in_(select(earlier.c.study_id).where(earlier.c.uid == study.uid))
    patient = patient_of(study.tags)
    hers = [studies.c.patient_key == study.patient_key] * bool(patient)
    query = select(studies.c.id, studies.c.tags, compared.label("compared")).where(
        or_(compared, *hers), studies.c.state.in_(("arriving", "drafted"))
    )
    # Without waiting: two studies of a patient could otherwise wait for each other.
    rows = connection.execute(query.with_for_update(skip_locked=True, of=studies)).all()
    if later := [row.id for row in rows if row.compared or is_before(study.tags, row.tags)]:
        again = update(studies).values(due=due, drafted=None, claim=None, attempts=0)
        connection.execute(again.where(studies.c.id.in_(later)))


def wrongly_compared(connection: Connection, listed: Mapping[str, Sighting]) -> list[int]:
    """The studies whose earlier one the PACS now lists, by UID, as not hers or not before."""
    own = studies.alias()
    is_posted = exists().where(own.c.uid == earlier.c.uid, own.c.source == "posted")
    query = select(studies.c.id, studies.c.tags, earlier.c.uid).join(earlier)
    rows = connection.execute(query.where(earlier.c.uid.in_(listed), ~is_posted))
    return [row.id for row in rows if not candidates(Sighting(row.tags), [listed[row.uid]])]


def forget_earlier(connection: Connection, study_id: int) -> None:
    connection.execute(delete(earlier).filter_by(study_id=study_id))
    connection.execute(delete(pictures).filter_by(study_id=study_id, earlier=True))
