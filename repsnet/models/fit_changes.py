"""Fitting the change planner, and finding on held-out patients which changes it may state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import binom
from torch import Tensor

from repsnet.data.schema import Case, Split
from repsnet.findings.labeller import Labeller
from repsnet.models import change_planner as planning
from repsnet.models.batch import TrainData, batched, report_of
from repsnet.models.change_planner import ChangePlanner, PairFeatures
from repsnet.models.interface import Model, earlier_reports
from repsnet.models.ridge import cross_validated_ridge, patient_folds

_MOST_TRAINING, _MOST_VALIDATION = 3000, 1000  # pairs; the time grows with their cube
_MOST_WITHOUT = 600  # pairs without a finding, among those that its growth is fitted to
_PRECISION = 0.8
_PENALTY = 0.03  # on the softmax's weights, for standardised scores
_COLUMNS = {
    planning.IMAGES: [planning.CONSTANT, planning.TODAY, planning.BEFORE, planning.GROWTH],
    planning.REPORT: [planning.CONSTANT, planning.TODAY, planning.STATED, planning.DENIED],
    planning.BOTH: [*range(planning.DENIED + 1)],
}


@dataclass(frozen=True)
class Pairs:
    features: PairFeatures
    texts: Sequence[str]
    reports: Sequence[str | None]  # the earlier ones
    folds: Tensor
    final: Tensor  # the rows that the stored weights are fitted to


@torch.no_grad()
def fit_changes(model: Model, data: TrainData, splits: Sequence[Split]) -> None:
    """Every worker calls this, after `fit_planner`, whose use of validation studies it shares."""
    planner, changes, labeller = model.planner, model.change_planner, model.task.labeller
    assert planner is not None and changes is not None and labeller is not None
    cases = _linked((Case(one.study, one.examples) for one in data.samples), _MOST_TRAINING)
    trained = len(cases)
    if "validation" not in splits:
        cases += _linked(data.dataset.cases("validation"), _MOST_VALIDATION)
    parts = []
    for batch in batched(data.dist.shard(cases)):
        images = model.image_features.of_studies(data.dataset, [case.study for case in batch])
        before = model.standardiser(images.earlier) if images.earlier else None
        read = planning.planner_features(planner, model.standardiser(images), before)
        parts.append(
            [one.cpu().numpy() for values, given in read for one in (values.half(), given)]
        )
    parts = data.dist.gather(parts)
    if not data.dist.is_main:  # the others get its weights with the rest of the model's
        return
    now, now_given, then, then_given = (
        torch.from_numpy(np.concatenate(side)) for side in zip(*parts, strict=True)
    )
    pairs = Pairs(
        PairFeatures.of(planner, (now, now_given), (then, then_given)),
        list(map(report_of, cases)),
        earlier_reports(case.study for case in cases),
        patient_folds([case.study.owner for case in cases], model.settings.seed),
        torch.arange(len(cases)) < trained,
    )
    fit_pairs(changes, labeller, pairs)


def _linked(cases: Iterable[Case], most: int) -> list[Case]:
    """At most `most` of the reported studies that have an earlier one, evenly spaced."""
    kept, every = list[Case](), 1
    for at, case in enumerate(one for one in cases if one.study.earlier and report_of(one)):
        if not at % every:
            kept.append(case)
        if len(kept) > most:
            kept, every = kept[::2], 2 * every
    return kept


def fit_pairs(changes: ChangePlanner, labeller: Labeller, pairs: Pairs) -> None:
    stated = [labeller.changes(text) for text in pairs.texts]
    numbers = {change: at for at, change in enumerate(planning.CHANGES)}
    truth = torch.tensor(
        [[numbers[one[name]] if name in one else -1 for name in changes.findings] for one in stated]
    )
    named = [labeller.present(text or "") for text in (*pairs.texts, *pairs.reports)]
    present = torch.tensor([[name in one for name in changes.findings] for one in named])
    neither = ~present.unflatten(0, (2, -1)).any(dim=0) & (truth < 0)
    scores = [*_fit_presence(changes, present, pairs), _fit_growth(changes, truth, neither, pairs)]
    evidence = changes.evidence(scores, pairs.reports)
    given = changes.inputs_given(pairs.features.pictured, pairs.reports)
    for inputs, columns in _COLUMNS.items():
        shown = torch.zeros_like(evidence)
        shown[..., columns] = evidence[..., columns]
        has = given & inputs == inputs
        for at, own in enumerate(truth.T):
            # A finding that is still there counts against "resolved", as it would if it is missed.
            gone = torch.where(own == planning.RESOLVED, own, planning.NOT_RESOLVED)
            for classes, labels in ((planning.IF_PRESENT, own), (planning.IF_ABSENT, gone)):
                rows = has & (labels >= classes.start) & (labels < classes.stop)
                if (rows & pairs.final).any():
                    weight, trusted = _fit_classes(
                        shown[rows, at],
                        labels[rows],
                        inputs,
                        classes,
                        pairs.folds[rows],
                        pairs.final[rows],
                    )
                    changes.weight[inputs, at, classes] = weight
                    changes.trusted[inputs, at, classes] = trusted
    # Without the earlier images, any of these would be a guess at how such findings usually go.
    changes.trusted[planning.REPORT, :, planning.WORSE : planning.RESOLVED] = 0
    changes.trusted[..., planning.NOT_RESOLVED] = 0


def _fit_presence(changes: ChangePlanner, present: Tensor, pairs: Pairs) -> Sequence[Tensor]:
    """Held-out scores for each finding's presence, today and before."""
    features, texts = pairs.features, [*pairs.texts, *pairs.reports]
    images = torch.cat([features.today, features.before])
    known = torch.tensor([bool(text) for text in texts]) & images.any(dim=1)
    folds, final = pairs.folds.repeat(2), pairs.final.repeat(2)
    scores, weights = _ridge(images, present.float(), known, folds, final)
    changes.presence.copy_(weights)
    return scores.chunk(2)


def _fit_growth(changes: ChangePlanner, truth: Tensor, neither: Tensor, pairs: Pairs) -> Tensor:
    """Held-out scores from the two studies' difference: high if worse, and low if better.

    Pairs in which `neither` study has the finding show what differs between any two exposures.
    """
    features, scores = pairs.features, torch.zeros(truth.shape)
    for at, own in enumerate(truth.T):
        known = features.pictured & (own >= planning.WORSE) & (own <= planning.UNCHANGED)
        if (known & pairs.final).any():
            without = features.pictured & neither[:, at]
            known |= without & (without.cumsum(dim=0) <= _MOST_WITHOUT)
            growth = (own == planning.WORSE).float() - (own == planning.BETTER).float()
            held_out, weights = _ridge(
                features.difference, growth[:, None], known, pairs.folds, pairs.final
            )
            scores[:, at], changes.growth[at] = held_out[:, 0], weights[0]
    return scores


def _ridge(
    features: Tensor, targets: Tensor, known: Tensor, folds: Tensor, final: Tensor
) -> tuple[Tensor, Tensor]:
    """Standardised scores for all rows, none from its own target, and the weights for new rows."""
    own = features[known]
    kernel = own @ own.T
    length = kernel.diagonal().mean().clamp(min=1e-6)
    fit = cross_validated_ridge(kernel / length, targets[known], folds[known], final[known])
    weights = fit.dual_coef.T @ own / length
    scores = features @ weights.T
    scores[known] = fit.held_out
    spread = fit.held_out.std(dim=0, correction=0).clamp(min=1e-3)
    return scores / spread, weights / spread[:, None]


def _fit_classes(
    evidence: Tensor, labels: Tensor, inputs: int, classes: slice, folds: Tensor, final: Tensor
) -> tuple[Tensor, Tensor]:
    """A softmax's weights, and for each class whether held-out patients bear it out."""
    numbers = range(classes.start, classes.stop)
    targets = labels[:, None] == torch.tensor(numbers)
    logits = torch.zeros(len(labels), planning.NOT_RESOLVED + 1)
    for fold in folds.unique():
        out = folds == fold
        logits[out, classes] = evidence[out] @ _softmax_weights(evidence[~out], targets[~out]).T
    logits = planning.possible(logits, evidence, torch.tensor([inputs]))
    chosen = logits[:, classes].argmax(dim=1) + classes.start
    trusted = [_is_borne_out(number, chosen, labels) for number in numbers]
    return _softmax_weights(evidence[final], targets[final]), torch.tensor(trusted)


def _is_borne_out(change: int, chosen: Tensor, labels: Tensor) -> bool:
    """Whether it is usually right where it is chosen, and more often than it occurs."""
    said, right = (
        int((chosen == change).sum()),
        int(((chosen == change) & (labels == change)).sum()),
    )
    # "Unchanged" must take more than seeing that the finding was there before.
    rivals = labels if change == planning.NEW else labels[labels != planning.NEW]
    if not right or right < _PRECISION * said:
        return False
    return bool(binom.sf(right - 1, said, float((rivals == change).float().mean())) < 0.05)


def _softmax_weights(evidence: Tensor, targets: Tensor) -> Tensor:
    """Multinomial logistic regression: (classes, columns)."""
    inputs, truth = evidence.double().numpy(), targets.double().numpy()
    shape = truth.shape[1], inputs.shape[1]

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logs = log_softmax(inputs @ flat.reshape(shape).T, axis=1)
        gradient = ((np.exp(logs) - truth).T @ inputs).ravel() + _PENALTY * flat
        return float(_PENALTY * flat @ flat / 2 - (truth * logs).sum()), gradient

    fitted = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
    return torch.from_numpy(fitted.x.reshape(shape)).float()
