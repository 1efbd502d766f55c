"""Multiple-instance learning of the slice scorer from study-level answers, cross-validated.

A study is a bag of spots, and has an answer if one of them shows it. Fitting starts from the
one spot whose likeness best tells the bags apart. Then, as in MI-SVM (Andrews et al. 2002), it
takes each bag's strongest spots and fits to those in turn: here Fisher's discriminant.
"""

from dataclasses import dataclass

import torch
from scipy.stats import mannwhitneyu
from torch import Tensor
from torch.nn.functional import normalize

from repsnet.models.batch import Sample, TrainData
from repsnet.models.interface import Model
from repsnet.models.ridge import FOLDS, patient_folds, platt_scaling
from repsnet.models.series_scanner import SeriesScanner
from repsnet.models.slice_scorer import SliceScorer

_VALUES = 2**27  # in all bags together, which bounds the memory at 512 MiB
_FEWEST_KEPT, _MOST_KEPT = 128, 512  # of a bag's spots: the oddest
_FEWEST = 3  # bags with an answer, and without it
_SEEDING_BAGS, _JUDGING_BAGS, _SEEDS = 24, 96, 16  # the last, from each of the first
_ROUNDS, _STRONGEST, _PENALTY = 4, 3, 1.0  # the second: spots taken from each bag in a round
_BY_LUCK = 0.01
_MOSTLY_SERIES = 0.9  # of the training studies


@dataclass(frozen=True)
class LinearScores:
    """For whitened spots, (fits, channels) and (fits,): each fold's, and last that of all."""

    weight: Tensor
    bias: Tensor


@torch.no_grad()
def fit_slice_scorer(model: Model, data: TrainData) -> None:
    """Every worker calls this. It scans the series, and leaves held-out scorers for training."""
    scorer, scanner = model.slice_scorer, model.image_features.scanner
    assert scorer is not None and scanner is not None
    dataset, dist, seed = data.dataset, data.dist, model.settings.seed
    whitened = SliceScorer(scorer.answers, model.vision.channels)
    whitened.whitening.copy_(dist.gather([scanner.whitening(dataset)] if dist.is_main else [])[0])
    scanner.score_with(whitened)
    studies = (case.study for case in dataset.cases("train", "validation"))
    missing = dist.gather(scanner.unscanned(studies) if dist.is_main else [])
    scanner.scan(dataset, dist.shard(missing))
    dist.barrier()
    [(folds, fitted)] = dist.gather([_fit(scanner, data, seed)] if dist.is_main else [])
    scorer.load_state_dict(fitted[-1].state_dict())
    scanner.score_with(fitted[-1], {owner: fitted[fold] for owner, fold in folds.items()})


def _fit(
    scanner: SeriesScanner, data: TrainData, seed: int
) -> tuple[dict[str, int], list[SliceScorer]]:
    """Each patient's fold, and a scorer fitted without each fold, then one fitted to all."""
    start = scanner.scorer
    answers, channels = start.answers, start.weight.shape[1]

    def read(sample: Sample) -> Tensor:
        return scanner.spots(data.dataset, sample.study).flatten(0, 1)

    numbers = [number for number, one in enumerate(data.samples) if one.study.series]
    step = 1 + len(numbers) * _FEWEST_KEPT * channels // _VALUES
    samples = [data.samples[number] for number in numbers[::step]]
    owners = [one.study.owner for one in samples]
    folds = patient_folds(owners, seed)

    fitted = [SliceScorer(answers, channels) for _ in range(FOLDS + 1)]
    for scorer in fitted:
        scorer.whitening = start.whitening
        # With so few, no other head learns to read still images, which are then likely slices.
        scorer.scores_stills.fill_(len(numbers) >= _MOSTLY_SERIES * len(data.samples))
    kept = min(_MOST_KEPT, _VALUES // (len(samples) * channels))
    bags = torch.empty(len(samples), kept, channels)
    for bag, sample in zip(bags, samples, strict=True):
        bag.copy_(_oddest(start.whitened(read(sample)), kept))

    given = torch.tensor([[one.findings.get(field, -1) for field, _ in answers] for one in samples])
    known, present = given >= 0, given == torch.tensor([label for _, label in answers])
    for column in range(len(answers)):
        rows = known[:, column]
        own = bags if rows.all() else bags[rows]
        if found := fit_bags(own, present[rows, column], folds[rows]):
            for scorer, weight, bias in zip(fitted, found.weight, found.bias, strict=True):
                scorer.weight[column], scorer.bias[column] = start.whitening[1:] @ weight, bias
    # Calibrated on all of a study's spots, as a new study's are scored.
    held_out = torch.stack(
        [
            fitted[fold].evidence(read(one)[:, :-2]).amax(dim=0)
            for one, fold in zip(samples, folds.tolist(), strict=True)
        ]
    )
    for column, rows in enumerate(known.T):
        slope, shift, prior = _calibration(held_out[rows, column], present[rows, column])
        for scorer in fitted:
            scorer.weight[column] *= slope
            scorer.bias[column] = scorer.bias[column] * slope + shift
            scorer.prior[column] = prior
    return dict(zip(owners, folds.tolist(), strict=True)), fitted


def _oddest(spots: Tensor, count: int) -> Tensor:
    """Oddest first. A short series repeats its own, which changes no maximum."""
    order = spots.norm(dim=1).argsort(descending=True, stable=True)
    return spots[order[torch.arange(count) % len(order)]]


def fit_bags(bags: Tensor, present: Tensor, folds: Tensor) -> LinearScores | None:
    """`bags` are (studies, spots, channels), whitened and oddest first. None for too few."""
    if min(int(present.sum()), int((~present).sum())) < _FEWEST:
        return None
    used = torch.stack([*(folds != fold for fold in range(FOLDS)), torch.ones_like(present)])
    if not ((used & present).any(dim=1) & (used & ~present).any(dim=1)).all():
        return None
    weights, studies = _seeds(bags, present, used), torch.arange(len(bags))
    negatives: list[list[Tensor]] = [[] for _ in used]  # every round's, or they would come back
    for _ in range(_ROUNDS):
        strongest = (bags @ weights.T).topk(_STRONGEST, dim=1).indices
        for fit, rows in enumerate(used):
            own = bags[studies[:, None], strongest[..., fit]]
            negatives[fit].append(own[rows & ~present].flatten(0, 1))
            weights[fit] = _discriminant(
                own[rows & present].flatten(0, 1), torch.cat(negatives[fit])
            )
    # Every fit scores its bags 0 without the answer and 1 with it, so one calibration serves all.
    scores = (bags @ weights.T).amax(dim=1).T
    low, high = (_mean(scores, used & side) for side in (~present, present))
    scale = (high - low).clamp(min=1e-6)
    return LinearScores(weights / scale[:, None], -low / scale)


def _seeds(bags: Tensor, present: Tensor, used: Tensor) -> Tensor:
    """For each fit, the spot of one of its bags that best separates its other bags."""
    having, lacking = (side.nonzero()[:_JUDGING_BAGS, 0] for side in (present, ~present))
    judges, sources = torch.cat([having, lacking]), having[:_SEEDING_BAGS].repeat_interleave(_SEEDS)
    seeds = normalize(bags[having[:_SEEDING_BAGS], :_SEEDS].flatten(0, 1), dim=1)
    likeness = torch.stack([(normalize(bags[at], dim=1) @ seeds.T).amax(dim=0) for at in judges]).T
    best = []
    for rows in used:
        counted = rows[judges] & (judges != sources[:, None])
        high, low = (_mean(likeness, counted & side[judges]) for side in (present, ~present))
        best.append((high - low).masked_fill(~rows[sources], -torch.inf).argmax())
    return seeds[torch.stack(best)]


def _discriminant(positives: Tensor, negatives: Tensor) -> Tensor:
    """Fisher's, shrunk towards the covariance of all spots, which is the identity."""
    scatter = positives.T.cov(correction=0) + negatives.T.cov(correction=0)
    scatter.diagonal().add_(_PENALTY)
    gap = (positives.mean(dim=0) - negatives.mean(dim=0))[:, None]
    return normalize(torch.cholesky_solve(gap, torch.linalg.cholesky(scatter))[:, 0], dim=0)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum(dim=1) / counted.sum(dim=1).clamp(min=1)


def _calibration(scores: Tensor, present: Tensor) -> tuple[float, float, float]:
    """A line from held-out scores to log likelihood ratios, and the prior log-odds.

    It is flat unless the scores beat chance, so that no slice speaks for what was not learned.
    """
    if present.all() or not present.any() or not scores.std() > 0:
        return 0.0, 0.0, 0.0
    if mannwhitneyu(scores[present], scores[~present], alternative="greater").pvalue > _BY_LUCK:
        return 0.0, 0.0, 0.0
    prior, mean, spread = present.float().mean().logit(), scores.mean(), scores.std()
    slope, shift = platt_scaling(((scores - mean) / spread)[:, None], present)
    return float(slope / spread), float(shift - slope * mean / spread - prior), float(prior)
