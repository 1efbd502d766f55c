"""Who may use which route of a server with a worklist. A route that is not named here is shut."""

import getpass
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.schemas import User
from repsnet.clinical.worklist import READER, Worklist
from repsnet.serving import auth
from repsnet.serving.jobs import BusyError
from repsnet.serving.worklist.config import WorklistConfig
from repsnet.serving.worklist.store import Threads

ADMINISTRATOR, MACHINE = "administrator", "machine"
PAGES = {
    "/": "worklist.html",
    "/review": "study.html",
    "/watching": "watching.html",
    "/admin": "admin.html",
}

_STUDY = "/v1/studies/{study}"
_OPEN = ("/healthz", "/readyz", "/static/{name}", "/sign-in", "/signed-in", "/sign-out")
_ROUTES = {
    (READER, ADMINISTRATOR): ("/", "/watching", "/v1/account", "/v1/worklist", "/v1/watching"),
    (READER,): (
        "/review",
        _STUDY,
        *(f"{_STUDY}/{it}" for it in ("pictures", "slices", "similar", "deliveries", "next")),
        f"{_STUDY}/export",
        *(f"{_STUDY}/{it}" for it in ("save", "preview", "sign", "amend", "dismiss", "redraft")),
    ),
    (ADMINISTRATOR,): ("/admin", "/v1/audit", "/v1/outbox", f"{_STUDY}/resend", "/v1/erase"),
    (READER, MACHINE): ("/v1/studies", "/v1/model", "/v1/rewrite", "/v1/check"),
    (MACHINE,): (
        *(f"/v1/{it}" for it in ("answer", "report", "stream", "similar")),
        *(f"/v1/{it}" for it in ("pictures", "slices", "export")),
        "/metrics",
        "/openapi.json",
    ),
}
_ROLES = {route: roles for roles, routes in _ROUTES.items() for route in routes}
_NAMES = {READER: "readers", ADMINISTRATOR: "administrators", MACHINE: "the API key"}
_KEY_HOLDER = User(id="api-key", name="The API key", roles=frozenset([MACHINE]))


def session_cookie(config: WorklistConfig) -> str:
    """Under its prefix, a browser lets no other host of the domain set it."""
    return "__Host-" * config.is_https + "repsnet-session"


def user_of(request: Request) -> User:
    user: User = request.state.user
    return user


class Access:
    """Decides from a request's headers, before its body is read, and notes who sent it."""

    def __init__(
        self, config: WorklistConfig, store: Worklist, threads: Threads, key: str | None
    ) -> None:
        self._store, self._threads, self._key = store, threads, key
        self._cookie = session_cookie(config)
        self._local = None if config.provider else _local_user()

    async def __call__(self, request: Request, route: str | None) -> Response | None:
        headers = request.headers
        # With a provider the Host does not matter: a browser sends the cookie to its own alone.
        if self._local and not auth.names_this_machine(headers):
            raise HTTPException(400, auth.WRONG_HOST)
        linked = request.method == "GET" and (route in PAGES or route in _OPEN)
        if not linked and auth.is_cross_site(headers):
            raise HTTPException(403, auth.CROSS_SITE)
        if route in _OPEN:
            return None
        if not (user := await self._user(request)):
            if linked:
                query = urlencode({"page": route, **request.query_params})
                return RedirectResponse(f"sign-in?{query}", 303)
            raise HTTPException(
                401, auth.NO_KEY if "authorization" in headers else "You are not signed in."
            )
        if route is None:
            raise HTTPException(404, "Not Found")
        if user.roles.isdisjoint(roles := _ROLES.get(route, ())):
            whom = " and ".join(_NAMES[role] for role in roles) or "nobody"
            raise HTTPException(403, f"This is for {whom}.")
        request.state.user = user
        return None

    async def _user(self, request: Request) -> User | None:
        if self._local:
            return self._local
        if auth.has_key(request.headers, self._key):
            return _KEY_HOLDER
        if not (token := request.cookies.get(self._cookie)):
            return None
        try:
            return await self._threads.run(self._store.sessions.user, token)
        except DatabaseUnavailableError:  # its cause names the database, and this may be anybody
            raise BusyError("The worklist's database is not answering. Try again.") from None


def _local_user() -> User:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = "Local user"
    return User(id="local", name=name, roles=frozenset(_NAMES))
