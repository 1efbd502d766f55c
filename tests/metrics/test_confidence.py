import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.metrics.confidence import (
    auroc,
    calibration_error,
    coverage,
    leave_one_out_auroc,
    reliability,
)

CONFIDENCES = [0.25] * 4 + [1.0] * 4
CORRECT = [True, False, False, False, True, True, True, False]


def test_calibration_error_weighs_each_bins_gap_by_its_rows():
    assert calibration_error(CONFIDENCES, CORRECT).value() == pytest.approx(0.125)
    bins = [
        (one.examples, one.confidence, one.accuracy) for one in reliability(CONFIDENCES, CORRECT)
    ]
    assert bins == [(4, 0.25, 0.25), (4, 1.0, 0.75)]


def test_coverage_never_splits_rows_of_equal_confidence():
    points = [(one.threshold, one.coverage, one.accuracy) for one in coverage(CONFIDENCES, CORRECT)]
    assert points == [(1.0, 0.5, 0.75), (0.25, 1.0, 0.5)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3)), min_size=1))
def test_auroc_is_the_share_of_pairs_in_the_right_order(rows):
    scores, actual, weights = zip(*rows, strict=True)
    drawn = [(score, positive) for score, positive, times in rows for _ in range(times)]
    pairs = [(a > b) + (a == b) / 2 for a, yes in drawn if yes for b, also in drawn if not also]
    expected = np.mean(pairs) if pairs else np.nan
    assert auroc(scores, actual, np.array(weights, float)) == pytest.approx(expected, nan_ok=True)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3)), min_size=1))
def test_auroc_without_an_owner_is_the_share_of_the_other_pairs_in_the_right_order(rows):
    scores, actual, names = zip(*rows, strict=True)
    names, owners = np.unique(names, return_inverse=True)

    def expected(left_out):
        kept = [(score, positive) for score, positive, name in rows if name != left_out]
        pairs = [(a > b) + (a == b) / 2 for a, yes in kept if yes for b, also in kept if not also]
        return np.mean(pairs) if pairs else np.nan

    whole, without = leave_one_out_auroc(scores, actual, owners)
    assert [whole, *without] == pytest.approx(list(map(expected, [None, *names])), nan_ok=True)
