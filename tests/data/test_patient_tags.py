import csv

import numpy as np
import pytest
from pydicom import Dataset as Tags
from pydicom import uid

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.errors import RepsNetError


@pytest.fixture(autouse=True)
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config" / "repsnet" / "id-key"


@pytest.fixture
def scans(source, table):
    """A table of DICOM files, from (shade, PatientID, *further cells) for each."""

    def write(*rows, columns="", name="table.csv"):
        for shade, patient, *_ in rows:
            tags = Tags()
            tags.SOPClassUID, tags.Modality = uid.DigitalXRayImageStorageForPresentation, "DX"
            tags.set_pixel_data(np.full((4, 4), shade, np.uint8), "MONOCHROME2", 8)
            tags.PatientID = patient
            tags.save_as(source / f"{shade}.dcm", enforce_file_format=True)
        lines = ([f"{shade}.dcm", f"Report {shade}.", *cells] for shade, _, *cells in rows)
        return table(f"image,report{columns}", *lines, name=name)

    return write


def append(path, dataset, **options):
    ingest(path, dataset.uri, IngestOptions(append=True, **options))
    return Dataset(dataset.uri)


def patients(dataset):
    return [case.study.patient_id for case in dataset.cases()]


def splits(dataset):
    return [case.examples[0].split for case in dataset.cases()]


def notes(dataset):
    return " ".join(dataset.summary.notes)


def test_splits_keep_the_files_patients_whole_and_store_no_id_in_clear(scans, ingested):
    spellings = ("MRN{}", "mrn{}", "00MRN{}")
    dataset = ingested(scans(*((n, spellings[n // 10].format(n % 10)) for n in range(30))))
    assert splits(dataset) == splits(dataset)[:10] * 3 and len(set(splits(dataset))) == 3
    assert dataset.summary.patients == 10 and "keeping patients" in notes(dataset)
    stored = f"{list(dataset.cases())} {dataset.summary.model_dump_json(exclude={'uri'})}"
    assert "mrn" not in stored.lower()


def test_the_audit_sees_a_patient_in_two_given_splits(scans, ingested):
    rows = (1, "A", "train"), (2, "B", "validation"), (3, "A", "test")
    [overlap] = ingested(scans(*rows, columns=",split")).summary.overlaps
    assert (overlap.split, overlap.earlier, overlap.patients) == ("test", "train", 1)


@pytest.mark.parametrize(
    ("tag", "known", "note"),
    [
        (lambda n: "", 0, "no column, path or DICOM tag says"),
        (lambda n: "ANON", 0, "All 12 studies have the same patient id"),
        (lambda n: "XXXX", 0, "All 12 studies have the same patient id"),
        (lambda n: f"A{n}" * (n < 4), 4, "blank in 8 of 12 studies"),
        (lambda n: f"A{n}" if n < 4 else "Anonymous", 4, "In 8 studies, a DICOM patient id such"),
    ],
)
def test_ids_that_say_nothing_are_named_and_join_nobody(scans, ingested, key, tag, known, note):
    dataset = ingested(scans(*((n, tag(n)) for n in range(12))))
    assert dataset.summary.patients == known and len(set(splits(dataset))) == 3
    assert note in notes(dataset) and key.exists() == bool(known)


def test_a_column_wins_and_its_blanks_are_filled_by_the_tags(scans, ingested, key):
    rows = (1, "T1", "a"), (2, "T1", ""), (3, "", "b"), (4, "B", "")
    shared = (5, "X", "c"), (6, "X", "d"), (7, "X", "")
    dataset = ingested(scans(*rows, *shared, columns=",patient_id"))
    assert patients(dataset) == ["a", "a", "b", "b", "c", "d", None] and not key.exists()


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (("A", ""), ("a", "")),
        (("A", "A"), ("A", "")),
        (("A", ""), ("", "A")),
        (("A", ""), ("A", "research-1")),
    ],
)
@pytest.mark.parametrize("appended", [True, False])
def test_later_studies_follow_their_patient(scans, ingested, first, later, appended):
    rows = (1, *first, "test"), (2, "B", "", "train"), (3, "C", "", "validation")
    one = scans(*rows, columns=",patient_id,split")
    two = scans((4, *later), (5, *later), columns=",patient_id", name="later.csv")
    dataset = append(two, ingested(one)) if appended else ingested([one, two])
    assert splits(dataset)[3:] == ["test", "test"] and dataset.summary.patients == 3


def test_a_repeated_row_keeps_the_patient_that_a_column_gave(scans, ingested):
    dataset = ingested(scans((1, "T1", "a"), (2, "T2", "b"), columns=",patient_id"))
    assert patients(append(scans((1, "T1"), (3, "T1")), dataset)) == ["a", "b", "a"]


def test_appending_needs_the_key_and_takes_it_as_a_file(scans, ingested, key, tmp_path):
    dataset = ingested(scans((1, "A"), (2, "B")))
    kept, later = key.rename(tmp_path / "kept"), scans((1, "A"), (3, "A"))
    with pytest.raises(RepsNetError, match="Pass the --id-key that it was made with"):
        append(later, dataset)
    one, _, three = append(later, dataset, id_key=str(kept)).cases()
    assert (three.study.id, three.study.patient_id) == ("3.dcm", one.study.patient_id)


def test_the_hash_is_a_columns_and_the_map_leads_back(scans, ingested, tmp_path):
    way_back = tmp_path / "map.csv"
    tagged = patients(ingested(scans((1, "A"), (2, "B")), id_map=str(way_back)))
    with way_back.open(encoding="utf-8-sig") as file:
        back = {line["hash"]: line["value"] for line in csv.DictReader(file)}
    assert [back[patient] for patient in tagged] == ["A", "B"]
    named = scans((1, "", "A"), (2, "", "B"), columns=",patient_id")
    assert patients(ingested(named, id_map=str(way_back))) == tagged


def test_a_dataset_without_patients_learns_those_of_repeated_rows(scans, ingested):
    dataset = ingested(scans((1, "", "test"), (2, "", "train"), columns=",split"))
    dataset = append(scans((1, "A"), (3, "A"), (4, "B")), dataset)
    one, two, three, _ = patients(dataset)
    assert one == three and one and not two and splits(dataset)[2] == "test"
    assert "No patient is known for 1 earlier study" in notes(dataset)


def test_an_old_leak_comes_to_light_and_costs_no_correction(scans, table, ingested):
    given = (1, "", "test"), (2, "", "train"), (3, "", "validation")
    dataset = ingested(scans(*given, columns=",split"))
    scans((1, "A"), (2, "A"), (3, "B"))
    rows = ["1.dcm", "Corrected."], ["2.dcm", "Report 2."], ["3.dcm", "Report 3."]
    later = append(table("image,report", *rows), dataset)
    assert next(iter(later.cases())).examples[0].answer == "Corrected."
    assert [overlap.patients for overlap in later.summary.overlaps] == [1]
