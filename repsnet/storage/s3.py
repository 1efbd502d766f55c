"""S3 operations. Credentials, region and endpoint come from the usual AWS settings.

They use boto3, which conditional writes need in any case. `pyarrow.fs` does not pin a read to an
ETag, publishes an upload that failed halfway, and takes a missing bucket for a missing file.
"""

import io
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.progress import warn

_MISSING = {"404", "NoSuchKey", "NotFound"}
_LOST_RACE = {"PreconditionFailed", "NoSuchKey"}
_NO_BATCH_DELETE = {400, 405, 501}  # some stores lack the call, or the checksum that boto sends
_PAGE = 1000  # the most keys that S3 lists, or deletes, at once

# The buckets whose replies have shown that they keep versions, and whether we may delete those.
_versioned: dict[str, bool] = {}


class ObjectInfo(NamedTuple):
    size: int
    etag: str


def _request(uri: str, operation: Callable[[Any], Any], ignore: Container[str | int] = ()) -> Any:
    from repsnet.storage import s3_client  # boto3 is slow to import, and most users never need it

    return s3_client.request(uri, operation, ignore)


def _location(uri: str) -> dict[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _call(method: str, uri: str, ignore: Container[str | int] = (), **options: object) -> Any:
    """The reply of a boto3 method on one object, or None after an error that is in `ignore`."""

    def send(client: Any) -> Any:
        reply = getattr(client, method)(**_location(uri), **options)
        if method == "get_object":  # read here, so that a reply that breaks off is retried
            reply["Body"] = reply["Body"].read()
        if method == "put_object" and reply.get("VersionId"):
            _versioned.setdefault(_location(uri)["Bucket"], True)
        return reply

    return _request(uri, send, ignore)


def exists(uri: str) -> bool:
    return bool(_location(uri)["Key"] and _call("head_object", uri, _MISSING))


def stat(uri: str) -> ObjectInfo:
    reply = _call("head_object", uri)
    return ObjectInfo(reply["ContentLength"], reply["ETag"])


def read_tagged(uri: str) -> tuple[bytes, str] | None:
    reply = _location(uri)["Key"] and _call("get_object", uri, _MISSING)
    return (reply["Body"], reply["ETag"]) if reply else None


def read_range(uri: str, offset: int, size: int) -> bytes:
    span = f"bytes={offset}-{offset + size - 1}"
    reply = size > 0 and _call("get_object", uri, {"InvalidRange"}, Range=span)
    return bytes(reply["Body"]) if reply else b""


def write(uri: str, data: bytes) -> None:
    _call("put_object", uri, Body=data)


def write_if(uri: str, data: bytes, etag: str | None) -> bool:
    condition = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}
    if _call("put_object", uri, _LOST_RACE, Body=data, **condition):
        return True
    # A retry after a lost reply is refused because of our own first attempt.
    current = read_tagged(uri)
    return current is not None and current[0] == data


def upload(path: Path, uri: str) -> None:
    _call("upload_file", uri, Filename=str(path))


def download(uri: str, path: Path) -> None:
    _call("download_file", uri, Filename=str(path))


def copy(source: str, uri: str) -> None:
    """A server-side copy: no byte passes through this machine."""
    _request(source, lambda client: client.copy(_location(source), **_location(uri)))


def _prefix(uri: str) -> dict[str, str]:
    location = _location(uri.rstrip("/") + "/")
    return {"Bucket": location["Bucket"], "Prefix": location["Key"]}


def _pages(uri: str, **options: str | int) -> Iterator[Any]:
    """The pages of a folder's listing. Unlike boto's paginator, a failure repeats one page."""
    query = {**_prefix(uri), **options}
    while True:
        page = _request(uri, lambda client: client.list_objects_v2(**query))
        yield page
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def walk(uri: str, page_size: int = _PAGE) -> Iterator[tuple[str, ObjectInfo]]:
    """Every file below a folder, by relative name."""
    prefix = _prefix(uri)["Prefix"]
    for page in _pages(uri, MaxKeys=page_size):
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):
                yield item["Key"].removeprefix(prefix), ObjectInfo(item["Size"], item["ETag"])


def folders(uri: str) -> list[str]:
    return [
        item["Prefix"].removeprefix(_prefix(uri)["Prefix"]).removesuffix("/")
        for page in _pages(uri, Delimiter="/")
        for item in page.get("CommonPrefixes", ())
    ]


def remove(uri: str) -> None:
    _call("delete_object", uri)


def remove_tree(uri: str) -> None:
    for page in _pages(uri, MaxKeys=_PAGE):
        if objects := [{"Key": item["Key"]} for item in page.get("Contents", ())]:
            _remove_batch(uri, objects)


def _remove_batch(uri: str, objects: list[dict[str, str]]) -> None:
    bucket = _location(uri)["Bucket"]
    query = {"Bucket": bucket, "Delete": {"Objects": objects, "Quiet": True}}
    reply = _request(uri, lambda client: client.delete_objects(**query), _NO_BATCH_DELETE)
    for item in objects if reply is None else reply.get("Errors", ()):
        remove(f"s3://{bucket}/{item['Key']}")  # singly it goes, or fails with a reason


def remove_old_versions(uri: str) -> None:
    """Delete what a bucket with versioning still keeps of a file, or of those below a folder."""
    bucket, key = _location(uri).values()

    def is_ours(version: Any) -> bool:
        return not key or f"{version['Key']}/".startswith(f"{key}/")

    def purge(client: Any) -> None:
        listing = client.get_paginator("list_object_versions")
        pages = list(listing.paginate(Bucket=bucket, Prefix=key))
        old = [one for page in pages for one in page.get("Versions", ()) if not one["IsLatest"]]
        # Last, since a removed file comes back if its marker goes before its versions.
        old += [marker for page in pages for marker in page.get("DeleteMarkers", ())]
        for version in filter(is_ours, old):
            client.delete_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])

    _request(uri, purge)


def drop_scratch_versions(uri: str) -> None:
    """`remove_old_versions` for a writer's working files: free without versioning, never fatal."""
    bucket = _location(uri)["Bucket"]
    if not _versioned.get(bucket):
        return
    try:
        remove_old_versions(uri)
    except StorageUnavailableError:
        pass
    except RepsNetError:
        _versioned[bucket] = False
        warn(
            f"s3://{bucket} keeps versions and refuses to delete them, so old checkpoints and "
            "leases will fill it. Allow s3:ListBucketVersions and s3:DeleteObjectVersion, or give "
            "the bucket a rule that expires noncurrent versions."
        )


class RangedReader(io.RawIOBase):
    """A seekable object that is fetched by ranges, each pinned to the ETag that it opened with."""

    def __init__(self, uri: str) -> None:
        self._uri, self._position = uri, 0
        self.name = uri  # pydicom asks a buffered file for it
        self._size, self._etag = stat(uri)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("seek before the start of the file")
        self._position = origin + offset
        return self._position

    def readall(self) -> bytes:
        return self._fetch(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fetch(self, count: int) -> bytes:
        end = min(self._size, self._position + count)
        if end <= self._position:
            return b""
        span = f"bytes={self._position}-{end - 1}"
        data: bytes = _call("get_object", self._uri, Range=span, IfMatch=self._etag)["Body"]
        self._position += len(data)
        return data
