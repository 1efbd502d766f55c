"""Reads a published checkpoint, in a folder or on the hub: its files, weights and preprocessing."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor, nn

from repsnet.models.encoders.spec import JsonConfig, PreprocessorConfig

_OPTIONAL = re.compile(r"pooler|num_batches_tracked")  # unused, so a checkpoint may lack them


class WeightFiles(NamedTuple):
    safetensors: str = "model.safetensors"
    pickled: str = "pytorch_model.bin"


def checkpoint_file(source: str, name: str) -> Path:
    return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))


def optional_json(source: str, name: str) -> JsonConfig:
    """The file's contents, or nothing if the checkpoint has no such file."""
    try:
        return dict(json.loads(checkpoint_file(source, name).read_bytes()))
    except (FileNotFoundError, EntryNotFoundError):
        return {}


def read_weights(source: str, names: WeightFiles) -> dict[str, Tensor]:
    try:
        return load_file(checkpoint_file(source, names.safetensors))
    except (FileNotFoundError, EntryNotFoundError):
        try:
            pickled = checkpoint_file(source, names.pickled)
            return dict(torch.load(pickled, map_location="cpu", weights_only=True))
        except (FileNotFoundError, EntryNotFoundError):
            raise ValueError(f"it has neither {names.safetensors} nor {names.pickled}") from None


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], prefix: str = "") -> None:
    """Fill the whole module from the weights under `prefix`. Heads and later blocks are ignored."""
    own = module.state_dict()
    fitting = {
        name: weights[prefix + name]
        for name, tensor in own.items()
        if prefix + name in weights and weights[prefix + name].shape == tensor.shape
    }
    refuse_missing(set(own) - set(fitting))
    module.load_state_dict(fitting, strict=False)


def refuse_missing(names: set[str]) -> None:
    """Refuse a checkpoint that lacks these weights, which the libraries would leave random."""
    if missing := sorted(name for name in names if not _OPTIONAL.search(name)):
        raise ValueError(f"its weights lack {missing[0]} and {len(missing) - 1} more")


def pixel_statistics(source: str, config: JsonConfig) -> PreprocessorConfig:
    """The checkpoint's rescaling and normalisation, as one mean and std of pixels in 0 to 1."""
    if own := config.get("pretrained_cfg") or config.get("preprocess_cfg"):  # timm, open_clip
        return PreprocessorConfig(mean=own["mean"], std=own["std"])
    processor = optional_json(source, "preprocessor_config.json")
    processor = processor or optional_json(source, "processor_config.json").get(
        "image_processor", {}
    )
    normalises = processor.get("do_normalize", True)
    if processor.get("do_flip_channel_order"):
        raise ValueError("it reads colours as BGR, which is not supported")
    if normalises and not {"image_mean", "image_std"} <= processor.keys():
        raise ValueError("it has no preprocessor_config.json with its pixel statistics")
    mean = _per_channel(processor["image_mean"] if normalises else 0)
    std = _per_channel(processor["image_std"] if normalises else 1)
    rescales = processor.get("do_rescale", True)
    if rescales and processor.get("rescale_offset"):  # EfficientNet subtracts 1 after rescaling,
        mean = [value + 1 for value in mean]
    if processor.get("include_top"):  # and divides by its std once more
        std = [a * b for a, b in zip(std, _per_channel(processor["image_std"]), strict=True)]
    white = 255 * (processor.get("rescale_factor", 1 / 255) if rescales else 1)
    if not math.isclose(white, 1):
        mean, std = [value / white for value in mean], [value / white for value in std]
    return PreprocessorConfig.model_validate({"mean": mean, "std": std})


def _per_channel(value: Any) -> list[float]:
    return value if isinstance(value, list) else [value] * 3
