"""A worklist's settings, from the command to a Serve application."""

import httpx
import pytest

import repsnet
from repsnet.serving.application import ServeConfig, build
from repsnet.serving.auth import KEY_VARIABLE
from repsnet.serving.worklist.config import SECRET_VARIABLE, WorklistConfig

KEY = "a-key-for-the-tests"
PROVIDER = "https://provider.invalid"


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
