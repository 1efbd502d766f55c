import pytest
from fastapi.testclient import TestClient

import repsnet
from repsnet.serving.auth import KEY_VARIABLE, required_key
from repsnet.serving.routes import build_app

KEY = "a-key-for-the-tests"


@pytest.fixture(scope="module")
def keyed(predictor):
    return TestClient(build_app(predictor, KEY), base_url="http://model.invalid")


@pytest.fixture(scope="module")
def local(predictor):
    return TestClient(build_app(predictor), base_url="http://127.0.0.1:8000")


@pytest.mark.parametrize(
    "header", [b"", KEY.encode(), b"Bearer ", f"Bearer {KEY}x".encode(), b"Bearer \xe9"]
)
def test_without_the_key_only_the_probes_and_the_page_answer(keyed, header):
    headers = {"Authorization": header}
    paths = keyed.app.openapi()["paths"]
    assert {"/v1/answer", "/v1/export", "/metrics"} < set(paths)
    for path, methods in (paths | {"/": ["get"], "/openapi.json": ["get"]}).items():
        expected = 200 if path in ("/", "/healthz", "/readyz") else 401
        for method in methods:
            assert keyed.request(method, path, headers=headers).status_code == expected


def test_the_key_opens_the_routes_under_any_host_name(keyed, uploads, pictures):
    keyed.post("/v1/answer")
    headers = {"Authorization": f"bearer {KEY}"}
    assert keyed.post("/v1/answer", headers=headers, files=uploads(pictures[:1])).is_success
    assert 'route="/v1/answer",status="401"' in keyed.get("/metrics", headers=headers).text


@pytest.mark.parametrize("key", ["", "short", "long enough, but with spaces", "é" * 20])
def test_another_address_than_loopback_needs_a_strong_key(monkeypatch, debug_run, key):
    monkeypatch.setenv(KEY_VARIABLE, key)
    # The port does not exist, so that nothing would listen even if the key were not asked for.
    with (
        pytest.raises(repsnet.RepsNetError, match=KEY_VARIABLE),
        repsnet.serve(debug_run, port=-1, host="0.0.0.0"),
    ):
        pass


def test_a_key_made_from_a_file_loses_its_newline(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\n")
    assert required_key() == KEY


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("elsewhere.invalid", 400),
        ("localhost.invalid:8000", 400),
        ("127.0.0.1.invalid", 400),
        ("", 400),
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
    ],
)
def test_without_a_key_the_host_must_be_this_machine(local, host, status):
    assert local.get("/v1/model", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("route", ["/v1/answer", "/v1/export"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),  # another port of this machine
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 422),
        ({"Origin": "https://proxy.invalid", "Sec-Fetch-Site": "same-origin"}, 422),
    ],
)
def test_a_page_of_another_site_may_not_post(local, route, headers, status):
    assert local.post(route, headers=headers).status_code == status
