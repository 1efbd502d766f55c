"""A draft with what a reader did to it, as a client sends it to be rewritten or exported."""

import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from repsnet.findings.check import Basis, Change
from repsnet.inference.planning import given_change
from repsnet.inference.replies import Answer, FindingStatus, Report, Section, Sentence
from repsnet.inference.slices import slices_of
from repsnet.text.answers import normalise_answer
from repsnet.text.sentences import sentence_spans

MAX_SECTIONS = 256

_DECISIONS: dict[str, FindingStatus] = {
    "yes": "present",
    "present": "present",
    "possible": "possible",
    "no": "absent",
    "absent": "absent",
    "not assessed": "not assessed",
}
_LINE_END = re.compile("\r\n?|[\v\f\x85\u2028\u2029]")
_FORBIDDEN = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_UNSEEN = re.compile("[\\s\ufeff\u200b]*")


def plain(text: str) -> str:
    """Text with a visible mark for each control character, which XML, FHIR and DICOM forbid."""
    text = _FORBIDDEN.sub("\ufffd", _LINE_END.sub("\n", text))
    return "" if _UNSEEN.fullmatch(text) else text.strip()


@dataclass(frozen=True)
class ReviewedSentence:
    """`text[start:end]` of a section as it stands."""

    start: int
    end: int
    basis: Basis
    findings: tuple[str, ...]
    confirmed: bool  # the reader wrote it or confirmed it

    @property
    def pending(self) -> bool:
        """Whether neither the model nor a reader vouches for it."""
        return self.basis == "unchecked" and not self.confirmed


class ReviewedSection(Section):
    model_config = ConfigDict(extra="forbid")  # a mistyped `correction` must not be lost

    correction: str | None = Field(
        default=None, description="The reader's answer or text. Blank removes the section."
    )
    confirmed: bool | list[str] = Field(
        default=False, description="The sentences that the reader confirms; true for everything."
    )
    rewritten: Answer | None = Field(
        default=None, description="What /v1/rewrite last made of `answer`."
    )
    model: str | None = Field(
        default=None, description="The model that answered, if not the report's."
    )

    @model_validator(mode="after")
    def _sentences_lie_in_their_text(self) -> Self:
        for answer in filter(None, (self.answer, self.rewritten)):
            offsets = [i for one in answer.sentences for i in (one.start, one.end)]
            if (offsets := [0, *offsets, len(answer.answer)]) != sorted(offsets):
                raise ValueError(
                    "its `sentences` do not fit its `answer`. Send both as the reply gave them, "
                    "and the reader's text as `correction`"
                )
        return self

    @property
    def latest(self) -> Answer:
        """The service's latest answer."""
        return self.rewritten or self.answer

    @property
    def text(self) -> str:
        """The answer as it stands: "" if it was removed, or is only the model's guess."""
        if self.correction is not None:
            return plain(self.correction)
        latest = self.latest
        unassessed = latest.finding and latest.finding.status == "not assessed"
        return "" if latest.abstained or unassessed else plain(latest.answer)

    @property
    def removed(self) -> bool:
        return self.correction is not None and not self.text

    @property
    def decided(self) -> bool:
        """Whether a closed answer is the reader's, given or confirmed."""
        latest = self.latest
        undecided = latest.finding and latest.finding.status == "possible"  # confirming is no "yes"
        confirmed = self.confirmed is True and not undecided
        chosen = self.correction is not None or confirmed or latest.given
        return self.answer.kind == "closed" and chosen and bool(self.text)

    @property
    def decision(self) -> FindingStatus | None:
        """What the reader made of a finding, unless it was in words of their own."""
        if not (self.decided and (finding := self.latest.finding)):
            return None
        said = normalise_answer(self.text.partition(",")[0])  # attributes may follow: "yes, left"
        return finding.status if self.correction is None else _DECISIONS.get(said)

    @property
    def change(self) -> Change | None:
        """A finding's change as it stands. A correction may name it: "yes, worse"."""
        finding = self.latest.finding
        if finding is None or self.correction is None:
            return finding.change if finding else None
        return given_change(self.text, self.decision, finding) if self.decision else None

    def sentences(self) -> list[ReviewedSentence]:
        """An open section's sentences. One that the service did not write is the reader's."""
        if self.answer.kind == "closed":
            return []
        text, known = self.text, self._written()
        own = self.correction is not None  # else only `plain` can have changed a sentence
        confirmed = own or self.confirmed is True
        other = ReviewedSentence(0, 0, "reader" if own else "unchecked", (), confirmed)
        return [
            replace(known.get(text[start:end], other), start=start, end=end)
            for start, end in sentence_spans(text)
        ]

    def _written(self) -> dict[str, ReviewedSentence]:
        """The service's sentences by their wording, split as the reader's text will be."""
        text, sources = self.latest.answer, self.latest.sentences
        listed = set() if isinstance(self.confirmed, bool) else set(map(plain, self.confirmed))
        ends, known = [source.end for source in sources], {}
        for start, end in sentence_spans(text):
            i = bisect_right(ends, start)
            source = sources[i] if i < len(sources) else Sentence(start=start, end=end)
            wording, as_given = plain(text[start:end]), plain(text[source.start : source.end])
            confirmed = self.confirmed is True or not listed.isdisjoint((wording, as_given))
            known[wording] = ReviewedSentence(
                start,
                end,
                source.basis,
                tuple(source.findings),
                confirmed or source.basis == "reader",
            )
        return known


class StudyReport(Report):
    """A template, filled in, and which files it is about."""

    study: str | None = Field(
        default=None,
        max_length=64,
        description="A digest of the image files. /v1/export refuses any others with this report.",
    )


class ReviewedReport(StudyReport):
    """A reply of /v1/report, with the reader's corrections."""

    model_config = ConfigDict(extra="forbid")

    sections: list[ReviewedSection] = Field(min_length=1, max_length=MAX_SECTIONS)  # type: ignore[assignment]

    @model_validator(mode="after")
    def _slices_lie_in_their_series(self) -> Self:
        answers = (one for it in self.sections for one in (it.answer, it.latest))
        for key in (key for answer in answers for key in slices_of(answer)):
            if not (0 <= key.series < len(self.series) and key.index >= 0):
                raise ValueError("its `slices` do not fit its `series`. Send both as they came")
        return self

    @property
    def characters(self) -> int:
        """How long its sections are, as drafted or as they stand."""
        return sum(
            len(it.answer.question)
            + max(len(it.answer.answer), len(it.latest.answer), len(it.correction or ""))
            for it in self.sections
        )
