"""Holds: a reader's pin on a generation, which keeps its files after it has been replaced."""

import hashlib
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from typing import TypeVar

from pydantic import ValidationError

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.progress import say
from repsnet.storage import disk, files, retry
from repsnet.storage.lease import Claim
from repsnet.storage.manifest import (
    RETIRED,
    fingerprint_of,
    generations,
    locate,
    read_manifest,
    split_generation,
)

T = TypeVar("T")

_HOLDS = ".holds"
_REMOTE_TTL_SECONDS = 7 * 86400  # how long a process on another machine is taken to be running


class _Hold(Claim):
    """A process's hold. With `record` it outlives the process, while that file has the token."""

    generation: str
    record: str | None = None

    def is_needed(self) -> bool:
        if (not self.has_died()) if self.is_local() else time.time() < self.expires:
            return True
        if self.record is None:
            return False
        if self.host != socket.gethostname() and not files.is_remote(self.record):
            return True
        with suppress(RepsNetError), retry.at_most(0):
            found = files.read_tagged(self.record)
            return found is not None and self.token.encode() in found[0]
        return True  # its store is closed to us


@contextmanager
def holding(uri: files.Uri) -> Iterator[str]:
    """Yield the URI of the current generation, which stays whole for the length of the block.

    A URI that names a generation is held by its caller already. Like one that is no artefact, it
    is yielded unchanged.
    """
    uri = files.absolute(uri)
    if split_generation(uri)[1] or not (generation := _current(uri)):
        yield uri
        return
    hold = files.join(uri, _HOLDS, f"process-{secrets.token_hex(8)}.json")
    try:
        # A writer switches and then looks for holds, so one that precedes the switch is seen.
        while generation and _write(hold, generation) and (now := _current(uri)) != generation:
            generation = now
        yield files.join(uri, generation or "")
    finally:
        _release(uri, hold)


def undisturbed(read: Callable[[], T], *uris: str) -> T:
    """Call `read`, and retry if it fails because one of these artefacts was replaced."""
    etags = [read_manifest(uri)[1] for uri in uris]
    while True:
        try:
            return read()
        except (RepsNetError, OSError):
            before, etags = etags, [read_manifest(uri)[1] for uri in uris]
            if etags == before:
                raise


def keep_for(record: str, generation: str) -> None:
    """Hold a generation for a job that can resume, while its `record` has the fingerprint."""
    uri, manifest = locate(generation)
    assert manifest
    if not _write(
        _job_hold_uri(uri, record), manifest.generation, record, fingerprint_of(manifest.files)
    ):
        say(f"{uri} is read-only here, so it cannot keep this job's data if someone changes it")


def let_go(record: str, uri: str) -> None:
    """Release the hold that `keep_for` took."""
    uri = split_generation(uri)[0]
    _release(uri, _job_hold_uri(uri, record))


def clear_unheld(uri: str, replaced: list[str]) -> set[str]:
    """Remove the `replaced` generations that have no hold, and return the others' holders."""
    holders, unheld = set(), set(replaced)
    for name in filterfalse(disk.is_partial, files.list_files(files.join(uri, _HOLDS))):
        location = files.join(uri, _HOLDS, name)
        if (found := files.read_tagged(location)) is None:
            return clear_unheld(uri, replaced)  # it may have passed to a hold that was not listed
        with suppress(ValidationError):
            hold = _Hold.model_validate_json(found[0])
            if not hold.is_needed():
                files.remove(location)
            elif hold.generation in replaced:
                unheld.discard(hold.generation)
                job = hold.record and hold.record.rpartition("/")[0]
                holders.add(job or f"process {hold.pid} on {hold.host}")
    for name in unheld:
        files.remove_tree(files.join(uri, name))
    return holders


def _current(uri: str) -> str | None:
    """The name of an artefact's current generation, or None if it is no artefact."""
    manifest = locate(uri)[1]
    return manifest.generation if manifest else None


def _job_hold_uri(uri: str, record: str) -> str:
    name = hashlib.sha256(os.fsencode(record)).hexdigest()[:16]
    return files.join(uri, _HOLDS, f"job-{name}.json")


def _write(location: str, generation: str, record: str | None = None, token: str = "") -> bool:
    hold = _Hold.of_this_process(token, _REMOTE_TTL_SECONDS, generation=generation, record=record)
    try:
        files.write_bytes(location, hold.model_dump_json().encode())
    except StorageUnavailableError:
        raise
    except RepsNetError:  # reading needs no right to write
        return False
    return True


def _release(uri: str, hold: str) -> None:
    """Remove a hold and the generations that it kept. Failing that, the next writer will."""
    with suppress(RepsNetError), retry.at_most(0):
        files.remove(hold)
        files.drop_versions(hold)
        # With no lease, only what was published once is surely not another job's unfinished work.
        retired = [one for one in generations(uri) if files.exists(files.join(uri, one, RETIRED))]
        if current := read_manifest(uri)[0]:
            clear_unheld(uri, [one for one in retired if one != current.generation])
