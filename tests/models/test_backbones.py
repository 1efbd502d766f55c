import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, ViTConfig

from repsnet.errors import RepsNetError
from repsnet.models.encoders.backbones import build_backbone, fetch_spec
from repsnet.models.encoders.resnext import ResNeXt
from repsnet.models.encoders.spec import BackboneSpec, PreprocessorConfig
from repsnet.models.repsnet.token_vocabulary import TokenVocabulary, spellings, used_tokens
from repsnet.settings.schema import ModelConfig
from repsnet.storage.files import write_bytes

REPORT = "A 1.5 cm nodule on CT (right-sided). No PICC line, and no effusion."


@pytest.fixture
def saved(tmp_path):
    config = ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=32)
    saved = AutoModel.from_config(config)
    saved.save_pretrained(tmp_path / "saved")
    statistics = '{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 1, 1]}'
    (tmp_path / "saved" / "preprocessor_config.json").write_text(statistics)
    return saved


def test_a_backbone_loads_from_a_folder(saved, store, tmp_path):
    for file in (tmp_path / "saved").iterdir():
        write_bytes(f"{store}/{file.name}", file.read_bytes())
    spec = fetch_spec("vision", store)
    loaded = build_backbone("vision", spec, ModelConfig(), store).module
    assert spec.inputs.mean == (0.1, 0.2, 0.3)
    assert torch.equal(loaded.embeddings.cls_token, saved.embeddings.cls_token)


def test_a_checkpoint_that_lacks_weights_is_refused(saved, tmp_path):
    folder = str(tmp_path / "saved")
    saved.config.num_hidden_layers += 1
    saved.config.save_pretrained(folder)
    with pytest.raises(RepsNetError, match="its weights lack"):
        build_backbone("vision", fetch_spec("vision", folder), ModelConfig(), folder)


@pytest.mark.parametrize("role", ["vision", "text", "decoder"])
@pytest.mark.parametrize("name", ["nobody/nothing", "/no/such/folder"])
def test_an_unavailable_model_is_named_with_its_setting(monkeypatch, role, name):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(RepsNetError, match=f'model.{role}.backbone: cannot load "{name}"'):
        fetch_spec(role, name)


def test_a_decoder_of_another_family_is_refused():
    spec = BackboneSpec('{"model_type": "bloom"}', PreprocessorConfig())
    with pytest.raises(RepsNetError, match=r"is a bloom model\. Use a GPT-2 or BERT"):
        build_backbone("decoder", spec, ModelConfig())


def test_resnext_101_has_the_published_number_of_weights():
    with torch.device("meta"):
        network = ResNeXt("resnext101_32x8d")
    imagenet_head = 2048 * 1000 + 1000
    assert sum(p.numel() for p in network.parameters()) + imagenet_head == 88_791_336


@pytest.mark.slow
def test_our_resnet_18_loads_timm_weights_and_computes_what_transformers_would():
    from transformers import ResNetConfig, ResNetModel

    name = "timm/resnet18.a1_in1k"
    ours = build_backbone("vision", fetch_spec("vision", name), ModelConfig(), name).module.eval()
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    theirs = ResNetModel(ResNetConfig(layer_type="basic", **sizes)).eval()

    def in_order(network, shortcut):
        weights = network.state_dict()
        return [weights[key] for key in sorted(weights, key=lambda key: shortcut in key)]

    pairs = zip(in_order(theirs, "shortcut"), in_order(ours, "downsample"), strict=True)
    for target, source in pairs:
        target.copy_(source)
    pixels = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(pixels), theirs(pixels).last_hidden_state, atol=1e-3, rtol=1e-3)
    assert ours.channels == 512


@pytest.mark.slow
def test_our_resnext_loads_timm_weights_and_computes_what_transformers_does():
    from huggingface_hub import hf_hub_download

    name = "timm/resnet50.a1_in1k"  # the same network with one group; microsoft/ has its copy
    ours = build_backbone("vision", fetch_spec("vision", name), ModelConfig(), name).module.eval()
    theirs = AutoModel.from_pretrained("microsoft/resnet-50").eval()
    published = load_file(hf_hub_download(name, "model.safetensors"))
    assert torch.equal(ours.conv1.weight, published["conv1.weight"])
    pixels = torch.randn(1, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(pixels), theirs(pixels).last_hidden_state, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-bert/bert-base-uncased"])
def test_text_comes_out_with_its_case_and_measurements(name):
    spec = fetch_spec("decoder", name)
    tokens, usual = used_tokens(spec, [REPORT]), spellings(spec, [REPORT])
    vocabulary = TokenVocabulary(spec, tokens, usual, cased=True)
    assert len(tokens) < 30
    assert vocabulary.decode([*vocabulary.encode(REPORT), vocabulary.end]) == REPORT
