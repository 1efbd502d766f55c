"""Clinical accuracy: F1 of the findings. No Finding is left out: it rewards a normal report."""

import math
from collections.abc import Sequence, Set

import numpy as np
from pydantic import BaseModel

from repsnet.findings.vocabulary import FindingsVocabulary
from repsnet.metrics.statistic import Floats, Statistic, mean, ratio

FindingSets = Sequence[Set[str]]  # the findings that each text states


class FindingScore(BaseModel):
    finding: str
    core: bool = True  # whether micro and macro F1 count it
    support: int  # references that have it
    found: int  # true positives
    invented: int  # false positives
    precision: float | None
    recall: float | None
    f1: float | None


def _counts(predicted: FindingSets, actual: FindingSets, names: Sequence[str]) -> Floats:
    """(rows, 3 * findings): true positives, then predicted, then actual."""
    ours, theirs = (
        np.array([[name in row for name in names] for row in side], dtype=np.float64).reshape(
            -1, len(names)
        )
        for side in (predicted, actual)
    )
    return np.concatenate([ours * theirs, ours, theirs], axis=1)


def _micro(totals: Floats) -> Floats:
    tp, predicted, actual = (part.sum(axis=-1) for part in np.split(totals, 3, axis=-1))
    return ratio(2 * tp, predicted + actual)


def _macro(totals: Floats) -> Floats:
    """The mean over findings with support. Other false positives cost only micro F1."""
    tp, predicted, actual = np.split(totals, 3, axis=-1)
    scores = 2 * tp / np.maximum(1, predicted + actual)
    return ratio(scores.sum(axis=-1), (actual > 0).sum(axis=-1))


def f1_groups(vocabulary: FindingsVocabulary) -> dict[str, tuple[str, ...]]:
    """The findings that each micro F1 counts, by the last word of its name."""
    groups = {"micro": vocabulary.core, "five": vocabulary.group("five"), "all": vocabulary.names}
    return {name: findings for name, findings in groups.items() if findings}


def findings_statistics(
    predicted: FindingSets, actual: FindingSets, vocabulary: FindingsVocabulary
) -> dict[str, Statistic]:
    rows = {name: _counts(predicted, actual, one) for name, one in f1_groups(vocabulary).items()}
    return {
        "findings_f1_micro": Statistic(rows["micro"], _micro),
        "findings_f1_macro": Statistic(rows.pop("micro"), _macro),
        **{f"findings_f1_{name}": Statistic(one, _micro) for name, one in rows.items()},
    }


def error_statistics(predicted: FindingSets, actual: FindingSets) -> dict[str, Statistic]:
    """Error rates over every finding. Lower is better."""
    pairs = list(zip(predicted, actual, strict=True))
    fn_rates = [len(theirs - ours) / max(1, len(theirs)) for ours, theirs in pairs]
    fp = [len(ours - theirs) for ours, theirs in pairs]
    return {
        "abnormal_as_normal": mean([not one for one in predicted], list(map(bool, actual))),
        "findings_missed": mean(fn_rates, list(map(len, actual))),
        "findings_invented": mean(fp, bounds=(0, math.inf)),
    }


def per_finding(
    predicted: FindingSets, actual: FindingSets, vocabulary: FindingsVocabulary
) -> list[FindingScore]:
    names = vocabulary.names
    totals = _counts(predicted, actual, names).sum(axis=0).astype(int).reshape(3, -1).T.tolist()
    return [
        FindingScore(
            finding=finding,
            core=finding in vocabulary.core,
            support=support,
            found=tp,
            invented=positives - tp,
            precision=tp / positives if positives else None,
            recall=tp / support if support else None,
            f1=2 * tp / (positives + support) if support else None,
        )
        for finding, (tp, positives, support) in zip(names, totals, strict=True)
    ]
