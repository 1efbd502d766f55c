"""Whose a study is and when it was made, as its DICOM headers say."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, time

from repsnet.errors import RepsNetError

PATIENT_TAGS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")


@dataclass(frozen=True)
class Identity:
    """What the files do not say is None or "", and contradicts nothing."""

    patient: tuple[str, ...] = field(default=("",) * len(PATIENT_TAGS), repr=False)  # those tags
    study: str = field(default="", repr=False)  # its UID
    time: datetime | None = None  # the scanner's local time


def has_clock(moment: datetime) -> bool:
    """Midnight stands for a day whose time is unknown, as it does for many anonymisers."""
    return moment.time() != time()


def first_time(times: Iterable[datetime | None]) -> datetime | None:
    """A study's time from its files' times, of which a later capture's may be days off."""
    known = filter(None, times)
    return min(known, key=lambda it: (it.date(), not has_clock(it), it), default=None)


def check_earlier(study: Identity, earlier: Identity, name: str = "earlier") -> None:
    """Refuse an earlier study that is another patient's, the study itself, or not before it."""
    for keyword, own, other in zip(PATIENT_TAGS, study.patient, earlier.patient, strict=True):
        if own and other and own != other:
            raise RepsNetError(
                f"{name}: the earlier study is another patient's (its {keyword} differs). Give "
                "one of this patient's, or none."
            )
    if study.study and study.study == earlier.study:
        raise RepsNetError(
            f"{name}: the earlier study is the study itself (it has the same StudyInstanceUID). "
            "Give the one before it, or none."
        )
    if not (study.time and earlier.time):
        return
    exact = has_clock(study.time) and has_clock(earlier.time)
    if earlier.time > study.time if exact else earlier.time.date() > study.time.date():
        raise RepsNetError(
            f"{name}: the earlier study was made after the study (see their StudyDate and "
            "StudyTime). Swap the two, or give none."
        )
