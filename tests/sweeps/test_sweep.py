"""Whole sweeps with real training, without Ray."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.data.phantoms import write_phantoms
from repsnet.errors import RepsNetError
from repsnet.evaluation.evaluate import read_evaluation
from repsnet.inference.metadata import open_model
from repsnet.metrics.normalisation import common_scores
from repsnet.sweeps.config import sweep_names

pytestmark = pytest.mark.slow


def weights(model):
    return open_model(model)[0].entry("model.safetensors").sha256


def test_a_failed_trial_is_recorded_with_its_cause_and_the_others_go_on(finished):
    assert [trial.state for trial in finished.trials] == ["complete", "failed"] * 2
    assert "The weights have diverged" in finished.trials[1].cause
    assert any("2 of 4 trials failed" in warning for warning in finished.warnings)
    assert finished.verdicts and finished.recommendation
    assert "stemmed" in Path(finished.report).read_text()
    assert list(Path(finished.trials[0].folder, "tensorboard").iterdir())


def test_compare_reads_a_sweeps_folder_as_the_sweep_itself_did(finished, tmp_path):
    assert repsnet.compare(finished.output, output=tmp_path / "again").verdicts == finished.verdicts


def test_trials_of_different_formatting_are_ranked_on_normalised_references(finished):
    for trial in finished.trials[::2]:
        rows = pq.read_table(read_evaluation(f"{trial.folder}/validation").predictions).to_pylist()
        texts = [(row["text"], row["reference"]) for row in rows if row["kind"] == "open"]
        expected = common_scores(*zip(*texts, strict=True), trial.formatting)
        assert trial.value == pytest.approx(expected["rouge_l"])
    plain = finished.trials[0]
    assert plain.value != pytest.approx(open_model(plain.folder)[1].validation["rouge_l"])
    assert finished.best.value == max(trial.value for trial in finished.trials[::2])


def test_the_exported_model_answers_and_its_settings_train_it_again(
    finished, few_phantoms, tmp_path
):
    best = finished.best
    scores = repsnet.evaluate(best.model, few_phantoms, output=tmp_path / "scores")
    assert scores.metrics == pytest.approx(best.test.metrics)
    again = repsnet.train(best.settings, output=tmp_path / "again", local=True)
    assert weights(again.model) == weights(best.model)


def test_a_finished_sweep_is_left_as_it_is_until_it_is_asked_for_more(finished, again):
    same = again()
    assert [trial.starts for trial in same.trials] == [1] * 4
    assert same.best.model == f"{same.output}/best" != finished.best.model
    retried = again(retry_failed=True)
    assert [trial.retried for trial in retried.trials] == [False, True, False, True, False, False]
    fresh = again("space.train.learning_rate=[]", "space.text.formatting=[lower]", overwrite=True)
    assert [trial.choices for trial in fresh.trials] == [{"text.formatting": "lower"}]
    assert open_model(fresh.best.model)[1].settings.text.formatting == "lower"


def test_other_test_answers_change_nothing_in_a_search(sweep_file, tmp_path):
    table = write_phantoms(tmp_path / "source", 21, size=64)
    repsnet.ingest(table, tmp_path / "true")
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(
            row | {"answer": "other"} if row["split"] == "test" else row for row in rows
        )
    repsnet.ingest(table, tmp_path / "false")
    file = sweep_file(
        {"train.decoder_learning_rate": {"low": 3e-3, "high": 0.1, "log": True}},
        sweep={"search": "tpe", "trials": 3, "random_trials": 2, "prune": True},
        train={"batch_size": 4},
        decoding={"max_tokens": 8, "check": False},  # the check would hide what a decoder learned
    )
    true, false = (
        repsnet.sweep(file, tmp_path / name, tmp_path / f"on-{name}", local=True)
        for name in ("true", "false")
    )
    assert [(t.choices, t.state, t.values) for t in true.trials] == [
        (t.choices, t.state, t.values) for t in false.trials
    ]
    assert len({trial.value for trial in true.trials}) > 1
    assert true.best.number == false.best.number
    assert true.best.test.metrics["accuracy"] > false.best.test.metrics["accuracy"] == 0
    tested = [trial.number for trial in true.trials if Path(trial.folder, "test").exists()]
    assert tested == [true.best.number]


def test_a_pruned_trial_stops_at_once_and_leaves_no_weights(sweep_file, few_phantoms, tmp_path):
    file = sweep_file(
        {"train.decoder_learning_rate": [0.03, 1e-9]},
        sweep={"prune": True, "test": "none", "objective": "cider"},  # noise has some ROUGE-L
        train={"batch_size": 1, "checkpoint_seconds": 0},
        decoding={"max_tokens": 8, "check": False},  # the check would hide what a decoder learned
    )
    result = repsnet.sweep(file, few_phantoms, tmp_path / "sweep", local=True)
    assert [(t.state, t.epochs) for t in result.trials] == [("complete", 2), ("pruned", 1)]
    assert not list(Path(result.trials[1].folder).rglob("*.safetensors"))
    assert not list(tmp_path.glob("sweep/trials/*/test"))


def test_a_crash_in_every_trial_ends_the_command_with_an_error(
    sweep_file, few_phantoms, tmp_path, monkeypatch, capsys
):
    def crash(*arguments):
        raise MemoryError("no room")

    monkeypatch.setattr("repsnet.training.run.train_model", crash)
    places = [f"data={few_phantoms}", f"output={tmp_path / 'sweep'}"]
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", sweep_file({"model.width": [8, 16]}), *places, "--local"])
    assert "2 with: MemoryError: no room" in capsys.readouterr().err
    assert "in crash" in (tmp_path / "sweep/trials/0001/error.txt").read_text()


def test_a_dry_run_lists_the_trials_that_will_run_and_writes_nothing(
    finished, few_phantoms, tmp_path, capsys
):
    file = str(Path(finished.output).with_name("grid.yaml"))
    with pytest.raises(SystemExit, match="0"):
        main(["sweep", file, f"data={few_phantoms}", f"output={tmp_path}/s", "--dry-run", "--json"])
    listed = json.loads(capsys.readouterr().out)
    assert [t["choices"] for t in listed["trials"]] == [t.choices for t in finished.trials]
    assert listed["best"] is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model.vision.backbone": ["random:vit", "random:vat"]}, 'there is no "random:vat"'),
        ({"model.decoder.backbone": ["random:gpt2", None]}, "has no decoder"),
        ({"warm_start": [None, "nowhere"]}, "no such model"),
    ],
)
def test_a_dry_run_checks_each_choice_against_the_data(sweep_file, few_phantoms, space, message):
    with pytest.raises(RepsNetError, match=message):
        repsnet.sweep(sweep_file(space), few_phantoms, dry_run=True)


def test_the_warm_started_cells_need_their_model_before_anything_trains(few_phantoms, tmp_path):
    with pytest.raises(
        RepsNetError, match="model=cvt2distilgpt2-warm needs a value for warm_start"
    ):
        repsnet.sweep("imageclef-2021", few_phantoms, tmp_path / "sweep")


SHIPPED = {
    "vqa-families-small": 2,
    "imageclef-2021": 25,
    "imageclef-2021-small": 20,
    "report-tuning": 2,
    "repsnet-min-count": 9,
    "repsnet-min-count-small": 9,
    "repsnet-report-ablation": 9,
    "repsnet-report-ablation-small": 9,
    "repsnet-vqa-ablation": 12,
    "repsnet-vqa-ablation-small": 12,
    "vqa-new-images-tuning": 4,
    "vqa-search": 6,
    "vqa-tuning": 9,
}


@pytest.mark.parametrize("name", sweep_names())
def test_a_shipped_sweep_passes_a_dry_run(name, finished, few_phantoms, tmp_path):
    data = few_phantoms
    if "vqa" in name or "count" in name:
        data = tmp_path / "closed"
        repsnet.ingest(write_phantoms(tmp_path / "source", 28, size=32, reports=False), data)
    small = name.endswith(("small", "search", "tuning"))
    # The papers' own backbones need not be within reach: an empty mirror stands for that.
    overrides = [] if small else [f"backbones={tmp_path}"]
    if name == "vqa-tuning":
        overrides.append(f"warm_start={finished.best.model}")
    result = repsnet.sweep(name, data, None, overrides, dry_run=True)
    assert len(result.trials) == SHIPPED[name]
    assert any("cannot run" in warning for warning in result.warnings) != small, result.warnings
