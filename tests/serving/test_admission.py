"""Uploads that are slow, many or large: what they hold, and who gives way."""

import asyncio

import pytest
from starlette.exceptions import HTTPException

from repsnet.serving import limits
from repsnet.serving.admission import Admission, Queue
from repsnet.serving.jobs import BusyError

QUEUE = Queue("model", 8, 1000, "Send less")


async def send(admission, size, *, stalls=False, stays=False):
    """A task that has sent `size` bytes. It may then stall, or stay in the queue."""
    messages = [{"type": "http.request", "body": bytes(size), "more_body": stalls}]

    async def receive():
        return messages.pop() if messages else await asyncio.Future()

    async def request():
        async with admission.admitted(QUEUE, 0, receive) as body:
            return await asyncio.Future() if stays else body.size

    task = asyncio.create_task(request())
    await asyncio.sleep(0.01)
    return task


@pytest.mark.parametrize(("limit", "value"), [("UPLOADS", 3), ("HELD_BYTES", 1000)])
def test_a_silent_upload_gives_way_to_a_new_request(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)

    async def crowd():
        admission = Admission()
        oldest, *others = [await send(admission, 300, stalls=True) for _ in range(3)]
        assert await (await send(admission, 200)) == 200
        with pytest.raises(BusyError):
            await oldest
        assert admission.uploading == len(others)

    asyncio.run(crowd())


def test_large_requests_in_the_queue_leave_room_for_a_small_one(monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 1000)

    async def crowd():
        admission = Admission()
        large = [await send(admission, 250, stays=True) for _ in range(4)]
        with pytest.raises(BusyError):
            await large[-1]
        assert await (await send(admission, 100)) == 100
        assert admission.drain() == 3

    asyncio.run(crowd())


def test_an_upload_that_trickles_without_a_pause_times_out(monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_PAUSE", 0.1)

    async def trickle():
        await asyncio.sleep(0.01)
        return {"type": "http.request", "body": b".", "more_body": True}

    async def request():
        async with Admission().admitted(QUEUE, 0, trickle):
            pass

    with pytest.raises(HTTPException, match="408"):
        asyncio.run(request())
