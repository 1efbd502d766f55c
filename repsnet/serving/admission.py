"""Which requests an ingress holds. One takes a place in its queue only once all of it is here."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from repsnet.serving import limits
from repsnet.serving.jobs import BusyError
from repsnet.serving.spool import Spool

STOPPING = "The server is stopping. Send the request again to the one that follows it."

_NO_ROOM = "The server holds too many uploads. Send the request again in a moment."


class Queue(NamedTuple):
    name: str
    places: int
    most_bytes: int  # of one request
    remedy: str  # for one that has more
    spools: bool = False  # whether its bodies stay in their spools, or are read into memory

    def held(self, size: int) -> int:
        """The memory that a body of this size takes."""
        return min(size, limits.IN_MEMORY_BYTES) if self.spools else size


@dataclass(eq=False)
class _Upload:
    deadline: asyncio.Timeout
    size: int = 0
    held: int = 0
    heard: float = field(default_factory=time.monotonic)
    dropped: bool = False

    def waste(self, now: float) -> float:
        return (now - self.heard) * (self.size + 1)


class Admission:
    """Use it from one event loop."""

    def __init__(self) -> None:
        self.stopping = False
        self.queued = Counter[str]()
        self._queued_bytes, self._queued_held = 0, 0
        self._uploads: set[_Upload] = set()

    @property
    def uploading(self) -> int:
        return len(self._uploads)

    def drain(self) -> int:
        """Refuse new requests from now on. Returns how many are still in flight."""
        self.stopping = True
        return self.uploading + self.queued.total()

    @asynccontextmanager
    async def admitted(self, queue: Queue, stated: int, receive: Receive) -> AsyncIterator[Spool]:
        """Receives a body of `stated` bytes (0 if unknown), which lasts as long as the block."""
        # From the headers alone, so that a refusal costs nothing.
        self._check_size(queue, stated)
        self._check_place(queue)
        if self.stopping:
            raise BusyError(STOPPING)
        with closing(Spool()) as body:
            await self._upload(queue, receive, body)
            self._check_place(queue)
            self._count(queue, body.size, 1)
            try:
                yield body
            finally:
                self._count(queue, body.size, -1)

    def _count(self, queue: Queue, size: int, sign: int) -> None:
        self.queued[queue.name] += sign
        self._queued_bytes += sign * size
        self._queued_held += sign * queue.held(size)

    def _check_place(self, queue: Queue) -> None:
        if self.queued[queue.name] >= queue.places:
            raise BusyError("The server's queue is full. Send the request again in a moment.")

    def _check_size(self, queue: Queue, size: int) -> None:
        if size > queue.most_bytes:
            most = queue.most_bytes // 2**20
            raise HTTPException(413, f"The request is over {most:,} MiB. {queue.remedy}.")
        # A body leaves as much room as it takes, so large ones never keep out a small one.
        if not self._has_room(2 * size, 2 * queue.held(size)):
            raise BusyError(_NO_ROOM)

    def _has_room(self, size: int, held: int) -> bool:
        """Beside the requests in the queue."""
        in_memory, in_all = self._queued_held + held, self._queued_bytes + size
        return in_memory <= limits.HELD_BYTES and in_all <= limits.SPOOLED_BYTES

    async def _upload(self, queue: Queue, receive: Receive, body: Spool) -> None:
        now, more = asyncio.get_running_loop().time, True
        start, upload = now(), _Upload(asyncio.timeout(limits.UPLOAD_PAUSE))
        try:
            async with upload.deadline:
                self._uploads.add(upload)
                self._make_room()
                while more:
                    if (message := await receive())["type"] == "http.disconnect":
                        raise ClientDisconnect
                    data, more = message.get("body", b""), message.get("more_body", False)
                    upload.size += len(data)
                    upload.held, upload.heard = queue.held(upload.size), time.monotonic()
                    self._check_size(queue, upload.size)  # a chunked request states no length
                    self._make_room()
                    if upload.dropped:
                        raise BusyError(_NO_ROOM)
                    body.append(data)
                    paid_until = start + upload.size / limits.SLOWEST_UPLOAD
                    upload.deadline.reschedule(min(now(), paid_until) + limits.UPLOAD_PAUSE)
        except TimeoutError:
            if upload.dropped:
                raise BusyError(_NO_ROOM) from None
            raise HTTPException(408, "The upload stalled or is too slow. Send it again.") from None
        finally:
            self._uploads.discard(upload)

    def _make_room(self) -> None:
        """At the cost of the uploads that have held the most bytes in silence for the longest."""
        while len(self._uploads) > limits.UPLOADS or not self._has_room(
            sum(one.size for one in self._uploads), sum(one.held for one in self._uploads)
        ):
            now = time.monotonic()
            worst = max(self._uploads, key=lambda one: one.waste(now))
            self._uploads.remove(worst)
            worst.dropped = True
            if not worst.deadline.expired():
                worst.deadline.reschedule(0)
