"""Signing in and out. Authlib speaks OpenID Connect, and the session is kept in the database."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.middleware.sessions import SessionMiddleware

from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.schemas import User
from repsnet.clinical.worklist import READER, Worklist
from repsnet.serving.review.pages import Pages
from repsnet.serving.worklist.access import ADMINISTRATOR, PAGES, session_cookie
from repsnet.serving.worklist.config import WorklistConfig, client_secret
from repsnet.serving.worklist.store import Threads

_TIME_TO_SIGN_IN = 900  # seconds
_PATIENCE = 10.0  # seconds, for the provider


def add_sign_in(
    app: FastAPI, config: WorklistConfig, store: Worklist, threads: Threads, pages: Pages
) -> None:
    assert config.provider
    provider: Any = OAuth().register(
        "provider",
        client_id=config.client_id,
        client_secret=client_secret(),
        server_metadata_url=f"{config.provider.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid profile",
            "code_challenge_method": "S256",
            "timeout": _PATIENCE,
        },
    )
    router, cookie = APIRouter(include_in_schema=False), session_cookie(config)
    flags: dict[str, Any] = {"httponly": True, "samesite": "lax", "secure": config.is_https}

    def refusal(status: int, reason: str) -> Response:
        return pages.page("refused.html", status, reason=reason)

    def failure(error: Exception) -> Response:
        if isinstance(error, AuthlibBaseError):  # only its code: anybody can word a description
            return refusal(401, f"The sign-in failed, or took too long ({error.error!s:.40}).")
        cause = type(error).__name__
        return refusal(502, f"The sign-in provider did not answer as it should ({cause}).")

    @router.get("/sign-in")
    async def sign_in(request: Request, page: str = "/", study: int | None = None) -> Response:
        query = "" if study is None else f"?study={study}"
        request.session["page"] = f".{page}{query}" if page in PAGES else "./"
        callback = f"{(config.public_url or str(request.base_url)).rstrip('/')}/signed-in"
        try:
            # Or the provider would let the next person at a workstation in as the last one.
            redirect: Response = await provider.authorize_redirect(
                request, callback, prompt="login"
            )
        except Exception as error:  # noqa: BLE001 - Authlib passes on its HTTP client's errors
            return failure(error)
        return redirect

    @router.get("/signed-in")
    async def signed_in(request: Request) -> Response:
        try:
            token = await provider.authorize_access_token(request)
            user = _user(token["userinfo"], config)
        except Exception as error:  # noqa: BLE001 - as above
            return failure(error)
        expires = store.database.now() + timedelta(hours=config.session_hours)
        try:
            await end_session(request)
            if not user.roles:
                return refusal(
                    403,
                    f"{user.name} is neither a reader nor an administrator here. Ask for "
                    f'"{config.reader_role}" in the ID token\'s claim "{config.roles_claim}".',
                )
            session = await threads.run(store.sessions.start, user, expires)
        except DatabaseUnavailableError:
            return refusal(503, "The worklist's database is not answering.")
        response = RedirectResponse(request.session.pop("page", "./"), 303)
        response.set_cookie(cookie, session, **flags)
        return response

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        await end_session(request)
        response = Response(status_code=204)
        response.delete_cookie(cookie, **flags)
        return response

    async def end_session(request: Request) -> None:
        if session := request.cookies.get(cookie):
            await threads.run(store.sessions.end, session)

    app.include_router(router)
    app.add_middleware(  # Authlib's state, while the browser is at the provider
        SessionMiddleware,
        secret_key=store.sessions.secret(),
        session_cookie=f"{cookie}-pending",
        max_age=_TIME_TO_SIGN_IN,
        https_only=config.is_https,
    )


def _user(claims: Mapping[str, Any], config: WorklistConfig) -> User:
    held: Any = claims
    # A claim that is named by a URL has dots of its own.
    for name in (
        [config.roles_claim] if config.roles_claim in claims else config.roles_claim.split(".")
    ):
        held = held.get(name) if isinstance(held, Mapping) else None
    held = held if isinstance(held, list | dict) else [held]
    roles = {READER: config.reader_role, ADMINISTRATOR: config.admin_role}
    return User(
        id=claims["sub"],
        name=claims.get("name") or claims.get("preferred_username") or claims["sub"],
        roles=frozenset(role for role, value in roles.items() if value in held),
    )
