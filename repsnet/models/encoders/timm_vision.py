"""Builds timm's encoders and open_clip's vision towers. Both come with the extra `timm`."""

import importlib
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from repsnet.errors import RepsNetError
from repsnet.models.encoders.freezing import find_blocks
from repsnet.models.encoders.pretrained import WeightFiles, load_weights, read_weights
from repsnet.models.encoders.spec import JsonConfig

OPEN_CLIP_CONFIG = "open_clip_config.json"
OPEN_CLIP_WEIGHTS = WeightFiles("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


class TimmEncoder(nn.Module):
    """A timm model without its head."""

    def __init__(self, model: Any, layers: int | None) -> None:
        super().__init__()
        self.model: Any = model
        if hasattr(model, "attn_pool"):
            model.attn_pool = None
        blocks = getattr(model, "blocks", None)
        if layers and blocks and list(blocks) == find_blocks(model):  # it has no stages
            model.blocks = blocks[:layers]

    def set_input_size(self, size: int) -> None:
        if hasattr(self.model, "set_input_size"):
            self.model.set_input_size(img_size=(size, size))

    def forward(self, pixels: Tensor) -> Tensor:
        hidden: Tensor = self.model.forward_features(pixels)
        if hidden.ndim == 3 and getattr(self.model, "cls_token", None) is None:
            # A register that comes first must not pass for a class token.
            return hidden[:, getattr(self.model, "num_prefix_tokens", 0) :]
        return hidden


class OpenClipViT(nn.Module):
    """open_clip's own vision transformer, without its pooling and projection."""

    def __init__(self, model: Any, layers: int | None) -> None:
        super().__init__()
        self.model: Any = model
        if model.attn_pool is not None and model.attn_pool_contrastive is None:
            model.ln_post = nn.Identity()  # in CoCa it follows the pooling
        model.proj = model.attn_pool = model.attn_pool_contrastive = None
        model.transformer.resblocks = model.transformer.resblocks[:layers]

    def set_input_size(self, size: int) -> None:
        model = self.model
        grid = [size // patch for patch in model.patch_size]
        resample = _library("timm.layers").resample_abs_pos_embed
        positions = resample(model.positional_embedding.detach()[None], grid, num_prefix_tokens=1)
        model.positional_embedding = nn.Parameter(positions[0])

    def forward(self, pixels: Tensor) -> Tensor:
        hidden: Tensor = self.model.ln_post(self.model.transformer(self.model._embeds(pixels)))
        return hidden


def accepts_timm(config: JsonConfig) -> bool:
    if "architecture" not in config or "pretrained_cfg" not in config:
        return False
    _check_registered(config["architecture"])
    return True


def build_timm(config: JsonConfig, layers: int | None, source: str | None) -> nn.Module:
    published = config["pretrained_cfg"]
    size = {key: published[key] for key in ("input_size", "fixed_input_size") if key in published}
    fixed = {"pretrained": False, "checkpoint_path": None, "features_only": False, "num_classes": 0}
    arguments = (config.get("model_args") or {}) | fixed | {"pretrained_cfg_overlay": size}
    model = _library("timm").create_model(config["architecture"], **arguments)
    encoder = TimmEncoder(model, layers)
    if source:
        load_weights(model, read_weights(source, WeightFiles()))
    return encoder


def accepts_open_clip(config: JsonConfig) -> bool:
    if "model_cfg" not in config:
        return False
    _library("open_clip")
    vision = config["model_cfg"]["vision_cfg"]
    if trunk := vision.get("timm_model_name"):
        _check_registered(trunk)
    elif isinstance(vision.get("layers"), list):
        raise RepsNetError(
            "model.vision.backbone is one of open_clip's modified ResNets. Use timm's copy of "
            "its vision tower, such as timm/resnet50_clip.openai."
        )
    return True


def build_open_clip(config: JsonConfig, layers: int | None, source: str | None) -> nn.Module:
    clip = config["model_cfg"]
    # Dropped patches would leave holes in the grid, and the trunk's weights are the checkpoint's.
    vision = clip["vision_cfg"] | {"patch_dropout": 0.0, "timm_model_pretrained": False}
    if arguments := vision.get("timm_model_kwargs"):
        vision["timm_model_kwargs"] = arguments | {"checkpoint_path": None}
    # open_clip's public builders make the text tower too, and ask the hub for its config.
    build_tower = _library("open_clip.model")._build_vision_tower
    tower = build_tower(clip["embed_dim"], vision, clip.get("quick_gelu", False))
    encoder: TimmEncoder | OpenClipViT
    if hasattr(tower, "trunk"):
        tower.trunk.reset_classifier(0)
        encoder, prefix = TimmEncoder(tower.trunk, layers), "visual.trunk."
    else:
        encoder, prefix = OpenClipViT(tower, layers), "visual."
    if source:
        load_weights(encoder.model, read_weights(source, OPEN_CLIP_WEIGHTS), prefix)
    return encoder


def _check_registered(architecture: str) -> None:
    """timm would take a name such as `hf-hub:...` as a place to download from."""
    if ":" in architecture or not _library("timm").is_model(architecture):
        raise RepsNetError(
            f'model.vision.backbone: timm has no architecture "{architecture}". '
            "Upgrade it with `pip install --upgrade timm`, or use another encoder."
        )


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:  # the latter from a torchvision for another torch
        raise RepsNetError(
            f"model.vision.backbone needs {name.partition('.')[0]}, which does not import "
            f"({error}). Install the extra with `pip install 'repsnet[timm]'`, and a torchvision "
            "that was built for your torch."
        ) from error
