from datetime import datetime, timedelta

import pytest
from PIL import Image
from pydicom import dcmread

from repsnet.data.dataset import KIND, VERSION, Dataset
from repsnet.data.dates import joined, read_time
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.ingest import IngestOptions, ingest, write_part
from repsnet.errors import RepsNetError
from repsnet.storage.artefact import stage_artefact

HEADER = "study_id,patient_id,study_date,split,image,report"
WHOLE = {"validation_fraction": 0, "test_fraction": 0}


@pytest.fixture(autouse=True)
def own_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def visit(number, day, patient="p", split="train"):
    return [number, patient, day, split, f"{number}.png", f"Report {number}."]


def links(dataset):
    """The studies that have an earlier one, by the numbers in their reports."""
    return {
        int(case.examples[0].answer[7:-1]): int(case.study.earlier.report[7:-1])
        for case in dataset.cases()
        if case.study.earlier
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-03-14"], "2024-03-14"),
        (["20240314"], "2024-03-14"),
        (["20240314150500"], "2024-03-14 15:05"),
        (["2024-03-14T15:05:09.25"], "2024-03-14 15:05:09"),
        (["2024-03-14T15:05:00-03:30"], "2024-03-14 18:35"),
        (["2024-03-14T15:05Z"], "2024-03-14 15:05"),
        (["2024年3月14日"], "2024-03-14"),
        (["14.03.2024 9.05"], "2024-03-14 09:05"),
        (["3/14/24 3:05 PM"], "2024-03-14 15:05"),
        (["3/14/98 12:05 a.m."], "1998-03-14 00:05"),
        (["14-Mar-24"], "2024-03-14"),
        (["14MAR2024"], "2024-03-14"),
        (["Thursday, March 14th, 2024"], "2024-03-14"),
        (["2024-03-14 15:05 CET"], "2024-03-14"),
        (["45365.625"], "2024-03-14 15:00"),
        (["45365", "15:05"], "2024-03-14 15:05"),
        (["", "2024-03-14 15:05"], "2024-03-14 15:05"),
        (["20240314", "93000"], "2024-03-14 09:30"),
        (["20240314", "1500.25"], "2024-03-14 00:15"),
        (["2024-03-14", "15:05"], "2024-03-14 15:05"),
        (["2024-03-14", "noon"], "2024-03-14"),
        (["2024-03-14", "1505"], "2024-03-14 15:05"),
        (["2024-03-14", "10.30.15"], "2024-03-14 10:30:15"),
        (["2024-03-14 00:00:00", "15:05"], "2024-03-14 15:05"),
        (["2024-03-14", "1899-12-30 15:05:00"], "2024-03-14 15:05"),
    ],
)
def test_times_are_read_as_people_write_them(cells, expected):
    [text] = joined([(*cells, "")[:2]])
    assert read_time(text, "date", None) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    "cells",
    [
        [("20240301", "1500"), ("20240301", "93000")],  # 00:15:00, whose zeros were dropped
        [("2024-03-01", "2025-06-01 15:00"), ("2024-03-02", "2025-06-01 09:00")],  # a dummy date
        [("2024-03-09", "2024-03-01 15:00"), ("2024-03-08", "2024-03-02 09:00")],  # the reports'
    ],
)
def test_a_column_of_times_never_makes_the_later_study_the_earlier(table, ingested, cells):
    rows = ([*visit(number, day), clock] for number, (day, clock) in enumerate(cells, start=1))
    header = HEADER.replace("study_date", "date") + ",study_time"
    assert links(ingested(table(header, *rows), **WHOLE)) == {2: 1}


def test_a_time_that_a_spreadsheet_has_rounded_is_noted(table, ingested):
    dataset = ingested(table(HEADER, visit(1, "2.02403E+13")), **WHOLE)
    assert any('1 row: "study_date" is not a date' in note for note in dataset.summary.notes)


def test_an_id_that_all_of_many_studies_have_links_none(table, ingested):
    rows = [visit(number, f"2024-01-{number:02d}", "12345") for number in range(1, 21)]
    dataset = ingested(table(HEADER, *rows), **WHOLE)
    assert not links(dataset)
    assert any("20 studies have a time but no known" in note for note in dataset.summary.notes)
    assert len(links(ingested(table(HEADER, *rows, visit(21, "", "q")), **WHOLE))) == 19


def test_a_study_gets_its_patients_last_one_before_it_in_the_same_split(table, ingested):
    rows = [
        visit(3, "2024-03-01"),
        visit(1, "2024-01-01", "P"),
        visit(2, "2024-02-01", split="test"),
        visit(4, "2024-03-01 08:00"),  # may be before or after 3
        visit(5, "2024-03-01 09:00"),
        visit(6, "2024-03-01 09:00"),
        visit(7, ""),
        visit(8, "1900-01-01"),
        visit(9, "2024-02-15", "q"),
        visit(10, "2024-04-01", split="test"),
        *(visit(number, f"2024-01-{number}", "ANON") for number in (11, 12)),
        *(visit(number, f"2024-01-{number}", "") for number in (13, 14)),
    ]
    for ordered in (rows, rows[::-1]):
        dataset = ingested(table(HEADER, *ordered), validation_fraction=0)
        assert links(dataset) == {3: 1, 4: 1, 5: 4, 6: 4, 10: 2}
    assert dataset.summary.linked == 5
    earlier = {case.study.id: case.study.earlier for case in dataset.cases()}["5"].study
    assert (earlier.id, earlier.earlier) == ("4", None)
    assert dataset.study_images(earlier).stills[0].image.getpixel((0, 0)) == 4


def test_another_modality_or_the_same_examination_is_no_earlier_study(table, ingested):
    rows = [
        [*visit(1, "2024-01-01"), "X-ray"],
        [*visit(2, "2024-02-01"), "CT"],
        [*visit(3, "2024-03-01 09:00"), "X-ray"],
        ["3-lateral", "p", "2024-03-01 09:02", "train", "4.png", "Report 3.", "X-ray"],
        ["2-again", "p", "2024-04-01", "train", "2.png", "Report 5.", "CT"],
    ]
    dataset = ingested(table(f"{HEADER},modality", *rows), validation_fraction=0)
    found = {it.study.id: it.study.earlier.study.id for it in dataset.cases() if it.study.earlier}
    assert found == {"3": "1", "3-lateral": "1"}


def test_an_ambiguous_order_of_day_and_month_is_never_guessed(table, ingested):
    rows = [visit(1, "01/02/2024"), visit(2, "02/01/2024")]
    dataset = ingested(path := table(HEADER, *rows), **WHOLE)
    assert not links(dataset)
    assert any("2 rows" in note and "--dates day-first" in note for note in dataset.summary.notes)
    with pytest.raises(RepsNetError, match=r"row 2: .*--dates day-first"):
        ingested(path, columns={"study_date": "study_date"})
    assert links(ingested(path, dates="month-first", **WHOLE)) == {2: 1}
    ingest(path, dataset.uri, IngestOptions(append=True, dates="day-first"))
    assert links(Dataset(dataset.uri)) == {1: 2}
    shown = table(HEADER, *rows, visit(3, "31/12/2024"))
    assert links(ingested(shown, **WHOLE)) == {1: 2, 3: 1}


@pytest.mark.parametrize("keyed", [False, True])
def test_links_follow_appending_and_removal_and_no_real_date_is_stored(table, tmp_path, keyed):
    (key := tmp_path / "key").write_text("k" * 32)
    target, options = tmp_path / "out", {"id_key": str(key)} if keyed else {}
    first = table(HEADER, visit(1, "2024-01-01"), visit(3, "2024-03-01"))
    ingest(first, target, IngestOptions(**options, **WHOLE))
    later = table(HEADER, visit(2, "2024-02-01"), visit(4, "2024-02-01", "q"))
    ingest(later, target, IngestOptions(append=True, **options))
    cases = list((dataset := Dataset(target)).cases())
    assert links(dataset) == {2: 1, 3: 2}
    one, three, two, other = (case.study.time for case in cases)
    assert (two - one, three - two) == (timedelta(31), timedelta(29))
    assert max(three, other) < datetime(2023, 3, 5) and other != two
    with stage_artefact(tmp_path / "part", KIND, VERSION) as staging:
        write_part(staging, dataset, cases[:2])
    part = Dataset(tmp_path / "part")
    assert (links(part), part.summary.linked) == ({3: 1}, 1)
    assert "Report 2" not in str(list(part.cases()))


def test_the_shift_of_a_hashed_patient_cannot_be_worked_out_from_the_dataset(
    table, ingested, tmp_path
):
    (key := tmp_path / "key").write_text("k" * 32)
    [hashed] = ingested(table(HEADER, visit(1, "2024-01-01")), id_key=str(key)).cases()
    [guessed] = ingested(table(HEADER, visit(1, "2024-01-01", hashed.study.patient_id))).cases()
    assert guessed.study.time != hashed.study.time


def test_resplit_and_train_only_link_within_the_splits_that_they_make(table, ingested):
    main = table(HEADER, visit(1, "2024-01-01"), visit(2, "2024-02-01", split="test"))
    assert not links(ingested(main, validation_fraction=0))
    assert links(ingested(main, resplit=True)) == {2: 1}
    main = table(HEADER, visit(1, "2024-01-01"), visit(3, "2024-03-01", "q", "test"))
    rows = visit(2, "2024-02-01", split="test"), visit(4, "2024-01-01", "q")
    more = str(table(HEADER, *rows, name="more.csv"))
    dataset = ingested(main, train_only=(more,), validation_fraction=0)
    assert links(dataset) == {2: 1}
    assert any("across sources for 2 patient ids" in note for note in dataset.summary.notes)


def test_dicom_files_give_the_time_unless_the_table_has_one(ingested, table, tmp_path):
    written = write_dicom_phantoms(tmp_path / "export", 3, size=32, patients=1)
    for study, (day, clock) in zip(written, ["30", "11", "12"], strict=True):
        for path in study.files:
            file = dcmread(path)
            file.StudyDate, file.StudyTime = f"2024010{day}", f"1{clock}0000"
            file.save_as(path)
    rows = [[it.accession, f"Report {n}.", f"2020-01-0{n + 1}"] for n, it in enumerate(written)]
    for column, expected in {"date": {2: 1, 0: 2}, "exam_date": {1: 0, 2: 1}}.items():
        reports = table(f"accession,report,{column}", *rows)
        dataset = ingested(tmp_path / "export", reports=str(reports))
        assert links(dataset) == expected
        assert all(case.study.time.year not in (2020, 2024) for case in dataset.cases())


@pytest.fixture
def tagged(table, ingested, tmp_path):
    """Ingests one patient's DICOM studies of successive days, each with further tags."""

    def run(*studies):
        written = write_dicom_phantoms(tmp_path / "export", len(studies), size=32, patients=1)
        for day, (study, files) in enumerate(zip(written, studies, strict=True), start=1):
            for number, tags in enumerate(files if isinstance(files, list) else [files]):
                file = dcmread(study.files[0])
                file.update({"StudyDate": f"2024010{day}", "SOPInstanceUID": f"1.{number}"} | tags)
                (folder := tmp_path / "tagged" / str(day)).mkdir(parents=True, exist_ok=True)
                file.save_as(folder / str(number))
        rows = ([it.accession, f"Report {n}."] for n, it in enumerate(written, start=1))
        return ingested(tmp_path / "tagged", reports=str(table("accession,report", *rows)))

    return run


def test_another_body_part_or_side_is_no_earlier_study(tagged):
    kinds = ("CHEST", ""), ("KNEE", "L"), ("KNEE", "R"), ("KNEE", "L"), ("CHEST", ""), ("", "")
    dataset = tagged(*({"BodyPartExamined": part, "Laterality": side} for part, side in kinds))
    assert links(dataset) == {4: 2, 5: 1, 6: 5}


@pytest.mark.parametrize(
    ("tag", "values"),
    [
        ("IssuerOfPatientID", ["North", "South"]),
        ("PatientBirthDate", ["19500101", "19700101"]),
        ("PatientName", ["Roe^Jane", "Doe^John"]),
    ],
)
def test_two_people_with_one_patient_id_are_not_linked(tagged, tag, values):
    assert links(tagged({tag: values[0]}, {tag: ""})) == {2: 1}
    dataset = tagged(*({tag: value} for value in values))
    assert not links(dataset)
    assert any("No earlier studies for 1 patient id" in note for note in dataset.summary.notes)


def test_a_capture_that_was_made_days_later_does_not_move_its_study(tagged):
    first = [{"StudyDate": "", "SeriesDate": day} for day in ("20240101", "20240109")]
    assert links(tagged(first, {})) == {2: 1}


def test_mimic_cxrs_metadata_orders_the_studies_of_one_day(ingested, tmp_path):
    lines = ["dicom_id,study_id,StudyDate,StudyTime"]
    for number, clock in enumerate(["213014.531", "930.5", "80556.0"]):
        folder = tmp_path / f"mimic/files/p10/p10000001/s5000000{number}"
        folder.mkdir(parents=True)
        Image.new("L", (4, 4), number).save(folder / f"{number}.png")
        folder.with_suffix(".txt").write_text(f"FINDINGS: Report {number}.")
        lines.append(f"{number},5000000{number},21800506,{clock}")
    (tmp_path / "mimic/mimic-cxr-2.0.0-metadata.csv").write_text("\n".join(lines))
    assert links(ingested(tmp_path / "mimic")) == {2: 1, 0: 2}
