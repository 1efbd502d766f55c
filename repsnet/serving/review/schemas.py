"""What the page's own routes take and give."""

from functools import partial
from typing import Annotated

from fastapi import HTTPException
from pydantic import BaseModel, Field, ValidationInfo, field_validator

from repsnet.errors import RepsNetError
from repsnet.exports.content import check_length
from repsnet.exports.formats import Export, Format, export
from repsnet.exports.reviewed import ReviewedReport, StudyReport
from repsnet.exports.revision import current_warnings, knows_findings, rewritten
from repsnet.exports.study_identity import origin_of
from repsnet.imaging.limits import MAX_FILES
from repsnet.serving import limits
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.handlers import studies_of
from repsnet.serving.info import ServerInfo
from repsnet.serving.multipart import Upload
from repsnet.serving.review.pictures import (
    ShownEarlier,
    ShownStudy,
    ShownWindows,
    frames_in,
    in_base64,
    outlines,
    still_pictures,
)
from repsnet.serving.schemas import Body, Compared, Form, Steered


class CheckRequest(Body):
    report: ReviewedReport

    @field_validator("report", mode="before")
    @classmethod
    def _parsed(cls, value: object, info: ValidationInfo) -> object:
        """In a form it is JSON, as text or as a file."""
        if info.mode == "json" or not isinstance(value, str | Upload):
            return value
        if (value.size if isinstance(value, Upload) else len(value)) > limits.MAX_REPORT_BYTES:
            raise ValueError(
                f"it has over {limits.MAX_REPORT_BYTES // 2**20} MiB; leave out its heatmaps"
            )
        text = value.read().removeprefix(b"\xef\xbb\xbf") if isinstance(value, Upload) else value
        return ReviewedReport.model_validate_json(text, strict=True)


class RewriteRequest(Steered, CheckRequest):
    pass


class ExportRequest(CheckRequest, Form):
    image: Annotated[
        Form.model_fields["image"].annotation,  # type: ignore[valid-type]
        Field(max_length=MAX_FILES, description="Needed for `sr` and `rows`."),
    ] = []  # noqa: RUF012
    format: Format


class PicturesRequest(Compared):
    stills: bool = Field(
        default=False,
        description="Only the still images, even if the model samples 16 of a series' slices.",
    )


class Checked(BaseModel):
    model: str
    warnings: list[str]


class Pictures(ShownStudy, ShownWindows):
    model: str
    study: str = Field(description="The files' digest, as /v1/report gives it.")
    frames: int = Field(description="How many images, slices and frames the files hold.")
    dicom: dict[str, str] = Field(description="The patient and study, by DICOM keyword.")
    all_dicom: bool
    warnings: list[str] = Field(description="What was left out, and why.")
    earlier: ShownEarlier | None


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


async def pictures(form: PicturesRequest, decoder: UploadDecoder, offer: ServerInfo) -> Pictures:
    studies, earlier = await studies_of(form, decoder), None
    study, evenly = studies.current, offer.sampling.images.pooling == "even" and not form.stills
    origin = await decoder.read(study.files, partial(origin_of, study.files))
    if other := studies.earlier:
        earlier = ShownEarlier(
            dicom=(await decoder.read(other.files, partial(origin_of, other.files))).identity,
            pictures=in_base64(await still_pictures(other, decoder)),
            series=outlines(other),
        )
    return Pictures(
        model=offer.info.model,
        study=origin.digest,
        pictures=in_base64(await still_pictures(study, decoder, evenly=evenly)),
        series=outlines(study),
        frames=frames_in(study),
        dicom=origin.identity,
        all_dicom=not origin.others,
        warnings=list(study.images.warnings),
        earlier=earlier,
    )
