"""The earlier study beside the current one, and each finding's change."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

MARKUP = '"><img src=x onerror=alert(1)><b>bold'
BEFORE = {"StudyInstanceUID": "1.2.2", "StudyDate": "20230502"}


@pytest.fixture
def service(handler, chest):
    """A stand-in that compares: the heart has grown, and an effusion has gone."""

    def compare(reply):
        study = service.asked[-1]
        reply.compared = bool(study.earlier or study.earlier_report)
        changes = (
            {"Cardiomegaly": "worse", "Pleural Effusion": "resolved"} if reply.compared else {}
        )
        reply.warnings.append("A warning.")
        for finding in filter(None, (answer.finding for answer in reply.answers)):
            finding.change = changes.get(finding.name)

    task = chest.card.task.model_copy(update={"uses_earlier": True})
    service = handler.visit(chest, card=SimpleNamespace(**vars(chest.card) | {"task": task}))
    service.reword = compare
    return service


@pytest.fixture
def grey_film(handler, film):
    def make(grey, **tags):
        window = {"WindowCenter": 128, "WindowWidth": 256}
        content = film(grey, np.full((32, 32), grey, np.uint8), **window | tags)
        return handler.file(f"{grey}.dcm", content)

    return make


@pytest.fixture
def heart(page, handler, service, grey_film):
    """The change of the heart's size, once a pair is open."""
    handler.open(grey_film(200))
    expect(page.get_by_label("Change: Cardiomegaly")).to_be_hidden()
    handler.compare(grey_film(50, **BEFORE), report=MARKUP)
    expect(page.get_by_label("Change: Cardiomegaly")).to_have_value("worse")
    handler.drafted()
    return page.get_by_label("Change: Cardiomegaly")


@pytest.mark.parametrize("width", [1280, 900, 360])
def test_the_two_stand_side_by_side_each_under_its_name(page, handler, service, heart, width):
    page.set_viewport_size({"width": width, "height": 740})
    expect(page.locator("#warnings")).to_contain_text("A warning")  # which takes a row of its own
    expect(page.locator("#label")).to_have_text("Current study 2024-01-31")
    expect(page.locator("#earlier-label")).to_contain_text("Earlier study 2023-05-02 9 months")
    assert [handler.grey(), handler.grey(pane="#earlier-picture")] == [200, 50]
    left, right = (page.locator(it).bounding_box() for it in ("#stage", "#earlier-stage"))
    assert (left["y"], left["height"]) == (right["y"], right["height"])
    assert left["x"] + left["width"] <= right["x"] and left["width"] > width / 5
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#earlier-report-text").text_content() == MARKUP
    assert service.asked[-1].earlier_report == MARKUP
    expect(page.locator("#resolved h3")).to_have_text(["Pleural effusion"])


def test_the_text_follows_a_change_and_everything_keeps_the_earlier_study(
    page, handler, service, heart
):
    text = page.locator("#texts .prose")
    heart.select_option("better")
    expect(text).to_contain_text("improved")
    expect(page.locator("#positive .section")).to_contain_text("possible (31%), worse")
    handler.mark("Cardiomegaly", "Present")
    expect(heart).to_have_value("worse")
    expect(text).to_contain_text("worse")
    heart.select_option("not compared")
    expect(text).not_to_contain_text("worse")
    heart.select_option("new")
    handler.press("Template and context")
    with page.expect_response("**/v1/report"):
        handler.press("Draft")
    handler.drafted()
    page.get_by_label("Follow-up question").fill("Which view?")
    page.keyboard.press("Enter")
    expect(page.get_by_label("In the report")).to_be_visible()
    assert [bool(it.earlier and it.earlier_report) for it in service.asked[-2:]] == [True, True]
    assert "new" in json.loads(handler.download("JSON"))["sections"][-1]["text"].lower()

    page.locator("#give-earlier").click()
    handler.press("Remove it")
    expect(heart).to_be_hidden()
    expect(page.locator("#earlier-pane")).to_be_hidden()
    exported = handler.exported()
    assert "new" not in exported["sections"][-1]["text"].lower()
    assert "cardiomegaly" in exported["sections"][-1]["text"].lower()
    assert exported["warnings"] == ["A warning."]


def test_an_edited_text_loses_the_models_comparison_with_its_earlier_study(
    page, handler, service, heart
):
    text = page.locator("#texts .prose")
    heart.select_option("better")
    expect(text).to_contain_text("improved")
    handler.write(f"{text.text_content()} A skin fold.")
    page.locator("#give-earlier").click()
    handler.press("Remove it")
    expect(heart).to_be_hidden()
    written = handler.exported()["sections"][-1]["text"]
    assert "A skin fold." in written and "improved" not in written


def test_nothing_of_it_goes_to_the_next_patient(page, handler, service, heart):
    handler.open(handler.png())
    assert (service.asked[-1].earlier, service.asked[-1].earlier_report) == ((), None)
    expect(page.locator("#earlier-pane")).to_be_hidden()
    assert page.locator("#earlier-picture").evaluate("canvas => canvas.width") == 0
    assert not [it for it in ("2023-05-02", "50.dcm", "onerror") if it in page.content()]
    handler.press("Add an earlier study")
    expect(page.get_by_label("Its report")).to_be_empty()
    handler.press("Compare")
    expect(page.locator("#earlier-problem")).to_contain_text("Choose its images")


def test_a_wrong_one_is_refused_before_it_is_shown(page, handler, service, grey_film):
    handler.open(grey_film(200))
    for tags, refusal in [
        ({"PatientID": "008"}, "another patient's"),
        ({"StudyDate": "20250101"}, "after the study"),
        ({"StudyInstanceUID": "1.2.3"}, "the study itself"),
    ]:
        handler.compare(grey_film(50, **BEFORE | tags))
        expect(page.locator("#earlier-problem")).to_contain_text(refusal)
        handler.press("Cancel")
        expect(page.locator("#earlier-pane")).to_be_hidden()
    assert len(service.asked) == 1
    handler.compare(handler.png())
    expect(page.locator("#earlier-label")).to_contain_text("date unknown Patient not checked")


def test_a_draft_that_compared_with_another_study_says_so(page, handler, service, heart):
    service.refusals = [("/v1/report", 500, "It broke.")]
    handler.compare(handler.png())
    expect(page.locator("#problem")).to_contain_text("It broke.")
    expect(page.locator("#warnings")).to_contain_text("earlier study was changed")
    handler.press("Try again")
    expect(page.locator("#warnings li")).to_have_text(["A warning."])


def test_two_volumes_scroll_together_from_where_they_stand(page, handler, chest, scan):
    handler.visit(chest)
    handler.open(scan(20))
    handler.compare(scan(30, **BEFORE))
    expect(page.locator("#uncompared")).to_be_visible()
    page.get_by_label("Scroll the earlier study").fill("5")
    page.get_by_label("Scroll together").check()
    page.get_by_label("Scroll the current study").fill("10")
    handler.shows("slice 16 of 30", "#earlier-picture")
    page.get_by_label("Scroll the earlier study").press("ArrowUp")
    handler.shows("slice 10 of 20")
    page.get_by_label("Scroll together").uncheck()
    page.get_by_label("Scroll the current study").press("Home")
    expect(page.locator("#earlier-position")).to_contain_text("slice 15 of 30")
