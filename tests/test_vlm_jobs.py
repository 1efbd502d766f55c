"""The `vlm` family through the jobs that every model goes through."""

import json
import shutil

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import FINDING_QUESTION, SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.inference.warnings import NO_HEATMAPS
from repsnet.serving.routes import build_app
from repsnet.storage import files

NAME, REVISION = "ward/vlm", "a" * 40
PICTURE = Image.linear_gradient("L")
SHORT = {"decoding.max_tokens": 6}

pytestmark = pytest.mark.slow


@pytest.fixture
def scan(tmp_path):
    PICTURE.save(tmp_path / "scan.png")
    return {"image": (tmp_path / "scan.png").read_bytes()}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub's cache, used offline. It publishes the debug base under a revision."""
    from repsnet.models.vlm import debug_base

    def publish(revision):
        repository = tmp_path / "hub" / "models--ward--vlm"
        debug_base.model().save_pretrained(repository / "snapshots" / revision)
        debug_base.processor().save_pretrained(repository / "snapshots" / revision)
        files.write_bytes(repository / "refs" / "main", revision.encode())

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    publish(REVISION)
    return publish


def test_its_text_follows_a_given_finding_and_streams_with_retrieved_cases(vlm_run, scan):
    client = TestClient(build_app(repsnet.load(vlm_run)), base_url="http://127.0.0.1")
    given = [f"{FINDING_QUESTION}=nodule", f"{SIDE_QUESTION}=left"]
    form = {"question": FINDINGS_QUESTION, "given": given, "heatmaps": True}
    lines = client.post("/v1/stream", files=scan, data=form).text.splitlines()
    *pieces, reply = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    [answer] = reply["answers"]
    assert "".join(piece["text"] for piece in pieces) == answer["answer"]
    [stated] = [one for one in answer["sentences"] if one["basis"] == "finding"]
    sentence = answer["answer"][stated["start"] : stated["end"]]
    assert "left" in sentence and "nodule" in sentence
    assert answer["evidence"] and not answer["heatmaps"] and NO_HEATMAPS in reply["warnings"]
    assert client.get("/v1/model").json()["heatmaps"] is False


def test_a_removed_study_is_not_retrieved(vlm_run, phantom_dataset, tmp_path):
    run, data = shutil.copytree(vlm_run, tmp_path / "run"), Dataset(phantom_dataset)
    study = next(data.cases("train")).study
    images = [data.image(image.sha256) for image in study.images]
    [own] = repsnet.load(run).similar(images, count=1).cases
    assert own.similarity == pytest.approx(1, abs=1e-3)
    assert repsnet.index(run, remove_studies=[study.id]).removed
    assert own.case not in {one.case for one in repsnet.load(run).similar(images).cases}


def test_a_blind_one_answers_alike_whatever_the_image(vlm_run, phantom_dataset, tmp_path):
    changes = {"model.blind": True, "train.epochs": 1} | SHORT
    run = repsnet.train("vlm-debug", phantom_dataset, tmp_path / "run", changes, local=True).run
    assert set(repsnet.evaluate(run, phantom_dataset).controls) > {"retrieval", "shuffled"}

    def distinct(model):
        predictor = repsnet.load(model)
        replies = (predictor.answer(one, SIDE_QUESTION) for one in (PICTURE, PICTURE.rotate(90)))
        return len({reply.answers[0].confidence for reply in replies})

    assert (distinct(run), distinct(vlm_run)) == (1, 2)


def test_a_sweep_ranks_both_families(phantom_dataset, tmp_path):
    changes = {"space.base": ["debug", "vlm-debug"], "train.epochs": 1} | SHORT
    sweep = repsnet.sweep(
        "vqa-families-small", phantom_dataset, tmp_path / "sweep", changes, local=True
    )
    families = [repsnet.inspect(one.folder).settings.model.family for one in sweep.trials]
    assert families == ["repsnet", "vlm"]
    assert sweep.best.value == max(trial.value for trial in sweep.trials)
    ranked = repsnet.inspect(tmp_path / "sweep" / "comparison").systems
    assert {system.choices["base"] for system in ranked} == {"debug", "vlm-debug"}


def test_a_run_trains_and_loads_from_a_mirror_alone(hub, phantom_dataset, tmp_path, monkeypatch):
    changes, mirror = {"model.vlm.backbone": NAME, "train.epochs": 1} | SHORT, tmp_path / "mirror"
    [copy] = repsnet.backbones("vlm-debug", mirror, changes).backbones
    assert (copy.name, copy.revision) == (NAME, REVISION)
    shutil.rmtree(tmp_path / "hub")
    changes["backbones"] = mirror
    run = repsnet.train("vlm-debug", phantom_dataset, tmp_path / "run", changes, local=True).run
    reply = repsnet.predict(run, PICTURE)
    monkeypatch.setenv("REPSNET_BACKBONES", str(mirror.rename(tmp_path / "moved")))
    assert repsnet.predict(run, PICTURE) == reply


def test_a_stored_model_takes_along_the_revision_that_it_was_made_with(hub, tmp_path):
    model = repsnet.import_model(NAME, tmp_path / "model", SHORT).model
    reply = repsnet.predict(model, PICTURE)
    hub("b" * 40)
    repsnet.backbones("vlm-debug", tmp_path / "newer", {"model.vlm.backbone": NAME})
    with pytest.raises(repsnet.RepsNetError, match=f"{REVISION} is needed"):
        repsnet.backbones(model, tmp_path / "newer")
    assert [one.revision for one in repsnet.backbones(model).backbones] == [REVISION]
    shutil.rmtree(tmp_path / "hub")
    assert repsnet.predict(shutil.move(model, tmp_path / "moved"), PICTURE) == reply


def test_ray_answers_with_an_import_from_a_relative_folder(
    ray_cluster, hub, scan, phantom_dataset, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    base = f"hub/models--ward--vlm/snapshots/{REVISION}"
    checks = repsnet.doctor("vlm-debug", {"model.vlm.backbone": base}).checks
    [check] = [one for one in checks if one.name == "backbone"]
    assert check.ok and check.detail.startswith(str(tmp_path / base))
    model = repsnet.import_model(base, "model", SHORT).model
    batch = repsnet.predict(model, dataset=phantom_dataset, output="answers")
    assert batch.examples == Dataset(phantom_dataset).splits["test"]
    with repsnet.serve(model, 0) as server, httpx.Client(base_url=server.url, timeout=120) as http:
        served = http.post("/v1/answer", files=scan).json()
        assert served["answers"][0]["answer"] == repsnet.predict(model, PICTURE).answers[0].answer
        assert not served["degraded"] and http.get("/readyz").json()["status"] == "ready"
        assert "no index" in http.post("/v1/similar", files=scan).text
