"""A PACS, reached by DICOMweb. Its errors name neither a patient nor a credential."""

import io
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import dcmread, dcmwrite
from pydicom.datadict import tag_for_keyword
from pydicom.uid import UID
from requests.auth import HTTPBasicAuth

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.dicom.parsing import DAMAGE, REPORT_CLASSES
from repsnet.imaging.suppress_logs import suppress_logs

USER, PASSWORD, TOKEN = "REPSNET_PACS_USER", "REPSNET_PACS_PASSWORD", "REPSNET_PACS_TOKEN"

# One logs UIDs, and the other a traceback for each request that fails.
for _library in ("dicomweb_client", "retrying"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

_Record = Mapping[str, Any]  # a data set in DICOM's JSON form

_CONNECT_SECONDS = 5.0
_PAGE = 500
_LOWEST_CAP = 50  # archives cap a search's results without saying so, though hardly below this
_EARLIEST, _LATEST = date(1900, 1, 1), date(2200, 1, 1)
_LAST_SECOND, _SHORTEST_SPAN = 86_399, 300  # of a day, in seconds
_TRY_LATER = (408, 429, 500, 502, 503, 504)
_EXAMPLE = "http://127.0.0.1:8042/dicom-web"
_STUDY_FIELDS = {
    "uid": "StudyInstanceUID",
    "accession": "AccessionNumber",
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "birth_date": "PatientBirthDate",
    "sex": "PatientSex",
    "date": "StudyDate",
    "time": "StudyTime",
    "description": "StudyDescription",
}
_INSTANCE_FIELDS = {
    "series": "SeriesInstanceUID",
    "uid": "SOPInstanceUID",
    "sop_class": "SOPClassUID",
    "modality": "Modality",
}


class PacsError(RepsNetError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # HTTP's, if there was an answer


class PacsUnavailableError(PacsError, StorageUnavailableError):
    """The PACS is down or busy. The same request may succeed later."""


class PacsRefusedError(PacsError):
    """The PACS answered, and will answer the same until somebody changes something."""


@dataclass(frozen=True, slots=True)
class PacsStudy:
    """A study that a search found. Values are as DICOM writes them, and "" if absent."""

    uid: str
    accession: str
    patient_id: str
    patient_name: str
    birth_date: str
    sex: str
    date: str
    time: str
    description: str
    modalities: tuple[str, ...]
    instances: int | None  # of any kind, reports too; None if the PACS does not count them


@dataclass(frozen=True, slots=True)
class PacsInstance:
    study: str
    series: str
    uid: str
    sop_class: str
    modality: str

    @property
    def is_report(self) -> bool:
        """Whether it is an SR of a class for reports, unlike dose and CAD results."""
        return self.sop_class in REPORT_CLASSES

    @property
    def is_image(self) -> bool:
        """False for SRs, presentation states and the like. A maker's own class may be an image."""
        kind = UID(self.sop_class)
        return not kind.keyword or "Image" in kind.keyword or "Volume" in kind.keyword


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def checked_url(url: str) -> str:
    """A PACS's address, which is then safe to store and to show."""
    if re.search("[@?#]", url):
        raise RepsNetError(
            "the PACS's URL holds credentials or a query, which would be shown and stored. Give "
            f"it without them, and set {USER} and {PASSWORD}, or {TOKEN}."
        )
    try:
        parts = urlsplit(url)
        is_valid = is_url(url) and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise RepsNetError(f"{url} is not a DICOMweb address. Give one such as {_EXAMPLE}.")
    return parts.geturl().rstrip("/")


class Pacs:
    """A request is made once: the caller decides whether and when to try again."""

    def __init__(self, url: str, timeout: float = 60.0) -> None:
        """`timeout` is the longest silence, in seconds, while an answer is awaited."""
        self.url = checked_url(url)
        session = self._session = requests.Session()
        if token := os.environ.get(TOKEN, "").strip():
            session.headers["Authorization"] = f"Bearer {token}"
        elif user := os.environ.get(USER):
            # As UTF-8, where text would be sent as Latin-1.
            session.auth = HTTPBasicAuth(user.encode(), os.environ.get(PASSWORD, "").encode())
        timeouts = min(_CONNECT_SECONDS, timeout), timeout
        # Old scanners write UIDs that the standard forbids, and archives keep them.
        self._client = DICOMwebClient(self.url, session, permissive_uid=True, timeout=timeouts)
        self._client.set_http_retry_params(retry=False)

    def search(
        self, since: date | None = None, until: date | None = None, modalities: Sequence[str] = ()
    ) -> Iterator[PacsStudy]:
        """Every study of those days, both included, that has one of the modalities; each once."""
        seen: set[str] = set()
        # One search for each, since archives disagree on how to write a list.
        for filters in [{"ModalitiesInStudy": name} for name in modalities] or [{}]:
            found = self._dated(filters, since, until) if since or until else self._all(filters)
            for study in map(_study, found):
                if study.uid not in seen:
                    seen.add(study.uid)
                    yield study

    def study(self, uid: str) -> PacsStudy | None:
        found = map(_study, self._studies({"StudyInstanceUID": uid}, 0))
        return next((study for study in found if study.uid == uid), None)

    def studies_of(self, patient_id: str) -> list[PacsStudy]:
        """Those with exactly this id: a PACS may ignore case, and takes * and ? for wildcards."""
        found = {study.uid: study for study in map(_study, self._all({"PatientID": patient_id}))}
        return [study for study in found.values() if study.patient_id == patient_id]

    def instances(self, study: str) -> list[PacsInstance]:
        """All that a study holds, in the order of their UIDs."""

        def page(offset: int) -> Sequence[_Record]:
            with self._asking("list a study"):
                return self._client.search_for_instances(
                    study,
                    limit=_PAGE,
                    offset=offset,
                    fields=list(_INSTANCE_FIELDS.values()),
                )

        def listed() -> set[PacsInstance]:
            return {PacsInstance(study, **_texts(it, _INSTANCE_FIELDS)) for it in self._paged(page)}

        found = listed()
        counted = self.study(study) if len(found) >= _LOWEST_CAP else None
        count = (counted and counted.instances) or 0
        if len(found) < count and len(found := listed()) < count:  # some may have just arrived
            raise PacsRefusedError(
                f"the PACS at {self.url} lists only {len(found):,} of a study's {count:,} "
                "instances. Raise its limit on a search's results."
            )
        return sorted(found, key=lambda instance: instance.uid)

    def retrieve(self, instance: PacsInstance) -> bytes:
        """The instance's file, compressed as the PACS keeps it."""
        with self._asking("send an instance"):
            dataset = self._client.retrieve_instance(
                instance.study, instance.series, instance.uid, (("application/dicom", "*"),)
            )
            with suppress_logs():
                dcmwrite(file := io.BytesIO(), dataset)
        return file.getvalue()

    def store(self, *files: bytes) -> None:
        """Returns only if the PACS has them all. Sending an instance again makes no second one."""
        with suppress_logs():
            datasets = [dcmread(io.BytesIO(file)) for file in files]
        with self._asking("store an instance"):
            answer = self._client.store_instances(datasets)
        if failed := answer.get("FailedSOPSequence"):  # with 202, which is no error in HTTP
            raise PacsRefusedError(
                f"the PACS at {self.url} did not store an instance (DICOM status "
                f"{failed[0].get('FailureReason') or 0:04X}). Its log has the reason."
            )
        # A proxy's page is a success too, and the library reads it as an empty answer.
        named = {
            it.get("ReferencedSOPInstanceUID") for it in answer.get("ReferencedSOPSequence", ())
        }
        for dataset in datasets:
            uid, study = dataset.SOPInstanceUID, dataset.StudyInstanceUID
            if uid not in named and uid not in (it.uid for it in self.instances(study)):
                raise PacsRefusedError(
                    f"the PACS at {self.url} answered, but does not list the instance that it was "
                    "sent. Check its log, and any proxy before it."
                )

    def _all(self, filters: dict[str, str]) -> Iterator[_Record]:
        """Also the studies that have no date."""
        count = 0
        for record in self._paged(partial(self._studies, filters)):
            count += 1
            yield record
        if count >= _LOWEST_CAP:
            yield from self._dated(filters, None, None)

    def _dated(
        self, filters: dict[str, str], since: date | None, until: date | None
    ) -> Iterator[_Record]:
        """Halves a range whose results may be capped."""
        since, until = since or _EARLIEST, until or _LATEST
        dated = filters | {"StudyDate": f"{since:%Y%m%d}-{until:%Y%m%d}"}
        first = self._studies(dated, 0, _LOWEST_CAP)
        if len(first) < _LOWEST_CAP or since >= until:
            found = [*self._paged(lambda offset: self._studies(dated, offset) if offset else first)]
            yield from found
            if len(found) >= _LOWEST_CAP:
                yield from self._timed(dated, len(found), 0, _LAST_SECOND)
        else:
            middle = since + (until - since) // 2
            yield from self._dated(filters, since, middle)
            yield from self._dated(filters, middle + timedelta(days=1), until)

    def _timed(self, day: dict[str, str], cap: int, start: int, end: int) -> Iterator[_Record]:
        """Halves a day until each part has fewer results than the whole, which may be capped."""
        middle = (start + end) // 2
        spans = (start, middle), (middle, end)  # they overlap, for times have fractions
        searches = (day | {"StudyTime": "-".join(map(_clock, span))} for span in spans)
        halves = [[*self._paged(partial(self._studies, filters))] for filters in searches]
        for span, found in zip(spans, halves, strict=True):
            yield from found
            # Equal halves come from a PACS that ignores the time.
            if len(found) >= cap and halves[0] != halves[1] and end - start > _SHORTEST_SPAN:
                yield from self._timed(day, cap, *span)

    def _studies(
        self, filters: dict[str, str], offset: int, limit: int = _PAGE
    ) -> Sequence[_Record]:
        fields = [*_STUDY_FIELDS.values(), "ModalitiesInStudy", "NumberOfStudyRelatedInstances"]
        with self._asking("search"):
            return self._client.search_for_studies(
                limit=limit,
                offset=offset,
                fields=[name for name in fields if name not in filters],
                search_filters=filters,
            )

    def _paged(self, page: Callable[[int], Sequence[_Record]]) -> Iterator[_Record]:
        """Until an empty page, since a short one may be the PACS's own limit."""
        offset, earlier = 0, None
        while records := page(offset):
            if records == earlier:
                raise PacsRefusedError(
                    f"the PACS at {self.url} ignores a search's offset, so studies would be "
                    "missed. Reach it through a gateway such as Orthanc."
                )
            yield from records
            offset, earlier = offset + len(records), records

    @contextmanager
    def _asking(self, action: str) -> Iterator[None]:
        """Replaces the libraries' errors, which quote addresses with UIDs, and headers."""
        pacs = f"the PACS at {self.url}"
        try:
            yield
        except requests.HTTPError as error:
            self._session.close()  # Orthanc drops the connection after an error, unannounced
            assert error.response is not None
            raise _of_status(pacs, action, error.response.status_code) from None
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise PacsUnavailableError(
                    f"{pacs} made no TLS connection. Check that it serves https."
                ) from None
            raise PacsRefusedError(
                f"{pacs} has a certificate that is not trusted. Set REQUESTS_CA_BUNDLE to the "
                "file of the authority that signed it."
            ) from None
        except (
            requests.ConnectionError,
            requests.Timeout,
            requests.exceptions.ChunkedEncodingError,
        ):
            raise PacsUnavailableError(
                f"{pacs} does not answer. Check that it is running, and try again."
            ) from None
        except DAMAGE:
            raise PacsRefusedError(
                f"{pacs} was asked to {action}, and its answer cannot be read. Check that the "
                f"address is DICOMweb's, as in {_EXAMPLE}."
            ) from None


def _of_status(pacs: str, action: str, status: int) -> PacsError:
    if status in _TRY_LATER:
        return PacsUnavailableError(
            f"{pacs} failed to {action} (HTTP {status}). Try again.", status
        )
    if status in (401, 403):
        remedy = f"Set {USER} and {PASSWORD}, or {TOKEN}, to an account that may."
    elif action == "search":
        remedy = f"Check that the address is DICOMweb's, as in {_EXAMPLE}."
    else:
        remedy = "Its log has the reason."
    return PacsRefusedError(f"{pacs} refused to {action} (HTTP {status}). {remedy}", status)


def _clock(second: int) -> str:
    return f"{second // 3600:02d}{second // 60 % 60:02d}{second % 60:02d}"


def _values(record: _Record, keyword: str) -> list[str]:
    values = record.get(f"{tag_for_keyword(keyword):08X}", {}).get("Value") or []
    names = (value.get("Alphabetic") if isinstance(value, dict) else value for value in values)
    return [str(value).strip("\0 ") for value in names if value is not None]


def _texts(record: _Record, fields: Mapping[str, str]) -> dict[str, str]:
    return {name: "\\".join(_values(record, keyword)) for name, keyword in fields.items()}


def _study(record: _Record) -> PacsStudy:
    count = "".join(_values(record, "NumberOfStudyRelatedInstances"))
    return PacsStudy(
        **_texts(record, _STUDY_FIELDS),
        modalities=tuple(sorted(_values(record, "ModalitiesInStudy"))),
        instances=int(count) if count.isdecimal() else None,
    )
