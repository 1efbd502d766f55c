"""Per-row statistics of every metric, for a system and for each of its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from repsnet.evaluation.constant_baseline import CONSTANT, SPECIALISTS
from repsnet.evaluation.drafts import by_study, sections
from repsnet.evaluation.earlier import CHANGE_ACCURACY, change_statistics
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.labeller import Labeller
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.metrics.confidence import calibration_error
from repsnet.metrics.findings import (
    FindingScore,
    FindingSets,
    error_statistics,
    findings_statistics,
    per_finding,
)
from repsnet.metrics.mesh import MESH_COLUMN, coded_findings
from repsnet.metrics.statistic import Statistic, mean
from repsnet.metrics.text import References
from repsnet.text.answers import is_correct, normalise_answer

Statistics = dict[str, Statistic]
# Prefixes of the metrics that are computed per study, not per section.
BY_STUDY = ("coded_", "abnormal_as_normal", "findings_missed", "findings_invented", CHANGE_ACCURACY)


class Scorer:
    """Scores any outputs for one set of rows. `evaluate`, `score` and `compare` all use it."""

    def __init__(self, rows: Sequence[EvaluationRow], labeller: Labeller | None) -> None:
        self.rows, self.labeller = rows, labeller
        self.positions = [position for position, row in enumerate(rows) if row.is_text]
        self.studies = sections(rows)
        self._references = References([rows[index].reference for index in self.positions], labeller)
        self._actual = self._stated([row.reference for row in rows], self.studies)
        is_coded = labeller and has_codes(labeller)
        codes = [(one, rows[one[0]].metadata.get(MESH_COLUMN)) for one in self.studies if is_coded]
        self._coded_studies = [study for study, text in codes if text]
        self._coded = [coded_findings(text) for _, text in codes if text]

    def statistics(self, outputs: Sequence[str]) -> Statistics:
        return accuracy_statistics(self.rows, outputs) | self.text_statistics(outputs)

    def text_statistics(self, outputs: Sequence[str]) -> Statistics:
        """The text metrics. A per-study metric lies in the row of the study's first section."""
        if not self.positions:
            return {}
        texts = self._references.statistics([outputs[index] for index in self.positions])
        statistics = self.spread(texts, self.positions)
        if self.labeller:
            errors = error_statistics(self._stated(outputs, self.studies), self._actual)
            statistics |= self.spread(errors, [study[0] for study in self.studies])
        if self.labeller and self._coded:
            predicted = self._stated(outputs, self._coded_studies)
            f1 = findings_statistics(predicted, self._coded, self.labeller.vocabulary)
            coded = {f"coded_{name}": one for name, one in f1.items() if not name.endswith("_all")}
            statistics |= self.spread(coded, [study[0] for study in self._coded_studies])
        return statistics | change_statistics(self.rows, outputs, self.labeller)

    def per_finding(self, outputs: Sequence[str]) -> tuple[list[FindingScore], list[FindingScore]]:
        """Per-finding scores against the references, and against the MeSH codes."""
        if not self.labeller:
            return [], []
        vocabulary, singletons = self.labeller.vocabulary, [[index] for index in self.positions]
        predicted = self._stated(outputs, singletons)
        actual = self._stated([row.reference for row in self.rows], singletons)
        coded = per_finding(self._stated(outputs, self._coded_studies), self._coded, vocabulary)
        return (
            per_finding(predicted, actual, vocabulary) if any([*predicted, *actual]) else [],
            [one for one in coded if one.core] if self._coded else [],
        )

    def spread(self, statistics: Statistics, positions: Sequence[int]) -> Statistics:
        return {name: one.spread(positions, len(self.rows)) for name, one in statistics.items()}

    def _stated(self, texts: Sequence[str], studies: Sequence[Sequence[int]]) -> FindingSets:
        return by_study(self.labeller.present, texts, studies) if self.labeller else []


def has_codes(labeller: Labeller) -> bool:
    """Whether the core findings have the names that MeSH codes are mapped to."""
    return set(labeller.vocabulary.core) <= set(load_vocabulary("chest").names)


@dataclass(frozen=True)
class ScoredRun:
    """One system's rows, and the statistics of that system and of its controls."""

    rows: Sequence[EvaluationRow]
    scorer: Scorer
    system: Statistics
    controls: Mapping[str, Statistics]

    @classmethod
    def of(cls, rows: Sequence[EvaluationRow], labeller: Labeller | None) -> "ScoredRun":
        scorer = Scorer(rows, labeller)
        statistics = cache(scorer.statistics)  # several controls often say the same
        system = dict(statistics(tuple(row.text for row in rows)))
        positions, confidences, correct = confident_answers(rows)
        if positions:
            error = calibration_error(confidences, correct)
            system["calibration_error"] = error.spread(positions, len(rows))
        every = {
            name: statistics(tuple(row.controls[name] for row in rows)) for name in rows[0].controls
        }
        controls = {name: one for name, one in every.items() if name not in SPECIALISTS.values()}
        controls[CONSTANT] = {
            metric: every.get(SPECIALISTS.get(metric, CONSTANT), every[CONSTANT])[metric]
            for metric in every[CONSTANT]
        }
        return cls(rows, scorer, system, controls)


def is_right(row: EvaluationRow) -> bool:
    return is_correct(row.text, row.reference, row.alternatives)


def confident_answers(rows: Sequence[EvaluationRow]) -> tuple[list[int], list[float], list[bool]]:
    """The closed rows' positions, confidences and outcomes."""
    confidences = {
        position: row.confidence
        for position, row in enumerate(rows)
        if row.kind == "closed" and row.confidence is not None
    }
    return (
        list(confidences),
        list(confidences.values()),
        [is_right(rows[index]) for index in confidences],
    )


def accuracy_statistics(rows: Sequence[EvaluationRow], outputs: Sequence[str]) -> Statistics:
    counted = [row.is_short_answer for row in rows]
    correct = [
        row.is_short_answer and is_correct(output, row.reference, row.alternatives)
        for row, output in zip(rows, outputs, strict=True)
    ]
    types = [(row.answer_type or row.kind) if row.is_short_answer else None for row in rows]
    return {
        "accuracy": mean(correct, counted),
        "accuracy_open": mean(correct, [one == "open" for one in types]),
        "accuracy_closed": mean(correct, [one == "closed" for one in types]),
        "accuracy_seen": mean(correct, [row.seen for row in rows]),
    }


def distinct_outputs(rows: Sequence[EvaluationRow], outputs: Sequence[str]) -> int:
    texts = [one for row, one in zip(rows, outputs, strict=True) if row.is_text]
    return len(set(map(normalise_answer, texts or outputs)))
