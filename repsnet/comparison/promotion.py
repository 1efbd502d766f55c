"""Whether a candidate may replace the current model: its questions, its controls, its findings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import BaseModel

from repsnet.comparison.held_out import held_out_cases
from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Example, Split
from repsnet.evaluation.controls import DESCRIPTIONS, BlindAnswers
from repsnet.evaluation.earlier import CHANGE_ACCURACY
from repsnet.evaluation.results import ControlTest
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import ScoredRun, Scorer
from repsnet.evaluation.summary import summarise
from repsnet.evaluation.verdict import BLIND, FINDINGS_F1, explain, failures
from repsnet.findings.labeller import Labeller
from repsnet.inference.metadata import ModelMetadata, open_model
from repsnet.inference.registry import PairedScore
from repsnet.metrics.jackknife import LEVEL, Jackknife, vs_control
from repsnet.metrics.statistic import Statistic, mean
from repsnet.models.task import Task
from repsnet.progress import say
from repsnet.text.answers import normalise_question

if TYPE_CHECKING:
    from repsnet.evaluation.answering import AnswerCases

_ROUNDING = 1e-9
_NAMED = 5  # questions in a reason
_CHOSEN_ON_TEST = "This choice was made on test data, so the test split's scores are now too high."


class Promotion(BaseModel):
    promoted: bool = False  # whether the candidate may replace the current model
    reasons: list[str] = []  # why not
    candidate: str  # fingerprints
    current: str | None  # None at a registry's first promotion
    dataset: str
    split: Split
    patients: int = 0  # or else studies, that were scored
    left_out: int = 0  # patients of the split that one of the models knows
    control_tests: list[ControlTest] = []  # the candidate's, against the image-blind controls
    scores: list[PairedScore] = []
    warnings: list[str] = []
    registry: str | None = None  # where the candidate is now in service
    version: str | None = None  # its own folder there, which a Serve config can name


def judge(
    candidate: str, current: str | None, data: Dataset, split: Split, answer: "AnswerCases | None"
) -> Promotion:
    """Score both models on the split's patients that neither knows. Nothing is written."""
    model, new = open_model(candidate)
    other, old = open_model(current) if current else (None, None)
    result = Promotion(
        candidate=model.fingerprint,
        current=other.fingerprint if other else None,
        dataset=data.fingerprint,
        split=split,
        reasons=list(_lost_abilities(new, old)) if old else [],
        warnings=[_CHOSEN_ON_TEST] * (split == "test"),
    )
    if result.reasons:
        return result
    if new.warm_start and new.warm_start.model != result.current:
        result.warnings.append(
            f"The candidate began as model {new.warm_start.model}, whose training patients were "
            "not checked."
        )
    cases = held_out_cases([candidate, *filter(None, [current])], data, split)
    result.patients = len({case.study.owner for case in cases})
    result.left_out = len({case.study.owner for case in data.cases(split)}) - result.patients
    if not cases:
        instead = ", or pass --split test" if split == "validation" else ""
        result.reasons.append(
            f"No patient of the {split} split is held out: each was in a model's training data or "
            f"is in its index. Give a dataset with other patients{instead}."
        )
        return result

    # The current model's vocabulary decides, so that a candidate cannot win by having fewer.
    labeller = (old and old.task.labeller) or new.task.labeller
    say(f"scoring the candidate on {result.patients:,} held-out patients")
    rows = _answered(candidate, data, split, cases, labeller, answer)
    tests = summarise(ScoredRun.of(rows, labeller), DESCRIPTIONS).control_tests
    result.control_tests = [test for test in tests if test.control in BLIND]
    result.reasons += _unbeaten(result.control_tests)
    if current and old and (shared := _shared(cases, new.task, old.task)):
        say("scoring the current model on the same patients")
        theirs = _answered(current, data, split, shared, labeller, answer)
        result.scores, reasons = compare_rows(rows, theirs, labeller)
        result.reasons += reasons
    elif current:
        result.reasons.append(
            "The dataset asks none of the current model's questions. Give one that does."
        )
    result.promoted = not result.reasons
    return result


def compare_rows(
    candidate: Sequence[EvaluationRow], current: Sequence[EvaluationRow], labeller: Labeller | None
) -> tuple[list[PairedScore], list[str]]:
    """Paired scores on the current model's rows, and the reasons to refuse the candidate.

    The primary score must not fall at all. "Not detectably worse" would pass a poor model on a
    small split, and let a series of promotions drift downwards.
    """
    texts = {row.id: row.text for row in candidate}
    scorer, jackknife = Scorer(current, labeller), Jackknife([row.owner for row in current])
    ours, theirs = (
        jackknife.scores(scorer.statistics(outputs) | _each_finding(current, outputs, labeller))
        for outputs in ([texts[row.id] for row in current], [row.text for row in current])
    )
    findings = [name for name in theirs if name.startswith("f1:")]
    core = {f"f1:{name}" for name in labeller.vocabulary.core} if labeller else set()
    wanted = [FINDINGS_F1 if core.intersection(findings) else "rouge_l", "accuracy"]
    wanted += [CHANGE_ACCURACY, *findings]
    scores = [
        PairedScore(
            metric=name,
            candidate=ours[name].value,
            current=theirs[name].value,
            difference=vs_control(ours[name], theirs[name]),
        )
        for name in wanted
        if name in theirs
    ]
    reasons = [
        f"The candidate is worse than the current model: {score.metric} is {score.candidate:.3f}, "
        f"against {score.current:.3f}."
        for score in scores
        if score.candidate < score.current - _ROUNDING
        and (score is scores[0] or (score.difference and score.difference.p_value < LEVEL))
    ]
    return scores, reasons


def _each_finding(
    rows: Sequence[EvaluationRow], outputs: Sequence[str], labeller: Labeller | None
) -> dict[str, Statistic]:
    """F1 for each finding that a reference has: a gain on one can hide a loss on another."""
    if labeller is None:
        return {}
    pairs = [
        (labeller.present(text), labeller.present(row.reference)) if row.is_text else ((), ())
        for row, text in zip(rows, outputs, strict=True)
    ]
    return {
        f"f1:{name}": mean(
            [name in stated and name in actual for stated, actual in pairs],
            [(name in stated) + (name in actual) for stated, actual in pairs],
        )
        for name in labeller.vocabulary.names
        if any(name in actual for _, actual in pairs)
    }


def _lost_abilities(new: ModelMetadata, old: ModelMetadata) -> Iterator[str]:
    asked = {(normalise_question(field.question), field.kind) for field in new.task.fields}
    lost = [
        f'"{field.question}"'
        for field in old.task.fields
        if (normalise_question(field.question), field.kind) not in asked
    ]
    if lost:
        more = f" and {len(lost) - _NAMED} more" if lost[_NAMED:] else ""
        yield (
            "The candidate does not answer all of the current model's questions: it lacks "
            f"{', '.join(lost[:_NAMED])}{more}."
        )
    elif kinds := old.task.kinds_learned - new.task.kinds_learned:
        yield f"The current model answers {min(kinds)} questions, and the candidate does not."
    if old.task.uses_earlier and not new.task.uses_earlier:
        yield "The current model compares with an earlier study, and the candidate does not."
    if new.modalities and (modalities := sorted({*old.modalities} - {*new.modalities})):
        yield f"The current model was trained on {', '.join(modalities)}; the candidate was not."


def _shared(cases: Sequence[Case], new: Task, old: Task) -> list[Case]:
    """The cases without questions that only the candidate has learned, which it would win."""

    def is_known(example: Example) -> bool:
        is_new = new.field_number(example.question) >= 0 and not old.kind_of(example.question)
        return not old.has_data or (example.kind in old.kinds_learned and not is_new)

    kept = (replace(case, examples=tuple(filter(is_known, case.examples))) for case in cases)
    return [case for case in kept if case.examples]


def _answered(
    model: str,
    data: Dataset,
    split: Split,
    cases: Sequence[Case],
    labeller: Labeller | None,
    answer: "AnswerCases | None",
) -> list[EvaluationRow]:
    from repsnet.evaluation.answering import answer_locally, answer_split  # and so PyTorch
    from repsnet.evaluation.leakage import check_leakage
    from repsnet.inference.predictor import Predictor

    predictor = Predictor.load(model, device="cpu" if answer else None)
    blind = BlindAnswers(check_leakage(predictor, data, split).training, labeller)
    return answer_split(predictor, data, cases, blind, answer or answer_locally, labeller).rows


def _unbeaten(tests: Sequence[ControlTest]) -> list[str]:
    if failed := failures(tests):
        return [f"The candidate does not beat its controls. {explain(test)}" for test in failed]
    if any(test.outcome != "better" for test in tests):
        return ["There are too few held-out patients to tell whether it beats its controls."]
    return []
