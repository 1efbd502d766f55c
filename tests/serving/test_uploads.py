"""Large uploads: where their bytes lie, what they may add up to, and that none stays behind."""

import asyncio
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from starlette.exceptions import HTTPException

from repsnet.imaging.opening import open_study
from repsnet.imaging.sources import source_of
from repsnet.serving import limits, multipart
from repsnet.serving.client import ask
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.jobs import BusyError
from repsnet.serving.routes import build_app
from repsnet.serving.spool import Spool

URL = "http://127.0.0.1"


@pytest.fixture(scope="module")
def client(predictor):
    return TestClient(build_app(predictor), base_url=URL)


def parsed(body, boundary="edge"):
    with closing(Spool()) as spool:
        spool.append(body)
        parts = multipart.parse_multipart(spool, f"multipart/form-data; boundary={boundary}")
        return [(name, it if isinstance(it, str) else (it.name, it.read())) for name, it in parts]


@pytest.mark.parametrize("piece", [1, 7, 2**20])
def test_every_part_comes_out_as_it_was_sent_wherever_the_pieces_end(monkeypatch, piece):
    monkeypatch.setattr(multipart, "_PIECE", piece)
    near_misses = [b"\r\n--edg", b"\r\n--edgy\r\n--", b"\r\r\n-", b""]
    contents = [*near_misses, np.random.default_rng(0).bytes(900)]
    files = [("image", (f"Zoë/{at}.dcm", content)) for at, content in enumerate(contents)]
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    body = httpx.Request("POST", URL, data={"context": "Läsion"}, files=files, headers=headers)
    assert parsed(body.read()) == [("context", "Läsion"), *files]
    with pytest.raises(HTTPException, match="ends inside a part"):
        parsed(body.read()[:-30])


def test_a_spool_has_no_name_and_is_closed_however_its_request_ends(
    client, uploads, pictures, monkeypatch, tmp_path
):
    def spools():
        return [it for it in Path("/proc/self/fd").iterdir() if str(tmp_path) in str(it.resolve())]

    async def opening(*arguments, **options):
        seen.append((len(spools()), list(tmp_path.iterdir())))
        return await usual(*arguments, **options)

    usual, seen = UploadDecoder.open, []
    monkeypatch.setattr(UploadDecoder, "open", opening)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 100)
    good, bad = uploads(pictures[:2]), {"image": b"no picture" * 100}
    replies = [
        client.post(f"/v1/{to}", files=it) for to in ("stream", "slices") for it in (good, bad)
    ]
    assert [reply.status_code for reply in replies] == [200, 422] * 2
    assert (seen, spools()) == ([(1, [])] * 4, [])


def test_a_form_may_be_larger_than_json_but_has_a_limit_too(client, uploads, pictures, monkeypatch):
    files = uploads(pictures[:1])
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 100)
    assert client.post("/v1/answer", files=files).is_success
    monkeypatch.setattr(limits, "SPOOLED_BYTES", 100)
    assert client.post("/v1/answer", files=files).status_code == 503
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 100)
    assert client.post("/v1/answer", files=files).status_code == 413


def test_a_temporary_folder_that_cannot_be_written_is_a_503(
    client, uploads, pictures, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 100)
    response = client.post("/v1/answer", files=uploads(pictures[:1]))
    assert (response.status_code, "TMPDIR" in response.text) == (503, True)


def test_a_series_over_the_limit_is_refused_from_its_headers(client, dicom, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SERIES_PIXELS", 1000)
    response = client.post("/v1/answer", files={"image": dicom(np.zeros((20, 8, 8), np.uint8))})
    assert (response.status_code, "over 1,000 pixels" in response.text) == (422, True)


def test_series_wait_for_each_others_memory_and_a_light_study_for_none(dicom, monkeypatch):
    monkeypatch.setattr(limits, "DECODING_BYTES", 10**6)

    async def crowd():
        decoder = UploadDecoder()
        series, film = [
            await decoder.open([source_of((dicom(np.zeros(shape, np.uint8)), ""))])
            for shape in ((3, 8, 8), (8, 8))
        ]
        first, second = (decoder.stream(series, 600_000, iter("ab")) for _ in range(2))
        await anext(first)
        waiting = asyncio.ensure_future(anext(second))
        assert await decoder.decode(film, 600_000, lambda: "light") == "light"
        assert await anext(first) == "b" and not waiting.done()
        await first.aclose()
        assert await waiting == "a"

    asyncio.run(asyncio.wait_for(crowd(), 60))


def test_a_full_disk_is_reported_as_such_when_the_spool_is_closed(monkeypatch):
    full = partial(Path("/dev/full").open, "r+b")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: full())
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 10)
    with pytest.raises(BusyError, match="No space left"), closing(Spool()) as spool:
        spool.append(bytes(100))


def from_a_browser(folder, field="image"):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [(field, (str(it.relative_to(folder.parent)), it.read_bytes())) for it in files]


def test_a_discs_folder_is_read_as_predict_reads_it(client, predictor, dicom, pictures, tmp_path):
    (tmp_path / "IM1").write_bytes(dicom(np.asarray(pictures[0].convert("L"))))
    pictures[1].save(tmp_path / "logo.png")
    for name in ("README.TXT", "DICOMDIR"):
        (tmp_path / name).write_text("No image.")
    reply = client.post("/v1/answer", files=from_a_browser(tmp_path)).json()
    assert reply == predictor.answer(tmp_path).model_dump(mode="json")
    assert "2 files were left out" in " ".join(reply["warnings"])
    assert client.post("/v1/pictures", files=from_a_browser(tmp_path)).json()["all_dicom"]
    chosen = [(field, (f"./{name}", data)) for field, (name, data) in from_a_browser(tmp_path)]
    assert "README.TXT" in client.post("/v1/answer", files=chosen).json()["detail"]


def test_long_and_like_folder_names_keep_series_as_predict_has_them(
    client, predictor, pictures, tmp_path, monkeypatch
):
    for phase in ("arterial", "venous"):
        (folder := tmp_path / phase / ("1.2." * 30)).mkdir(parents=True)
        for at in range(12):
            pictures[at % 8].save(folder / f"{at}.png")
    monkeypatch.setattr(httpx, "post", lambda url, timeout, trust_env, **it: client.post(url, **it))
    expected = predictor.answer(tmp_path)
    assert [series.length for series in expected.series] == [12, 12]
    assert ask(URL, [tmp_path]) == expected


def test_a_model_that_cannot_compare_leaves_a_long_earlier_series_unread(client, predictor, dicom):
    film, before = (dicom(np.full(shape, 9, np.uint8)) for shape in ((8, 8), (40, 8, 8)))
    reply = client.post("/v1/answer", files={"image": film, "earlier": before}).json()
    expected = predictor.answer(open_study([(film, "")]), earlier=open_study([(before, "")]))
    assert reply == expected.model_dump(mode="json") and not reply["compared"]
