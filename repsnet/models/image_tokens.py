"""A batch of studies' image tokens, and their standardisation."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d

from repsnet.imaging.study import Axis
from repsnet.models.transfer import gather_padded, length_mask, spans, upload

_SERIES_TOLD_APART = 4  # a study's later series count as its fourth


@dataclass(frozen=True, slots=True)
class ImageRole:
    """What one of the images that a model sees is: a still image, or a slice of a series."""

    series: int | None  # None for a still image
    index: int  # the still image's place, or the slice's among all of its series'
    axis: Axis | None = None
    place: float = 0.0  # along its series, from 0 to 1
    key: bool = False  # kept for its score, and not as one of an even sample


@dataclass(frozen=True, slots=True)
class ScoredSlice:
    series: int
    index: int
    score: float  # from 0 to 1


@dataclass(frozen=True, slots=True)
class StudyLayout:
    """The roles of one study's images, and what all the slices that were read say."""

    roles: tuple[ImageRole, ...]
    # By (field, label), strongest first. A slice need not be among the images.
    key_slices: Mapping[tuple[int, int], tuple[ScoredSlice, ...]] = field(default_factory=dict)
    # For each of `task.scored`, if slices were: the log likelihood ratio, and where its strongest
    # spot lies, across, down and along the series, each from -1 to 1.
    evidence: tuple[float, ...] = ()
    sites: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def of_stills(cls, count: int) -> Self:
        return cls(tuple(ImageRole(None, index) for index in range(count)))


@dataclass(frozen=True)
class ImageTokens:
    """The images of a batch of studies, padded to the study that has most."""

    tokens: Tensor  # (studies, images, 1 + regions, channels); the first sums up the image
    mask: Tensor  # (studies, images)
    counts: Sequence[int]  # each study's images, which the host need not read from `mask`
    layouts: Sequence[StudyLayout] = ()  # one for each study; by default, of still images
    earlier: "ImageTokens | None" = None  # has a row for each study, with no image if it has none

    def __post_init__(self) -> None:
        if not self.layouts:
            vars(self)["layouts"] = [StudyLayout.of_stills(count) for count in self.counts]

    @classmethod
    def of(cls, tokens: Tensor, counts: list[int], layouts: Sequence[StudyLayout] = ()) -> Self:
        padded = gather_padded(tokens, spans(counts), max(counts))
        return cls(padded, length_mask(counts, max(counts), tokens.device), counts, layouts)

    @classmethod
    def joined(cls, studies: Sequence["ImageTokens"]) -> Self:
        """A batch of these, which hold one study each."""
        tokens = [images.tokens[0] for images in studies]
        layouts = [images.layouts[0] for images in studies]
        batch = cls.of(torch.cat(tokens), [len(own) for own in tokens], layouts)
        if not any(images.earlier for images in studies):
            return batch
        nothing = cls(batch.tokens[:1, :0], batch.mask[:1, :0], [0])
        return batch.with_earlier(cls.joined([images.earlier or nothing for images in studies]))

    def with_earlier(self, earlier: "ImageTokens | None") -> Self:
        return replace(self, earlier=earlier)


def series_evidence(layouts: Sequence[StudyLayout], answers: int, device: torch.device) -> Tensor:
    """(studies, answers): zero, which says nothing, for a study that has no series."""
    return upload([one.evidence or [0.0] * answers for one in layouts], device, torch.float32)


class RoleEmbedding(nn.Module):
    """What is added to a slice's tokens to say which it is. A still image gets nothing."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(_described(None)), channels))

    def forward(self, layouts: Sequence[StudyLayout], images: int) -> Tensor:
        """(studies, images, 1, channels)."""
        padded = ([*one.roles, *[None] * (images - len(one.roles))] for one in layouts)
        described = upload([[*map(_described, own)] for own in padded], self.weight.device)
        return (described @ self.weight)[:, :, None]


def _described(role: ImageRole | None) -> list[float]:
    if role is None or role.series is None:
        return [0.0] * (3 + _SERIES_TOLD_APART + 3)
    kind = [role.axis == "space", role.axis == "time", role.key]
    series = [min(role.series, _SERIES_TOLD_APART - 1) == n for n in range(_SERIES_TOLD_APART)]
    place = [math.cos(waves * math.pi * role.place) for waves in (1, 2, 4)]
    return [*map(float, kind + series), *place]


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
    layouts: Sequence[StudyLayout] = ()

    @property
    def study(self) -> Tensor:
        """(studies, 2 * channels), whatever the number and order of the images."""
        weights = self.mask / self.mask.sum(dim=1, keepdim=True).clamp(min=1)
        return (self.whole * weights[..., None]).sum(dim=1)


class Moments:
    """The running mean and variance of rows that come in batches."""

    def __init__(self) -> None:
        self._count, self._total, self._squares = 0, torch.zeros(()), torch.zeros(())

    def add(self, rows: Tensor) -> None:
        variance, mean = (one.double() for one in torch.var_mean(rows, dim=0, correction=0))
        self._count += len(rows)
        self._total = self._total + len(rows) * mean
        self._squares = self._squares + len(rows) * (variance + mean**2)

    @property
    def mean(self) -> Tensor:
        return self._total / self._count

    @property
    def variance(self) -> Tensor:
        return (self._squares / self._count - self.mean**2).clamp(min=0)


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

    def fit(self, batches: Iterable[Tensor]) -> None:
        """From images' tokens, (..., 1 + regions, channels) at a time."""
        regions, whole = Moments(), Moments()
        for tokens in batches:
            for moments, values in zip((regions, whole), _split(tokens.float()), strict=True):
                moments.add(values.reshape(-1, values.shape[-1]))
        for moments, mean, std in (
            (regions, self.region_mean, self.region_std),
            (whole, self.whole_mean, self.whole_std),
        ):
            spread = moments.variance.sqrt()
            mean.copy_(moments.mean)
            # A channel that is dead in the sample must not explode on the next image.
            std.copy_(spread.clamp(min=max(0.1 * float(spread.mean()), 1e-3)))

    def forward(self, images: ImageTokens) -> NormalisedFeatures:
        regions, whole = _split(images.tokens.float())
        return NormalisedFeatures(
            (regions - self.region_mean) / self.region_std,
            (whole - self.whole_mean) / self.whole_std,
            images.mask,
            images.layouts,
        )


def _split(tokens: Tensor) -> tuple[Tensor, Tensor]:
    regions = tokens[..., 1:, :]
    return regions, torch.cat([tokens[..., 0, :], regions.mean(dim=-2)], dim=-1)
