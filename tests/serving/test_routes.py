import base64
import json

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import repsnet
from repsnet.data.phantoms import FINDING_QUESTION, SIDE_QUESTION
from repsnet.inference.templates import Template
from repsnet.serving.routes import build_app

URL = "http://127.0.0.1"
MINE = {"name": "mine", "questions": [{"title": "<b>Side</b>", "question": SIDE_QUESTION}]}


@pytest.fixture(scope="module")
def client(predictor):
    return TestClient(build_app(predictor, templates=[Template(**MINE)]), base_url=URL)


@pytest.fixture
def study(pictures):
    return pictures[:2]


@pytest.fixture(params=["multipart", "json"])
def post(request, client, uploads, study):
    def send(route, **fields):
        if request.param == "multipart":
            return client.post(route, files=uploads(study), data=fields).json()
        images = [base64.encodebytes(content).decode() for _, (_, content) in uploads(study)]
        return client.post(route, json={"image": images, **fields}).json()

    return send


@pytest.mark.parametrize(
    ("questions", "options"),
    [
        ([], {"heatmaps": True}),
        ([SIDE_QUESTION, FINDING_QUESTION], {"context": "cough for a week"}),
        (["Anything else?"], {"kind": "open"}),
        (["Anything else?"], {"kind": "closed"}),
    ],
)
def test_the_route_replies_as_the_predictor_does(post, predictor, study, questions, options):
    expected = predictor.answer(study, questions, **options).model_dump(mode="json")
    assert post("/v1/answer", question=questions, **options) == expected


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_context_reaches_the_model(context_run, uploads, study, side):
    client = TestClient(build_app(repsnet.load(context_run)), base_url=URL)
    form = {"question": SIDE_QUESTION, "context": f"pain {side}"}
    response = client.post("/v1/answer", files=uploads(study), data=form)
    assert response.json()["answers"][0]["answer"] == side


def test_similar_cases_are_the_predictors(post, predictor, study):
    expected = predictor.similar(study, SIDE_QUESTION, 2).model_dump(mode="json")
    assert post("/v1/similar", question=SIDE_QUESTION, count=2) == expected
    assert len(expected["cases"]) == 2


def test_a_report_is_the_models_own_unless_a_template_is_named(post, client, predictor, study):
    assert client.get("/v1/model").json()["templates"][:2] == ["model", "mine"]
    for fields, template in (({}, None), ({"template": "mine"}, Template(**MINE))):
        report = post("/v1/report", **fields)
        assert report.pop("study")
        assert report == predictor.report(study, template).model_dump(mode="json")


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_given_answer_reaches_the_model(post, predictor, study, side):
    given, pairs = {SIDE_QUESTION: side}, [f"{SIDE_QUESTION}={side}"]
    expected = predictor.answer(study, given=given)
    assert [it.answer for it in expected.answers if it.given] == [side]
    assert post("/v1/answer", given=pairs) == expected.model_dump(mode="json")
    sections = post("/v1/report", given=pairs)["sections"]
    assert [it["answer"] for it in sections] == expected.model_dump(mode="json")["answers"]


def test_given_answers_can_be_an_object_in_json(client, uploads, study, events):
    images = [base64.b64encode(content).decode() for _, (_, content) in uploads(study)]
    response = client.post("/v1/stream", json={"image": images, "given": {SIDE_QUESTION: "left"}})
    answers = events(response)[-1][1]["answers"]
    assert [(it["question"], it["answer"]) for it in answers if it["given"]] == [
        (SIDE_QUESTION, "left")
    ]


def test_a_template_can_come_with_the_request(client, uploads, study):
    files = uploads(study)
    named = client.post("/v1/report", files=files, data={"template": "mine"}).json()
    as_file = [("template", ("mine.yaml", json.dumps(MINE["questions"]).encode()))]
    assert client.post("/v1/report", files=files + as_file).json() == named
    images = [base64.b64encode(content).decode() for _, (_, content) in files]
    assert client.post("/v1/report", json={"image": images, "template": MINE}).json() == named


def test_a_path_is_not_opened(client, uploads, study, tmp_path):
    (template := tmp_path / "mine.yaml").write_text(json.dumps(MINE))
    study[0].save(image := tmp_path / "scan.png")
    for route, request in [
        ("report", {"files": uploads(study), "data": {"template": str(template)}}),
        ("answer", {"data": {"image": str(image)}}),
        ("answer", {"json": {"image": [image.as_uri()]}}),
    ]:
        assert client.post(f"/v1/{route}", **request).status_code == 422


def test_an_operators_template_may_not_take_the_name_of_the_models_own(predictor):
    with pytest.raises(repsnet.RepsNetError, match='named "model"'):
        build_app(predictor, templates=[Template(**MINE | {"name": "model"})])


def test_a_streams_pieces_join_to_the_reply(client, uploads, study, events):
    response = client.post("/v1/stream", files=uploads(study))
    assert response.headers["Content-Type"].startswith("text/event-stream")
    *pieces, last = events(response)
    assert last == ("reply", client.post("/v1/answer", files=uploads(study)).json())
    assert {name for name, _ in pieces} == {"text"}
    for at, answer in enumerate(last[1]["answers"]):
        assert "".join(p["text"] for _, p in pieces if p["question"] == at) == answer["answer"]


def test_one_setting_keeps_retrieved_reports_out_of_every_reply(client, predictor, uploads, study):
    private = TestClient(build_app(predictor, evidence=False), base_url=URL)
    assert private.get("/v1/model").json()["evidence"] is False
    for route, status in {"answer": 200, "report": 200, "stream": 200, "similar": 403}.items():
        assert '"similarity"' in client.post(f"/v1/{route}", files=uploads(study)).text
        response = private.post(f"/v1/{route}", files=uploads(study))
        assert response.status_code == status
        assert '"similarity"' not in response.text


def test_every_reply_names_the_model(client, predictor, uploads, study):
    responses = [client.get(path) for path in ("/", "/nowhere", "/metrics", "/v1/answer")]
    responses += [client.post(f"/v1/{r}", files=uploads(study)) for r in ("stream", "export")]
    responses += [client.get("/healthz", headers={"Host": "elsewhere.invalid"})]
    assert {response.headers["Repsnet-Model"] for response in responses} == {predictor.fingerprint}
    assert client.get("/healthz").json() == {"status": "ok", "model": predictor.fingerprint}
    assert client.get("/readyz").json() == {"status": "ready", "model": predictor.fingerprint}


def test_metrics_count_requests_and_answers(predictor, uploads, study):
    client = TestClient(build_app(predictor), base_url=URL)
    for _ in range(2):
        client.post("/v1/answer", files=uploads(study), data={"question": [SIDE_QUESTION] * 3})
    client.post("/v1/answer")
    client.post("/v1/a-path-of-the-clients-own")
    text = client.get("/metrics").text
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    assert total("repsnet_requests_total") == 3
    assert total("repsnet_requests_total", route="/v1/answer", status="422") == 1
    assert total("repsnet_request_seconds_count") == total("repsnet_batch_size_count") == 2
    assert total("repsnet_answers_total", kind="closed") == 6
    assert (total("repsnet_queue"), total("repsnet_replicas")) == (0, 1)
