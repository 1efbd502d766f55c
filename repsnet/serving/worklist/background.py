"""The loops that every ingress replica runs: polling, drafting, delivery and retention.

They share work by claims in the database, so a replica may die at any moment.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from anyio import to_thread

from repsnet.clinical import claims, erasure
from repsnet.clinical.claims import Claim
from repsnet.clinical.delivery import send_oru, send_sr
from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.polling import Poller
from repsnet.clinical.schemas import Destination
from repsnet.clinical.tables import chores
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.exports.signed import SignedReport
from repsnet.pacs import Pacs
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.handlers import RequestHandler
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import unexpected
from repsnet.serving.worklist.config import WorklistConfig
from repsnet.serving.worklist.drafting import Drafter

_Take = Callable[[], Claim | None]
_Work = Callable[[Claim], Awaitable[None]]

_IDLE = 1.0  # seconds between looks for work
# A chore's least pause in seconds, and its pause as a multiple of the time that it took.
_PAUSES = {"poll": (2.0, 2), "sweep": (10.0, 20), "expire": (3600.0, 1)}

_log = logging.getLogger("repsnet")


class Background:
    def __init__(
        self,
        worklist: Worklist,
        config: WorklistConfig,
        handler: RequestHandler,
        decoder: UploadDecoder,
        server: ServerInfo,
    ) -> None:
        self._worklist, self._config, self._stopped = worklist, config, False
        self._woken, self._database_is_away = asyncio.Event(), False
        self._loops: list[tuple[_Take, _Work]] = []
        source = None
        if pacs := Pacs(config.pacs) if config.pacs else None:
            days, quiet = config.pacs_days, config.quiet_seconds
            poller = Poller(worklist.intake, pacs, days, quiet, lambda: self._stopped)
            source = pacs, poller
            self._add_chore("poll", poller.poll)
            self._add_chore("sweep", poller.sweep)
            self._add_delivery("pacs", lambda report: to_thread.run_sync(send_sr, pacs, report))
        if config.ris:
            self._add_delivery("ris", partial(send_oru, config.ris))
        if kept := config.retention_days:
            expire = partial(erasure.expire, worklist.database, worklist.audit, kept)
            self._add_chore("expire", lambda _: expire())
        drafter = Drafter(worklist, source, handler, decoder, server)
        self._loops.append((partial(worklist.intake.claim, pacs=bool(source)), drafter.draft))

    async def run(self) -> None:
        """Until it is cancelled."""
        try:
            await asyncio.gather(*(self._loop(take, work) for take, work in self._loops))
        finally:
            self._stopped = True

    def wake(self) -> None:
        """Look for work now. Call it from the event loop."""
        self._woken.set()
        self._woken.clear()

    async def _loop(self, take: _Take, work: _Work) -> None:
        while True:
            try:
                claim = await to_thread.run_sync(take)
                self._database_is_away = False
                if claim:
                    await self._holding(claim, work)
                    continue
            except DatabaseUnavailableError as error:
                if not self._database_is_away:
                    _log.warning("%s", error)
                self._database_is_away = True
            except Exception as error:  # noqa: BLE001  # logged; one study must not end the loop
                unexpected(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE):
                    await self._woken.wait()

    async def _holding(self, claim: Claim, work: _Work) -> None:
        async def renew() -> None:
            while True:
                await asyncio.sleep(claims.LEASE / 4)
                with suppress(DatabaseUnavailableError):
                    await to_thread.run_sync(claims.renew, self._worklist.database, claim)

        renewing = asyncio.create_task(renew())
        try:
            await work(claim)
        finally:
            renewing.cancel()

    def _add_chore(self, name: str, chore: Callable[[datetime | None], object]) -> None:
        """`chore` is told when it last succeeded."""
        database, (least, multiple) = self._worklist.database, _PAUSES[name]

        def run(claim: Claim) -> None:
            began, clock = database.now(), time.monotonic()
            outcome: dict[str, object] = {"succeeded": began, "error": ""}
            try:
                chore(claim.row.succeeded)
            except DatabaseUnavailableError:
                raise
            except RepsNetError as error:
                outcome = {"error": _told(error, claim)}
            if not self._stopped:  # which may have cut it short
                pause = (time.monotonic() - clock) * (1 if outcome["error"] else multiple)
                claims.release(database, claim, max(least, pause), attempts=0, **outcome)

        take = partial(claims.take, database, chores, chores.c.id == name)
        self._loops.append((take, lambda claim: to_thread.run_sync(run, claim)))

    def _add_delivery(
        self, destination: Destination, send: Callable[[SignedReport], Awaitable[None]]
    ) -> None:
        outbox = self._worklist.outbox

        async def deliver(claim: Claim) -> None:
            if not (report := await to_thread.run_sync(outbox.document, claim)):
                return
            try:
                await send(report)
            except RepsNetError as error:
                refused = not isinstance(error, StorageUnavailableError)
                failed = partial(outbox.failed, claim, _told(error, claim), refused=refused)
                await to_thread.run_sync(failed)
            else:
                await to_thread.run_sync(outbox.sent, claim)

        self._loops.append((partial(outbox.claim, destination), deliver))


def _told(error: RepsNetError, claim: Claim) -> str:
    """The message, which is logged unless the last try had the same."""
    if str(error) != claim.row.error:
        _log.warning("%s", error)
    return str(error)
