"""The table of libraries that build vision encoders, and the choice among them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from repsnet.errors import RepsNetError
from repsnet.models.encoders import resnext, timm_vision, transformers_vision
from repsnet.models.encoders.freezing import find_blocks
from repsnet.models.encoders.pretrained import (
    WeightFiles,
    checkpoint_file,
    optional_json,
    pixel_statistics,
)
from repsnet.models.encoders.spec import BackboneSpec, JsonConfig

# Stored models of these were trained on the whole encoder, whatever `layers` says.
_NEVER_CUT = ("resnet", "cvt")


@dataclass(frozen=True)
class VisionLoader:
    """One way to build an encoder from a checkpoint's config.

    `build(config, layers, source)` keeps the first `layers` blocks if it can, and loads the
    weights of the folder or hub id `source`, if there is one. Its module maps normalised pixels to
    a feature map or to tokens; `find_layout` does the rest. If the module has
    `set_input_size(size)`, that is called first.
    """

    accepts: Callable[[JsonConfig], bool]
    build: Callable[[JsonConfig, int | None, str | None], nn.Module]
    weight_files: WeightFiles = field(default_factory=WeightFiles)


LOADERS = [  # the first that accepts a config builds it
    VisionLoader(resnext.accepts, resnext.build),
    VisionLoader(timm_vision.accepts_timm, timm_vision.build_timm),
    VisionLoader(
        timm_vision.accepts_open_clip, timm_vision.build_open_clip, timm_vision.OPEN_CLIP_WEIGHTS
    ),
    VisionLoader(transformers_vision.accepts, transformers_vision.build),
]


def fetch_vision_spec(source: str) -> BackboneSpec:
    """Some checkpoints come in two formats. transformers' is preferred, since it needs no extra."""
    name, config = "config.json", optional_json(source, "config.json")
    if not any(loader.accepts(config) for loader in LOADERS) and (
        open_clip := optional_json(source, timm_vision.OPEN_CLIP_CONFIG)
    ):
        name, config = timm_vision.OPEN_CLIP_CONFIG, open_clip
    text = checkpoint_file(source, name).read_text("utf-8")
    find_loader(config)
    return BackboneSpec(text, pixel_statistics(source, config))


def find_loader(config: JsonConfig) -> VisionLoader:
    for loader in LOADERS:
        if loader.accepts(config):
            return loader
    kind = config.get("model_type") or config.get("architecture") or "nameless"
    raise RepsNetError(
        f"model.vision.backbone is a {kind} model, which transformers, timm and open_clip do not "
        "know, and code from a model's repository is never run. Use another encoder, or upgrade "
        "transformers if the model is new."
    )


def build_vision(spec: BackboneSpec, layers: int | None, source: str | None) -> nn.Module:
    if spec.architecture in _NEVER_CUT or resnext.is_resnext(spec.architecture):
        layers = None
    config = json.loads(spec.config)
    try:
        module = find_loader(config).build(config, layers, source)
    except ImportError as error:  # a few of transformers' models need another library
        cause = " ".join(str(error).split()).partition(". ")[0]
        raise RepsNetError(f"model.vision.backbone: {cause}. Install it with pip.") from error
    if layers and not 0 < len(find_blocks(module)) <= layers:
        raise RepsNetError(
            f"model.vision.layers: this {spec.architecture} encoder cannot be cut after block "
            f"{layers}. Set model.vision.layers=null, to use all of it."
        )
    return module
