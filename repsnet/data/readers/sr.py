"""The text of a DICOM Structured Report. Only a verified one counts as a study's report."""

import io
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby

from pydicom import Dataset, dcmread
from pydicom.valuerep import DT

from repsnet.data.readers.reports import UNDATED, Part, Report, Status, section_of
from repsnet.imaging.dicom.parsing import REPORT_CLASSES, items, text, translate_errors
from repsnet.imaging.suppress_logs import suppress_logs

_MEASUREMENTS, _COMMENT, _ALGORITHM_VERSION = "126000", "121106", "111003"


def read_sr(data: bytes) -> Report | None:
    """The report in a file, not yet given its place. None if it has none, as with measurements."""
    with translate_errors("an SR"), suppress_logs():
        document = dcmread(io.BytesIO(data), force=True, stop_before_pixels=True)
        if text(document, "SOPClassUID") not in REPORT_CLASSES:
            return None
        lines = list(_lines(document, None))
        if not lines or _concept(document)[0] == _MEASUREMENTS:
            return None
        if any(section == "findings" for section, _ in lines):
            lines = [line for line in lines if line[0]]
        models = [
            text(item, "TextValue")
            for item in items(document, "ContentSequence")
            if _concept(item)[0] == _ALGORITHM_VERSION
        ]
        return Report(
            "",
            (text(document, "StudyInstanceUID"),),
            tuple(filter(None, [text(document, "PatientID")])),
            _status(document),
            _issued(document),
            tuple(
                (section, "\n".join(line for _, line in group))
                for section, group in groupby(lines, key=lambda line: line[0])
            ),
            drafted_by=" ".join(models) or None,
        )


def _status(document: Dataset) -> Status:
    is_draft = text(document, "PreliminaryFlag") == "PRELIMINARY"
    if is_draft or text(document, "VerificationFlag") != "VERIFIED":
        return "preliminary"
    return "corrected" if items(document, "PredecessorDocumentsSequence") else "final"


def _issued(document: Dataset) -> datetime:
    observers = items(document, "VerifyingObserverSequence")
    written = text(document, "ContentDate").replace("-", "") + text(document, "ContentTime")
    for stamp in (*sorted(text(one, "VerificationDateTime") for one in observers)[-1:], written):
        with suppress(ValueError):
            if found := DT(stamp):
                return datetime.combine(found.date(), found.time(), found.tzinfo or UTC)
    return UNDATED


def _concept(item: Dataset) -> tuple[str, str]:
    code = next(iter(items(item, "ConceptNameCodeSequence")), Dataset())
    return text(code, "CodeValue"), text(code, "CodeMeaning")


def _lines(container: Dataset, section: str | None) -> Iterator[Part]:
    """The text items, each with its outermost section. Context, which names people, is not text."""
    for item in items(container, "ContentSequence"):
        code, meaning = _concept(item)
        if text(item, "RelationshipType") != "CONTAINS" or code == _COMMENT:
            continue
        own = section or section_of(code, meaning)
        if text(item, "ValueType") == "CONTAINER":
            yield from _lines(item, own)
        elif line := text(item, "TextValue").replace("\r\n", "\n").strip():
            yield own, line
