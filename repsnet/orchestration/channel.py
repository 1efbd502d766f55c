"""A channel from a job's workers to its driver, for progress, errors and requests to go on."""

import asyncio
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _Mailbox:
    """The actor that queues messages, as bytes: to read one could make it import PyTorch."""

    def __init__(self) -> None:
        self._messages: asyncio.Queue[tuple[bytes | None, bool]] = asyncio.Queue()
        self._replies: asyncio.Queue[bool] = asyncio.Queue()
        self._asking = asyncio.Lock()  # so that each asker gets its own reply

    async def send(self, message: bytes | None, wants_reply: bool) -> bool:
        if not wants_reply:
            self._messages.put_nowait((message, False))
            return True
        async with self._asking:
            self._messages.put_nowait((message, True))
            return await self._replies.get()

    async def receive(self) -> tuple[bytes | None, bool]:
        return await self._messages.get()

    async def reply(self, verdict: bool) -> None:
        self._replies.put_nowait(verdict)


class DriverChannel:
    """The workers' end of the channel. `ask` waits for the driver's reply, and `tell` does not."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox

    def tell(self, message: object) -> None:
        self._send(message, False)

    def ask(self, message: object) -> bool:
        return self._send(message, True)

    def _send(self, message: object, wants_reply: bool) -> bool:
        import ray
        from ray import cloudpickle

        packed = cloudpickle.dumps(message)  # type: ignore[no-untyped-call]
        return bool(ray.get(self._mailbox.send.remote(packed, wants_reply)))


@contextmanager
def relayed(handle: Callable[[object], bool]) -> Iterator[DriverChannel]:
    """Open a channel. `handle` gets each message on a thread of this process, and replies."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # On the driver's node, so that it outlives any other.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox: Any = ray.remote(_Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()

    def relay() -> None:
        try:
            while (item := ray.get(mailbox.receive.remote()))[0] is not None:
                verdict = handle(pickle.loads(item[0]))
                if item[1]:
                    mailbox.reply.remote(verdict)
        except ray.exceptions.RayError:
            pass  # Ray is being shut down, and the job reports why

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield DriverChannel(mailbox)
    finally:
        if ray.is_initialized():
            mailbox.send.remote(None, False)
            thread.join()
            ray.kill(mailbox)
