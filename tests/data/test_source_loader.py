import shutil

import pytest

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.errors import RepsNetError

HEADER = "study_id,image,patient_id,answer"


def append(path, dataset, **options):
    ingest(path, dataset.uri, IngestOptions(append=True, **options))
    return Dataset(dataset.uri)


def sides(dataset):
    return {case.study.id: case.examples[0].split for case in dataset.cases()}


@pytest.mark.slow
def test_appending_needs_no_old_image_and_equals_ingesting_all(
    store, source, table, ingested, shades
):
    rows = [[f"s{n}", f"{n}.png", n % 45, "yes"] for n in range(60)]
    whole = ingested(table(HEADER, *rows), test_fraction=0.4)
    ingest(table(HEADER, *rows[:30]), store, IngestOptions(test_fraction=0.4))
    for n in range(30):
        (source / f"{n}.png").unlink()
    grown = append(table(HEADER, *rows), Dataset(store))
    assert list(grown.cases()) == list(whole.cases())
    assert shades(grown) == [[n] for n in range(60)]
    assert [(t.read, t.kept, t.left_out) for t in grown.summary.sources] == [
        (30, 30, {}),
        (60, 30, {"already in the dataset": 30}),
    ]
    assert append(table(HEADER, *rows), grown).fingerprint == grown.fingerprint


def test_a_known_patient_or_image_stays_in_its_split_and_a_leak_is_left_out(table, ingested):
    first = table(
        f"{HEADER},split", ["a", "1.png", "007", "x", "test"], ["b", "2.png", "8", "x", "val"]
    )
    dataset = ingested(first)
    rows = ["c", "3.png", "7", "x"], ["d", "2.png", "9", "x"], ["e", "4.png", "9", "x"]
    dataset = append(table(HEADER, *rows), dataset)
    assert [sides(dataset)[name] for name in "cde"] == ["test", "validation", "validation"]
    rows = ["f", "5.png", "7", "x", "train"], ["g", "1.png|2.png", "", "x", "test"]
    dataset = append(table(f"{HEADER},split", *rows, ["h", "6.png", "", "x", "test"]), dataset)
    assert sides(dataset).keys() == set("abcdeh")
    assert len(dataset.summary.left_out) == 2
    assert not dataset.summary.overlaps


def test_added_studies_follow_the_datasets_conditions(table, ingested):
    header = f"{HEADER},date"
    first = table(header, ["a", "1.png", "p", "x", "2023-01-01"])
    dataset = ingested(first, test_where=["date>=2024-01-01"])
    later = table(
        header, ["b", "2.png", "p", "x", "2024-05-01"], ["c", "3.png", "q", "x", "2024-05-01"]
    )
    assert sides(append(later, dataset)) == {"a": "train", "c": "test"}


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (["a", "1.png", "q", "amended"], {}, "another patient"),
        (["a", "2.png", "q", "x"], {}, "this id and other images"),
        (["b", "gone.png", "q", "x"], {}, "not found"),
        (["b", "2.png", "q", "x"], {"test_fraction": 0.5}, "--test-fraction differs"),
    ],
)
def test_a_refused_addition_leaves_the_dataset_whole(
    table, ingested, shades, row, options, message
):
    dataset = ingested(table(HEADER, ["a", "1.png", "p", "x"]))
    with pytest.raises(RepsNetError, match=message):
        append(table(HEADER, row), dataset, **options)
    assert Dataset(dataset.uri).fingerprint == dataset.fingerprint
    assert shades(dataset) == [[1]]


def test_hashed_ids_are_added_to_only_under_the_same_key(table, ingested, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name * 32)
    dataset = ingested(table(HEADER, ["a", "1.png", "p", "x"]), id_key=str(tmp_path / "a"))
    later = table(HEADER, ["b", "2.png", "p", "x"])
    for key in (None, str(tmp_path / "b")):
        with pytest.raises(RepsNetError, match="another key"):
            append(later, dataset, id_key=key)
    summary = append(later, dataset, id_key=str(tmp_path / "a")).summary
    assert (summary.studies, summary.patients) == (2, 1)


def test_the_same_file_name_in_another_month_is_another_study(source, table, ingested, shades):
    dataset = ingested(table("image,label", ["1.png", "normal"]))
    path = table("image,label", ["1.png", "effusion"])
    shutil.copy(source / "2.png", source / "1.png")
    for _ in range(2):
        assert shades(append(path, dataset)) == [[1], [2]]


def test_sources_merge_by_image_and_not_by_id_alone(table, ingested, examples, shades):
    header = "id,study_id,image,question,answer"
    first = table(header, [1, "s", "1.png", "Side?", "left"], [2, "t", "2.png", "Side?", "right"])
    rows = [1, "s", "1.png", "Size?", "big"], [2, "t", "3.png", "Side?", "right"]
    dataset = ingested([first, table(header, *rows, name="more.csv")])
    assert shades(dataset) == [[1], [2], [3]]
    assert [len(case.examples) for case in dataset.cases()] == [2, 1, 1]
    assert len({example.id for example in examples(dataset)}) == 4


def test_a_train_only_source_leaves_the_held_out_splits_as_they_were(table, ingested):
    main = table(HEADER, *([f"s{n}", f"{n}.png", n, "x"] for n in range(20)))
    alone = ingested(main)
    rows = [[f"t{n}", f"{n}.png", "", "x", "test"] for n in range(50)]
    merged = ingested(main, train_only=[str(table(f"{HEADER},split", *rows, name="more.csv"))])
    held_out = list(alone.cases("validation", "test"))
    assert list(merged.cases("validation", "test")) == held_out
    assert merged.splits["train"] == alone.splits["train"] + 50 - len(held_out)
    assert not merged.summary.overlaps


def test_the_faults_of_all_sources_come_together(table, ingested):
    paths = [table("image,answer", [f"{name}.png", "x"], name=f"{name}.csv") for name in "ab"]
    with pytest.raises(RepsNetError, match=r'(?s)"a\.png" not found.*"b\.png" not found'):
        ingested(paths)


def test_the_splits_of_one_source_are_not_taken_for_several_sources(table, ingested):
    paths = [
        table("image,answer", ["1.png", "x"], name=f"{name}.csv") for name in ("train", "test")
    ]
    with pytest.raises(RepsNetError, match="Give the folder"):
        ingested(paths)
