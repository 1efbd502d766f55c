"""A model registry: a folder of promoted models, whose record names the one in service.

A version is a whole model in a folder of its own, which no later promotion touches. So a switch is
one conditional write, and a replica that restarts loads the model that it had.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from repsnet.errors import DamagedError, RepsNetError
from repsnet.metrics.statistic import Difference
from repsnet.storage import files

RECORD, VERSIONS = "registry.json", "versions"
_FORMAT = 1


class PairedScore(BaseModel):
    """Two models' scores on the same examples."""

    metric: str
    candidate: float
    current: float
    difference: Difference | None  # None if it rests on one patient


class Switch(BaseModel):
    """One change of the model in service."""

    action: Literal["adopted", "promoted", "rolled back"]
    version: int = Field(ge=1)
    model: str  # its fingerprint at the time
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    source: str | None = None  # what was copied
    dataset: str | None = None  # the fingerprint of the one that it was judged on
    split: str | None = None
    patients: int | None = None
    scores: list[PairedScore] = []


class _Record(BaseModel):
    version: int = _FORMAT
    switches: list[Switch] = Field(min_length=1)


@dataclass(frozen=True)
class Registry:
    """A registry as it was read. Any other folder reads as one with no switches."""

    uri: str
    switches: list[Switch]
    etag: str | None

    @classmethod
    def at(cls, uri: str) -> Self:
        location = files.join(uri, RECORD)
        if (found := files.read_tagged(location)) is None:
            return cls(uri, [], None)
        try:
            document = json.loads(found[0])
            if document["version"] > _FORMAT:
                raise RepsNetError(f"{uri} was written by a newer repsnet. Upgrade repsnet.")
            return cls(uri, _Record.model_validate(document).switches, found[1])
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedError(
                f"{location} is damaged. Restore it, or name a model in {uri}/{VERSIONS}."
            ) from error

    @property
    def in_service(self) -> str | None:
        return self.folder(self.switches[-1].version) if self.switches else None

    @property
    def versions(self) -> list[int]:
        return sorted({switch.version for switch in self.switches})

    def folder(self, version: int) -> str:
        return files.join(self.uri, VERSIONS, f"{version:04d}")

    def record(self, *switches: Switch) -> None:
        """Put the last of these in service, unless the record has changed since it was read."""
        document = _Record(switches=[*self.switches, *switches]).model_dump_json(indent=1)
        if not files.write_if(files.join(self.uri, RECORD), document.encode(), self.etag):
            raise RepsNetError(f"{self.uri}: another job has just switched it. Run this again.")


def other_versions(model: str) -> list[str]:
    """The other versions' folders, if this model is a version in a registry."""
    parent = model.rpartition("/")[0]
    uri, _, name = parent.rpartition("/")
    if name != VERSIONS or not uri:
        return []
    registry = Registry.at(uri)
    folders = [*map(registry.folder, registry.versions)]
    return [folder for folder in folders if folder != model] if model in folders else []


def check_no_registry(model: str) -> None:
    """Refuse to write a model where a registry's record would hide it from every reader."""
    for uri in (model, model.removesuffix("/model")):
        if files.exists(files.join(uri, RECORD)):
            raise RepsNetError(
                f"{uri} is a model registry, which only `repsnet promote` switches. Use another "
                "folder, and promote the result."
            )
