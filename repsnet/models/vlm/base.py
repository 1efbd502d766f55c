"""The base model: finding its files at an exact revision, and loading them."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]
from pydantic import BaseModel
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig
from transformers.initialization import no_init_weights

from repsnet.devices import assigned_device, why_no_gpu
from repsnet.errors import RepsNetError
from repsnet.models.encoders.snapshots import (
    KIND,
    describe_snapshot,
    is_hub_id,
    locate,
    snapshot_uri,
)
from repsnet.models.vlm import debug_base
from repsnet.settings.schema import VlmConfig
from repsnet.storage.artefact import kind_of
from repsnet.storage.disk import translate_disk_full

# A repository may also hold the same weights for ONNX and others.
_SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.py", "LICENSE*")
FILES = (*_SMALL_FILES, "model*.safetensors")


class BaseRevision(BaseModel):
    """What an adapter was trained on."""

    name: str
    revision: str  # the hub's commit, or a hash of a folder's files


@dataclass(frozen=True)
class Base:
    """A stock transformers model with its processor."""

    model: Any
    processor: Any
    identity: BaseRevision
    folder: Path | None  # None for a base that is built in code: the debug one, or an empty one

    @property
    def config(self) -> PreTrainedConfig:
        config: PreTrainedConfig = self.model.config
        return config


def fetch_config(settings: VlmConfig, mirror: str | None) -> PreTrainedConfig:
    """The base's configuration, without its weights."""
    if settings.backbone == debug_base.NAME:
        return debug_base.config()
    with failures_explained(settings.backbone):
        return _config(_small_files(settings, mirror), settings)


def empty_base(settings: VlmConfig, mirror: str | None) -> Base:
    """From its configuration, with weights that are neither initialised nor quantised."""
    name, trusted = settings.backbone, settings.trust_remote_code
    if name == debug_base.NAME:
        return fetch_base(settings, mirror)
    dtype = torch.float32 if settings.weights == "fp32" else torch.bfloat16
    with failures_explained(name), no_init_weights():
        folder = _small_files(settings, mirror)
        config = _config(folder, settings)
        model = AutoModelForImageTextToText.from_config(
            config, dtype=dtype, trust_remote_code=trusted, attn_implementation="sdpa"
        )
        processor = _processor_class(config).from_pretrained(folder, trust_remote_code=trusted)
    model.tie_weights()  # skipped with the initialisation
    return Base(model.eval(), processor, BaseRevision(name=name, revision="empty"), None)


def _small_files(settings: VlmConfig, mirror: str | None) -> Path:
    source = locate(settings.backbone, mirror)
    return _download(source, settings.revision, _SMALL_FILES) if is_hub_id(source) else Path(source)


def fetch_base(settings: VlmConfig, mirror: str | None) -> Base:
    """From the hub, a mirror or a folder. `settings.revision`, if given, is the only one taken."""
    name, wanted = settings.backbone, settings.revision
    if name == debug_base.NAME:
        identity = BaseRevision(name=name, revision=debug_base.REVISION)
        return Base(debug_base.model(), debug_base.processor(), identity, None)
    with failures_explained(name):
        folder, found = _find(name, wanted, mirror)
    if wanted and found.revision != wanted:
        remedy = (
            "Name a mirror with that revision in REPSNET_BACKBONES, or name none to use the hub"
            if is_hub_id(name)
            else "Put back the files that the model was trained on"
        )
        raise RepsNetError(
            f'the base model "{name}" is needed at revision {wanted}, and the copy at hand is '
            f"{found.revision}. {remedy}."
        )
    return load_base(folder, found, settings)


def load_base(folder: Path, identity: BaseRevision, settings: VlmConfig) -> Base:
    with failures_explained(identity.name), torch.random.fork_rng(devices=[]):
        config = _config(folder, settings)
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            folder,
            config=config,
            trust_remote_code=settings.trust_remote_code,
            use_safetensors=True,
            attn_implementation="sdpa",  # a repository could otherwise name a kernel to download
            output_loading_info=True,
            **_precision(settings),
        )
        model, loading = loaded
        if missing := sorted(loading["missing_keys"]):  # transformers would leave them random
            raise ValueError(f"its weights lack {missing[0]} and {len(missing) - 1} more")
        processor = _processor_class(config).from_pretrained(
            folder, trust_remote_code=settings.trust_remote_code
        )
    return Base(model.eval(), processor, identity, folder)


def download_base(settings: VlmConfig, target: Path) -> BaseRevision:
    """From the hub, whatever mirror is named, with its processor and its chat template."""
    name, wanted = settings.backbone, settings.revision
    with failures_explained(name):
        source = _cached(name, wanted) or _download(name, wanted, FILES)
    identity = BaseRevision(name=name, revision=source.name)
    copy_base(source, target)
    load_base(target, identity, settings)  # here, while there is a hub to go back to
    return identity


def copy_base(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in _files(source):
        shutil.copyfile(path, target / path.name)


def check_quantisation(settings: VlmConfig) -> None:
    if settings.weights == "nf4" and not find_spec("bitsandbytes"):
        raise RepsNetError(
            "model.vlm.weights=nf4 (QLoRA) needs bitsandbytes and a GPU. Install repsnet[qlora], "
            "or train with model.vlm.weights=bf16 or fp32."
        )


def _precision(settings: VlmConfig) -> dict[str, object]:
    if settings.weights != "nf4":
        return {"dtype": torch.float32 if settings.weights == "fp32" else torch.bfloat16}
    check_quantisation(settings)
    if (device := assigned_device()).type != "cuda":
        raise RepsNetError(
            f"model.vlm.weights=nf4 (QLoRA) needs a GPU, but {why_no_gpu()}, or "
            "train with model.vlm.weights=bf16 or fp32."
        )
    quantisation = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=torch.bfloat16,
        bnb_4bit_quant_storage=torch.bfloat16,
    )
    return {
        "dtype": torch.bfloat16,
        "quantization_config": quantisation,
        "device_map": {"": device.index},
    }


def _find(name: str, revision: str | None, mirror: str | None) -> tuple[Path, BaseRevision]:
    mirror = mirror or os.environ.get("REPSNET_BACKBONES")
    if is_hub_id(name) and not mirror:
        folder = _cached(name, revision) or _download(name, revision, FILES)
        return folder, BaseRevision(name=name, revision=folder.name)
    folder = Path(locate(name, mirror))
    uri = snapshot_uri(mirror, name) if mirror and is_hub_id(name) else name
    if kind_of(uri) == KIND:
        snapshot = describe_snapshot(uri)
        return folder, BaseRevision(name=snapshot.name, revision=snapshot.revision)
    if not (folder / "config.json").is_file():
        raise RepsNetError(
            f"the base model's folder {name} is missing, or has no config.json. Put it there. A "
            "model trained with model.vlm.self_contained=true needs no such folder."
        )
    digest = hashlib.sha256()
    for path in _files(folder):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return folder, BaseRevision(name=name, revision=digest.hexdigest())


def _cached(name: str, revision: str | None) -> Path | None:
    """A commit never changes, so a whole copy of it needs no network."""
    with suppress(OSError):
        if revision:
            folder = _download(name, revision, FILES, offline=True)
            index, shards = folder / "model.safetensors.index.json", ["model.safetensors"]
            if index.is_file():
                shards = json.loads(index.read_bytes())["weight_map"].values()
            return folder if all((folder / shard).is_file() for shard in shards) else None
    return None


def _download(
    name: str, revision: str | None, patterns: tuple[str, ...], *, offline: bool = False
) -> Path:
    folder = snapshot_download(
        name,
        revision=revision,
        allow_patterns=list(patterns),
        ignore_patterns=["*/*"],
        local_files_only=offline,
    )
    return Path(folder)


def _files(folder: Path) -> list[Path]:
    return sorted({path for pattern in FILES for path in folder.glob(pattern) if path.is_file()})


def _config(folder: Path, settings: VlmConfig) -> PreTrainedConfig:
    name, stored = settings.backbone, json.loads((folder / "config.json").read_bytes())
    kind, has_code = stored.get("model_type"), "auto_map" in stored
    known = kind in transformers.CONFIG_MAPPING and (
        transformers.CONFIG_MAPPING[kind] in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    if not known and not has_code:
        raise RepsNetError(
            f'model.vlm.backbone: "{name}" is a {kind} model, which transformers does not know as '
            "an image-text model. Name one such as HuggingFaceTB/SmolVLM-256M-Instruct."
        )
    if not known and not settings.trust_remote_code:
        raise RepsNetError(
            f'model.vlm.backbone: "{name}" needs Python code from its own repository. Read that '
            "code, and if you trust it, set model.vlm.trust_remote_code=true."
        )
    config: PreTrainedConfig = AutoConfig.from_pretrained(
        folder, trust_remote_code=settings.trust_remote_code
    )
    return config


def _processor_class(config: PreTrainedConfig) -> Any:
    """Without its video processor, which needs torchvision."""
    if config.model_type == "smolvlm":  # the same prompts; its own class needs num2words, for video
        return transformers.Idefics3Processor
    if type(config) not in transformers.PROCESSOR_MAPPING:
        return AutoProcessor
    stock: Any = transformers.PROCESSOR_MAPPING[type(config)]
    parts = [part for part in stock.get_attributes() if part != "video_processor"]
    if parts == stock.get_attributes():
        return AutoProcessor
    return type(stock.__name__, (stock,), {"get_attributes": classmethod(lambda _: parts)})


@contextmanager
def failures_explained(name: str) -> Iterator[None]:
    """Keep transformers quiet, and turn what it and the hub's client raise into one short error."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with translate_disk_full("the Hugging Face cache (HF_HOME)"), disable_progress_bars():
            yield
    except (OSError, ValueError, KeyError, ImportError, SafetensorError) as error:
        raise RepsNetError(
            f'model.vlm.backbone: cannot load "{name}" ({first_sentence(error)}). Check the name, '
            "the connection to the Hugging Face hub and, for a gated model, HF_TOKEN. With no "
            "internet, make a copy with `repsnet backbones` and name it in REPSNET_BACKBONES."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def first_sentence(error: Exception) -> str:
    return re.split(r"\n|\. ", str(error).strip())[0][:200].rstrip(".")
