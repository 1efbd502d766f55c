"""Which requests an ingress holds. One takes a place in its queue only once all of it is here."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from repsnet.serving import limits
from repsnet.serving.jobs import BusyError

STOPPING = "The server is stopping. Send the request again to the one that follows it."

_NO_ROOM = "The server holds too many uploads. Send the request again in a moment."


class Queue(NamedTuple):
    name: str
    places: int
    most_bytes: int  # of one request
    remedy: str  # for one that has more


@dataclass(eq=False)
class _Upload:
    deadline: asyncio.Timeout
    size: int = 0
    heard: float = field(default_factory=time.monotonic)
    dropped: bool = False

    def waste(self, now: float) -> float:
        return (now - self.heard) * (self.size + 1)


class Admission:
    """Use it from one event loop."""

    def __init__(self) -> None:
        self.stopping = False
        self.queued = Counter[str]()
        self._queued_bytes = 0
        self._uploads: set[_Upload] = set()

    @property
    def uploading(self) -> int:
        return len(self._uploads)

    def drain(self) -> int:
        """Refuse new requests from now on. Returns how many are still in flight."""
        self.stopping = True
        return self.uploading + self.queued.total()

    @asynccontextmanager
    async def admitted(self, queue: Queue, stated: int, receive: Receive) -> AsyncIterator[Receive]:
        """Receives a body of `stated` bytes (0 if unknown), and gives the way to read it again."""
        # From the headers alone, so that a refusal costs nothing.
        self._check_size(queue, stated)
        self._check_place(queue)
        if self.stopping:
            raise BusyError(STOPPING)
        body, size = await self._upload(queue, receive)
        self._check_place(queue)

        async def again() -> Message:
            return body.popleft() if body else await receive()

        self.queued[queue.name] += 1
        self._queued_bytes += size
        try:
            yield again
        finally:
            self.queued[queue.name] -= 1
            self._queued_bytes -= size

    def _check_place(self, queue: Queue) -> None:
        if self.queued[queue.name] >= queue.places:
            raise BusyError("The server's queue is full. Send the request again in a moment.")

    def _check_size(self, queue: Queue, size: int) -> None:
        if size > queue.most_bytes:
            most = queue.most_bytes // 2**20
            raise HTTPException(413, f"The request is over {most} MiB. {queue.remedy}.")
        # A body leaves as much room as it takes, so large ones never keep out a small one.
        if self._queued_bytes + 2 * size > limits.HELD_BYTES:
            raise BusyError(_NO_ROOM)

    async def _upload(self, queue: Queue, receive: Receive) -> tuple[deque[Message], int]:
        body, now = deque[Message](), asyncio.get_running_loop().time
        start, upload = now(), _Upload(asyncio.timeout(limits.UPLOAD_PAUSE))
        try:
            async with upload.deadline:
                self._uploads.add(upload)
                self._make_room()
                while not body or body[-1].get("more_body"):
                    body.append(await receive())
                    if body[-1]["type"] == "http.disconnect":
                        raise ClientDisconnect
                    upload.size += len(body[-1].get("body", b""))
                    upload.heard = time.monotonic()
                    self._check_size(queue, upload.size)  # a chunked request states no length
                    self._make_room()
                    if upload.dropped:
                        raise BusyError(_NO_ROOM)
                    paid_until = start + upload.size / limits.SLOWEST_UPLOAD
                    upload.deadline.reschedule(min(now(), paid_until) + limits.UPLOAD_PAUSE)
        except TimeoutError:
            if upload.dropped:
                raise BusyError(_NO_ROOM) from None
            raise HTTPException(408, "The upload stalled or is too slow. Send it again.") from None
        finally:
            self._uploads.discard(upload)
        return body, upload.size

    def _make_room(self) -> None:
        """At the cost of the uploads that have held the most bytes in silence for the longest."""
        while (
            len(self._uploads) > limits.UPLOADS
            or self._queued_bytes + sum(one.size for one in self._uploads) > limits.HELD_BYTES
        ):
            now = time.monotonic()
            worst = max(self._uploads, key=lambda one: one.waste(now))
            self._uploads.remove(worst)
            worst.dropped = True
            if not worst.deadline.expired():
                worst.deadline.reschedule(0)
