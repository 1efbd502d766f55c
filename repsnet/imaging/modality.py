"""Modalities, by their DICOM codes: of a decoded image, and as people write them."""

import re
from collections.abc import Iterable

from PIL import Image

_INFO = "repsnet.modality"  # an image's `info` outlives resizing and pickling
_CODE = re.compile(r"[A-Z][A-Z0-9_]{1,15}")
_SAY_NOTHING = ("OT", "SC", "DF", "UNKNOWN")  # "other", and how a copy was made
_RADIOGRAPH = "DX"
_ALIKE = dict.fromkeys(("CR", "DR", "RG", "XR"), _RADIOGRAPH) | {"MRI": "MR", "PET": "PT"}
_WORDS = {
    _RADIOGRAPH: r"cr|dx|dr|c?xr|x ?rays?|radiogra\w+|plain films?|r(ö|oe)ntgen\w*",
    "CT": r"(hr|nc|ce)?ct|cta|ctpa|computed tomography",
    "MR": r"f?mri?|mra|mrcp|mrt|irm|magnetic resonance|t[12]w?|flair|dwi",
    "US": r"us|ultraso\w+|sonogra\w+|echocardiogra\w+|doppler",
    "MG": r"mg|mammo\w*",
    "PT": r"pt|pet",
    "NM": r"nm|spect|scintigra\w+|nuclear medicine",
    "XA": r"xa|dsa|^angiogra\w+",  # not "CT angiography"
    "RF": r"rf|fluoroscop\w+",
    "ES": r"es|(endo|colono|gastro)scop\w+",
    "OP": r"op|fundus",
    "OPT": r"opt|oct",
    "SM": r"sm|histo(patho)?logy",
}
_PATTERNS = {code: re.compile(rf"\b(?:{words})\b") for code, words in _WORDS.items()}


def tagged_modality(tag: str) -> str | None:
    """One code for the values of a DICOM Modality tag that are alike; None if it tells none."""
    code = tag.upper()
    return _ALIKE.get(code, code) if _CODE.fullmatch(code) and code not in _SAY_NOTHING else None


def named_modalities(text: str) -> list[str]:
    """The modalities in a cell or a short answer, such as "PET/CT" or "XR - plain film"."""
    words = re.sub(r"[\W_]+", " ", text.casefold()).strip()
    return [code for code, pattern in _PATTERNS.items() if pattern.search(words)]


def mark_modality(image: Image.Image, tag: str) -> None:
    if code := tagged_modality(tag):
        image.info[_INFO] = code


def modality_of(image: Image.Image) -> str | None:
    """The image's modality. None unless it was decoded from a DICOM file that names one."""
    return tagged_modality(str(image.info.get(_INFO, "")))


def list_modalities(codes: Iterable[str]) -> str:
    *names, last = ("radiography" if code == _RADIOGRAPH else code for code in sorted(codes))
    return f"{', '.join(names)} and {last}" if names else last
