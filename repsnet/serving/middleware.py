"""What every request passes, whatever its route: access, size, the queue, and how errors look."""

import json
import time
from collections.abc import Awaitable, Callable, Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from repsnet.clinical.errors import ConflictError, DatabaseUnavailableError, NotFoundError
from repsnet.clinical.schemas import MAX_POSTED_BYTES, POST_LESS
from repsnet.errors import RepsNetError
from repsnet.serving import limits
from repsnet.serving.admission import Admission, Queue
from repsnet.serving.auth import refusal
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import BusyError, unexpected
from repsnet.serving.metrics import Metrics
from repsnet.serving.schemas import MULTIPART, media_type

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
_WORKLIST_ROUTES = ("/v1/worklist", "/v1/erase", "/v1/studies/")  # as those, but for /similar
_STATUSES: dict[type, int] = {NotFoundError: 404, ConflictError: 409, DatabaseUnavailableError: 503}

# Given a request and its route's path, it raises HTTPException, redirects, or lets it pass.
Gate = Callable[[Request, str | None], Awaitable[Response | None]]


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
        gate: Gate | None = None,
    ) -> None:
        """A `gate` decides on access in place of the `key`."""
        self._app, self._server, self._key = app, server, key
        self._admission, self._metrics, self._gate = admission, metrics, gate
        self._routes = {path: compile_path(path)[0] for path in routes}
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

        route = next((it for it, path in self._routes.items() if path.match(scope["path"])), None)
        try:
            failed = await self._handle(route, scope, receive, send_named)
            if failed and not status:
                await problem(*failed)(scope, receive, send_named)
        finally:
            if route and route.startswith("/v1/"):  # a client's own paths would be endless labels
                seconds = time.perf_counter() - start
                self._metrics.count_request(route, status or _CLIENT_LEFT, seconds)

    def _queue(self, path: str, scope: Scope) -> Queue:
        if path in _TEXT_ROUTES or (path.startswith(_WORKLIST_ROUTES) and "/similar" not in path):
            remedy = "Leave out its heatmaps"
            return Queue("text", limits.TEXT_QUEUE, limits.MAX_REPORT_BYTES, remedy)
        places, spools = self._server.queue, media_type(Request(scope)) == MULTIPART
        if path == "/v1/studies":
            return Queue("model", places, MAX_POSTED_BYTES, POST_LESS, spools)
        if spools:
            remedy = "Send fewer or smaller files, or a zip of them"
            return Queue("model", places, limits.MAX_UPLOAD_BYTES, remedy, spools)
        return Queue("model", places, limits.MAX_BODY_BYTES, "Send the files as a multipart form")

    async def _admit(self, route: str | None, scope: Scope) -> Response | None:
        if self._gate:
            return await self._gate(Request(scope), route)
        if refused := refusal(scope["method"], scope["path"], Headers(scope=scope), self._key):
            raise HTTPException(*refused)
        return None

    async def _handle(
        self, route: str | None, scope: Scope, receive: Receive, send: Send
    ) -> tuple[int, str] | None:
        try:
            if redirect := await self._admit(route, scope):
                await redirect(scope, receive, send)
            elif scope["method"] == "POST" and route and route.startswith("/v1/"):
                queue = self._queue(route, scope)
                async with self._admission.admitted(queue, _length(scope), receive) as body:
                    scope["state"]["body"] = body
                    await self._app(scope, receive, send)
            else:  # nothing else reads a body
                await self._app(scope, receive, send)
        except HTTPException as error:
            return error.status_code, error.detail
        except RepsNetError as error:
            return _STATUSES.get(type(error), 422), str(error)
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
