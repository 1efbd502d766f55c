"""Adds a worklist to the HTTP application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import APIRouter, FastAPI

from repsnet.clinical.worklist import Worklist
from repsnet.pacs import Pacs
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.handlers import RequestHandler
from repsnet.serving.info import ServerInfo
from repsnet.serving.metrics import Metrics
from repsnet.serving.review.pages import Pages
from repsnet.serving.worklist.access import PAGES, Access
from repsnet.serving.worklist.background import Background
from repsnet.serving.worklist.routes import admin_router, list_router, study_router
from repsnet.serving.worklist.store import Threads
from repsnet.serving.worklist.viewing import Viewer
from repsnet.serving.worklist.watching import WatchingCollector, watching_router


def add_worklist(
    app: FastAPI,
    store: Worklist,
    server: ServerInfo,
    key: str | None,
    handler: RequestHandler,
    decoder: UploadDecoder,
    metrics: Metrics,
) -> Access:
    """Its routes and pages, and its background work for the application's lifespan."""
    config, threads, pages = server.worklist, Threads(), Pages(__package__)
    assert config
    background = Background(store, config, handler, decoder, server)
    viewer = Viewer(store, Pacs(config.pacs) if config.pacs else None, decoder)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        work = asyncio.create_task(background.run())
        yield
        work.cancel()
        with suppress(asyncio.CancelledError):
            await work
        store.close()

    app.include_router(APIRouter(lifespan=lifespan))
    app.include_router(pages.router(PAGES))
    app.include_router(list_router(store, threads, background, local=not config.provider))
    app.include_router(study_router(store, threads, background, handler, viewer, server))
    app.include_router(admin_router(store, threads, background))
    app.include_router(watching_router(store))
    metrics.register(WatchingCollector(store))
    if config.provider:
        from repsnet.serving.worklist.sign_in import add_sign_in  # Authlib is slow to import

        add_sign_in(app, config, store, threads, pages)
    return Access(config, store, threads, key)
