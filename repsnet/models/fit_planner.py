"""Fitting the planner, and cross-validating it over the training and validation patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import binom
from torch import Tensor

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Split
from repsnet.metrics.overlap_matrix import overlap_matrix
from repsnet.models.batch import TrainData, batched, evenly_spaced, report_of
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.interface import Model
from repsnet.models.planner import Planner
from repsnet.models.ridge import cross_validated_ridge, patient_folds, platt_scaling
from repsnet.models.task import Task

_MOST_TRAINING, _MOST_VALIDATION = 8000, 2000  # studies; the time grows with their cube
_MOST_VIEWED = 512  # studies, to learn the views from
_PLAIN_OVERLAP = 0.5  # its weight beside the weighted overlap, in a normal report's fit
_ATTRIBUTE_ACCURACY = 0.8


@dataclass(frozen=True)
class _Studies:
    cases: Sequence[Case]
    features: Tensor
    kernel: Tensor
    folds: Tensor
    final: Tensor  # the rows that the stored weights are fitted to
    evidence: Tensor  # as `Planner.slices_say`, from scorers that had not seen the study
    sites: Tensor

    def fit(self, targets: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Held-out scores for these rows, the weights that give such scores, and their bias."""
        rows = torch.ones_like(self.final) if rows is None else rows
        kernel = self.kernel if rows.all() else self.kernel[rows][:, rows]
        fit = cross_validated_ridge(kernel, targets, self.folds[rows], self.final[rows])
        return fit.held_out, fit.dual_coef.T @ self.features[rows], fit.mean


@dataclass(frozen=True)
class HeldOutFindings:
    """Cross-validated probabilities, and the truth, each (studies, len(task.planned))."""

    probabilities: NDArray[np.float32]
    present: NDArray[np.bool_]


@torch.no_grad()
def fit_planner(model: Model, data: TrainData, splits: Sequence[Split]) -> HeldOutFindings:
    """Every worker calls this.

    Validation studies take part in choosing penalties, calibration and thresholds. The weights are
    fitted without them unless `splits` has them, so that validation scores still mean something.
    """
    planner, task, dataset, dist = model.planner, model.task, data.dataset, data.dist
    assert planner is not None
    samples = evenly_spaced(data.samples, _MOST_TRAINING)
    cases = list(filter(_has_text, (Case(one.study, one.examples) for one in samples)))
    trained = len(cases)
    if "validation" not in splits:
        every = 1 + dataset.count("validation") // _MOST_VALIDATION
        held_out = (case for at, case in enumerate(dataset.cases("validation")) if not at % every)
        cases += filter(_has_text, held_out)
    if planner.views > 1:
        _fit_views(model, dataset, cases[: trained : 1 + trained // _MOST_VIEWED])
        dist.broadcast([planner.view_weight, planner.view_bias])
    parts = []
    for batch in batched(dist.shard(cases)):
        features = _features(model, dataset, batch)
        contexts = [case.study.context if task.uses_context else None for case in batch]
        values, given = planner.features(features, contexts)
        own = values.half(), given, *planner.slices_say(features.layouts)
        parts.append([one.cpu().numpy() for one in own])
    values, given, evidence, sites = (
        torch.from_numpy(np.concatenate(side)) for side in zip(*dist.gather(parts), strict=True)
    )
    outcomes = []
    if dist.is_main:  # the others get its weights with the rest of the model's
        values = _standardised(planner, values.float(), given, trained)
        folds = patient_folds([case.study.owner for case in cases], model.settings.seed)
        final = torch.arange(len(cases)) < trained
        studies = _Studies(cases, values, values @ values.T, folds, final, evidence, sites)
        weights, biases, held = _fit_findings(planner, task, studies)
        if task.scored:
            _fit_sites(planner, task, studies)
        heads = [(weights, biases), *_fit_attributes(task, studies), *_fit_reports(task, studies)]
        planner.weight.copy_(torch.cat([weight for weight, _ in heads]))
        planner.bias.copy_(torch.cat([bias for _, bias in heads]))
        outcomes.append(held)
    return dist.gather(outcomes)[0]


def _features(model: Model, dataset: Dataset, cases: Sequence[Case]) -> NormalisedFeatures:
    studies = [replace(case.study, earlier=None) for case in cases]
    images = model.image_features.of_studies(dataset, studies)
    return model.standardiser(images)  # type: ignore[no-any-return]


def _has_text(case: Case) -> bool:
    return any(row.kind == "open" for row in case.examples)


def _fit_views(model: Model, dataset: Dataset, cases: Sequence[Case]) -> None:
    """Ridge regression from a whole image's features to the view that the dataset gives it."""
    planner, layout, parts = model.planner, model.task.planner, []
    assert planner is not None and layout is not None
    views: list[str | None] = []
    for batch in batched(cases):
        features = _features(model, dataset, batch)
        parts.append(features.whole[features.mask].cpu())
        views += [
            case.study.images[role.index].view if role.series is None else None
            for case, seen in zip(batch, features.layouts, strict=True)
            for role in seen.roles
        ]
    targets = torch.tensor([[view == one for one in layout.views] for view in views]).float()
    if not (known := targets.any(dim=1)).any():
        return
    images, targets = torch.cat(parts)[known], targets[known]
    centre, width = images.mean(dim=0), images.shape[1]
    gram = (images - centre).T @ (images - centre) + width * torch.eye(width)
    weight = torch.linalg.solve(gram, (images - centre).T @ targets).T
    planner.view_weight.copy_(weight)
    planner.view_bias.copy_(targets.mean(dim=0) - weight @ centre)


def _standardised(planner: Planner, values: Tensor, given: Tensor, trained: int) -> Tensor:
    counts = given[:trained].sum(dim=0).clamp(min=1)
    mean = (values * given)[:trained].sum(dim=0) / counts
    variance = ((values - mean) * given)[:trained].square().sum(dim=0) / counts
    images, words = variance.split([sum(planner.blocks[:-1]), planner.blocks[-1]])
    # Words keep their frequencies: scaled one by one, the rarest would count most.
    variance = torch.cat(
        [images.clamp(min=0.01 * float(images.mean())), words.sum().expand_as(words)]
    )
    planner.mean.copy_(mean)
    planner.scale.copy_(variance.clamp(min=1e-6).rsqrt())
    device = planner.mean.device
    return planner.normalised(values.to(device), given.to(device)).cpu()


def _fit_findings(
    planner: Planner, task: Task, studies: _Studies
) -> tuple[Tensor, Tensor, HeldOutFindings]:
    """A finding's odds come from its own score, the sum of the core findings', and its slices."""
    assert task.labeller is not None
    stated = [task.labeller.present(report_of(case)) for case in studies.cases]
    present = torch.tensor(
        [[task.fields[n].finding in one for n in task.planned] for one in stated]
    )
    scores, weights, _ = studies.fit(present.float())
    core = torch.tensor(
        [task.fields[n].finding in task.labeller.vocabulary.core for n in task.planned]
    )
    scores = torch.cat([scores, scores[:, core].sum(dim=1, keepdim=True)], dim=1)
    weights = torch.cat([weights, weights[core].sum(dim=0, keepdim=True)])
    spread = scores.std(dim=0, correction=0).clamp(min=1e-6)
    scores, weights = scores / spread, weights / spread[:, None]
    rows, biases, probabilities = [], [], torch.zeros(present.shape)
    for at, truth in enumerate(present.T):
        inputs = scores[:, [at, -1]]
        if scored := bool((evidence := studies.evidence[:, at]).any()):
            inputs = torch.cat([inputs, evidence[:, None]], dim=1)
        fitted = platt_scaling(inputs, truth)
        if scored:
            planner.evidence_weight[at] = fitted[2]
        rows.append(fitted[:2] @ weights[[at, -1]])
        biases.append(fitted[-1])
        for fold in studies.folds.unique():  # the calibration is held out too
            out = studies.folds == fold
            other = platt_scaling(inputs[~out], truth[~out])
            probabilities[out, at] = (inputs[out] @ other[:-1] + other[-1]).sigmoid()
    outcomes = HeldOutFindings(probabilities.numpy(), present.numpy())
    return torch.stack(rows), torch.stack(biases), outcomes


def _attribute_targets(task: Task, studies: _Studies) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each attribute's finding, the studies that state it, and their values one-hot."""
    assert task.planner is not None and task.labeller is not None
    stated = [task.labeller.attributes(report_of(case)) for case in studies.cases]
    for (finding, attribute), same in groupby(task.planner.attributes, key=lambda one: one[:2]):
        values = [value for _, _, value in same]
        given = [one.get(finding, {}).get(attribute) for one in stated]
        rows = torch.tensor([value is not None for value in given])
        yield (
            finding,
            rows,
            torch.tensor([[one == value for value in values] for one in given]).float(),
        )


def _is_predictable(held_out: Tensor, targets: Tensor) -> bool:
    """An attribute is predicted only if that is usually right, and beats its commonest value."""
    right = int(targets.gather(1, held_out.argmax(dim=1, keepdim=True)).sum())
    by_luck = binom.sf(right - 1, len(targets), float(targets.mean(dim=0).max()))
    return bool(right >= _ATTRIBUTE_ACCURACY * len(targets) and by_luck < 0.05)


def _fit_attributes(task: Task, studies: _Studies) -> list[tuple[Tensor, Tensor]]:
    heads = []
    for _, rows, targets in _attribute_targets(task, studies):
        values = targets.shape[1]
        head = torch.zeros(values, studies.features.shape[1]), torch.full([values], -torch.inf)
        if (rows & studies.final).any():
            scores, weights, bias = studies.fit(targets[rows], rows)
            if _is_predictable(scores + bias, targets[rows]):
                head = weights, bias
        heads.append(head)
    return heads


def _fit_sites(planner: Planner, task: Task, studies: _Studies) -> None:
    """An attribute such as the side, from where in the series the finding shows most."""
    start = 0
    for finding, rows, targets in _attribute_targets(task, studies):
        sites, stop = studies.sites[:, planner.place_of(finding)], start + targets.shape[1]
        rows = rows & (sites[:, -1] > 0)
        if (rows & studies.final).any():
            places, kept = sites[rows, :-1], studies.final[rows]
            places = places - (centre := places[kept].mean(dim=0))
            fit = cross_validated_ridge(places @ places.T, targets[rows], studies.folds[rows], kept)
            if _is_predictable(fit.held_out + fit.mean, targets[rows]):
                weights = fit.dual_coef.T @ places
                planner.site_weight[start:stop] = torch.column_stack(
                    [weights, fit.mean - weights @ centre]
                )
        start = stop


def _fit_reports(task: Task, studies: _Studies) -> list[tuple[Tensor, Tensor]]:
    """How well each normal report would match a study's own.

    Wording follows the reader, the site and the scanner, which show in the image and the context.
    """
    heads = []
    for number, field in enumerate(task.fields):
        if field.normal_reports:
            texts = [
                " ".join(r.answer for r in case.examples if task.field_number(r.question) == number)
                for case in studies.cases
            ]
            weighted, plain = overlap_matrix(field.normal_reports, list(filter(None, texts)))
            fits = torch.from_numpy(weighted + _PLAIN_OVERLAP * plain).float()
            heads.append(studies.fit(fits, torch.tensor(list(map(bool, texts))))[1:])
    return heads
