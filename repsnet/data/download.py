"""Copies of a PACS's files, kept beside a dataset until it is written so that ingest can resume."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from repsnet.data.image_ingestor import Runner
from repsnet.data.options import StudyQuery
from repsnet.errors import RepsNetError
from repsnet.progress import Progress, say, warn
from repsnet.storage import files

if TYPE_CHECKING:
    from repsnet.pacs import Pacs, PacsInstance, PacsStudy

T = TypeVar("T")
R = TypeVar("R")

_MARKER = "README.txt"
_NOTICE = (
    b"repsnet download, format 1\n"
    b"These DICOM files name their patients. An unfinished `repsnet ingest` resumes from them,\n"
    b"and deletes them when it ends. To give up, delete this folder.\n"
)
_NO_STUDY = "2.25.0"  # a search for it needs the PACS's database, and none of its files
_STUDIES_A_JOB = 16
_PATIENCE, _PAUSE = 180.0, 1.0  # seconds


class NotSentError(RepsNetError):
    """The PACS works, but does not give one study's files."""


def find_studies(url: str, query: StudyQuery) -> list["PacsStudy"]:
    """The studies that a query finds, oldest first."""
    from repsnet.pacs import Pacs

    pacs = Pacs(url)
    say(f"Searching {pacs.url}")
    studies = list(pacs.search(query.since, query.until, query.modalities))
    remedy = "--modality takes DICOM's codes, such as CR, DX, CT and MR."
    if not studies:
        raise RepsNetError(
            f"the PACS at {pacs.url} has no such study. Check --since and --until. {remedy}"
            if query.is_narrowed
            else f"the PACS at {pacs.url} has no study that this account may see. Check both."
        )
    found = {modality for study in studies for modality in study.modalities}
    if found and (absent := [name for name in query.modalities if name not in found]):
        warn(f"no study has the modality {absent[0]}. {remedy}")
    return sorted(studies, key=lambda study: (study.date, study.time, study.uid))


def patiently(pacs: "Pacs", request: Callable[[], T]) -> T:
    """Make a request about a study, and wait out an outage."""
    from repsnet.pacs import PacsError, PacsUnavailableError

    deadline, is_up = time.monotonic() + _PATIENCE, False
    while True:
        try:
            return request()
        except PacsError as error:
            is_down = isinstance(error, PacsUnavailableError)
            if error.status == 401 or (is_down and time.monotonic() > deadline):
                raise
            # 500 is the answer both for a lost file and for a lost database.
            if not is_down or (error.status == 500 and is_up):
                cause = (
                    f"HTTP {error.status}"
                    if error.status
                    else str(error).removeprefix(f"the PACS at {pacs.url} ").rstrip(".")
                )
                raise NotSentError(f"the PACS did not send all of its files ({cause})") from None
            is_up = False
            with suppress(PacsError):
                is_up = error.status == 500 and pacs.study(_NO_STUDY) is None
            time.sleep(0 if is_up else _PAUSE)


@dataclass(frozen=True)
class Wanted:
    """Those files of a study that are to be fetched."""

    url: str
    study: str
    takes: Callable[["PacsInstance"], bool]
    version: str = ""  # copies made under another are stale, as after a patient's id is corrected


Fetched = dict[str, R] | NotSentError  # by SOP instance UID


class Download:
    """The folder of copies. It is made when the first file is fetched."""

    def __init__(self, dataset: str, run: Runner) -> None:
        self.uri, self._dataset, self._run = f"{dataset}.download", dataset, run
        self.is_used = False

    def fetch(
        self, wanted: Sequence[Wanted], read: Callable[[str], R], label: str
    ) -> Iterator[Fetched[R]]:
        """What `read` makes of each study's copies, where they were fetched."""
        if wanted:
            self._claim()
        blocks = [wanted[i : i + _STUDIES_A_JOB] for i in range(0, len(wanted), _STUDIES_A_JOB)]
        progress = Progress(label, len(wanted))
        for results in self._run([partial(_fetch, self.uri, block, read) for block in blocks]):
            progress.advance(len(results))
            yield from results

    def _claim(self) -> None:
        if files.is_remote(self._dataset) and "/" not in self._dataset.removeprefix("s3://"):
            raise RepsNetError(
                f"{self._dataset}: files are downloaded beside the dataset. Name a folder in the "
                "bucket."
            )
        marker = files.join(self.uri, _MARKER)
        found = files.read_tagged(marker)
        if not (found and found[0] == _NOTICE):
            if not files.is_empty(self.uri):
                raise RepsNetError(f"{self.uri} is needed for downloads, and is in use. Move it.")
            files.write_bytes(marker, _NOTICE)
        if not files.is_remote(self.uri):
            with suppress(OSError):  # some mounts have no modes
                Path(self.uri).chmod(0o700)
        self.is_used = True

    def remove(self) -> None:
        for name in files.list_folders(self.uri):  # the marker last, should this be cut short
            files.remove_tree(files.join(self.uri, name))
        files.erase_tree(self.uri)


@contextmanager
def downloading(dataset: str, run: Runner) -> Iterator[Download]:
    """The copies are deleted if the block ends well, and otherwise kept for the next attempt."""
    download = Download(dataset, run)
    try:
        yield download
    except BaseException:
        if download.is_used:
            say(
                f"What was fetched is kept in {download.uri}, and names patients. Run ingest "
                "again to go on from there, or delete it."
            )
        raise
    if download.is_used:
        download.remove()


def _fetch(folder: str, block: Sequence[Wanted], read: Callable[[str], R]) -> list[Fetched[R]]:
    from repsnet.pacs import Pacs

    servers = {url: Pacs(url) for url in {wanted.url for wanted in block}}
    results: list[Fetched[R]] = []
    for wanted in block:
        try:
            copies = _copies(folder, servers[wanted.url], wanted)
        except NotSentError as error:
            results.append(error)
        else:
            results.append({uid: read(uri) for uid, uri in copies.items()})
    return results


def _copies(folder: str, pacs: "Pacs", wanted: Wanted) -> dict[str, str]:
    """A copy appears whole or not at all, so one that is there is not fetched again."""
    study = wanted.study
    folder, copies = files.join(folder, _name(wanted.url, study, wanted.version)), {}
    for instance in filter(wanted.takes, patiently(pacs, partial(pacs.instances, study))):
        uri = copies[instance.uid] = files.join(folder, f"{_name(instance.uid)}.dcm")
        if not files.exists(uri):
            files.write_bytes(uri, patiently(pacs, partial(pacs.retrieve, instance)))
    return copies


def _name(*parts: str) -> str:
    """A file's name. What a PACS calls a UID may be anything."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
