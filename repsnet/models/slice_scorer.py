"""The slice scorer: how strongly each slice of a series speaks for each closed answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

SEGMENTS = 16  # of a slice


def segments(tokens: Tensor) -> Tensor:
    """Image tokens to (slices, at most `SEGMENTS`, channels + 2): like regions, averaged.

    The seeds are chosen farthest first, so a small region that is unlike the rest keeps a segment
    to itself, where a coarser grid would dilute it. The last two values are a segment's centre,
    from -1 to 1. Nothing here depends on a dataset, so the result can be cached.
    """
    regions = tokens[:, 1:].float().cpu()
    slices, count, _ = regions.shape
    placed = torch.cat([regions, _centres(count).expand(slices, -1, -1)], dim=-1)
    if count <= SEGMENTS:
        return placed.half()
    regions = regions - regions.mean(dim=1, keepdim=True)
    lengths, rows = regions.square().sum(dim=-1), torch.arange(slices)
    between = lengths[:, None] + lengths[..., None] - 2 * regions @ regions.mT
    nearest, distances = lengths, []
    for number in range(SEGMENTS):
        distances.append(between[rows, nearest.argmax(dim=1)])
        nearest = torch.minimum(nearest, distances[-1]) if number else distances[0]
    members = one_hot(torch.stack(distances, dim=-1).argmin(dim=-1), SEGMENTS).float().mT
    sizes = members.sum(dim=-1, keepdim=True)
    merged = members @ placed / sizes.clamp(min=1)
    return torch.where(sizes > 0, merged, merged[:, :1]).half()  # a blank slice has one segment


def _centres(regions: int) -> Tensor:
    side = math.isqrt(regions - 1) + 1
    cells = torch.arange(regions)
    return (torch.stack([cells % side, cells // side], dim=1) + 0.5) * 2 / side - 1


@dataclass(frozen=True)
class SliceScores:
    """A row for each slice."""

    evidence: Tensor  # (slices, answers): the log likelihood ratio of its strongest segment
    centres: Tensor  # (slices, answers, 2): where that segment lies
    novelty: Tensor  # (slices,): its oddest segment's distance from those of training

    def __len__(self) -> int:
        return len(self.novelty)

    def extended(self, more: "SliceScores") -> "SliceScores":
        return SliceScores(
            *map(torch.cat, zip(vars(self).values(), vars(more).values(), strict=True))
        )


class SliceScorer(nn.Module):
    """A linear model of a segment for each answer, whose maximum over a study is its evidence.

    It is fitted before training, so it has buffers and no parameters. An answer that it could not
    learn has no weights, and so no evidence either way.
    """

    def __init__(self, answers: Sequence[tuple[int, int]], channels: int) -> None:
        super().__init__()
        self.answers = answers  # (field, label)
        self.mean = nn.Buffer(torch.zeros(channels))
        self.whitening = nn.Buffer(torch.zeros(channels, channels))
        self.weight = nn.Buffer(torch.zeros(len(answers), channels))
        self.bias = nn.Buffer(torch.zeros(len(answers)))
        self.prior = nn.Buffer(torch.zeros(len(answers)))  # each answer's log-odds in training

    def whitened(self, segments: Tensor) -> Tensor:
        return (segments[..., :-2].float() - self.mean) @ self.whitening

    def evidence(self, regions: Tensor) -> Tensor:
        """(..., channels) to (..., answers)."""
        return (regions.float() - self.mean) @ self.weight.T + self.bias

    def forward(self, segments: Tensor) -> SliceScores:
        """Keeps fp32 under a caller's autocast, since the choice of slices must not follow it."""
        with torch.autocast(segments.device.type, enabled=False):
            evidence, strongest = self.evidence(segments[..., :-2]).max(dim=1)
            novelty = self.whitened(segments).norm(dim=-1).amax(dim=1)
        centres = segments[..., -2:].float().gather(1, strongest[..., None].expand(-1, -1, 2))
        return SliceScores(evidence, centres, novelty)
