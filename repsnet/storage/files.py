"""Files by URI: a local path or s3://bucket/key. Every failure is a RepsNetError."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from repsnet.errors import RepsNetError
from repsnet.storage import disk, download_cache, s3

Uri = str | os.PathLike[str]

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# Before the first slash, because a secret key may itself hold one.
_CREDENTIALS = re.compile(
    r"^s3://[^/]*[:@]|[?&](X-Amz-\w+|AWSAccessKeyId|Signature|(access|secret)_?key\w*)=", re.I
)
# Spreadsheets skip leading blanks, and some also take the full-width signs for operators.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_READ_AHEAD = 1 << 16


class _Store(Protocol):
    def read_tagged(self, uri: str) -> tuple[bytes, str] | None: ...
    def write(self, uri: str, data: bytes) -> None: ...
    def write_if(self, uri: str, data: bytes, etag: str | None) -> bool: ...
    def remove(self, uri: str) -> None: ...
    def remove_tree(self, uri: str) -> None: ...


def _store(uri: Uri) -> _Store:
    if is_remote(uri):
        return s3
    return disk


def is_remote(uri: Uri) -> bool:
    return os.fspath(uri).startswith("s3://")


def absolute(uri: Uri) -> str:
    """A URI that means the same in any working folder, as Ray's workers need."""
    text = os.fspath(uri)
    # These three messages leave the URI out, since they may end up in a log.
    if is_remote(text) and _CREDENTIALS.search(text):
        raise RepsNetError(
            "an s3:// URI holds credentials or a port. Write s3://bucket/key, and set "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL instead."
        )
    if (scheme := _SCHEME.match(text)) and not is_remote(text):
        raise RepsNetError(
            f"{scheme[0]} locations are not supported. Give a local path or s3://bucket/key."
        )
    if text.startswith("s3:/") and not is_remote(text):  # as pathlib leaves a URI
        raise RepsNetError(
            "an S3 URI lacks a slash. Write s3://bucket/key, as text, not as a Path."
        )
    if not text or "\0" in text:
        raise RepsNetError(f"{text!r} is not a path. Give a local path or s3://bucket/key.")
    if is_remote(text):
        if not text.removeprefix("s3://").partition("/")[0]:
            raise RepsNetError(f"{text}: no bucket is named. Write s3://bucket/key.")
        return text.rstrip("/")
    # Unlike Path's methods, these leave symbolic links alone and accept an unknown ~name.
    return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111


def join(uri: Uri, *parts: str) -> str:
    if is_remote(uri):
        return "/".join([absolute(uri), *(part.strip("/") for part in parts if part)])
    return str(Path(absolute(uri), *parts))


def exists(uri: Uri) -> bool:
    """Whether this is a file; a folder does not count."""
    if is_remote(uri):
        return s3.exists(absolute(uri))
    return os.path.isfile(absolute(uri))  # noqa: PTH113 (Path raises for an overlong name)


def read_tagged(uri: Uri) -> tuple[bytes, str] | None:
    """The content and its ETag, or None if there is no such file. On a disk it is a SHA-256."""
    return _store(uri).read_tagged(absolute(uri))


def content_tag(uri: Uri) -> str:
    """The file's ETag, which changes when its bytes do. From S3, nothing is downloaded."""
    if is_remote(uri):
        return s3.stat(absolute(uri)).etag
    with disk.translate_errors(os.fspath(uri)), Path(absolute(uri)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_bytes(uri: Uri) -> bytes:
    if not is_remote(uri):
        with disk.translate_errors(os.fspath(uri)):
            return Path(absolute(uri)).read_bytes()
    found = read_tagged(uri)
    if found is None:
        raise RepsNetError(f"{uri}: no such file. Check the path.")
    return found[0]


def read_range(uri: Uri, offset: int, size: int) -> bytes:
    """A range of bytes, in one request and from any thread. It stops at the file's end."""
    if is_remote(uri):
        return s3.read_range(absolute(uri), offset, size)
    with disk.translate_errors(os.fspath(uri)), Path(absolute(uri)).open("rb") as file:
        file.seek(offset)
        return file.read(size)


def write_bytes(uri: Uri, data: bytes) -> None:
    """Write atomically: readers see the old content or the new. Parent folders are made."""
    _store(uri).write(absolute(uri), data)


def write_if(uri: Uri, data: bytes, tag: str | None) -> bool:
    """Write only if the file's ETag is still `tag` (None: no file), and say whether it was."""
    return _store(uri).write_if(absolute(uri), data, tag)


def write_csv(path: Uri, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file that is safe in a spreadsheet: a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)
    write_bytes(path, text.getvalue().encode("utf-8", "backslashreplace"))


def _escape_formula(cell: object) -> object:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) else text


def remove(uri: Uri) -> None:
    _store(uri).remove(absolute(uri))


def copy(source: Uri, target: Uri) -> None:
    """Copy a file of any size, locally or to, from or within S3. The target appears whole."""
    source, target = absolute(source), absolute(target)
    if is_remote(source) and is_remote(target):
        s3.copy(source, target)
    elif is_remote(target):
        with disk.translate_errors(source):
            s3.upload(Path(source), target)
    elif is_remote(source):
        with disk.translate_errors(target):
            disk.make_folder(Path(target).parent)
            s3.download(source, Path(target))
            disk.restrict(Path(target))
    else:
        disk.copy(source, target)


def open_input(uri: Uri) -> BinaryIO:
    if is_remote(uri):
        return io.BufferedReader(s3.RangedReader(absolute(uri)), _READ_AHEAD)
    with disk.translate_errors(os.fspath(uri)):
        return Path(absolute(uri)).open("rb")


def list_files(uri: Uri) -> list[str]:
    """The sorted relative names of the files below a folder, at any depth."""
    if is_remote(uri):
        return sorted(name for name, _ in s3.walk(absolute(uri)))
    root = Path(absolute(uri))
    return sorted(
        Path(folder, name).relative_to(root).as_posix()
        for folder, _, names in os.walk(root)
        for name in names
    )


def list_sizes(uri: Uri) -> dict[str, int]:
    """The size of each file that `list_files` names."""
    if is_remote(uri):
        return {name: info.size for name, info in s3.walk(absolute(uri))}
    sizes = {}
    for name in list_files(uri):
        with disk.translate_errors(join(uri, name)), suppress(FileNotFoundError):
            sizes[name] = Path(join(uri, name)).stat().st_size
    return sizes


def list_folders(uri: Uri) -> list[str]:
    """The names of the folders directly inside one, sorted, however many files lie below them."""
    if is_remote(uri):
        return sorted(s3.folders(absolute(uri)))
    return next((sorted(folders) for _, folders, _ in os.walk(absolute(uri))), [])


def is_empty(uri: Uri) -> bool:
    """Whether no file lies below, at any depth. It looks no further than the first."""
    if is_remote(uri):
        return next(s3.walk(absolute(uri), page_size=10), None) is None
    return not any(names for _, _, names in os.walk(absolute(uri)))


def remove_tree(uri: Uri) -> None:
    _store(uri).remove_tree(absolute(uri))


def erase_tree(uri: Uri) -> None:
    """Remove working files, such as checkpoints, of which a bucket should keep no versions."""
    remove_tree(uri)
    drop_versions(uri)


def drop_versions(uri: Uri) -> None:
    """Delete the replaced and removed versions of a working file or folder, if any are kept."""
    if is_remote(uri):
        s3.drop_scratch_versions(absolute(uri))


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(absolute(os.environ.get("REPSNET_CACHE") or Path(base, "repsnet")))


def local_folder(uri: Uri) -> Path:
    """The folder itself if it is local, or else an up-to-date copy in the cache."""
    if not is_remote(uri):
        if not Path(absolute(uri)).is_dir():
            raise RepsNetError(f"{uri}: no such folder. Check the path.")
        return Path(absolute(uri))
    listing = dict(s3.walk(absolute(uri)))
    if not listing:
        raise RepsNetError(f"{uri}: no such folder. Check the path.")
    key = hashlib.sha256(repr((absolute(uri), sorted(listing.items()))).encode()).hexdigest()[:32]
    return cached_copy(uri, listing, key)


def cached_copy(
    uri: Uri, names: Iterable[str], key: str, check: Callable[[Path], None] | None = None
) -> Path:
    """Download files of an S3 folder once. The copy appears whole, and only if it passes."""

    def fill(folder: Path) -> None:
        for name in names:
            if not is_plain_name(name):
                raise RepsNetError(f"{uri}: {name!r} points outside the folder. Remove it.")
            copy(join(uri, name), folder / name)
        if check:
            check(folder)

    return download_cache.cached(cache_folder() / "copies" / key, fill)


def remove_cached_copy(key: str) -> None:
    remove_tree(cache_folder() / "copies" / key)


def is_plain_name(name: str) -> bool:
    """Whether a relative name stays inside its folder."""
    return "\0" not in name and all(part not in ("", ".", "..") for part in name.split("/"))
