"""A DICOM file's header, with pages recognised by their pixels too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging import limits
from repsnet.imaging.dicom.display import render
from repsnet.imaging.dicom.magic import START_BYTES, is_dicom
from repsnet.imaging.dicom.pages import TEXT, is_text
from repsnet.imaging.dicom.parsing import parse, translate_errors
from repsnet.imaging.dicom.pixels import Pixels
from repsnet.imaging.dicom.series import Instance, read_instance
from repsnet.imaging.sources import size_of
from repsnet.imaging.suppress_logs import suppress_logs
from repsnet.storage.files import open_input


def header_of(uri: str, name: str, tags: Sequence[str] = ()) -> Instance | None:
    """A file's header; None if it is not DICOM."""
    with open_input(uri) as stream:
        return read_header(stream, uri, name, tags)


def read_header(
    stream: BinaryIO, file: str, name: str, tags: Sequence[str] = ()
) -> Instance | None:
    """A stream's header; None if it is not DICOM."""
    if not is_dicom(stream.read(START_BYTES)):
        return None
    instance = read_instance(stream, file, name, tags)
    if instance.may_be_text and size_of(stream) <= limits.MAX_FILE_BYTES and _is_text(stream, name):
        return replace(instance, page=TEXT)
    return instance


def _is_text(stream: BinaryIO, name: str) -> bool:
    try:
        with translate_errors(name):
            with suppress_logs():
                pixels = Pixels(dataset := parse(stream, name), name)
            middle = pixels.frames // 2
            return is_text(render(pixels.frame(middle), dataset, middle, name))
    except StorageUnavailableError:
        raise
    except RepsNetError:
        return False  # it is reported when the file is decoded
