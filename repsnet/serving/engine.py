"""A model's scheduler: quick jobs first, then a batch of small ones or a step of a large one."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING

from repsnet.errors import GpuMemoryError, RepsNetError
from repsnet.inference.inputs import StudyInput
from repsnet.inference.replies import Reply, Similar
from repsnet.inference.study_parts import StudyPart
from repsnet.models.task import Task
from repsnet.serving.jobs import Failure, Job, JobResult, Sampling, TextDelta, unexpected

if TYPE_CHECKING:
    from repsnet.inference.predictor import Predictor

BATCH = 8
# A step holds 64 closed questions or 5 open ones; with heatmaps, 21 closed ones or 1 open one.
_STEP, _CLOSED, _OPEN, _HEATMAPS = 64, 1, 12, 3
_FEW_IMAGES, _STEP_IMAGES = 4, 8

OnText = Callable[[int, str], None]


def _costs(study: StudyInput, task: Task) -> list[int]:
    """Of each question. One whose kind only the model can tell counts as open."""
    questions = study.questions or [field.question for field in task.fields]
    return [
        (_CLOSED if (kind or task.kind_of(question)) == "closed" else _OPEN)
        * (_HEATMAPS if study.heatmaps else 1)
        for question, kind in zip(questions, study.kinds or [None] * len(questions), strict=False)
    ]


def steps_of(study: StudyInput, task: Task) -> list[slice]:
    """The questions that the model answers at a stretch, while other jobs wait."""
    costs, starts, work = _costs(study, task), [0], 0
    for at, cost in enumerate(costs):
        if (work := work + cost) > _STEP:
            starts.append(at)
            work = cost
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(costs)], strict=True)]


@dataclass(frozen=True)
class _Batchable:
    study: StudyInput
    neighbours: int | None
    result: Future[JobResult]


@dataclass(eq=False)
class _Stepwise:
    steps: Iterator[Reply | Similar | bytes | None]  # None until the last
    left: int
    result: Future[JobResult]


class LocalBackend:
    """A predictor with a thread of its own.

    A quick job, which writes no text, waits for one batch or one step at most, whatever the queue.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._sampling = predictor, Sampling.of(predictor.card)
        self._thread, self._lock = ThreadPoolExecutor(1, "repsnet-model"), threading.Lock()
        self._quick: list[_Batchable] = []
        self._small: list[_Batchable] = []
        self._large: list[_Stepwise] = []
        # The shortest does not wait for long ones, and the oldest is not starved by short ones.
        self._oldest_next = cycle((False, True))

    async def run(self, job: Job, on_text: OnText | None = None) -> JobResult:
        return await asyncio.wrap_future(self.submit(job, on_text))

    async def stream(self, job: Job) -> AsyncIterator[TextDelta | JobResult]:
        """The job's text as it is written, and then its result."""
        loop, waiting = asyncio.get_running_loop(), asyncio.Queue[TextDelta | None]()

        def on_text(question: int, text: str) -> None:
            delta = TextDelta(self._predictor.fingerprint, question, text)
            loop.call_soon_threadsafe(waiting.put_nowait, delta)

        running = asyncio.ensure_future(self.run(job, on_text))
        running.add_done_callback(lambda _: waiting.put_nowait(None))
        try:
            while delta := await waiting.get():
                yield delta
            yield running.result()
        finally:
            running.cancel()

    async def replicas(self) -> dict[str, int]:
        return {"model": 1}

    def submit(self, job: Job, on_text: OnText | None = None) -> Future[JobResult]:
        """Cancelling the future drops what is left of the job."""
        result, task = Future[JobResult](), self._predictor.card.task
        usable = (it for it in job.inputs if it.model in (None, self._predictor.fingerprint))
        if not (inputs := next((it for it in usable if it.sampling == self._sampling), None)):
            self._finish(result, self._sampling)
            return result
        study = replace(
            job.study, images=inputs.images, earlier=inputs.earlier or (), on_text=on_text
        )
        answers = job.neighbours is None and not job.pools
        work = sum(_costs(study, task)) if answers else _CLOSED
        images = sum(len(part.squares) for part in (inputs.images, inputs.earlier) if part)
        with self._lock:
            if work > _STEP or images > _FEW_IMAGES or inputs.model or job.pools:
                steps = steps_of(study, task) if answers else []
                left = len(steps) + images // _STEP_IMAGES
                self._large.append(_Stepwise(self._steps(study, job, steps), left, result))
            else:
                queue = self._quick if work < _OPEN else self._small
                queue.append(_Batchable(study, job.neighbours, result))
        self._thread.submit(self._work_off)
        return result

    def _work_off(self) -> None:
        while self._quick or self._small or self._large:
            for queue in (self._quick, self._small, self._quick):
                self._batch(queue)
            with self._lock:
                self._large = large = [one for one in self._large if not one.result.done()]
            if large:
                shortest = min(large, key=lambda one: one.left)
                self._step(large[0] if next(self._oldest_next) else shortest)

    def _batch(self, queue: list[_Batchable]) -> None:
        with self._lock:
            waiting = [one for one in queue if not one.result.cancelled()]
            batch, queue[:] = waiting[:BATCH], waiting[BATCH:]
        asked = [one.study for one in batch if one.neighbours is None]
        streams = [(study, _StreamDeduplicator(study.on_text)) for study in asked]
        replies = iter(self._answer(streams) if streams else ())
        for one in batch:
            try:
                count = one.neighbours
                result = next(replies) if count is None else self._search(one.study, count)
            except Exception as error:  # noqa: BLE001  # the rest of the batch goes on
                result = _failure(error)
            self._finish(one.result, result, len(batch))

    def _step(self, large: _Stepwise) -> None:
        large.left -= 1
        try:
            if (result := next(large.steps)) is not None:
                self._finish(large.result, result)
        except Exception as error:  # noqa: BLE001  # the other jobs go on
            self._finish(large.result, _failure(error))

    def _steps(
        self, study: StudyInput, job: Job, steps: Sequence[slice]
    ) -> Iterator[Reply | Similar | bytes | None]:
        if job.pools:
            assert isinstance(study.images, StudyPart)
            yield from self._predictor.pool_in_steps(study.images)
        elif job.neighbours is None:
            yield from self._predictor.answer_in_steps(study, steps)
        else:
            yield from self._predictor.similar_in_steps(study, job.neighbours)

    def _finish(
        self,
        future: Future[JobResult],
        result: Reply | Similar | bytes | Failure | Sampling,
        batch: int = 1,
    ) -> None:
        if future.set_running_or_notify_cancel():
            future.set_result(JobResult(self._predictor.fingerprint, result, batch))

    def _answer(
        self, streams: Sequence[tuple[StudyInput, _StreamDeduplicator]]
    ) -> list[Reply | Failure]:
        studies = [replace(study, on_text=stream.from_the_start()) for study, stream in streams]
        try:
            replies = self._predictor.answer_all(studies)
        except Exception as error:  # noqa: BLE001  # such as no memory: find whose fault it is
            if len(streams) == 1:
                return [_failure(error)]
        else:
            return [reply if isinstance(reply, Reply) else _failure(reply) for reply in replies]
        return [self._answer([one])[0] for one in streams]

    def _search(self, study: StudyInput, count: int) -> Similar:
        *_, found = self._predictor.similar_in_steps(study, count)
        assert found
        return found


def _failure(error: Exception) -> Failure:
    if isinstance(error, GpuMemoryError):  # no fault of the request's
        return Failure(500, str(error))
    return Failure(422, str(error)) if isinstance(error, RepsNetError) else unexpected(error)


class _StreamDeduplicator:
    """Passes text on once, although a job whose batch failed writes it a second time."""

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text, self._sent = on_text, Counter[int]()

    def from_the_start(self) -> OnText | None:
        on_text, written = self._on_text, Counter[int]()
        if on_text is None:
            return None

        def relay(question: int, text: str) -> None:
            written[question] += len(text)
            if (new := written[question] - self._sent[question]) > 0:
                self._sent[question] = written[question]
                on_text(question, text[-new:])

        return relay
