"""The requests of load.py. Each knows the reply that it should get, and gives a verdict on it."""

import base64
import http.client
import io
import json
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice, permutations
from typing import Any

import httpx
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.inference.predictor import Predictor
from repsnet.serving import limits

Probe = Callable[[httpx.Client], str]

STUDIES = 12
TOLERANCE = 2e-4  # batches add in another order, and replies round to four places
ROUTES = ("answer", "json", "stream", "report", "similar")


def png(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def same(got: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        return got.keys() == expected.keys() and all(same(got[k], expected[k]) for k in expected)
    if isinstance(expected, list):
        return len(got) == len(expected) and all(map(same, got, expected))
    if isinstance(expected, float):
        return math.isclose(got, expected, abs_tol=TOLERANCE)
    return bool(got == expected)


def same_without_a_shard(got: Any, expected: Any) -> bool:
    """Closed answers do not depend on the index, nor a case's similarity on the other cases."""
    if "cases" in expected:
        known = {case["case"]: case for case in expected["cases"]}
        return all(same(case, known.get(case["case"], case)) for case in got["cases"])

    def fixed(reply: Any) -> list[list[object]]:
        answers = reply.get("answers") or [section["answer"] for section in reply["sections"]]
        closed = [one for one in answers if one["kind"] == "closed"]
        return [[one["question"] for one in answers], [[one["confidence"] for one in closed]]]

    return same(fixed(got), fixed(expected))


def send(
    route: str, files: list[bytes], fields: dict[str, Any], replies: Any, http: httpx.Client
) -> str:
    if route == "json":
        images = [base64.b64encode(file).decode() for file in files]
        response = http.post("/v1/answer", json=fields | {"image": images})
    else:
        response = http.post(f"/v1/{route}", data=fields, files=[("image", f) for f in files])
    if response.status_code != 200:
        return f"failed ({response.status_code})"
    if route == "stream":
        *pieces, reply = [
            json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")
        ]
        if "detail" in reply:
            return "streams cut off"
        for at, answer in enumerate(reply["answers"]):
            if "".join(one["text"] for one in pieces if one["question"] == at) != answer["answer"]:
                return "wrong"
    else:
        reply = response.json()
        reply.pop("study", None)  # a report's digest of the files, which the model never sees
    expected = replies[response.headers["Repsnet-Model"]]
    if reply["degraded"]:
        return "degraded" if same_without_a_shard(reply, expected) else "wrong"
    return "right" if same(reply, expected) else "wrong"


def small_request(picture: Image.Image, models: list[Predictor]) -> Probe:
    """One closed question about one picture."""
    fields = {"question": "Is the study normal?", "kind": "closed"}
    replies = [model.answer(picture, fields["question"], kind="closed") for model in models]
    expected = {reply.model: reply.model_dump(mode="json") for reply in replies}
    return partial(send, "answer", [png(picture)], fields, expected)


def good_requests(data: Dataset, models: list[Predictor]) -> list[Probe]:
    """Expected replies come from each model in this process, one request at a time."""
    probes = []
    for route in ROUTES:
        seen = []
        for number, case in enumerate(islice(data.cases("train"), STUDIES)):
            pictures = [data.image(view.sha256) for view in case.study.images]
            if number % 4 == 0:  # large enough to travel through Ray's object store
                pictures = [picture.resize((1024, 1024)) for picture in pictures]
            asked = [*(example.question for example in case.examples), f"Is this study {number}?"]
            if route == "report":
                fields, replies = {}, [model.report(pictures) for model in models]
            elif route == "similar":
                fields, replies = {"count": 20}, [m.similar(pictures, count=20) for m in models]
            else:
                fields = {"question": asked, "heatmaps": number % 3 == 0}
                replies = [m.answer(pictures, asked, heatmaps=fields["heatmaps"]) for m in models]
            expected = {reply.model: reply.model_dump(mode="json") for reply in replies}
            probes.append(partial(send, route, list(map(png, pictures)), fields, expected))
            seen += expected.values()
        unnamed = [reply | {"model": ""} for reply in seen]
        assert not any(same(*pair) for pair in permutations(unnamed, 2)), "a swap would not show"
    return probes


def bad_requests() -> list[Probe]:
    def refused(status: int, route: str, http: httpx.Client, **request: Any) -> str:
        got = http.post(f"/v1/{route}", **request).status_code
        return "refused" if got == status else f"bad, given {got}"

    image = png(Image.effect_noise((64, 64), 50))
    file, vast = {"image": image}, png(Image.new("1", (9000, 9000)))
    return [
        partial(refused, 422, "answer", files={"image": b"not a picture"}),
        partial(refused, 422, "report", files={"image": image[:-100]}),
        partial(refused, 422, "answer", files={"image": vast}),
        partial(refused, 422, "answer", files={"image": b"PK\x03\x04 a zip, cut short"}),
        partial(refused, 422, "answer", files=file, data={"question": "?" * 5000}),
        partial(refused, 422, "answer", files=file, data={"question": " "}),  # found in the batch
        partial(refused, 422, "stream", files=file, data={"question": " "}),
        partial(refused, 422, "report", files=file, data={"template": "no such template"}),
        partial(refused, 422, "similar", json={"image": ["scan.png"]}),
        partial(refused, 422, "export", json={}),
        partial(refused, 403, "answer", files=file, headers={"Sec-Fetch-Site": "cross-site"}),
        too_large,
        partial(abandoned, file),
    ]


def too_large(client: httpx.Client) -> str:
    """The refusal must come before the body."""
    url = client.base_url
    with closing(http.client.HTTPConnection(url.host, url.port, timeout=60)) as connection:
        length = {"Content-Length": str(limits.MAX_BODY_BYTES + 1)}
        connection.request("POST", "/v1/answer", headers=length)
        status = connection.getresponse().status
    return "refused" if status == 413 else f"bad, given {status}"


def abandoned(files: dict[str, bytes], http: httpx.Client) -> str:
    """A client that hangs up in the middle of a stream."""
    with http.stream("POST", "/v1/stream", files=files) as response:
        return "refused" if response.status_code == 200 else f"failed ({response.status_code})"
