"""Pretrained networks from a Hugging Face id, a local folder or an `s3://` folder."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pickle import UnpicklingError

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from repsnet.errors import RepsNetError
from repsnet.models.encoders import debug_models
from repsnet.models.encoders.pretrained import checkpoint_file, refuse_missing
from repsnet.models.encoders.snapshots import locate
from repsnet.models.encoders.spec import BackboneSpec, PreprocessorConfig, Role
from repsnet.models.encoders.vision_loaders import build_vision, fetch_vision_spec
from repsnet.models.gpu_path import takes_gpu_path
from repsnet.settings.schema import DecoderConfig, ModelConfig
from repsnet.storage.disk import translate_disk_full

_DECODER_TYPES = ("gpt2", "bert")  # they have cross-attention, and obey the mask of a `Draft`
_NEW = re.compile(r"cross|^cls\.")  # layers that a decoder adds to its checkpoint's
_DROPOUTS = ("resid_pdrop", "embd_pdrop", "hidden_dropout_prob")
# Drawing a mask for every attention weight is slow on a CPU, and the other dropouts suffice.
_ATTENTION_DROPOUTS = ("attn_pdrop", "attention_probs_dropout_prob")


@dataclass(frozen=True)
class Backbone:
    """A built network, and the spec that builds it again."""

    module: nn.Module
    spec: BackboneSpec


def fetch_spec(
    role: Role, name: str, corpus: Iterable[str] = (), *, mirror: str | None = None
) -> BackboneSpec:
    """Read a backbone's spec, without its weights. `corpus` gives a debug one its vocabulary."""
    if name.startswith(debug_models.PREFIX):
        return debug_models.debug_spec(role, name, corpus)
    with _fetching(role, name, mirror) as source:
        if role == "vision":
            return fetch_vision_spec(source)
        checkpoint_file(source, "config.json").read_bytes()  # the plainest error for a wrong name
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        start = _first(tokenizer.cls_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id)
        end = _first(tokenizer.sep_token_id, tokenizer.eos_token_id)
        # Old configs lack the model type, which transformers then infers.
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        return BackboneSpec(
            config.to_json_string(use_diff=False),
            PreprocessorConfig(start=start, end=end),
            tokenizer.backend_tokenizer.to_str(),
        )


def build_backbone(
    role: Role,
    spec: BackboneSpec,
    settings: ModelConfig,
    weights: str | None = None,
    *,
    mirror: str | None = None,
) -> Backbone:
    """Build a backbone with random weights, or with those published under the name `weights`."""
    if weights is None or weights.startswith(debug_models.PREFIX):
        return Backbone(_build(role, spec, settings, None), spec)
    with _fetching(role, weights, mirror) as source:
        return Backbone(_build(role, spec, settings, source), spec)


def load_backbone(
    role: Role, name: str, settings: ModelConfig, mirror: str | None = None
) -> Backbone:
    """Build a backbone with its published weights, leaving the caller's random state as it is."""
    with torch.random.fork_rng(devices=[]):
        spec = fetch_spec(role, name, mirror=mirror)
        return build_backbone(role, spec, settings, name, mirror=mirror)


def _build(role: Role, spec: BackboneSpec, settings: ModelConfig, source: str | None) -> nn.Module:
    if role == "vision":
        return build_vision(spec, settings.vision.layers, source)
    config = AutoConfig.for_model(**json.loads(spec.config))
    if role == "decoder":
        _configure_decoder(config, settings.decoder)
    auto = AutoModelForCausalLM if role == "decoder" else AutoModel
    module: nn.Module
    if source:
        module, loading = auto.from_pretrained(  # type: ignore[misc]
            source, config=config, dtype=torch.float32, output_loading_info=True
        )
        refuse_missing({name for name in loading["missing_keys"] if not _NEW.search(name)})
    else:
        module = auto.from_config(config, dtype=torch.float32)  # type: ignore[no-untyped-call]
    if role == "decoder":
        module.register_forward_pre_hook(_choose_attention)
    elif config.model_type == "bert":
        module.pooler = None  # type: ignore[assignment]  # unused, and often not in the checkpoint
    return module


def _configure_decoder(config: transformers.PreTrainedConfig, settings: DecoderConfig) -> None:
    if config.model_type not in _DECODER_TYPES:
        raise RepsNetError(
            f"model.decoder.backbone is a {config.model_type} model. Use a GPT-2 or BERT model."
        )
    cross = settings.conditioning == "cross-attention"
    changes: dict[str, object] = {"is_decoder": True, "add_cross_attention": cross}
    changes |= {name: settings.dropout for name in _DROPOUTS if hasattr(config, name)}
    changes |= {name: 0.0 for name in _ATTENTION_DROPOUTS if hasattr(config, name)}
    if getattr(config, "activation_function", None) == "gelu_new":
        changes["activation_function"] = "gelu_pytorch_tanh"  # the same function in one kernel
    if settings.layers:
        changes["num_hidden_layers"] = min(settings.layers, config.num_hidden_layers)
    config.update(changes)


def attention_kernel(device: torch.device) -> str:
    """A decoder's. On short texts, eager attention has 3 times the fused CPU kernel's speed."""
    return "sdpa" if takes_gpu_path(device) else "eager"


def _choose_attention(decoder: transformers.PreTrainedModel, _: object) -> None:
    """At each pass, since a model is built on the CPU and moved afterwards."""
    if decoder.config._attn_implementation != (kernel := attention_kernel(decoder.device)):
        decoder.config._attn_implementation = kernel


def _first(*ids: int | None) -> int:
    found = next((token for token in ids if token is not None), None)
    if found is None:
        raise ValueError("its tokenizer has no token that ends a text")
    return found


@contextmanager
def _fetching(role: Role, name: str, mirror: str | None) -> Iterator[str]:
    """Yield the folder or hub id to load from, with transformers' log silenced."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with failures_explained(role, name):
            yield locate(name, mirror)
    finally:
        transformers.logging.set_verbosity(verbosity)


@contextmanager
def failures_explained(role: Role, name: str) -> Iterator[None]:
    """Turn what the hub's client and transformers raise into one short error."""
    try:
        with translate_disk_full("the Hugging Face cache (HF_HOME)"):
            yield
    except (
        OSError,
        ValueError,
        KeyError,
        SafetensorError,
        UnpicklingError,
        StrictDataclassError,
    ) as error:
        cause = re.split(r"\n|\. ", str(error).strip())[0][:200].rstrip(".")
        raise RepsNetError(
            f'model.{role}.backbone: cannot load "{name}" ({cause}). Check the name and the '
            "connection to the Hugging Face hub. With no internet, make a copy with `repsnet "
            "backbones` and name its folder in the setting `backbones`."
        ) from error
