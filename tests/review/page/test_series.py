"""Volumes and clips in the viewer. A slice's brightness tells which one is drawn."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from repsnet.data.phantom_series import write_clip
from repsnet.imaging.windows import windowed
from repsnet.inference.replies import Heatmap, KeySlice, SeriesRead

pytestmark = pytest.mark.slow

TOP_LEFT, BOTTOM_RIGHT = (0.12, 0.12), (0.88, 0.88)


def with_key_slices(reply):
    """Cardiomegaly shows on three slices, an edema on one, and the first ten were not read."""

    def keys(*indices):
        return [KeySlice(series=0, index=index, score=0.9) for index in indices]

    def corner(index, cell):
        rows = np.zeros((4, 4))
        rows[cell, cell] = 1
        return Heatmap(image=0, series=0, index=index, rows=rows.tolist())

    findings = {answer.finding.name: answer for answer in reply.answers if answer.finding}
    for it in (findings["Cardiomegaly"], reply.answers[-1].sentences[0]):
        it.slices, it.heatmaps = keys(56, 55, 57), [corner(55, 3), corner(56, 0)]
    findings["Edema"].slices = keys(99)
    reply.series = [SeriesRead(axis="space", length=120, read=list(range(10, 120)))]


def test_a_volume_scrolls_by_wheel_keys_and_slider_through_any_window(page, handler, service, scan):
    def stands_on(number):
        handler.shows(f"slice {number} of 120")
        expect(page.locator("#position")).to_contain_text(f"slice {number} of 120")
        assert handler.grey() == number - 1

    handler.open(scan(120))
    stands_on(1)
    page.locator("#picture").click()
    for notch in (120, 120, 120, -120):
        page.mouse.wheel(0, notch)
        page.evaluate("new Promise(requestAnimationFrame)")  # or the browser joins them
    stands_on(3)
    for key, number in [("ArrowDown", 4), ("PageDown", 14), ("End", 120), ("ArrowUp", 119)]:
        page.keyboard.press(key)
        stands_on(number)
    page.get_by_label("Scroll the current study").fill("56")
    stands_on(57)
    expect(page.locator("#position")).to_have_text("slice 57 of 120 · 112.0 mm")
    for window in ("brain", "lung"):
        page.get_by_label("Window").select_option(window)
        page.keyboard.press("Home")
        handler.shows("slice 1 of")
        page.get_by_label("Scroll the current study").fill("56")
        handler.shows("slice 57 of")
        assert handler.grey() == windowed(np.int16([[56]]), window).getpixel((0, 0))
    assert service.paths.count("/v1/slices") == 1
    handler.open()
    for part in ("#scroller", "#window"):
        expect(page.locator(part)).to_be_hidden()


def test_a_finding_scrolls_to_its_strongest_slice_under_that_slices_heatmap(
    page, handler, service, scan
):
    def corners():
        return [handler.grey(*TOP_LEFT), handler.grey(*BOTTOM_RIGHT)]

    page.set_viewport_size({"width": 360, "height": 740})
    service.reword = with_key_slices
    handler.open(scan(120))
    expect(page.locator("#frames")).to_have_text("The model read only 110 of 120 slices.")
    expect(page.locator("#note")).to_have_text("Not read by the model")
    expect(page.locator("#marks i")).to_have_count(3)
    handler.press("Possible cardiomegaly.")
    handler.shows("slice 57 of")
    expect(page.locator("#note")).to_have_text("Key slice: Cardiomegaly")
    expect(page.locator("#picture")).to_be_in_viewport(ratio=0.9)
    assert corners() == ["hot", 56]
    for number, seen in [(56, [55, "hot"]), (55, [54, 54])]:
        page.keyboard.press("ArrowUp")
        handler.shows(f"slice {number} of")
        assert corners() == seen
    expect(page.locator("#caption")).to_contain_text("Strongest on slice 57.")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    assert b"(seen on slices 57, 56, 58)" in handler.download("Text")
    page.get_by_role("heading", name="Cardiomegaly").click()
    handler.shows("slice 57 of")
    handler.mark("Cardiomegaly", "Absent")
    expect(page.locator("#marks i")).to_have_count(0)
    handler.mark("Edema", "Present")
    page.locator(".prose .passage", has_text="edema").click()  # the rewrite's own sentence
    handler.shows("slice 100 of")
    page.get_by_label("Scroll the current study").fill("0")
    handler.press("Next mark")
    expect(page.locator("#position")).to_contain_text("slice 100 of")


def test_a_clip_plays_pauses_and_tells_its_time(page, handler, service, tmp_path):
    write_clip(clip := tmp_path / "clip.mp4", (np.full((32, 32), 4 * n) for n in range(50)), 32)
    handler.open(handler.file("clip.mp4", clip.read_bytes()))
    page.get_by_label("Scroll the current study").fill("30")
    handler.shows("0:01.20 · frame 31 of 50")
    assert handler.grey() == pytest.approx(120, abs=2)
    handler.press("Play")
    page.wait_for_function("() => document.getElementById('slider').valueAsNumber < 30")  # it loops
    page.get_by_label("Scroll the current study").press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    paused = page.locator("#position").text_content()
    page.wait_for_timeout(200)
    assert page.locator("#position").text_content() == paused
    handler.press("Play")
    handler.open()
    handler.shows("Image 1 of 1")
    assert handler.grey() == 90


def test_each_folder_of_a_chosen_one_is_a_series(page, handler, service, tmp_path):
    for folder, first in (("axial", 0), ("coronal", 100)):
        (tmp_path / folder).mkdir()
        for number in range(20):
            Image.new("L", (32, 32), first + number).save(tmp_path / folder / f"{number}.png")
    (tmp_path / ".DS_Store").write_bytes(b"no image")
    page.set_input_files("#folder", tmp_path)
    handler.drafted()
    expect(page.locator("#identity")).to_contain_text("and 39 more files")
    page.get_by_role("button", name="Series 2").click()
    page.get_by_label("Scroll the current study").fill("10")
    handler.shows("Series 2, slice 11 of 20")
    assert handler.grey() == 110


def test_a_folders_pictures_are_in_the_order_of_their_names(page, handler, service, tmp_path):
    for number in (10, 2, 33, 1, 9, 20):
        Image.new("L", (32, 32), number).save(tmp_path / f"{number}.png")
    (tmp_path / "notes.txt").write_text("No image.")
    page.set_input_files("#folder", tmp_path)
    handler.drafted()
    sent = service.asked[-1].images.squares
    assert [it.getpixel((9, 9))[0] for it in sent] == [1, 2, 9, 10, 20, 33]


def test_a_dropped_folder_opens_whole(page, handler, service, scan, tmp_path):
    zipfile.ZipFile(io.BytesIO(scan(120)["buffer"])).extractall(tmp_path / "patient" / "ct")
    browser = page.context.new_cdp_session(page)
    folder = {"items": [], "files": [str(tmp_path / "patient")], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 300, "data": folder})
    handler.shows("slice 1 of 120")


def test_a_slice_that_has_not_come_is_never_another_one(page, handler, service, scan):
    service.refusals, service.holding = [("/v1/slices", 500, "<b>It broke.")], b'"index": 20'
    handler.open(scan(30))
    expect(page.locator("#missing")).to_contain_text("cannot be shown. <b>It broke.")
    page.locator("#reload").click()
    handler.shows("slice 1 of")
    page.keyboard.press("End")
    handler.shows("No picture")
    expect(page.locator("#missing-text")).to_have_text("This slice is on its way…")
    service.holding = None
    handler.shows("slice 30 of")
    assert handler.grey() == 29


@pytest.mark.long
def test_of_a_thousand_slices_only_those_in_view_are_decoded(page, handler, service, scan):
    page.evaluate(
        """() => { window.decoded = 0; window.DecompressionStream =
        class extends DecompressionStream { constructor(it) { super(it); decoded++ } } }"""
    )
    handler.open(scan(1000, side=8))
    page.get_by_label("Scroll the current study").evaluate(
        """slider => { for (let at = 0; at < 1000; at++) {
        slider.value = at; slider.dispatchEvent(new Event('input')) } }"""
    )
    handler.shows("slice 1,000 of 1,000")
    assert 0 < page.evaluate("decoded") < 20
