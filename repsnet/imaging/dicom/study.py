"""The selection of a study's DICOM files, for `predict` and the server."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, TypeVar

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.dicom.display import dicom_frames
from repsnet.imaging.dicom.magic import START_BYTES, is_dicom
from repsnet.imaging.dicom.pages import PageError
from repsnet.imaging.dicom.parsing import NoImageError
from repsnet.imaging.dicom.series import Instance, check_one_study, choose, read_instance
from repsnet.progress import say
from repsnet.storage.files import open_input

_T = TypeVar("_T")


def header_of(uri: str, name: str, tags: Sequence[str] = ()) -> Instance | None:
    """A file's header; None if it is not DICOM."""
    with open_input(uri) as stream:
        return read_header(stream, uri, name, tags)


def read_header(
    stream: BinaryIO, file: str, name: str, tags: Sequence[str] = ()
) -> Instance | None:
    """A stream's header, with pages recognised by their pixels too; None if it is not DICOM."""
    if not is_dicom(stream.read(START_BYTES)):
        return None
    instance = read_instance(stream, file, name, tags)
    if instance.may_be_text and stream.seek(0, io.SEEK_END) <= limits.MAX_FILE_BYTES:
        stream.seek(0)
        data = stream.read()
        try:
            dicom_frames(data, name, 1)
        except PageError as error:
            return replace(instance, page=error.kind)
        except RepsNetError:
            pass  # it is reported if the file is chosen
    return instance


def among_uploads(files: Sequence[tuple[bytes, str]]) -> list[tuple[bytes, str]]:
    return _chosen(files, [read_header(io.BytesIO(data), name, name) for data, name in files])


def among_files(given: Sequence[str | _T]) -> list[str | _T]:
    """The selection among paths and open images. It prints what it leaves out."""
    headers = [header_of(item, item) if isinstance(item, str) else None for item in given]
    chosen = _chosen(given, headers)
    _count_pages(headers)
    return chosen


def in_folder(folder: str, uris: Sequence[str]) -> list[str]:
    instances = []
    for uri in uris:
        with suppress(NoImageError):  # an export also holds a DICOMDIR, dose reports and the like
            if instance := header_of(uri, uri):
                instances.append(instance)
    if not instances:
        raise RepsNetError(f"{folder}: the folder has no DICOM image. Name the image files.")
    if (studies := len({instance.study for instance in instances})) > 1:
        raise RepsNetError(f"{folder}: the folder holds {studies:,} studies. Give one of them.")
    chosen = _chosen([instance.file for instance in instances], instances)
    _count_pages(instances)
    return chosen


def _chosen(given: Sequence[_T], headers: Sequence[Instance | None]) -> list[_T]:
    """The selected files. Every header is compared, also of those that sampling skips."""
    check_one_study(header for header in headers if header)
    kept = {i: header for i, header in enumerate(headers) if not (header and header.page)}
    if not kept and (first := headers[0]) and first.page:
        raise PageError(first.file, first.page)
    instances = [header for header in kept.values() if header]
    if len(instances) < len(kept):  # unless all are DICOM, the caller's order is the best
        return [given[i] for i in kept]
    indices = {id(header): i for i, header in kept.items()}  # uploads may share a name
    return [given[indices[id(instance)]] for instance in choose(instances, limits.MOST_IMAGES)]


def _count_pages(headers: Sequence[Instance | None]) -> None:
    for kind, count in Counter(it.page for it in headers if it and it.page).items():
        say(f"{count:,} {'file' if count == 1 else 'files'} passed over: {kind}.")
