import socket

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, ViTConfig

import repsnet
from repsnet.errors import RepsNetError
from repsnet.models.encoders.backbones import load_backbone
from repsnet.settings.schema import ModelConfig
from repsnet.storage import files

OURS = ["model.vision.backbone=ward/eyes"]


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A hub's cache, used offline, with an old model: its weights are pickled."""
    repository, revision = tmp_path / "hub" / "models--ward--eyes", "a" * 40
    folder = repository / "snapshots" / revision
    config = ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=32)
    network = AutoModel.from_config(config)
    network.save_pretrained(folder)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").rename(folder / "flax_model.msgpack")
    statistics = '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
    (folder / "preprocessor_config.json").write_text(statistics)
    files.write_bytes(repository / "refs" / "main", revision.encode())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return network, folder


def test_a_copy_holds_no_pickle_and_loads_without_the_hub(published, store, tmp_path, monkeypatch):
    [copy] = repsnet.backbones("debug", store, OURS).backbones
    names = {name.rpartition("/")[2] for name in files.list_files(store)}
    assert names == {
        "manifest.json",
        "config.json",
        "preprocessor_config.json",
        "model.safetensors",
    }
    files.remove_tree(tmp_path / "hub")
    assert repsnet.backbones("debug", store, OURS).backbones == [copy]  # kept, not fetched again
    assert repsnet.inspect(copy.uri) == copy
    by_setting = load_backbone("vision", "ward/eyes", ModelConfig(), store)
    monkeypatch.setenv("REPSNET_BACKBONES", store)
    for loaded in (by_setting, load_backbone("vision", "ward/eyes", ModelConfig())):
        assert torch.equal(loaded.module.embeddings.cls_token, published[0].embeddings.cls_token)
    with pytest.raises(RepsNetError, match='no copy of the backbone "ward/other"'):
        load_backbone("vision", "ward/other", ModelConfig())


def test_a_backbone_that_would_not_load_is_not_copied(published, tmp_path):
    (published[1] / "preprocessor_config.json").unlink()
    with pytest.raises(RepsNetError, match="pixel statistics"):
        repsnet.backbones("debug", tmp_path / "mirror", OURS)
    with pytest.raises(RepsNetError, match='cannot load "nobody/nothing"'):
        repsnet.backbones("debug", tmp_path / "mirror", ["model.vision.backbone=nobody/nothing"])
    assert files.is_empty(tmp_path / "mirror")


@pytest.mark.slow
def test_a_real_text_encoder_loads_from_its_copy_with_no_connection(tmp_path, monkeypatch):
    name = ModelConfig().text.backbone
    repsnet.backbones("debug", tmp_path / "mirror", [f"model.text.backbone={name}"])
    original = load_backbone("text", name, ModelConfig())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(socket.socket, "send", lambda *_: pytest.fail("the network was used"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a name was looked up"))
    copied = load_backbone("text", name, ModelConfig(), str(tmp_path / "mirror"))
    assert copied.spec.tokenizer_json == original.spec.tokenizer_json
    torch.testing.assert_close(copied.module.state_dict(), original.module.state_dict())
