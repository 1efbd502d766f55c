"""The worklist's weekly figures, for its page and for Prometheus. Every replica says the same."""

import time
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel

from repsnet.clinical.watching import Week, recent_weeks, week_of
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError
from repsnet.exports.signed import NO_MODEL

_PREFIX = "repsnet_worklist_"
_EXPORTED_WEEKS = 4  # Prometheus keeps the earlier ones
_FRESH_SECONDS = 10.0
_LABELS = ["model", "week", "weeks_ago"]
_WEEKLY = {  # by the field of `Week`
    "drafted": ("drafted", "Studies that were drafted."),
    "unfamiliar_share": ("unfamiliar_ratio", "Of those, the share with an unfamiliar image."),
    "signed": ("signed", "Reports that were signed."),
    "edits_per_report": ("edits_per_report", "The mean of the words that readers changed."),
    "unchanged_share": ("unchanged_ratio", "The share of reports signed as drafted."),
    "seconds_to_sign": ("time_to_sign_seconds", "The median time from arrival to signature."),
}


class Watching(BaseModel):
    weeks: list[Week]  # the latest first


def watching_router(store: Worklist) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/watching")
    def watching(weeks: Annotated[int, Query(ge=1, le=520)] = 26) -> Watching:
        """How drafts fared with their readers, by model and week."""
        return Watching(weeks=recent_weeks(store.database, weeks))

    return router


class WatchingCollector(Collector):
    """While the database is down it says so, and the server's other metrics still come."""

    def __init__(self, store: Worklist) -> None:
        self._store, self._stale_at = store, 0.0
        self._families: list[GaugeMetricFamily] = []

    def describe(self) -> list[GaugeMetricFamily]:
        return []  # or registering it would read the database

    def collect(self) -> list[GaugeMetricFamily]:
        if time.monotonic() >= self._stale_at:
            try:
                families, is_up = [*self._status(), *self._weekly()], True
            except RepsNetError:
                families, is_up = [], False
            self._families = [_gauge("database_up", "Whether it answers.", is_up), *families]
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._families

    def _status(self) -> Iterator[GaugeMetricFamily]:
        status, now = self._store.status(), self._store.database.now()
        waited = (now - (status.oldest_unsent or now)).total_seconds()
        yield _gauge("unsent", "Deliveries that wait in the outbox.", status.unsent)
        yield _gauge("oldest_unsent_seconds", "How long the oldest of them has waited.", waited)
        if status.polled:
            silence = (now - status.polled).total_seconds()
            yield _gauge("pacs_silent_seconds", "The time since the PACS last answered.", silence)

    def _weekly(self) -> Iterator[GaugeMetricFamily]:
        weeks = recent_weeks(self._store.database, _EXPORTED_WEEKS)
        monday = week_of(self._store.database.now())

        def labels(one: Week) -> list[str]:
            return [one.model or NO_MODEL, str(one.week), str((monday - one.week).days // 7)]

        for field, (name, meaning) in _WEEKLY.items():
            family = GaugeMetricFamily(_PREFIX + name, meaning, labels=_LABELS)
            for week in weeks:
                if (value := getattr(week, field)) is not None:
                    family.add_metric(labels(week), value)
            yield family
        for change in ("added", "removed"):
            meaning = f"Reports in which the reader {change} this finding."
            family = GaugeMetricFamily(
                f"{_PREFIX}findings_{change}", meaning, labels=[*_LABELS, "finding"]
            )
            for week in weeks:
                for finding, count in getattr(week, change).items():
                    family.add_metric([*labels(week), finding], count)
            yield family


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(_PREFIX + name, meaning, value=float(value))
