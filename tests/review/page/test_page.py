"""The page from upload to export, with a `debug` model."""

import io
import json
import time
import zipfile

import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect

import repsnet
from repsnet.inference.replies import Alternative, Heatmap, Sentence, Word

pytestmark = pytest.mark.slow

MARKUP = '"><img src=x onerror=alert(1)><b>bold'
KEY = "the-key-of-these-tests"


@pytest.fixture(scope="module")
def predictor(debug_run):
    from repsnet.inference.predictor import Predictor

    return Predictor.load(debug_run)


def test_from_upload_to_export_markup_stays_text(page, handler, predictor, film):
    handler.visit(predictor)
    names = [f"{MARKUP}{number}.dcm" for number in (1, 2)]
    handler.upload(
        *(
            handler.png(name) | {"buffer": film(n, PatientName=MARKUP)}
            for n, name in enumerate(names)
        )
    )
    handler.drafted()
    expect(page.locator(".section")).to_have_count(len(predictor.card.task.fields))
    expect(page.locator("#identity b")).to_contain_text(MARKUP)
    expect(page.locator("#identity span")).to_contain_text("<img src=x onerror=alert(1)><b>bold1")
    expect(page.locator("#warnings")).to_contain_text("synthetic phantoms")
    expect(page.locator("#cases li").first).to_be_visible()
    expect(page.get_by_text("A draft for a person to review")).to_be_visible()
    page.locator(".passage").first.click()
    expect(page.locator("#caption q")).to_be_visible()

    page.get_by_label("Follow-up question").fill(f"{MARKUP}?")
    page.get_by_role("button", name="Ask").click()
    page.get_by_label(f"In the report: {MARKUP}?").check()
    expect(page.locator("#asked h3")).to_have_text(f"{MARKUP}?")
    page.get_by_role("button", name="Edit: Findings").click()
    page.get_by_role("textbox", name="Findings").fill(f"{MARKUP} Läsion.")
    page.get_by_role("button", name="Done: Findings").click()
    expect(page.locator("#sections .prose")).to_have_text(f"{MARKUP} Läsion.")
    assert not page.locator("img[src=x], .section b, #identity b b, #identity span b").count()

    expect(page.locator("#saved")).to_have_text("Changes not yet exported")
    text = handler.download("Text").decode()
    assert all(part in text for part in (f"{MARKUP} Läsion.", f"{MARKUP}?", predictor.fingerprint))
    expect(page.locator("#saved")).to_contain_text("Exported report-")
    page.get_by_label("In the report").uncheck()
    assert json.loads(handler.download("JSON"))["sections"][-1]["text"] == f"{MARKUP} Läsion."
    assert json.loads(handler.download("FHIR R4"))["status"] == "preliminary"
    assert pydicom.dcmread(io.BytesIO(handler.download("DICOM SR"))).StudyInstanceUID == "1.2.3"
    assert len(zipfile.ZipFile(io.BytesIO(handler.download("Training rows"))).namelist()) == 4


def with_known_evidence(reply):
    def corner(image, row, column):
        rows = np.zeros((4, 4))
        rows[row, column] = 1
        return [Heatmap(image=image, rows=rows.tolist())]

    sure, unsure, *_, prose = reply.answers
    sure.abstained, sure.heatmaps = False, corner(0, 3, 3)
    unsure.abstained, unsure.answer = True, "left"
    unsure.alternatives = [Alternative(answer="right", confidence=0.3)]
    prose.answer = f"🫁 Faint nodule. {MARKUP}."
    prose.words = [Word(start=2, end=7, confidence=0.2), Word(start=8, end=14, confidence=0.9)]
    prose.sentences = [
        Sentence(start=0, end=15, heatmaps=corner(1, 0, 3)),
        Sentence(start=16, end=len(prose.answer), heatmaps=corner(0, 3, 0)),
    ]
    prose.evidence[0].answer = MARKUP
    reply.warnings, reply.degraded = [MARKUP], True


def test_evidence_is_shown_where_it_belongs_in_a_narrow_window(page, handler, predictor):
    page.set_viewport_size({"width": 360, "height": 740})
    handler.visit(predictor).reword = with_known_evidence
    handler.upload(handler.png("a" * 200, grey=90), handler.png(grey=30))
    handler.drafted()
    expect(page.locator("#warnings li")).to_contain_text([MARKUP, "A part of the index did not"])
    expect(page.locator(".prose mark")).to_have_text(["Faint"])
    expect(page.locator("#answers .section").nth(1)).to_contain_text("Not answered")
    expect(page.locator("option[value=sr]")).to_be_disabled()

    def corners():
        places = [(0.12, 0.12), (0.88, 0.12), (0.12, 0.88), (0.88, 0.88)]
        return [handler.grey(*place) for place in places]

    first, second = page.locator(".prose .passage").all()
    first.click()
    assert corners() == [30, "hot", 30, 30]
    expect(page.locator("#caption")).to_contain_text("top right")
    expect(page.locator("#picture")).to_be_in_viewport()
    expect(page.locator("#cases li").first).to_contain_text(MARKUP)
    second.click()
    assert corners() == [90, 90, "hot", 90]
    page.locator("#answers .passage").first.click()
    assert corners() == [90, 90, 90, "hot"]
    page.get_by_label("Heatmap", exact=True).uncheck()
    assert corners() == [90] * 4
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not page.locator("img[src=x]").count()

    page.get_by_role("button", name="Edit: Findings").click()
    page.get_by_role("textbox", name="Findings").fill(f"No 🫁 Faint nodule. {MARKUP}.")
    page.get_by_role("button", name="Done: Findings").click()
    expect(page.locator(".prose .passage")).to_have_text([f"{MARKUP}."])


def test_the_keyboard_alone_goes_from_the_key_to_an_export(page, handler, predictor):
    def tab_to(target):
        for _ in range(80):
            if target.evaluate("element => element === document.activeElement"):
                return
            keys.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    # Long before the key press: Playwright takes a moment to start catching file choosers.
    page.on("filechooser", lambda chooser: chooser.set_files([handler.png(), handler.png(grey=30)]))
    service, keys = handler.visit(predictor, key=KEY), page.keyboard
    service.reword = with_known_evidence
    for key, note in (("wrong", "needs its API key"), (KEY, "refused that key")):
        expect(page.get_by_role("dialog")).to_contain_text(note)
        keys.type(f"{key}\n")
    expect(page.locator("#model")).to_contain_text("Model")
    tab_to(page.get_by_role("button", name="Choose files"))
    keys.press("Enter")
    handler.drafted()
    expect(page.get_by_role("heading", name="Draft report")).to_be_focused()

    edit = page.locator("#answers .section").nth(1).get_by_role("button", name="Edit: ")
    tab_to(edit)
    keys.press("Enter")
    tab_to(page.get_by_role("button", name="right 30%"))
    keys.press("Space")
    expect(edit).to_be_focused()
    sentence = page.locator(".prose .passage").first
    tab_to(sentence)
    keys.press("Space")
    expect(sentence).to_have_attribute("aria-pressed", "true")
    keys.press("Escape")
    expect(sentence).to_have_attribute("aria-pressed", "false")
    tab_to(page.get_by_role("button", name="Edit: Findings"))
    keys.press("Enter")
    keys.press("Control+a")
    keys.type("Clear lungs.")
    keys.press("Escape")
    service.reword = lambda reply: None
    tab_to(page.get_by_label("Follow-up question"))
    keys.type("Which side is affected?\n")
    tab_to(page.get_by_label("In the report"))
    keys.press("Space")
    tab_to(page.get_by_label("Export format"))
    keys.press("ArrowDown")
    keys.press("Tab")
    with page.expect_download() as started:
        keys.press("Enter")
    sections = json.loads(started.value.path().read_bytes())["sections"]
    assert [it["text"] for it in sections if it["status"] == "edited"] == ["right", "Clear lungs."]
    assert sections[-1]["question"] == "Which side is affected?"


def test_edits_outlive_failures_and_a_late_reply_is_never_shown(page, handler, predictor):
    service = handler.visit(predictor)
    service.refusals = [("/v1/report", 503, ""), ("/v1/report", 500, MARKUP)]
    service.refusals.append(("/v1/export", 422, MARKUP))
    handler.upload(handler.png())
    expect(page.get_by_text("The service is busy")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_text(MARKUP)
    page.get_by_role("button", name="Try again").click()
    page.get_by_role("button", name="Edit: Findings").click()
    editor = page.get_by_role("textbox", name="Findings")
    editor.fill("Mine.")
    page.get_by_role("button", name="Export", exact=True).click()
    expect(page.get_by_role("alert")).to_have_text(MARKUP)
    handler.upload(handler.png("notes.png") | {"buffer": b"no image"})
    expect(page.get_by_role("alert")).to_contain_text("notes.png")
    handler.upload(handler.png("next.png"))
    page.get_by_role("button", name="Keep editing").click()
    page.get_by_role("button", name="Template and context").click()
    page.get_by_label("Context").fill("cough")
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as leaving:
        page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    expect(editor).to_have_value("Mine.")

    service.reword = lambda reply: reply.warnings.append("of the slow study")
    service.holding = b"of the slow study"
    handler.upload(handler.png("slow.png"))
    page.get_by_role("button", name="Discard").click()
    expect(page.locator("#drafting")).to_have_text("Drafting…")
    assert service.held.wait(30)
    service.reword = lambda reply: None
    dropped = page.evaluate_handle(
        """bytes => { const dropped = new DataTransfer();
        dropped.items.add(new File([new Uint8Array(bytes)], 'dropped.png')); return dropped }""",
        list(handler.png()["buffer"]),
    )
    page.dispatch_event("#picture", "drop", {"dataTransfer": dropped})
    handler.drafted()
    service.holding = None
    time.sleep(0.5)  # for the late reply to arrive, were it still wanted
    expect(page.locator("#identity")).to_have_text("dropped.png")
    expect(page.get_by_label("Context")).to_have_value("")
    assert "slow study" not in page.locator("#warnings").inner_text()


def test_a_model_without_a_report_streams_answers_and_can_hide_other_cases(
    page, handler, predictor
):
    task = predictor.card.task.model_copy(update={"fields": []})
    service = handler.visit(
        predictor, card=predictor.card.model_copy(update={"task": task}), evidence=False
    )
    handler.upload(handler.png())
    expect(page.locator("#empty")).to_contain_text("no report of its own")
    expect(page.get_by_role("button", name="Export", exact=True)).to_be_disabled()
    service.refusals, service.holding = [("/v1/stream", 422, "No.")], b"event: reply"
    page.get_by_label("Follow-up question").fill("What are the findings?")
    page.get_by_role("button", name="Ask").click()
    page.get_by_role("button", name="Ask again").click()
    expect(page.locator(".streaming")).not_to_be_empty()
    assert service.held.wait(30)
    service.holding = None
    page.get_by_label("In the report").check()
    [section] = json.loads(handler.download("JSON"))["sections"]
    assert page.locator("#asked .prose").text_content().strip() == section["text"]
    expect(page.locator("#similar")).to_be_hidden()
    assert not {"/v1/report", "/v1/similar"} & set(service.paths)


@pytest.mark.slow
def test_an_import_drafts_under_its_warning_with_no_heatmaps_or_cases(page, handler, tmp_path):
    model = repsnet.import_model("random:idefics3", tmp_path / "model", ["decoding.max_tokens=6"])
    service = handler.visit(repsnet.load(model.model))
    handler.open()
    expect(page.locator("#controls")).to_contain_text("not trained or validated")
    for part in ("#overlay", "#opacity", "#caption", "#similar"):
        expect(page.locator(part)).to_be_hidden()
    assert handler.exported()["warnings"] == model.warnings
    assert "/v1/similar" not in service.paths
