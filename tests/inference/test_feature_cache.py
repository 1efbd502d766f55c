import torch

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


def test_a_node_fetches_from_s3_only_once(bucket, tmp_path, monkeypatch):
    FeatureCache("weights", bucket).write(FIRST, TOKENS)
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path))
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
