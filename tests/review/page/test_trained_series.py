"""Volumes and real clips, from ingest through training to the page."""

import csv

import av
import pytest
from playwright.sync_api import expect

import repsnet
from repsnet.data.phantom_series import write_series_phantoms

pytestmark = pytest.mark.long

REPORTS = {"Pneu": "There is a consolidation.", "Reg": "Clear lungs.", "Vir": "There is edema."}
MEAN = """canvas => { const { width, height } = canvas;
    const { data } = canvas.getContext('2d').getImageData(0, 0, width, height);
    return (data.reduce((sum, value) => sum + value) / (width * height) - 255) / 3 }"""


def test_a_volume_of_120_slices_scrolls_to_its_nodule(page, handler, tmp_path):
    table = write_series_phantoms(tmp_path / "archive", 150, slices=16)
    repsnet.ingest(table, tmp_path / "dataset")
    settings = ["model.writer=composer"]
    run = repsnet.train(
        "phantom-series", tmp_path / "dataset", tmp_path / "run", settings, local=True
    )
    handler.visit(repsnet.load(run.run))
    table = write_series_phantoms(tmp_path / "new", 1, seed=1)
    [row] = csv.DictReader(table.read_text().splitlines())
    page.set_input_files("#folder", table.parent / row["image"])
    page.locator(".prose .passage", has_text="nodule").click(timeout=300_000)
    numbers = "|".join(str(int(index) + 1) for index in row["metadata.slices"].split())
    handler.shows(f"slice ({numbers}) of 120")
    expect(page.locator("#note")).to_have_text("Key slice: Lung lesion")
    expect(page.locator("#caption")).to_contain_text("of the picture")  # where its heatmap peaks
    expect(page.locator("#frames")).to_be_hidden()


def test_every_real_clip_is_ingested_trained_on_and_played(page, handler, real_data, tmp_path):
    clips = sorted((real_data / "video").iterdir())
    assert len(clips) >= 6
    splits = ["train", "validation", "train", "test", *["train"] * len(clips)]
    with (table := tmp_path / "clips.csv").open("w", newline="") as file:
        rows = [
            (clip, REPORTS[clip.name.split("_")[0]], split)
            for clip, split in zip(clips, splits, strict=False)
        ]
        csv.writer(file).writerows([("image", "report", "split"), *rows])
    repsnet.ingest(table, tmp_path / "dataset")
    settings = ["train.select=rouge_l"]
    run = repsnet.train("debug", tmp_path / "dataset", tmp_path / "run", settings, local=True)
    handler.visit(repsnet.load(run.run))
    for clip in clips:
        with av.open(clip) as video:
            frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        handler.open(clip)
        page.get_by_label("Scroll the current study").press("End")
        handler.shows(f"frame {len(frames)} of {len(frames)}$")
        assert page.locator("#picture").evaluate(MEAN) == pytest.approx(frames[-1].mean(), abs=2)
        expect(page.locator("#frames")).to_be_hidden()  # the model read every frame
        handler.press("Play")
        expect(page.locator("#position")).not_to_contain_text(f"frame {len(frames)} of")
