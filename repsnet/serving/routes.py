"""The HTTP API. It knows nothing of Ray, and imports no PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from repsnet import __version__
from repsnet.data.schema import Kind
from repsnet.exports.reviewed import StudyReport
from repsnet.exports.study_identity import study_digest
from repsnet.inference.inputs import StudyInput
from repsnet.inference.metadata import NO_INDEX
from repsnet.inference.replies import Reply, Similar
from repsnet.inference.templates import filled
from repsnet.serving.admission import STOPPING, Admission
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.engine import LocalBackend
from repsnet.serving.handlers import RequestHandler, studies_of
from repsnet.serving.info import ModelInfo, ServerInfo
from repsnet.serving.jobs import Backend, BusyError, Job
from repsnet.serving.metrics import Metrics
from repsnet.serving.middleware import GuardMiddleware, problem
from repsnet.serving.openapi import EVENT, complete, takes
from repsnet.serving.review.pages import Pages
from repsnet.serving.review.routes import review_router
from repsnet.serving.schemas import AnswerRequest, ReportRequest, SimilarRequest, read
from repsnet.serving.streaming import Events

if TYPE_CHECKING:
    from repsnet.clinical.worklist import Worklist
    from repsnet.inference.predictor import Predictor

ANSWER_ROUTE = "/v1/answer"


class Status(BaseModel):
    status: Literal["ok", "ready", "degraded"]
    model: str


def build_app(predictor: "Predictor", key: str | None = None, **server: Any) -> FastAPI:
    """The API around a predictor in this process. `server` is passed to `ServerInfo.of`."""
    server = {"has_index": predictor.has_index} | server
    offer, store = ServerInfo.of(predictor.fingerprint, predictor.card, **server), None
    if offer.worklist:
        from repsnet.serving.worklist.store import open_store

        store = open_store(offer.worklist)
    return app_for(LocalBackend(predictor), offer, key, store=store)


def app_for(
    backend: Backend,
    server: ServerInfo,
    key: str | None,
    admission: Admission | None = None,
    store: "Worklist | None" = None,
) -> FastAPI:
    """With a key it answers whoever sends that, and without one only this machine.

    With the `store` of `server.worklist`, it also answers those who sign in.
    """
    app = FastAPI(
        title="repsnet",
        version=__version__,
        docs_url=None,  # the stock documentation pages load scripts from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    admission, decoder, metrics = admission or Admission(), UploadDecoder(), Metrics(server)
    app.state.metrics = metrics
    handler, gate = RequestHandler(backend, decoder, metrics, server), None
    app.include_router(_model_routes(handler, decoder, server))
    app.include_router(_operator_routes(backend, server, admission, metrics))
    app.include_router(review_router(server, decoder))
    if store:
        from repsnet.serving.worklist.application import add_worklist  # it loads DICOM and HL7

        gate = add_worklist(app, store, server, key, handler, decoder, metrics)
    else:
        app.include_router(Pages().router({"/": "index.html"}))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        causes = [f"{str(one['loc'][-1])[:50]}: {one['msg']}." for one in error.errors()[:3]]
        return problem(422, " ".join(causes))

    complete(app.openapi(), keyed=bool(key))
    app.add_middleware(
        GuardMiddleware,
        server=server,
        key=key,
        admission=admission,
        metrics=metrics,
        routes=[route.path for route in iter_route_contexts(app.routes) if route.path],
        gate=gate,
    )
    return app


def _model_routes(handler: RequestHandler, decoder: UploadDecoder, server: ServerInfo) -> APIRouter:
    router = APIRouter(prefix="/v1")

    def asked(form: AnswerRequest) -> Job:
        kinds = [form.kind] * len(form.question or server.info.questions) if form.kind else None
        return _job(form, form.question, kinds)

    @router.post("/answer", openapi_extra=takes(AnswerRequest))
    async def answer(request: Request) -> Reply:
        """Answer questions about one study. With none, answer the model's own."""
        form = await read(request, AnswerRequest)
        return await handler.result(request, await studies_of(form, decoder), asked(form), Reply)

    @router.post("/report", openapi_extra=takes(ReportRequest))
    async def report(request: Request) -> StudyReport:
        """Fill in a report template."""
        form = await read(request, ReportRequest)
        template = server.template(form.template)
        questions = [line.question for line in template.questions]
        job = _job(form, questions, [line.kind for line in template.questions])
        reply = await handler.result(request, await studies_of(form, decoder), job, Reply)
        draft = filled(template, reply)
        return StudyReport(**dict(draft), study=await run_in_threadpool(study_digest, form.files()))

    @router.post(
        "/stream",
        openapi_extra=takes(AnswerRequest),
        response_class=Events,
        status_code=200,
        responses={200: {"content": {Events.media_type: {"schema": EVENT}}}},
    )
    async def stream(request: Request) -> Response:
        """As /v1/answer, in server-sent events: `text` for each piece, then `reply` or `error`."""
        form = await read(request, AnswerRequest)
        studies = await studies_of(form, decoder)
        return await Events.of(handler.events(request, studies, asked(form)))

    @router.post("/similar", openapi_extra=takes(SimilarRequest), responses={409: {}})
    async def similar(request: Request) -> Similar:
        """Find the indexed cases that lie nearest to a study."""
        if not server.has_index:
            raise HTTPException(409, NO_INDEX)
        if not server.info.evidence:
            raise HTTPException(403, "This server is set to show no retrieved reports.")
        form = await read(request, SimilarRequest)
        questions = [] if form.question is None else [form.question]
        job = Job(StudyInput((), questions, form.context), form.count)
        return await handler.result(request, await studies_of(form, decoder), job, Similar)

    @router.get("/model")
    async def model() -> ModelInfo:
        """The model, its templates and the server's limits."""
        return server.info

    return router


def _job(
    form: AnswerRequest | ReportRequest,
    questions: Sequence[str],
    kinds: Sequence[Kind | None] | None,
) -> Job:
    study = StudyInput(
        (), questions, form.context, kinds, form.heatmaps, given=form.given_answers()
    )
    return Job(replace(study, earlier_report=form.earlier_report))


def _operator_routes(
    backend: Backend, server: ServerInfo, admission: Admission, metrics: Metrics
) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def health() -> Status:
        """The ingress answers, whatever the model's state."""
        return Status(status="ok", model=server.info.model)

    @router.get("/readyz")
    async def readiness() -> Status:
        """A replica of the model is running. The status is `degraded` while a shard is down."""
        if admission.stopping:
            raise BusyError(STOPPING)
        replicas = await backend.replicas()
        if not replicas.get("model"):
            raise BusyError("No replica of the model is running.")
        whole = all(replicas.values())
        return Status(status="ready" if whole else "degraded", model=server.info.model)

    @router.get(
        "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    async def prometheus() -> Response:
        """This ingress replica's metrics."""
        return Response(metrics.text(await backend.replicas()), media_type=CONTENT_TYPE_LATEST)

    return router
