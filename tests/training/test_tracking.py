import os
import socket
import sys
from unittest import mock

import pytest

from repsnet.inference.metadata import Epoch, open_model
from repsnet.training import tracking
from repsnet.training.run import train_local

QUICK = ("train.batch_size=64", "train.checkpoint_seconds=0", "decoding.max_tokens=4")
EPOCH = Epoch(stage="select", epoch=1, seconds=1, losses={"open": 2.0})


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


def stop(epoch):
    raise KeyboardInterrupt


@pytest.mark.slow
def test_a_resumed_run_is_one_mlflow_run_with_each_epoch_once(
    debug_settings, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr(tracking, "_LAST_WAIT_SECONDS", 300)  # a new store migrates for a while
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train_local(debug_settings(*QUICK), on_epoch=stop)
    from mlflow import MlflowClient
    from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY

    assert MLFLOW_DISABLE_TELEMETRY.get()
    client = MlflowClient()
    experiments = [client.get_experiment_by_name("repsnet").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["KILLED"]
    result = train_local(debug_settings(*QUICK, "train.retries=9"))
    [run] = client.search_runs(experiments)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "debug")
    assert (run.data.params["train.batch_size"], run.data.params["train.retries"]) == ("64", "3")
    logged = client.get_metric_history(run.info.run_id, "select-loss/open")
    history = open_model(result.run)[1].history
    assert [(m.step, m.value) for m in logged] == [(e.epoch, e.losses["open"]) for e in history]
    assert run.data.metrics["select-validation/accuracy"] == history[-1].validation["accuracy"]
    printed = capsys.readouterr()
    assert "MLflow" not in printed.err and not printed.out


@pytest.mark.slow
@pytest.mark.parametrize("listens", [False, True], ids=["down", "never answers"])
def test_a_failing_tracking_server_costs_one_warning(listens, debug_settings, monkeypatch, capsys):
    monkeypatch.setattr(tracking, "_LAST_WAIT_SECONDS", 2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        logger = tracking.MlflowLogger(debug_settings(), "1")
        with logger.running():
            logger.log(EPOCH)
            logger.log(EPOCH.model_copy(update={"epoch": 2}))
    assert capsys.readouterr().err.count("logging to MLflow failed") == 1


def test_mlflow_that_is_configured_but_not_installed_costs_a_warning(
    debug_settings, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert train_local(debug_settings("train.epochs=1")).epochs == 1
    assert capsys.readouterr().err.count("`mlflow` extra") == 1
