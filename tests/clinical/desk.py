"""Puts drafted studies on a worklist without a model, and reports on them as a reader would."""

from datetime import UTC, datetime, timedelta
from functools import cache

from repsnet.clinical.schemas import Draft, Images, Sighting, User
from repsnet.exports.reviewed import ReviewedReport, StudyReport
from repsnet.exports.signed import ImageReference
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.models.task import Task

ANN = User(id="ann", name="Ann Roe", roles={"reader"})
BOB = User(id="bob", name="Bob Poe", roles={"reader"})
FLAGGED, UNCHECKED = "Possible pleural effusion.", "The trachea is midline."
RADIOGRAPH = "1.2.840.10008.5.1.4.1.1.1"


@cache
def task():
    empty = {"answers": [], "answer_counts": {}, "fields": [], "kinds": {}}
    return Task(**empty, uses_context=False, vocabulary=load_vocabulary("chest"))


def drafted(effusion=0.3):
    """Its sections: effusion, which is flagged; pneumothorax, which is not; and the text."""

    def finding(name, status, probability):
        said = {"answer": "no" if status == "absent" else "yes", "confidence": 0.5}
        plan = {"name": name, "status": status, "probability": probability}
        answer = said | {"question": f"{name}?", "kind": "closed", "finding": plan}
        return {"title": name, "answer": answer}

    text = {
        "question": "What are the findings?",
        "answer": f"{FLAGGED} {UNCHECKED}",
        "confidence": 0.5,
        "kind": "open",
        "sentences": [
            {"start": 0, "end": len(FLAGGED), "basis": "finding", "findings": ["Pleural Effusion"]},
            {"start": len(FLAGGED) + 1, "end": len(f"{FLAGGED} {UNCHECKED}")},
        ],
        "evidence": [{"answer": "ANOTHER PATIENT", "similarity": 0.9}],
    }
    sections = [
        finding("Pleural Effusion", "possible", effusion),
        finding("Pneumothorax", "absent", 0.01),
        {"title": "Findings", "answer": text},
    ]
    return StudyReport(model="ab12" * 16, template="model", sections=sections)


def reviewed(text=None, *, confirmed=True, effusion=None, pneumothorax=None):
    report = drafted().model_dump()
    for section, correction in zip(report["sections"], (effusion, pneumothorax, text), strict=True):
        section["correction"] = correction
    report["sections"][-1]["confirmed"] = confirmed
    return ReviewedReport.model_validate(report)


def sighting(number, instances=1, modality="CR", **tags):
    usual = {"StudyInstanceUID": f"1.2.{number}", "PatientID": f"P{number}", "PatientName": "A^B"}
    usual |= {"AccessionNumber": f"A{number}", "StudyDate": "2024-01-31", "StudyTime": "101500"}
    return Sighting(usual | tags, (modality,), instances)


def arrive(worklist, number=1, instances=1, effusion=0.3, **more):
    """Finds and drafts a study, or drafts it again with more images. None gives it no draft."""
    worklist.intake.sighted([sighting(number, instances, **more)], 0)
    claim = worklist.intake.claim(pacs=True)
    image = ImageReference(series="1.3", uid=f"1.4.{number}", sop_class=RADIOGRAPH)
    images = Images(marker=str(instances), references=[image])
    report = None if effusion is None else drafted(effusion)
    worklist.intake.finish(claim, Draft(images, [b"picture"] * instances, report))
    return claim.row.id


def sign(worklist, study, report=None, user=ANN):
    opened = worklist.open(study, user)
    seen = {"version": opened.version, "revision": opened.revision}
    worklist.sign(study, user, report or reviewed(), task(), **seen)
    return worklist.open(study, user).signed


def amend(worklist, study, text, user=BOB):
    opened = worklist.open(study, user)
    worklist.amend(study, user, text, version=opened.version, revision=opened.revision)
    return worklist.open(study, user).signed


def set_clock(worklist, **ahead):
    worklist.database.now = lambda: datetime.now(UTC) + timedelta(**ahead)
