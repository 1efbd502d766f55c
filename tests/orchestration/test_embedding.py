"""Features and index keys from Ray Data, against those from one process."""

import shutil

import numpy as np
import pytest
import torch

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.inference.predictor import Predictor
from repsnet.models.families import family_of
from repsnet.models.image_features import ImageFeatures
from repsnet.orchestration import index as job
from repsnet.orchestration.features import cache_features
from repsnet.retrieval.index import SearchFilter
from repsnet.settings.load import load_settings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]


@pytest.mark.parametrize("preset", ["debug", "vlm-debug"])
def test_ray_data_fills_the_cache_with_what_training_would_compute(
    preset, phantom_dataset, tmp_path
):
    shared, own = (
        load_settings(preset, {"data": phantom_dataset, "train.feature_cache": tmp_path / name})
        for name in ("ray", "own")
    )
    data = Dataset(shared.data)
    studies = [case.study for case in data.cases("train", "validation")]
    cached, computed = (
        ImageFeatures(family_of(one).image_encoder(one), one) for one in (shared, own)
    )
    assert cached.missing(studies)
    cache_features(shared, fewest=1)
    assert not cached.missing(studies)
    assert cached.missing(case.study for case in data.cases("test"))
    tokens = [features.load(data, studies).images for features in (cached, computed)]
    torch.testing.assert_close(*tokens, atol=2e-3, rtol=2e-3)


def test_an_index_built_in_blocks_finds_what_the_trained_one_does(
    debug_run, phantom_dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr(job, "_BLOCK_SIZE", 16)
    run = str(shutil.copytree(debug_run, tmp_path / "run"))
    assert repsnet.index(run, phantom_dataset, shards=2, overwrite=True).shards == 2
    rebuilt, trained = (Predictor.load(uri).index for uri in (run, debug_run))
    assert rebuilt.entries == trained.entries
    query = np.random.default_rng(0).normal(size=16).astype("f4")
    found, expected = (
        {hit.entry.answer: hit.similarity for hit in index.search(query, SearchFilter("open"), 500)}
        for index in (rebuilt, trained)
    )
    assert len(found) > 5 and found == pytest.approx(expected, abs=1e-4)
