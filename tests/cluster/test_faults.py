"""The table in docs/cluster.md. Each fault strikes a two-worker job in its second epoch."""

import re
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from .driving import wait_for

pytestmark = pytest.mark.slow

WORKERS = ("worker-1", "worker-2")
STEPS_AN_EPOCH = 4
SETTINGS = "s3://repsnet/settings/chest.yaml"


class Run:
    """The unbroken run's settings and data, with an output of its own."""

    def __init__(self, cluster, name):
        self.cluster, self.folder, self.key = cluster, name, f"{name}/run"
        data = "data=s3://repsnet/chest/dataset"
        self.entry_point = f"python jobs/train.py {SETTINGS} {data} output=s3://repsnet/{self.key}"

    def submit(self, *overrides):
        self.job = self.cluster.submit(" ".join([self.entry_point, *overrides]))
        return self.job

    def checkpoints(self):
        """The steps that are saved, and the files so far of one that is being written."""
        keys = self.cluster.keys(f"{self.key}/checkpoints/training/")
        steps = {key: int(re.search(r"step-(\d+)", key)[1]) for key in keys}
        saved = sorted(step for key, step in steps.items() if key.endswith("manifest.json"))
        return saved, [key for key, step in steps.items() if step > max(saved, default=0)]

    @contextmanager
    def paused(self, when=lambda unfinished: True):
        """Submit, and hold the workers still at a known point, so that no fault comes too late."""

        def is_training():
            assert self.job.client.poll() is None, self.job.log
            return self.cluster.keys(f"{self.key}/checkpoints/")

        def is_there():
            assert self.job.client.poll() is None, self.job.log
            saved, unfinished = self.checkpoints()
            return saved and saved[-1] > STEPS_AN_EPOCH and when(unfinished)

        def is_held():
            if not is_there():
                return False
            signal("suspend")
            time.sleep(0.5)  # for requests that are on their way
            return is_there() or signal("resume")

        def signal(action):
            for worker in self.workers:
                with suppress(psutil.NoSuchProcess):
                    getattr(worker, action)()

        self.submit()
        wait_for(is_training)
        self.workers = self.cluster.processes(*WORKERS, named="ray::RayTrainWorker")
        assert len(self.workers) == 2
        try:
            wait_for(is_held, pause=0.005)
            self.step = self.checkpoints()[0][-1]
            yield
        finally:
            signal("resume")

    def kill_driver(self):
        (driver,) = self.cluster.processes("head", named="python jobs/")
        driver.kill()

    def ends_as_unbroken(self):
        log = self.job.succeeds()
        assert self.cluster.weights(self.key) == self.cluster.weights("chest/run")
        return log


def resumed_after(log):
    """The steps that the job did not have to take again."""
    epoch, step = map(int, re.search(r"resuming at epoch (\d+), step (\d+)", log).groups())
    return (epoch - 1) * STEPS_AN_EPOCH + step - 1


@pytest.fixture
def run(cluster, unbroken, request):
    yield Run(cluster, re.sub(r"\W", "_", request.node.name))
    for job in cluster.ray("GET", "/api/jobs/").json():  # a failed test's
        if job["type"] == "SUBMISSION" and job["status"] in ("PENDING", "RUNNING"):
            cluster.ray("POST", f"/api/jobs/{job['submission_id']}/stop")


def test_a_killed_worker_is_replaced(run):
    with run.paused():
        run.workers[1].kill()
    log = run.ends_as_unbroken()
    assert "a worker was lost" in log
    assert resumed_after(log) >= run.step


@pytest.mark.long
@pytest.mark.parametrize("replaced", [True, False], ids=["replaced", "gone"])
def test_a_killed_node_is_survived(run, cluster, replaced):
    with run.paused():
        cluster.do("kill", "worker-1")
    if replaced:
        cluster.do("start", "worker-1")
        log = run.ends_as_unbroken()
    else:
        try:
            log = run.job.succeeds()
        finally:
            cluster.do("start", "worker-1")
        assert "training goes on with 1 worker" in log
        assert cluster.weights(run.key).keys() == cluster.weights("chest/run").keys()
    assert resumed_after(log) >= run.step


def drain(cluster, host):
    """The request that `ray start --block` makes on SIGTERM."""
    nodes = cluster.ray("GET", "/api/v0/nodes").json()["data"]["result"]["result"]
    [node] = [one for one in nodes if one["node_name"] == host and one["state"] == "ALIVE"]
    request = ["ray", "drain-node", "--address=127.0.0.1:6379", f"--node-id={node['node_id']}"]
    why = ["--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=test"]
    cluster.do("run", "--on", "head", "--", *request, *why)


@pytest.mark.long
@pytest.mark.parametrize("host", ["worker-1", "head"])
def test_a_stopped_node_costs_no_step_and_no_retry(run, cluster, host):
    settings = ("train.checkpoint_seconds=3600", "train.epochs=1000", "train.patience=null")
    job = run.submit(*settings, "train.retries=0")

    def said(words):
        wait_for(lambda: words in job.log or job.client.poll() is not None)
        assert words in job.log, job.log
        return job.log

    said("training, epoch 2 of")
    assert run.checkpoints()[0] == []
    try:
        drain(cluster, host)
        if host == "head":
            assert "saved a checkpoint" in job.fails() and run.checkpoints()[0]
            return
        before, _, after = said("resuming at").partition("from a checkpoint saved just now")
        assert "training goes on with 1 worker" in after and "was lost" not in job.log
        assert resumed_after(after) >= STEPS_AN_EPOCH * len(re.findall("training, epoch", before))
        wait_for(lambda: not any("raylet" in one.name() for one in cluster.processes(host)))
    finally:
        for name in ("head", *WORKERS) if host == "head" else [host]:
            cluster.do("kill", name)
            cluster.do("start", name)


@pytest.mark.long
def test_s3_down_for_20_seconds_is_waited_out(run, cluster):
    with run.paused():
        cluster.do("kill", "s3")
    try:
        time.sleep(20)
        assert run.job.client.poll() is None, run.job.log
    finally:
        cluster.do("start", "s3")
    run.ends_as_unbroken()


@pytest.mark.long
def test_a_killed_driver_resumes_when_submitted_again(run, cluster):
    source = "s3://repsnet/sources/chest/reports.csv"
    run.entry_point = f"python jobs/pipeline.py {SETTINGS} {source} s3://repsnet/{run.folder}"
    with run.paused():
        run.kill_driver()
    run.job.fails()
    wait_for(lambda: not cluster.processes(*WORKERS, named="ray::RayTrainWorker"))
    assert "seed was 0, now 1" in run.submit("seed=1").fails()
    assert run.submit("--json").result()["skipped"] == ["ingest"]
    assert resumed_after(run.ends_as_unbroken()) >= run.step
    assert run.submit("--json").result()["skipped"] == ["ingest", "train", "evaluate"]


@pytest.mark.long
def test_a_kill_in_the_middle_of_a_write_loses_only_that_write(run):
    with run.paused(lambda unfinished: any(key.endswith(".safetensors") for key in unfinished)):
        run.kill_driver()
        for worker in run.workers:
            worker.kill()
    run.job.fails()
    assert run.checkpoints()[1]
    run.submit()
    assert resumed_after(run.ends_as_unbroken()) == run.step


@pytest.mark.long
def test_a_corrupt_newest_checkpoint_gives_way_to_the_one_before(run, cluster):
    with run.paused():
        run.kill_driver()
        for worker in run.workers:
            worker.kill()
    run.job.fails()
    newest = f"{run.key}/checkpoints/training/step-{run.step:09d}"
    weights = bytearray(cluster.read(key := cluster.stored(newest, "weights.safetensors")))
    weights[-1] ^= 1
    cluster.write(key, bytes(weights))
    run.submit()
    log = run.ends_as_unbroken()
    assert f"{newest} is damaged" in log
    assert resumed_after(log) == run.step - 1


@pytest.mark.long
def test_a_full_disk_is_named_and_the_job_resumes_once_there_is_room(run, cluster):
    def on_workers(command):
        for host in WORKERS:
            cluster.do("run", "--on", host, "--", "sh", "-c", command)

    with run.paused(lambda unfinished: not unfinished):
        on_workers('mount -t tmpfs -o size=16k small "$TMPDIR"')
    try:
        log = run.job.fails()
    finally:
        on_workers('umount --lazy "$TMPDIR"')
    assert re.search(
        r"error: the temporary folder /var/tmp/tmp \(TMPDIR\).*no space is left", log
    ), log
    assert "Traceback" not in log
    run.submit()
    assert resumed_after(run.ends_as_unbroken()) >= run.step


@pytest.mark.long
def test_a_second_job_on_the_same_output_is_refused(run, cluster):
    with run.paused():
        assert "is being written by process" in cluster.submit(run.entry_point).fails()
    run.ends_as_unbroken()
