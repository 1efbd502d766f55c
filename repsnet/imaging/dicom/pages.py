"""Pages: DICOM objects that have pixels, but are no image of the patient."""

import re

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from repsnet.imaging.dicom.parsing import NoImageError, number, optional, text

PAGE_TAGS = (
    *("Modality", "ImageType", "ConversionType", "SeriesDescription", "ViewPosition"),
    *("ImagePositionPatient", "Columns", "NumberOfFrames"),
)
_DOSE_PAGE, _DOCUMENT, TEXT = "a dose or protocol page", "a document", "a page of text"
_DRAWN = "a segmentation or a dose map"
_BY_MODALITY = {"SEG": _DRAWN, "RTDOSE": _DRAWN} | dict.fromkeys(("DOC", "SR", "KO"), _DOCUMENT)
_DOSE = re.compile(
    r"\b(dose ?(report|info|information|record|summary|sheet|screen|page)"
    r"|(patient|exam) protocol|ct som\d prot|dosis ?(bericht|info|report)|patientenprotokoll"
    r"|rapport de dose|informe de dosis)\b"
)
_PAPER = re.compile(
    r"\b(documents?|paperwork|requisition|consent|questionnaire|worksheet"
    r"|(order|request|referral) (form|letter))\b"
)
_CAPTURED = ("US", "NM", "PT")  # their usual images are captures, sparse and full of lettering
_LARGEST_PAGE = 10_000_000  # pixels; A4 at 300 dpi has 8.7 million


class PageError(NoImageError):
    def __init__(self, name: str, kind: str) -> None:
        super().__init__(
            f"{name}: this DICOM file is {kind}, not an image of the patient. Leave it out; if a "
            "model is to see it, export it as PNG."
        )
        self.kind = kind


def page_kind(dataset: Dataset) -> str | None:
    """The kind of page that the tags indicate; None for an image of the patient."""
    if kind := _BY_MODALITY.get(text(dataset, "Modality")):
        return kind
    if text(dataset, "ConversionType") == "SD":  # "scanned document"; a film is DF or SI
        return _DOCUMENT
    image_type = _words(dataset, "ImageType")
    if _DOSE.search(image_type):
        return _DOSE_PAGE
    # A description is free text, so it cannot overrule the tags of an acquired image.
    if _is_capture(dataset) or "secondary" in image_type:
        description = _words(dataset, "SeriesDescription")
        if _DOSE.search(description):
            return _DOSE_PAGE
        if _PAPER.search(description):
            return _DOCUMENT
    return None


def may_be_text(dataset: Dataset) -> bool:
    """Whether it is a secondary capture whose tags do not say what it shows."""
    return (
        _is_capture(dataset)
        and text(dataset, "Modality") not in _CAPTURED
        and not any(optional(dataset, tag) for tag in ("ImagePositionPatient", "ViewPosition"))
        and number(dataset, "NumberOfFrames", 1) <= 1
        and number(dataset, "Rows", 0) * number(dataset, "Columns", 0) <= _LARGEST_PAGE
    )


def is_text(image: Image.Image) -> bool:
    """Whether it is lines of thin marks on a plain background, with no solid anatomy."""
    gray = image.convert("L")
    background = int(np.argmax(gray.histogram()))
    marks = gray.point([255 * (abs(level - background) > 16) for level in range(256)])
    ink = np.asarray(marks) > 0
    blocks = np.asarray(marks.reduce(max(4, min(marks.size) // 48)))
    if ink.mean() > 0.3 or (blocks > 240).mean() > 0.005:
        return False
    written = (ink[:, 1:] != ink[:, :-1]).sum(axis=1) >= 12  # rows that cross several strokes
    edges = np.flatnonzero(np.diff(written, prepend=False, append=False))
    heights = edges[1::2] - edges[::2]
    return bool((heights >= 5).sum() >= 3 and heights.max() <= image.height / 8)


def _is_capture(dataset: Dataset) -> bool:
    secondary = text(dataset, "SOPClassUID").startswith(uid.SecondaryCaptureImageStorage)
    return secondary or "screen" in _words(dataset, "ImageType")


def _words(dataset: Dataset, keyword: str) -> str:
    return re.sub(r"[\W_]+", " ", text(dataset, keyword).lower())
