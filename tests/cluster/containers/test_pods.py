"""The CPU overlay's pods, from the built image, with only the overlay's values changed."""

import io
import json
import re
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import httpx
import pyarrow.parquet as pq
import pytest
import yaml

from repsnet.data.phantoms import write_phantoms

from ..driving import CHECKOUT, PATIENCE, find_kubectl, wait_for
from . import kuberay
from .kubelet import Pod, create_secret

pytestmark = [pytest.mark.slow, pytest.mark.long]

BUCKET, STUDY = "hospital", "phantom-0-00002"  # of the test split
VALUES = {
    "newName: registry.example.org/": "newName: localhost/",
    "# components:": "components:",
    "BUCKET=repsnet": f"BUCKET={BUCKET}",
    "HEAD_MEMORY=8Gi": "HEAD_MEMORY=6Gi",
    "WORKER_CPUS=8": "WORKER_CPUS=1",
    "WORKER_MEMORY=32Gi": "WORKER_MEMORY=8Gi",
    "SERVING_MEMORY=12Gi": "SERVING_MEMORY=6Gi",
}
# No checkpoint is due by the clock, so only SIGTERM can leave one within an epoch.
SETTINGS = b"""
base: debug
train: {workers: 2, epochs: 3, batch_size: 2, checkpoint_seconds: 3600}
"""
SWEEP = b"base: debug\ntrain: {epochs: 1}\nspace: {model.dropout: [0.1]}\n"
KILLED = 137
ENDPOINT_LAG = 2  # seconds in which a Service still sends requests to a pod that was told to stop


class Site:
    """The rendered manifests, and what stands in for Kubernetes around them."""

    def __init__(self, podman, network, objects):
        self.podman, self.network, self.objects = podman, network, objects
        self.token = {"Authorization": f"Bearer {network.state.token}"}

    def pod(self, stack, host, name, spec):
        pod = Pod(self.podman, self.network, host, name, spec, self.objects["ConfigMap", "repsnet"])
        stack.callback(pod.remove)
        return pod.start()

    @contextmanager
    def cluster(self, spec, serving=False):
        with ExitStack() as stack:
            head = self.pod(stack, "head", "head", kuberay.head_pod(spec, serving=serving))
            wait_for(head.is_ready, pause=2)
            template = kuberay.worker_pod(spec, serving=serving)
            workers = [self.pod(stack, name, name, template) for name in ("worker-1", "worker-2")]
            yield stack, head, workers

    def ray(self, method, path, **options):
        url = self.network.url("head", 8265) + path
        reply = httpx.request(
            method, url, headers=self.token, trust_env=False, timeout=300, **options
        )
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def submit(self, stack, name):
        job = self.objects["RayJob", name]["spec"]
        return self.pod(stack, "s3", name, kuberay.submitter_pod(job, name))

    def outcome(self, submitter):
        assert self.podman("wait", submitter.id) == "0", submitter.log
        assert self.ray("GET", f"/api/jobs/{submitter.name}")["status"] == "SUCCEEDED", (
            submitter.log
        )
        return submitter.log

    def keys(self, prefix):
        listed = self.network.s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for item in listed.get("Contents", ())]

    def read(self, prefix, name):
        (key,) = (key for key in self.keys(prefix) if key.endswith(name))
        return self.network.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    write_phantoms(folder, 160, size=64).rename(folder / "reports.csv")
    return folder


@pytest.fixture(scope="module")
def site(podman, network, phantoms, tmp_path_factory):
    overlay = shutil.copytree(CHECKOUT / "k8s", tmp_path_factory.mktemp("site") / "k8s")
    values = overlay / "overlays" / "cpu" / "kustomization.yaml"
    for shipped, ours in VALUES.items():
        assert shipped in values.read_text()
        values.write_text(values.read_text().replace(shipped, ours))
    rendered = subprocess.check_output([find_kubectl(), "kustomize", values.parent], text=True)
    assert "s3://repsnet" not in rendered
    objects = {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(rendered)}

    network.s3.create_bucket(Bucket=BUCKET)
    files = {"settings/chest.yaml": SETTINGS, "settings/sweep.yaml": SWEEP}
    for path in filter(lambda path: path.is_file(), phantoms.rglob("*")):
        files[f"sources/chest/{path.relative_to(phantoms)}"] = path.read_bytes()
    for key, data in files.items():
        network.s3.put_object(Bucket=BUCKET, Key=key, Body=data)
    create_secret(podman, "repsnet-ray", {"auth_token": network.state.token})
    create_secret(podman, "repsnet-api", {"key": network.state.api_key})
    create_secret(podman, "repsnet-s3", network.store_settings())
    yield Site(podman, network, objects)
    podman("secret", "rm", "--all")


@pytest.fixture(scope="module")
def jobs(site):
    """The pipeline, with a worker stopped in its second epoch; the sweep; the scheduled job."""
    spec, seen = site.objects["RayJob", "pipeline"]["spec"]["rayClusterSpec"], {}
    with site.cluster(spec) as (stack, head, (staying, leaving)):
        wait_for(lambda: staying.is_ready() and leaving.is_ready(), pause=2)
        seen["confinement"] = confinement(staying)
        seen["without token"] = httpx.get(
            site.network.url("head", 8265) + "/api/jobs/", trust_env=False
        ).status_code
        submitter = site.submit(stack, "pipeline")

        def has_finished_an_epoch():
            assert submitter.inspect(".State.Running") == "true", submitter.log
            return re.search(r"epoch 1\b.*loss", submitter.log)

        wait_for(has_finished_an_epoch, pause=0.5)
        time.sleep(1)
        seen["exit status"] = leaving.stop()
        leaving.remove()
        site.pod(stack, leaving.host, "replacement", kuberay.worker_pod(spec))
        seen["pipeline"] = site.outcome(submitter)
        seen["sweep"] = site.outcome(site.submit(stack, "sweep"))
        scheduled = site.objects["CronJob", "retrain"]["spec"]["jobTemplate"]["spec"]["template"]
        submitter = site.pod(stack, "s3", "retrain", scheduled["spec"])
        seen["retrain"] = site.podman("wait", submitter.id), submitter.log
        assert not head.failed_probe and not staying.failed_probe
    return seen


def confinement(pod):
    def read(script):
        return pod.shell(script).stdout.split()

    places = "/ /opt/repsnet /opt/venv /var/tmp ~ /tmp ~/.cache /dev/shm"
    return {
        "first process": read(r"tr '\0' ' ' </proc/1/cmdline")[1:3],
        "address": read("grep -B1 LOCAL /proc/1/net/fib_trie | grep -o '10\\.[0-9.]*' | sort -u"),
        "user": read("id -u"),
        "privileges": read("grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/1/status | cut -f2"),
        "writable": read(f"for at in {places}; do touch $at/x 2>/dev/null && echo $at; done"),
        "shared memory": read("df --output=fstype,size -h /dev/shm | tail -1"),
        "memory": int(pod.inspect(".HostConfig.Memory")),
    }


def test_a_worker_runs_as_its_template_says(jobs):
    assert jobs["confinement"] == {
        "first process": ["/opt/venv/bin/ray", "start"],  # or SIGTERM would not reach it
        "address": ["10.77.0.11"],
        "user": ["1000"],
        "privileges": ["0000000000000000", "1", "2"],
        "writable": ["/tmp", "/home/repsnet/.cache", "/dev/shm"],
        "shared memory": ["tmpfs", "8.0G"],
        "memory": 8 * 2**30,
    }
    assert jobs["without token"] == 401


def test_the_pipeline_goes_from_s3_to_a_scored_model(site, jobs):
    assert "training on 2 workers on 2 nodes" in jobs["pipeline"]
    scores = json.loads(site.read("chest/evaluation/", "scores.json"))
    assert scores["examples"] == len(scored_answers(site)) > 0
    assert "shuffled" in scores["controls"]


def test_a_stopped_worker_saves_within_its_epoch_and_costs_no_retry(jobs):
    epoch, step = re.search(r"resuming at epoch (\d+), step (\d+)", jobs["pipeline"]).groups()
    assert int(epoch) > 1 and int(step) > 1
    assert "(try " not in jobs["pipeline"]
    assert jobs["exit status"] != KILLED


def test_the_scheduled_job_trains_and_judges_a_candidate(site, jobs):
    status, log = jobs["retrain"]
    assert status == "0", log
    promoted = json.loads(site.read("chest/rounds/0001/", "promotion.json"))["promoted"]
    assert promoted == bool(site.keys("chest/production/registry.json"))


def test_the_dashboard_shows_the_sweep(site, jobs):
    spec = site.objects["Deployment", "dashboard"]["spec"]["template"]["spec"]
    with ExitStack() as stack:
        pod = site.pod(stack, "head", "dashboard", spec)
        wait_for(pod.is_ready, pause=2)
        fetch = "import httpx; print(httpx.get('http://127.0.0.1:8080/api/studies/1').text)"
        study = json.loads(pod.shell(f'python -c "{fetch}"').stdout)
    assert [trial["state"] for trial in study["trials"]] == ["Complete"]


def scored_answers(site):
    rows = pq.read_table(io.BytesIO(site.read("chest/evaluation/", "predictions.parquet")))
    return {row["id"]: row["text"] for row in rows.to_pylist()}


def test_the_service_loses_no_request_when_a_pod_is_stopped_under_load(site, jobs, phantoms):
    spec, api = site.objects["RayService", "model"]["spec"], "/api/serve/applications/"
    views = [("image", path.read_bytes()) for path in sorted(phantoms.glob(f"*/{STUDY}-*"))]
    expected = sorted(text for id, text in scored_answers(site).items() if id.startswith(STUDY))
    turns, outcomes, done = count(), [], threading.Event()

    def ask(pod, key=site.network.state.api_key):
        headers = {"Host": "model-serve-svc.repsnet", "Authorization": f"Bearer {key}"}
        url = site.network.url(pod.host, 8000) + "/v1/answer"
        return httpx.post(url, files=views, headers=headers, trust_env=False, timeout=PATIENCE)

    def client():
        while not done.wait(0.2):
            pods = [pod for pod in tuple(endpoints) if pod.ready]
            pod = pods[next(turns) % len(pods)]
            try:
                reply = ask(pod)
                given = sorted(one["answer"] for one in reply.raise_for_status().json()["answers"])
                outcomes.append((pod.name, "right" if given == expected else given))
            except httpx.HTTPError as error:
                outcomes.append((pod.name, repr(error)))

    def model_replicas():
        application = site.ray("GET", api)["applications"]["repsnet"]
        assert application["status"] != "DEPLOY_FAILED", application
        replicas = application["deployments"].get("model", {}).get("replicas", [])
        return application["status"] == "RUNNING" and {one["node_ip"] for one in replicas}

    with site.cluster(spec["rayClusterConfig"], serving=True) as (_, head, (staying, leaving)):
        wait_for(lambda: len(site.ray("GET", "/api/v0/nodes")["data"]["result"]["result"]) == 3, 2)
        site.ray("PUT", api, json=yaml.safe_load(spec["serveConfigV2"]))
        assert len(wait_for(model_replicas, pause=2)) == 2
        wait_for(lambda: staying.is_ready() and leaving.is_ready(), pause=2)
        assert ask(leaving, key="wrong").status_code == 401
        endpoints = [head, staying, leaving]
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(client) for _ in range(4)]
            try:
                wait_for(lambda: len(outcomes) >= 30)
                threading.Timer(ENDPOINT_LAG, endpoints.remove, [leaving]).start()
                began, status = time.monotonic(), leaving.stop()
                stopped, seconds = len(outcomes), time.monotonic() - began
                wait_for(lambda: len(outcomes) >= stopped + 30)
            finally:
                done.set()
        print(f"the pod went after {seconds:.0f} s:", Counter(outcomes))
        assert [one.result() for one in clients] and status != KILLED
        assert set(outcomes) == {(pod.name, "right") for pod in (head, staying, leaving)}
        url = site.network.url(staying.host, 8080) + "/metrics"
        metrics = httpx.get(url, headers=site.token, trust_env=False, timeout=60)
        assert "ray_repsnet_" in metrics.text
        assert not head.failed_probe and not staying.failed_probe
