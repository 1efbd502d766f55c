"""Replies that are sent as they are made. A failure before the first piece becomes the status."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Self

from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from repsnet.errors import RepsNetError
from repsnet.serving.jobs import BusyError, unexpected


class _Stream(StreamingResponse):
    failure: Callable[[str], str]  # the last piece, from what went wrong

    def __init__(self, first: str, rest: AsyncGenerator[str]) -> None:
        async def pieces() -> AsyncIterator[str]:
            yield first
            try:
                async for piece in rest:
                    yield piece
            except Exception as error:  # noqa: BLE001  # the status has been sent
                yield self.failure(_detail(error))

        super().__init__(pieces(), headers={"X-Accel-Buffering": "no"})
        self._rest = rest

    @classmethod
    async def of(cls, pieces: AsyncGenerator[str]) -> Self:
        return cls(await anext(pieces, ""), pieces)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):  # a client that hangs up must free what it holds
            await super().__call__(scope, receive, send)


def event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"  # ASCII on one line, whatever the text


def line(data: object) -> str:
    return json.dumps(data) + "\n"


class Events(_Stream):
    media_type = "text/event-stream"
    failure = staticmethod(lambda detail: event("error", {"detail": detail}))


class Lines(_Stream):
    media_type = "application/x-ndjson"
    failure = staticmethod(lambda detail: line({"detail": detail}))


def _detail(error: Exception) -> str:
    if isinstance(error, HTTPException):
        return error.detail
    return str(error) if isinstance(error, BusyError | RepsNetError) else unexpected(error).detail
