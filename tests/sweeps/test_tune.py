"""Sweeps on Ray Tune."""

import json
import subprocess
import sys
import time
from pathlib import Path

import optuna
import psutil
import pytest

import repsnet
from repsnet.errors import RepsNetError
from repsnet.orchestration import processes
from repsnet.storage import files
from repsnet.sweeps.state import is_sweep, read_sweep

pytestmark = pytest.mark.slow

JOB = Path(__file__).parents[2] / "jobs" / "sweep.py"
QUICK = {"decoding": {"max_tokens": 8, "check": False}, "sweep": {"test": "best"}}


def in_tune(folder):
    from ray.tune import ExperimentAnalysis

    trials = ExperimentAnalysis(str(folder)).trials
    assert {trial.status for trial in trials} == {"TERMINATED"}
    return sorted(
        (t.config["number"], t.last_result["state"], t.last_result["value"]) for t in trials
    )


def in_optuna(path):
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{path}")
    return [(trial.number, trial.state.name.lower(), trial.value) for trial in study.trials]


@pytest.mark.long
def test_a_sweep_killed_halfway_ends_with_each_trial_once(
    sweep_file, few_phantoms, bucket, tmp_path
):
    train = {"decoder_learning_rate": 0.03, "checkpoint_seconds": 0}
    file, output = sweep_file({"train.epochs": [2, 12]}, train=train, **QUICK), f"{bucket}/sweep"
    command = [sys.executable, JOB, file, f"data={few_phantoms}", f"output={output}", "--json"]
    command += ["sweep.parallel=1", "train.cpus=1"]

    def is_halfway():
        trials = read_sweep(output).trials if is_sweep(output) else []
        return len(trials) == 2 and trials[1].epochs > 0

    with subprocess.Popen(command) as first:
        try:
            deadline = time.monotonic() + 900
            while not is_halfway():
                assert first.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            family = processes.with_descendants({psutil.Process(first.pid)})
            first.kill()
            processes.kill(family)
    before = read_sweep(output).trials
    assert [trial.state for trial in before] == ["complete", "running"]
    untouched = files.read_bytes(f"{before[0].folder}/model/manifest.json")

    second = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert second.returncode == 0, second.stderr
    trials = json.loads(second.stdout)["trials"]
    assert [(trial["starts"], len(trial["values"])) for trial in trials] == [(1, 2), (2, 12)]
    assert "trial 1: training: resuming at epoch" in second.stderr
    assert files.read_bytes(f"{before[0].folder}/model/manifest.json") == untouched
    copy = files.local_folder(output)
    once = [(number, "complete", trials[number]["value"]) for number in range(2)]
    assert in_tune(copy / "tune") == in_optuna(copy / "study.db") == once
    winner = trials[json.loads(second.stdout)["best"]["number"]]
    assert repsnet.load(f"{output}/best").card.settings.train.epochs == winner["epochs"]


@pytest.mark.long
def test_trials_that_each_need_every_cpu_take_turns(
    sweep_file, few_phantoms, tmp_path, ray_cluster
):
    """With a pruned trial and a failed one, which must both give their workers back."""
    import ray

    cpus = int(ray.cluster_resources()["CPU"])
    options = {
        "learns": {"train.decoder_learning_rate": 0.03},
        "diverges": {"train.learning_rate": 1e30, "train.clip": None},
        "idles": {"train.decoder_learning_rate": 1e-9},
    }
    file = sweep_file({"arm": {"options": options}}, train={"batch_size": 4, "epochs": 5}, **QUICK)
    worker_spec = ["train.workers=2", f"train.cpus={cpus // 2}", "sweep.parallel=2"]
    worker_spec += ["sweep.prune=true", "sweep.prune_after=4"]  # sooner, both may still score 0
    worker_spec += ["sweep.objective=cider"]  # an idle decoder's periods earn some ROUGE-L
    # Waiting trials start in any order, so the one to be pruned joins after the first two.
    repsnet.sweep(file, few_phantoms, tmp_path / "sweep", [*worker_spec, "sweep.trials=2"])
    result = repsnet.sweep(file, few_phantoms, tmp_path / "sweep", worker_spec)
    assert [trial.state for trial in result.trials] == ["complete", "failed", "pruned"]
    expected = [(trial.number, trial.state, trial.value) for trial in result.trials]
    assert in_tune(tmp_path / "sweep/tune") == expected
    deadline = time.monotonic() + 30
    while ray.available_resources().get("CPU") != cpus:
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_trials_too_large_for_the_cluster_are_refused(
    sweep_file, few_phantoms, tmp_path, ray_cluster
):
    with pytest.raises(RepsNetError, match=r"train\.workers=4096 needs"):
        repsnet.sweep(sweep_file({"train.workers": [1, 4096]}), few_phantoms, tmp_path / "sweep")
    assert read_sweep(tmp_path / "sweep").trials == []
