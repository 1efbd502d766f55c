import shutil

import pytest
import torch
from safetensors.torch import load_file

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.errors import RepsNetError
from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.metadata import open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.predictor import Predictor
from repsnet.training import recipe
from repsnet.training.run import train_local


def weights(run):
    return load_file(open_model(run)[0].file_uri("model.safetensors"))


def scripted(monkeypatch, accuracies):
    """Have validation return these scores, and note the weights that each was given for."""
    scores, seen = iter(accuracies), []

    def validate(self):
        seen.append(self._model.norm.weight.detach().clone())
        return {"accuracy": next(scores)}

    monkeypatch.setattr(recipe.Validation, "__call__", validate)
    return seen


def test_a_finished_run_is_kept_and_other_settings_or_data_are_refused_by_name(
    debug_run, debug_settings, tmp_path
):
    shutil.copytree(debug_run, tmp_path / "run")
    before = open_model(debug_run)[0].fingerprint
    result = train_local(debug_settings())
    assert (result.fingerprint, result.model) == (before, str(tmp_path / "run" / "model"))
    with pytest.raises(RepsNetError, match=r"train\.epochs was 2, now 1"):
        train_local(debug_settings("train.epochs=1"))
    ingest(str(write_phantoms(tmp_path / "more", 10, seed=5, size=64)), str(tmp_path / "other"))
    with pytest.raises(RepsNetError, match="data was"):
        train_local(debug_settings(f"data={tmp_path / 'other'}"))
    assert train_local(debug_settings("train.epochs=1"), overwrite=True).fingerprint != before


def test_a_diverged_overwrite_names_its_cause_and_leaves_the_old_model(
    debug_run, debug_settings, tmp_path
):
    shutil.copytree(debug_run, tmp_path / "run")
    with pytest.raises(RepsNetError, match=r"epoch 1, step \d.* loss is (nan|inf).*learning_rate"):
        train_local(debug_settings("train.learning_rate=1e30", "train.clip=null"), overwrite=True)
    assert Predictor.load(tmp_path / "run").fingerprint == open_model(debug_run)[0].fingerprint


@pytest.mark.slow
def test_training_stops_early_and_keeps_the_best_epoch(debug_settings, monkeypatch):
    seen = scripted(monkeypatch, [0.2, 0.6, 0.6, 0.5, 0.9])
    result = train_local(debug_settings("train.epochs=5", "train.patience=2"))
    assert (result.epochs, result.best_epoch, result.validation) == (4, 2, {"accuracy": 0.6})
    assert torch.equal(weights(result.run)["norm.weight"], seen[1])
    assert not torch.equal(seen[1], seen[3])


@pytest.mark.slow
def test_a_refit_learns_validation_too_but_never_indexes_it(debug_settings, monkeypatch):
    scripted(monkeypatch, [0.2, 0.6, 0.5])
    recorded, record = [], recipe.fit_reference_stats
    monkeypatch.setattr(
        recipe, "fit_reference_stats", lambda *parts: recorded.append(record(*parts)) or recorded[0]
    )
    settings = debug_settings("train.epochs=3", "train.refit=true")
    model, data = Predictor.load(train_local(settings).run), Dataset(settings.data)
    assert [epoch.stage for epoch in model.card.history] == ["select"] * 3 + ["refit"] * 2
    rows = [row for case in data.cases("train", "validation") for row in case.examples]
    assert sum(model.card.task.answer_counts.values()) == sum(r.kind == "closed" for r in rows)
    indexed = {entry.example_id for entry in model.index.entries}
    assert indexed == {row.id for row in rows if row.split == "train"}
    # The refitted model knows the validation answers, so it is the selected one that was judged.
    [selected] = recorded
    stored = ReferenceStats.load(open_model(model.uri)[0], model.card.task)
    assert stored.outcomes.chance.tolist() == selected.outcomes.chance.tolist()
    assert stored.images.points.tolist() != selected.images.points.tolist()


@pytest.mark.parametrize(("after", "best"), [(0.9, 3), (0.1, 2)])
@pytest.mark.slow
def test_self_critical_training_is_kept_only_if_it_helps(debug_settings, monkeypatch, after, best):
    scripted(monkeypatch, [0.2, 0.5, after])
    result = train_local(debug_settings("train.scst.epochs=1", "decoding.max_tokens=8"))
    assert (result.epochs, result.best_epoch) == (3, best)
    assert "scst" in open_model(result.run)[1].history[2].losses


def test_the_saved_model_scores_what_the_trained_one_did(debug_run, phantom_dataset, tmp_path):
    trained = open_model(debug_run)[1].validation
    reloaded = evaluate(debug_run, phantom_dataset, split="validation", output=tmp_path / "scores")
    for name in ("accuracy", "bleu_1", "rouge_l", "cider"):
        assert reloaded.metrics[name] == pytest.approx(trained[name])


def test_training_repeats_the_audit_and_counts_what_it_cuts(debug_settings, capsys):
    overrides = ("train.epochs=1", "text.max_answer_tokens=6", "text.min_answer_count=10")
    settings = debug_settings(*overrides)
    result = train_local(settings)
    audit, printed = Dataset(settings.data).warnings, capsys.readouterr().err
    assert audit and result.warnings[: len(audit)] == audit
    assert all(warning in printed for warning in result.warnings)
    assert "training texts are longer than" in printed and "leaves out" in printed
    assert min(open_model(result.run)[1].task.answer_counts.values()) >= 10


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data=null", "Add data=DATASET"),
        ("data=/no/such/dataset", "no such dataset"),
        ("model.decoder.backbone=null", "has no decoder"),
        ("model.vision.backbone=random:alexnet", "random:vit"),
        ("warm_start=/no/such/model", "no such model"),
    ],
)
@pytest.mark.slow
def test_a_run_that_cannot_work_fails_before_it_claims_its_folder(
    debug_settings, override, message
):
    with pytest.raises(RepsNetError, match=message):
        train_local(debug_settings(override))
    assert train_local(debug_settings("train.epochs=1")).epochs == 1


@pytest.mark.slow
def test_a_run_works_with_its_output_on_s3(debug_settings, bucket):
    result = train_local(debug_settings(f"output={bucket}/run", "train.checkpoint_seconds=0"))
    assert Predictor.load(f"{bucket}/run").fingerprint == result.fingerprint
