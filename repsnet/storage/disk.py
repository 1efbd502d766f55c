"""Local files: atomic and conditional writes, permissions, and errors with a remedy."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from repsnet.errors import RepsNetError

_FULL = (errno.ENOSPC, errno.EDQUOT)
_FOLDER_MODE, _FILE_MODE = 0o770, 0o660  # nothing for others; the umask decides about the group


@contextmanager
def translate_disk_full(where: str | Path) -> Iterator[None]:
    """Turn a full disk into a RepsNetError, whichever library met it. Other errors pass."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RepsNetError) or not _is_full(error):
            raise
        raise RepsNetError(
            f"{where}: no space is left on the disk. Free some, or use another disk, and run the "
            "job again."
        ) from error


def _is_full(error: BaseException | None) -> bool:
    while error is not None:  # closing a file that could not be written raises anew
        if isinstance(error, OSError) and error.errno in _FULL:
            return True
        # safetensors and FAISS raise types of their own, with the system's words inside.
        if any(os.strerror(number) in str(error) for number in _FULL):
            return True
        error = error.__context__
    return False


@contextmanager
def translate_errors(uri: str | Path) -> Iterator[None]:
    """Turn an OSError into a RepsNetError that names `uri` and gives a remedy."""
    try:
        with translate_disk_full(uri):
            yield
    except FileNotFoundError as error:
        raise RepsNetError(f"{uri}: no such file. Check the path.") from error
    except IsADirectoryError as error:
        raise RepsNetError(f"{uri}: this is a folder. Give the path of a file.") from error
    except (FileExistsError, NotADirectoryError) as error:
        raise RepsNetError(f"{uri}: a file is in place of a folder. Check the path.") from error
    except OSError as error:
        raise RepsNetError(
            f"{uri}: {error.strerror or error}. Check the path and its permissions."
        ) from error


def make_folder(path: Path) -> None:
    """Make a folder and its missing parents, all closed to other users."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(_FOLDER_MODE, exist_ok=True)


def restrict(path: Path) -> None:
    """Close a library's output to other users. A file gets its folder's permissions."""
    with suppress(OSError):  # some mounts have no modes
        if path.is_dir():
            path.chmod(path.stat().st_mode & ~0o007)
        else:
            path.chmod(path.parent.stat().st_mode & _FILE_MODE)


def _create(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, _FILE_MODE), "wb")


def read_tagged(uri: str) -> tuple[bytes, str] | None:
    with translate_errors(uri):
        try:
            data = Path(uri).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
    return data, hashlib.sha256(data).hexdigest()


def write(uri: str, data: bytes) -> None:
    with _atomic_write(uri) as file:
        file.write(data)


def copy(source: str, uri: str) -> None:
    with translate_errors(source), Path(source).open("rb") as original, _atomic_write(uri) as file:
        shutil.copyfileobj(original, file)


def link(source: str, uri: str) -> bool:
    """Make a hard link, and say whether the file systems allowed it."""
    try:
        make_folder(Path(uri).parent)
        os.link(source, uri)
    except OSError:
        return False
    return True


def is_partial(name: str) -> bool:
    """Whether this is the temporary file of an atomic write that never finished."""
    return re.fullmatch(r"\.[0-9a-f]{16}\.partial", name.rpartition("/")[2]) is not None


@contextmanager
def _atomic_write(uri: str) -> Iterator[BinaryIO]:
    path = Path(uri)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    with translate_errors(uri):
        make_folder(path.parent)
        try:
            with _create(partial) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_if(uri: str, data: bytes, etag: str | None) -> bool:
    with translate_errors(uri), _locked(Path(uri)):
        current = read_tagged(uri)
        if (current[1] if current else None) != etag:
            return False
        write(uri, data)
    return True


def remove(uri: str) -> None:
    with translate_errors(uri):
        Path(uri).unlink(missing_ok=True)


def remove_tree(uri: str) -> None:
    with translate_errors(uri):
        while Path(uri).exists():
            with suppress(FileNotFoundError):  # another process is removing it too
                shutil.rmtree(uri)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """An exclusive lock between processes, on a file of its own: NFS cannot lock a folder."""
    make_folder(path.parent)
    lock = path.with_name(f".{path.name}.lock")
    while True:
        with _create(lock) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            still_there = False  # the holder before us unlinks the file that we waited on
            with suppress(FileNotFoundError):
                still_there = os.path.samestat(lock.stat(), os.fstat(file.fileno()))
            if still_there:
                try:
                    yield
                finally:
                    lock.unlink()
                return
