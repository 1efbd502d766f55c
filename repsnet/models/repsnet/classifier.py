"""The head for closed answers."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from repsnet.models.calibration import ClassifierLogits
from repsnet.models.task import Task


class Classifier(nn.Module):
    """An MLP over all training answers, joined for report fields by a linear probe of the study.

    With a few thousand studies the MLP overfits a rare finding long before the decoder has
    learned to write. The probe does not, and calibration decides how far to trust each.
    """

    def __init__(
        self,
        task: Task,
        joint_width: int,
        study_width: int,
        width: int,
        dropout: float,
        rare_weight: float,
    ) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(joint_width, width), nn.GELU(), nn.Dropout(dropout))
        self.output = nn.Linear(width, len(task.answers))
        # Fitted outside the loop, so buffers: a row for each of `task.values`, then a bias.
        self.probe = nn.Buffer(torch.zeros(len(task.values), study_width + 1))
        self.scales = nn.Buffer(torch.tensor([1.0, 1.0, 0.0]))

        # A row for each field, and a last one for all other questions.
        value = torch.full((len(task.fields) + 1, len(task.answers)), -1)
        counts = torch.zeros(value.shape)
        normalised = list(task.answer_counts)
        for number, (field, label) in enumerate(task.values):
            value[field, label] = number
            counts[field, label] = task.fields[field].answers[normalised[label]]
        weights = torch.where(value >= 0, counts.clamp(min=1) ** -rare_weight, 0)
        weights = weights * counts.sum(1, keepdim=True) / (weights * counts).sum(1, keepdim=True)
        self.value = nn.Buffer(value, persistent=False)
        self.weights = nn.Buffer(torch.where(value >= 0, weights, 1), persistent=False)

    def loss(self, joint: Tensor, field: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy summed over questions, with a field's rare answers weighted up."""
        allowed, _ = self._allowed(field)
        logits = self.output(self.hidden(joint)).float().masked_fill(~allowed, -torch.inf)
        return (cross_entropy(logits, labels, reduction="none") * self.weights[field, labels]).sum()

    def forward(self, joint: Tensor, study: Tensor, field: Tensor) -> ClassifierLogits:
        allowed, is_field = self._allowed(field)
        # Undo the weighting, so that these are the odds of the data and not of the loss.
        fused = self.output(self.hidden(joint)) - self.weights[field].log()
        by_value = study @ self.probe[:, :-1].T + self.probe[:, -1]
        by_value = nn.functional.pad(by_value, (1, 0))  # the value -1 reads this zero
        return ClassifierLogits(fused, by_value.gather(1, self.value[field] + 1), allowed, is_field)

    def _allowed(self, field: Tensor) -> tuple[Tensor, Tensor]:
        own = self.value[field] >= 0
        is_field = own.any(dim=1)
        return own | ~is_field[:, None], is_field
