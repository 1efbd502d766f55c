"""How a picture was saved must not change what a model sees, or says."""

import io
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import repsnet
from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_image
from repsnet.inference.replies import Reply
from repsnet.serving.routes import build_app

ROWS, COLUMNS = np.mgrid[:64, :64]
FULL = (127.5 + 127.5 * np.sin(ROWS / 9) * np.cos(COLUMNS / 7)).round().astype(np.uint8)
PICTURES = {"full range": FULL, "dim": FULL // 4 + 30}


def png(values):
    buffer = io.BytesIO()
    Image.fromarray(values).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture(params=PICTURES)
def copies(request, dicom, tmp_path):
    picture = PICTURES[request.param]
    wide, twelve = picture.astype("<u2") * 257, (picture * (4095 / 255)).round().astype("<u2")
    window = {"BitsStored": 12, "WindowCenter": 2048, "WindowWidth": 4096}
    files = {
        "8.png": png(picture),
        "16.png": png(wide),
        "12.png": png(picture.astype("<u2") << 4),
        "two.dcm": dicom(twelve, **window),
        "one.dcm": dicom(4095 - twelve, **window, PhotometricInterpretation="MONOCHROME1"),
        "two-without-window": dicom(wide),
        "one-without-window": dicom(65535 - wide, PhotometricInterpretation="MONOCHROME1"),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    return picture, [str(tmp_path / name) for name in files]


def test_every_copy_has_the_same_pixels(copies):
    picture, paths = copies
    for path in paths:
        assert np.array_equal(decode_image(Path(path).read_bytes(), ""), picture), path


@pytest.mark.slow
def test_every_copy_gets_the_same_answer(copies, debug_run):
    picture, paths = copies
    model = repsnet.load(debug_run)
    first, *others = (model.answer(path).answers for path in paths)
    assert all(answers == first for answers in others)
    assert model.answer(Image.fromarray(255 - picture)).answers != first
    with TestClient(build_app(model), base_url="http://localhost") as client:
        for path in paths:
            reply = client.post("/v1/answer", files={"image": Path(path).read_bytes()})
            assert Reply.model_validate(reply.json()).answers == first


@pytest.mark.slow
def test_no_way_in_gives_one_answer_for_two_patients(dicom, debug_run, tmp_path):
    paths = [tmp_path / "a.dcm", tmp_path / "b.dcm"]
    for path in paths:
        path.write_bytes(dicom(FULL, PatientID=path.stem))
    model = repsnet.load(debug_run)
    for ask in (model.answer, model.report, lambda images: repsnet.predict(debug_run, images)):
        with pytest.raises(RepsNetError, match="different patients"):
            ask(paths)
    with TestClient(build_app(model), base_url="http://localhost") as client:
        for route in ("answer", "report", "similar"):
            files = [("image", path.read_bytes()) for path in paths]
            reply = client.post(f"/v1/{route}", files=files)
            assert (reply.status_code, "different patients" in reply.text) == (422, True)
