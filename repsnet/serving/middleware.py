"""What every request passes, whatever its route: access, size, the queue, and how errors look."""

import json
import time
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from repsnet.errors import RepsNetError
from repsnet.serving import limits
from repsnet.serving.admission import Admission, Queue
from repsnet.serving.auth import refusal
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import BusyError, unexpected
from repsnet.serving.metrics import Metrics

MODEL_HEADER = "Repsnet-Model"
RETRY_AFTER = 2  # seconds

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": str(RETRY_AFTER)},
}
_CLIENT_LEFT = 499
_DIGITS = 20  # of a length: far beyond any limit
# These carry no image and need no model, so a reader's change never waits behind others' drafts.
_TEXT_ROUTES = ("/v1/rewrite", "/v1/check")


def problem(status: int, detail: str) -> Response:
    body = json.dumps({"detail": detail})  # as ASCII: a file's name may be no valid Unicode
    return Response(body, status, _HEADERS.get(status), "application/json")


class GuardMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        server: ServerInfo,
        key: str | None,
        admission: Admission,
        metrics: Metrics,
        routes: Collection[str],
    ) -> None:
        self._app, self._server, self._key = app, server, key
        self._admission, self._metrics, self._routes = admission, metrics, routes
        metrics.queue.set_function(lambda: admission.queued["model"])
        metrics.uploads.set_function(lambda: admission.uploading)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0
        state = scope.setdefault("state", {})
        state["model"] = self._server.info.model  # until a replica of the model answers

        async def send_named(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                headers[MODEL_HEADER] = state["model"]
                headers.setdefault("X-Content-Type-Options", "nosniff")
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        try:
            refused = refusal(scope["method"], scope["path"], Headers(scope=scope), self._key)
            failed = refused or await self._handle(scope, receive, send_named)
            if failed and not status:
                await problem(*failed)(scope, receive, send_named)
        finally:
            if scope["path"] in self._routes:  # a client's own paths would be labels without end
                seconds = time.perf_counter() - start
                self._metrics.count_request(scope["path"], status or _CLIENT_LEFT, seconds)

    def _queue(self, path: str) -> Queue:
        if path in _TEXT_ROUTES:
            remedy = "Leave out its heatmaps"
            return Queue("text", limits.TEXT_QUEUE, limits.MAX_REPORT_BYTES, remedy)
        remedy = "Send fewer or smaller files"
        return Queue("model", self._server.queue, limits.MAX_BODY_BYTES, remedy)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> tuple[int, str] | None:
        try:
            if scope["method"] == "POST" and scope["path"] in self._routes:
                queue = self._queue(scope["path"])
                async with self._admission.admitted(queue, _length(scope), receive) as body:
                    await self._app(scope, body, send)
            else:  # nothing else reads a body
                await self._app(scope, receive, send)
        except HTTPException as error:
            return error.status_code, error.detail
        except RepsNetError as error:
            return 422, str(error)
        except BusyError as error:
            return 503, str(error)
        except ClientDisconnect:
            return _CLIENT_LEFT, "The request was cut off."
        except Exception as error:  # noqa: BLE001  # or Ray would log its message
            return 500, unexpected(error).detail
        return None


def _length(scope: Scope) -> int:
    stated = Headers(scope=scope).get("content-length", "")
    return int(stated[:_DIGITS]) if stated.isdecimal() else 0
