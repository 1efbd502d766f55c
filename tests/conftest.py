"""Fixtures that several folders share. Heavy imports stay inside them, to keep collection quick."""

import logging
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path

import pytest

_TOOLS = Path(os.environ.get("REPSNET_TEST_TOOLS", "/opt/repsnet-tools"), "bin")  # as in .ci/run
_KEY, _SECRET = "testing", "the-tests-secret-key"
_NO_MINIO = "this test needs `minio` on PATH (conda-forge's minio-server; .ci/run installs it)"
_USED_MOTO = pytest.StashKey[bool]()


def pytest_configure(config):
    """No test may reach the developer's own AWS account, Ray cluster, keys or cache."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "MLFLOW_", "REPSNET_S3_")) or name in (
            "RAY_ADDRESS",
            "REPSNET_BACKBONES",
        ):
            del os.environ[name]
    cache = tempfile.mkdtemp(prefix="repsnet-test-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.update(
        AWS_ACCESS_KEY_ID=_KEY,
        AWS_SECRET_ACCESS_KEY=_SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        REPSNET_CACHE=cache,
        XDG_CONFIG_HOME=cache,
    )


def pytest_collection_modifyitems(items):
    """The shared Ray starts last: once it runs, jobs that would stay in one process use it."""
    items.sort(key=lambda item: "ray_cluster" in item.fixturenames)


def pytest_terminal_summary(terminalreporter, config):
    if config.stash.get(_USED_MOTO, False):
        terminalreporter.write_line("S3 was moto's server, not a real one: `minio` was not found.")


def _lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are not ours to ship."""
    folder = os.environ.get("REPSNET_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        _lacking("set REPSNET_TEST_DATA to a folder with the data sets that docs/install.md lists")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def unshare():
    """Starts a command that may have mounts, a network and processes of its own."""
    command = ["unshare", "--user", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*command, "--mount", "true"]).returncode:
        _lacking("this test needs `unshare`, and permission to make namespaces")
    return command


@pytest.fixture
def page():
    """A page of a headless Chromium."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        _lacking("install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def _mend_provider(patch):
    """Its last release for Python 3.11 uses names that Authlib's server side has since changed."""
    from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
    from oidc_provider_mock._app import OpenIDCode

    for name in ("redirect_uri", "data"):
        alias = property(attrgetter(f"payload.{name}"))
        patch.setattr(FlaskOAuth2Request, name, alias, raising=False)
    config = OpenIDCode.get_jwt_config
    patch.setattr(OpenIDCode, "get_client_claims", lambda it, _: {"iss": config(it, None)["iss"]})
    patch.setattr(OpenIDCode, "resolve_client_private_key", lambda it, _: config(it, None)["key"])


@pytest.fixture(scope="module")
def provider():
    """The address of an OpenID provider on loopback. It takes anybody's word for who they are."""
    from oidc_provider_mock import User, run_server_in_thread

    from repsnet.serving.worklist.config import SECRET_VARIABLE

    people = {
        "ana": {"name": "Ana Reader", "roles": ["reader"]},
        "ben": {"name": "Ben Reader", "roles": "reader"},
        "ida": {"name": "Ida Admin", "roles": ["administrator"]},
        "pat": {"name": "<b>Pat</b>", "roles": ["readers", "machine"]},
        "kim": {"realm_access": {"roles": ["radiologist"]}, "https://a.invalid/r": ["radiologist"]},
    }
    users = [User(sub=sub, claims=claims) for sub, claims in people.items()]
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with (
        pytest.MonkeyPatch.context() as patch,
        run_server_in_thread(require_nonce=True, user_claims=users) as server,
    ):
        _mend_provider(patch)
        patch.setenv(SECRET_VARIABLE, "the client secret of these tests")
        yield f"http://localhost:{server.server_port}"


class Minio:
    """A MinIO on loopback. It can be killed and started again, with its port and its files."""

    def __init__(self, folder):
        self.data, self.certificates = folder / "data", folder / "certificates"
        self._log, self.process = folder / "log", None
        self.data.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    @property
    def endpoint(self):
        secure = (self.certificates / "public.crt").exists()
        return f"http{'s' * secure}://127.0.0.1:{self.port}"

    def start(self, wrapper=()):
        options = [f"--address=127.0.0.1:{self.port}", f"--certs-dir={self.certificates}"]
        settings = {"MINIO_ROOT_USER": _KEY, "MINIO_ROOT_PASSWORD": _SECRET}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, _minio(), "server", "--quiet", *options, self.data],
                env=settings | {"HOME": str(self.data.parent)},
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + 120
        while not self._is_ready():
            assert self.process.poll() is None, self._log.read_text()
            assert time.monotonic() < deadline, self._log.read_text()
            time.sleep(0.05)
        return self

    def _is_ready(self):
        import httpx

        try:
            url = f"{self.endpoint}/minio/health/cluster"
            return httpx.get(url, verify=False, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


def _minio():
    return shutil.which("minio") or shutil.which("minio", path=_TOOLS)


@pytest.fixture
def new_minio(tmp_path_factory):
    """Makes a MinIO of the test's own, not yet started."""
    if not _minio():
        _lacking(_NO_MINIO)
    with ExitStack() as stack:

        def make():
            server = Minio(tmp_path_factory.mktemp("minio"))
            stack.callback(server.kill)
            return server

        yield make


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory, pytestconfig):
    with ExitStack() as stack:
        if _minio():
            server = Minio(tmp_path_factory.mktemp("minio"))
            stack.callback(server.kill)
            yield server.start().endpoint
        elif os.environ.get("CI") == "true":
            pytest.fail(_NO_MINIO)
        else:
            from moto.server import ThreadedMotoServer

            pytestconfig.stash[_USED_MOTO] = True
            server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
            server.start()
            stack.callback(server.stop)
            yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The s3:// URI of a new, empty bucket on a server on loopback."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    name = f"test-{uuid.uuid4().hex}"
    boto3.client("s3", endpoint_url=s3_endpoint).create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    """An empty folder's URI, once on disk and once on S3."""
    root = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return f"{root}/store"


@pytest.fixture(scope="session")
def phantom_dataset(tmp_path_factory):
    """The URI of a dataset of 60 small phantoms. Tests must not change it."""
    from repsnet.data.ingest import ingest
    from repsnet.data.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("phantoms")
    table = write_phantoms(folder / "source", 60, size=64)
    ingest(str(table), str(folder / "dataset"))
    return str(folder / "dataset")


@pytest.fixture(scope="session")
def debug_run(phantom_dataset, tmp_path_factory):
    """The URI of a `debug` run on those phantoms. Tests that change it work on a copy."""
    from repsnet.settings.load import load_settings
    from repsnet.training.run import train_local

    run = str(tmp_path_factory.mktemp("debug") / "run")
    train_local(load_settings("debug", [f"data={phantom_dataset}", f"output={run}"]))
    return run


@pytest.fixture(scope="session")
def vlm_run(phantom_dataset, tmp_path_factory):
    """The URI of a `vlm-debug` run on those phantoms. Tests that change it work on a copy."""
    import repsnet

    run = tmp_path_factory.mktemp("vlm") / "run"
    return repsnet.train("vlm-debug", phantom_dataset, run, ["train.epochs=1"], local=True).run


@pytest.fixture(scope="session")
def composer_run(tmp_path_factory):
    """A `debug` run that plans the chest findings, and composes its text. It finds some of them."""
    from repsnet.data.ingest import ingest
    from repsnet.data.phantoms import write_phantoms
    from repsnet.settings.load import load_settings
    from repsnet.training.run import train_local

    folder = tmp_path_factory.mktemp("composer")
    table = write_phantoms(folder / "source", 140, size=64)
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([header, *(row for row in rows if ",open," in row)]))
    ingest(str(table), str(folder / "dataset"))
    overrides = [f"data={folder / 'dataset'}", f"output={folder / 'run'}", "train.epochs=1"]
    planned = ["model.findings.derive=true", "model.writer=composer", "train.select=bleu_4"]
    return train_local(load_settings("debug", overrides + planned)).run


@pytest.fixture(scope="session")
def context_run(tmp_path_factory):
    """A blind `debug` run, on phantoms whose context "pain left" or "pain right" gives the side."""
    import csv

    from repsnet.data.ingest import ingest
    from repsnet.data.phantoms import write_phantoms
    from repsnet.settings.load import load_settings
    from repsnet.training.run import train_local

    folder = tmp_path_factory.mktemp("context")
    table = write_phantoms(folder / "source", 40, size=64, reports=False)
    with table.open(newline="") as file:
        rows = [row | {"context": f"pain {row['metadata.side']}"} for row in csv.DictReader(file)]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    ingest(str(table), str(folder / "dataset"))
    overrides = [f"data={folder / 'dataset'}", f"output={folder / 'run'}", "model.blind=true"]
    schedule = ["train.epochs=10", "train.batch_size=4", "train.learning_rate=0.01"]
    return train_local(load_settings("debug", overrides + schedule)).run


@pytest.fixture(scope="session")
def ray_cluster(s3_endpoint):
    """One embedded Ray for the whole test run; `ray_session` joins it. Its workers see `bucket`."""
    from repsnet.orchestration.cluster import ray_session
    from repsnet.orchestration.processes import environment

    with ExitStack() as stack:
        with environment({"AWS_ENDPOINT_URL": s3_endpoint}):
            stack.enter_context(ray_session())
        yield


@pytest.fixture(scope="module")
def on_two_workers(ray_cluster, tmp_path_factory):
    """Runs a function of a `DistContext` on two workers, each a process, and gives both results."""
    import ray
    import torch

    from repsnet.distributed import DistContext

    rendezvous = (tmp_path_factory.mktemp("workers") / "rendezvous").as_uri()

    @ray.remote(num_cpus=0)
    class Worker:
        def __init__(self, rank):
            torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)

        def run(self, task):
            return task(DistContext.current(torch.device("cpu")))

    workers = [Worker.remote(rank) for rank in range(2)]
    yield lambda task: ray.get([worker.run.remote(task) for worker in workers], timeout=300)
    for worker in workers:
        ray.kill(worker)


@pytest.fixture
def debug_settings(phantom_dataset, tmp_path):
    """Makes `debug` settings for the phantoms, with overrides and an output of the test's own."""
    from repsnet.settings.load import load_settings

    def make(*overrides, output="run"):
        paths = [f"data={phantom_dataset}", f"output={tmp_path / output}"]
        return load_settings("debug", [*paths, *overrides])

    return make


@pytest.fixture
def components(debug_settings):
    """Makes an untrained `debug` model with its data, in this process."""
    import torch

    from repsnet.data.dataset import Dataset
    from repsnet.distributed import DistContext
    from repsnet.training.recipe import build_components

    def make(*overrides):
        settings = debug_settings("model.findings.probe=false", *overrides)
        return build_components(
            settings, Dataset(settings.data), ["train"], DistContext(torch.device("cpu"))
        )

    return make


@pytest.fixture(scope="session")
def nearly():
    """Batches and threads add up in another order, and replies round to four places."""

    def loosened(tree):
        if isinstance(tree, dict):
            return {key: loosened(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return list(map(loosened, tree))
        return pytest.approx(tree, abs=2e-4) if isinstance(tree, float) else tree

    return loosened
