"""Copies a preset's backbones from the hub to a mirror, and checks that they load."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]
from pydantic import BaseModel
from safetensors.torch import save_file

from repsnet.errors import RepsNetError
from repsnet.models.encoders import debug_models
from repsnet.models.encoders.backbones import failures_explained, fetch_spec, load_backbone
from repsnet.models.encoders.pretrained import WeightFiles, read_weights
from repsnet.models.encoders.snapshots import (
    KIND,
    VERSION,
    BackboneSnapshot,
    BackboneSource,
    describe_snapshot,
    is_hub_id,
    snapshot_uri,
)
from repsnet.models.encoders.spec import Role
from repsnet.models.encoders.vision_loaders import fetch_vision_spec, find_loader
from repsnet.progress import say
from repsnet.settings.schema import ModelConfig
from repsnet.storage import files
from repsnet.storage.artefact import kind_of, write_artefact

# A repository may also hold the same weights for ONNX, TensorFlow, Flax and others.
_SMALL_FILES = ["*.json", "*.txt", "*.model", "README.md", "LICENSE*"]


class BackboneMirror(BaseModel):
    """What `repsnet backbones` reports: the folder, and the snapshots that a preset needs."""

    folder: str
    backbones: list[BackboneSnapshot]
    warnings: list[str]


def download_backbones(
    sources: Sequence[BackboneSource], folder: files.Uri, *, overwrite: bool = False
) -> BackboneMirror:
    """Copy these backbones to `folder`. Those there already stay, so presets can share it."""
    mirror = BackboneMirror(folder=files.absolute(folder), backbones=[], warnings=[])
    published = {one.name: one for one in sources if not one.name.startswith(debug_models.PREFIX)}
    for name, source in published.items():
        if not is_hub_id(name):
            mirror.warnings.append(
                f"model.{source.role}.backbone is the folder {files.absolute(name)}, not a hub id. "
                "It was not copied: it is read from there."
            )
            continue
        uri = snapshot_uri(mirror.folder, name)
        if overwrite or kind_of(uri) is None:
            say(f"copying {name}")
            origin = {"name": name}
            with write_artefact(uri, KIND, VERSION, overwrite=True, sources=origin) as staged:
                origin["revision"] = source.download(staged)
        snapshot = describe_snapshot(uri)
        if source.revision not in (None, snapshot.revision):
            raise RepsNetError(
                f'{mirror.folder} holds "{name}" at revision {snapshot.revision}, and '
                f"{source.revision} is needed. Use another folder, or pass --overwrite."
            )
        mirror.backbones.append(snapshot)
    if not sources:
        mirror.warnings.append("This model holds its own backbones: nothing was copied.")
    elif not published:
        mirror.warnings.append("These backbones start from random weights: nothing was copied.")
    return mirror


@dataclass(frozen=True)
class EncoderSource(BackboneSource):
    """A vision encoder, a text encoder or a decoder."""

    role: Role
    settings: ModelConfig

    @classmethod
    def named_in(cls, settings: ModelConfig) -> list[Self]:
        named = ((role, getattr(settings, role).backbone) for role in get_args(Role))
        return [cls(role, name, None, settings) for role, name in named if name]

    def check_config(self, mirror: str | None) -> None:
        fetch_spec(self.role, self.name, mirror=mirror)

    def count_weights(self, mirror: str | None) -> int | None:
        if not getattr(self.settings, self.role).pretrained:
            self.check_config(mirror)
            return None
        module = load_backbone(self.role, self.name, self.settings, mirror).module
        return sum(weight.numel() for weight in module.parameters())

    def download(self, folder: Path) -> str:
        role, name, weights = self.role, self.name, WeightFiles()
        with failures_explained(role, name), disable_progress_bars():
            if role == "vision":
                spec = fetch_vision_spec(str(_download(name, _SMALL_FILES)))
                weights = find_loader(json.loads(spec.config)).weight_files
            shards = weights.safetensors.replace(".", "*.")
            wanted = [*_SMALL_FILES, shards]
            snapshot = _download(name, wanted)
            if not any(snapshot.glob(shards)):  # some older models, and a mirror holds no pickle
                snapshot = _download(name, [*wanted, weights.pickled])
                tensors = read_weights(str(snapshot), weights)
                unshared = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
                save_file(unshared, folder / weights.safetensors, metadata={"format": "pt"})
        for path in {path for pattern in wanted for path in snapshot.glob(pattern)}:
            shutil.copyfile(path, folder / path.name)
        load_backbone(role, str(folder), self.settings)  # here, while there is a hub to go back to
        return snapshot.name


def _download(name: str, patterns: list[str]) -> Path:
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
