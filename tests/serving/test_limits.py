"""Requests that cannot be answered: each is refused with its cause, and harms no other."""

import asyncio
import base64

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from repsnet.serving import limits
from repsnet.serving.engine import LocalBackend
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import BusyError, Failure, JobResult, TextDelta
from repsnet.serving.routes import app_for, build_app

URL = "http://127.0.0.1"
LINE = {"title": "Side", "question": "Which side?"}


@pytest.fixture(scope="module")
def client(predictor):
    return TestClient(build_app(predictor), base_url=URL)


def refusal(response):
    assert response.status_code == 422
    return response.json()["detail"]


@pytest.mark.parametrize("content", [b"", b"not a picture"])
def test_an_unreadable_image_is_named(client, content):
    assert "notes.png" in refusal(
        client.post("/v1/answer", files={"image": ("notes.png", content)})
    )


@pytest.mark.parametrize("request_", [{}, {"json": {"image": "scan.png"}}, {"json": {"image": []}}])
def test_a_request_without_an_image_is_told_how_to_send_one(client, request_):
    assert refusal(client.post("/v1/answer", **request_)).startswith("image: send")


@pytest.mark.parametrize(
    ("route", "images", "fields", "culprit"),
    [
        ("answer", 1, {"earlier": "yesterday.png"}, "earlier"),
        ("report", 1, {"earlier_report": "x" * 50_001}, "earlier_report"),
        ("answer", 1, {"question": ["Why?"] * (limits.MAX_QUESTIONS + 1)}, "question"),
        ("answer", 1, {"question": "x" * (limits.MAX_QUESTION_LENGTH + 1)}, "question"),
        ("answer", 1, {"context": "x" * (limits.MAX_CONTEXT_LENGTH + 1)}, "context"),
        ("answer", 1, {"context": ["one", "another"]}, "context"),
        ("answer", 1, {"kind": "ajar"}, "kind"),
        ("answer", 1, {"questions": "Is this field's name mistyped?"}, "questions"),
        ("answer", 1, {"given": [f"Q{n}?=no" for n in range(limits.MAX_GIVEN + 1)]}, "given"),
        ("report", 1, {"given": "Which side?=" + "x" * 2 * limits.MAX_QUESTION_LENGTH}, "given"),
        ("stream", 1, {"given": "no equals sign"}, "given"),
        ("stream", 1, {"question": " "}, "question"),
        ("similar", 1, {"count": limits.MAX_SIMILAR + 1}, "count"),
        ("report", 1, {"template": "knee"}, "template"),
    ],
)
def test_a_field_that_cannot_be_used_is_named(
    client, uploads, pictures, route, images, fields, culprit
):
    response = client.post(f"/v1/{route}", files=uploads(pictures[:1]) * images, data=fields)
    assert refusal(response).startswith(f"{culprit}:")


def test_a_question_in_the_url_is_not_ignored(client, uploads, pictures):
    assert "query" in refusal(client.post("/v1/answer?question=Why", files=uploads(pictures[:1])))


@pytest.mark.parametrize(
    "lines",
    [[], [LINE] * (limits.MAX_QUESTIONS + 1), [LINE | {"question": "x" * 2001}], [{"title": "?"}]],
)
def test_an_inline_template_has_the_same_limits(client, lines):
    body = {
        "image": [base64.b64encode(b"?").decode()],
        "template": {"name": "a", "questions": lines},
    }
    assert refusal(client.post("/v1/report", json=body)).startswith("template")


@pytest.mark.parametrize("body", [b"{", b"[" * 10_000, b'{"question": ["\\ud800"]}', b"0," * 10**6])
def test_broken_json_is_refused(client, body):
    response = client.post("/v1/answer", content=body, headers={"Content-Type": "application/json"})
    assert refusal(response).startswith("body:")


@pytest.mark.parametrize("route", ["answer", "export"])
@pytest.mark.parametrize("content", [bytes(2000), [bytes(600)] * 3], ids=["stated", "chunked"])
def test_an_oversized_request_is_a_413(client, monkeypatch, route, content):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 1000)
    headers = {"Content-Type": "application/json"}
    response = client.post(f"/v1/{route}", content=content, headers=headers)
    assert response.status_code == 413
    assert "MiB" in response.json()["detail"]


def test_pixels_are_limited_for_an_image_and_for_a_request(client, uploads, pictures, monkeypatch):
    vast = uploads([Image.new("1", (8001, 8000))])
    assert "64,000,000 pixels" in refusal(client.post("/v1/answer", files=vast))
    monkeypatch.setattr(limits, "MAX_PIXELS_A_REQUEST", 10_000)
    assert client.post("/v1/answer", files=uploads(pictures[:2])).is_success
    assert "10,000 pixels" in refusal(client.post("/v1/answer", files=uploads(pictures[:3])))


def test_overload_is_a_503_that_says_when_to_try_again(predictor, uploads, pictures):
    class Held(LocalBackend):
        arrived, released = asyncio.Semaphore(0), asyncio.Event()

        async def run(self, job):
            self.arrived.release()
            await self.released.wait()
            return await super().run(job)

    async def overload():
        offer = ServerInfo.of(predictor.fingerprint, predictor.card, queue=2)
        transport = httpx.ASGITransport(app_for(Held(predictor), offer, None))
        http, files = httpx.AsyncClient(transport=transport, base_url=URL), uploads(pictures[:1])
        held = [asyncio.create_task(http.post("/v1/answer", files=files)) for _ in range(2)]
        for _ in held:
            await Held.arrived.acquire()
        refused = await http.post("/v1/answer", files=files)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
        assert (await http.get("/readyz")).is_success
        assert (await http.post("/v1/rewrite", json={})).status_code == 422  # it waits for no model
        Held.released.set()
        assert all(response.is_success for response in await asyncio.gather(*held))
        assert (await http.post("/v1/answer", files=files)).is_success

    asyncio.run(asyncio.wait_for(overload(), 60))


def test_replies_follow_the_replicas_that_are_there(predictor, uploads, pictures, events):
    """As in the middle of a roll-out or a failure: the replica's model is not the ingress's."""

    class Elsewhere:
        async def run(self, job):
            return JobResult("newer", Failure(422, "no"), 1)

        async def stream(self, job):
            yield TextDelta("newer", 0, "No acute")
            raise BusyError("gone")

        async def replicas(self):
            return running

    offer = ServerInfo.of(predictor.fingerprint, predictor.card)
    client = TestClient(app_for(Elsewhere(), offer, None), base_url=URL)
    answer, stream = (
        client.post(f"/v1/{r}", files=uploads(pictures)) for r in ("answer", "stream")
    )
    assert answer.headers["Repsnet-Model"] == stream.headers["Repsnet-Model"] == "newer"
    assert events(stream)[1:] == [("error", {"detail": "gone"})]
    running = {"model": 1, "shard-0": 0}
    assert client.get("/readyz").json()["status"] == "degraded"
    running = {"model": 0, "shard-0": 1}
    assert (client.get("/readyz").status_code, client.get("/healthz").status_code) == (503, 200)
