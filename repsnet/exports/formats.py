"""The export of a reviewed report, with its study's files, in each format."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from repsnet.errors import RepsNetError
from repsnet.exports.content import check_length, content_of
from repsnet.exports.fhir import as_fhir, as_final_fhir
from repsnet.exports.oru import as_oru
from repsnet.exports.reviewed import ReviewedReport
from repsnet.exports.revision import current_warnings
from repsnet.exports.signed import SignedReport
from repsnet.exports.study_identity import origin_of
from repsnet.exports.text import as_final_json, as_final_text, as_json, as_text
from repsnet.imaging.opening import open_study
from repsnet.imaging.sources import GivenFile
from repsnet.models.task import Task

Format = Literal["text", "json", "fhir", "sr", "rows"]
SignedFormat = Literal["text", "json", "fhir", "sr", "hl7"]

FILE_TYPES: dict[Format, tuple[str, str]] = {
    "text": (".txt", "text/plain; charset=utf-8"),
    "json": (".json", "application/json"),
    "fhir": (".fhir.json", "application/fhir+json"),
    "sr": (".dcm", "application/dicom"),
    "rows": (".zip", "application/zip"),
}
_UNTIED = "The report does not say which images it was drafted from, so these were not checked."


@dataclass(frozen=True)
class Export:
    name: str  # holds nothing that a user wrote, and nothing about the patient
    media_type: str
    content: bytes


def export(
    report: ReviewedReport,
    form: Format,
    files: Sequence[GivenFile],
    *,
    serving: str,
    task: Task,
    context: str = "",
    most_pixels: float = math.inf,
) -> Export:
    """The report as a file. `serving` and `task` are those of the model in service."""
    check_length(report, context)
    study, now = origin_of(files), datetime.now(UTC)
    if files and report.study not in (None, study.digest):
        raise RepsNetError(
            "image: these are not the files that the report was drafted from. Send the same "
            "ones, unchanged, or draft a report from these."
        )
    warnings = current_warnings(task, report) + [_UNTIED] * bool(files and not report.study)
    content = content_of(report.model_copy(update={"warnings": warnings}), serving, context)
    stem = f"report-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    if form == "sr":
        from repsnet.exports.sr import as_sr  # highdicom is slow to import

        data = as_sr(content, study)
    elif form == "rows":
        from repsnet.exports.training_rows import as_rows  # and so is pyarrow

        images = open_study(files, lazy_stills=True) if files else None
        data = as_rows(content, task, study, now, images, stem, most_pixels)
    else:
        write = {"text": as_text, "json": as_json, "fhir": as_fhir}[form]
        data = write(content, study, now).encode()
    suffix, media_type = FILE_TYPES[form]
    return Export(stem + suffix, media_type, data)


def export_signed(report: SignedReport, form: SignedFormat) -> Export:
    """A signed report with its addenda, as a file that says that it is final."""
    signature = report.signatures[-1]
    stem = f"report-{signature.at:%Y%m%d-%H%M%S}-{signature.control_id[:6].lower()}"
    if form == "hl7":
        return Export(f"{stem}.hl7", "x-application/hl7-v2+er7", as_oru(report))
    if form == "sr":
        from repsnet.exports.sr import as_verified_sr  # highdicom is slow to import

        data = as_verified_sr(report)
    else:
        write = {"text": as_final_text, "json": as_final_json, "fhir": as_final_fhir}[form]
        data = write(report).encode()
    suffix, media_type = FILE_TYPES[form]
    return Export(stem + suffix, media_type, data)
