import csv
import time

import httpx
import pytest
from PIL import Image

import repsnet
from repsnet.clinical.schemas import Query
from repsnet.clinical.worklist import Worklist
from repsnet.data.dataset import Dataset
from repsnet.data.phantom_series import write_series_phantoms
from repsnet.imaging.model_input import model_input
from repsnet.imaging.opening import open_study
from repsnet.settings.schema import ImagesConfig
from repsnet.workflows.demo import WORKLIST_STUDIES, choose_preset, post_phantoms
from repsnet.workflows.demo_study import choose_case, save_study

TEXT = "The lungs are clear and the heart is of normal size, in study number"


def dataset_of(folder, rows):
    for number, row in enumerate(rows):
        row["image"] = f"{number}.png"
        Image.effect_noise((16, 16), 20 + number).save(folder / row["image"])
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return Dataset(repsnet.ingest(folder / "table.csv", folder / "dataset").uri)


@pytest.mark.parametrize(
    ("columns", "preset"),
    [
        ({"question": "Is it normal?", "answer": "yes"}, "vqa-small"),
        ({"caption": TEXT}, "caption-small"),
        ({"question": "What are the findings?", "answer": TEXT, "kind": "open"}, "report-small"),
    ],
)
def test_the_preset_suits_the_data(tmp_path, columns, preset):
    rows = [columns | {"split": split} for split in ("train", "validation", "test")]
    assert choose_preset(dataset_of(tmp_path, rows)) == preset


def test_the_study_asked_about_is_held_out_with_two_views_and_a_context(tmp_path):
    studies = [
        ("trained", "train", "cough", 2),
        ("tuned", "validation", "cough", 2),
        ("single", "test", "cough", 1),
        ("bare", "test", "", 2),
        ("wanted", "test", "cough", 2),
    ]
    rows = [
        {"study_id": study, "split": split, "context": context, "findings": TEXT}
        for study, split, context, views in studies
        for _ in range(views)
    ]
    assert choose_case(dataset_of(tmp_path, rows)).study.id == "wanted"


@pytest.mark.parametrize("kind", ["volume", "clip"])
def test_a_saved_series_gives_a_model_what_the_dataset_does(tmp_path, kind):
    table = write_series_phantoms(tmp_path / "drawn", 1, kind=kind, size=64, slices=20)
    data = Dataset(repsnet.ingest(table, tmp_path / "dataset").uri)
    [case] = data.cases()
    saved = open_study(save_study(data, case.study, tmp_path / "study", "image"))
    sent, stored = (
        [square.image.tobytes() for square in model_input(study, ImagesConfig(size=32))]
        for study in (saved, data.study_images(case.study))
    )
    assert sent == stored and len(sent) == 20


def test_unknown_phantoms_are_refused():
    with pytest.raises(repsnet.RepsNetError, match="pairs, volumes or clips"):
        repsnet.demo(phantoms="films")


@pytest.mark.long
@pytest.mark.parametrize("phantoms", ["pairs", "volumes", "clips"])
def test_the_demo_asks_about_a_whole_study(tmp_path, phantoms):
    demo = repsnet.demo(output=tmp_path, phantoms=phantoms, studies=14)
    if phantoms == "pairs":
        assert "earlier=@" in demo.commands[1] and demo.earlier_report
    else:
        assert [len(series.read) for series in demo.reply.series] == [120]


def test_a_folder_made_from_another_source_is_not_reused(tmp_path):
    dataset_of(tmp_path, [{"caption": TEXT, "split": "train"}, {"caption": TEXT, "split": "test"}])
    with pytest.raises(repsnet.RepsNetError, match="not made from 490 synthetic phantoms"):
        repsnet.demo(output=tmp_path)


def test_a_mistyped_preset_is_caught_before_any_work(tmp_path):
    with pytest.raises(repsnet.RepsNetError, match='Did you mean "debug"'):
        repsnet.demo(output=tmp_path, preset="debgu")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_second_demo_leaves_the_worklist_as_it_is(tmp_path):
    def events():
        store = Worklist(post_phantoms(str(tmp_path / "worklist.db"), afresh=False))
        assert len(store.page(Query(show="all")).items) == WORKLIST_STUDIES
        return store.audit.page(None, None).items

    assert events() == events()


def test_the_worklist_is_of_phantoms_only(tmp_path):
    with pytest.raises(repsnet.RepsNetError, match="takes no SOURCE"):
        repsnet.demo(tmp_path / "table.csv", worklist=True)


@pytest.mark.long
def test_the_demo_can_end_with_a_drafted_worklist(tmp_path):
    def wait_for_drafts(demo, url):
        deadline = time.monotonic() + 300
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            while len(drafted) < WORKLIST_STUDIES and time.monotonic() < deadline:
                time.sleep(0.5)
                listed = client.post("/v1/worklist", json={"query": {"show": "drafted"}})
                drafted[:] = listed.json()["page"]["items"]

    drafted = []
    options = {"preset": "debug", "studies": 42, "worklist": True}
    demo = repsnet.demo(output=tmp_path, while_serving=wait_for_drafts, **options)
    assert len(drafted) == WORKLIST_STUDIES
    assert demo.commands[0].endswith(f"--worklist {demo.worklist}")
