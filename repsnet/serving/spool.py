"""A request's body, in memory if small and else in a file that has no name, so none is left."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

from repsnet.imaging.sources import part_of
from repsnet.serving import limits
from repsnet.serving.jobs import BusyError


class Spool:
    """Safe to share between threads. Closing it frees its room, whoever still reads."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(limits.IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock, self.size = threading.Lock(), 0

    def close(self) -> None:
        with self._lock, suppress(OSError):  # on a full disk, it tries the failed write again
            self._file.close()

    def read(self, start: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(count)

    def write(self, start: int, data: bytes | memoryview) -> None:
        with self._lock, _disk_full():
            self._file.seek(start)
            self._file.write(data)
            self._file.flush()
            self.size = max(self.size, start + len(data))

    def append(self, data: bytes) -> None:
        self.write(self.size, data)

    def stream(self, start: int, size: int) -> BinaryIO:
        """These bytes as a file of their own."""
        return part_of(self._file, [(start, size)], self._lock)


@contextmanager
def _disk_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BusyError(
            f"The server cannot hold the files in its temporary folder: {error.strerror}. Send "
            "the request again later, or give the server a TMPDIR with more room."
        ) from None
