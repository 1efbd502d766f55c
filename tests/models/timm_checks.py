"""timm's and open_clip's encoders against their stock models. test_timm_vision.py runs them."""

import json
import socket

import open_clip
import pytest
import timm
import torch
from safetensors.torch import save_file
from transformers.initialization import no_init_weights

from repsnet.errors import RepsNetError
from repsnet.models.encoders.backbones import build_backbone, load_backbone
from repsnet.models.encoders.download import EncoderSource, download_backbones
from repsnet.models.encoders.freezing import find_blocks
from repsnet.models.encoders.resnext import ResNeXt
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.settings.schema import ModelConfig

STATISTICS = {"mean": [0.25] * 3, "std": [0.5] * 3}
TEXT = {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
SMALL_VIT = {"embed_dim": 32, "depth": 2, "num_heads": 2}


def settings(name, **vision):
    vision = {"backbone": str(name), "frozen": False} | vision
    return ModelConfig(vision=vision, text={"backbone": "random:bert"}, decoder={"backbone": None})


def encoder(name, size=224, mirror=None, **vision):
    model = settings(name, **vision)
    return VisionEncoder(
        load_backbone("vision", str(name), model, mirror), model.vision, size
    ).eval()


def images(size=224):
    random = torch.Generator().manual_seed(1)
    return torch.randint(0, 256, (1, 3, size, size), dtype=torch.uint8, generator=random)


def normalised(size=224):
    return (images(size) / 255 - 0.25) / 0.5


def varied(model):
    for weight in model.eval().requires_grad_(False).parameters():
        weight += 0.02 * torch.randn_like(weight)
    return model


def publish_timm(folder, architecture, **arguments):
    torch.manual_seed(0)
    model = varied(timm.create_model(architecture, pretrained_cfg_overlay=STATISTICS, **arguments))
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def publish_open_clip(folder, vision, *, quick_gelu=False, pickled=False):
    torch.manual_seed(0)
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": TEXT, "quick_gelu": quick_gelu}
    model = varied(open_clip.CLIP(**config))
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"model_cfg": config, "preprocess_cfg": STATISTICS})
    (folder / "open_clip_config.json").write_text(text)
    if pickled:
        torch.save(model.state_dict(), folder / "open_clip_pytorch_model.bin")
    else:
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return model.visual


def assert_tokens(vision, feature_map, class_token=None):
    regions = feature_map.flatten(2).transpose(1, 2)
    summary = regions.amax(dim=1) if class_token is None else class_token
    tokens = vision(images(vision.size))
    torch.testing.assert_close(tokens[:, 1:], regions, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(tokens[:, 0], summary, atol=1e-3, rtol=1e-3)
    assert vision.has_class_token == (class_token is not None)


def assert_it_is_rebuilt(vision, **changes):
    model = settings("stored", **changes)
    with no_init_weights():
        backbone = build_backbone("vision", vision.spec, model)
        rebuilt = VisionEncoder(backbone, model.vision, vision.size).eval()
    rebuilt.load_state_dict(vision.state_dict())
    assert torch.equal(rebuilt(images(vision.size)), vision(images(vision.size)))


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_base_patch16_224", {}),
        ("vit_base_patch16_224", {"reg_tokens": 4}),
        ("vit_base_patch16_224", {"reg_tokens": 4, "class_token": False, "global_pool": "avg"}),
        ("vit_base_patch16_siglip_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("eva02_base_patch16_clip_224", {}),
    ],
)
@pytest.mark.parametrize(("layers", "size"), [(None, 224), (1, 96)])
def test_a_timm_transformer_gives_its_own_tokens(architecture, arguments, layers, size, tmp_path):
    stock = publish_timm(tmp_path, architecture, **SMALL_VIT, **arguments)
    stock.set_input_size((size, size))
    [output] = stock.forward_intermediates(
        normalised(size),
        indices=[(layers or 2) - 1],
        norm=True,
        return_prefix_tokens=True,
        intermediates_only=True,
    )
    feature_map, leading = output if isinstance(output, tuple) else (output, None)
    vision = encoder(tmp_path, size, layers=layers, grid=size // 16)
    assert_tokens(vision, feature_map, None if stock.cls_token is None else leading[:, 0])
    assert_it_is_rebuilt(vision, layers=layers, grid=size // 16)


@pytest.mark.parametrize(
    "architecture",
    ["swin_tiny_patch4_window7_224", "convnext_atto", "densenet121", "efficientnet_b0"],
)
def test_a_staged_timm_model_gives_its_last_feature_map_and_cannot_be_cut(architecture, tmp_path):
    feature_map = publish_timm(tmp_path, architecture).forward_features(normalised())
    if "swin" in architecture:
        feature_map = feature_map.permute(0, 3, 1, 2)
    vision = encoder(tmp_path, grid=7)
    assert_tokens(vision, feature_map)
    assert_it_is_rebuilt(vision, grid=7)
    with pytest.raises(RepsNetError, match=r"model\.vision\.layers=null"):
        encoder(tmp_path, layers=2)


@pytest.mark.parametrize(
    "architecture",
    [
        *("vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "convnext_atto"),
        *("densenet121", "efficientnet_b0", "seresnet18", "mobilenetv3_small_050"),
    ],
)
def test_checkpointing_a_timm_model_saves_memory_and_changes_nothing(
    architecture, tmp_path, assert_checkpointing_works
):
    publish_timm(tmp_path, architecture)
    assert_checkpointing_works(encoder(tmp_path), lambda vision: vision(images()))


def test_only_a_timm_transformers_last_block_is_tuned(tmp_path):
    publish_timm(tmp_path, "vit_base_patch16_224", **SMALL_VIT)
    blocks = find_blocks(encoder(tmp_path, tuned_blocks=1).backbone)
    trained = [{weight.requires_grad for weight in block.parameters()} for block in blocks]
    assert trained == [{False}, {True}]


@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"]
)
@torch.no_grad()
def test_published_timm_weights_give_the_stock_models_tokens(name):
    stock = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    mean, std = (torch.tensor(stock.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    hidden = stock.forward_features((images() / 255 - mean) / std)
    if "resnet" in name:
        vision = encoder(name, grid=7)
        assert isinstance(vision.backbone, ResNeXt)  # as without the extra
        assert_tokens(vision, hidden)
    else:
        assert_tokens(encoder(name), hidden[:, 1:].transpose(1, 2), hidden[:, 0])


@pytest.mark.parametrize("layers", [None, 1])
def test_open_clips_own_transformer_gives_its_tokens(layers, tmp_path):
    sizes = {"image_size": 64, "patch_size": 16, "width": 32, "head_width": 16, "layers": 2}
    stock = publish_open_clip(tmp_path, sizes | {"patch_dropout": 0.5}, quick_gelu=True)
    output = stock.forward_intermediates(
        normalised(64), [(layers or 2) - 1], normalize_intermediates=True, output_extra_tokens=True
    )
    [feature_map], [leading] = output["image_intermediates"], output["image_intermediates_prefix"]
    assert_tokens(encoder(tmp_path, 64, layers=layers, grid=4).train(), feature_map, leading[:, 0])
    assert_it_is_rebuilt(encoder(tmp_path, 96, layers=layers), layers=layers)


def test_a_checkpoint_shaped_like_biomedclip_is_copied_and_loads_offline(tmp_path, monkeypatch):
    """A timm trunk, pickled weights and no config.json, in a hub's cache."""
    repository, revision = tmp_path / "hub" / "models--ward--clip", "a" * 40
    trunk = {"timm_model_name": "vit_tiny_patch16_224", "timm_pool": "", "timm_proj": "linear"}
    stock = publish_open_clip(repository / "snapshots" / revision, trunk, pickled=True).trunk
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a name was looked up"))
    hidden = stock.forward_features(normalised())
    assert_tokens(encoder("ward/clip"), hidden[:, 1:].transpose(1, 2), hidden[:, 0])

    download_backbones(EncoderSource.named_in(settings("ward/clip")), tmp_path / "mirror")
    copied = {path.name for path in (tmp_path / "mirror").rglob("*") if path.is_file()}
    assert copied == {"manifest.json", "open_clip_config.json", "open_clip_model.safetensors"}
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    vision = encoder("ward/clip", mirror=str(tmp_path / "mirror"))
    assert_tokens(vision, hidden[:, 1:].transpose(1, 2), hidden[:, 0])
    assert not [name for name in vision.state_dict() if "text" in name or "head" in name]


def test_a_config_cannot_send_timm_to_another_repository(tmp_path):
    config = {"architecture": "hf-hub:ward/other", "pretrained_cfg": STATISTICS}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(RepsNetError, match="timm has no architecture"):
        encoder(tmp_path)
