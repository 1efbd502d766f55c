"""The worklist's pages, from signing in at a provider to a signed report."""

import json
import re
import socket
import threading
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect

from repsnet.clinical.worklist import Worklist
from repsnet.serving.routes import build_app
from repsnet.serving.worklist.config import WorklistConfig

from ...clinical.desk import ANN
from ...clinical.waiting import until

pytestmark = pytest.mark.slow

KEY = "a-key-for-the-tests"
MARKUP = '"><img src=x onerror=alert(1)><b>bold'
MINE = "A skin fold crosses the apex."


class Department:
    """A server with an empty worklist and a RIS that never answers."""

    def __init__(self, stack, chest, film, folder, provider):
        self.effusions, self.model_calls, self._film = [], 0, film

        def answer_all(queries):
            [reply] = chest.answer_all(queries)
            self.model_calls += 1
            for answer in reply.answers:
                if answer.finding and answer.finding.name == "Pleural Effusion" and self.effusions:
                    answer.finding.probability = self.effusions.pop(0)
            reply.compared = bool(queries[0].earlier)
            return [reply]

        model = SimpleNamespace(**vars(chest) | {"answer_all": answer_all})
        task = chest.card.task.model_copy(update={"uses_earlier": True})
        model.card = SimpleNamespace(**vars(chest.card) | {"task": task})
        model.answer_in_steps = lambda query, _: answer_all([query])
        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        config = WorklistConfig(
            database=str(folder / "worklist.db"),
            provider=provider,
            ris=f"127.0.0.1:{deaf.getsockname()[1]}",
        )
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        app = build_app(model, provider and KEY, worklist=config)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(setattr, server, "should_exit", True)
        self.store = stack.enter_context(closing(Worklist(config.database)))
        headers = {"Authorization": f"Bearer {KEY}"}
        client = httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60)
        self._machine = stack.enter_context(client)

    def post(self, number=1, image=1, **tags):
        """Returns once it is drafted. The same `number` with another `image` is a late image."""
        own = {"StudyInstanceUID": f"1.2.{number}", "PatientID": f"P{number}", "Modality": "CR"}
        file = self._film(image, **own | {"PatientName": f"Patient^No{number}"} | tags)
        self.post_file(file, image)

    def post_file(self, file, pictures=0):
        study = self._machine.post("v1/studies", files={"image": file}).json()["id"]
        deadline = time.monotonic() + 120
        while not (images := self.store.images(study).images).digest or images.pictures < pictures:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return study

    def signed(self):
        return [study.report for study in self.store.signed_studies()]


@pytest.fixture
def new_department(chest, film, tmp_path):
    with ExitStack() as stack:
        yield lambda provider=None: Department(stack, chest, film, tmp_path, provider)


@pytest.fixture
def department(new_department, provider):
    return new_department(provider)


@pytest.fixture
def visit(window, department):
    """Signs somebody in, in a browser of their own. A script error fails the test."""
    faults = []
    with ExitStack() as stack:

        def signed_in(who, path=""):
            context = stack.enter_context(window.browser.new_context())
            # The provider's page names a style sheet on the internet.
            context.route("https://**", lambda route: route.fulfill(body=""))
            context.on("weberror", lambda error: faults.append(str(error.error)))
            context.on("console", lambda line: line.type == "error" and faults.append(line.text))
            page = context.new_page()
            page.goto(department.url + path)
            press(page, who)
            return page

        yield signed_in
    assert not [fault for fault in faults if "Failed to load resource" not in fault]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def write(page, text):
    press(page, "Edit: Findings")
    page.get_by_role("textbox", name="Findings").fill(text)


def saved(page):
    expect(page.locator("#saved")).to_have_text("Saved")


def test_a_reader_signs_in_changes_a_finding_signs_and_moves_on(department, visit):
    department.post(1, PatientName=MARKUP, StudyDescription=MARKUP)
    department.post(2)
    page = visit("ana")
    expect(page.locator("#studies tr").first).to_contain_text(MARKUP)
    expect(page.locator("#studies .badge")).to_have_text(["Cardiomegaly 31%"] * 2)
    assert not page.locator("img[src=x]").count()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#study-title")).to_have_text(MARKUP)
    press(page, "Absent: Cardiomegaly")
    expect(page.locator("#texts .prose")).not_to_contain_text("Possible cardiomegaly")
    press(page, "Confirm: The lungs are clear.")
    saved(page)
    text = page.locator("#texts .prose").text_content()
    page.reload()
    expect(page.locator("#texts .prose")).to_have_text(text)
    expect(page.get_by_label("Absent: Cardiomegaly")).to_have_attribute("aria-pressed", "true")

    page.keyboard.press("Alt+s")
    expect(page.locator("#pending span")).to_have_text(["The trachea is midline."])
    expect(page.locator("#sign-next")).to_be_disabled()
    press(page, "Remove: The trachea is midline.")
    expect(page.locator("#sign-next")).to_be_focused()
    previewed = page.locator("#sign-report p").all_text_contents()
    page.keyboard.press("Enter")
    expect(page.locator("#study-title")).to_have_text("Patient, No2")
    expect(page.locator("#texts .prose")).to_contain_text("Possible cardiomegaly")
    [report] = department.signed()
    assert report.signature.signer == "Ana Reader"
    assert report.text == text.replace(" The trachea is midline.", "")
    assert [(it.name, it.status) for it in report.findings] == [("Cardiomegaly", "absent")]
    assert previewed == [report.text, "Cardiomegaly: absent"]
    assert department.model_calls == 2

    page.goto(f"{department.url}review?study=1")
    expect(page.locator("#signed")).to_contain_text("Not yet sent to the RIS")
    page.get_by_role("textbox", name="Addendum").fill(MARKUP)
    press(page, "Sign the addendum")
    page.locator("#ask-yes").click()
    expect(page.locator("#signed .prose")).to_have_text([report.text, MARKUP])
    with page.expect_download() as started:
        press(page, "Export")
    assert MARKUP in started.value.path().read_text()
    assert not page.locator("img[src=x]").count()
    page.get_by_role("link", name="Worklist").click()
    expect(page.locator("#notes")).to_contain_text("2 deliveries are still unsent")

    press(page, "Sign out")
    expect(page.get_by_text("Authorize Client")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("Authorize Client")).to_be_visible()


def test_of_two_readers_neither_overwrites_the_other_or_loses_text(department, visit):
    department.post()
    ana, ben = visit("ana", "review?study=1"), visit("ben", "review?study=1")
    expect(ben.locator("#texts .prose")).to_be_visible()
    write(ana, MINE)
    saved(ana)
    write(ben, "The apex is clear.")
    expect(ben.locator("#conflict")).to_contain_text("Ana Reader has changed this study")
    ben.keyboard.type(" Both are.")
    press(ben, "Open it again")
    expect(ben.locator("#texts .prose")).to_have_text(MINE)
    expect(ben.locator("#kept-text")).to_have_value("Findings: The apex is clear. Both are.")
    ben.keyboard.press("Alt+n")
    expect(ben.get_by_role("dialog")).to_contain_text("not saved")


def test_typing_outlasts_a_lost_reply_an_outage_and_the_end_of_the_session(department, visit):
    department.post()
    page = visit("ana", "review?study=1")
    page.route("**/save", lambda route: route.abort())
    page.route("**/save", lambda route: (route.fetch(), route.abort()), times=1)
    write(page, "A skin fold")
    expect(page.locator("#conflict")).to_contain_text("goes on trying")
    page.keyboard.type(" crosses the apex.")
    page.context.request.post(f"{department.url}sign-out")
    page.unroute("**/save")
    with page.context.expect_page() as opened:
        page.locator("#conflict").get_by_role("link", name="Sign in").click()
    press(opened.value, "ana")
    saved(page)
    page.reload()
    expect(page.locator("#texts .prose")).to_have_text(MINE)


@pytest.mark.long
def test_a_late_image_must_be_seen_before_signing(department, visit):
    department.post()
    page = visit("ana", "review?study=1")
    write(page, f"Possible cardiomegaly. {MINE}")
    saved(page)
    department.post(image=2)
    page.keyboard.press("Alt+s")
    page.locator("#sign-stay").click()
    expect(page.locator("#conflict")).to_contain_text("changed since you opened it")
    press(page, "Open it again")
    expect(page.locator("#notes")).to_contain_text("changed since this report was begun")
    expect(page.locator(".thumb")).to_have_count(2)
    page.keyboard.press("Alt+s")
    page.locator("#sign-stay").click()
    expect(page.locator("#signed")).to_contain_text(MINE)
    assert len(department.signed()[0].images) == 2


def test_the_list_is_searched_and_sorted_and_a_study_without_a_draft_is_signed(department, visit):
    department.effusions = [0.01, 0.15, 0.08]
    department.post(1, Modality="MG")
    for number in (2, 3, 4):
        department.post(number)
    page = visit("ana")
    names = page.locator("#studies a")
    expect(names).to_contain_text(["No1", "No2", "No3", "No4"])
    page.get_by_label("Sort by").select_option("Pleural Effusion")
    expect(names).to_contain_text(["No3", "No4", "No2", "No1"])
    names.nth(1).click()
    expect(page.locator("#study-title")).to_contain_text("No4")
    page.keyboard.press("Alt+n")
    expect(page.locator("#study-title")).to_contain_text("No2")
    page.get_by_role("link", name="Worklist").click()
    page.get_by_label("Search").fill("patient no3")
    expect(names).to_have_text(["Patient, No3"])
    page.get_by_label("Search").fill("")
    page.get_by_label("Show").select_option(label="Without a draft")
    expect(page.locator("#studies tr")).to_have_text([re.compile("No1.*The model is for")])
    names.click()
    page.get_by_role("textbox", name="Findings").fill(MINE)
    page.keyboard.press("Alt+s")
    page.locator("#sign-next").click()
    expect(page.locator("#none")).to_have_text("No study matches.")
    assert [(it.text, it.model) for it in department.signed()] == [(MINE, None)]


@pytest.mark.long
def test_an_administrator_sees_the_outbox_and_the_trail_and_removes_a_patient(department, visit):
    department.post()
    reader = visit("ana", "review?study=1")
    write(reader, MINE)
    reader.keyboard.press("Alt+s")
    reader.locator("#sign-stay").click()
    expect(reader.locator("#signed")).to_contain_text(MINE)
    page = visit("ida", "admin")
    expect(page.locator("#outbox tr")).to_contain_text(["RIS"])
    expect(page.locator("#audit")).to_contain_text(re.compile(r"Ana Reader\s*signed\s*no\. 1"))
    page.get_by_label("Patient ID").fill("P1")
    press(page, "Remove…")
    press(page, "Remove for good")
    expect(page.locator("#erased")).to_contain_text("Removed 1 study and 1 signed report.")
    expect(page.locator("#outbox-none")).to_be_visible()
    assert not department.signed()


@pytest.mark.long
def test_a_rewrite_that_succeeds_late_does_not_change_what_is_signed(department, visit):
    department.post()
    page = visit("ana", "review?study=1")
    press(page, "Confirm all: Findings")
    page.route("**/rewrite", lambda route: route.abort())
    press(page, "Absent: Cardiomegaly")
    page.keyboard.press("Alt+s")
    expect(page.locator("#sign-warnings")).to_contain_text("has not followed your answers")
    previewed = page.locator("#sign-report .prose").text_content()
    page.unroute("**/rewrite")
    page.locator("#sign-stay").click()
    expect(page.locator("#signed .prose")).to_have_text(previewed)


def test_a_form_of_another_site_cannot_sign_for_the_local_user(new_department, page, draft):
    department = new_department()
    department.post()
    draft["sections"][-1]["confirmed"] = True
    signing = json.dumps({"version": 0, "revision": 1, "report": draft})
    route = f"{department.url}v1/studies/1/sign"
    page.goto(department.url.replace("127.0.0.1", "localhost") + "healthz")
    page.set_content(f'<form method=post enctype=text/plain action="{route}"><input><button>Go')
    page.locator("input").evaluate("(field, name) => { field.name = name }", signing)
    press(page, "Go")
    expect(page.get_by_text("another site")).to_be_visible()
    assert not department.signed()
    page.request.post(route, data=signing, headers={"Content-Type": "application/json"})
    assert department.signed()


@pytest.mark.long
def test_a_reader_adds_a_study_and_turns_the_pages(department, visit, film):
    for number in range(1, 51):
        department.post(number)
    page = visit("ana")
    press(page, "Add a study")
    file = {"name": "film.dcm", "mimeType": "", "buffer": film(StudyInstanceUID="1.3")}
    page.locator("[type=file]").set_input_files(file)
    press(page, "Add")
    press(page, "Next")
    expect(page.locator("#studies a")).to_have_text(["Müller, Zoë"])
    press(page, "Previous")
    expect(page.locator("#studies a")).to_have_count(50)
    page.locator("#studies a").first.click()
    press(page, "Dismiss")
    page.locator("#ask-yes").click()
    expect(page.locator("#study-title")).to_contain_text("No2")
    assert department.store.entry(1).state == "dismissed"


def test_a_listed_volume_scrolls_beside_its_earlier_one_which_the_next_study_lacks(
    new_department, page, scan
):
    department = new_department()
    before = {"StudyInstanceUID": "1.2.2", "StudyDate": "20230502"}
    department.post_file(scan(20, Modality="CR", **before)["buffer"])  # which the model drafts
    study = department.post_file(scan(70, Modality="CR")["buffer"])
    department.post(9)
    page.goto(f"{department.url}review?study={study}")
    expect(page.locator("#earlier-label")).to_contain_text("Earlier study 2023-05-02")
    for name, pane, last in [("current", "#picture", 70), ("earlier", "#earlier-picture", 20)]:
        page.get_by_label(f"Scroll the {name} study").press("End")
        drawn = re.compile(f"slice {last} of {last}")
        expect(page.locator(pane)).to_have_attribute("aria-label", drawn)
    page.keyboard.press("Alt+n")
    expect(page).not_to_have_url(re.compile(f"={study}$"))
    expect(page.locator("#earlier-pane")).to_be_hidden()
    assert page.locator("#earlier-picture").evaluate("canvas => canvas.width") == 0


def test_a_named_change_is_shown_for_signing_and_goes_with_its_earlier_study(new_department, page):
    department, change = new_department(), page.get_by_label("Change: Cardiomegaly")
    hers = {"PatientID": "HERS", "PatientName": "Her^Name"}
    department.post(1, **hers, StudyDate="20200101")
    department.post(2, **hers)
    page.goto(f"{department.url}review?study=2")
    change.select_option("worse")
    saved(page)
    page.locator("#sign").click()
    expect(page.locator("#sign-report")).to_contain_text("Cardiomegaly: possible, worse")
    department.post(3, **hers, StudyDate="20230101")
    department.store.intake.redraft(2, ANN)
    until(lambda: department.store.earlier(2).uid == "1.2.3")
    page.reload()
    expect(page.locator("#earlier-date")).to_have_text("2023-01-01")
    expect(change).to_have_value("not compared")
    expect(page.locator("#texts .prose")).not_to_contain_text("worse")
