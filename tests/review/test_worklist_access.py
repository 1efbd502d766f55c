"""Who gets what from a server with a worklist."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from repsnet.clinical.schemas import User
from repsnet.clinical.worklist import Worklist
from repsnet.serving.routes import build_app
from repsnet.serving.worklist import access
from repsnet.serving.worklist.config import WorklistConfig

KEY = "a-key-for-the-tests"
URL = "http://127.0.0.1:8000"
COOKIE = "repsnet-session"
ANYBODY = "reader administrator machine nobody"
STUDY = "/v1/studies/{study}"
ALLOWED = {
    "GET /healthz": ANYBODY,
    "GET /readyz": ANYBODY,
    "GET /static/{name}": ANYBODY,
    "GET /sign-in": ANYBODY,
    "GET /signed-in": ANYBODY,
    "POST /sign-out": ANYBODY,
    "GET /": "reader administrator",
    "GET /watching": "reader administrator",
    "GET /v1/watching": "reader administrator",
    "GET /v1/account": "reader administrator",
    "POST /v1/worklist": "reader administrator",
    "GET /review": "reader",
    f"GET {STUDY}": "reader",
    f"GET {STUDY}/pictures": "reader",
    f"GET {STUDY}/slices": "reader",
    f"GET {STUDY}/deliveries": "reader",
    f"POST {STUDY}/similar": "reader",
    f"POST {STUDY}/next": "reader",
    f"POST {STUDY}/save": "reader",
    f"POST {STUDY}/preview": "reader",
    f"POST {STUDY}/sign": "reader",
    f"POST {STUDY}/amend": "reader",
    f"POST {STUDY}/dismiss": "reader",
    f"POST {STUDY}/redraft": "reader",
    f"POST {STUDY}/export": "reader",
    f"POST {STUDY}/resend": "administrator",
    "GET /admin": "administrator",
    "GET /v1/audit": "administrator",
    "GET /v1/outbox": "administrator",
    "POST /v1/erase": "administrator",
    "POST /v1/studies": "reader machine",
    "GET /v1/model": "reader machine",
    "POST /v1/rewrite": "reader machine",
    "POST /v1/check": "reader machine",
    "POST /v1/answer": "machine",
    "POST /v1/report": "machine",
    "POST /v1/stream": "machine",
    "POST /v1/similar": "machine",
    "POST /v1/pictures": "machine",
    "POST /v1/slices": "machine",
    "POST /v1/export": "machine",
    "GET /metrics": "machine",
    "GET /openapi.json": "machine",
    "HEAD /openapi.json": "machine",
}


def serving(chest, folder, key=None, url=URL, **settings):
    config = WorklistConfig(database=str(folder / "worklist.db"), **settings)
    return TestClient(build_app(chest, key, worklist=config), url, follow_redirects=False)


def post_study(client, film, poster, reader):
    """Its path, and what a reader would send to sign its draft."""
    number = client.post("/v1/studies", files={"image": film}, headers=poster).json()["id"]
    path, deadline = f"/v1/studies/{number}", time.monotonic() + 120
    while not (opened := client.get(path, headers=reader).json())["draft"]:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    opened["draft"]["sections"][-1]["confirmed"] = True
    return path, {"version": 0, "revision": opened["revision"], "report": opened["draft"]}


@pytest.fixture(scope="module")
def site(chest, film, provider, tmp_path_factory):
    """A server with a provider and one study, and each kind of caller's headers."""
    folder = tmp_path_factory.mktemp("site")
    with (
        serving(chest, folder, KEY, provider=provider) as client,
        closing(Worklist(folder / "worklist.db")) as store,
    ):

        def session(*roles, hours=1):
            user = User(id="-".join(roles), name="Somebody", roles=frozenset(roles))
            token = store.sessions.start(user, datetime.now(UTC) + timedelta(hours=hours))
            return {"Cookie": f"{COOKIE}={token}"}

        callers = {
            "reader": session("reader"),
            "administrator": session("administrator"),
            "machine": {"Authorization": f"Bearer {KEY}"},
            "no role": session(),
            "signed out": session("reader", "administrator"),
            "never signed in": {},
            "made-up cookie": {"Cookie": f"{COOKIE}=reader"},
            "wrong key": {"Authorization": f"Bearer {KEY}x"},
            "expired": session("reader", "administrator", hours=0),  # last: a new one clears it
        }
        assert client.post("/sign-out", headers=callers["signed out"]).is_success
        path, signing = post_study(client, film(), callers["machine"], callers["reader"])
        yield SimpleNamespace(
            client=client, callers=callers, path=path, signing=signing, folder=folder, store=store
        )


@pytest.fixture(scope="module")
def local(chest, tmp_path_factory):
    with serving(chest, tmp_path_factory.mktemp("local")) as client:
        yield client


def every_route(app):
    routes = iter_route_contexts(app.routes)
    return {f"{method} {route.path}" for route in routes for method in route.methods}


def call(client, route, headers):
    method, path = route.format(study=1, name="base.css").split()
    query = "?revision=1" * path.endswith(("1/pictures", "1/slices"))
    return client.request(method, path + query, headers=headers)


def test_every_route_is_decided_on(site):
    assert every_route(site.client.app) == set(ALLOWED)


@pytest.mark.parametrize(
    "caller",
    [
        *("reader", "administrator", "machine", "no role", "signed out", "expired"),
        *("never signed in", "made-up cookie", "wrong key"),
    ],
)
def test_a_route_answers_only_its_roles(site, caller):
    role = caller if caller in ANYBODY.split() else "nobody"
    refusal = 401 if role == "nobody" and caller != "no role" else 403
    for route in every_route(site.client.app):
        if "/sign" in route and ALLOWED[route] == ANYBODY:  # they have tests of their own
            continue
        reply = call(site.client, route, site.callers[caller])
        if role in ALLOWED[route].split():
            found = 404 if route.endswith("/slices") else 200  # the study has no series
            assert reply.status_code == (422 if route.startswith("POST") else found), route
        elif refusal == 401 and route[4:] in access.PAGES:
            assert (reply.headers["location"][:8], reply.content) == ("sign-in?", b""), route
        else:
            assert (reply.status_code, len(reply.content) < 100) == (refusal, True), route


def test_a_route_that_nobody_decided_on_is_shut(site, monkeypatch):
    monkeypatch.delitem(access._ROLES, "/v1/account")
    assert site.client.get("/v1/account", headers=site.callers["reader"]).status_code == 403


def test_only_a_reader_signs_and_all_of_it_is_audited(site, film):
    client, callers = site.client, site.callers
    path, signing = post_study(
        client, film(StudyInstanceUID="1.2.4"), callers["machine"], callers["reader"]
    )
    for caller in callers.keys() - {"reader"}:
        for act in ("save", "sign"):
            reply = client.post(f"{path}/{act}", json=signing, headers=callers[caller])
            assert reply.status_code in (401, 403)

    def send(act, **fields):
        return client.post(f"{path}/{act}", json=fields, headers=callers["reader"])

    assert send("export", format="text").status_code == 409
    assert send("save", **signing, reader="another").status_code == 401
    assert send("save", **signing, reader="reader").json() == {"version": 1}
    assert send("sign", **signing).status_code == 409
    assert send("sign", **signing | {"version": 1}).json() == {"version": 2}
    assert "Possible cardiomegaly." in send("export", format="text").text
    study = {"study": path.rpartition("/")[2]}
    trail = client.get("/v1/audit", params=study, headers=callers["administrator"])
    lines = dict.fromkeys((it["user_id"], it["action"]) for it in reversed(trail.json()["items"]))
    actions = ("opened", "changed", "signed", "exported")
    assert list(lines) == [("api-key", "posted"), *(("reader", action) for action in actions)]
    assert "cardiomegaly" not in trail.text.lower()


@pytest.mark.parametrize(
    "sent",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "null"},
    ],
)
def test_another_site_reaches_only_the_pages(site, local, sent):
    for client, headers in ((site.client, sent | site.callers["reader"]), (local, sent)):
        for route in every_route(client.app):
            if route.startswith("POST") or "/v1/" in route:
                assert "another site" in call(client, route, headers).json()["detail"], route
        assert client.get("/", headers=headers).status_code == 200


def test_a_form_cannot_sign_even_if_its_browser_does_not_say_where_it_is_from(site):
    headers = site.callers["reader"] | {"Content-Type": "text/plain"}
    reply = site.client.post(f"{site.path}/sign", json=site.signing, headers=headers)
    assert (reply.status_code, site.store.entry(1).state) == (422, "drafted")


def test_the_local_user_has_every_role_but_only_under_this_machines_name(local):
    rebound = {"Host": "elsewhere.invalid:8000", "Sec-Fetch-Site": "same-origin"}
    for route in every_route(local.app):
        assert call(local, route, rebound).status_code == 400, route
        assert call(local, route, {}).status_code in (200, 404, 422), route


def sign_in(client, who, start="/sign-in", replica=None):
    """The reply to the provider's redirect, which may come to another `replica`."""
    at_provider = client.get(start).headers["location"]
    back = httpx.post(at_provider, data={"sub": who}, trust_env=False).headers["location"]
    if replica:
        replica.cookies = client.cookies
    return (replica or client).get(back)


@pytest.fixture
def browser(site):
    yield site.client
    site.client.cookies.clear()


def test_replicas_share_a_sign_in_and_its_end(site, browser, chest, provider):
    other = serving(chest, site.folder, provider=provider)
    start = "/" + browser.get("/review?study=1").headers["location"]
    reply = sign_in(browser, "ana", start, replica=other)
    assert reply.headers["location"] == "./review?study=1"
    assert "HttpOnly" in reply.headers["set-cookie"]
    kept = {"Cookie": f"{COOKIE}={reply.cookies[COOKIE]}"}
    user = browser.get("/v1/account", headers=kept).json()["user"]
    assert user == {"id": "ana", "name": "Ana Reader", "roles": ["reader"]}
    other.post("/sign-out")
    assert browser.get("/v1/account", headers=kept).status_code == 401


def test_a_session_ends_after_its_hours(chest, provider, tmp_path, monkeypatch):
    client = serving(chest, tmp_path, provider=provider, session_hours=2)
    sign_in(client, "ben")
    for hours, status in ((1.9, 200), (2.1, 401)):
        later = datetime.now(UTC) + timedelta(hours=hours)
        monkeypatch.setattr("repsnet.clinical.database.Database.now", lambda _, now=later: now)
        assert client.get("/v1/account").status_code == status


def test_without_a_role_there_is_no_session_and_the_last_one_ends(browser):
    sign_in(browser, "ana")
    reply = sign_in(browser, "pat")
    assert reply.status_code == 403 and "&lt;b&gt;Pat&lt;/b&gt; is neither" in reply.text
    assert browser.get("/v1/account").status_code == 401


def test_a_sign_in_counts_only_in_the_browser_that_began_it(browser):
    at_provider = browser.get("/sign-in").headers["location"]
    assert "prompt=login" in at_provider and "code_challenge_method=S256" in at_provider
    back = httpx.post(at_provider, data={"sub": "ana"}, trust_env=False).headers["location"]
    browser.cookies.clear()
    assert browser.get(back).status_code == browser.get("/v1/account").status_code == 401


def test_a_sign_in_leads_to_no_other_site(browser):
    assert sign_in(browser, "ana", "/sign-in?page=//elsewhere.invalid").headers["location"] == "./"


@pytest.mark.parametrize("claim", ["realm_access.roles", "https://a.invalid/r"])
def test_roles_come_from_the_named_claim_and_https_guards_the_cookie(
    chest, provider, tmp_path, claim
):
    url, roles = "https://127.0.0.1", {"roles_claim": claim, "reader_role": "radiologist"}
    client = serving(chest, tmp_path, url=url, provider=provider, public_url=url, **roles)
    cookie = sign_in(client, "kim").headers["set-cookie"]
    assert cookie.startswith(f"__Host-{COOKIE}=") and "Secure" in cookie
    assert client.get("/v1/account").json()["user"]["roles"] == ["reader"]


def test_a_wrong_provider_is_explained(chest, provider, tmp_path):
    reply = serving(chest, tmp_path, provider=f"{provider}/no-realm").get("/sign-in")
    assert reply.status_code == 502 and "provider" in reply.text
