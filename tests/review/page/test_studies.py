"""No work is lost, and none lands under another patient, as studies come and go."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import repsnet
from repsnet.inference.templates import Template

pytestmark = pytest.mark.slow

UNSAVED = "Changes not yet exported"


def ask(page, question):
    page.get_by_label("Follow-up question").fill(question)
    page.keyboard.press("Enter")
    return page.get_by_label(f"In the report: {question}")


@pytest.mark.parametrize("fault", ["broken", "two patients"])
def test_nothing_of_an_exported_study_stays_when_the_next_is_refused(
    page, handler, service, film, fault
):
    handler.open(handler.file("first.dcm", film()))
    handler.write("Her own report.")
    handler.download("Text")
    expect(page.locator("#saved")).to_contain_text("Exported")
    contents = [b"no image"] if fault == "broken" else [film(n, PatientID=f"{n}") for n in (2, 3)]
    handler.upload(
        *(handler.file(f"next-{at}.dcm", content) for at, content in enumerate(contents))
    )
    expect(page.get_by_role("alert")).to_contain_text("next-0.dcm")
    expect(page.locator("#desk, #back").locator("visible=true")).to_have_count(0)
    assert not [it for it in ("Müller", "first.dcm", "Her own") if it in page.content()]
    assert page.evaluate("document.querySelector('canvas').width") == 0


def test_unsaved_work_is_covered_until_the_reader_goes_back(page, handler, service, film):
    handler.open(handler.file("first.dcm", film()))
    handler.write("Her own report.")
    handler.upload(handler.file("broken.png", b"no image"))
    expect(page.get_by_role("alert")).to_contain_text("broken.png")
    expect(page.locator("#desk")).to_be_hidden()
    handler.press("Go back to it")
    expect(page.locator("#identity")).to_contain_text("Müller")
    assert "Her own report." in handler.download("Text").decode()


def test_the_context_that_is_shown_is_exported_and_drafting_again_keeps_corrections(
    page, handler, service
):
    handler.open()
    handler.write("The lungs are clear. A skin fold crosses the apex.")
    handler.mark("Fracture", "Present")
    handler.write("lateral", "Which view?")
    handler.press("Template and context")
    page.get_by_label("Context, such as").fill("Fell off a ladder")
    before = handler.exported()
    assert before["context"] == "Fell off a ladder"
    assert "the model has not read it" in before["warnings"][0]
    with page.expect_response("**/v1/report"):
        handler.press("Draft")
    handler.drafted()
    expect(page.locator("#saved")).to_have_text(UNSAVED)
    after = handler.exported()
    assert (after["context"], after["warnings"]) == ("Fell off a ladder", [])
    assert after["sections"] == before["sections"]
    handler.press("Template and context")
    expect(page.get_by_text("Context: Fell off a ladder")).to_be_visible()


def test_a_template_with_no_place_for_a_correction_asks_first(page, handler, chest):
    view = Template(name="view", questions=[{"title": "View", "question": "Which view?"}])
    handler.visit(chest, templates=[view])
    handler.open()
    handler.write("Mine.")
    handler.press("Template and context")
    page.get_by_role("combobox", name="Template").select_option("view")
    handler.press("Draft")
    handler.press("Keep editing")
    expect(page.locator("#sections:not([inert]) .prose")).to_have_text("Mine.")
    handler.press("Draft")
    handler.press("Discard")
    expect(page.locator(".section h3")).to_have_text(["View"])


def test_a_follow_up_stays_out_unless_the_reader_adds_it(page, handler, service):
    handler.open()
    handler.write("", "Which view?")
    handler.mark("Cardiomegaly", "Absent")
    added = ask(page, "Which view?")
    expect(added).not_to_be_checked()
    expect(ask(page, "Is the heart enlarged?")).not_to_be_checked()
    text = handler.download("Text").decode()
    assert "frontal" not in text and "possible" not in text.lower()
    added.check()
    assert "frontal" in handler.download("Text").decode()
    archive = zipfile.ZipFile(io.BytesIO(handler.download("Training rows")))
    [rows] = (archive.read(name) for name in archive.namelist() if name.endswith(".jsonl"))
    assert [json.loads(row)["answer"] for row in rows.splitlines()] == ["no"]


def test_asking_and_unticking_follow_ups_count_as_unsaved(page, handler, service):
    handler.open()
    box = page.get_by_label("In the report")
    for change in (
        lambda: expect(ask(page, "Which view?")).to_be_visible(),
        box.check,
        box.uncheck,
    ):
        handler.download("Text")
        expect(page.locator("#saved")).to_contain_text("Exported")
        change()
        expect(page.locator("#saved")).to_have_text(UNSAVED)
        handler.upload(handler.png("next.png"))
        handler.press("Keep editing")
        expect(box).to_be_visible()


def test_a_dicom_file_with_another_kind_of_image_is_refused(page, handler, service, film):
    handler.upload(handler.file("hers.dcm", film()), handler.png("his.png"))
    expect(page.get_by_role("alert")).to_contain_text("hers.dcm is DICOM and his.png is not")
    assert "/v1/report" not in service.paths


def test_an_export_finishes_when_the_next_study_is_opened_and_names_its_images(
    page, handler, service
):
    handler.open(handler.png("first-pa.png"), handler.png("first-lateral.png", grey=30))
    handler.write("Her own report.")
    service.holding = b"PRELIMINARY REPORT"
    with page.expect_download() as started:
        handler.press("Export")
        expect(page.locator("#saved")).to_have_text("Exporting…")
        handler.upload(handler.png("next.png"))
        expect(page.locator("#desk")).to_be_hidden()
        service.holding = None
    text = started.value.path().read_text()
    assert all(it in text for it in ("Her own report.", "first-pa.png", "first-lateral.png"))
    handler.drafted()
    expect(page.locator("#identity")).to_have_text("next.png")


def test_an_export_that_fails_as_the_next_study_opens_loses_nothing(page, handler, service):
    handler.open()
    handler.write("Her own report.")
    service.refusals = [("/v1/export", 503, ""), ("/v1/export", 500, "It broke.")]
    handler.press("Export")
    handler.upload(handler.png("next.png"))
    handler.press("Keep editing")
    expect(page.get_by_role("alert")).to_have_text("It broke.")
    expect(page.locator("#texts .prose")).to_have_text("Her own report.")


def test_the_options_open_in_view_from_the_end_of_a_long_report(page, handler, service):
    handler.open()
    page.locator("#unassessed-fold summary").click()
    page.locator("#unassessed .section").last.scroll_into_view_if_needed()
    expect(page.locator("#texts .prose")).to_be_in_viewport(ratio=1)
    handler.press("Template and context")
    expect(page.locator("#options")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("kind", ["dicom", "tiff"])
def test_frames_that_are_left_out_are_counted(page, handler, debug_run, film, kind):
    handler.visit(repsnet.load(debug_run))
    frames, file = np.random.default_rng(0).integers(0, 256, (30, 32, 48), np.uint8), io.BytesIO()
    first, *others = map(Image.fromarray, frames)
    first.save(file, "TIFF", save_all=True, append_images=others)
    loop = film(NumberOfFrames=30, PixelData=frames.tobytes())
    handler.open(handler.file("loop", loop if kind == "dicom" else file.getvalue()))
    handler.shows("1 of 30")
    expect(page.locator("#frames")).to_contain_text("The model read only 16 of 30")
    handler.open()
    expect(page.locator("#frames")).to_be_hidden()
