"""The search and its records, with trials that are played rather than trained."""

import json
import math

import optuna
import pytest

from repsnet.errors import RepsNetError
from repsnet.evaluation.rows import PREDICTIONS, EvaluationRow, to_parquet
from repsnet.storage import files
from repsnet.storage.artefact import write_artefact
from repsnet.sweeps.events import EpochResult, TrialFailed, TrialStarted
from repsnet.sweeps.export_best import finish
from repsnet.sweeps.results import TrialRecord, best_of
from repsnet.sweeps.search import OptunaSearch
from repsnet.sweeps.state import read_experiment, read_state, read_sweep, write_state

WIDTHS = {"model.width": [8, 16]}


def test_a_reopened_sweep_goes_on_where_it_stopped(controller, play, store, tmp_path):
    with controller(WIDTHS, output=store) as first:
        play(first, first.ask(), [0.1, 0.2])
        first.on_event(TrialStarted(first.ask().number))
        first.on_event(EpochResult(1, 1, 0.3, 1.0))
    assert [trial.state for trial in read_sweep(store).trials] == ["complete", "running"]
    with controller(WIDTHS, output=store) as second:
        assert second.ask() is None
        assert not second.on_event(TrialStarted(0))
        play(second, second.trials()[1], [0.3, 0.4])
    files.copy(f"{store}/study.db", tmp_path / "copy.db")
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/copy.db")
    assert [(t.params, t.value, t.intermediate_values) for t in study.trials] == [
        ({"model.width": 8}, 0.2, {1: 0.1, 2: 0.2}),
        ({"model.width": 16}, 0.4, {1: 0.3, 2: 0.4}),
    ]


def test_only_the_budget_and_the_machines_may_change_on_resuming(controller, play):
    with controller(WIDTHS) as first:
        play(first, first.ask(), [0.1])
    for change, message in [
        ("train.epochs=9", "train.epochs was 2, now 9"),
        ("space.model.width=[8,32]", "space.model.width has changed"),
        ("sweep.objective=cider", "sweep.objective was rouge_l, now cider"),
    ]:
        with pytest.raises(RepsNetError, match=message), controller(WIDTHS, change):
            pass
    with controller(WIDTHS, "sweep.seeds=2", "train.workers=2") as wider:
        asked = [(t.choices["model.width"], t.seed) for t in iter(wider.ask, None)]
    assert asked == [(16, 0), (8, 1), (16, 1)]


def test_no_trial_starts_after_the_time_is_spent_over_all_starts(controller, play, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("repsnet.sweeps.controller.monotonic", lambda: now[0])
    with controller(WIDTHS, "sweep.minutes=1") as first:
        trial = first.ask()
        now[0] = 61
        play(first, trial, [0.1])
        assert first.ask() is None
    with controller(WIDTHS, "sweep.minutes=1") as second:
        assert not second.has_work()
    with controller(WIDTHS, "sweep.minutes=2") as third:
        assert third.ask().number == 1


def test_a_sweep_whose_trials_all_fail_is_an_error_and_can_be_retried(controller):
    with controller(WIDTHS) as opened:
        for trial in iter(opened.ask, None):
            opened.on_event(TrialFailed(trial.number, "the disk is full."))
        with pytest.raises(RepsNetError, match="2 with: the disk is full"):
            finish(opened)
        opened.retry_failed()
        assert [t.choices["model.width"] for t in iter(opened.ask, None)] == [8, 16]


@pytest.mark.parametrize("name", ["study.db", "sweep.json"])
def test_a_damaged_record_is_never_taken_for_a_fresh_start(controller, play, tmp_path, name):
    with controller(WIDTHS) as first:
        play(first, first.ask(), [0.1])
    path = tmp_path / "sweep" / name
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(RepsNetError, match=f"{name} is .*damaged"), controller(WIDTHS):
        pass


def test_a_sweep_that_never_started_a_trial_does_not_hold_its_folder(controller):
    with controller(WIDTHS):
        pass
    with controller({"model.width": [32]}) as other:
        assert other.ask().choices == {"model.width": 32}


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "sweep.json").write_text('{"version": 3}')
    with pytest.raises(RepsNetError, match="Upgrade"):
        read_state(tmp_path)


def test_other_work_in_the_output_is_left_alone(controller, few_phantoms, tmp_path):
    files.write_bytes(tmp_path / "sweep" / "trials" / "notes.txt", b"mine")
    with pytest.raises(RepsNetError, match="would replace its trials"), controller(WIDTHS):
        pass
    with (
        pytest.raises(RepsNetError, match="holds a dataset"),
        controller(WIDTHS, output=few_phantoms),
    ):
        pass


def test_tpe_closes_in_on_the_optimum_and_asha_stops_the_others_early(sweep_config):
    space = {
        "train.learning_rate": {"low": 1e-6, "high": 1.0, "log": True},
        "model.prior.neighbours": [0, 1],
        "model.prior.tokens": {"low": 4, "high": 24, "when": {"model.prior.neighbours": 1}},
    }
    options = ["sweep.search=tpe", "sweep.trials=40", "sweep.prune=true", "train.epochs=9"]
    search = OptunaSearch(
        sweep_config(space, *options), optuna.storages.InMemoryStorage(), "study", "accuracy"
    )
    misses = []
    while search.has_more():
        trial = search.ask()
        assert ("model.prior.tokens" in trial.choices) == trial.choices["model.prior.neighbours"]
        misses.append(abs(math.log10(trial.choices["train.learning_rate"]) + 2))
        if any(search.report(trial.number, e, e - misses[-1], 1) for e in range(1, 10)):
            search.prune(trial.number)
        else:
            search.complete(trial.number, 9 - misses[-1], {})
    trials = search.trials()
    assert sum(misses[-10:]) < sum(misses[:10]) / 2
    assert {(t.state, t.epochs) for t in trials} <= {("pruned", 1), ("pruned", 3), ("complete", 9)}
    assert sum(trial.epochs for trial in trials) <= 40 * 9 / 2
    assert trials[misses.index(min(misses))].state == "complete"


def test_the_winner_has_the_best_mean_and_not_the_luckiest_seed():
    scores = {"lucky": [0.9, 0.1], "steady": [0.6, 0.7], "untried": [0.95]}
    trials = [
        TrialRecord(number=0, choices={"arm": arm}, seed=seed, state="complete", value=value)
        for arm, values in scores.items()
        for seed, value in enumerate(values)
    ]
    best = best_of(trials, seeds=2)
    assert (best.choices, best.seed, best.mean) == ({"arm": "steady"}, 1, pytest.approx(0.65))


def test_a_sweep_of_format_1_resumes_with_its_trials_scored_again_with_negation(controller, play):
    with controller(WIDTHS, "sweep.seeds=2", "sweep.prune=true") as first:
        for text, value in (("A mass.", 1.0), ("No masses.", 1.0)):
            trial = first.ask()
            play(first, trial, [value])
            with write_artefact(f"{trial.folder}/validation", "evaluation", 1) as folder:
                row = EvaluationRow("1", text, "No masses.", "open", "patient", "study")
                (folder / PREDICTIONS).write_bytes(to_parquet([row]))
        first.on_event(TrialStarted(first.ask().number))
    record = read_state(first.sweep)
    record.version = 1
    del record.identity["model.findings.vocabulary"]
    record.identity["decoding.min_tokens"] = "7"  # as its preset had it then
    former = first.trial_spec(trial).settings.model_dump(mode="json")
    former["decoding"]["min_tokens"] = 7
    started = {"version": 1, "settings": former, "dataset": "data", "id": "1"}
    files.write_bytes(f"{trial.folder}/started.json", json.dumps(started).encode())
    write_state(first.sweep, record)
    assert (read_sweep(first.sweep).best.number, read_experiment(first.sweep).best) == (0, None)
    with controller(WIDTHS, "sweep.seeds=2", "sweep.prune=true") as second:
        assert [trial.value for trial in second.trials()] == [pytest.approx(1 / 3), 1, None]
        play(second, second.trials()[2], [0.1, 0.2])  # the former scores would have pruned it
        assert (second.ask().seed, second.result().trials[2].state) == (1, "complete")
    assert read_state(first.sweep).version == 2
    with controller(WIDTHS, "sweep.seeds=2", "sweep.prune=true") as third:
        assert third.trial_spec(third.trials()[3]).settings.decoding.min_tokens == 7


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model.findings.vocabulary": ["chest", None]}, "vocabulary is null"),
        (WIDTHS, "findings suggest"),
    ],
)
def test_a_findings_objective_needs_a_vocabulary(controller, space, message, monkeypatch):
    monkeypatch.setattr("repsnet.findings.selection.fitting_share", lambda *_: 0)
    with pytest.raises(RepsNetError, match=f"needs a findings vocabulary.*{message}"):
        controller(space, "sweep.objective=findings_f1_micro")
