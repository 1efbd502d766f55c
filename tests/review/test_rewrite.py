"""/v1/rewrite and /v1/check, which need neither an image nor the model."""

import json
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from repsnet.models.task import Task
from repsnet.serving import limits
from repsnet.serving.info import ServerInfo
from repsnet.serving.routes import app_for, build_app

URL = "http://127.0.0.1"
HEART, EFFUSION = "Is the heart enlarged?", "Is there a pleural effusion?"
NO_FIELDS = Task(answers=[], answer_counts={}, fields=[], kinds={}, uses_context=False)


def ingress(fingerprint, card):
    """With no model behind it."""
    return TestClient(app_for(None, ServerInfo.of(fingerprint, card), None), base_url=URL)


@pytest.fixture(scope="module")
def client(chest):
    return ingress(chest.fingerprint, chest.card)


def section(report, question):
    return next(it for it in report["sections"] if it["answer"]["question"] == question)


def text_of(report):
    return report["sections"][-1]["answer"]["answer"]


def test_every_way_to_give_an_answer_rewrites_the_text_alike(client, chest, draft):
    pairs, file = [f"{HEART}=no", f"{EFFUSION}=yes"], {"report": json.dumps(draft).encode()}
    replies = [
        client.post("/v1/rewrite", json={"report": draft, "given": {HEART: "no", EFFUSION: "yes"}}),
        client.post("/v1/rewrite", json={"report": draft, "given": pairs}),
        client.post("/v1/rewrite", files=file, data={"given": pairs}),
    ]
    section(draft, HEART)["correction"], section(draft, EFFUSION)["correction"] = "absent", "Yes"
    replies.append(client.post("/v1/rewrite", json={"report": draft}))
    first, *others = (reply.json() for reply in replies)
    assert others == [first] * 3
    assert chest.card.task.labeller.present(text_of(first)) == {"Pleural Effusion"}
    assert section(first, HEART)["answer"]["given"] and first["study"] == draft["study"]


def test_the_readers_sentences_survive_one_rewrite_after_another(client, draft):
    mine = "Stable 3 cm nodule, as discussed with Dr. Lee."  # the check would refuse the model's
    draft["sections"][-1]["correction"] = f"{text_of(draft)} {mine}"
    once = client.post("/v1/rewrite", json={"report": draft, "given": {HEART: "no"}}).json()
    twice = client.post("/v1/rewrite", json={"report": once, "given": {EFFUSION: "yes"}}).json()
    assert mine in text_of(twice) and "Possible cardiomegaly" not in text_of(twice)
    exported = client.post("/v1/export", json={"report": twice, "format": "text"}).text
    assert f"{mine} [unconfirmed]" not in exported and mine in exported
    assert "Cardiomegaly: absent [Given by the reader.]" in exported


def test_a_removed_section_stays_blank_and_in_its_place(client, draft):
    draft["sections"][0]["correction"] = draft["sections"][-1]["correction"] = " "
    reply = client.post("/v1/rewrite", json={"report": draft, "given": {EFFUSION: "yes"}}).json()
    assert [it["title"] for it in reply["sections"]] == [it["title"] for it in draft["sections"]]
    assert text_of(reply) == reply["sections"][0]["answer"]["answer"] == ""


def test_a_choice_may_be_corrected_in_the_readers_own_words(client, draft):
    section(draft, "Which view?")["correction"] = "apical lordotic"
    reply = client.post("/v1/rewrite", json={"report": draft, "given": {HEART: "no"}}).json()
    assert section(reply, "Which view?")["answer"]["answer"] == "apical lordotic"
    assert "Possible cardiomegaly" not in text_of(reply)


def test_after_a_roll_out_a_draft_is_rewritten_only_if_its_findings_are_known(chest, draft):
    body = {"report": draft, "given": {HEART: "no"}}
    reply = ingress("newer", chest.card).post("/v1/rewrite", json=body)
    assert reply.json()["model"] == chest.fingerprint and reply.headers["Repsnet-Model"] == "newer"
    assert "Possible cardiomegaly" not in text_of(reply.json())
    other = ingress("other", SimpleNamespace(**vars(chest.card) | {"task": NO_FIELDS}))
    refused = other.post("/v1/rewrite", json=body)
    assert refused.status_code == 409 and "draft again" in refused.json()["detail"]
    assert other.post("/v1/export", json={"report": draft, "format": "text"}).is_success


def test_a_rewrite_past_a_limit_is_refused(client, draft):
    many = {f"Question {n}?": "no" for n in range(limits.MAX_GIVEN + 1)}
    for given in (many, {HEART: 1}, {"Is it raining?": "yes"}, {HEART: "perhaps"}):
        reply = client.post("/v1/rewrite", json={"report": draft, "given": given})
        assert reply.status_code == 422 and reply.json()["detail"].startswith("given")
    draft["sections"][-1]["correction"] = "x" * limits.MAX_REWRITE_LENGTH
    assert "Shorten it" in client.post("/v1/rewrite", json={"report": draft}).json()["detail"]
    assert client.post("/v1/rewrite", content=bytes(limits.MAX_REPORT_BYTES + 1)).status_code == 413


def test_the_check_and_the_export_warn_of_the_report_as_it_stands(client, draft):
    def warnings():
        checked = client.post("/v1/check", json={"report": draft}).json()["warnings"]
        exported = client.post("/v1/export", json={"report": draft, "format": "json"}).json()
        assert exported["warnings"] == checked
        return checked

    draft["warnings"] = ["The image is unfamiliar."]
    section(draft, HEART)["correction"] = "no"
    draft["warnings"] = unfamiliar, contradiction = warnings()
    assert HEART in contradiction
    draft["sections"][-1]["correction"] = "The lungs are clear."
    assert warnings() == [unfamiliar]


def test_only_templates_that_fit_the_model_are_offered(client, chest, film):
    assert client.get("/v1/model").json()["templates"] == ["model", "chest-xray"]
    other = SimpleNamespace(**vars(chest.card) | {"task": NO_FIELDS})
    served = TestClient(
        build_app(SimpleNamespace(fingerprint="other", card=other, has_index=True)), base_url=URL
    )
    assert served.get("/v1/model").json()["templates"] == []
    assert "no report of its own" in served.post("/v1/report", files={"image": film()}).text
