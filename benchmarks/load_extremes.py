"""The extremes of load.py: the largest requests that are allowed, and uploads that stall."""

import base64
import http.client
import io
import json
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from typing import Any

import httpx
import numpy as np
from load_requests import Probe, same, same_without_a_shard
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from repsnet.imaging.decode import decode_image
from repsnet.inference.predictor import Predictor, StudyInput
from repsnet.serving import limits
from repsnet.serving.engine import steps_of

STALLED = 40  # more than the queue holds
CHUNK = 2**20


def saved(picture: Image.Image, form: str) -> bytes:
    picture.save(file := io.BytesIO(), form)
    return file.getvalue()


def dicom(picture: Image.Image) -> bytes:
    dataset, file = Dataset(), io.BytesIO()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(np.asarray(picture).astype(np.uint16) * 16, "MONOCHROME2", 12)
    dataset.WindowCenter, dataset.WindowWidth = 2048, 4096
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def probe(replies: dict[str, Any], **request: Any) -> Probe:
    """The body is made once, so that this process stays free to time the small requests."""
    whole = httpx.Request("POST", "http://127.0.0.1", **request)
    body, headers = (
        whole.read(),
        {key: whole.headers[key] for key in ("Content-Type", "Content-Length")},
    )
    return partial(
        send, [body[at : at + CHUNK] for at in range(0, len(body), CHUNK)], headers, replies
    )


def send(body: list[bytes], headers: dict[str, str], replies: Any, client: httpx.Client) -> str:
    response = client.post("/v1/answer", content=iter(body), headers=headers)
    if response.status_code != 200:
        return f"failed ({response.status_code})"
    reply, expected = json.loads(response.content), replies[response.headers["Repsnet-Model"]]
    if reply["degraded"]:
        return "degraded" if same_without_a_shard(reply, expected) else "wrong"
    return "right" if same(reply, expected) else "wrong"


def largest_requests(picture: Image.Image, models: list[Predictor]) -> tuple[list[Probe], float]:
    """The most pixels and questions, bytes, and memory; and the first one's longest step."""

    def expected(pictures: list[Image.Image], **asked: Any) -> dict[str, Any]:
        return {m.fingerprint: m.answer(pictures, **asked).model_dump(mode="json") for m in models}

    grey = picture.convert("L")
    tinted = Image.merge("RGB", [grey, grey, grey.point(lambda shade: shade // 2)])
    jpeg, bitmap = (
        saved(tinted.resize((4000, 4000)), "JPEG"),
        saved(tinted.resize((6680, 6680)), "BMP"),
    )
    film = dicom(grey.resize((6660, 6660)))
    views = [decode_image(jpeg, "jpeg")] * limits.MAX_IMAGES
    questions = [f"Describe part {n} of the study." for n in range(limits.MAX_QUESTIONS)]
    options: dict[str, Any] = {"kind": "open", "heatmaps": True}
    most_work = probe(
        expected(views, questions=questions, **options),
        files=[("image", jpeg)] * len(views),
        data=options | {"question": questions},
    )
    most_bytes = probe(expected([decode_image(bitmap, "bitmap")]), files={"image": bitmap})
    most_memory = probe(
        expected([decode_image(film, "film")]), json={"image": [base64.b64encode(film).decode()]}
    )
    return [most_work, most_work, most_bytes, most_memory], longest_step(
        models[0], picture, questions
    )


def longest_step(model: Predictor, picture: Image.Image, questions: list[str]) -> float:
    """Of the model's work alone, so with pictures that are small already."""
    kinds = ["open"] * len(questions)
    query = StudyInput([picture] * limits.MAX_IMAGES, questions, kinds=kinds, heatmaps=True)
    steps = model.answer_in_steps(query, steps_of(query, model.card.task)[:4])
    ends = [time.perf_counter(), *(time.perf_counter() for _ in steps)]
    return max(end - start for start, end in pairwise(ends))


def stalled(sent: int, client: httpx.Client) -> str:
    """Uploads that claim many bytes, send `sent` of them, and wait to be turned away."""
    url, headers = client.base_url, {"Content-Length": str(limits.MAX_BODY_BYTES // 2)}
    with ExitStack() as stack:
        connections = []
        for _ in range(STALLED):
            connection = http.client.HTTPConnection(url.host, url.port, timeout=120)
            connections.append(stack.enter_context(closing(connection)))
            connection.request("POST", "/v1/answer", bytes(sent), headers)
        statuses = {connection.getresponse().status for connection in connections}
    return "refused" if statuses <= {408, 503} else f"stalled, given {statuses}"
