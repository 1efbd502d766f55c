import shutil
from types import SimpleNamespace

import pytest
import torch

from repsnet.inference.predictor import Predictor
from repsnet.models.feature_cache import FeatureCache
from repsnet.storage import files

FIRST, SECOND = "a" * 64, "b" * 64
TOKENS = torch.arange(12, dtype=torch.float16).view(3, 4)


def test_what_one_node_encodes_another_reads(store, tmp_path, monkeypatch):
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path / "first"))
    FeatureCache("weights", store).write(FIRST, TOKENS)
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path / "second"))
    cache = FeatureCache("weights", store)
    assert cache.missing([FIRST, SECOND, SECOND]) == [SECOND]
    assert torch.equal(cache.read(FIRST), TOKENS) and cache.read(SECOND) is None
    assert FeatureCache("other weights", store).missing([FIRST]) == [FIRST]


def test_a_node_fetches_from_s3_only_once(bucket, disk, tmp_path, monkeypatch):
    FeatureCache("weights", bucket).write(FIRST, TOKENS)
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path / "another node"))
    cache = FeatureCache("weights", bucket)
    cache.read(FIRST)
    files.remove_tree(files.join(bucket, "features-1"))
    assert cache.missing([FIRST]) == [FIRST] and torch.equal(cache.read(FIRST), TOKENS)


def test_a_damaged_entry_counts_as_absent(tmp_path):
    cache = FeatureCache("weights", str(tmp_path))
    cache.write(FIRST, TOKENS)
    [file] = tmp_path.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-1])
    assert cache.read(FIRST) is None


@pytest.fixture
def disk(monkeypatch, tmp_path):
    """The node's, with 100 bytes in all."""
    usage = SimpleNamespace(total=100, free=100)
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    return usage


def test_copies_from_s3_stop_well_before_the_kubelet_would_evict(bucket, disk, tmp_path):
    cache = FeatureCache("weights", bucket)
    cache.write(FIRST, TOKENS)
    disk.free = 19
    cache.write(SECOND, TOKENS)
    assert torch.equal(cache.read(SECOND), TOKENS)
    assert [file.stem for file in tmp_path.rglob("*.safetensors")] == [FIRST]


@pytest.mark.parametrize("in_a_pod", [False, True])
def test_a_pods_own_cache_stops_there_too_and_answers_are_the_same(
    debug_run, data, disk, tmp_path, monkeypatch, in_a_pod
):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    if in_a_pod:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    disk.free, case = 19, next(data.cases("test"))
    predictor = Predictor.load(debug_run, ["decoding.max_tokens=3"])
    [answered] = predictor.answer_cases(data, [case])
    assert any(tmp_path.rglob("*.safetensors")) != in_a_pod
    images = [data.image(image.sha256) for image in case.study.images]
    alone = predictor.answer(images, [example.question for example in case.examples])
    assert [one.answer for one in answered.answers] == [one.answer for one in alone.answers]
