"""How often the verdicts are wrong, on simulated systems. With `-s` it prints the rates."""

from itertools import product

import numpy as np
import pytest
from scipy.special import ndtri

from repsnet.comparison.results import System
from repsnet.comparison.scoring import Arm
from repsnet.comparison.significance import effects
from repsnet.metrics.jackknife import LEVEL, Jackknife, RunScore, average, difference
from repsnet.metrics.statistic import mean

COMPARISONS = 1000
PATIENTS, QUESTIONS, ACCURACY = 200, 450, 0.65
# Shares of the variance of a question's difficulty. Two seeds then disagree on a sixth of the rows.
PATIENT, QUESTION, RUN_BY_PATIENT, RUN_BY_QUESTION = 0.44, 0.44, 0.06, 0.06

OWNERS = np.r_[np.arange(PATIENTS), np.arange(QUESTIONS - PATIENTS) % 100]
JACKKNIFE = Jackknife(list(map(str, OWNERS)))


def simulated(random, *, grid=(2,), seeds=3, luck=0.01, effect=0.0, taste=0.0):
    """A grid of systems on new patients. The first choice's second value adds `effect`.

    `luck` is the spread of the seeds' true accuracy. `taste` is the share of the variance by which
    a value suits some patients and not others, with no gain on the whole.
    """

    def draw(by_patient, by_question=0.0):
        patients = random.normal(0, by_patient**0.5, PATIENTS)[OWNERS]
        return patients + random.normal(0, by_question**0.5, QUESTIONS)

    shared, tastes = draw(PATIENT - taste, QUESTION), [draw(taste) for _ in range(grid[0])]
    arms = []
    for point in product(*map(range, grid)):
        runs = {}
        for seed in range(seeds):
            accuracy = ACCURACY + effect * (point[0] == 1) + random.normal(0, luck)
            difficulty = shared + tastes[point[0]] + draw(RUN_BY_PATIENT, RUN_BY_QUESTION)
            runs[seed] = JACKKNIFE.score(mean(difficulty < ndtri(accuracy)))
        system = System.model_construct(choices={str(k): str(v) for k, v in enumerate(point)})
        arms.append(Arm(system, {}, {("test", "accuracy"): runs}))
    return arms


def rate(is_found, **world):
    random = np.random.default_rng(0)
    found = sum(is_found(simulated(random, **world)) for _ in range(COMPARISONS)) / COMPARISONS
    print(f"\n{is_found.__name__} {world}: {found:.1%}")
    return found


def any_pair_differs(arms):
    diffs = (diff for effect in effects(arms, "accuracy") for diff in effect.gaps)
    return any(diff.verdict in ("better", "worse") for diff in diffs)


def the_planted_pair_differs(arms):
    return effects(arms, "accuracy")[0].gaps[0].verdict == "better"


def differs_if_seeds_are_ignored(arms):
    means = (average([arm.runs["test", "accuracy"]]) for arm in arms)
    fixed = (
        average([{0: RunScore(one.value, one.influence, one.sums, one.bounds)}]) for one in means
    )
    return difference(*fixed).p_value < LEVEL


def test_systems_that_differ_only_by_seed_are_rarely_called_different():
    assert rate(any_pair_differs) <= 0.07


def test_a_planted_gain_of_seven_points_is_usually_found():
    assert rate(the_planted_pair_differs, effect=0.07) >= 0.8


@pytest.mark.long
def test_smaller_gains_are_found_less_often():
    rates = [rate(the_planted_pair_differs, effect=effect) for effect in (0.02, 0.04, 0.06)]
    assert rates == sorted(set(rates))


@pytest.mark.slow
def test_wild_seeds_fool_a_test_over_patients_alone_but_not_this_one():
    assert rate(differs_if_seeds_are_ignored, luck=0.03) > 0.2
    assert rate(any_pair_differs, luck=0.03) <= 0.07


@pytest.mark.long
@pytest.mark.parametrize(
    "world",
    [
        {"luck": 0},
        {"seeds": 2, "luck": 0.03},
        {"taste": 0.2},
        {"grid": (5,), "luck": 0.03},
        {"grid": (5, 5)},
    ],
    ids=str,
)
def test_false_findings_stay_rare_in_other_studies(world):
    assert rate(any_pair_differs, **world) <= 0.07


@pytest.mark.long
@pytest.mark.parametrize(
    "world",
    [
        {"seeds": 5, "effect": 0.04},
        {"grid": (5,), "effect": 0.09},
        {"grid": (5, 5), "effect": 0.05},
    ],
    ids=str,
)
def test_gains_are_found_in_other_studies(world):
    assert rate(the_planted_pair_differs, **world) >= 0.8
