"""Finds the PACS's new and changed studies."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import groupby, islice

from repsnet.clinical.intake import Intake
from repsnet.clinical.schemas import Sighting
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.sampling import spread
from repsnet.pacs import Pacs, PacsError, PacsInstance, PacsStudy, PacsUnavailableError

_BATCH = 500
_MARGIN = timedelta(days=1)  # for time zones, and for a study that ends after midnight


class Poller:
    """`poll` is quick and sees recent dates. `sweep` sees all, for an old study can arrive late."""

    def __init__(
        self, intake: Intake, pacs: Pacs, days: int, quiet: float, stopped: Callable[[], bool]
    ) -> None:
        """Of the studies that the PACS has at first, those of the last `days` days are listed."""
        self._intake, self._pacs, self._stopped = intake, pacs, stopped
        self._days, self._quiet = timedelta(days=days), quiet

    def poll(self, succeeded: datetime | None) -> None:
        """From the last poll that succeeded on, however long the outage since."""
        since = succeeded.date() - _MARGIN if succeeded else date.today() - self._days
        found = sorted(self._pacs.search(since), key=lambda study: (study.date, study.time))
        for batch in self._batches(found):
            self._sighted(batch, first=False)

    def sweep(self, succeeded: datetime | None) -> None:
        history = sum(
            self._sighted(batch, first=not succeeded)
            for batch in self._batches(self._pacs.search())
        )
        if history:
            logging.getLogger("repsnet").warning(
                "%d studies in the PACS are over %d days old, and are not listed. Raise "
                "--pacs-days to list them.",
                history,
                self._days.days,
            )

    def changed(self, study: PacsStudy) -> None:
        self._intake.sighted([self.sighting(study)], self._quiet)

    def sighting(self, study: PacsStudy) -> Sighting:
        count = study.instances
        if count is None and self._is_recent(study):
            try:
                count = len(self._pacs.instances(study.uid))
            except PacsError as error:  # drafting asks again, and lists the study with the reason
                if is_outage(error):
                    raise
        return replace(sighting_of(study), instances=count or 0)

    def _sighted(self, batch: Sequence[PacsStudy], first: bool) -> int:
        """Says how many were passed over, as older than the worklist."""
        batch = sorted(batch, key=lambda study: (study.date, study.time))
        old = [study for study in batch if not self._is_recent(study)]
        if first:
            self._intake.pass_over([study.uid for study in old])
        self._intake.sighted(list(map(self.sighting, old)), self._quiet, recent=False)
        self._intake.sighted(list(map(self.sighting, filter(self._is_recent, batch))), self._quiet)
        return len(old) * first

    def _is_recent(self, study: PacsStudy) -> bool:
        try:
            return date.fromisoformat(_iso(study.date)) >= date.today() - self._days
        except ValueError:
            return True

    def _batches(self, studies: Iterable[PacsStudy]) -> Iterator[list[PacsStudy]]:
        named = (study for study in studies if study.uid)
        while not self._stopped() and (batch := list(islice(named, _BATCH))):
            yield batch


def sighting_of(study: PacsStudy) -> Sighting:
    tags = {
        "StudyInstanceUID": study.uid,
        "AccessionNumber": study.accession,
        "PatientID": study.patient_id,
        "PatientName": study.patient_name,
        "PatientBirthDate": _iso(study.birth_date),
        "PatientSex": study.sex,
        "StudyDate": _iso(study.date),
        "StudyTime": study.time,
        "StudyDescription": study.description,
    }
    return Sighting(tags, study.modalities, study.instances or 0)


def is_outage(error: PacsError) -> bool:
    """Whether the PACS is away or refuses our account, which is no one study's fault."""
    return error.status == 401 or (isinstance(error, PacsUnavailableError) and not error.status)


def sample(images: Sequence[PacsInstance]) -> list[PacsInstance]:
    """A few of each series, so that a study that gets no draft is not fetched whole."""
    by_series = groupby(sorted(images, key=lambda it: it.series), key=lambda it: it.series)
    return spread([list(group) for _, group in by_series], MOST_IMAGES)


def _iso(day: str) -> str:
    return re.sub(r"^(\d{4})\.?(\d\d)\.?(\d\d)$", r"\1-\2-\3", day)
