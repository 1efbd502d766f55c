"""The planner: a linear model from a frozen encoder's features and the context to a plan."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from repsnet.models.image_tokens import NormalisedFeatures, StudyLayout, pool_regions
from repsnet.models.task import Task
from repsnet.text.words import words

_GRID = 3
_SITE = 3  # coordinates
_OTHER_VIEWS, _CONTEXT = 0.6, 0.3  # their weights in the kernel, beside the commonest view's
_WORD_BUCKETS = 1024  # the context's words are hashed, so that none is stored


@dataclass(frozen=True)
class PlannerOutput:
    findings: Tensor  # (studies, len(task.planned)), log-odds
    attributes: Tensor  # (studies, len(task.planner.attributes)); -inf where nothing is predicted
    normal_reports: Tensor  # (studies, all fields' normal reports), each one's expected fit


@dataclass(frozen=True)
class PlannerPrediction:
    """The planner's output for one study, by field number."""

    findings: dict[int, float] = field(default_factory=dict)  # probabilities
    attributes: dict[int, dict[str, str]] = field(default_factory=dict)
    normal_reports: dict[int, str] = field(default_factory=dict)


class Planner(nn.Module):
    """Fitted in closed form before training, so it has buffers and no parameters."""

    def __init__(self, task: Task, channels: int) -> None:
        super().__init__()
        assert task.planner is not None
        self._task, self._attributes = task, task.planner.attributes
        self.views = max(1, len(task.planner.views))
        self.blocks = [(1 + _GRID**2) * channels] * self.views + [_WORD_BUCKETS]
        normal_reports = sum(len(one.normal_reports) for one in task.fields)
        self.sizes = [len(task.planned), len(task.planner.attributes), normal_reports]
        self.view_weight = nn.Buffer(torch.zeros(self.views, 2 * channels))
        self.view_bias = nn.Buffer(torch.zeros(self.views))
        self.mean = nn.Buffer(torch.zeros(sum(self.blocks)))
        self.scale = nn.Buffer(torch.ones(len(self.mean)))
        self.weight = nn.Buffer(torch.zeros(sum(self.sizes), len(self.mean)))
        self.bias = nn.Buffer(torch.zeros(sum(self.sizes)))
        if task.scored:
            self.evidence_weight = nn.Buffer(torch.zeros(len(task.planned)))
            # From a finding's site and a one. A row of zeros leaves the attribute to the images.
            self.site_weight = nn.Buffer(torch.zeros(len(task.planner.attributes), _SITE + 1))

    def features(
        self, images: NormalisedFeatures, contexts: Sequence[str | None]
    ) -> tuple[Tensor, Tensor]:
        """(studies, features), and which of them each study has.

        An uploaded image comes with no view, so the view is always told from the image itself.
        """
        studies, count, _, channels = images.regions.shape
        regions = pool_regions(images.regions.flatten(0, 1), _GRID).reshape(studies, count, -1)
        own = torch.cat([images.whole[..., :channels], regions], dim=-1)
        member = (one_hot(self._view(images), self.views) * images.mask[..., None]).to(own.dtype)
        counts = member.sum(dim=1)[..., None]  # (studies, views, 1)
        by_view = member.transpose(1, 2) @ own / counts.clamp(min=1)
        bags = torch.zeros(studies, _WORD_BUCKETS)
        for row, context in enumerate(contexts):
            bags[row, [_bucket(word) for word in words(context or "")]] = 1
        bags = bags.to(own.device)
        shown = (counts > 0).expand_as(by_view).flatten(1)
        told = bags.any(dim=1, keepdim=True).expand_as(bags)
        return torch.cat([by_view.flatten(1), bags], dim=1), torch.cat([shown, told], dim=1)

    def normalised(self, features: Tensor, given: Tensor) -> Tensor:
        """Rows whose products are the kernel. What is missing counts as average.

        Each view gets one length, so that an odd image does not push every probability to an end.
        """
        *views, context = ((features - self.mean) * self.scale * given).split(self.blocks, dim=1)
        weights = [1, *[_OTHER_VIEWS] * (self.views - 1), _CONTEXT]
        units = [view / view.detach().norm(dim=1, keepdim=True).clamp(min=1e-6) for view in views]
        parts = zip([*units, context], weights, strict=True)
        return torch.cat([part * (weight / sum(weights)) ** 0.5 for part, weight in parts], dim=1)

    def forward(self, images: NormalisedFeatures, contexts: Sequence[str | None]) -> PlannerOutput:
        outputs = self.normalised(*self.features(images, contexts)) @ self.weight.T + self.bias
        findings, attributes, normal_reports = outputs.split(self.sizes, dim=1)
        if self._task.scored:
            evidence, sites = self.slices_say(images.layouts)
            findings = findings + evidence * self.evidence_weight
            own = sites[:, [self.place_of(finding) for finding, _, _ in self._attributes]]
            sited = (own[..., -1] > 0) & self.site_weight.any(dim=1)
            attributes = torch.where(sited, (own * self.site_weight).sum(dim=-1), attributes)
        return PlannerOutput(findings, attributes, normal_reports)

    def place_of(self, finding: str) -> int:
        """Among the planned findings."""
        return [self._task.fields[number].finding for number in self._task.planned].index(finding)

    def slices_say(self, layouts: Sequence[StudyLayout]) -> tuple[Tensor, Tensor]:
        """Each planned finding's evidence (studies, findings), and its site followed by a one.

        A mean over a study's images would dilute what three slices show, so it comes by this way.
        All is zero for a study without a series, and for a finding that was not learned.
        """
        task = self._task
        columns = {field: column for column, (field, _) in enumerate(task.scored or ())}
        said = torch.zeros(len(layouts), len(task.planned), 1 + _SITE + 1)
        for row, layout in enumerate(layouts):
            for at, field_number in enumerate(task.planned if layout.evidence else ()):
                if (column := columns.get(field_number)) is not None and layout.evidence[column]:
                    said[row, at] = torch.tensor(
                        [layout.evidence[column], *layout.sites[column], 1]
                    )
        said = said.to(self.mean.device)
        return said[..., 0], said[..., 1:]

    def contributions(self, images: NormalisedFeatures, finding: int) -> Tensor:
        """What each region adds to a finding's log-odds, for one study: (images, 3, 3)."""
        terms = self.normalised(*self.features(images, [None]))[0] * self.weight[finding]
        by_region = terms[:-_WORD_BUCKETS].view(self.views, 1 + _GRID**2, -1).sum(dim=-1)
        return by_region[self._view(images)[0], 1:].reshape(-1, _GRID, _GRID)

    def _view(self, images: NormalisedFeatures) -> Tensor:
        return (images.whole @ self.view_weight.T + self.view_bias).argmax(dim=-1)

    def predictions(self, output: PlannerOutput) -> list[PlannerPrediction]:
        parts = output.findings.sigmoid(), output.attributes, output.normal_reports
        return list(map(self._prediction, *(part.tolist() for part in parts)))

    def _prediction(
        self, probabilities: list[float], attributes: list[float], fits: list[float]
    ) -> PlannerPrediction:
        task, found = (
            self._task,
            PlannerPrediction(dict(zip(self._task.planned, probabilities, strict=True))),
        )
        numbers = {task.fields[number].finding: number for number in task.planned}
        for score, (finding, name, value) in sorted(zip(attributes, self._attributes, strict=True)):
            if score > -torch.inf:  # the best comes last, and stays
                found.attributes.setdefault(numbers[finding], {})[name] = value
        for number, one in enumerate(task.fields):
            own, fits = fits[: len(one.normal_reports)], fits[len(one.normal_reports) :]
            if own:
                found.normal_reports[number] = one.normal_reports[own.index(max(own))]
        return found


def _bucket(word: str) -> int:
    return zlib.crc32(word.encode()) % _WORD_BUCKETS
