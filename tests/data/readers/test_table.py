import json

import pytest
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.data.readers.source import Source
from repsnet.data.rows import AMENDED
from repsnet.data.schema import CAPTION_QUESTION, FINDINGS_QUESTION
from repsnet.errors import RepsNetError


@pytest.mark.parametrize(
    ("column", "question", "kind"),
    [
        ("Caption", CAPTION_QUESTION, "open"),
        ("report", FINDINGS_QUESTION, "open"),
        ("impression", "What is the impression?", "open"),
        ("label", "What is the label?", "closed"),
    ],
)
def test_without_questions_the_columns_name_gives_one(
    table, ingested, examples, column, question, kind
):
    (example,) = examples(ingested(table(f"File Name,{column}", ["1.png", "Normal."])))
    assert (example.question, example.answer, example.kind) == (question, "Normal.", kind)


def test_columns_can_be_mapped_and_only_chosen_ones_are_stored(table, ingested):
    path = table("Bild,Befund,Fall,Site,Name", ["1.png", "frei", "7.0", "Bern", "Jane Roe"])
    roles = {"image": "Bild", "answer": "befund", "patient_id": "Fall"}
    dataset = ingested(path, columns=roles, keep=["site"])
    (case,) = dataset.cases()
    assert (case.study.patient_id, case.study.metadata) == ("7", {"site": "Bern"})
    assert "Columns not used: Name." in dataset.summary.notes
    assert not dataset.synthetic


def test_fields_and_sections_become_questions_and_blanks_are_counted(table, ingested, examples):
    rows = ["1.png", "Clear.", "Normal.", "CT", "head"], ["2.png", "A mass.", "Tumour.", "MR", ""]
    path = table("image,findings,impression,Modality,body_part", *rows)
    dataset = ingested(path, fields=["modality", "body_part"], sections=["findings", "impression"])
    assert [(e.question, e.answer, e.kind) for e in examples(dataset)][:4] == [
        (FINDINGS_QUESTION, "Clear.", "open"),
        ("What is the impression?", "Normal.", "open"),
        ("What is the modality?", "CT", "closed"),
        ("What is the body part?", "head", "closed"),
    ]
    assert dataset.summary.examples == 7
    assert any('"body_part" is blank in 1 row' in note for note in dataset.summary.notes)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("images", ["1.png|2.png"]),
        ("images", ["1.png; 2.png"]),
        ("images", ["['1.png', '2.png']"]),
        ("image_1,image_2,image_3", ["1.png", "2.png", ""]),
        ("frontal,lateral", [".\\1.png", "2"]),
    ],
)
def test_a_row_may_name_several_images(table, ingested, shades, header, cells):
    assert shades(ingested(table(f"{header},answer", [*cells, "a"]))) == [[1, 2]]


def test_images_are_found_in_an_images_folder_and_by_odd_names(source, table, ingested, shades):
    (source / "images").mkdir()
    (source / "1.png").rename(source / "images" / "a.png")
    (source / "2.png").rename(source / "Roe, 2;b.png")
    (source / "3.png").rename(source / "e\u0301.png")
    names = "a.png", "Roe, 2;b.png", "é.png", str(source / "4.png")
    assert shades(ingested(table("image,answer", *([n, "a"] for n in names)))) == [
        [1],
        [2],
        [3],
        [4],
    ]


def test_windows_paths_are_matched_by_their_end_and_in_any_case(source, table, ingested, shades):
    for folder, shade in (("a", 1), ("b", 2)):
        (source / folder).mkdir()
        (source / f"{shade}.png").rename(source / folder / "im.png")
    names = r"C:\Scans\a\im.png", r"\\pacs\share\B\IM.PNG", r"D:\old\3.png", r".\4.PNG"
    dataset = ingested(table("image,answer", *([name, "a"] for name in names)))
    assert shades(dataset) == [[1], [2], [3], [4]]
    assert "3 Windows paths matched to files by the end." in dataset.summary.notes
    with pytest.raises(RepsNetError, match=r"row 3: .* both end in \"3\.png\""):
        ingested(table("image,answer", [r"C:\p1\3.png", "a"], [r"C:\p2\3.png", "b"]))


def test_a_linked_folder_is_part_of_the_source_and_a_loop_is_not(source, tmp_path):
    (folder := tmp_path / "collection").mkdir()
    for name, target in {"images": source, "twice": source, "self": folder, "up": tmp_path}.items():
        (folder / name).symlink_to(target)
    (source / "back").symlink_to(source)
    assert Source(str(folder)).names == sorted(f"images/{n}.png" for n in range(60))


def test_findings_and_impression_are_both_questions_without_flags(table, ingested, examples):
    path = table("image,Findings,Impression", ["1.png", "Clear.", "Normal."], ["2.png", "", "Ill."])
    assert [(e.question, e.answer) for e in examples(ingested(path))] == [
        (FINDINGS_QUESTION, "Clear."),
        ("What is the impression?", "Normal."),
        ("What is the impression?", "Ill."),
    ]


def test_a_whole_report_is_split_at_its_headings(table, ingested, examples):
    report = (
        "HISTORY: Cough.\r\n\r\nFINDINGS:\r\nLUNGS: Clear.\r\nHEART: Normal.\r\nConclusion: Well."
    )
    path = table("image,report", ["1.png", report], ["2.png", "No heading here."])
    with pytest.raises(RepsNetError, match=r"row 3: .* under a heading findings or impression"):
        ingested(path, headings=True)
    with pytest.raises(RepsNetError, match="add --headings"):
        ingested(path, sections=["findings"])
    (case,) = ingested(path, headings=True, skip_bad=True).cases()
    assert case.study.context == "Cough."
    assert [(e.question, e.answer) for e in case.examples] == [
        (FINDINGS_QUESTION, "LUNGS: Clear.\nHEART: Normal."),
        ("What is the impression?", "Well."),
    ]
    (case,) = ingested(path, headings=True, sections=["history"], skip_bad=True).cases()
    assert (case.study.context, [e.answer for e in case.examples]) == (None, ["Cough."])


NODULE, RETRACTED = "FINDINGS: A nodule.", "FINDINGS: A nodule.\nADDENDUM: There is no nodule."


def test_a_report_with_an_addendum_is_left_out_unless_that_is_asked_for(table, ingested, examples):
    rows = (
        ["a", "1.png", NODULE],
        ["a", "1.png", RETRACTED],
        ["b", "2.png", "ADDENDUM: Wrong patient."],
        ["c", "3.png", "FINDINGS: Clear.\nADDENDUM: None."],
    )
    dataset = ingested(table("study_id,image,report", *rows), headings=True)
    assert [e.answer for e in examples(dataset)] == ["Clear."]
    assert [row.cause for row in dataset.summary.left_out] == [AMENDED] * 3
    path = table("study_id,image,report", rows[1])
    asked = ingested(path, headings=True, sections=["findings", "addendum"])
    assert [e.answer for e in examples(asked)] == ["A nodule.", "There is no nodule."]


def test_an_appended_addendum_takes_out_its_own_study_only(table, ingested, examples):
    rows = ["1.png", NODULE], ["2.png", "FINDINGS: Clear."]
    dataset = ingested(table("image,report", *rows), headings=True)
    # The second file's name is used again, for another report.
    later = table("image,report", ["1.png", RETRACTED], ["2.png", RETRACTED])
    ingest(later, dataset.uri, IngestOptions(append=True))
    assert [e.answer for e in examples(Dataset(dataset.uri))] == ["Clear."]


def test_ids_answers_and_splits_are_read_as_people_type_them(table, ingested):
    rows = (
        ["007", "NA", "Valid"],
        ["7", "1.50", " dev "],
        ["0", "None", "Test."],
        ["", "0", "TRAIN"],
    )
    path = table(" Patient ID,ANSWER,Split,image", *([*r, f"{n}.png"] for n, r in enumerate(rows)))
    found = [
        (c.study.patient_id, e.answer, e.split) for c in ingested(path).cases() for e in c.examples
    ]
    assert found == [
        ("007", "NA", "validation"),
        ("7", "1.50", "validation"),
        ("0", "None", "test"),
        (None, "0", "train"),
    ]


def test_every_bad_header_of_a_folder_is_reported_and_no_report_is_quoted(source, table, ingested):
    table("image,answer", ["1.png", "a"], name="train.csv")
    table("2.png," + "Jane Roe has a mass. " * 3, name="test.csv")
    with pytest.raises(RepsNetError) as caught:
        ingested(source, keep=["site", "ward"])
    assert str(caught.value).count("there is no column") == 4
    assert "Jane" not in str(caught.value)


def test_json_may_hold_splits_lists_and_metadata(source, ingested):
    record = {"image": ["1.png", "2.png"], "answers": [2, "two"], "metadata": {"site": "A"}}
    (source / "t.json").write_text(json.dumps({"val": [record]}))
    (case,) = ingested(source).cases("validation")
    assert (case.examples[0].answer, case.examples[0].alternatives) == ("2", ("two",))
    assert (len(case.study.images), case.study.metadata) == (2, {"site": "A"})


def test_a_placeholder_is_not_a_study(table, ingested, shades):
    path = table("study_id,image,answer", ["N/A", "1.png", "a"], ["N/A", "2.png", "b"])
    assert shades(ingested(path)) == [[1], [2]]


def test_file_names_give_splits_only_when_they_divide_the_data(source, table, ingested):
    table("image,answer", *([f"{n}.png", "a"] for n in range(30)), name="train.csv")
    assert all(ingested(source).splits.values())
    table("image,answer", ["40.png", "a"], name="my_test.csv")
    assert [case.study.id for case in ingested(source).cases("test")] == ["40.png"]
    table("image,answer", ["41.png", "a"], name="latest.csv")
    with pytest.raises(RepsNetError, match="several tables"):
        ingested(source)


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        ("scan,answer", ["1.png", "a"], {}, "no image column among: scan, answer"),
        ("image,answer,answer", ["1.png", "a", "b"], {}, '2 columns are called "answer"'),
        ("image,answer,plane", ["1.png", "a", "b"], {"fields": ["plain"]}, 'mean "plane"'),
        ("image,answer", ["1.png", "a"], {"columns": {"anwser": "answer"}}, 'mean "answer"'),
        ("image,question,answer", ["1.png", " ", "a"], {}, '"question" is blank'),
        ("image,answer,kind", ["1.png", "a", "yes/no"], {}, "neither closed nor open"),
        ("image,answer,mrn", ["1.png", "a", "1.23E+15"], {}, "spreadsheet rounded"),
        ("image,answer", ["https://example.invalid/1.png", "a"], {}, "download it first"),
        ("image,answer,view", ["1.png|2.png", "a", "PA"], {}, "one view for each"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(table, ingested, header, row, options, message):
    with pytest.raises(RepsNetError, match=message):
        ingested(table(header, row), **options)


def test_a_missing_source_or_table_is_named(source, ingested):
    with pytest.raises(RepsNetError, match=r"gone\.csv: there is no such file"):
        ingested(source / "gone.csv")
    with pytest.raises(RepsNetError, match="has no table"):
        ingested(source)


@pytest.mark.slow
def test_medpix_gives_captions_and_three_fields_with_no_patient_shared(real_data, ingested):
    summary = ingested(real_data / "medpix", fields=["modality", "plane", "region"]).summary
    assert summary.kinds == {"open": 1850, "closed": 3 * 1850 - 1}
    assert summary.splits["test"] == 4 * 197
    assert not summary.overlaps


def test_a_name_without_an_extension_that_fits_two_files_is_a_fault(
    source, table, ingested, shades
):
    Image.new("L", (4, 4), 200).save(source / "1.bmp")
    with pytest.raises(RepsNetError, match=r'row 2: image "1" could be "1.png" or "1.bmp"'):
        ingested(table("image,answer", ["1", "a"], ["2", "b"]))
    assert shades(ingested(table("image,answer", ["1.bmp", "a"], ["2", "b"]))) == [[200], [2]]
