"""A frozen encoder's features, a file an image, on this node and in a store that nodes share."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from repsnet.progress import warn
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
        # Elsewhere a fuller disk does no harm, and a laptop's often is fuller.
        self._may_evict = store is None and "KUBERNETES_SERVICE_HOST" in os.environ
        self._warned = False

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

    def has_room(self) -> bool:
        """Whether `write` would keep anything. A pod's own cache must not get the pod evicted."""
        if not self._may_evict or _is_roomy(self._store):
            return True
        if not self._warned:
            self._warned = True
            warn(
                f"the disk of {files.cache_folder()} has under {_DISK_LEFT_FREE:.0%} free, so "
                "further images are encoded each time they are needed. Give the node a larger "
                "disk, or train with train.feature_cache=s3://BUCKET/FOLDER."
            )
        return False

    def write(self, sha256: str, tokens: Tensor) -> None:
        if self.has_room():
            _write(self._store, sha256, tokens)
            self._keep_copy(sha256, tokens)

    def _keep_copy(self, sha256: str, tokens: Tensor) -> None:
        if self._copy and _is_roomy(self._copy):
            _write(self._copy, sha256, tokens)


def _is_roomy(folder: str) -> bool:
    path = Path(folder)
    space = shutil.disk_usage(next(one for one in (path, *path.parents) if one.exists()))
    return space.free > _DISK_LEFT_FREE * space.total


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
