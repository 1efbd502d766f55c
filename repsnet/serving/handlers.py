"""From a request's studies to the model and back, and what is withheld of its reply."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import TypeVar

from fastapi import HTTPException, Request

from repsnet.imaging.identity import check_earlier
from repsnet.imaging.model_input import model_input
from repsnet.inference.inputs import StudyInput
from repsnet.inference.replies import Reply, Similar
from repsnet.inference.study_parts import PART, StudyPart, parts_of
from repsnet.serving.decoding import OpenedStudy, UploadDecoder
from repsnet.serving.folders import SentStudy
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import (
    Backend,
    BusyError,
    Failure,
    Job,
    JobResult,
    ModelInputs,
    Sampling,
    TextDelta,
)
from repsnet.serving.metrics import Metrics
from repsnet.serving.schemas import Compared, Form
from repsnet.serving.sizes import check_memory
from repsnet.serving.streaming import event

R = TypeVar("R", Reply, Similar)

_ATTEMPTS = 4  # during a roll-out
_PARTS_HELD = 4  # of a series: the one that is decoded, the one before, and its copies on the way


@dataclass(frozen=True)
class Studies:
    current: OpenedStudy
    earlier: OpenedStudy | None = None

    def __post_init__(self) -> None:
        if self.earlier:
            check_earlier(self.current.images.identity, self.earlier.images.identity)


async def studies_of(form: Form, decoder: UploadDecoder) -> Studies:
    async def opened(sent: SentStudy) -> OpenedStudy:
        return await decoder.open(sent.files, left_out=sent.left_out)

    current = await opened(form.study())
    if isinstance(form, Compared) and form.earlier:
        return Studies(current, await opened(form.earlier_study()))
    return Studies(current)


class _OtherModelError(Exception):
    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling


class RequestHandler:
    """Decodes a request's studies into its job, runs that, and shapes the reply.

    A long series goes a part at a time, to any replica, with the pool that the part before gave
    back. So no replica keeps anything, and one that dies costs only that part.
    """

    def __init__(
        self, backend: Backend, decoder: UploadDecoder, metrics: Metrics, server: ServerInfo
    ) -> None:
        self._backend, self._decoder = backend, decoder
        self._metrics, self._server = metrics, server

    async def result(self, request: Request | None, studies: Studies, job: Job, kind: type[R]) -> R:
        async def run(job: Job) -> AsyncIterator[JobResult]:
            yield await self._backend.run(job)

        [result] = [item async for item in self._items(request, studies, job, run)]
        assert isinstance(result, kind)
        return result

    async def events(self, request: Request, studies: Studies, job: Job) -> AsyncGenerator[str]:
        async for item in self._items(request, studies, job, self._backend.stream):
            if isinstance(item, TextDelta):
                yield event("text", {"question": item.question, "text": item.text})
            else:
                yield event("reply", item.model_dump(mode="json"))

    async def _items(
        self,
        request: Request | None,
        studies: Studies,
        job: Job,
        send: Callable[[Job], AsyncIterator[TextDelta | JobResult]],
    ) -> AsyncIterator[TextDelta | Reply | Similar]:
        sampling = self._server.sampling
        for _ in range(_ATTEMPTS):
            try:
                job = replace(job, inputs=(*job.inputs, await self._inputs(studies, sampling)))
                async for item in send(job):
                    if request is not None:
                        request.state.model = item.model
                    yield item if isinstance(item, TextDelta) else self._shown(item)
                return
            except _OtherModelError as other:
                sampling = other.sampling
        raise BusyError("The model was replaced while it read the study. Send the request again.")

    async def _inputs(self, studies: Studies, sampling: Sampling) -> ModelInputs:
        images, model = await self._folded(studies.current, sampling, None)
        if not studies.earlier:
            return ModelInputs(sampling, images, model=model)
        earlier, model = await self._folded(studies.earlier, sampling, model, sampling.earlier)
        return ModelInputs(sampling, images, earlier, model)

    async def _folded(
        self, study: OpenedStudy, sampling: Sampling, model: str | None, is_read: bool = True
    ) -> tuple[StudyPart, str | None]:
        """Its last part with the pool of the others, and the model that has made every pool."""
        held, pool = min(_PARTS_HELD * PART, len(model_input(study.images, sampling.images))), None
        check_memory(kept := held * 4 * sampling.images.size**2, "image")
        parts = self._decoder.stream(study, kept, parts_of(study.images, sampling.images))
        async with aclosing(parts):
            while not (part := replace(await anext(parts), pool=pool)).is_last and is_read:
                inputs = ModelInputs(sampling, part, model=model)
                outcome = await self._backend.run(Job(StudyInput(), inputs=(inputs,), pools=True))
                result = _usable(outcome)
                assert isinstance(result, bytes)
                pool, model = result, outcome.model
        return part, model

    def _shown(self, outcome: JobResult) -> Reply | Similar:
        if not isinstance(outcome.result, Sampling):
            self._metrics.count_outcome(outcome)
        result = _usable(outcome)
        assert not isinstance(result, bytes)
        if isinstance(result, Reply) and not self._server.info.evidence:
            for answer in result.answers:
                answer.evidence = []
        return result


def _usable(outcome: JobResult) -> Reply | Similar | bytes:
    if isinstance(outcome.result, Sampling):
        raise _OtherModelError(outcome.result)
    if isinstance(outcome.result, Failure):
        raise HTTPException(outcome.result.status, outcome.result.detail)
    return outcome.result
