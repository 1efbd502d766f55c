"""Labelling of a team's reports: labels, counts per finding, and example sentences."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from pydantic import BaseModel

from repsnet.findings.cleaning import Cleaner, common_words
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.findings.vocabulary import FindingsVocabulary
from repsnet.text.sentences import split_sentences
from repsnet.text.words import words

SAMPLE = 5_000  # reports, from which terms and example sentences are taken

_EXAMPLES = 3
_UNMATCHED = 15
_SHORT, _LONGEST_SHOWN = 30, 160  # characters
_SIZE = re.compile(r"(?<![\w.,/-])\d{1,3}(?:[.,]\d)?(?= ?[cm]m\b)")
_CLAUSE_END = re.compile(r"[,;:]\s|[\uff0c\uff1b\uff1a]")


@dataclass(frozen=True, slots=True)
class ReportText:
    id: str
    text: str
    owner: str  # the patient, or else the study or the row


class LabelledRow(BaseModel):
    id: str
    present: list[str]  # positive or uncertain
    absent: list[str]  # denied, by name or by a normal statement, and not present
    uncertain: list[str]  # those of `present` that are only hedged


class FindingCount(BaseModel):
    """The number of reports with each label, and sentences that hold no identifier."""

    name: str
    present: int
    absent: int
    uncertain: int
    examples: list[str]


class SentenceCount(BaseModel):
    sentence: str
    reports: int


class Labels(BaseModel):
    vocabulary: str
    reports: int
    findings: list[FindingCount]
    unmatched: list[SentenceCount]  # frequent sentences that state and deny nothing
    warnings: list[str]
    rows: list[LabelledRow]


def label_reports(vocabulary: FindingsVocabulary, reports: Sequence[ReportText]) -> Labels:
    labeller, some = labeller_for(vocabulary), sample(reports)
    rows = [label_row(labeller, report) for report in reports]
    shown = ExampleSentences(labeller, some, common_words((one.owner, one.text) for one in some))
    warnings = []
    if not any(row.present or row.absent for row in rows):
        warnings.append(
            "The vocabulary matches none of these reports. Check that it is for their language "
            "and speciality, or draft one with `repsnet findings suggest SOURCE OUT.yaml`."
        )
    if len(some) < len(reports):
        warnings.append(f"The sentences and their counts are from {len(some):,} random reports.")
    return Labels(
        vocabulary=vocabulary.name,
        reports=len(rows),
        findings=count_findings(vocabulary.names, rows, shown),
        unmatched=shown.unmatched(),
        warnings=warnings,
        rows=rows,
    )


def sample(reports: Sequence[ReportText]) -> Sequence[ReportText]:
    return reports if len(reports) <= SAMPLE else random.Random(0).sample(reports, SAMPLE)


def label_row(labeller: Labeller, report: ReportText) -> LabelledRow:
    label, names = labeller.label(report.text), labeller.vocabulary.names
    present = labeller.present(report.text)
    absent = labeller.denied(report.text) - present
    return LabelledRow(
        id=report.id,
        present=[name for name in names if name in present],
        absent=[name for name in names if name in absent],
        uncertain=[name for name in names if label.get(name) == "uncertain"],
    )


def count_findings(
    names: Iterable[str], rows: Sequence[LabelledRow], shown: "ExampleSentences"
) -> list[FindingCount]:
    present = Counter(name for row in rows for name in row.present)
    absent = Counter(name for row in rows for name in row.absent)
    uncertain = Counter(name for row in rows for name in row.uncertain)
    return [
        FindingCount(
            name=name,
            present=present[name],
            absent=absent[name],
            uncertain=uncertain[name],
            examples=shown.of(name),
        )
        for name in names
    ]


class ExampleSentences:
    """Example sentences for each finding, all free of identifiers."""

    def __init__(
        self, labeller: Labeller, reports: Iterable[ReportText], common: Collection[str]
    ) -> None:
        self._labeller, self._cleaner = labeller, Cleaner(labeller, common)
        self._counts = Counter(
            sentence
            for report in reports
            for sentence in dict.fromkeys(split_sentences(" ".join(report.text.split())))
        )
        self._sentences: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
        for sentence in sorted(self._counts, key=self._rank, reverse=True):
            for name, certainty in labeller.label(sentence).items():
                self._sentences[name, certainty == "negative"].append(sentence)

    def of(self, finding: str) -> list[str]:
        """Sentences that state the finding, and then one that denies it."""
        denials = list(islice(self._showable(finding, denied=True), 1))
        return [*islice(self._showable(finding, denied=False), _EXAMPLES - len(denials)), *denials]

    def unmatched(self) -> list[SentenceCount]:
        found = (
            SentenceCount(sentence=one, reports=count)
            for one, count in self._counts.most_common()
            if count > 1
            and not (self._labeller.label(one) or self._labeller.denied(one))
            and self._can_show(one)
        )
        return list(islice(found, _UNMATCHED))

    def _rank(self, sentence: str) -> float:
        """A sentence's score as an example: higher if it is common and short."""
        return self._counts[sentence] / max(len(sentence), _SHORT) ** 2

    def _showable(self, finding: str, *, denied: bool) -> Iterator[str]:
        """Whole sentences, or else without their sizes, or else the clause about the finding."""
        seen = set()
        for sentence in self._sentences[finding, denied]:
            certainty = self._labeller.label(sentence)[finding]
            for text in (sentence, _SIZE.sub("\u2026", sentence), *_CLAUSE_END.split(sentence)):
                if self._labeller.label(text).get(finding) == certainty and self._can_show(text):
                    if (key := tuple(words(text))) not in seen:
                        seen.add(key)
                        yield text
                    break

    def _can_show(self, text: str) -> bool:
        return len(text) <= _LONGEST_SHOWN and text.isprintable() and self._cleaner.is_clean(text)
