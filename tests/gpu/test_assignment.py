"""On a real Ray that declares four pretend GPUs, all work uses only the card that it was given."""

import io
import json
import os
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.devices import assigned_device
from repsnet.errors import RepsNetError
from repsnet.inference.predictor import Predictor
from repsnet.orchestration import features
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.processes import environment
from repsnet.orchestration.train import train

from .pretend import pretend_gpus

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
QUICK = ["train.epochs=1", "train.cpus=1", "train.precision=auto", "decoding.max_tokens=4"]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("cards") / "log"
    settings = {
        "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 4, "GPU": 4}),
        "PYTHONPATH": os.pathsep.join(map(str, [HERE / "ray_site", HERE.parent])),
        "PRETEND_GPU_LOG": str(path),
    }
    with ExitStack() as stack:
        with environment(settings):
            stack.enter_context(ray_session())
        yield path


@pytest.fixture
def watching(log):
    """Inside, the driver sees the cards too. Gives a function that reads who ran a model where."""

    def models():
        cards = defaultdict(dict)
        for use in map(json.loads, log.read_text().splitlines()):
            assert [use["card"]] == use["given"], f"{use['title']} took card {use['card']}"
            if use["use"] == "model":
                cards[use["title"]][use["pid"]] = use["card"]
        return cards

    def of(title):
        return {pid: c for name, own in models().items() if title in name for pid, c in own.items()}

    @contextmanager
    def watch():
        log.write_text("")
        with pretend_gpus(4) as drivers:
            yield of
        models()
        assert not drivers.used

    return watch


@pytest.fixture
def first_card_taken(log):
    """So that card 0, which careless code would take, is the wrong one."""
    import ray

    @ray.remote(num_cpus=0, num_gpus=1)
    class Holder:
        def cards(self):
            return ray.get_gpu_ids()

    deadline = time.monotonic() + 60
    while ray.available_resources().get("GPU") != 4:  # the last test's actors are ending
        assert time.monotonic() < deadline
        time.sleep(0.1)
    holder = Holder.remote()
    assert ray.get(holder.cards.remote()) == [0]
    yield
    ray.kill(holder)


def test_a_card_that_pytorch_cannot_use_is_an_error_and_no_cpu_run(log):
    import ray

    # This task imports no model code, so it meets the tests' own PyTorch, which has no CUDA.
    with pytest.raises(RepsNetError, match=r"GPU that Ray assigned cannot be used: .*finds no GPU"):
        ray.get(ray.remote(num_gpus=1)(assigned_device).remote())


def test_batch_prediction(watching, first_card_taken, debug_run, phantom_dataset, tmp_path):
    with watching() as ran:
        repsnet.predict(debug_run, dataset=phantom_dataset, output=tmp_path / "predictions")
    assert ran("MapWorker")


@pytest.mark.long
def test_a_task_that_takes_another_card_is_caught(watching, first_card_taken, debug_run):
    import ray

    def careless(uri):
        Predictor.load(uri, device="cuda")

    with pytest.raises(AssertionError, match="careless took card 0"), watching():
        ray.get(ray.remote(max_calls=1)(careless).remote(debug_run))


@pytest.mark.long
def test_evaluation(watching, first_card_taken, debug_run, phantom_dataset, tmp_path):
    with watching() as ran:
        repsnet.evaluate(debug_run, phantom_dataset, output=tmp_path / "scores")
    assert ran("MapWorker")


@pytest.mark.long
def test_indexing(watching, first_card_taken, debug_run, phantom_dataset, tmp_path):
    model = shutil.copytree(f"{debug_run}/model", tmp_path / "model")
    with watching() as ran:
        repsnet.index(model, phantom_dataset, all_splits=True)
    assert ran("MapWorker")


@pytest.mark.long
def test_the_feature_cache_and_training(watching, first_card_taken, debug_settings, tmp_path):
    cache = tmp_path / "cache"
    on_gpus = "train.gpu=true", "train.workers=2", f"train.feature_cache={cache}"
    settings = debug_settings(*QUICK, *on_gpus)
    with watching() as ran:
        features.cache_features(settings, fewest=1)
        assert ran("MapWorker")
        cached = {path: path.stat().st_mtime_ns for path in cache.rglob("*.safetensors")}
        train(settings)
    assert len(set(ran("TrainWorker").values())) == 2
    assert {path.parts[-3].rpartition("-")[2] for path in cached} == {"bfloat16"}
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.safetensors")} == cached


@pytest.mark.long
def test_training_on_cards_that_pytorch_cannot_use_is_a_short_error(log, debug_settings, request):
    (flag := log.with_name("broken")).touch()
    request.addfinalizer(flag.unlink)
    with pytest.raises(RepsNetError, match="GPU that Ray assigned cannot be used"):
        train(debug_settings(*QUICK, "train.gpu=true", "train.workers=2"))


@pytest.mark.long
@pytest.mark.parametrize("gpu", [False, True])
def test_a_sweeps_training_and_scoring(watching, first_card_taken, phantom_dataset, tmp_path, gpu):
    grid = {"base": "debug", "sweep": {"test": "best"}, "space": {"train.learning_rate": [3e-3]}}
    with watching() as ran:
        result = repsnet.sweep(grid, phantom_dataset, tmp_path, [*QUICK, f"train.gpu={gpu}"])
    assert result.best.test
    assert [bool(ran(title)) for title in ("TrainWorker", "_score", "MapWorker")] == [gpu] * 3


@pytest.mark.long
def test_four_replicas_take_four_cards_before_and_after_a_roll_out(
    watching, debug_run, context_run, phantom_dataset, tmp_path, monkeypatch
):
    from ray import serve

    def under_full_load(deployment, **options):
        if scaling := options.get("autoscaling_config"):
            scaling["min_replicas"] = scaling["max_replicas"]
        return deployment(**options)

    monkeypatch.setattr(serve, "deployment", partial(under_full_load, serve.deployment))
    data, png = Dataset(phantom_dataset), io.BytesIO()
    data.image(next(data.cases("test")).study.images[0].sha256).save(png, "PNG")
    (link := tmp_path / "current").symlink_to(debug_run)

    with watching() as ran, repsnet.serve(link, 0) as server:

        def ask_until_on_four_cards(application):
            """Any request that fails, fails the test. Gives the model that answered last."""
            deadline = time.monotonic() + 600
            while True:
                assert time.monotonic() < deadline, ran("")
                files = {"image": png.getvalue()}
                reply = httpx.post(
                    f"{server.url}/v1/answer", files=files, trust_env=False, timeout=120
                ).raise_for_status()
                live = [card for pid, card in ran(application).items() if psutil.pid_exists(pid)]
                if sorted(live) == [0, 1, 2, 3]:
                    return reply.json()["model"]

        assert ask_until_on_four_cards("model-1:model") == server.model
        link.with_name("next").symlink_to(context_run)
        link.with_name("next").replace(link)
        assert ask_until_on_four_cards("model-2:model") != server.model
        assert "shard-0" in serve.status().applications["repsnet-model-2"].deployments
