"""Cross-validated kernel ridge regression, and Platt scaling of its scores."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

FOLDS = 5

_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # for a kernel whose diagonal averages 1
_NEWTON_STEPS = 15


@dataclass(frozen=True)
class RidgeFit:
    held_out: Tensor  # (rows, targets): each row's scores from the other folds, less their mean
    dual_coef: Tensor  # (rows, targets); 0 for rows that the final fit may not use
    mean: Tensor  # (targets,)


def patient_folds(owners: Sequence[str], seed: int) -> Tensor:
    """Each row's fold. A patient's rows share one."""
    patients = sorted(set(owners))
    random.Random(seed).shuffle(patients)
    fold = {patient: at % FOLDS for at, patient in enumerate(patients)}
    return torch.tensor([fold[owner] for owner in owners])


def cross_validated_ridge(
    kernel: Tensor, targets: Tensor, folds: Tensor, final: Tensor
) -> RidgeFit:
    """One penalty for all targets, by squared error. The last fit uses only the `final` rows."""
    held = [out for fold in folds.unique() if not (out := folds == fold).all()]
    best, best_error = (_PENALTIES[0], torch.zeros_like(targets)), torch.inf
    for penalty in _PENALTIES:
        scores = torch.zeros_like(targets)
        for out in held:
            scores[out] = kernel[out][:, ~out] @ _solve(kernel, targets, ~out, penalty)
        error = float((targets - targets.mean(dim=0) - scores).square().sum())
        if error >= best_error:
            break
        best, best_error = (penalty, scores), error
    dual_coef = torch.zeros_like(targets)
    dual_coef[final] = _solve(kernel, targets, final, best[0])
    return RidgeFit(best[1], dual_coef, targets[final].mean(dim=0))


def _solve(kernel: Tensor, targets: Tensor, rows: Tensor, penalty: float) -> Tensor:
    system = kernel[rows][:, rows]
    system.diagonal().add_(penalty)
    centred = targets[rows] - targets[rows].mean(dim=0)
    return torch.cholesky_solve(centred, torch.linalg.cholesky(system))


def platt_scaling(scores: Tensor, present: Tensor) -> Tensor:
    """Logistic regression on a few standardised scores: their weights, and then the bias."""
    inputs = torch.nn.functional.pad(scores.double(), (0, 1), value=1.0)
    doubt = 0.5 / (len(present) + 1)  # keeps the bias finite for a finding that never occurs
    targets = present.double() * (1 - 2 * doubt) + doubt
    penalty = torch.diag(inputs.new_tensor([*[1.0] * scores.shape[1], 1e-6]))
    weights = inputs.new_zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = (inputs @ weights).sigmoid()
        hessian = (inputs.T * (chance * (1 - chance))) @ inputs + penalty
        weights -= torch.linalg.solve(hessian, inputs.T @ (chance - targets) + penalty @ weights)
    return weights.float()
