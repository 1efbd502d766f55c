"""A worklist's settings, from the command to a Serve application."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

import repsnet
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.orchestration.cluster import ray_session
from repsnet.serving.application import ServeConfig, build
from repsnet.serving.auth import KEY_VARIABLE
from repsnet.serving.worklist.config import SECRET_VARIABLE, WorklistConfig, client_secret

from ..clinical.postgres import started_postgres

KEY = "a-key-for-the-tests"
PROVIDER = "https://provider.invalid"
SERVICE = Path(__file__).parents[2] / "k8s" / "base" / "ray-service.yaml"


@pytest.mark.parametrize(
    ("settings", "host", "key", "named"),
    [
        ({}, "0.0.0.0", KEY, "--provider"),
        ({}, "127.0.0.1", KEY, "--provider"),  # a key means that a proxy may let others in
        ({"public_url": "https://proxy.invalid"}, "127.0.0.1", "", "--provider"),
        ({"provider": PROVIDER}, "0.0.0.0", KEY, "--public-url"),
        ({"provider": "http://provider.invalid"}, "127.0.0.1", "", "--provider must be an https"),
        ({"provider": PROVIDER, "public_url": "http://a.invalid"}, "::1", "", "--public-url must"),
        ({"database": "postgresql://me:SECRET@db.invalid/w"}, "127.0.0.1", "", "PGPASSWORD"),
        ({"database": "postgresql://me:SEC/RET@db.invalid/w"}, "127.0.0.1", "", "PGPASSWORD"),
        ({"database": "postgresql://db.invalid/w?password=SECRET"}, "127.0.0.1", "", "PGPASSWORD"),
        ({"pacs": "http://me:SECRET@pacs.invalid"}, "127.0.0.1", "", "REPSNET_PACS_PASSWORD"),
        ({"ris": "ris.invalid"}, "127.0.0.1", "", "--ris"),
        ({"retention_days": 0}, "127.0.0.1", "", "--retention-days"),
    ],
)
def test_unsafe_settings_are_refused(monkeypatch, debug_run, tmp_path, settings, host, key, named):
    monkeypatch.setenv(KEY_VARIABLE, key)
    config = WorklistConfig(**{"database": str(tmp_path / "worklist.db")} | settings)
    # The port does not exist, so that nothing would listen even if they were not.
    with (
        pytest.raises(repsnet.RepsNetError, match=named) as refused,
        repsnet.serve(debug_run, -1, host=host, worklist=config),
    ):
        pass
    assert "SEC" not in str(refused.value)


def test_a_provider_needs_its_secret(monkeypatch, debug_run, tmp_path):
    monkeypatch.delenv(SECRET_VARIABLE, raising=False)
    config = WorklistConfig(database=str(tmp_path / "worklist.db"), provider=PROVIDER)
    with (
        pytest.raises(repsnet.RepsNetError, match=SECRET_VARIABLE),
        repsnet.serve(debug_run, 0, worklist=config),
    ):
        pass


@pytest.mark.parametrize(
    ("database", "named"), [("worklist.db", "SQLite"), ("postgresql://db.invalid/w", "--provider")]
)
def test_a_serve_config_needs_postgresql_and_a_provider(debug_run, database, named):
    with pytest.raises(repsnet.RepsNetError, match=named):
        build(ServeConfig(model=str(debug_run), worklist={"database": database}))


@pytest.mark.long
def test_two_ingress_replicas_share_sessions(debug_run, provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = WorklistConfig(database="worklist.db", provider=provider)
    with (
        repsnet.serve(debug_run, 0, replicas=1, ingress_replicas=2, worklist=config) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=120) as http,
    ):
        from ray import serve

        ingress = serve.status().applications["repsnet"].deployments["ingress"]
        assert ingress.replica_states == {"RUNNING": 2}
        form = http.get("/", follow_redirects=True).url
        assert "Worklist" in http.post(form, data={"sub": "ana"}, follow_redirects=True).text
        kept = dict(http.cookies)
        assert {http.get("/v1/account").status_code for _ in range(20)} == {200}
        http.post("/sign-out")
        http.cookies = kept
        assert {http.get("/v1/account").status_code for _ in range(20)} == {401}
    assert (tmp_path / "worklist.db").stat().st_size


def services_config(port, **arguments):
    """The RayService's Serve config, on loopback and with one replica of the model."""
    config = yaml.safe_load(next(yaml.safe_load_all(SERVICE.read_text()))["spec"]["serveConfigV2"])
    config["http_options"] = {"host": "127.0.0.1", "port": port}
    [application] = config["applications"]
    application["args"] = arguments
    application["deployments"][1]["autoscaling_config"] = {"min_replicas": 1, "max_replicas": 1}
    # In place of the nodes' environment, since another test may have started Ray.
    application["runtime_env"] = {"env_vars": {KEY_VARIABLE: KEY, SECRET_VARIABLE: client_secret()}}
    return yaml.safe_dump(config)


@pytest.mark.long
def test_a_serve_config_drafts_a_posted_study_for_a_reader(debug_run, provider, tmp_path):
    import ray
    from ray import serve

    def until(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.5)

    def is_running():
        application = serve.status().applications["repsnet"]
        assert application.status != "DEPLOY_FAILED", application
        return application.status == "RUNNING"

    def entries():
        return http.post("/v1/worklist", json={}).raise_for_status().json()["page"]["items"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    [study] = write_dicom_phantoms(tmp_path / "scanner", 1, size=64)
    images = [("image", (file.name, file.read_bytes())) for file in study.files]
    with ExitStack() as stack:
        database = stack.enter_context(started_postgres()).url
        worklist = {"database": database, "provider": provider, "public_url": url}
        config = tmp_path / "serve.yaml"
        config.write_text(services_config(port, model=str(debug_run), worklist=worklist))
        stack.enter_context(ray_session())
        stack.callback(serve.shutdown)
        command = [Path(sys.executable).with_name("serve"), "run", config, "--non-blocking"]
        subprocess.run([*command, f"--address={ray.get_runtime_context().gcs_address}"], check=True)
        until(is_running)
        ingress = serve.status().applications["repsnet"].deployments["ingress"]
        assert ingress.replica_states == {"RUNNING": 2}

        http = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=120))
        key = {"Authorization": f"Bearer {KEY}"}
        assert http.post("/v1/studies", files=images).status_code == 401
        number = http.post("/v1/studies", files=images, headers=key).raise_for_status().json()["id"]
        assert http.post("/v1/worklist", json={}, headers=key).status_code == 403
        form = http.get("/", follow_redirects=True).url
        assert "Worklist" in http.post(form, data={"sub": "ana"}, follow_redirects=True).text
        until(lambda: entries()[0]["state"] != "arriving")
        [entry] = entries()
        assert (entry["state"], entry["tags"]["PatientID"]) == ("drafted", study.patient_id)
        assert http.get(f"/v1/studies/{number}").json()["draft"]["sections"]
