"""A frozen encoder's features, a file an image, on this node and in a store that nodes share."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from repsnet.storage import files

VERSION = 1
_DISK_LEFT_FREE = 0.2  # Kubernetes evicts pods from a node with under 15% free


class FeatureCache:
    """`key` stands for the weights and the preprocessing. Safe to use from several threads."""

    def __init__(self, key: str, store: str | None) -> None:
        local = str(files.cache_folder())
        self._store = files.join(store or local, f"features-{VERSION}", key)
        # What is fetched from S3 is kept on the node, for the next epoch.
        self._copy = (
            files.join(local, f"features-{VERSION}", key) if files.is_remote(self._store) else None
        )

    def missing(self, hashes: Iterable[str]) -> list[str]:
        wanted = dict.fromkeys(hashes)
        if not files.is_remote(self._store):
            return [one for one in wanted if not files.exists(files.join(self._store, _name(one)))]
        stored = set(files.list_files(self._store))  # one request for a thousand
        return [one for one in wanted if _name(one) not in stored]

    def read(self, sha256: str) -> Tensor | None:
        """None if it is absent or damaged, and so has to be computed."""
        if self._copy and (tokens := _read(self._copy, sha256)) is not None:
            return tokens
        if (tokens := _read(self._store, sha256)) is not None:
            self._keep_copy(sha256, tokens)
        return tokens

    def write(self, sha256: str, tokens: Tensor) -> None:
        _write(self._store, sha256, tokens)
        self._keep_copy(sha256, tokens)

    def _keep_copy(self, sha256: str, tokens: Tensor) -> None:
        if self._copy is None:
            return
        folder = Path(self._copy)
        space = shutil.disk_usage(next(one for one in (folder, *folder.parents) if one.exists()))
        if space.free > _DISK_LEFT_FREE * space.total:
            _write(self._copy, sha256, tokens)


def _name(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}.safetensors"


def _read(folder: str, sha256: str) -> Tensor | None:
    found = files.read_tagged(files.join(folder, _name(sha256)))
    try:
        return load(found[0])["tokens"] if found else None
    except SafetensorError:
        return None


def _write(folder: str, sha256: str, tokens: Tensor) -> None:
    files.write_bytes(files.join(folder, _name(sha256)), save({"tokens": tokens}))
