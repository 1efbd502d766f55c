import numpy as np
import pytest
import torch

from repsnet.models.fit_slice_scorer import _calibration, fit_bags
from repsnet.models.image_tokens import ImageRole
from repsnet.models.key_slices import Selection, SlicePool
from repsnet.models.slice_scorer import SliceScorer, fit_whitening

NODULE, EFFUSION = (0, 1), (1, 1)


def pooled(colours, stills=0):
    """Red speaks for a nodule and green for an effusion. Also the largest state on the way."""
    scorer = SliceScorer([NODULE, EFFUSION], 3)
    scorer.whitening[1:], scorer.weight[:], scorer.bias[:] = torch.eye(3), torch.eye(3)[:2] / 20, -1
    roles = [ImageRole(None, at) for at in range(stills)]
    roles += [ImageRole(0, at, "space") for at in range(len(colours))]
    squares = [np.full((64, 64, 3), one, np.uint8) for one in [*[0] * stills, *colours]]

    def encode(squares):
        return torch.tensor(np.stack(squares)[:, 0, :2]).float()

    pool, largest = SlicePool(Selection(roles, scorer), encode), 0
    for start in range(0, len(squares), 50):
        pool.add(squares[start : start + 50])
        largest = max(largest, len(pool.to_bytes()))
    return pool.result()[1], largest


def keys(layout):
    return [role.index for role in layout.roles if role.key]


def test_an_extensive_finding_does_not_crowd_out_a_faint_one_on_three_slices():
    colours = np.zeros((200, 3))
    colours[100:, 1], colours[41:44, 0] = np.arange(150, 250), (30, 40, 35)
    layout, _ = pooled(colours, stills=2)
    assert 42 in keys(layout) and 199 in keys(layout) and len(layout.roles) <= 16
    assert [one.index for one in layout.key_slices[NODULE]] == [42, 43, 41]
    assert [role.series for role in layout.roles[:3]] == [None, None, 0]


def test_where_no_answer_shows_the_oddest_slices_are_seen_beside_an_even_sample():
    colours = np.zeros((200, 3))
    colours[7, 2] = 99
    layout, _ = pooled(colours)
    assert keys(layout) == [7] and not layout.key_slices
    assert [role.index for role in layout.roles if not role.key] == [*range(12, 200, 25)]


def test_a_pool_holds_no_more_pixels_for_ten_times_the_slices():
    random = np.random.default_rng(0)
    square, each = 64 * 64 * 3, 4 * (2 * 3 + 1)
    for length in (200, 2000):
        _, largest = pooled(random.integers(256, size=(length, 3)))
        assert largest < 27 * square + length * each


def test_whitening_in_batches_gives_spots_of_unit_variance():
    torch.manual_seed(0)
    tokens = 1000 + torch.randn(400, 17, 4) @ (torch.eye(4) + 0.2)
    scorer = SliceScorer([], 4)
    scorer.whitening = fit_whitening(tokens.split(7))
    whitened = scorer.whitened(scorer.oddest(tokens)).flatten(0, 1)
    torch.testing.assert_close(whitened.T.cov(), torch.eye(4), atol=0.3, rtol=0)


@pytest.mark.parametrize("shows", [True, False])
def test_only_an_answer_that_some_spots_show_gets_evidence(shows):
    torch.manual_seed(0)
    bags, present, folds = torch.randn(80, 64, 32), torch.arange(80) % 2 == 0, torch.arange(80) % 5
    bags[:, 0, 1] += 12  # odder than the finding, and in every study
    bags[present, 5:8, 0] += 6 * shows
    fit = fit_bags(bags, present, folds)
    held_out = (bags @ fit.weight[folds, :, None]).amax(dim=(1, 2)) + fit.bias[folds]
    slope, shift, _ = _calibration(held_out, present)
    assert torch.equal(held_out * slope + shift > 0, present & shows)
