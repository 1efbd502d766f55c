import numpy as np
import pytest
from scipy import stats

from repsnet.metrics.jackknife import Jackknife, average, difference, holm, interval, vs_control
from repsnet.metrics.statistic import mean


def system(*runs, owners=None):
    jackknife = Jackknife(list(map(str, range(len(runs[0])) if owners is None else owners)))
    return {seed: jackknife.score(mean(run)) for seed, run in enumerate(runs)}


def test_with_one_seed_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).normal([[0.54], [0.5]], 0.1, (2, 40))
    found = difference(average([system(first)]), average([system(second)]))
    expected = stats.ttest_rel(first, second)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_where_only_seeds_vary_it_is_welchs_test():
    ours, theirs = [0.5, 0.6, 0.75], [0.3, 0.32, 0.41]
    first, second = (average([system(*([v] * 50 for v in side))]) for side in (ours, theirs))
    expected = stats.ttest_ind(ours, theirs, equal_var=False)
    assert difference(first, second).p_value == pytest.approx(expected.pvalue)


def test_asking_each_patient_the_same_again_does_not_narrow_the_interval():
    scores = np.random.default_rng(0).random(20)
    repeated = system(np.tile(scores, 5), owners=np.tile(np.arange(20), 5))
    assert interval(average([repeated])) == pytest.approx(interval(average([system(scores)])))


def test_runs_can_beat_a_control_although_another_seed_might_not():
    runs, control = average([system([0.2] * 30, [0.8] * 30)]), average([system([0.1] * 30)])
    assert vs_control(runs, control).p_value < 0.001
    assert difference(runs, control).p_value > 0.3


def test_three_patients_prove_nothing_however_steady_the_gap():
    assert difference(average([system([1] * 3)]), average([system([0] * 3)])).p_value == 0.25


def test_holms_correction_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_interval_of_a_proportion_is_the_textbook_one():
    margin = 1.96 * (0.7 * 0.3 / 400) ** 0.5
    found = interval(system([1] * 280 + [0] * 120)[0])
    assert found == pytest.approx((0.7 - margin, 0.7 + margin), abs=0.001)


def test_intervals_stay_within_what_a_score_can_be():
    high, low = system([1, 1, 0])[0], system([0, 0, 1])[0]
    assert (interval(high), vs_control(high, low).interval) == ((0, 1), (-1, 1))
    edits = Jackknife(["a", "b", "c"]).score(mean([0, 0, 30], bounds=(0, np.inf)))
    assert interval(edits)[0] == 0 and interval(edits)[1] > 30


def test_one_patient_has_no_interval_and_equal_systems_do_not_differ():
    assert interval(system([1, 0], owners="aa")[0]) is None
    assert vs_control(system([1, 0, 1])[0], system([1, 0, 1])[0]).p_value == 1
