"""Closed answers' logits, and their temperature scaling on validation data."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_TEMPERED = torch.logspace(-1, 0.5, 46).tolist()
_MIXED = [step / 10 for step in range(16)]


@dataclass(frozen=True)
class ClassifierLogits:
    """Uncalibrated logits for some closed questions, in two parts that calibration mixes."""

    fused: Tensor  # (questions, answers), from the images and the question
    probed: Tensor  # (questions, answers), from a linear probe of the images; zero without one
    allowed: Tensor  # (questions, answers)
    is_field: Tensor  # (questions,)
    unscored: Tensor | None = None  # (questions,), one logit for all answers that a search pruned

    def logits(self, scales: Tensor) -> Tensor:
        """`scales` weighs: a free question's logits; a field's; its probe's."""
        fused = self.fused * torch.where(self.is_field, scales[1], scales[0])[:, None]
        logits: Tensor = fused + self.probed * scales[2]
        return logits.masked_fill(~self.allowed, -torch.inf)

    def probabilities(self, scales: Tensor) -> Tensor:
        """Pruned answers keep their share, so a row may sum to less than one."""
        if self.unscored is None:
            return self.logits(scales).softmax(dim=-1)
        return _softmax_beside(self.logits(scales), self.unscored * scales[0])


@dataclass(frozen=True)
class CalibrationRow:
    """One validation question, over the answers that it may get."""

    fused: Tensor
    probed: Tensor
    right: Tensor  # which of those answers count as right; maybe none
    is_field: bool
    unscored: float = -math.inf


def calibrate(rows: list[CalibrationRow], scales: Tensor) -> None:
    """Set `scales`, as `ClassifierLogits.logits` takes them."""
    if free := [row for row in rows if not row.is_field]:
        fused, _, right, allowed = _stack(free)
        fused = fused.masked_fill(~allowed, -torch.inf)
        unscored = torch.tensor([row.unscored for row in free])
        scales[0] = min(
            _TEMPERED,
            key=lambda by: _confidence_loss(_softmax_beside(fused * by, unscored * by), right),
        )
    if fields := [row for row in rows if row.is_field and row.right.any()]:
        fused, probed, right, allowed = _stack(fields)

        def loss(mix: tuple[float, float]) -> float:
            logits = (fused * mix[0] + probed * mix[1]).masked_fill(~allowed, -torch.inf)
            return _log_loss((logits.softmax(dim=1) * right).sum(dim=1), torch.ones(len(fields)))

        mixes = [(a, b) for a in _MIXED for b in _MIXED if a or b]
        scales[1], scales[2] = min(
            mixes if probed.any() else [(a, 0.0) for a in _TEMPERED], key=loss
        )


def _softmax_beside(logits: Tensor, unscored: Tensor) -> Tensor:
    return torch.cat([logits, unscored[:, None]], dim=1).softmax(dim=1)[:, :-1]


def _confidence_loss(probabilities: Tensor, right: Tensor) -> float:
    """Judges the top answer only, so that questions whose answer is unseen count as misses."""
    confidence, chosen = probabilities.max(dim=1)
    return _log_loss(confidence, right.gather(1, chosen[:, None])[:, 0].float())


def _log_loss(probabilities: Tensor, outcomes: Tensor) -> float:
    # Platt's correction: n right answers out of n do not justify certainty.
    doubt = 1 / (len(outcomes) + 2)
    targets = outcomes * (1 - 2 * doubt) + doubt
    return float(
        torch.nn.functional.binary_cross_entropy(probabilities.clamp(1e-7, 1 - 1e-7), targets)
    )


def _stack(rows: list[CalibrationRow]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    def padded(tensors: list[Tensor]) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)

    return (
        padded([row.fused for row in rows]),
        padded([row.probed for row in rows]),
        padded([row.right for row in rows]),
        padded([torch.ones_like(row.right) for row in rows]),
    )
