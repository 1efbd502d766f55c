"""What the decoder is told: the images, the question, the closed findings and the prior context."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from repsnet.models.encoders.text import TextFeatures
from repsnet.models.image_tokens import NormalisedFeatures, pool_regions


def round_up(length: int) -> int:
    """A CPU compiles a bf16 kernel for each new shape, and odd sizes run at half speed."""
    return -(-length // 8) * 8


@dataclass(frozen=True)
class Memory:
    tokens: Tensor  # (texts, length, width)
    mask: Tensor  # (texts, length)
    findings_bias: Tensor | None = None  # (texts, decoder width), added to each input token

    def __getitem__(self, rows: Tensor) -> "Memory":
        bias = None if self.findings_bias is None else self.findings_bias[rows]
        return Memory(self.tokens[rows], self.mask[rows], bias)

    def trimmed(self) -> "Memory":
        needed = round_up(int(self.mask.sum(dim=1).max()))
        return Memory(self.tokens[:, :needed], self.mask[:, :needed], self.findings_bias)


class Connector(nn.Module):
    """Projects each source linearly into one sequence, with no order among a study's images."""

    def __init__(
        self,
        channels: int,
        grid: int,
        joint_width: int,
        prior_width: int | None,
        values: int,
        width: int,
        cue_width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.grid = grid
        self.region = nn.Linear(channels, width)
        self.position = nn.Parameter(0.3 * torch.randn(grid * grid, width))
        self.whole = nn.Linear(2 * channels, width)
        self.joint = nn.Linear(joint_width, width)
        self.finding = nn.Embedding(values, width) if values else None
        # Attention is slow to find one token among many, so findings can also enter directly.
        self.cue = nn.Embedding(values, cue_width) if values and cue_width else None
        if self.cue is not None:
            nn.init.normal_(self.cue.weight, std=0.05)  # about half a word's embedding
        self.prior = nn.Linear(prior_width, width) if prior_width else None
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        features: NormalisedFeatures,
        study: Tensor,
        joint: Tensor,
        findings: Sequence[Sequence[int]],
        prior: Sequence[TextFeatures | None],
    ) -> Memory:
        """One row for each text to write; `findings` holds places in `task.values`."""
        regions = pool_regions(features.regions.flatten(0, 1), self.grid)
        regions = self.region(self.dropout(regions)) + self.position
        whole = self.whole(self.dropout(features.whole))[:, :, None]
        images = torch.cat([whole, regions.unflatten(0, features.mask.shape)], dim=2)
        questions = self.joint(joint)
        rows = []
        for row, number in enumerate(study.tolist()):
            parts = [questions[row : row + 1], images[number, features.mask[number]].flatten(0, 1)]
            if self.finding is not None:
                parts.append(self.finding.weight[list(findings[row])])
            if self.prior is not None and (words := prior[row]) is not None:
                with torch.autocast(joint.device.type, enabled=False):  # small, and of any length
                    parts.append(self.prior(words.tokens[words.mask].float()))
            rows.append(torch.cat(parts))
        tokens = pad_sequence(rows, batch_first=True)
        tokens = pad(tokens, (0, 0, 0, round_up(tokens.shape[1]) - tokens.shape[1]))
        lengths = torch.tensor([len(row) for row in rows], device=tokens.device)
        mask = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        if self.cue is None:
            return Memory(tokens, mask)
        cues = [self.cue.weight[list(told)].sum(dim=0) for told in findings]
        return Memory(tokens, mask, torch.stack(cues))
