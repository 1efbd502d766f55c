"""The data loader's own processes."""

import multiprocessing
import os
import shutil
import signal

import pytest
import torch
from torch.utils.data import get_worker_info

from repsnet.errors import RepsNetError
from repsnet.inference.metadata import load_model, open_model
from repsnet.models.image_features import ImageFeatures
from repsnet.training.run import train_local

pytestmark = pytest.mark.slow

QUICK = ("decoding.max_tokens=4", "model.findings.probe=false", "train.accumulation=2")
AUGMENTED = ("model.vision.frozen=false", "images.augment.rotation=10")


@pytest.mark.parametrize("images", [(), AUGMENTED], ids=["cache emptied", "augmented"])
def test_two_loader_processes_give_the_weights_of_none(debug_settings, images, tmp_path):
    def weights(workers):
        own = f"train.loader_workers={workers}", f"train.feature_cache={tmp_path}/cache"
        run = train_local(
            debug_settings(*QUICK, *images, *own, output=f"run-{workers}"),
            on_epoch=lambda _: shutil.rmtree(tmp_path / "cache", ignore_errors=True),
        ).run
        return load_model(*open_model(run)).state_dict()

    before = set(multiprocessing.active_children())
    torch.testing.assert_close(weights(2), weights(0), atol=0, rtol=0)
    assert set(multiprocessing.active_children()) <= before


def test_an_unreadable_image_gives_its_own_message_and_ends_the_processes(
    debug_settings, monkeypatch
):
    load = ImageFeatures.load

    def failing(self, dataset, studies, seeds=None):
        if seeds:
            raise RepsNetError("images-0: damaged.")
        return load(self, dataset, studies)

    monkeypatch.setattr(ImageFeatures, "load", failing)
    before = set(multiprocessing.active_children())
    with pytest.raises(RepsNetError) as raised:
        train_local(debug_settings(*QUICK, "train.loader_workers=2"))
    assert str(raised.value) == "images-0: damaged."
    assert set(multiprocessing.active_children()) <= before


def test_a_killed_loader_process_is_explained(debug_settings, monkeypatch):
    load = ImageFeatures.load

    def killed(*arguments):
        if get_worker_info():
            os.kill(os.getpid(), signal.SIGKILL)
        return load(*arguments)

    monkeypatch.setattr(ImageFeatures, "load", killed)
    with pytest.raises(RepsNetError, match=r"process was killed.*train\.loader_workers"):
        train_local(debug_settings(*QUICK, "train.loader_workers=1"))
