"""Ray shows a node's GPUs to work that reserved none, and that work must leave them alone."""

import shutil
from functools import partial

import pytest

from repsnet.evaluation.answering import answer_locally
from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.metadata import open_model
from repsnet.inference.predictor import Predictor
from repsnet.orchestration.predict import ModelRef
from repsnet.serving.shards import _Replica
from repsnet.sweeps.trial import score

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def takes_a_gpu(ray_cluster):
    """Runs a function in an actor that sees a GPU and has reserved none."""
    import ray

    @ray.remote(num_cpus=0)
    class Worker:
        def run(self, work):
            import sys
            from unittest.mock import patch

            import torch

            from repsnet.retrieval.index import AnswerIndex

            class TakenError(Exception):
                pass

            def available():  # PyTorch's own modules would start CUDA
                return sys._getframe(1).f_globals["__name__"].startswith("repsnet")

            with (
                patch.object(torch.cuda, "is_available", available),
                patch.object(torch.cuda, "current_device", int),
                patch.object(AnswerIndex, "search_on_gpu", side_effect=TakenError),
                patch.object(torch.cuda, "_lazy_init", side_effect=TakenError),
            ):
                try:
                    work()
                except TakenError:
                    return True
            return False

    worker = Worker.remote()
    yield lambda work: ray.get(worker.run.remote(work), timeout=300)
    ray.kill(worker)


def test_a_program_takes_the_gpu_only_by_naming_it(takes_a_gpu, debug_run):
    assert takes_a_gpu(partial(Predictor.load, debug_run, device="cuda"))
    assert not takes_a_gpu(partial(Predictor.load, debug_run))


def test_a_prediction_worker_does_not(takes_a_gpu, debug_run):
    assert not takes_a_gpu(ModelRef.at(debug_run, ()).load)


def test_a_servers_replica_and_shard_do_not(takes_a_gpu, debug_run):
    from repsnet.serving.deployments import ModelDeployment

    model = open_model(debug_run)[0]
    assert not takes_a_gpu(partial(ModelDeployment, debug_run, (), (), None))
    assert not takes_a_gpu(partial(_Replica, f"{model.uri}/index", model.fingerprint, 0, 1))


def test_scoring_a_cpu_trial_does_not(takes_a_gpu, debug_run, debug_settings):
    settings = debug_settings()
    shutil.copytree(debug_run, settings.output)
    assert not takes_a_gpu(partial(score, settings, ["validation"]))


def test_the_driver_of_a_spread_evaluation_does_not(
    takes_a_gpu, debug_run, phantom_dataset, tmp_path
):
    work = partial(evaluate, debug_run, phantom_dataset, output=tmp_path, answer=answer_locally)
    assert not takes_a_gpu(work)
