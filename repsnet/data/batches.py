"""The studies of a batch prediction: a folder's, or those in a PACS that have no report yet."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from repsnet.data.download import find_studies, patiently
from repsnet.data.options import StudyQuery
from repsnet.data.readers.sr import read_sr
from repsnet.errors import RepsNetError
from repsnet.imaging.dicom.pages import PageError
from repsnet.imaging.dicom.parsing import NoImageError
from repsnet.imaging.dicom.series import Instance, check_one_study
from repsnet.imaging.dicom.study import header_of
from repsnet.imaging.opening import open_study
from repsnet.imaging.sources import Source
from repsnet.imaging.study import StudyImages
from repsnet.pacs import Pacs, PacsError, PacsInstance
from repsnet.progress import Progress
from repsnet.storage import files

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_RASTERS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
_NO_SCAN = "DICOM, but no scan"
_KEPT_BYTES = 2**28  # of a PACS's study; its other files are fetched again for their pixels

Opened = StudyImages | str  # or why there are none


@dataclass(frozen=True)
class BatchStudy:
    id: str
    read: Callable[[], Opened]  # in a worker


def in_folder(folder: str) -> list[BatchStudy]:
    """DICOM files are grouped by their study's UID, and any other file is a study of its own.

    The UID is the id, unless the files' names will do: one file a study, and no name twice.
    """
    names = [name for name in files.list_files(folder) if not _is_hidden(name)]
    if not names:
        raise RepsNetError(f"{folder}: no such folder, or it holds no images. Check the path.")
    found, progress = {}, Progress("reading DICOM headers", len(names))
    for name in names:
        found[name] = _header(files.join(folder, name))
        progress.advance()
    groups: dict[str, list[Instance]] = defaultdict(list)
    for header in found.values():
        if isinstance(header, Instance) and header.study:
            groups[header.study].append(header)
    for group in groups.values():
        check_one_study(group)
    ids = Counter(_id_of(name) for name, header in found.items() if not isinstance(header, str))
    by_uid = any(group[1:] for group in groups.values()) or any(n > 1 for n in ids.values())
    studies: dict[str, BatchStudy] = {}
    passed_over = []
    for name, header in found.items():
        if isinstance(header, str):
            passed_over.append(BatchStudy(name, partial(str, header)))
        elif by_uid and header and header.study:
            if header.study not in studies:
                uris = [file.file for file in groups[header.study]]
                studies[header.study] = BatchStudy(header.study, partial(_of_files, uris))
        elif (own := _id_of(name)) in studies:
            raise RepsNetError(
                f'{folder}: several files would have the id "{own}". Rename them, or ingest a '
                "table that groups them into studies."
            )
        else:
            studies[own] = BatchStudy(own, partial(_of_files, [files.join(folder, name)]))
    return [*studies.values(), *passed_over]


def in_pacs(url: str, query: StudyQuery) -> list[BatchStudy]:
    return [
        BatchStudy(it.uid, partial(_unreported, url, it.uid)) for it in find_studies(url, query)
    ]


def _is_hidden(name: str) -> bool:
    names = name.split("/")
    return names[-1].lower() in _SYSTEM_FILES or any(one.startswith(".") for one in names)


def _id_of(name: str) -> str:
    path = PurePosixPath(name)
    return path.name if path.suffix[1:].isdigit() else path.stem  # a DICOM UID has no extension


def _header(uri: str) -> Instance | str | None:
    """A DICOM image's header, or what else the DICOM file is. None for other formats."""
    try:
        header = None if uri.lower().endswith(_RASTERS) else header_of(uri, uri)
    except NoImageError:
        return _NO_SCAN
    return (header and header.page) or header


def _of_files(uris: list[str]) -> Opened:
    try:
        return open_study(uris)
    except NoImageError as error:
        return error.kind if isinstance(error, PageError) else _NO_SCAN


def _unreported(url: str, study: str) -> Opened:
    """Nothing is written to a disk. Nobody can take a bad study out of a PACS, so none stops it."""
    pacs = Pacs(url)

    def fetch(instance: PacsInstance) -> bytes:
        return patiently(pacs, partial(pacs.retrieve, instance))

    kept: dict[str, bytes] = {}
    room = _KEPT_BYTES

    def opened(instance: PacsInstance) -> io.BytesIO:
        nonlocal room
        if (data := kept.get(instance.uid)) is None:
            data = fetch(instance)
            if room > 0:
                kept[instance.uid], room = data, room - len(data)
        return io.BytesIO(data)

    try:
        instances = patiently(pacs, partial(pacs.instances, study))
        reports = (read_sr(fetch(it)) for it in instances if it.is_report)
        if any(report and report.is_final for report in reports):
            return "it has a verified report"
        images = [Source("a file of it", partial(opened, it)) for it in instances if it.is_image]
        return open_study(images) if images else "it has no image"
    except PacsError:
        raise
    except RepsNetError as error:
        return error.kind if isinstance(error, PageError) else str(error).rstrip(".")
