"""Sensitivity, specificity and AUROC of closed yes/no findings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from repsnet.data.schema import Case
from repsnet.evaluation.results import YesNoScore
from repsnet.evaluation.scoring import has_codes
from repsnet.findings.labeller import Labeller
from repsnet.inference.replies import Answer
from repsnet.metrics.jackknife import Jackknife, intervals
from repsnet.metrics.mesh import MESH_COLUMN, coded_findings
from repsnet.metrics.statistic import mean
from repsnet.text.answers import normalise_answer

_MIN_CASES = 5  # with fewer cases than this, an interval is falsely narrow


@dataclass(frozen=True, slots=True)
class BinaryPrediction:
    """The model's answer to one closed field of one study."""

    question: str
    truth: str  # where `actual` comes from
    cluster_id: str
    actual: str
    assessed: bool
    predicted_yes: bool
    probability: float


def finding_of(answer: Answer, labeller: Labeller) -> str | None:
    """The vocabulary's name for what a yes/no answer is about."""
    if answer.finding and answer.finding.name in labeller.vocabulary.names:
        return answer.finding.name
    return labeller.vocabulary.finding_of(answer.question)


def is_assessed(answer: Answer) -> bool:
    return not answer.finding or answer.finding.status != "not assessed"


def binary_predictions(
    case: Case,
    answers: Sequence[Answer],
    fields: Sequence[Answer],
    is_field: Callable[[str], bool],
    labeller: Labeller | None,
) -> Iterator[BinaryPrediction]:
    """One study's predictions: the dataset's closed fields, and findings derived from text."""

    def predict(question: str, answer: Answer, truth: str, actual: str) -> BinaryPrediction:
        assessed = is_assessed(answer)
        yes = assessed and normalise_answer(answer.answer) == "yes"
        patient, probability = case.study.owner, _probability_of_yes(answer)
        return BinaryPrediction(question, truth, patient, actual, assessed, yes, probability)

    for example, answer in zip(case.examples, answers, strict=True):
        if example.kind == "closed" and is_field(example.question):
            yield predict(example.question, answer, "dataset", normalise_answer(example.answer))
    if labeller is None:
        return
    asked = {example.question for example in case.examples}
    texts = [example.answer for example in case.examples if example.kind == "open"]
    stated = frozenset[str]().union(*map(labeller.present, texts))
    codes = case.study.metadata.get(MESH_COLUMN) if has_codes(labeller) else None
    for answer in fields:
        if answer.question not in asked and (finding := finding_of(answer, labeller)):
            if texts:
                yield predict(answer.question, answer, "labeller", _yes_or_no(finding in stated))
            if codes and finding in labeller.vocabulary.core:
                is_coded = finding in coded_findings(codes)
                yield predict(answer.question, answer, "mesh", _yes_or_no(is_coded))


def _yes_or_no(present: bool) -> str:
    return "yes" if present else "no"


def _probability_of_yes(answer: Answer) -> float:
    if answer.finding and answer.finding.probability is not None:
        return answer.finding.probability
    probabilities = {normalise_answer(one.answer): one.confidence for one in answer.alternatives}
    return (probabilities | {normalise_answer(answer.answer): answer.confidence}).get("yes", 0)


def yes_no_scores(
    predictions: Iterable[BinaryPrediction], shuffled: Iterable[BinaryPrediction]
) -> list[YesNoScore]:
    """One entry for each field whose true answers are all yes or no."""
    shuffled_by_field = _by_field(shuffled)
    return [
        _score(group, shuffled_by_field.get(key))
        for key, group in sorted(_by_field(predictions).items(), key=lambda item: item[0][0])
        if all(one.actual in ("yes", "no") for one in group)
    ]


def _by_field(
    predictions: Iterable[BinaryPrediction],
) -> dict[tuple[str, str], list[BinaryPrediction]]:
    fields = defaultdict(list)
    for one in predictions:
        fields[one.truth, one.question].append(one)
    return fields


def _score(
    predictions: Sequence[BinaryPrediction], shuffled: Sequence[BinaryPrediction] | None
) -> YesNoScore:
    actual = [one.actual == "yes" for one in predictions]
    positives, negatives = sum(actual), len(predictions) - sum(actual)
    scores = {}
    if assessed := any(one.assessed for one in predictions):
        positive, yes = np.array(actual), np.array([one.predicted_yes for one in predictions])
        jackknife = Jackknife([one.cluster_id for one in predictions])
        rates = {"sensitivity": mean(yes, positive), "specificity": mean(~yes, ~positive)}
        scores = jackknife.scores(rates)
        for name, group in (("auroc", predictions), ("auroc_shuffled", shuffled)):
            if group and positives and negatives:
                scores[name] = jackknife.auroc([one.probability for one in group], actual)
    cases = {"sensitivity": positives, "specificity": negatives}
    return YesNoScore(
        question=predictions[0].question,
        truth=predictions[0].truth,
        assessed=assessed,
        positives=positives,
        negatives=negatives,
        metrics={name: one.value for name, one in scores.items()},
        intervals={
            name: interval
            for name, interval in intervals(scores).items()
            if cases.get(name, min(positives, negatives)) >= _MIN_CASES
        },
    )
