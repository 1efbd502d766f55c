"""A signed report with its addenda: the only thing that is ever exported as final."""

import hashlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from repsnet.data.schema import Kind
from repsnet.errors import RepsNetError
from repsnet.exports import codes
from repsnet.exports.content import ExportLine, content_of, heading_of
from repsnet.exports.reviewed import ReviewedReport, plain
from repsnet.exports.statuses import is_positive
from repsnet.findings.vocabulary import Change, Code
from repsnet.inference.planning import chosen_findings
from repsnet.inference.replies import Answer, FindingStatus, PlannedFinding
from repsnet.models.task import Task
from repsnet.text.headings import section_name

NO_MODEL = "none"  # the `model` of a report that was written without a draft


def new_uid() -> str:
    return f"2.25.{uuid.uuid4().int}"  # DICOM's root for UUIDs


class Signature(BaseModel):
    """Who signed a document and when, and the identifiers that it keeps for good."""

    signer_id: str
    signer: str
    organisation: str
    at: datetime
    uid: str  # its SR's SOP instance UID

    @property
    def control_id(self) -> str:
        """Its HL7 message's MSH-10, which has room for 20 characters."""
        return hashlib.sha256(self.uid.encode()).hexdigest()[:20].upper()


class Addendum(BaseModel):
    text: str
    signature: Signature


class ImageReference(BaseModel):
    series: str
    uid: str
    sop_class: str


class SignedSection(BaseModel):
    title: str
    question: str
    kind: Kind
    text: str


class SignedFinding(BaseModel):
    name: str
    title: str
    question: str
    status: FindingStatus
    decided: bool  # by the reader; else the model flagged it, and the signed text states it
    code: Code | None = None
    change: Change | None = None  # since the earlier study


class SignedReport(BaseModel):
    version: Literal[1] = 1
    signature: Signature
    series: str  # the UID of its SRs' series
    tags: dict[str, str]  # the patient and the study, by DICOM keyword
    images: list[ImageReference]  # the DICOM images that the reader was shown
    model: str | None  # that drafted it
    context: str
    sections: list[SignedSection]
    findings: list[SignedFinding]
    addenda: list[Addendum] = []

    @property
    def signatures(self) -> list[Signature]:
        """The report's, and then each addendum's."""
        return [self.signature, *(addendum.signature for addendum in self.addenda)]

    @property
    def status(self) -> Literal["final", "appended"]:
        return "appended" if self.addenda else "final"

    @property
    def text(self) -> str:
        """Its open sections, without titles or addenda."""
        return "\n\n".join(it.text for it in self.sections if it.kind == "open")

    @property
    def passages(self) -> list[tuple[Code, str]]:
        """Its open sections under coded headings. Those that share a heading have their titles."""
        texts = [it for it in self.sections if it.kind == "open"]
        impressions = [it for it in texts if section_name(it.title) == "impression"]
        others = [it for it in texts if it not in impressions]
        return [
            (heading, f"{heading_of(it.title)} {it.text}" if group[1:] else it.text)
            for heading, group in ((codes.FINDINGS, others), (codes.IMPRESSIONS, impressions))
            for it in group
        ]

    @property
    def answers(self) -> list[str]:
        """A line for each closed section and each finding."""
        closed = [(it.title, it.text) for it in self.sections if it.kind == "closed"]
        closed += [
            (it.title, ", ".join(filter(None, (it.status, it.change)))) for it in self.findings
        ]
        return [f"{heading_of(title)} {answer}" for title, answer in closed]


@dataclass(frozen=True)
class FinalContent:
    """What a reader signs, and how it differs from the draft."""

    sections: list[SignedSection]
    findings: list[SignedFinding]
    text: str
    drafted_text: str
    added: list[str]  # findings, by name
    removed: list[str]


def final_content(report: ReviewedReport, task: Task) -> FinalContent:
    """Refuses a report that is empty, or holds a sentence that nobody vouches for."""
    lines = [line for line in content_of(report, report.model, "").lines if line.text]
    for line in lines:
        if pending := sum(sentence.pending for sentence in line.sentences):
            count = "1 sentence" if pending == 1 else f"{pending} sentences"
            raise RepsNetError(
                f'report: "{line.title}" has {count} that the model cannot vouch for. Confirm or '
                "remove each, and sign again."
            )
    answers = [section.answer for section in report.sections]
    has_text = any(answer.kind == "open" for answer in answers)
    # Beside a text, the model's own closed answers are guesses that the text may contradict.
    guesses = [it for it in lines if has_text and (it.kind, it.status) == ("closed", "drafted")]
    sections = [
        SignedSection(title=line.title, question=line.question, kind=line.kind, text=line.text)
        for line in lines
        if not line.finding and line not in guesses
    ]
    text = "\n\n".join(section.text for section in sections if section.kind == "open")
    findings = _findings(lines, text if has_text else None, task)
    if not sections and not findings:
        raise RepsNetError("report: it is empty. Write it, and sign again.")
    drafted = "\n\n".join(plain(it.answer) for it in answers if it.kind == "open" and it.answer)
    before = {it.finding.name for it in answers if it.finding and is_positive(it.finding)}
    before |= _stated(drafted, task)
    after = _stated(text, task) - {it.name for it in findings}
    after |= {it.name for it in findings if it.status != "absent"}
    added, removed = sorted(after - before), sorted(before - after)
    return FinalContent(sections, findings, text, drafted, added, removed)


def _stated(text: str, task: Task) -> set[str]:
    return set(task.labeller.present(text)) if task.labeller else set()


def _findings(lines: list[ExportLine], text: str | None, task: Task) -> list[SignedFinding]:
    """The reader's decisions, and the model's flags that the reader has left in the text.

    The model's "absent" is left out: a reader who types a finding need not also tick it. A change
    is kept if the text has it, or if the reader chose it and the text has no other.
    """
    known = {it.name: it for it in task.vocabulary.findings} if task.vocabulary else {}
    stated = _stated(text or "", task)
    changes = task.labeller.changes(text or "") if task.labeller else {}
    flags = [(line, line.finding) for line in lines if line.finding]
    flags = [(line, finding) for line, finding in flags if finding.status != "not assessed"]
    found: dict[str, SignedFinding] = {}
    for line, finding in (*flags, *(_choices(lines, text, task) if text else ())):
        decided = line.finding is not None and line.status != "drafted"
        entry = known.get(finding.name)
        struck = entry and text is not None and finding.name not in stated
        unwritten = finding.change if text is None or line.status in ("edited", "given") else None
        change = finding.change if changes.get(finding.name, unwritten) == finding.change else None
        flagged = is_positive(finding) and not struck
        if finding.name not in found and (decided or flagged or change):
            found[finding.name] = SignedFinding(
                name=finding.name,
                title=line.title if line.finding else finding.name,
                question=line.question,
                status=finding.status,
                decided=decided,
                code=entry.code if entry else None,
                change=change,
            )
    return list(found.values())


def _choices(
    lines: list[ExportLine], text: str, task: Task
) -> Iterator[tuple[ExportLine, PlannedFinding]]:
    """The findings that answers such as "nodule" name, each as certain as the text has it."""
    certainties = task.labeller.label(text) if task.labeller else {}
    for line in lines:
        answer = Answer(question=line.question, answer=line.text, confidence=1, kind=line.kind)
        for finding in chosen_findings(task, [answer]):
            hedged = certainties.get(finding.name) == "uncertain"
            yield (
                line,
                PlannedFinding(name=finding.name, status="possible" if hedged else "present"),
            )
