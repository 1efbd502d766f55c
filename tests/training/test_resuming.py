from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from repsnet.errors import RepsNetError
from repsnet.inference.metadata import open_model
from repsnet.inference.predictor import Predictor
from repsnet.settings.load import load_settings
from repsnet.training.run import train_local

# Dropout, augmentation, a moving encoder, an average and a refit: all that a checkpoint carries.
EVERYTHING = (
    "train.batch_size=16",
    "train.checkpoint_seconds=0",
    "train.refit=true",
    "train.average_epochs=1",
    "model.vision.frozen=false",
    "model.vision.backbone=random:resnet",
    "images.augment.rotation=10",
    "decoding.max_tokens=8",
)
STEPS_AN_EPOCH = 3


def weights(run):
    return load_file(open_model(run)[0].file_uri("model.safetensors"))


@pytest.fixture(scope="module")
def unbroken(phantom_dataset, tmp_path_factory):
    paths = [f"data={phantom_dataset}", f"output={tmp_path_factory.mktemp('unbroken')}/run"]
    return train_local(load_settings("debug", [*paths, *EVERYTHING])).run


@pytest.mark.slow
def test_a_run_resumed_within_epochs_ends_with_the_weights_of_an_unbroken_one(
    debug_settings, unbroken, interrupt, capsys
):
    settings = debug_settings(*EVERYTHING)
    interrupt(settings, STEPS_AN_EPOCH + 1)
    with pytest.raises(RepsNetError, match="no model yet"):
        Predictor.load(settings.output)
    interrupt(settings, STEPS_AN_EPOCH + 1)
    assert "training: resuming at epoch 2, step 2" in capsys.readouterr().err
    resumed = train_local(settings)
    assert "refit: resuming at epoch 1, step 3" in capsys.readouterr().err
    torch.testing.assert_close(weights(resumed.run), weights(unbroken), atol=0, rtol=0)
    histories = [open_model(run)[1].history for run in (resumed.run, unbroken)]
    assert [e.losses for e in histories[0]] == [e.losses for e in histories[1]]
    assert not Path(resumed.run, "checkpoints").exists()


@pytest.mark.slow
def test_two_checkpoints_are_kept_and_the_older_stands_in_for_a_damaged_one(
    debug_settings, unbroken, interrupt, capsys
):
    settings = debug_settings(*EVERYTHING)
    interrupt(settings, STEPS_AN_EPOCH + 2)
    kept = sorted(Path(settings.output, "checkpoints", "training").glob("step-*"))
    assert [folder.name for folder in kept] == ["step-000000004", "step-000000005"]
    [file] = kept[-1].rglob("optimiser.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + b"\x01" * 4)
    resumed = train_local(settings)
    printed = capsys.readouterr().err
    assert "step-000000005 is damaged" in printed and "resuming at epoch 2, step 2" in printed
    torch.testing.assert_close(weights(resumed.run), weights(unbroken), atol=0, rtol=0)


@pytest.mark.slow
def test_an_unfinished_run_refuses_other_settings_and_keeps_its_checkpoints(
    debug_settings, interrupt, capsys
):
    saving = ("train.checkpoint_seconds=0", "train.epochs=1", "decoding.max_tokens=8")
    interrupt(debug_settings(*saving), 1)
    with pytest.raises(RepsNetError, match=r"train\.batch_size was \d+, now 3"):
        train_local(debug_settings(*saving, "train.batch_size=3"))
    train_local(debug_settings(*saving, "train.retries=9"))
    assert "resuming at epoch 1, step 2" in capsys.readouterr().err
