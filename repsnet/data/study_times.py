"""When a source's studies were made, and the shift that keeps their real dates out of a dataset."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import cache

from repsnet.data.dates import evident_order, is_date, joined, read_time
from repsnet.data.ids import IdHasher
from repsnet.data.options import IngestOptions
from repsnet.data.patient_tags import stated_patients
from repsnet.data.patients import ANONYMOUS, is_anonymous, patient_key
from repsnet.data.readers.columns import TIME_ROLES
from repsnet.data.rows import BadRowError, IngestLog, SourceRow, counted
from repsnet.data.schema import Case
from repsnet.data.studies import DecodedRow

_HASHED = re.compile(r"patient-[0-9a-f]{20}")
_SHIFTS = range(365, 36_500)  # days into the past
_TOO_MANY_FOR_ONE = 20  # if so many studies and no others have an id, it is an anonymiser's
_YEARS = range(1901, 3000)  # anonymisers and databases write 1900, 1 or 9999 for "unknown"


class StudyTimes:
    """The times of one source's rows: from its column if it has one, and else from DICOM tags."""

    def __init__(self, rows: Sequence[SourceRow], options: IngestOptions, log: IngestLog) -> None:
        self._log = log
        cells = list({row.time for row in rows if row.time})
        self._texts = dict(zip(cells, joined([(it.day, it.clock) for it in cells]), strict=True))
        self._order = options.dates or evident_order(self._texts.values())
        if self._order and not options.dates:
            log.note(f"Dates were read {self._order}, as some of them can only be.")
        self._has_column = any(map(is_date, self._texts.values()))
        self._is_named = any(role in options.columns for role in TIME_ROLES)
        self._unread: Counter[str] = Counter()

    def of(self, row: SourceRow, tagged: datetime | None) -> datetime | None:
        """A cell that cannot be read is a fault only in a column that the user has named."""
        found = None if self._has_column else tagged
        try:
            if row.time:
                found = read_time(self._texts[row.time], row.time.column, self._order)
        except BadRowError as error:
            if self._is_named:
                raise
            if not found:
                self._unread[str(error)] += 1
        if found and tagged and found == datetime.combine(tagged, time()):
            found = tagged  # the same day, with its time
        return found if found and found.year in _YEARS else None

    def note(self) -> None:
        for cause, count in self._unread.items():
            self._log.note(
                f"No time, and so no earlier study, for {counted(count, 'row')}: {cause}."
            )


def shift_times(
    decoded: Sequence[DecodedRow],
    earlier: Mapping[str, Case],
    hasher: Callable[[], IdHasher] | None,
    log: IngestLog,
) -> None:
    """Move each patient's studies by a number of whole days that `--append` can find again.

    It is as secret as the patient's id: `hasher` is given if the dataset hashes any.
    """
    patients, keyed = stated_patients(decoded, earlier), hasher and cache(hasher)

    @cache
    def shift(patient: str) -> timedelta | None:
        """None for an anonymiser's constant, whose studies are of many patients."""
        name = patient_key(patient)
        if keyed and _HASHED.fullmatch(patient):
            words = (form for word in ANONYMOUS for form in (word, word.title(), word.lower()))
            if any(keyed().name("patient", word) == patient for word in words):
                return None
            name = keyed().name("time", name)
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        return None if is_anonymous(patient) else timedelta(days=_SHIFTS[number % len(_SHIFTS)])

    owners = {name: case.study.patient_id for name, case in earlier.items()} | patients
    named = [patient_key(patient) for patient in owners.values() if patient]
    is_constant = len(named) >= _TOO_MANY_FOR_ONE and len(set(named)) == 1
    unowned = set()
    for row in decoded:
        if real := row.study.time:
            patient = row.study.patient_id or patients.get(row.study.id)
            days = shift(patient) if patient and not is_constant else None
            row.study = replace(row.study, time=real - days if days else None)
            if not days:
                unowned.add(row.study.id)
    if unowned:
        studies = counted(len(unowned), "study has", "studies have")
        log.note(f"{studies} a time but no known patient, and so no earlier study.")


def note_shared_patients(
    decoded: Sequence[DecodedRow], earlier: Mapping[str, Case], log: IngestLog
) -> None:
    """Two sites may both count their patients from 1, and nothing in a table shows it."""
    sides = [row.study for row in decoded], [case.study for case in earlier.values()]
    ours, theirs = (
        {patient_key(it.patient_id) for it in studies if it.patient_id and it.time}
        for studies in sides
    )
    if shared := len(ours & theirs):
        log.note(
            f"Studies are linked across sources for {counted(shared, 'patient id')} that an "
            "earlier source has too. If those are other people, give each source's ids a prefix."
        )
