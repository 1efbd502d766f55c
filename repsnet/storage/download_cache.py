"""An LRU cache of downloaded S3 folders, for libraries that read only from a disk."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from repsnet.storage import disk

CAPACITY = 8  # a model, its backbones and a warm start, with room to spare
_IN_USE_SECONDS = 600  # another process may still be loading a copy this fresh
_ABANDONED_SECONDS = 86400
_UNFINISHED = ".unfinished-"


def cached(target: Path, fill: Callable[[Path], None]) -> Path:
    """Make the folder `target` once. It appears whole, and only if `fill` succeeds."""
    if target.is_dir():
        with suppress(OSError):  # a read-only cache is never evicted from either
            os.utime(target)
        return target
    with disk.translate_errors(f"the cache folder {target.parent} (REPSNET_CACHE)"):
        disk.make_folder(target.parent)
        _evict(target.parent.iterdir())
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=target.parent) as scratch:
            copy = Path(scratch, "copy")
            disk.make_folder(copy)
            fill(copy)
            try:
                copy.rename(target)
            except OSError:
                if not target.is_dir():  # otherwise another process got there first
                    raise
    return target


def _evict(folders: Iterable[Path]) -> None:
    """Make room for one more copy, and remove the downloads that were killed."""
    ages: dict[Path, float] = {}
    for folder in folders:
        with suppress(FileNotFoundError):
            ages[folder] = time.time() - folder.stat().st_mtime
    finished = sorted((f for f in ages if not f.name.startswith(_UNFINISHED)), key=ages.__getitem__)
    for folder in finished[CAPACITY - 1 :]:
        if ages[folder] > _IN_USE_SECONDS:
            with suppress(OSError):  # renamed first, so that half a copy never passes for a whole
                evicted = folder.rename(folder.with_name(_UNFINISHED + folder.name))
                shutil.rmtree(evicted)
    for folder, age in ages.items():
        if folder.name.startswith(_UNFINISHED) and age > _ABANDONED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
