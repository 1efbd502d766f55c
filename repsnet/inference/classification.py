"""From a closed question's probabilities to its answer, its alternatives and whether to abstain."""

from collections.abc import Mapping

from torch import Tensor

from repsnet.inference.abstention import CalibrationSet, ThresholdGroup
from repsnet.inference.planning import CERTAIN, NOT_ASSESSED, finding_name, spelt
from repsnet.inference.replies import Alternative, Answer, FindingStatus, PlannedFinding
from repsnet.inference.skill import skills, threshold_of
from repsnet.models.task import Task
from repsnet.settings.schema import DecodingConfig

_ALTERNATIVES = 4


class Decider:
    def __init__(
        self, task: Task, decoding: DecodingConfig, outcomes: CalibrationSet | None
    ) -> None:
        self._task, self._decoding = task, decoding
        self.skills = skills(outcomes, task, decoding)
        self.thresholds = outcomes.thresholds(decoding, self.skills) if outcomes else {}

    def decide(self, question: str, probabilities: Tensor) -> Answer:
        """From the classifier's probabilities."""
        task, number = self._task, self._task.field_number(question)
        if number >= 0 and task.fields[number].is_finding:
            yes = task.label("yes")
            return self.finding(number, 0.0 if yes is None else float(probabilities[yes]), {})
        if not probabilities.any():  # every answer has been removed
            return Answer(
                question=question, answer=NOT_ASSESSED, confidence=0, kind="closed", abstained=True
            )
        top = probabilities.topk(min(1 + _ALTERNATIVES, int((probabilities > 0).sum())))
        first, *others = (
            Alternative(answer=task.answers[label], confidence=float(probabilities[label]))
            for label in top.indices.tolist()
        )
        group: ThresholdGroup = (
            "other field" if task.is_closed_field(question) else "other question"
        )
        return Answer(
            question=question,
            answer=first.answer,
            confidence=first.confidence,
            kind="closed",
            abstained=self._too_unsure(group, first.confidence),
            alternatives=others,
        )

    def finding(self, number: int, probability: float, attributes: Mapping[str, str]) -> Answer:
        """A yes/no field's answer, given the probability that the finding is present."""
        task, skill = self._task, self.skills.get(number)
        flagged = probability >= (skill.threshold if skill else threshold_of(self._decoding))
        status: FindingStatus = NOT_ASSESSED
        # Where held-out data says nothing at all, a flag still stands, but no reassurance does.
        if flagged and (skill is None or skill.detects):
            status = "present" if probability >= CERTAIN else "possible"
        elif skill and skill.detects and not self._too_unsure("finding absent", 1 - probability):
            status = "absent"
        yes = Alternative(answer=spelt(task, "yes"), confidence=probability)
        no = Alternative(answer=spelt(task, "no"), confidence=1 - probability)
        first, *others = (yes, no) if flagged else (no, yes)
        if status == NOT_ASSESSED and number in task.planned:
            first, others = Alternative(answer=NOT_ASSESSED, confidence=0), []
        return Answer(
            question=task.fields[number].question,
            answer=first.answer,
            confidence=first.confidence,
            kind="closed",
            abstained=status == NOT_ASSESSED,
            alternatives=others,
            finding=PlannedFinding(
                name=finding_name(task.fields[number]),
                status=status,
                probability=None if status == NOT_ASSESSED else probability,
                attributes=dict(attributes) if status in ("present", "possible") else {},
                skill=skill,
            ),
        )

    def _too_unsure(self, group: ThresholdGroup, confidence: float) -> bool:
        threshold = self.thresholds.get(group)
        return threshold is not None and confidence < threshold.confidence
