"""The order in which a model's jobs are worked off, and what one job can do to another."""

import threading
from contextlib import contextmanager

import pytest

from repsnet.imaging.opening import open_study
from repsnet.inference.inputs import StudyInput
from repsnet.inference.study_parts import parts_of
from repsnet.serving.engine import LocalBackend, steps_of
from repsnet.serving.jobs import Job, ModelInputs, Sampling

OPEN = [f"Describe part {n}." for n in range(12)]


@pytest.fixture
def ask(predictor, pictures):
    sampling = Sampling.of(predictor.card)
    [part] = parts_of(open_study(pictures[:1]), sampling.images)
    inputs = [ModelInputs(sampling, part)]
    return lambda *fields, **named: Job(StudyInput((), *fields, **named), inputs=inputs)


@contextmanager
def held(worker, job):
    """The worker stands still in this job's first text, while the block submits others."""
    began, released = threading.Event(), threading.Event()
    outcome = worker.submit(job, lambda *_: (began.set(), released.wait()))
    assert began.wait(60)
    try:
        yield outcome
    finally:
        released.set()


def test_short_jobs_finish_before_a_long_one_that_came_first(predictor, ask):
    worker, order = LocalBackend(predictor), []
    with held(worker, ask(OPEN, heatmaps=True)) as long:
        jobs = {"long": long, "medium": worker.submit(ask(OPEN[:2], heatmaps=True))}
        jobs["small"] = worker.submit(ask(OPEN[:1]))
        for name, outcome in jobs.items():
            outcome.add_done_callback(lambda _, name=name: order.append(name))
    long.result(60)
    assert order[:2] == ["small", "medium"]


def test_a_closed_question_overtakes_waiting_texts_and_shares_no_batch_with_them(predictor, ask):
    worker, order = LocalBackend(predictor), []
    with held(worker, ask(OPEN[:1])):
        jobs = [worker.submit(ask(OPEN[:2])) for _ in range(3)]
        jobs.append(worker.submit(ask(["Is it normal?"], kinds=["closed"])))
        for number, result in enumerate(jobs):
            result.add_done_callback(lambda _, number=number: order.append(number))
    assert [one.result(60).batch for one in jobs] == [3, 3, 3, 1]
    assert order[0] == 3


def test_a_stream_of_small_jobs_does_not_starve_a_large_one(predictor, ask):
    worker, sent = LocalBackend(predictor), []

    def another(_=None):
        if not large.done() and len(sent) < 20:
            sent.append(worker.submit(ask(OPEN[:1])))
            sent[-1].add_done_callback(another)

    with held(worker, ask(OPEN)) as large:
        another()
    large.result(60)
    assert 1 < len(sent) < 20
    sent[-1].result(60)


def test_the_rest_of_an_abandoned_job_is_not_done(predictor, ask):
    worker, written = LocalBackend(predictor), set()
    with held(worker, ask(OPEN[:1])):
        abandoned = worker.submit(
            ask(OPEN, kinds=["open"] * 12, heatmaps=True),
            lambda at, _: (written.add(at), abandoned.cancel()),
        )
        after = worker.submit(ask(OPEN, heatmaps=True))
    after.result(60)
    assert written == {0}


def test_steps_keep_given_answers_context_and_warnings(predictor, ask, pictures, nearly):
    closed = next(field for field in predictor.card.task.fields if field.kind == "closed")
    questions = [*OPEN, *(field.question for field in predictor.card.task.fields)]
    options = {"context": "cough", "given": {closed.question: min(closed.answers)}}
    job = ask(questions, **options)
    assert len(steps_of(job.study, predictor.card.task)) > 2
    whole = predictor.answer(pictures[:1], questions, **options)
    assert LocalBackend(predictor).submit(job).result(60).result.model_dump() == nearly(
        whole.model_dump()
    )


def test_a_large_job_that_cannot_be_answered_says_why(predictor, ask):
    failure = LocalBackend(predictor).submit(ask([*OPEN, " "])).result(60).result
    assert (failure.status, failure.detail[:9]) == (422, "question:")


def test_a_request_that_breaks_the_model_spares_its_batch_and_is_not_logged(
    predictor, pictures, ask, monkeypatch, caplog
):
    secret, answer_all, text = "Has Jane Doe a mass?", predictor.answer_all, []
    alone = predictor.answer(pictures[:1], "Describe it.", kind="open")

    def fragile(queries):
        replies = answer_all(queries)  # so that the others' text has already been sent
        if any(secret in query.questions for query in queries):
            raise RuntimeError(secret)
        return replies

    monkeypatch.setattr(predictor, "answer_all", fragile)
    good = ask(["Describe it."], kinds=["open"]), lambda _, more: text.append(more)
    jobs = [(ask([secret]),), good, (ask([" "]),), (Job(StudyInput(), 0, ask().inputs),)]
    with held(worker := LocalBackend(predictor), ask()):
        batch = [worker.submit(*job) for job in jobs]
    assert [one.result(60).batch for one in batch] == [3, 3, 3, 1]
    broken, answered, blank, none = (one.result().result for one in batch)
    assert (broken.status, answered, blank.status, none.status) == (500, alone, 422, 422)
    assert "".join(text) == alone.answers[0].answer
    assert "RuntimeError" in caplog.text
    assert "Jane" not in caplog.text + broken.detail
