import pytest

from repsnet.data.patients import patient_in_path, patient_key
from repsnet.errors import RepsNetError


def notes(dataset):
    return " ".join(dataset.summary.notes)


def is_whole(dataset, patients):
    """Of the 40 images in order, each run of four is one patient's."""
    splits = [case.examples[0].split for case in dataset.cases()]
    return dataset.summary.patients == patients and all(
        len(set(splits[at : at + 4])) == 1 for at in range(0, 40, 4)
    )


def test_spellings_of_one_id_share_a_key_and_other_ids_do_not():
    groups = [["00450", "450", " 450.0", "\uff14\uff15\uff10"], ["ab9", "AB9"], ["0", "00"], ["45"]]
    groups += [["1.2.0"], ["1.2"]]
    keys = [{patient_key(one) for one in group} for group in groups]
    assert [len(found) for found in keys] == [1] * len(groups)
    assert len(set.union(*keys)) == len(groups)
    assert all(patient_key(key) == key for key in set.union(*keys))


@pytest.mark.parametrize(
    ("path", "patient"),
    [
        ("set/valid/patient00417/study2/view1.jpg", "patient00417"),
        ("files/p12/p12345678/s5/a.jpg", "p12345678"),
        ("sub-03/anat/sub-03_T1w.png", "sub-03"),
        ("Patient_9_lateral.png", "Patient_9"),
        ("patients/1.png", None),
        ("part2/p3.png", None),
        ("outpatient2/1.png", None),
    ],
)
def test_a_path_may_say_who_the_patient_is(path, patient):
    assert patient_in_path(path) == patient


@pytest.mark.parametrize("column", ["anon_patient_id", "Pat-Nr", "PatientKey", "metadata.mrn"])
def test_a_column_of_patients_is_known_under_other_names(table, ingested, column):
    dataset = ingested(
        table(f"image,answer,{column}", *([f"{n}.png", "a", n // 4] for n in range(40)))
    )
    assert is_whole(dataset, 10)
    assert "keeping patients" in notes(dataset)


def test_patients_are_kept_whole_by_their_folders(source, table, ingested):
    paths = [f"patient{n // 4}/{n}.png" for n in range(40)]
    for n, path in enumerate(paths):
        (source / path).parent.mkdir(exist_ok=True)
        (source / f"{n}.png").rename(source / path)
    assert is_whole(ingested(table("image,answer", *([path, "a"] for path in paths))), 10)


def test_hashing_keeps_the_spellings_of_a_patient_together(table, ingested, tmp_path):
    (tmp_path / "key").write_text("k" * 32)
    rows = ([f"{n}.png", "a", ("0p{}", "P{}")[n % 2].format(n // 4)] for n in range(40))
    assert is_whole(ingested(table("image,answer,mrn", *rows), id_key=str(tmp_path / "key")), 10)


@pytest.mark.parametrize(
    ("header", "cell", "cause"),
    [
        ("ward", lambda n: n, "no column, path or DICOM tag says who they are"),
        ("mrn", lambda n: "", "no column, path or DICOM tag says who they are"),
        ("mrn", lambda n: n or "Unknown", "blank in 1 of 40 studies"),
        ("mrn", lambda n: "ANON", "All 40 studies have the same patient id"),
    ],
)
def test_ingest_says_when_it_could_not_keep_patients_whole(table, ingested, header, cell, cause):
    rows = ([f"{n}.png", "a", cell(n), n // 4] for n in range(40))
    path = table(f"image,answer,{header},who", *rows)
    said = notes(ingested(path))
    assert cause in said
    assert "keeping patients" not in said
    assert is_whole(ingested(path, columns={"patient_id": "who"}), 10)


def test_two_columns_that_could_name_the_patient_are_refused(table, ingested):
    path = table("image,answer,old_patient_id,new_patient_id", ["1.png", "a", "x", "y"])
    with pytest.raises(RepsNetError, match=r"patient_id=old_patient_id.*patient_id=new_patient_id"):
        ingested(path)
    (case,) = ingested(path, columns={"patient_id": "new_patient_id"}).cases()
    assert case.study.patient_id == "y"
