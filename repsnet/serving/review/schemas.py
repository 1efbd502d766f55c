"""What the page's own routes take and give."""

import io
from base64 import b64encode
from typing import Annotated

from fastapi import HTTPException
from PIL import Image
from pydantic import BaseModel, Field, ValidationInfo, field_validator

from repsnet.errors import RepsNetError
from repsnet.exports.content import check_length
from repsnet.exports.formats import Export, Format, export
from repsnet.exports.reviewed import ReviewedReport, StudyReport
from repsnet.exports.revision import current_warnings, knows_findings, rewritten
from repsnet.exports.study_identity import File, StudyIdentity, study_digest
from repsnet.imaging.suppress_logs import suppress_logs
from repsnet.serving import limits
from repsnet.serving.info import ServerInfo
from repsnet.serving.schemas import Body, Form, Steered, Upload

SIDE = 1024  # pixels


class CheckRequest(Body):
    report: ReviewedReport

    @field_validator("report", mode="before")
    @classmethod
    def _parsed(cls, value: object, info: ValidationInfo) -> object:
        """In a form it is JSON, as text or as a file."""
        if info.mode == "json" or not isinstance(value, str | Upload):
            return value
        text = value.data.removeprefix(b"\xef\xbb\xbf") if isinstance(value, Upload) else value
        if len(text) > limits.MAX_REPORT_BYTES:
            raise ValueError(
                f"it has over {limits.MAX_REPORT_BYTES // 2**20} MiB; leave out its heatmaps"
            )
        return ReviewedReport.model_validate_json(text, strict=True)


class RewriteRequest(Steered, CheckRequest):
    pass


class ExportRequest(CheckRequest, Form):
    image: Annotated[
        Form.model_fields["image"].annotation,  # type: ignore[valid-type]
        Field(max_length=limits.MAX_IMAGES, description="Needed for `sr` and `rows`."),
    ] = []  # noqa: RUF012
    format: Format


class Checked(BaseModel):
    model: str
    warnings: list[str]


class Pictures(BaseModel):
    model: str
    study: str = Field(description="The files' digest, as /v1/report gives it.")
    pictures: list[str] = Field(description="PNG in base64. A heatmap's `image` counts these.")
    frames: int = Field(description="How many the files hold. Of too many, some are chosen.")
    dicom: dict[str, str] = Field(description="The patient and study, by DICOM keyword.")
    all_dicom: bool


def rewrite(form: RewriteRequest, offer: ServerInfo) -> StudyReport:
    report, task = form.report, offer.task
    if report.characters > limits.MAX_REWRITE_LENGTH:
        raise RepsNetError(
            f"report: its questions and answers have over {limits.MAX_REWRITE_LENGTH:,} "
            "characters, too many to rewrite. Shorten it."
        )
    # After a roll-out the reader goes on, unless the text would quietly not follow a finding.
    if report.model != offer.info.model and not knows_findings(task, report):
        raise HTTPException(
            409,
            "The service now runs another model, which does not know this draft's findings. "
            "Edit the text yourself, or draft again.",
        )
    return rewritten(task, report, form.given_answers())


def check(form: CheckRequest, offer: ServerInfo) -> Checked:
    check_length(form.report, "")
    return Checked(model=offer.info.model, warnings=current_warnings(offer.task, form.report))


def exported(form: ExportRequest, offer: ServerInfo) -> Export:
    return export(
        form.report,
        form.format,
        form.files(),
        serving=offer.info.model,
        task=offer.task,
        context=form.context or "",
        most_pixels=limits.MAX_PIXELS_A_REQUEST,
    )


def pictures(
    files: list[File], origin: StudyIdentity, shown: list[str], offer: ServerInfo
) -> Pictures:
    return Pictures(
        model=offer.info.model,
        study=study_digest(files),
        pictures=shown,
        frames=max(len(shown), _frames(files, origin)),
        dicom=origin.identity,
        all_dicom=not origin.others,
    )


def _frames(files: list[File], origin: StudyIdentity) -> int:
    """From the headers of files that have just been decoded."""
    if origin.instances:
        counts = (it.tags.get("NumberOfFrames", "") for it in origin.instances)
        return sum(int(count) if count.isdecimal() else 1 for count in counts)
    with suppress_logs():
        images = [Image.open(io.BytesIO(data)) for data, _ in files]
        return sum(getattr(it, "n_frames", 1) if it.format == "TIFF" else 1 for it in images)


def for_page(picture: Image.Image, side: int) -> str:
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return b64encode(file.getvalue()).decode()
