"""Imported models through every job. The base is `vlm-debug`'s, so its answers are noise."""

import shutil

import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.inference.metadata import load_model, open_model
from repsnet.serving.routes import build_app

BASE, SHORT = "random:idefics3", "decoding.max_tokens=6"

pytestmark = pytest.mark.slow


@pytest.fixture
def imported(result):
    return result("import", BASE, "plain", SHORT)


def test_without_data_it_writes_every_answer_and_warns_that_it_is_untrained(imported, cli, result):
    assert (imported["image_size"], imported["dataset"]) == (64, None)
    reply = result("predict", imported["model"], "scan.png", "-q", SIDE_QUESTION, "--kind=closed")
    [answer] = reply["answers"]
    assert answer["kind"] == "open" and answer["answer"] and not answer["evidence"]
    assert "not trained or validated on your data" in reply["warnings"][0]
    assert result("predict", "plain", "scan.png")["answers"][0]["question"] == FINDINGS_QUESTION
    summary = result("inspect", "plain")
    assert (summary["index"], summary["epochs"], summary["closed_answers"]) == (None, 0, 0)
    assert "not trained" in cli("inspect", "plain")[1]


def test_an_evaluation_without_an_index_has_the_other_controls(imported, result, phantom_dataset):
    scores = result("evaluate", "plain", phantom_dataset)
    assert {"constant", "shuffled"} <= set(scores["controls"])
    assert "retrieval" not in scores["controls"]
    assert (
        scores["metrics"]["accuracy"] == 0 < scores["controls"]["constant"]["metrics"]["accuracy"]
    )
    assert scores["vocabulary"] == "chest"
    warnings = " ".join(scores["warnings"])
    for phrase in ("no retrieval control", "not trained", "the text that it wrote"):
        assert phrase in warnings


@pytest.mark.parametrize(
    ("written", "closed"), [("Yes, it is.", "Yes"), ("No nodule is seen.", "No nodule is seen.")]
)
def test_a_closed_question_is_judged_on_an_opening_yes_or_no(
    imported, phantom_dataset, monkeypatch, written, closed
):
    monkeypatch.setattr("repsnet.models.vlm.model.Vlm.detokenise", lambda *_: written)
    rows = pq.read_table(repsnet.evaluate("plain", phantom_dataset).predictions).to_pylist()
    outputs = {(row["kind"], row["text"], row["control_shuffled"]) for row in rows}
    assert outputs == {("closed", closed, closed), ("open", written, written)}


def test_an_index_can_be_added_later_and_a_study_removed(imported, cli, result, phantom_dataset):
    def similar():
        client = TestClient(build_app(repsnet.load("plain")), base_url="http://127.0.0.1")
        with open("scan.png", "rb") as scan:  # noqa: PTH123
            response = client.post("/v1/similar", files={"image": scan})
        assert client.get("/v1/model").json()["evidence"] == response.is_success
        return response

    assert similar().status_code == 409 and "`repsnet index MODEL DATASET`" in similar().text
    status, _, messages = cli("index", "plain", phantom_dataset)
    assert status == 0 and "warning" not in messages
    assert similar().json()["cases"]
    study = next(Dataset(phantom_dataset).cases("train")).study.id
    assert result("index", "plain", "--remove-study", study)["removed"]
    assert result("inspect", "plain")["fingerprint"] == imported["fingerprint"]
    status, _, messages = cli("import", BASE, "plain", "--overwrite")
    assert status == 2 and "record of removed patients" in messages


def test_with_data_it_is_calibrated_and_indexed_but_takes_no_step(cli, result, phantom_dataset):
    options = "--preset=vlm-debug", f"--data={phantom_dataset}"
    imported = result("import", BASE, "fitted", SHORT, *options)
    assert imported["name"] == "vlm-debug-untrained" and 0 <= imported["validation"]["accuracy"] < 1
    reply = result("predict", "fitted", "scan.png", "-q", SIDE_QUESTION)
    [answer] = reply["answers"]
    assert answer["kind"] == "closed" and answer["alternatives"] and answer["evidence"]
    assert "was not trained on your data" in reply["warnings"][0]
    weights = load_model(*open_model("fitted")).state_dict()
    adapters = [weight for name, weight in weights.items() if "lora_B" in name]
    assert adapters and not any(weight.any() for weight in adapters)

    shutil.copytree("fitted", "copy", ignore=shutil.ignore_patterns("index"))
    assert "has no index" in cli("predict", "copy", "scan.png")[2]
    assert "--overwrite" in cli("import", BASE, "fitted")[2]
    result("import", BASE, "fitted", SHORT, "--overwrite")
    assert result("inspect", "fitted")["index"] is None


def test_a_trained_model_is_compared_with_its_untrained_self(result, vlm_run, phantom_dataset):
    result("import", BASE, "before", SHORT, "--preset=vlm-debug")
    run = shutil.copytree(vlm_run, "run")
    compared = result("compare", run, "before", f"--dataset={phantom_dataset}", "--output=report")
    systems = {system["choices"]["preset"] for system in compared["systems"]}
    assert systems == {"vlm-debug", "vlm-debug-untrained"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([BASE, "out", "--preset=debug"], "such as vlm-small"),
        ([BASE, "out", "warm_start=run"], "takes no trained weights"),
        ([BASE, "out", "--data=absent"], "no such dataset"),
        (["./absent", "out"], "absent"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing(cli, tmp_path, arguments, cause):
    status, _, messages = cli("import", *arguments)
    assert status == 2 and cause in messages
    assert not (tmp_path / "out").exists()
