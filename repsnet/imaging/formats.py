"""A file's kind by its first bytes, whatever it is called."""

import re
from typing import Literal

from repsnet.errors import RepsNetError
from repsnet.imaging.dicom.magic import is_dicom

Kind = Literal["dicom", "picture", "video", "zip"]

START_BYTES = 512
SUFFIXES: dict[str, Kind] = {
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"), "picture"),
    **dict.fromkeys((".mp4", ".m4v", ".mov", ".avi", ".mpg", ".mpeg"), "video"),
}
_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|BM.{12}.\0\0\0|RIFF.{4}WEBP", re.S)
# FFmpeg's names for the only demuxers that are ever used. None of them follows a playlist.
_DEMUXERS = {
    "mov": rb"\0...(ftyp(?!hei|mif1|avif)|moov|free|skip|wide|pnot)|....mdat",
    "avi": rb"RIFF....AVI ",
    "mpeg": rb"\0\0\x01\xba",
    "mpegvideo": rb"\0\0\x01\xb3",
    "mpegts": rb"(G.{187}){2}G|(....G.{187}){2}....G",
}


class NoImageError(RepsNetError):
    """A sound DICOM file of another kind: a plan, a structured report, a directory."""


def kind_of(start: bytes) -> Kind | None:
    if is_dicom(start):
        return "dicom"
    if _PICTURE.match(start):
        return "picture"
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    return "video" if demuxer_of(start) else None


def demuxer_of(start: bytes) -> str | None:
    return next((name for name, magic in _DEMUXERS.items() if re.match(magic, start, re.S)), None)
