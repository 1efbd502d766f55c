import numpy as np
import pytest
from PIL import Image

from repsnet.data import copies
from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.data.phantom_series import write_clip
from repsnet.data.phantoms import draw_phantoms


@pytest.fixture(scope="module")
def chests():
    return [phantom.images[0] for phantom in draw_phantoms(30, 0, 96)]


@pytest.fixture
def films(source, chests):
    """a0.png to a29.png, which all look alike, and b0.jpg to b29.jpg, their smaller copies."""
    for number, chest in enumerate(chests):
        chest.save(source / f"a{number}.png")
        chest.resize((80, 64)).convert("RGB").save(source / f"b{number}.jpg", quality=75)


def splits(dataset):
    return {case.study.id: case.examples[0].split for case in dataset.cases()}


def test_a_drawn_split_keeps_each_copy_with_its_original_and_no_other(films, table, ingested):
    rows = ([f"{name}", "a"] for n in range(30) for name in (f"a{n}.png", f"b{n}.jpg"))
    dataset = ingested(table("image,answer", *rows), test_fraction=0.5)
    placed = splits(dataset)
    assert all(placed[f"a{n}.png"] == placed[f"b{n}.jpg"] for n in range(30))
    assert len({case.study.images[0].identity for case in dataset.cases()}) == 30
    assert (dataset.summary.copies, dataset.summary.overlaps) == (30, [])
    assert any("60 images have a resized" in note for note in dataset.summary.notes)


def test_a_sources_own_split_stays_and_its_copies_are_a_leak(films, table, ingested):
    cells = ["a0.png", "train"], ["a1.png", "train"], ["b0.jpg", "test"], ["b2.jpg", "test"]
    dataset = ingested(
        table("image,split,answer", *([*it, "a"] for it in cells)), validation_fraction=0
    )
    assert splits(dataset) == dict(cells)
    assert "test shares 1 of its 2 images" in dataset.warnings[0]
    assert "copies are 1 of those" in dataset.warnings[0]


@pytest.mark.parametrize("later", [False, True], ids=["at once", "appended"])
def test_training_data_is_left_out_if_it_copies_a_held_out_image(films, table, tmp_path, later):
    cells = ["a0.png", "train"], ["a1.png", "validation"], ["a2.png", "test"]
    main, target = table("image,split,answer", *([*it, "a"] for it in cells)), tmp_path / "out"
    more = str(table("image,answer", *([f"b{n}.jpg", "a"] for n in range(4)), name="more.csv"))
    if later:
        ingest(main, target)
    summary = ingest([] if later else main, target, IngestOptions(train_only=(more,), append=later))
    assert splits(Dataset(target)) == dict(cells) | {"b0.jpg": "train", "b3.jpg": "train"}
    assert [row.cause.split()[-1] for row in summary.left_out] == ["validation", "test"]


def test_a_clip_that_was_encoded_again_is_the_same_clip(source, chests, table, ingested):
    for name, first, size in (("one", 0, 96), ("small", 0, 64), ("other", 9, 96)):
        frames = [np.asarray(chest.resize((size, size))) for chest in chests[first : first + 9]]
        write_clip(source / f"{name}.mp4", frames, size)
    rows = ["one.mp4", "train", "a"], ["small.mp4", "test", "a"], ["other.mp4", "test", "a"]
    [overlap] = ingested(table("image,split,answer", *rows)).summary.overlaps
    assert (overlap.images, overlap.copies) == (1, 1)


def printouts(count):
    """One form with a different faint trace on each, as thumbnails."""
    random = np.random.default_rng(0)
    form = random.integers(20, 236, (copies.SIDE, copies.SIDE))
    pages = form + random.integers(-3, 4, (count, *form.shape))
    return {f"{n:04d}": page.astype(np.uint8).tobytes() for n, page in enumerate(pages)}


def test_printouts_of_one_form_are_not_copies_but_a_copy_of_one_is():
    pages = printouts(40)
    brighter = Image.frombytes("L", (copies.SIDE,) * 2, pages["0007"]).point(lambda it: it + 5)
    found = copies.find_copies(pages | {"copy": brighter.tobytes()})
    assert found.originals == {"0007": "0007", "copy": "0007"}
    assert found.look_alikes == pages.keys() - {"0007"}


def test_the_pairs_that_are_compared_grow_linearly_however_alike_the_images(monkeypatch):
    compare, compared = copies._differences, []
    monkeypatch.setattr(copies, "_differences", lambda *it: compared.append(it[1]) or compare(*it))
    copies.find_copies(printouts(600))
    assert len(compared[0]) <= 64 * 600
