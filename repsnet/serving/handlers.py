"""From a request's files to the model and back, and what is added to its reply or withheld."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fastapi import HTTPException, Request

from repsnet.exports.study_identity import File
from repsnet.inference.replies import Reply, Similar
from repsnet.serving.decoding import UploadDecoder, for_model
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import (
    Backend,
    BusyError,
    Failure,
    Job,
    JobResult,
    OtherSide,
    TextDelta,
    unexpected,
)
from repsnet.serving.metrics import Metrics

R = TypeVar("R", Reply, Similar)


class RequestHandler:
    """Decodes a request's files into its job, runs that, and shapes the reply."""

    def __init__(
        self, backend: Backend, decoder: UploadDecoder, metrics: Metrics, server: ServerInfo
    ) -> None:
        self._backend, self._decoder, self._metrics, self._server = (
            backend,
            decoder,
            metrics,
            server,
        )

    async def result(
        self, request: Request | None, files: Sequence[File], job: Job, kind: type[R]
    ) -> R:
        async def run(job: Job) -> AsyncIterator[JobResult]:
            yield await self._backend.run(job)

        [result] = [item async for item in self._items(request, files, job, run)]
        assert isinstance(result, kind)
        return result

    async def events(
        self, request: Request, files: Sequence[File], job: Job
    ) -> AsyncGenerator[str]:
        """Server-sent events. A failure before the first is raised, to become the status."""
        started = False
        try:
            async for item in self._items(request, files, job, self._backend.stream):
                if isinstance(item, TextDelta):
                    yield _event("text", {"question": item.question, "text": item.text})
                else:
                    yield _event("reply", item.model_dump(mode="json"))
                started = True
        except Exception as error:
            if not started:
                raise
            yield _event("error", {"detail": _detail(error)})

    async def _items(
        self,
        request: Request | None,
        files: Sequence[File],
        job: Job,
        send: Callable[[Job], AsyncIterator[TextDelta | JobResult]],
    ) -> AsyncIterator[TextDelta | Reply | Similar]:
        sides = [self._server.side]
        while sides:
            study = await self._decoder.study(files, side := sides.pop(), for_model)
            job = replace(job, images={**job.images, side: study.images})
            async for item in send(job):
                if request is not None:
                    request.state.model = item.model
                if isinstance(item, TextDelta):
                    yield item
                elif isinstance(item.result, OtherSide):
                    sides.append(item.result.side)
                else:
                    self._metrics.count_outcome(item)
                    yield self._shown(item.result, study.warnings)

    def _shown(self, result: Reply | Similar | Failure, warnings: list[str]) -> Reply | Similar:
        if isinstance(result, Failure):
            raise HTTPException(result.status, result.detail)
        result.warnings += warnings
        if isinstance(result, Reply) and not self._server.info.evidence:
            for answer in result.answers:
                answer.evidence = []
        return result


def _detail(error: Exception) -> str:
    if isinstance(error, HTTPException):
        return error.detail
    return str(error) if isinstance(error, BusyError) else unexpected(error).detail


def _event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"  # ASCII on one line, whatever the text
