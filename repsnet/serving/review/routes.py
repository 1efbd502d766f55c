"""The routes that rewrite, check and export a reviewed draft."""

from functools import partial

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response

from repsnet.exports.formats import FILE_TYPES, Export
from repsnet.exports.reviewed import StudyReport
from repsnet.exports.revision import warm_up
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.info import ServerInfo
from repsnet.serving.openapi import SLICES, takes
from repsnet.serving.review import schemas
from repsnet.serving.review.pictures import slice_lines
from repsnet.serving.review.schemas import (
    Checked,
    CheckRequest,
    ExportRequest,
    Pictures,
    PicturesRequest,
    RewriteRequest,
)
from repsnet.serving.schemas import Form, read
from repsnet.serving.streaming import Lines


def attachment(file: Export) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file.name}"'}
    return Response(file.content, media_type=file.media_type, headers=headers)


def review_router(server: ServerInfo, decoder: UploadDecoder) -> APIRouter:
    warm_up(server.task)
    router = APIRouter()
    text_threads = CapacityLimiter(2)  # of their own, so that a rewrite never waits for a picture

    @router.post("/v1/pictures", openapi_extra=takes(PicturesRequest))
    async def pictures(request: Request) -> Pictures:
        """A study's still images, scaled to 1,024 pixels, and its series without their pixels."""
        return await schemas.pictures(await read(request, PicturesRequest), decoder, server)

    @router.post(
        "/v1/slices",
        openapi_extra=takes(Form),
        response_class=Lines,
        status_code=200,
        responses=SLICES,
    )
    async def slices(request: Request) -> Response:
        """Every slice and frame of a study's series, scaled to 512 pixels, as a stream."""
        study = await decoder.open((await read(request, Form)).files())
        every = [(n, it.axis, it.positions, it.frames) for n, it in enumerate(study.layout.series)]
        return await Lines.of(slice_lines(study, decoder, every))

    @router.post("/v1/rewrite", openapi_extra=takes(RewriteRequest), responses={409: {}})
    async def rewrite(request: Request) -> StudyReport:
        """A draft whose text follows the reader's answers, and keeps the reader's sentences."""
        form = await read(request, RewriteRequest)
        return await to_thread.run_sync(schemas.rewrite, form, server, limiter=text_threads)

    @router.post("/v1/check", openapi_extra=takes(CheckRequest))
    async def check(request: Request) -> Checked:
        """The warnings of a corrected report as it stands, which its exports will carry."""
        form = await read(request, CheckRequest)
        return await to_thread.run_sync(schemas.check, form, server, limiter=text_threads)

    @router.post(
        "/v1/export",
        openapi_extra=takes(ExportRequest),
        response_class=Response,
        responses={200: {"content": {media_type: {} for _, media_type in FILE_TYPES.values()}}},
    )
    async def export(request: Request) -> Response:
        """A reply of /v1/report, with a reader's corrections, as a file. Nothing is kept."""
        form = await read(request, ExportRequest)
        make = partial(schemas.exported, form, server)
        if form.format == "rows" and form.image:  # the only one that holds the pictures
            return attachment(await decoder.whole(await decoder.open(form.files()), make))
        if form.image:
            return attachment(await decoder.read(form.files(), make, slow=True))
        return attachment(await to_thread.run_sync(make, limiter=text_threads))

    return router
