"""What --append remembers, notices and corrects."""

import json
import shutil

import pytest

from repsnet import api
from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.storage.artefact import write_artefact

HEADER = "study_id,image,question,answer"
AGES = "image,answer,age"


def append(path, dataset, **options):
    api.ingest(path, dataset.uri, append=True, **options)
    return Dataset(dataset.uri)


def answers(dataset):
    return [example.answer for case in dataset.cases() for example in case.examples]


def as_format_2(dataset, target):
    with write_artefact(target, "dataset", 2) as folder:
        shutil.copytree(dataset.artefact.local_folder(), folder, dirs_exist_ok=True)
        summary = json.loads((folder / "summary.json").read_text())
        del summary["read_rule"], summary["hashes_as_written"]
        (folder / "summary.json").write_text(json.dumps(summary))
    return Dataset(target)


def test_the_cohort_is_remembered_and_a_new_condition_adds_to_it(table, ingested, shades):
    dataset = ingested(table(AGES, ["1.png", "a", 50]), where=["age>=18"])
    dataset = append(table(AGES, ["2.png", "a", 9], ["3.png", "a", 30]), dataset)
    rows = ["4.png", "a", 9], ["5.png", "a", 30], ["6.png", "b", 30]
    dataset = append(table(AGES, *rows), dataset, where="answer=a")
    assert shades(dataset) == [[1], [3], [5]]
    dataset = append(table(AGES, ["7.png", "a", 17]), dataset, where="age>=16")
    assert shades(append(table(AGES, ["8.png", "a", 17]), dataset)) == [[1], [3], [5], [7]]


def test_a_source_without_the_cohorts_column_needs_its_own_flags(table, ingested, shades):
    dataset = ingested(table(AGES, ["1.png", "a", 50]), where=["age>=18"])
    path = table("image,answer", ["2.png", "a"])
    with pytest.raises(RepsNetError, match=r'(?s)no column "age".*"age>=18".*--own-flags'):
        append(path, dataset)
    assert shades(append(path, dataset, own_flags=True)) == [[1], [2]]


def test_columns_and_headings_are_remembered_for_the_tables_that_have_them(table, ingested):
    header, report = "Bild,Text,plane,site", "HISTORY: Fever.\nFINDINGS: {}"
    flags = {"columns": {"image": "Bild"}, "fields": ["plane"], "keep": ["site"], "headings": True}
    dataset = ingested(table(header, ["1.png", report.format("Clear."), "axial", "A"]), **flags)
    dataset = append(table(header, ["2.png", report.format("Mass."), "coronal", "B"]), dataset)
    dataset = append(table("image,question,answer", ["3.png", "Side?", "left"]), dataset)
    assert answers(dataset) == ["Clear.", "axial", "Mass.", "coronal", "left"]
    assert [c.study.metadata for c in dataset.cases()] == [{"site": "A"}, {"site": "B"}, {}]
    assert any("lacks these columns" in note for note in dataset.summary.notes)


def test_format_2_is_asked_for_its_cohort_once(table, ingested, shades, tmp_path):
    made = ingested(table(AGES, ["1.png", "a", 50], ["2.png", "a", 5]), where=["age>=18"])
    old = as_format_2(made, tmp_path / "old")
    assert list(old.cases()) == list(made.cases())
    path = table(AGES, ["3.png", "a", 6], ["4.png", "a", 60])
    with pytest.raises(RepsNetError, match=r'"age".*--where once more, or pass --own-flags'):
        append(path, old)
    assert shades(append(path, as_format_2(made, tmp_path / "all"), own_flags=True))[1] == [3]
    grown = append(path, old, where="age>=18")
    assert shades(append(table(AGES, ["5.png", "a", 7]), grown)) == [[1], [4]]


def test_format_2_goes_on_hashing_patients_as_it_did(table, ingested, tmp_path):
    (tmp_path / "key").write_text("k" * 32)
    key, header = str(tmp_path / "key"), "image,mrn,answer"
    made = ingested(table(header, ["1.png", "007", "a"]), id_key=key, hashes_as_written=True)
    dataset = as_format_2(made, tmp_path / "old")
    for name in ("2.png", "3.png"):
        dataset = append(table(header, [name, "007", "a"]), dataset, id_key=key)
    assert (dataset.summary.studies, dataset.summary.patients) == (3, 1)


@pytest.mark.parametrize("header", ["study_id,image,answer", "other,image,answer"])
@pytest.mark.parametrize(("cell", "after"), [("1.png", [9]), ("2.png|1.png", [2, 9])])
def test_replaced_images_are_noticed(source, table, ingested, shades, header, cell, after):
    path = table(header, ["a", cell, "x"], ["b", "3.png", "y"])
    dataset = ingested(path)
    gone = next(dataset.cases()).study.images[-1].sha256
    shutil.copy(source / "9.png", source / "1.png")
    with pytest.raises(RepsNetError, match=r"row 2: .* other images.*--replace.*another study_id"):
        append(path, dataset)
    replaced = append(path, dataset, replace=True)
    assert (shades(replaced), answers(replaced)) == ([after, [3]], ["x", "y"])
    with pytest.raises(RepsNetError, match="has no image"):
        replaced.image(gone)
    assert append(path, replaced).fingerprint == replaced.fingerprint
    assert shades(append(table(HEADER, ["c", "8.png", "Side?", "x"]), replaced))[-1] == [8]


@pytest.mark.parametrize("rows", [[["1.png", "x"]], [["1.png", "amended"], ["2.png", "y"]]])
def test_old_text_or_an_old_image_shows_that_a_file_was_replaced(source, table, ingested, rows):
    dataset = ingested(table("image,answer", ["1.png", "x"], ["2.png", "y"]))
    shutil.copy(source / "9.png", source / "1.png")
    with pytest.raises(RepsNetError, match="another study_id"):
        append(table("image,answer", *rows), dataset)
    assert append(table("study_id,image,answer", ["new", *rows[0]]), dataset).count() == 3


def test_a_study_that_was_sampled_is_not_taken_for_a_changed_one(table, ingested):
    path = table("study_id,image,answer", *(["a", f"{n}.png", "x"] for n in range(5)))
    dataset = ingested(path, max_images=2)
    assert append(path, dataset).fingerprint == dataset.fingerprint


def test_a_correction_takes_the_place_of_the_earlier_answer(table, ingested, examples):
    rows = [[n, f"{n}.png", question, "no"] for n in range(8) for question in ("Mass?", "Fluid?")]
    dataset = ingested(table(HEADER, *rows))
    before = [(e.id, e.split) for e in examples(dataset)]
    later = [[n, f"{n}.png", "mass", "yes", "Fever."] for n in range(8)]
    dataset = append(table(f"{HEADER},context", *later), dataset)
    assert answers(dataset) == ["yes", "no"] * 8
    assert [(e.id, e.split) for e in examples(dataset)] == before
    assert {case.study.context for case in dataset.cases()} == {"Fever."}
    assert any("8 earlier answers replaced" in note for note in dataset.summary.notes)


def test_exports_without_ids_correct_by_image_and_in_their_order(source, table, ingested):
    dataset = ingested(table(f"{HEADER},split", ["a", "1.png", "Mass?", "no", "train"]))
    shutil.copy(source / "1.png", source / "copy.png")
    exports = []
    for number, answer in enumerate(["yes", "maybe", "yes"]):
        row = ["copy.png", "Mass?", answer, "train", f"model {number}"]
        header = "image,question,answer,split,metadata.drafted_by"
        exports.append(table(header, row, name=f"export-{number}.csv"))
        dataset = append(exports, dataset)
        assert answers(dataset) == [answer]
        assert append(exports, dataset).fingerprint == dataset.fingerprint


def test_an_old_export_does_not_undo_a_correction_unasked(table, ingested):
    old = table(HEADER, ["a", "1.png", "Mass?", "no"], name="old.csv")
    dataset = append(table(HEADER, ["a", "1.png", "Mass?", "yes"]), ingested(old))
    with pytest.raises(RepsNetError, match=r"older, pass --skip-bad.* newer, --replace"):
        append(old, dataset)
    assert answers(append(old, dataset, skip_bad=True)) == ["yes"]
    assert answers(append(old, dataset, replace=True)) == ["no"]


def test_one_answer_does_not_replace_several_unasked(table, ingested):
    rows = [["a", "1.png", "Describe it.", text] for text in "xyz"]
    dataset = ingested(table(HEADER, *rows[:2]))
    with pytest.raises(RepsNetError, match=r"repeat them in the source.*--replace"):
        append(table(HEADER, rows[2]), dataset)
    assert answers(append(table(HEADER, *rows), dataset)) == ["x", "y", "z"]
    assert answers(append(table(HEADER, [*rows[0][:3], "w"]), dataset, replace=True)) == ["w"]


def test_merged_sources_that_disagree_are_refused_until_one_is_appended(table, ingested):
    paths = [table(HEADER, ["a", "1.png", "Mass?", a], name=f"{a}.csv") for a in ("no", "yes")]
    with pytest.raises(RepsNetError, match=r"another answer.*--append"):
        ingested(paths)
    assert answers(append(paths[1], ingested(paths[0]))) == ["yes"]
    with pytest.raises(RepsNetError, match="Pass --append"):
        ingested(paths, replace=True)
