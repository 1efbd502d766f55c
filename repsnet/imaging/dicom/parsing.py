"""Opens a DICOM file with pydicom, and turns the many ways in which that fails into messages."""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isfinite
from typing import Any, BinaryIO

from pydicom import Dataset, dcmread, uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence as Items

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.formats import NoImageError as NoImageError
from repsnet.imaging.suppress_logs import suppress_logs

# pydicom converts a value when it is first used, and raises whatever that conversion does.
DAMAGE = (
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error, OSError, EOFError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError),
    StopIteration,
)
# Basic Text, Enhanced, Comprehensive and Comprehensive 3D SR. Others hold doses, key images or CAD.
REPORT_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.88.{kind}" for kind in (11, 22, 33, 34))
_CHUNK = 2**16


class UnreadableError(RepsNetError):
    """A DICOM file that gives no image. The cause quotes neither its path nor a tag's value."""

    def __init__(self, name: str, cause: str, remedy: str = "Copy or export it again.") -> None:
        super().__init__(f"{name}: {cause}. {remedy}")
        self.cause = cause


@contextmanager
def translate_errors(
    name: str, cause: str = "its header is damaged or cut short"
) -> Iterator[None]:
    """Turn pydicom's errors into ours, without their messages, which may quote a tag's value."""
    try:
        yield
    except DAMAGE:
        raise UnreadableError(name, cause) from None
    except MemoryError:
        raise limits.out_of_memory(name) from None


def parse(stream: BinaryIO, name: str, only: Sequence[str] = ()) -> Dataset:
    """The whole file, or `only` some tags before its pixels. Use within `translate_errors`."""
    with suppress_logs():
        _check_inflated_size(stream, name)
        stream.seek(0)
        tags = [*only, "SOPClassUID", "Rows"] if only else None
        dataset = dcmread(stream, force=True, stop_before_pixels=bool(only), specific_tags=tags)
        kind = uid.UID(
            text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
        )
        if "Rows" not in dataset or kind == uid.MRSpectroscopyStorage:
            if not kind.is_valid or "Image Storage" in kind.name:
                raise UnreadableError(name, "it has no Rows tag, so it is damaged or cut short")
            what = kind.name.removesuffix(" Storage") if kind.keyword else "a maker's own object"
            raise NoImageError(f"{name}: this DICOM file ({what}) has no image. Give an image.")
        if not dataset.file_meta.get("TransferSyntaxUID"):
            dataset.file_meta.TransferSyntaxUID = _plain_syntax(dataset)
    return dataset


def _plain_syntax(dataset: Dataset) -> uid.UID:
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian


def _check_inflated_size(stream: BinaryIO, name: str) -> None:
    """pydicom inflates a deflated file in one piece, however large that turns out."""
    stream.seek(0)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (chunk := stream.read(_CHUNK)):
        size += len(inflater.decompress(chunk))
        if size > limits.MAX_INFLATED_BYTES:
            raise UnreadableError(
                name,
                f"the file inflates to over {limits.MAX_INFLATED_BYTES // 2**20} MiB",
                "Export it without deflate compression.",
            )


def optional(dataset: Dataset, keyword: str) -> Any:
    """A tag's value; None if it is absent or malformed. The pixels are sound without it."""
    try:
        return dataset.get(keyword)
    except DAMAGE:
        return None


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    value = optional(dataset, keyword)
    values = value if isinstance(value, MultiValue | list) else [value]
    return [value for value in values if value is not None]


def text(dataset: Dataset, keyword: str) -> str:
    """A tag's values, joined as in the file, with dates in ISO form; "" if there are none."""
    joined = "\\".join(str(value).strip("\0 ") for value in _values(dataset, keyword))
    if joined and dataset[keyword].VR == "DA":
        return re.sub(r"^(\d{4})\.?(\d\d)\.?(\d\d)$", r"\1-\2-\3", joined)
    return joined


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """A tag's values; none if it is absent, blank or malformed."""
    try:  # DICOM has no thousands separator, so a comma is the writer's decimal point
        found = [
            float(value.strip("\0").replace(",", ".") if isinstance(value, str) else value)
            for value in _values(dataset, keyword)
            if value != ""
        ]
    except DAMAGE:
        return []
    return found if all(map(isfinite, found)) else []


def number(dataset: Dataset, keyword: str, default: float) -> float:
    return next(iter(numbers(dataset, keyword)), default)


def items(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    """A sequence's items; none if it is absent or malformed."""
    value = optional(dataset, keyword)
    return value if isinstance(value, Items) else []


def frame_tags(dataset: Dataset, index: int, group: str) -> Dataset:
    """The dataset with a frame's tags: its functional group, the shared one, or the file."""
    own = items(dataset, "PerFrameFunctionalGroupsSequence")
    shared = items(dataset, "SharedFunctionalGroupsSequence")
    for groups in (*own[index : index + 1], *shared[:1]):
        if found := items(groups, group):
            return found[0]
    return dataset
