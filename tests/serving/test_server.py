"""The real Serve application. The slow tests share one server, and the last one stops it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import chain, islice
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
from PIL import ImageOps
from prometheus_client.parser import text_string_to_metric_families

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.imaging.decode import decode_image
from repsnet.serving.client import ask

QUEUE = 12
LARGE = {"question": [f"Describe part {n}." for n in range(64)], "kind": "open", "heatmaps": True}
BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "load.py"


def test_a_busy_port_is_explained(debug_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(repsnet.RepsNetError, match=f"{port}: .* --port"),
            repsnet.serve(debug_run, port),
        ):
            pass


def test_a_folder_that_is_no_model_is_explained(phantom_dataset):
    with pytest.raises(repsnet.RepsNetError, match="dataset"), repsnet.serve(phantom_dataset, 0):
        pass


def test_a_model_without_its_index_is_explained(debug_run, tmp_path):
    model = shutil.copytree(f"{debug_run}/model", tmp_path / "model")
    shutil.rmtree(model / "index")
    with pytest.raises(repsnet.RepsNetError, match="has no index"), repsnet.serve(model, 0):
        pass


@pytest.fixture(scope="module")
def link(debug_run, tmp_path_factory):
    """To a copy of the model, as `current` might point to a release."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "current").symlink_to(shutil.copytree(f"{debug_run}/model", folder / "copied model"))
    return folder / "current"


@pytest.fixture(scope="module")
def serving(ray_cluster):
    with ExitStack() as block:
        yield block


@pytest.fixture(scope="module")
def server(link, serving):
    return serving.enter_context(repsnet.serve(link, 0, queue=QUEUE, replicas=1))


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=120) as client:
        yield client


def at_once(send, *arguments):
    with ThreadPoolExecutor(len(arguments[0])) as pool:
        return list(pool.map(send, *arguments))


def metric(http, name):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return sum(one.value for family in families for one in family.samples if one.name == name)


@pytest.fixture(scope="module")
def begin(server):
    """Sends a request without the end of its body. Returns the connection and that end."""

    def send(path="/v1/answer", **request):
        whole = httpx.Request("POST", server.url + path, **request)
        connection = HTTPConnection(whole.url.host, whole.url.port, timeout=120)
        body = whole.read()
        connections.enter_context(closing(connection))
        connection.request("POST", path, body[:-10], dict(whole.headers))
        return connection, body[-10:]

    with ExitStack() as connections:
        yield send


@pytest.fixture(scope="module")
def stalled(begin, uploads, pictures):
    """More than either queue holds. Other tests run while these wait for their time-out."""
    paths = ["/v1/answer", "/v1/rewrite"] * 20
    return [begin(path, files=uploads(pictures[:1]))[0] for path in paths]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def peak_memory(role):
    [replica] = [
        process
        for process in psutil.Process().children(recursive=True)
        if process.name().startswith("ray::ServeRep") and f":{role}" in "".join(process.cmdline())
    ]
    status = Path(f"/proc/{replica.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.slow
def test_stalled_uploads_hold_no_place_in_a_queue(http, stalled, uploads, pictures):
    wait_until(lambda: metric(http, "repsnet_uploads") == len(stalled))
    assert metric(http, "repsnet_queue") == 0
    assert http.post("/v1/answer", files=uploads(pictures[:1])).status_code == 200
    assert http.post("/v1/rewrite", json={}).status_code == 422


@pytest.mark.slow
def test_large_pictures_are_reduced_in_the_ingress_and_answered_alike(
    http, predictor, pictures, uploads, tmp_path, nearly
):
    path, grey = tmp_path / "large.jpg", pictures[0].convert("L")
    ImageOps.colorize(grey, "navy", "white").resize((4000, 4000), 0).save(path)
    http.post("/v1/answer", files=uploads(pictures)).raise_for_status()
    before = {role: peak_memory(role) for role in ("ingress", "model")}
    reply = http.post("/v1/answer", files=[("image", path.read_bytes())] * 8).json()
    expected = predictor.answer([decode_image(path.read_bytes(), "large")] * 8)
    assert reply == nearly(expected.model_dump(mode="json"))
    one_picture = 4 * 4000**2
    assert peak_memory("model") - before["model"] < one_picture
    assert peak_memory("ingress") - before["ingress"] < 7 * one_picture


@pytest.mark.slow
def test_a_small_request_overtakes_a_large_one_whose_reply_is_as_if_whole(
    http, predictor, uploads, pictures, nearly
):
    files = uploads(pictures[:1])
    with http.stream("POST", "/v1/stream", files=files, data=LARGE) as large:
        lines = (json.loads(line[5:]) for line in large.iter_lines() if line.startswith("data:"))
        first = next(lines)
        small = http.post("/v1/answer", files=files, data={"question": "Side?", "kind": "closed"})
        assert (small.status_code, metric(http, "repsnet_queue")) == (200, 1)
        *pieces, reply = first, *lines
    whole = predictor.answer(pictures[:1], LARGE["question"], kind="open", heatmaps=True)
    assert [one["answer"] for one in reply["answers"]] == [
        "".join(piece["text"] for piece in pieces if piece["question"] == at) for at in range(64)
    ]
    assert reply == nearly(whole.model_dump(mode="json"))


@pytest.mark.slow
def test_a_batched_reply_equals_the_same_request_sent_alone(
    http, uploads, pictures, events, nearly
):
    forms = [
        ("answer", {"heatmaps": True}),
        ("answer", {"question": ["Which side?", "Describe this film, at length, in words."]}),
        ("answer", {"question": " "}),  # refused inside the batch
        ("stream", {"question": "Anything else?", "kind": "open"}),
        ("report", {}),
        ("report", {"template": http.get("/v1/model").json()["templates"][-1]}),
        ("similar", {}),
        ("stream", {}),
    ]

    def send(at):
        route, fields = forms[at]
        response = http.post(
            f"/v1/{route}", files=uploads(pictures[at:][: 1 + at % 3]), data=fields
        )
        assert response.status_code == (422 if at == 2 else 200)
        return events(response)[-1][1] if route == "stream" else response.json()

    def company():  # 0 while every request has had a batch to itself
        return metric(http, "repsnet_batch_size_sum") - metric(http, "repsnet_batch_size_count")

    before, alone = company(), [send(at) for at in range(len(forms))]
    assert company() == before
    for order in (1, -1, 1):
        assert at_once(send, range(len(forms))[::order]) == nearly(alone[::order])
    assert company() >= before + len(forms)


@pytest.mark.slow
def test_http_predict_and_evaluate_agree_on_a_copied_model_offline(
    server, link, predictor, phantom_dataset, tmp_path
):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}

    def command(*arguments):
        words = [sys.executable, "-m", "repsnet", *arguments, "--json"]
        return json.loads(subprocess.check_output(words, env=offline, cwd=tmp_path))

    model = link.resolve()
    rows = pq.read_table(command("evaluate", model, phantom_dataset)["predictions"]).to_pylist()
    evaluated = {row["id"]: row for row in rows}
    data = Dataset(phantom_dataset)
    cases = list(islice(data.cases("test"), 4))
    images = [[tmp_path / f"{view.sha256}.png" for view in case.study.images] for case in cases]
    for path in chain(*images):
        data.image(path.stem).save(path)
    questions = [[example.question for example in case.examples] for case in cases]

    replies = at_once(lambda views, asked: ask(server.url, views, asked), images, questions)
    with pytest.raises(repsnet.RepsNetError, match=r"manifest\.json"):
        ask(server.url, [model / "manifest.json"])
    for case, views, asked, reply in zip(cases, images, questions, replies, strict=True):
        assert reply.model == server.model == predictor.fingerprint
        before = predictor.answer(views, asked).answers
        for example, served, trained in zip(case.examples, reply.answers, before, strict=True):
            row = evaluated[example.id]
            assert served.answer == trained.answer == row["text"]
            assert served.confidence == pytest.approx(trained.confidence, abs=1e-4)
            assert served.confidence == pytest.approx(row["confidence"], abs=1e-4)
    printed = command("predict", model, *images[0], *(f"--question={q}" for q in questions[0]))
    assert [(one["answer"], one["confidence"]) for one in printed["answers"]] == [
        (one.answer, pytest.approx(one.confidence, abs=1e-4)) for one in replies[0].answers
    ]


@pytest.mark.slow
def test_a_flood_gets_answers_and_503s(http, uploads, pictures):
    files, fields = uploads(pictures), {"heatmaps": True}
    responses = at_once(lambda _: http.post("/v1/answer", files=files, data=fields), range(40))
    refused = [response for response in responses if response.status_code != 200]
    assert {(one.status_code, one.headers["Retry-After"]) for one in refused} == {(503, "2")}
    assert len(responses) - len(refused) >= QUEUE


@pytest.mark.slow
def test_only_the_models_replica_loads_pytorch(http):
    assert http.get("/readyz").json()["status"] == "ready"
    loads = {
        process.cmdline()[0].rpartition(":")[2].partition(".")[0]: any(
            "libtorch" in mapped.path for mapped in process.memory_maps()
        )
        for process in psutil.Process().children(recursive=True)
        if process.name().startswith("ray::ServeRep") and process.status() != psutil.STATUS_ZOMBIE
    }
    assert loads == {"ingress": False, "model": True, "shard-0": False}


@pytest.mark.slow
def test_no_text_of_a_request_or_a_reply_is_in_rays_logs(http, uploads, pictures):
    from ray._private.worker import global_worker

    secret, files = "Zebediah", uploads(pictures[:1])
    reply = http.post("/v1/answer", files=files, data={"context": secret}).json()
    for route in ("answer", "stream", "similar", "report", "export", f"answer?question={secret}"):
        for fields in ({"question": secret}, {"question": [secret, " "]}, {"template": secret}):
            http.post(f"/v1/{route}", files=files, data=fields)
        http.post(f"/v1/{route}", files={"image": (f"{secret}.png", secret.encode())})
        http.post(f"/v1/{route}", json={"image": [secret], secret: secret})
    folder = Path(global_worker.node.get_logs_dir_path())
    logs = "".join(file.read_text(errors="replace") for file in folder.rglob("*.*"))
    assert "repsnet-model-1" in logs
    assert secret not in logs
    assert reply["answers"][-1]["evidence"][0]["answer"] not in logs


@pytest.mark.slow
def test_stalled_uploads_time_out(stalled):
    assert {connection.getresponse().status for connection in stalled} == {408}


@pytest.mark.slow
def test_a_new_model_rolls_out_with_no_failed_request(
    server, http, link, debug_settings, uploads, pictures
):
    from ray import serve

    from repsnet.training.run import train_local

    new = train_local(debug_settings("seed=1", "train.epochs=1"))
    link.with_name("next").symlink_to(new.run)
    link.with_name("next").replace(link)
    models, deadline = [], time.monotonic() + 300
    while "repsnet-model-1" in serve.status().applications:
        assert time.monotonic() < deadline
        response = http.post("/v1/answer", files=uploads(pictures[:1]), data={"question": "Side?"})
        assert not response.raise_for_status().json()["degraded"]
        assert response.headers["Repsnet-Model"] == response.json()["model"]
        models.append(response.json()["model"])
        time.sleep(0.1)
    assert (models[0], models[-1]) == (server.model, new.fingerprint)
    assert http.get("/v1/model").json()["model"] == new.fingerprint


@pytest.mark.slow
def test_on_sigterm_requests_in_flight_finish_and_new_ones_get_503(
    serving, http, begin, uploads, pictures
):
    files = uploads(pictures[:1])
    arriving, rest = begin(files=files)
    wait_until(lambda: metric(http, "repsnet_uploads") == 1)

    def meanwhile():
        wait_until(lambda: http.get("/readyz").status_code == 503)
        refused = http.post("/v1/answer", files=files)
        arriving.send(rest)
        return refused.status_code, refused.headers["Retry-After"], arriving.getresponse().status

    with ThreadPoolExecutor() as pool:
        working = pool.submit(http.post, "/v1/answer", files=files, data=LARGE)
        wait_until(lambda: metric(http, "repsnet_queue") == 1)
        others = pool.submit(meanwhile)
        with pytest.raises(SystemExit, match="143"), serving:
            signal.raise_signal(signal.SIGTERM)
    assert len(working.result().json()["answers"]) == 64
    assert others.result() == (503, "2", 200)


@pytest.mark.long
def test_the_server_survives_load_kills_and_a_roll_out():
    done = subprocess.run(
        [sys.executable, BENCHMARK, "--minutes=2", "--untimed"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"| {phase} |" in done.stdout for phase in ("model killed", "roll-out", "ingress"))
