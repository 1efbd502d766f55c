import pytest
import torch

from repsnet.data.dataset import Dataset
from repsnet.metrics.overlap_matrix import overlap_matrix
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.planner import Planner
from repsnet.models.ridge import cross_validated_ridge, platt_scaling
from repsnet.models.task import PlannerLayout
from repsnet.training.labels import learn_task


def test_held_out_scores_owe_nothing_to_their_own_fold_and_the_fit_nothing_to_validation():
    torch.manual_seed(0)
    features, folds, final = torch.randn(60, 8), torch.arange(60) % 5, torch.arange(60) < 50
    kernel, targets = features @ features.T / 8, features[:, :1] * 100
    changed = targets.clone()
    changed[55] += 1
    first, second = (cross_validated_ridge(kernel, one, folds, final) for one in (targets, changed))
    assert torch.equal(first.held_out[folds == 0], second.held_out[folds == 0])
    assert not torch.equal(first.held_out[folds == 1], second.held_out[folds == 1])
    assert torch.equal(first.dual_coef, second.dual_coef)
    assert torch.corrcoef(torch.cat([first.held_out, targets], dim=1).T)[0, 1] > 0.9


def test_platt_scaling_recovers_the_odds_that_drew_the_labels():
    torch.manual_seed(0)
    scores = torch.randn(5000, 1)
    present = torch.rand(5000) < (1.5 * scores[:, 0] - 2).sigmoid()
    assert platt_scaling(scores, present).tolist() == pytest.approx([1.5, -2], abs=0.15)
    assert platt_scaling(scores, torch.zeros(5000)).isfinite().all()


def test_views_are_kept_apart_in_any_order_and_one_may_be_missing(debug_settings):
    layout = PlannerLayout(views=["frontal", "lateral"], attributes=[])
    planner = Planner(learn_task([], debug_settings()).replaced(planner=layout), channels=2)
    planner.view_weight[:, 0] = torch.tensor([1.0, -1.0])

    def features(*levels):
        level = torch.tensor([levels]).float()[..., None]
        seen = NormalisedFeatures(
            level[..., None].expand(-1, -1, 9, 2), level.expand(-1, -1, 4), level[..., 0] != 0
        )
        values, given = planner.features(seen, [None])
        return values[0, [0, 20]].tolist(), given[0, [0, 20]].tolist()

    assert features(2, -5) == features(-5, 2) == features(1, -5, 3, 0) == ([2, -5], [True, True])
    assert features(-5) == ([0, -5], [False, True])


def test_a_blind_planner_detects_nothing(components):
    own = components("model.findings.derive=true", "model.findings.probe=true", "model.blind=true")
    studies = Dataset(own.model.settings.data).count("train")
    assert len(own.planned.chance) > studies * len(own.model.task.planned)
    assert not own.model.planner.weight.any()


def test_a_text_overlaps_most_with_itself():
    texts = ["The lungs are clear today.", "No pleural effusion is seen.", "The lungs are large."]
    for matrix in overlap_matrix(texts[:2], texts):
        assert matrix.diagonal().tolist() == pytest.approx([1, 1])
        assert 0 < matrix[2, 0] < 1 and matrix[2, 1] < matrix[2, 0]
