"""The bilinear attention network (Kim et al. 2018) that fuses a question with a study."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor, nn

from repsnet.models.encoders.text import TextFeatures
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.transfer import upload


class BilinearAttention(nn.Module):
    """Low-rank bilinear attention over every (word, region) pair, with one residual a glimpse."""

    def __init__(
        self,
        channels: int,
        grid: int,
        text_width: int,
        width: int,
        glimpses: int,
        dropout: float,
        earlier: bool = False,
    ) -> None:
        super().__init__()
        self.glimpses, self.width = glimpses, width
        # One projection gives a region's attention key and its value for each glimpse.
        sides = (1 + glimpses) * width
        self.region = nn.Linear(channels, sides)
        self.whole = nn.Linear(2 * channels, sides)
        # Where a region lies is what tells left from right.
        self.rows = nn.Parameter(0.3 * torch.randn(grid, 1, sides))
        self.columns = nn.Parameter(0.3 * torch.randn(1, grid, sides))
        self.word = nn.Sequential(nn.Linear(text_width, width), nn.LayerNorm(width))
        self.query = nn.Linear(width, width)
        self.rank = nn.Parameter(torch.randn(glimpses, 1, width) / width**0.5)
        self.word_values = nn.ModuleList(nn.Linear(width, width) for _ in range(glimpses))
        self.outputs = nn.ModuleList(nn.Linear(width, width) for _ in range(glimpses))
        self.dropout = nn.Dropout(dropout)
        # Tells the earlier study's images from today's.
        self.earlier = nn.Parameter(0.3 * torch.randn(sides)) if earlier else None

    def forward(
        self,
        features: NormalisedFeatures,
        words: TextFeatures,
        study: Sequence[int],
        earlier: NormalisedFeatures | None = None,
    ) -> Tensor:
        """Joint features (questions, width); question i is about the study `study[i]`."""
        regions, mask = self._projected(features), features.mask
        if earlier is not None and self.earlier is not None:
            before = self._projected(earlier) + self.earlier.to(regions.dtype)
            regions, mask = torch.cat([regions, before], 1), torch.cat([mask, earlier.mask], 1)
        regions = regions.relu()
        keys, *values = regions.flatten(1, 2).split(self.width, dim=-1)  # (studies, R, width)
        by_study = _ByStudy(study, len(keys), keys.device)
        visible = mask[by_study.study].repeat_interleave(regions.shape[2], dim=1)

        question = self.word(self.dropout(words.tokens))  # (questions, T, width)
        queries = self.query(question).relu()[:, None] * self.rank  # (questions, G, T, width)
        logits = by_study.matmul(queries.flatten(1, 2), keys.transpose(1, 2))
        logits = logits.unflatten(1, (self.glimpses, -1)).float()  # (questions, G, T, R)
        pairs = words.mask[:, None, :, None] & visible[:, None, None, :]
        attention = logits.masked_fill(~pairs, -torch.inf).flatten(2).softmax(-1).view_as(logits)

        for glimpse, value in enumerate(values):
            attended = by_study.matmul(attention[:, glimpse], value)  # (questions, T, width)
            pooled = (self.word_values[glimpse](question).relu() * attended).sum(dim=1)
            question = question + self.outputs[glimpse](self.dropout(pooled))[:, None]
        return TextFeatures(question, words.mask).pooled

    def _projected(self, features: NormalisedFeatures) -> Tensor:
        regions = self.region(features.regions)
        regions = regions + (self.rows + self.columns).flatten(0, 1).to(regions.dtype)
        whole = self.whole(self.dropout(features.whole))[:, :, None]
        return torch.cat([whole, regions], dim=2)


class _ByStudy:
    """Multiplies each question's matrix by its study's, without a copy of that per question."""

    def __init__(self, study: Sequence[int], studies: int, device: torch.device) -> None:
        taken: defaultdict[int, count[int]] = defaultdict(count)
        slots = [next(taken[number]) for number in study]
        self.study, self._slot = upload([study, slots], device)
        self._studies, self._slots = studies, max(slots) + 1

    def matmul(self, per_question: Tensor, per_study: Tensor) -> Tensor:
        padded = per_question.new_zeros(self._studies, self._slots, *per_question.shape[1:])
        padded[self.study, self._slot] = per_question
        product: Tensor = (padded.flatten(1, 2) @ per_study).unflatten(1, (self._slots, -1))
        return product[self.study, self._slot]
