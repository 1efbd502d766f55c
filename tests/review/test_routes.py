import base64
import io
import json
import re

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from repsnet.exports.formats import FILE_TYPES
from repsnet.imaging.decode import decode_image
from repsnet.serving.routes import build_app

LONG = {"start": 0, "end": 99}


@pytest.fixture(scope="module")
def client(chest):
    return TestClient(build_app(chest), base_url="http://127.0.0.1")


def post(client, report, form, *images):
    files = [("report", ("report.json", json.dumps(report)))]
    files += [("image", ('=x"<b>\r\n.dcm', image)) for image in images]
    return client.post("/v1/export", data={"format": form}, files=files)


@pytest.mark.parametrize("form", FILE_TYPES)
def test_a_file_is_named_by_the_server_alone(client, report, film, form):
    reply = post(client, report, form, film())
    suffix, media_type = FILE_TYPES[form]
    assert reply.headers["content-type"] == media_type
    named = rf'attachment; filename="report-\d{{8}}-\d{{6}}-[0-9a-f]{{6}}{suffix}"'
    assert re.fullmatch(named, reply.headers["content-disposition"])


def test_json_a_form_field_and_a_file_give_one_export(client, report, film):
    body = {"format": "json", "report": report, "image": [base64.b64encode(film()).decode()]}
    fields = {"format": "json", "report": json.dumps(report)}
    replies = [
        client.post("/v1/export", json=body),
        client.post("/v1/export", data=fields, files={"image": film()}),
        post(client, report, "json", film()),
    ]
    first, *others = [reply.json() | {"exported": "", "images": []} for reply in replies]
    assert others == [first, first] and first["dicom"]["PatientID"] == "007"


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        ("pdf", lambda r: None, "format: "),
        ("sr", lambda r: None, "image: none was given"),
        ("rows", lambda r: None, "image: none was given"),
        ("text", lambda r: r.update(sections=[]), "report.sections: "),
        ("text", lambda r: r.update(model="a\r\nb"), "report.model: "),
        ("text", lambda r: r["sections"][0].update(corection="x"), "corection: "),
        ("text", lambda r: r["sections"][0].update(correction="\ud800"), "report: "),
        ("text", lambda r: r["sections"][0].update(correction="x" * 100_001), "Shorten it"),
        ("fhir", lambda r: r["sections"][0]["answer"].update(question=" "), "question: it is"),
        ("json", lambda r: r["sections"][0]["answer"].update(confidence=np.nan), "confidence: "),
        ("text", lambda r: r["sections"][2]["answer"].update(sentences=[LONG]), "do not fit"),
    ],
)
def test_a_report_that_cannot_be_exported_is_told_why(client, report, form, change, message):
    change(report)
    reply = post(client, report, form)
    assert reply.status_code == 422 and message in reply.json()["detail"]


def test_two_patients_are_refused_before_anything_is_drafted(client, film):
    files = [("image", ("a.dcm", film(1))), ("image", ("b.dcm", film(2, PatientID="8")))]
    reply = client.post("/v1/pictures", files=files)
    assert reply.status_code == 422
    assert "a.dcm and b.dcm are of different patients" in reply.json()["detail"]


@pytest.mark.parametrize("form", FILE_TYPES)
def test_a_report_is_exported_only_with_the_files_that_it_was_drafted_from(client, film, form):
    hers = [film(1), film(2)]
    report = client.post("/v1/report", files=[("image", file) for file in hers]).json()
    report["sections"][-1]["confirmed"] = True
    assert post(client, report, form, *reversed(hers)).is_success
    for others in ([film(n, PatientID="8", PatientName="B") for n in (1, 2)], hers[:1]):
        reply = post(client, report, form, *others)
        assert reply.status_code == 422 and "not the files that the report" in reply.text


def test_an_export_says_when_it_could_not_tie_the_report_to_its_images(client, report, film):
    assert "these were not checked" in post(client, report, "text", film()).text
    assert "these were not checked" not in post(client, report, "text").text


def test_pictures_come_in_the_order_that_heatmaps_count(client, film):
    files = [film(1, ViewPosition="LL"), film(2, ViewPosition="PA")]
    reply = client.post("/v1/pictures", files=[("image", file) for file in files]).json()
    shown = [Image.open(io.BytesIO(base64.b64decode(png))).tobytes() for png in reply["pictures"]]
    assert shown == [decode_image(file, "").tobytes() for file in reversed(files)]


def test_the_page_comes_with_a_strict_policy_and_serves_only_its_own_files(client):
    policy = client.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert client.get("/static/main.js").headers["content-type"].startswith("text/javascript")
    assert client.get("/static/..%2Froutes.py").status_code == 404
