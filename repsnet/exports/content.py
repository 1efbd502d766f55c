"""The content that all export formats share."""

import re
from dataclasses import dataclass
from typing import Literal

from repsnet.data.limits import MAX_TEXT
from repsnet.data.schema import Kind
from repsnet.errors import RepsNetError
from repsnet.exports.reviewed import ReviewedReport, ReviewedSection, ReviewedSentence, plain
from repsnet.exports.statuses import UNCONFIRMED_NOTE, is_positive, marked, status_text
from repsnet.inference.replies import NOTICE, KeySlice, PlannedFinding, SeriesRead
from repsnet.inference.slices import read_text, slices_text

MAX_CHARACTERS = 200_000  # of a whole report; FHIR allows a string a megabyte

Status = Literal["drafted", "abstained", "confirmed", "rewritten", "edited", "given", "removed"]

_REMARKS: dict[Status, str] = {
    "drafted": "",
    "abstained": "Not answered: the model was too unsure.",
    "confirmed": "Confirmed by the reader.",
    "rewritten": "Rewritten to follow the reader's answers.",
    "edited": "Edited by the reader.",
    "given": "Given by the reader.",
    "removed": "Removed by the reader.",
}
_DEGRADED = "A part of the index did not answer."
_FINGERPRINT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")


@dataclass(frozen=True)
class ExportLine:
    title: str
    question: str
    kind: Kind
    status: Status
    text: str  # a finding's status in words; never a guess, which could be taken for a finding
    finding: PlannedFinding | None  # as it stands
    sentences: tuple[ReviewedSentence, ...]  # of `text`
    drafted: str  # "" for a finding that was not assessed, and for a given answer
    confidence: float | None  # of `drafted`
    model: str
    slices: tuple[KeySlice, ...] = ()  # that speak for a closed answer as it stands

    @property
    def remark(self) -> str:
        return "" if self.finding and self.status == "abstained" else _REMARKS[self.status]

    @property
    def heading(self) -> str:
        return heading_of(self.title)

    @property
    def marked(self) -> str:
        """The text, with a mark after each sentence that nobody vouches for."""
        return marked(self.text, [sentence.end for sentence in self.sentences if sentence.pending])


@dataclass(frozen=True)
class ExportContent:
    """All that an export may hold. Retrieved cases are other patients', and are not in it."""

    model: str
    template: str
    context: str
    lines: tuple[ExportLine, ...]
    warnings: tuple[str, ...]
    series: tuple[SeriesRead, ...] = ()
    compared: bool = False
    notice: str = NOTICE

    @property
    def read(self) -> list[str]:
        """What the model read, beyond still images."""
        parts = [*read_text(self.series), *["the earlier study"] * self.compared]
        return [f"The model read {part}." for part in parts]

    def said(self, line: ExportLine) -> list[str]:
        """The line's marked text, its slices and its remark; at least one of them."""
        slices = line.slices and f"(seen on {slices_text(line.slices, self.series)})"
        return [text for text in (line.marked, slices, line.remark and f"[{line.remark}]") if text]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys([self.model, *(line.model for line in self.lines)]))

    @property
    def legend(self) -> list[str]:
        """What the marks in the text mean, if there are any."""
        pending = any(sentence.pending for line in self.lines for sentence in line.sentences)
        return [UNCONFIRMED_NOTE] * pending


def check_length(report: ReviewedReport, context: str) -> None:
    others = [context, report.template, *report.warnings, *(it.title for it in report.sections)]
    texts = [text for it in report.sections for text in (it.text, it.answer.answer)]
    longest = max(map(len, [*others, *texts]))
    if longest > MAX_TEXT or report.characters + sum(map(len, others)) > MAX_CHARACTERS:
        raise RepsNetError(
            f"report: a text has over {MAX_TEXT:,} characters, or all have over "
            f"{MAX_CHARACTERS:,}. Shorten it."
        )


def content_of(report: ReviewedReport, serving: str, context: str) -> ExportContent:
    """A report's content for export. `serving` is the fingerprint of the model in service."""
    model = _fingerprint(report.model)
    lines = tuple(_line(section, i, model) for i, section in enumerate(report.sections))
    warnings = [text for warning in report.warnings if (text := plain(warning))]
    if report.degraded and not any(text.startswith(_DEGRADED) for text in warnings):
        warnings.append(_DEGRADED)
    if serving != model:
        warnings.append(f"The service now runs another model, {serving}.")
    template = one_line(report.template)
    read = tuple(report.series), report.compared
    distinct = tuple(dict.fromkeys(warnings))
    return ExportContent(model, template, plain(context), lines, distinct, *read)


def heading_of(title: str) -> str:
    return title if title.endswith(("?", ":", ".")) else f"{title}:"


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def _fingerprint(text: str) -> str:
    if not _FINGERPRINT.fullmatch(text):
        raise RepsNetError("report.model: not a model's fingerprint. Send it as the reply gave it.")
    return text


def _line(section: ReviewedSection, i: int, model: str) -> ExportLine:
    answer, where = section.answer, f"report.sections.{i}.answer"
    question, planned = plain(answer.question), answer.finding
    if not question:
        raise RepsNetError(f"{where}.question: it is blank. Send it as the reply gave it.")
    probability = (planned and planned.probability) or 0
    for name, share in {"confidence": answer.confidence, "finding": probability}.items():
        if not 0 <= share <= 1:
            raise RepsNetError(f"{where}.{name}: not from 0 to 1. Send it as the reply gave it.")
    finding, sentences = _finding(section), tuple(section.sentences())
    drafted = status_text(planned) if planned else plain(answer.answer)
    modelled = not answer.given and not (planned and planned.status == "not assessed")
    stands = is_positive(finding) if finding else section.text == plain(section.latest.answer)
    return ExportLine(
        title=one_line(section.title) or one_line(question),
        question=question,
        kind=answer.kind,
        status=_status(section, sentences),
        text=status_text(finding) if finding else section.text,
        finding=finding,
        sentences=sentences,
        drafted=drafted if modelled else "",
        confidence=answer.confidence if modelled else None,
        model=model if section.model is None else _fingerprint(section.model),
        slices=tuple(section.latest.slices) if stands else (),
    )


def _finding(section: ReviewedSection) -> PlannedFinding | None:
    """A section's finding; None if it has none, or the reader removed or reworded it."""
    planned = section.latest.finding
    if planned is None or (section.correction is not None and not section.decision):
        return None
    probability = planned.probability if is_positive(planned) and not section.decision else None
    status = section.decision or planned.status
    name = one_line(planned.name)
    return PlannedFinding(name=name, status=status, probability=probability, change=section.change)


def _status(section: ReviewedSection, sentences: tuple[ReviewedSentence, ...]) -> Status:
    answer = section.answer
    drafted = "" if answer.abstained else plain(answer.answer)
    if not section.text:
        return "removed" if section.removed and (drafted or answer.finding) else "abstained"
    if answer.kind == "closed":
        if not section.decided:
            return "drafted"
        planned = answer.finding
        decision = section.decision, section.change
        if decision != (planned.status, planned.change) if planned else section.text != drafted:
            return "edited"
        return "given" if section.latest.given else "confirmed"
    by_hand = section.correction is not None and section.text != drafted
    if by_hand or any(sentence.basis == "reader" for sentence in sentences):
        return "edited"
    if all(sentence.confirmed for sentence in sentences):
        return "confirmed"
    return "drafted" if section.text == drafted else "rewritten"
