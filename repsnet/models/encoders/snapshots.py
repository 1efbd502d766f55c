"""A folder of backbones for machines that cannot reach the hub: one artefact for each."""

import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from repsnet.errors import RepsNetError
from repsnet.storage import files
from repsnet.storage.artefact import kind_of, open_artefact

KIND, VERSION = "backbone", 1


class BackboneSnapshot(BaseModel):
    """One revision of a hub model, as a mirror holds it."""

    name: str
    revision: str  # the hub's commit
    uri: str
    bytes: int


@dataclass(frozen=True)
class BackboneSource(ABC):
    """A pretrained network that a family builds on, as `model.ROLE.backbone` names it."""

    role: str
    name: str
    revision: str | None  # None takes the newest

    @abstractmethod
    def check_config(self, mirror: str | None) -> None:
        """Raise unless its configuration loads. No weights are fetched."""

    @abstractmethod
    def count_weights(self, mirror: str | None) -> int | None:
        """By loading it as training would. None if training needs only its configuration."""

    @abstractmethod
    def download(self, folder: Path) -> str:
        """Copy its files from the hub, check that the copy loads, and return its revision."""


def describe_snapshot(uri: str) -> BackboneSnapshot:
    stored = open_artefact(uri, KIND, VERSION)
    name, revision = stored.sources["name"], stored.sources["revision"]
    return BackboneSnapshot(name=name, revision=revision, uri=stored.uri, bytes=stored.size)


def is_hub_id(name: str) -> bool:
    """Whether the name is a hub id. As in transformers, a folder of that name comes first."""
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)) and not os.path.isdir(name)  # noqa: PTH112


def snapshot_uri(mirror: str, name: str) -> str:
    """Where a mirror keeps a hub model. Hub ids cannot hold "--", so no two collide."""
    return files.join(mirror, name.replace("/", "--"))


def locate(name: str, mirror: str | None) -> str:
    """The hub id or local folder to load from. With a mirror, the hub is never asked."""
    if not is_hub_id(name):
        if kind_of(name) == KIND:
            return str(open_artefact(name, KIND, VERSION).local_folder())
        return str(files.local_folder(name)) if files.is_remote(name) else name
    mirror = mirror or os.environ.get("REPSNET_BACKBONES")
    if not mirror:
        return name
    if kind_of(snapshot_uri(mirror, name)) is None:
        raise RepsNetError(
            f'{files.absolute(mirror)} holds no copy of the backbone "{name}". On a machine that '
            "reaches the hub, add it with `repsnet backbones PRESET FOLDER`."
        )
    return str(open_artefact(snapshot_uri(mirror, name), KIND, VERSION).local_folder())
