"""The slice scorer: how strongly each slice of a series speaks for each closed answer.

It reads spots: the means of 2 by 2 neighbouring regions, which overlap, so that a small finding is
not split between two. A slice is reduced to its oddest spots before any answer is looked for. That
needs no labels, so it is done once and cached.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

SPOTS = 16  # kept of a slice
_SMALLEST_GRID = 4  # on a coarser one, a spot is one region
_SHRINKAGE = 0.03  # of the mean variance


def _spots(tokens: Tensor) -> Tensor:
    """(slices, spots, channels + 2). The last two values are a spot's centre, from -1 to 1."""
    regions = tokens[:, 1:].float().cpu()
    slices, count, _ = regions.shape
    side, cells = math.isqrt(count - 1) + 1, torch.arange(count)
    centres = (torch.stack([cells % side, cells // side], dim=1) + 0.5) * 2 / side - 1
    placed = torch.cat([regions, centres.expand(slices, -1, -1)], dim=-1)
    if side**2 != count or side < _SMALLEST_GRID:
        return placed
    return avg_pool2d(placed.mT.unflatten(2, (side, side)), 2, stride=1).flatten(2).mT


def fit_whitening(batches: Iterable[Tensor]) -> Tensor:
    """From slices' tokens: their spots' mean, and below it the matrix that whitens them."""
    count, origin, total, scatter = 0, None, torch.zeros(()), torch.zeros(())
    for tokens in batches:
        rows = _spots(tokens)[..., :-2].flatten(0, 1)
        origin = rows.mean(dim=0) if origin is None else origin  # near the mean, for precision
        rows = rows - origin
        count, total, scatter = count + len(rows), total + rows.sum(dim=0), scatter + rows.T @ rows
    assert origin is not None
    variances, axes = torch.linalg.eigh(scatter / count - torch.outer(total, total) / count**2)
    floor = max(_SHRINKAGE * float(variances.mean()), 1e-8)
    return torch.vstack([origin + total / count, axes * (variances.clamp(min=0) + floor).rsqrt()])


@dataclass(frozen=True)
class SliceScores:
    """A row for each slice."""

    evidence: Tensor  # (slices, answers): the log likelihood ratio of its strongest spot
    centres: Tensor  # (slices, answers, 2): where that spot lies
    novelty: Tensor  # (slices,): its oddest spot's Mahalanobis distance from training's

    def extended(self, more: "SliceScores") -> "SliceScores":
        pairs = zip(vars(self).values(), vars(more).values(), strict=True)
        return SliceScores(*map(torch.cat, pairs))


class SliceScorer(nn.Module):
    """A linear model of a spot for each answer, whose maximum over a study is its evidence.

    It is fitted before training, so it has buffers and no parameters. An answer that it could not
    learn has no weights, and so no evidence either way.
    """

    def __init__(self, answers: Sequence[tuple[int, int]], channels: int) -> None:
        super().__init__()
        self.answers = answers  # (field, label)
        self.whitening = nn.Buffer(torch.zeros(1 + channels, channels))  # as `fit_whitening` gives
        self.weight = nn.Buffer(torch.zeros(len(answers), channels))
        self.bias = nn.Buffer(torch.zeros(len(answers)))
        self.prior = nn.Buffer(torch.zeros(len(answers)))  # each answer's log-odds in training
        # Whether a study of still images alone is scored as if they were slices.
        self.scores_stills = nn.Buffer(torch.tensor(False))

    def fingerprint(self) -> str:
        """Changes whenever `oddest` would."""
        return hashlib.sha256(self.whitening.cpu().numpy().tobytes()).hexdigest()[:16] + f"-{SPOTS}"

    def whitened(self, spots: Tensor) -> Tensor:
        return (spots[..., :-2].float() - self.whitening[0]) @ self.whitening[1:]

    def evidence(self, features: Tensor) -> Tensor:
        """(..., channels) to (..., answers)."""
        return (features.float() - self.whitening[0]) @ self.weight.T + self.bias

    # These two keep fp32 under a caller's autocast, since the choice of slices must not follow it.

    def oddest(self, tokens: Tensor) -> Tensor:
        """Slices' tokens to (slices, at most `SPOTS`, channels + 2), oddest first."""
        spots = _spots(tokens)
        with torch.autocast("cpu", enabled=False):
            order = self.whitened(spots).norm(dim=-1).argsort(dim=1, descending=True, stable=True)
        return spots.take_along_dim(order[:, :SPOTS, None], dim=1).half()

    def forward(self, spots: Tensor) -> SliceScores:
        with torch.autocast("cpu", enabled=False):
            evidence, strongest = self.evidence(spots[..., :-2]).max(dim=1)
            novelty = self.whitened(spots[:, 0]).norm(dim=-1)
        centres = spots[..., -2:].float().take_along_dim(strongest[..., None], dim=1)
        return SliceScores(evidence, centres, novelty)
