"""How the page shows a chest draft, and how its text follows the reader."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

DRAFT = "Possible cardiomegaly. The lungs are clear. No pleural effusion. The trachea is midline."
MINE = "A skin fold crosses the apex."


@pytest.fixture
def text(page):
    return page.locator("#texts .prose")


def section(exported, title):
    return next(it for it in exported["sections"] if it["title"] == title)


def test_the_text_and_the_positive_findings_fit_the_first_screen(page, handler, chest, text):
    failed = "This model did no better than one constant report."
    card = SimpleNamespace(**vars(chest.card) | {"failed_controls": [failed]})
    others = [f"Warning {n}: the image is unlike any in training." for n in range(5)]
    handler.visit(chest, card=card).reword = lambda reply: reply.warnings.extend([failed, *others])
    handler.open()
    [flagged] = page.locator("#positive .section").all()
    expect(flagged).to_contain_text(re.compile(r"Cardiomegaly\s*possible \(31%\)"))
    expect(flagged).to_contain_text("found 6 in 10; 4 in 10 of its flags were right")
    expect(page.locator("#warnings li")).to_have_text(others)
    expect(page.locator("#controls")).to_have_text(failed)
    order = [page.locator("#controls"), text, flagged, *page.locator("#sheet summary").all()]
    for part in (*order, page.locator("#warnings")):
        expect(part).to_be_in_viewport(ratio=1)
    tops = [part.bounding_box()["y"] for part in order]
    assert tops == sorted(tops)
    expect(page.locator(".finding:visible")).to_have_count(1)


def test_a_finding_that_was_not_assessed_shows_no_guess(page, handler, service):
    handler.open()
    page.get_by_text("Not assessed", exact=False).first.click()
    row = page.locator("#unassessed .section").filter(has_text="Fracture")
    expect(row.locator(".status")).to_have_text("not assessed")
    assert not re.search(r"%|\bno\b", row.inner_text())


def test_the_text_follows_a_finding_and_a_second_press_takes_it_back(page, handler, service, text):
    handler.open()
    handler.mark("Pleural effusion", "Present")
    expect(text).not_to_contain_text("No pleural effusion")
    expect(text.locator("[data-basis=finding]")).to_contain_text(["cardiomegaly", "effusion"])
    expect(page.locator("#positive h3")).to_have_text(["Cardiomegaly", "Pleural effusion"])
    expect(page.get_by_label("Present: Pleural effusion")).to_be_focused()
    exported = handler.exported()
    assert section(exported, "Findings")["text"] == text.text_content()
    assert section(exported, "Findings")["status"] == "rewritten"
    assert section(exported, "Pleural effusion")["text"] == "present"
    handler.mark("Pleural effusion", "Present")
    expect(text).to_have_text(DRAFT)
    expect(page.locator("#positive h3")).to_have_text(["Cardiomegaly"])
    expect(page.get_by_label("Present: Pleural effusion")).to_be_focused()
    assert service.paths.count("/v1/report") == 1


def test_a_rewrite_keeps_what_the_reader_wrote_and_deleted(handler, service, text):
    handler.open()
    handler.write(DRAFT.replace("The trachea is midline.", MINE))
    handler.mark("Cardiomegaly", "Absent")
    expect(text).not_to_contain_text("Possible cardiomegaly")
    handler.mark("Fracture", "Present")
    expect(text).to_contain_text("fracture", ignore_case=True)
    expect(text).to_contain_text(MINE)
    expect(text).not_to_contain_text("trachea")
    sentences = section(handler.exported(), "Findings")["sentences"]
    assert [it["text"] for it in sentences if it["basis"] == "reader"] == [MINE]


def test_a_late_rewrite_never_replaces_a_newer_one(page, handler, service, text):
    handler.open()
    service.holding = b'"sections"'
    handler.mark("Fracture", "Present")
    assert service.held.wait(30)
    handler.mark("Fracture", "Present")
    handler.mark("Cardiomegaly", "Absent")
    expect(text).not_to_contain_text("Possible cardiomegaly")
    newer, service.holding = text.text_content(), None
    assert section(handler.exported(), "Findings")["text"] == newer == text.text_content()
    assert "fracture" not in newer.lower()


def test_typing_during_a_rewrite_is_kept_and_the_text_follows_afterwards(
    page, handler, service, text
):
    handler.open()
    service.holding = b'"sections"'
    handler.mark("Fracture", "Present")
    assert service.held.wait(30)
    handler.press("Edit: Findings")
    page.keyboard.press("Control+End")
    with page.expect_response("**/v1/check"):
        page.keyboard.type(" A skin fold")
        service.holding = None
    page.keyboard.type(" crosses the apex.")
    expect(page.get_by_role("textbox", name="Findings")).to_have_value(f"{DRAFT} {MINE}")
    page.keyboard.press("Escape")
    expect(text).to_contain_text("fracture", ignore_case=True)
    expect(text).to_contain_text(MINE)


def test_an_export_waits_for_the_rewrite(page, handler, service):
    handler.open()
    service.holding = b'"sections"'
    handler.mark("Cardiomegaly", "Absent")
    assert service.held.wait(30)
    with page.expect_download() as started:
        handler.press("Export")
        service.holding = None
    assert "Possible cardiomegaly" not in started.value.path().read_text()


def test_a_rewrite_that_fails_says_so_and_can_be_tried_again(page, handler, service, text):
    handler.open()
    service.refusals = [("/v1/rewrite", 500, "It broke.")]
    handler.mark("Cardiomegaly", "Absent")
    expect(page.get_by_role("alert")).to_have_text(re.compile("has not followed.*It broke"))
    expect(page.locator("#warnings")).to_contain_text("contradicts")
    handler.press("Try again")
    expect(text).not_to_contain_text("Possible cardiomegaly")
    expect(page.locator("#unrevised, #warnings li").locator("visible=true")).to_have_count(0)


def test_unchecked_sentences_are_confirmed_singly_or_all_at_once(page, handler, service):
    def marked():
        return re.findall(r"(\w+)\. \[unconfirmed\]", handler.download("Text").decode())

    handler.open()
    pending = page.locator(".pending")
    expect(pending).to_have_text(["The lungs are clear.", "The trachea is midline."])
    assert marked() == ["clear", "midline"]
    handler.press("Confirm: The lungs are clear.")
    expect(pending).to_have_text(["The trachea is midline."])
    expect(page.locator("#saved")).to_have_text("Changes not yet exported")
    assert marked() == ["midline"]
    handler.press("Confirm all: Findings")
    expect(pending).to_have_count(0)
    assert marked() == []
    handler.press("Unconfirm all: Findings")
    handler.write(DRAFT.replace("midline", "deviated"))
    expect(pending).to_have_text(["The lungs are clear."])
    assert marked() == ["clear"]


def test_warnings_describe_the_report_as_it_stands(page, handler, service):
    def contradict(reply):
        next(it for it in reply.answers if it.kind == "open").answer += " Small pneumothorax."
        reply.warnings.append(
            'The text contradicts an answer: "Is there a pneumothorax?" was answered "no", but '
            "the text reports it."
        )

    service.reword, warnings = contradict, page.locator("#warnings li")
    handler.open()
    expect(warnings).to_contain_text(["pneumothorax"])
    handler.write(DRAFT)
    expect(warnings).to_have_count(0)
    assert handler.exported()["warnings"] == []
    handler.write(f"{DRAFT} There is pulmonary edema.")
    expect(warnings).to_contain_text(["edema"])
    assert handler.exported()["warnings"] == warnings.all_text_contents()
    handler.mark("Edema", "Present")
    expect(page.locator("#warnings")).not_to_contain_text("was answered")


def test_restoring_the_draft_can_be_undone(handler, service, text):
    handler.open()
    for title, correction in {"Findings": f"{DRAFT} {MINE}", "Which view?": "oblique"}.items():
        handler.write(correction, title)
        handler.press(f"Edit: {title}")
        handler.press("Restore the draft")
        assert section(handler.exported(), title)["status"] == "drafted"
        handler.press("Undo the restore")
        assert section(handler.exported(), title)["text"] == correction


def test_typing_replaces_a_short_answer(page, handler, service):
    handler.open()
    handler.press("Edit: Which view?")
    page.keyboard.type("lateral\n")
    expect(page.locator("#answers .value")).to_have_text("lateral")
