"""A batch of studies' image tokens, and their standardisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d

from repsnet.models.transfer import gather_padded, length_mask, spans


@dataclass(frozen=True)
class ImageTokens:
    """The images of a batch of studies, padded to the study that has most."""

    tokens: Tensor  # (studies, images, 1 + regions, channels); the first sums up the image
    mask: Tensor  # (studies, images)
    counts: Sequence[int]  # each study's images, which the host need not read from `mask`

    @classmethod
    def of(cls, tokens: Tensor, counts: list[int]) -> Self:
        padded = gather_padded(tokens, spans(counts), max(counts))
        return cls(padded, length_mask(counts, max(counts), tokens.device), counts)

    @classmethod
    def joined(cls, studies: Sequence["ImageTokens"]) -> Self:
        """A batch of these, which hold one study each."""
        tokens = [images.tokens[0] for images in studies]
        return cls.of(torch.cat(tokens), [len(own) for own in tokens])


def pool_regions(regions: Tensor, grid: int) -> Tensor:
    """(batch, regions, channels) to (batch, grid², channels); in runs, if they are no square."""
    side = math.isqrt(regions.shape[1])
    if side**2 != regions.shape[1]:
        return adaptive_avg_pool1d(regions.transpose(1, 2), grid**2).transpose(1, 2)
    if side == grid:
        return regions
    feature_map = regions.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return adaptive_avg_pool2d(feature_map, grid).flatten(2).transpose(1, 2)


@dataclass(frozen=True)
class NormalisedFeatures:
    """Standardised image features, as the trained layers take them."""

    regions: Tensor  # (studies, images, grid², channels)
    whole: Tensor  # (studies, images, 2 * channels)
    mask: Tensor  # (studies, images)

    @property
    def study(self) -> Tensor:
        """(studies, 2 * channels), whatever the number and order of the images."""
        weights = self.mask / self.mask.sum(dim=1, keepdim=True)
        return (self.whole * weights[..., None]).sum(dim=1)


class Standardiser(nn.Module):
    """Centres and scales features by the training images' own statistics.

    To a backbone trained on photographs all radiographs look nearly alike: what tells them apart
    is small beside what they share.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.region_mean = nn.Buffer(torch.zeros(channels))
        self.region_std = nn.Buffer(torch.ones(channels))
        self.whole_mean = nn.Buffer(torch.zeros(2 * channels))
        self.whole_std = nn.Buffer(torch.ones(2 * channels))

    def fit(self, tokens: Tensor) -> None:
        regions, whole = _split(tokens.float())
        for values, mean, std in (
            (regions.flatten(0, 1), self.region_mean, self.region_std),
            (whole, self.whole_mean, self.whole_std),
        ):
            spread = values.std(dim=0, correction=0)
            mean.copy_(values.mean(dim=0))
            # A channel that is dead in the sample must not explode on the next image.
            std.copy_(spread.clamp(min=max(0.1 * float(spread.mean()), 1e-3)))

    def forward(self, images: ImageTokens) -> NormalisedFeatures:
        regions, whole = _split(images.tokens.float())
        return NormalisedFeatures(
            (regions - self.region_mean) / self.region_std,
            (whole - self.whole_mean) / self.whole_std,
            images.mask,
        )


def _split(tokens: Tensor) -> tuple[Tensor, Tensor]:
    regions = tokens[..., 1:, :]
    return regions, torch.cat([tokens[..., 0, :], regions.mean(dim=-2)], dim=-1)
