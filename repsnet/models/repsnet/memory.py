"""What the decoder is told: both studies, the question, the plan and the prior context."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from repsnet.models.image_tokens import NormalisedFeatures, pool_regions
from repsnet.models.interface import Encoded
from repsnet.models.repsnet.earlier import EarlierConnector
from repsnet.models.transfer import gather_padded, length_mask, spans


def round_up(length: int) -> int:
    """A CPU compiles a bf16 kernel for each new shape, and odd sizes run at half speed."""
    return -(-length // 8) * 8


@dataclass(frozen=True)
class Memory:
    tokens: Tensor  # (texts, length, width)
    mask: Tensor  # (texts, length)
    findings_bias: Tensor | None = None  # (texts, decoder width), added to each input token

    def __getitem__(self, rows: Tensor | slice) -> "Memory":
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
        earlier: EarlierConnector | None = None,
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
        self.earlier = earlier

    def forward(
        self,
        encoded: Encoded,
        joint: Tensor,
        findings: Sequence[Sequence[int]],
        prior: Sequence[Sequence[Tensor]],
        earlier_reports: Sequence[Sequence[Tensor]] = (),
        changes: Sequence[Sequence[int]] = (),
    ) -> Memory:
        """One row for each text to write.

        `findings` holds places in `task.values`, and `prior` each retrieved text's token features.
        `earlier_reports` holds those of one text or none, and `changes` places in `change_values`.
        """
        images, earlier = self._projected(encoded.features), self.earlier

        # All tokens in one table, from which each text picks its own.
        table, picks = [self.joint(joint)], [[row] for row in range(len(joint))]

        def add(tokens: Tensor, places: Iterable[Iterable[int]]) -> None:
            start = sum(map(len, table))
            table.append(tokens)
            for picked, own in zip(picks, places, strict=True):
                picked += (start + place for place in own)

        def add_images(tokens: Tensor, counts: Sequence[int]) -> None:
            stride, each = tokens.shape[1] * tokens.shape[2], tokens.shape[2]
            starts = ((n * stride, counts[n] * each) for n in encoded.study_numbers)
            add(tokens.flatten(0, 2), (range(start, start + length) for start, length in starts))

        def add_texts(projection: nn.Linear | None, texts: Sequence[Sequence[Tensor]]) -> None:
            if projection is not None and any(texts):
                words = torch.cat([text for own in texts for text in own]).float()
                with torch.autocast(joint.device.type, enabled=False):  # small, and of any length
                    add(projection(words), spans(sum(map(len, own)) for own in texts))

        add_images(images, encoded.images.counts)
        if self.finding is not None:
            add(self.finding.weight, findings)
        add_texts(self.prior, prior)
        if earlier is not None:
            if encoded.earlier_features and encoded.images.earlier:
                before = self._projected(encoded.earlier_features) + earlier.image
                add_images(before, encoded.images.earlier.counts)
            add_texts(earlier.report, earlier_reports)
            if earlier.change is not None and any(changes):
                add(earlier.change.weight, changes)
        lengths = [len(picked) for picked in picks]
        tokens = gather_padded(torch.cat(table), picks, round_up(max(lengths)))
        mask = length_mask(lengths, tokens.shape[1], tokens.device)
        if self.cue is None:
            return Memory(tokens, mask)
        cues = _summed(self.cue, findings)
        if earlier is not None and earlier.cue is not None and any(changes):
            cues = cues + _summed(earlier.cue, changes)
        return Memory(tokens, mask, cues)

    def _projected(self, features: NormalisedFeatures) -> Tensor:
        """(studies, images, 1 + grid², width)."""
        regions = pool_regions(features.regions.flatten(0, 1), self.grid)
        regions = self.region(self.dropout(regions)) + self.position
        whole = self.whole(self.dropout(features.whole))[:, :, None]
        return torch.cat([whole, regions.unflatten(0, features.mask.shape)], dim=2)


def _summed(embedding: nn.Embedding, rows: Sequence[Sequence[int]]) -> Tensor:
    return gather_padded(embedding.weight, rows, max(map(len, rows))).sum(dim=1)
