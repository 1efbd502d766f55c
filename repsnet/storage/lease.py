"""Leases: one writer at a time in a folder. A killed writer's lease expires."""

import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from repsnet.errors import RepsNetError
from repsnet.progress import say
from repsnet.storage import files, retry

LEASE_FILE = ".lease.json"
_SECONDS = 30.0
_RENEWALS = 10  # in that time
_STALE_SECONDS = 600.0  # beyond an outage that a holder rides out, and any sane clock's error


class Claim(BaseModel):
    """The stored form of a lease or a hold: the process that has it, and when it expires."""

    version: int = 1
    token: str
    host: str
    pid_space: str  # containers can share a host name and still not see each other's processes
    pid: int
    expires: float

    @classmethod
    def of_this_process(cls, token: str, seconds: float, **fields: object) -> Self:
        process = {"host": socket.gethostname(), "pid_space": _pid_space(), "pid": os.getpid()}
        return cls.model_validate(
            process | fields | {"token": token, "expires": time.time() + seconds}
        )

    def is_abandoned(self) -> bool:
        """Whether its process is known to be dead, or it expired long ago."""
        return time.time() >= self.expires + _STALE_SECONDS or (self.is_local() and self.has_died())

    def is_local(self) -> bool:
        """Whether its process is in this one's process table, where `has_died` can look."""
        return (self.host, self.pid_space) == (socket.gethostname(), _pid_space())

    def has_died(self) -> bool:
        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True


def _pid_space() -> str:
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return ""


class Lease:
    """A lock on a folder that expires unless renewed, built on conditional writes."""

    def __init__(self, folder: str, seconds: float) -> None:
        self._folder, self._file = folder, files.join(folder, LEASE_FILE)
        self._seconds, self._token = seconds, secrets.token_hex(8)
        self._lock = threading.Lock()

    def acquire(self) -> None:
        claim, etag = self._read()
        if claim and not claim.is_abandoned():
            etag = self._await_expiry(claim, etag)
        if not self._write(etag):
            raise RepsNetError(f"{self._folder} is being written by another job. Wait for it.")

    def _await_expiry(self, claim: Claim, etag: str | None) -> str | None:
        """Poll a claim until it lapses, and return the ETag to write over. A renewal raises."""
        # Even an expired one gets some time, since an outage may just have ended.
        wait = min(self._seconds, max(self._seconds / 3, claim.expires - time.time()))
        interval = self._seconds / _RENEWALS / 6
        # Polls are counted, not seconds: while the store is down, the holder cannot renew.
        for poll in range(math.ceil(wait / interval)):
            if poll == 9:  # a renewal is overdue
                say(
                    f"{self._folder} was being written by process {claim.pid} on {claim.host}, "
                    f"which has gone quiet. Taking over in {wait - poll * interval:.0f} s."
                )
            time.sleep(interval)
            current, current_etag = self._read()
            if current is None or current.is_abandoned():
                return current_etag
            if current_etag != etag:
                raise RepsNetError(
                    f"{self._folder} is being written by process {current.pid} on {current.host}. "
                    "Wait for that job or stop it, or use another folder."
                )
        return etag

    def renew(self) -> None:
        """Extend the lease, or raise if it has passed to another writer."""
        with self._lock:
            claim, etag = self._read()
            if claim is None or claim.token != self._token or not self._write(etag):
                raise RepsNetError(
                    f"{self._folder}: this job lost its hold on the folder, so its result was "
                    "not saved. Make sure that no other job writes there, and run it again."
                )

    def heartbeat(self, stop: threading.Event) -> None:
        while not stop.wait(self._seconds / _RENEWALS):
            # An outage may pass, and a writer renews once more before it publishes anything.
            with suppress(RepsNetError), retry.at_most(0):
                self.renew()
                files.drop_versions(self._file)

    def release(self) -> None:
        with suppress(RepsNetError), retry.at_most(0):  # a claim that cannot be removed expires
            claim, _ = self._read()
            if claim and claim.token == self._token:
                files.remove(self._file)
                files.drop_versions(self._file)

    def _read(self) -> tuple[Claim | None, str | None]:
        found = files.read_tagged(self._file)
        if found is None:
            return None, None
        try:
            return Claim.model_validate_json(found[0]), found[1]
        except ValidationError:
            return None, found[1]

    def _write(self, etag: str | None) -> bool:
        claim = Claim.of_this_process(self._token, self._seconds)
        return files.write_if(self._file, claim.model_dump_json().encode(), etag)


_held: dict[tuple[int, str], Lease] = {}


@contextmanager
def lease(uri: files.Uri, seconds: float = _SECONDS) -> Iterator[Lease]:
    """Lock a folder against other processes. The lock is re-entrant within a process."""
    folder = files.absolute(uri)
    key = (os.getpid(), folder)
    if key in _held:
        yield _held[key]
        return
    is_new = not files.is_remote(folder) and not os.path.lexists(folder)
    held = Lease(folder, seconds)
    held.acquire()
    _held[key] = held
    stop = threading.Event()
    renewer = threading.Thread(target=held.heartbeat, args=(stop,), daemon=True)
    renewer.start()
    try:
        yield held
    finally:
        del _held[key]
        stop.set()
        renewer.join()
        held.release()
        if is_new:
            with suppress(OSError):
                Path(folder).rmdir()  # only when empty: a job that failed early leaves nothing
