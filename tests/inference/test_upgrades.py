"""A model that commit 759dc44 stored, given what it never knew: series and earlier studies."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import repsnet
from repsnet.data.phantom_series import write_volume
from repsnet.imaging.opening import open_study
from repsnet.inference import upgrades
from repsnet.inference.metadata import open_model


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path / "cache"))
    upgrades._with_wording.cache_clear()
    with tarfile.open(Path(__file__).parents[1] / "release" / "759dc44.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "derived"


def test_it_reads_16_slices_through_their_own_window_and_says_which(old, tmp_path):
    write_volume(tmp_path / "ct", np.random.default_rng(0).integers(-1000, 400, (32, 32, 32)))
    model, read = repsnet.load(old), list(range(1, 32, 2))
    reply = model.answer(tmp_path / "ct", earlier_report="A large effusion.")
    assert reply.series[0].read == read and not reply.compared
    [series] = open_study([tmp_path / "ct"]).series
    assert reply.answers == model.answer([frame.image for frame in series.read(read)]).answers


def test_its_wording_is_learned_once_and_leaves_the_cache_with_a_patient(
    old, tmp_path, monkeypatch
):
    def task():
        upgrades._with_wording.cache_clear()
        return open_model(old)[1].task.model_dump()

    learned = task()
    [stored] = (tmp_path / "cache" / "upgrades").rglob("*.json")
    stored.write_text("{")
    assert task() == learned
    monkeypatch.delattr(upgrades, "with_wording")
    assert task() == learned
    repsnet.index(old, remove_studies=repsnet.load(old).index.entries[0].study_id)
    assert not stored.exists()
