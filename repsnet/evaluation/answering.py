"""Run the model and its controls on every example of a split."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Example, Study
from repsnet.evaluation.binary_metrics import (
    BinaryPrediction,
    binary_predictions,
    finding_of,
    is_assessed,
)
from repsnet.evaluation.controls import (
    COMPOSED,
    OTHER_EARLIER,
    RETRIEVAL,
    SHUFFLED,
    BlindAnswers,
    derangement,
)
from repsnet.evaluation.earlier import with_earlier_controls, with_other_earlier
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.labeller import Labeller
from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.predictor import CaseAnswers, Predictor
from repsnet.inference.replies import Answer
from repsnet.inference.slices import slices_of
from repsnet.text.answers import accepted_forms, normalise_answer

# Answers cases in their order, under a progress label. A cluster can stand in for this process.
AnswerCases = Callable[[Predictor, Dataset, Sequence[Case], str], Iterable[CaseAnswers]]

_YES_OR_NO = re.compile(r"\s*(yes|no)[,.;:!]", re.IGNORECASE)


@dataclass(frozen=True)
class SplitOutputs:
    rows: list[EvaluationRow]
    binary: list[BinaryPrediction]
    shuffled_binary: list[BinaryPrediction]


def answer_locally(
    predictor: Predictor, dataset: Dataset, cases: Sequence[Case], label: str
) -> Iterable[CaseAnswers]:
    return predictor.answer_cases(dataset, cases, label=label)


def answer_split(
    predictor: Predictor,
    dataset: Dataset,
    cases: Sequence[Case],
    blind: BlindAnswers,
    ask: AnswerCases,
    labeller: Labeller | None,
) -> SplitOutputs:
    replies = list(ask(predictor, dataset, cases, "answering"))
    shuffled_cases, label = _with_shuffled_images(cases), "answering with shuffled images"
    shuffled = list(ask(predictor, dataset, shuffled_cases, label)) if shuffled_cases else []
    if not predictor.card.task.has_data:
        replies, shuffled = (list(map(_with_short_answers, one)) for one in (replies, shuffled))
    misled: dict[int, CaseAnswers] = {}
    if predictor.card.task.uses_earlier and (swapped := with_other_earlier(cases)):
        label = "answering with other patients' earlier studies"
        misled = dict(
            zip(swapped, ask(predictor, dataset, [*swapped.values()], label), strict=True)
        )
    retrieves = any(answer.evidence for reply in replies for answer in reply.answers)
    composes = any(text is not None for reply in replies for text in reply.composed)
    rows = []
    for position, (case, reply) in enumerate(zip(cases, replies, strict=True)):
        yes, no = (_findings_answered(value, reply, labeller) for value in ("yes", "no"))
        for index, (example, answer) in enumerate(zip(case.examples, reply.answers, strict=True)):
            controls = blind.outputs(example.question, example.kind)
            if retrieves:
                controls[RETRIEVAL] = answer.evidence[0].answer if answer.evidence else ""
            if shuffled:
                controls[SHUFFLED] = shuffled[position].answers[index].answer
            if misled:
                controls[OTHER_EARLIER] = misled.get(position, reply).answers[index].answer
            if composes:  # the writers differ only in their text
                text = reply.composed[index]
                controls[COMPOSED] = answer.answer if text is None else text
            row = _row(reply, example, answer, controls, predictor.card)
            rows.append(replace(row, answered_yes=yes, answered_no=no) if row.is_text else row)
    binary, shuffled_binary = (
        [
            prediction
            for one in group
            for prediction in binary_predictions(
                one.case, one.answers, one.fields, blind.is_field, labeller
            )
        ]
        for group in (replies, shuffled)
    )
    return SplitOutputs(with_earlier_controls(rows, cases, labeller), binary, shuffled_binary)


def _with_short_answers(reply: CaseAnswers) -> CaseAnswers:
    """To a closed question, "Yes, the heart is large." counts as "Yes"."""
    answers = [
        answer.model_copy(update={"answer": opening[1]})
        if example.kind == "closed" and (opening := _YES_OR_NO.match(answer.answer))
        else answer
        for example, answer in zip(reply.case.examples, reply.answers, strict=True)
    ]
    return replace(reply, answers=answers)


def _findings_answered(value: str, reply: CaseAnswers, labeller: Labeller | None) -> list[str]:
    """The findings whose closed answer is `value`, for one study."""
    findings = {
        finding_of(answer, labeller)
        for answer in (*reply.answers, *reply.fields)
        if labeller
        and answer.kind == "closed"
        and is_assessed(answer)
        and not answer.abstained
        and normalise_answer(answer.answer) == value
    }
    return sorted(filter(None, findings))


def _with_shuffled_images(cases: Sequence[Case]) -> list[Case]:
    """The cases with other patients' images, and their own questions, context and past."""
    donors = derangement([case.study.owner for case in cases])
    if donors is None:
        return []
    return [
        replace(case, study=_with_images_of(cases[donor].study, case.study))
        for case, donor in zip(cases, donors, strict=True)
    ]


def _with_images_of(donor: Study, study: Study) -> Study:
    return replace(study, images=donor.images, series=donor.series, even=donor.even)


def _row(
    reply: CaseAnswers,
    example: Example,
    answer: Answer,
    controls: dict[str, str],
    metadata: ModelMetadata,
) -> EvaluationRow:
    accepted = accepted_forms(example.answer, example.alternatives)
    times_seen = max(metadata.task.answer_counts.get(form, 0) for form in accepted)
    return replace(
        EvaluationRow.of(reply.case, example, controls, slices_of(answer)),
        text=answer.answer,
        compared=reply.compared,
        confidence=answer.confidence,
        seen=example.kind == "closed"
        and times_seen >= max(1, metadata.settings.text.min_answer_count),
    )
