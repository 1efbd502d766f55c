"""Builds any vision encoder that transformers has, or the vision tower of a larger model."""

import inspect
import json

import torch
import transformers
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoConfig, PreTrainedConfig, PreTrainedModel

from repsnet.errors import RepsNetError
from repsnet.models.encoders.cvt_attention import fuse_attention
from repsnet.models.encoders.pretrained import refuse_missing
from repsnet.models.encoders.spec import JsonConfig

# Where checkpoints of several towers keep the vision tower's weights.
_TOWER_PREFIX = r"^(?:model\.)?(?:(?:vision_tower|vision_model)\.)+"
_STAGE_COUNTS = ("num_stages", "num_layers", "num_encoder_blocks")


def accepts(config: JsonConfig) -> bool:
    """Whether transformers knows the model. One that does not read single images is an error."""
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        return False
    tower = _tower_config(config)
    model = _model_class(tower)
    arguments = inspect.signature(model.forward).parameters if model else {}
    required = {
        name
        for name, argument in arguments.items()
        if argument.default is argument.empty and argument.kind is argument.POSITIONAL_OR_KEYWORD
    }
    if "pixel_values" not in arguments or "input_ids" in arguments:
        problem = "has no image encoder that runs on its own"
    elif extra := sorted(required - {"self", "pixel_values"}):
        problem = f"reads packed patches (it needs {extra[0]}), not images of one size"
    elif hasattr(tower, "num_frames"):
        problem = "reads videos"
    else:
        return True
    raise RepsNetError(
        f"model.vision.backbone is a {config['model_type']} model, which {problem}. "
        "Use an image encoder, such as facebook/dinov2-small or google/siglip-base-patch16-224."
    )


def build(config: JsonConfig, layers: int | None, source: str | None) -> nn.Module:
    tower = _tower_config(config)
    model = _model_class(tower)
    assert model is not None
    stages = len(getattr(tower, "depths", ()))
    if layers:
        _keep_first_blocks(tower, layers)
    unfilled: set[str] = set()
    module: nn.Module
    loading: dict[str, set[str]]
    if source:
        module, loading = model.from_pretrained(  # type: ignore[misc]
            source,
            config=tower,
            dtype=torch.float32,
            key_mapping={_TOWER_PREFIX: ""} if "vision_config" in config else None,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        unfilled = loading["missing_keys"] | {entry[0] for entry in loading["mismatched_keys"]}
    else:
        module = model._from_config(tower, dtype=torch.float32)
    if hasattr(module, "pooler") and "add_pooling_layer" in inspect.signature(model).parameters:
        module.pooler = None  # type: ignore[assignment]  # unused, and often not in the checkpoint
    if len(getattr(tower, "depths", ())) < stages:  # the final norm has the last stage's width
        for name, child in list(module.named_children()):
            if isinstance(child, nn.LayerNorm):
                setattr(module, name, nn.Identity())
    fuse_attention(module)
    refuse_missing(unfilled & module.state_dict().keys())
    return module


def hidden_state(module: nn.Module, pixels: Tensor) -> Tensor:
    """The last hidden state of a transformers model, or the output of any other module."""
    if not isinstance(module, PreTrainedModel):
        return module(pixels)  # type: ignore[no-any-return]
    arguments = inspect.signature(module.forward).parameters
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in arguments else {}
    return module(pixel_values=pixels, **options).last_hidden_state  # type: ignore[no-any-return]


def _tower_config(config: JsonConfig) -> PreTrainedConfig:
    fields = json.loads(json.dumps(config))  # transformers changes what it is given
    if fields["model_type"] == "vit_mae":  # a plain ViT, once it stops hiding and shuffling patches
        fields["model_type"] = "vit"
    whole = AutoConfig.for_model(**fields)
    tower: PreTrainedConfig = getattr(whole, "vision_config", None) or whole
    tower._attn_implementation = None  # a config could name a kernel on the hub, which is code
    tower.return_dict = True
    if tower.model_type == "siglip_vision_model":
        tower.vision_use_head = False  # its pooling head was trained on the last block alone
    return tower


def _model_class(config: PreTrainedConfig) -> type[PreTrainedModel] | None:
    """Always one of transformers' own classes, whatever code the checkpoint's repository has."""
    found: object
    if type(config) in MODEL_MAPPING:
        found = MODEL_MAPPING[type(config)]
    else:  # some towers, such as BLIP's, are in no table
        found = getattr(transformers, type(config).__name__.replace("Config", "Model"), None)
    return found if isinstance(found, type) and issubclass(found, PreTrainedModel) else None


def _keep_first_blocks(config: PreTrainedConfig, layers: int) -> None:
    """A staged model's blocks are counted through its stages, and later stages are dropped."""
    depths = list(getattr(config, "depths", ()))
    if not depths:
        if hasattr(config, "num_hidden_layers"):
            config.num_hidden_layers = min(layers, config.num_hidden_layers)
        return
    kept = [min(depth, layers - sum(depths[:stage])) for stage, depth in enumerate(depths)]
    kept = [depth for depth in kept if depth > 0]
    for name, value in vars(config).copy().items():
        if isinstance(value, list | tuple) and len(value) == len(depths):  # one entry a stage
            setattr(config, name, value[: len(kept)])
        elif name in _STAGE_COUNTS:
            setattr(config, name, len(kept))
    config.depths = kept
