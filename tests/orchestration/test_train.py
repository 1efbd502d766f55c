import json
from contextlib import suppress

import psutil
import pytest

from repsnet.errors import RepsNetError
from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.metadata import open_model
from repsnet.orchestration.train import train

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]


def test_two_workers_train_and_score_as_one_process_does(debug_settings, tmp_path, capsys):
    plain = ("model.dropout=0", "model.decoder.dropout=0", "train.batch_size=7")
    settings = debug_settings(*plain, "train.workers=2")
    together = train(settings)
    assert "training, epoch 2 of 2" in capsys.readouterr().err
    alone = train(debug_settings(*plain, output="alone"), local=True)
    histories = [open_model(result.run)[1].history for result in (together, alone)]
    for shared, single in zip(*histories, strict=True):
        assert shared.losses == pytest.approx(single.losses, rel=0.02)
    scores = evaluate(together.run, settings.data, split="validation", output=tmp_path / "scores")
    for name in ("accuracy", "rouge_l"):
        assert together.validation[name] == pytest.approx(scores.metrics[name])


def test_ray_train_knows_a_sharded_run_by_name_and_gets_each_epoch(
    debug_settings, monkeypatch, tmp_path
):
    import ray.train
    from ray.train.v2._internal.state.state_actor import get_state_actor

    file = tmp_path / "reported"

    class Recorder(ray.train.UserCallback):
        def after_report(self, run_context, metrics, checkpoint):
            with file.open("a") as lines:
                print(json.dumps(metrics[0]), file=lines)

    finish = ray.train.RunConfig.__post_init__

    def with_recorder(config):
        config.callbacks = [Recorder()]
        finish(config)

    monkeypatch.setattr(ray.train.RunConfig, "__post_init__", with_recorder)
    monkeypatch.setattr("repsnet.orchestration.train.has_dashboard", lambda: True)
    monkeypatch.setenv("RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION", "0")  # it asks a dashboard
    sharded = ("train.workers=2", "train.sharding=fsdp", "train.loader_workers=1")
    stages = ("train.refit=true", "train.epochs=1", "train.scst.epochs=1", "decoding.max_tokens=4")
    settings = debug_settings("name=chest/a", "train.batch_size=64", *sharded, *stages)
    listening = set()

    def note_listeners(epoch):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                sockets = process.net_connections()
                listening.update(one.laddr.ip for one in sockets if one.status == "LISTEN")

    result = train(settings, on_epoch=note_listeners)
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    reported = list(map(json.loads, file.read_text().splitlines()))
    assert [(one["stage"], one[f"{one['stage']}-loss/open"]) for one in reported] == [
        (epoch.stage, epoch.losses["open"]) for epoch in open_model(result.run)[1].history
    ]
    state = get_state_actor()  # what the dashboard reads
    runs = ray.get(state.get_train_runs.remote()).values()
    assert ("chest-a", "FINISHED") in [(run.name, run.status) for run in runs]
    ray.kill(state)


@pytest.mark.long
def test_no_collective_waits_while_the_main_worker_publishes(debug_settings, monkeypatch):
    def impatient(settings, threads, line):
        import time
        from datetime import timedelta

        import torch

        from repsnet.orchestration.worker import work
        from repsnet.training import recipe

        publish = recipe.publish

        def slowly(uri, parts, *rest):
            publish(uri, parts, *rest)
            torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
            time.sleep(5 * parts.data.dist.is_main)

        recipe.publish = slowly
        work(settings, threads, line)

    monkeypatch.setattr("repsnet.orchestration.train.work", impatient)
    assert train(debug_settings("train.workers=2", "train.epochs=1", "train.retries=0")).epochs == 1


def test_a_workers_error_reaches_the_user_as_it_was_raised(debug_settings):
    with pytest.raises(RepsNetError, match=r"^training stopped at epoch 1"):
        train(debug_settings("train.learning_rate=1e30", "train.clip=null"))


def test_more_workers_than_ray_has_room_for_fail_at_once(debug_settings):
    with pytest.raises(RepsNetError, match=r"train\.workers=4096 needs 4096 workers.* has 1 node"):
        train(debug_settings("train.workers=4096"))


def test_a_gpu_that_the_cluster_lacks_fails_at_once(debug_settings):
    import ray

    gpus = int(ray.cluster_resources().get("GPU", 0))
    with pytest.raises(RepsNetError, match=rf"train\.gpu=true needs .*1 GPU.* has .* {gpus} GPU"):
        train(debug_settings("train.gpu=true", f"train.workers={gpus + 1}"))


def test_the_caller_can_stop_a_run_after_any_epoch(debug_settings):
    seen = []

    def enough(epoch):
        seen.append(epoch.epoch)
        raise TimeoutError

    settings = debug_settings("train.checkpoint_seconds=0")
    with pytest.raises(TimeoutError):
        train(settings, on_epoch=enough)
    result = train(settings, local=True, on_epoch=lambda epoch: seen.append(epoch.epoch))
    assert seen == [1, 2] and result.epochs == 2
