"""The manifest: what an artefact is, and which files it has."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError, field_validator

from repsnet.errors import DamagedError, RepsNetError
from repsnet.storage import disk, files

MANIFEST = "manifest.json"
RETIRED = ".manifest.json"  # inside a generation that is being replaced: the manifest it had
LAYOUT = 1  # of the manifest itself; each kind of artefact has a version of its own
_GENERATION = r"generation-[0-9a-f]{12}"


class FileDigest(BaseModel):
    sha256: str
    size: int


class Manifest(BaseModel):
    repsnet: int
    kind: str
    version: int
    created: datetime
    generation: str = Field(pattern=f"^{_GENERATION}$")
    sources: dict[str, str]
    files: dict[str, FileDigest]

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, digests: dict[str, FileDigest]) -> dict[str, FileDigest]:
        if not all(map(files.is_plain_name, digests)):
            raise ValueError("a file lies outside the folder")
        return digests


def file_digest(path: Path, *, sync: bool = False) -> FileDigest:
    with disk.translate_errors(path), path.open("rb") as file:
        if sync:
            os.fsync(file.fileno())  # or a power cut could leave a manifest without its files
        return FileDigest(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())


def fingerprint_of(digests: Mapping[str, FileDigest]) -> str:
    checksums = sorted((name, file.sha256) for name, file in digests.items())
    return hashlib.sha256(json.dumps(checksums).encode()).hexdigest()[:16]


def read_manifest(uri: str, name: str = MANIFEST) -> tuple[Manifest | None, str | None]:
    """The manifest, and the ETag for a conditional write over it."""
    location = files.join(uri, name)
    found = files.read_tagged(location)
    if found is None:
        return None, None
    try:
        document = json.loads(found[0])
        layout = document.get("repsnet") if isinstance(document, dict) else None
        if isinstance(layout, int) and layout > LAYOUT:
            raise RepsNetError(f"{uri} was written by a newer repsnet. Upgrade repsnet to use it.")
        return Manifest.model_validate(document), found[1]
    except (ValidationError, ValueError) as error:
        raise DamagedError(
            f"{location} is damaged, or is not repsnet's. Restore it, or use another folder."
        ) from error


def split_generation(uri: str) -> tuple[str, str | None]:
    """An artefact's folder, and the generation of it that the URI names, if any."""
    folder, _, name = uri.rpartition("/")
    return (folder, name) if re.fullmatch(_GENERATION, name) else (uri, None)


def locate(uri: str) -> tuple[str, Manifest | None]:
    """An artefact's folder, with the manifest of the named generation or else the current one."""
    folder, generation = split_generation(uri)
    manifest, _ = read_manifest(folder)
    if generation and not (manifest and manifest.generation == generation):
        manifest, _ = read_manifest(uri, RETIRED)
    return folder, manifest


def generations(uri: str) -> list[str]:
    return [name for name in files.list_folders(uri) if re.fullmatch(_GENERATION, name)]
