"""A study on its way to the model: what is refused unread, reduced or left out."""

import asyncio
import base64
import io
import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from repsnet.imaging.sources import source_of
from repsnet.serving import decoding
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.engine import LocalBackend
from repsnet.serving.info import ServerInfo
from repsnet.serving.routes import app_for, build_app

URL = "http://127.0.0.1"
ROUTES = ("answer", "report", "stream", "similar")


@pytest.fixture(scope="module")
def client(predictor):
    return TestClient(build_app(predictor), base_url=URL)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def saved(pixels, form="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


@pytest.mark.parametrize("side", [None, 48], ids=["same model", "roll-out to another size"])
def test_reduced_pictures_get_exactly_the_answers_of_predict(predictor, dicom, tmp_path, side):
    offer = ServerInfo.of(predictor.fingerprint, predictor.card)
    images = offer.sampling.images.model_copy(update={"size": side} if side else {})
    offer = replace(offer, sampling=replace(offer.sampling, images=images))
    app = app_for(LocalBackend(predictor), offer, None)
    rasters = [saved(noise(300, 170)), saved(noise(90, 500, 3), "JPEG"), saved(noise(20, 100))]
    for study in (rasters, [dicom(noise(20, 100, 90)), dicom(noise(5, 80, 80))]):
        paths = [tmp_path / str(at) for at in range(len(study))]
        for path, content in zip(paths, study, strict=True):
            path.write_bytes(content)
        files = [("image", (path.name, path.read_bytes())) for path in paths]
        reply = TestClient(app, base_url=URL).post("/v1/answer", files=files).json()
        assert reply == predictor.answer(paths).model_dump(mode="json")


def test_a_long_base64_text_is_the_same_file(client):
    file = saved(noise(700, 700))
    reply = client.post("/v1/answer", json={"image": [base64.encodebytes(file).decode()]})
    assert (
        reply.raise_for_status().json() == client.post("/v1/answer", files={"image": file}).json()
    )


@pytest.mark.parametrize("route", ROUTES)
def test_a_reply_warns_of_pages_that_were_left_out(client, dicom, route):
    film, page = dicom(noise(64, 64)), dicom(noise(64, 64), ImageType=["DERIVED", "DOSE_INFO"])
    for files, warned in (([film, page], True), ([film], False)):
        response = client.post(f"/v1/{route}", files=[("image", file) for file in files])
        assert ("1 file was left out" in response.raise_for_status().text) == warned


@pytest.mark.parametrize("route", [*ROUTES, "pictures", "export"])
@pytest.mark.parametrize(
    ("side", "count", "cause"), [(7900, 1, "MB"), (4100, 16, "256,000,000 pixels")]
)
def test_a_study_that_is_too_large_is_refused_from_its_headers(
    client, dicom, route, side, count, cause
):
    """The files lack the pixels that they claim, so decoding would give another cause."""
    files, fields = [("image", dicom(noise(8, 8), Rows=side, Columns=side, Modality="CR"))], {}
    if route == "export":
        report = client.post("/v1/report", files={"image": dicom(noise(8, 8))}).json()
        fields = {"format": "rows", "report": json.dumps(report)}
    response = client.post(f"/v1/{route}", files=files * count, data=fields)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_a_light_file_is_decoded_while_a_heavy_one_is(monkeypatch):
    monkeypatch.setattr(decoding, "_LIGHT_BYTES", 100_000)
    began, released = threading.Event(), threading.Event()

    async def both():
        decoder = UploadDecoder()
        heavy, light = [
            await decoder.open([source_of((saved(noise(n, n)), ""))]) for n in (100, 20)
        ]
        slow = asyncio.create_task(
            decoder.decode(heavy, 0, lambda: (began.set(), released.wait(60)))
        )
        await asyncio.to_thread(began.wait, 60)
        frame = await decoder.decode(light, 0, lambda: light.images.stills[0])
        assert (frame.image.size, slow.done()) == ((20, 20), False)
        released.set()
        await slow

    asyncio.run(both())
