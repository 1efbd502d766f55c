"""The worklist's routes. `access.py` says who may use each."""

from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi import Query as Parameter

from repsnet.clinical.errors import ConflictError
from repsnet.clinical.rows import study_row
from repsnet.clinical.schemas import Delivery, Erased, Event, Opened, Page, User
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError
from repsnet.exports.content import check_length
from repsnet.exports.formats import export_signed
from repsnet.exports.signed import final_content
from repsnet.imaging.limits import MAX_SLICES
from repsnet.inference.inputs import StudyInput
from repsnet.inference.replies import Similar
from repsnet.serving.handlers import RequestHandler, Studies
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import Job
from repsnet.serving.openapi import SLICES, takes
from repsnet.serving.review.pictures import in_base64
from repsnet.serving.review.routes import attachment
from repsnet.serving.schemas import JSON, Body, media_type, read
from repsnet.serving.streaming import Lines
from repsnet.serving.worklist.access import user_of
from repsnet.serving.worklist.background import Background
from repsnet.serving.worklist.schemas import (
    Account,
    AddendumRequest,
    Change,
    Changed,
    EraseRequest,
    Listed,
    ListRequest,
    PostRequest,
    Preview,
    PreviewRequest,
    ReportChange,
    SignedExportRequest,
    StoredEarlier,
    StoredPictures,
    StudyId,
)
from repsnet.serving.worklist.store import Threads
from repsnet.serving.worklist.viewing import Viewer

_SIMILAR = 5
_Count = Annotated[int, Parameter(ge=0, le=MAX_SLICES)]

F = TypeVar("F", bound=Body)


def _json(form: type[Body]) -> dict[str, Any]:
    return takes(form, (JSON,))


async def _read(request: Request, form: type[F]) -> F:
    """Only JSON, which no form of another site can send."""
    if media_type(request) != JSON:
        raise RepsNetError(f"body: send JSON, with the header 'Content-Type: {JSON}'.")
    return await read(request, form)


def _reader(request: Request, change: Change) -> User:
    """A page can outlive its reader's session, and its work must not become the next one's."""
    if change.reader not in (None, user_of(request).id):
        raise HTTPException(401, "Somebody else is now signed in. Sign out, and in as yourself.")
    return user_of(request)


def _stored_pictures(store: Worklist, study: int, user: User, revision: int) -> StoredPictures:
    """Each look checks the revision, and the last one so vouches for all that was read."""
    images, shown = store.view(study, user, revision).images, None
    if found := store.earlier(study):
        shown = StoredEarlier(
            dicom=found.tags,
            pictures=in_base64(store.pictures(study, user, revision, earlier=True)),
            series=list(found.images.series),
            report=found.report,
            report_source=found.report_source,
        )
    return StoredPictures(
        pictures=in_base64(store.pictures(study, user, revision)),
        series=list(images.series),
        earlier=shown,
        earlier_note=images.earlier_note,
    )


def list_router(
    store: Worklist, threads: Threads, background: Background, local: bool
) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/account")
    async def account(request: Request) -> Account:
        """Who is signed in."""
        return Account(user=user_of(request), local=local)

    @router.post("/worklist", openapi_extra=_json(ListRequest))
    async def worklist(request: Request) -> Listed:
        """A page of the list."""
        form = await _read(request, ListRequest)

        def listed() -> Listed:
            page = store.page(form.query, form.after)
            return Listed(page=page, findings=store.findings(), status=store.status())

        return await threads.run(listed)

    @router.post("/studies", openapi_extra=takes(PostRequest))
    async def post_study(request: Request) -> StudyId:
        """Put a study on the list, to be drafted in the background."""
        form = await read(request, PostRequest)
        study = await threads.run(
            store.intake.post, form.files(), user_of(request), form.context or "", form.tags()
        )
        background.wake()
        return StudyId(id=study)

    @router.post("/studies/{study}/next", openapi_extra=_json(ListRequest))
    async def next_study(request: Request, study: int) -> StudyId:
        """The study after this one in the list; null if there is no other."""
        form = await _read(request, ListRequest)
        return StudyId(id=await threads.run(store.following, study, form.query))

    return router


def study_router(
    store: Worklist,
    threads: Threads,
    background: Background,
    handler: RequestHandler,
    viewer: Viewer,
    server: ServerInfo,
) -> APIRouter:
    router = APIRouter(prefix="/v1/studies/{study}")

    def delivered(version: int) -> Changed:
        background.wake()
        return Changed(version=version)

    @router.get("")
    async def open_study(request: Request, study: int) -> Opened:
        """A study's draft, the work that was saved, and its signed report."""
        return await threads.run(store.open, study, user_of(request))

    @router.get("/pictures")
    async def stored_pictures(request: Request, study: int, revision: int) -> StoredPictures:
        """The still images and the series that it was drafted from, and its earlier study's."""
        return await threads.run(_stored_pictures, store, study, user_of(request), revision)

    @router.get("/slices", response_class=Lines, status_code=200, responses=SLICES | {409: {}})
    async def stored_slices(
        request: Request,
        study: int,
        revision: int,
        series: _Count = 0,
        start: _Count = 0,
        count: _Count = MAX_SLICES,
        earlier: bool = False,
    ) -> Response:
        """Some of a series' positions, or of the earlier study's, from the PACS as a stream."""
        viewed = await threads.run(store.view, study, user_of(request), revision, earlier)
        return await Lines.of(viewer.slices(viewed, series, slice(start, start + count)))

    @router.get("/deliveries")
    async def deliveries(study: int) -> list[Delivery]:
        """What has been sent of its signed report, and what has not."""

        def stored() -> list[Delivery]:
            with store.database.reading() as connection:
                return store.outbox.of_study(connection, study_row(connection, study).id)

        return await threads.run(stored)

    @router.post("/similar", openapi_extra=_json(Body), responses={409: {}})
    async def similar_cases(request: Request, study: int) -> Similar:
        """The indexed cases that lie nearest to it."""
        await _read(request, Body)
        if not server.info.evidence:
            raise ConflictError("This server shows no retrieved reports.")
        job, viewed = Job(StudyInput(()), _SIMILAR), await threads.run(store.images, study)
        async with viewer.opened(viewed, viewed.images.references) as opened:
            return await handler.result(request, Studies(opened), job, Similar)

    @router.post("/save", openapi_extra=_json(ReportChange), responses={409: {}})
    async def save(request: Request, study: int) -> Changed:
        """Keep the reader's work."""
        form = await _read(request, ReportChange)
        given = study, _reader(request, form), form.report
        return Changed(version=await threads.run(store.save, *given, **form.quoted()))

    @router.post("/preview", openapi_extra=_json(PreviewRequest))
    async def preview(request: Request, study: int) -> Preview:
        """What the signed report would hold, once its sentences are confirmed."""
        report = (await _read(request, PreviewRequest)).report
        check_length(report, "")
        for section in report.sections:
            section.confirmed = section.answer.kind == "open" or section.confirmed
        content = await threads.run(final_content, report, server.task)
        return Preview(sections=content.sections, findings=content.findings)

    @router.post("/sign", openapi_extra=_json(ReportChange), responses={409: {}})
    async def sign(request: Request, study: int) -> Changed:
        """Sign the report as it is sent, and deliver it."""
        form = await _read(request, ReportChange)
        given = study, _reader(request, form), form.report, server.task
        return delivered(await threads.run(store.sign, *given, **form.quoted()))

    @router.post("/amend", openapi_extra=_json(AddendumRequest), responses={409: {}})
    async def amend(request: Request, study: int) -> Changed:
        """Sign an addendum, and deliver it."""
        form = await _read(request, AddendumRequest)
        given = study, _reader(request, form), form.text
        return delivered(await threads.run(store.amend, *given, **form.quoted()))

    @router.post("/dismiss", openapi_extra=_json(Change), responses={409: {}})
    async def dismiss(request: Request, study: int) -> Changed:
        """Close a study that needs no report here, or whose late images need no addendum."""
        form = await _read(request, Change)
        given = study, _reader(request, form)
        return Changed(version=await threads.run(store.dismiss, *given, **form.quoted()))

    @router.post("/redraft", openapi_extra=_json(Body))
    async def redraft(request: Request, study: int) -> StudyId:
        """Draft it again with the model in service."""
        await _read(request, Body)
        await threads.run(store.intake.redraft, study, user_of(request))
        background.wake()
        return StudyId(id=study)

    @router.post(
        "/export",
        openapi_extra=_json(SignedExportRequest),
        response_class=Response,
        responses={409: {}},
    )
    async def export_report(request: Request, study: int) -> Response:
        """The signed report with its addenda, as a file."""
        form = await _read(request, SignedExportRequest)
        if (await threads.run(store.entry, study)).state != "signed":
            raise ConflictError("This report is not signed. Sign it, and export it again.")
        signed = await threads.run(store.exported, study, user_of(request), form.format)
        assert signed  # a signature is never taken back
        return attachment(await threads.run(export_signed, signed, form.format))

    return router


def admin_router(store: Worklist, threads: Threads, background: Background) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/audit")
    async def audit(
        study: Annotated[int | None, Parameter(ge=0, lt=2**63)] = None, after: str | None = None
    ) -> Page[Event]:
        """The audit trail, the newest first."""
        return await threads.run(store.audit.page, study, after)

    @router.get("/outbox")
    async def outbox(after: str | None = None) -> Page[Delivery]:
        """What is still unsent, the oldest first."""
        return await threads.run(store.outbox.unsent, after)

    @router.post("/studies/{study}/resend", openapi_extra=_json(Body))
    async def resend(request: Request, study: int) -> StudyId:
        """Try a study's unsent documents now."""
        await _read(request, Body)
        await threads.run(store.outbox.retry, study, user_of(request))
        background.wake()
        return StudyId(id=study)

    @router.post("/erase", openapi_extra=_json(EraseRequest))
    async def erase(request: Request) -> Erased:
        """Remove a patient's studies and reports from the database."""
        form = await _read(request, EraseRequest)
        return await threads.run(store.remove_patient, form.patient_id, user_of(request))

    return router
