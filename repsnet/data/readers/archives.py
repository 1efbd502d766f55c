"""Reports that come in an archive or as XML. Nothing is unpacked to disk, and nothing fetched."""

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from repsnet.data.rows import BadRowError
from repsnet.errors import RepsNetError
from repsnet.storage.files import open_input

MAX_REPORT_BYTES = 2**20
MAX_UNPACKED_BYTES = 2**30  # MIMIC-CXR has about 228,000 reports, of a page at most
MAX_MEMBERS = 500_000

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError),
    RuntimeError,  # a password, or a chain of headers without end
)
_CHUNK = 2**16


class _TooLargeError(Exception):
    pass


class _BoundedReader(io.RawIOBase):
    """A stream with a read limit, since tarfile trusts the size of a header's long name."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream, self._allowed = stream, 0

    def next_member(self) -> None:
        self._allowed = self._stream.tell() + MAX_REPORT_BYTES + 2 * _CHUNK

    def read(self, size: int = _CHUNK, /) -> bytes:
        data = self._stream.read(min(size, _CHUNK))
        if self._stream.tell() > min(self._allowed, MAX_UNPACKED_BYTES):
            raise _TooLargeError
        return data


def archived_reports(uri: str, name: str, suffix: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each plain file with this suffix in a zip or a gzipped tar."""
    with open_input(uri) as stream:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        try:
            for member, data in _zipped(stream) if is_zip else _tarred(stream):
                hidden = member.rpartition("/")[2].startswith(".")
                if member.lower().endswith(suffix) and not hidden:
                    yield member, data
        except _TooLargeError:
            raise RepsNetError(
                f"{name}: the archive holds a file of over {MAX_REPORT_BYTES // 2**20} MiB, over "
                f"{MAX_UNPACKED_BYTES // 2**20:,} MiB in all or over {MAX_MEMBERS:,} files. "
                "Unpack it, if you trust it."
            ) from None
        except _DAMAGE as error:
            raise RepsNetError(
                f"{name}: the archive is damaged, cut short or of an unusual kind. "
                "Download it again, or unpack it."
            ) from error


def _zipped(stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        sizes = [0, *(member.file_size for member in members)]
        too_many = len(members) > MAX_MEMBERS
        if too_many or max(sizes) > MAX_REPORT_BYTES or sum(sizes) > MAX_UNPACKED_BYTES:
            raise _TooLargeError
        for member in members:
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("zipfile puts no bound on what other methods unpack")
            with archive.open(member) as file:
                yield member.filename, file.read(MAX_REPORT_BYTES + 1)


def _tarred(stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    with gzip.GzipFile(fileobj=stream) as unzipped:
        bounded = _BoundedReader(unzipped)
        bounded.next_member()
        with tarfile.open(fileobj=bounded, mode="r|") as archive:
            for count, member in enumerate(archive, start=1):
                if count > MAX_MEMBERS or member.size > MAX_REPORT_BYTES or member.issparse():
                    raise _TooLargeError
                if member.isreg() and (file := archive.extractfile(member)):
                    yield member.name, file.read()
                bounded.next_member()
        while bounded.read():  # gzip's checksum is at the end, and tarfile stops before it
            pass


def read_report(uri: str) -> bytes:
    with open_input(uri) as stream:
        data = stream.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise BadRowError(f"the report is larger than {MAX_REPORT_BYTES // 2**20} MiB")
    return data


def parse_xml(data: bytes) -> Element:
    try:
        return fromstring(data)
    except DefusedXmlException:
        raise BadRowError("the XML declares entities, which are not expanded") from None
    except (ParseError, ValueError, LookupError):  # the last two: an unknown encoding
        raise BadRowError("the XML is damaged or cut short") from None
