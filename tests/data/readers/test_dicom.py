import csv
import stat

import numpy as np
import pytest
from pydicom import Dataset as Tags
from pydicom import uid

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.data.modalities import known_modalities
from repsnet.errors import RepsNetError

SECRETS = ("Roe", "MRN77", "0044", "1.2.840.99", "General Hospital")


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Three studies of two patients, in folders that say nothing about which is which."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    folder = tmp_path / "export"
    scan(folder, 1, 1, ViewPosition="LL")
    scan(folder, 2, 1, ViewPosition="PA")
    scan(folder, 3, 2, StudyDate="20240301")
    scan(folder, 4, 3, PatientID="MRN778", Modality="CT")
    reports(folder, ["00441", "One."], ["00442", "Two."], ["00443", "Three."])
    return folder


def scan(folder, shade, study, **tags):
    dataset = Tags()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.full((4, 4), shade, np.uint8), "MONOCHROME2", 8)
    usual = {
        **{"StudyInstanceUID": f"1.2.840.99.{study}", "AccessionNumber": f"0044{study}"},
        **{"PatientID": "MRN777", "PatientName": "Roe^Jane", "StudyDate": "20230101"},
        **{"Modality": "DX", "InstitutionName": "General Hospital"},
    }
    dataset.update(usual | tags)
    path = folder / f"Roe {shade % 2}" / f"IM{shade}"
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def reports(folder, *rows, header="Accession Number,Report"):
    with (folder / "reports.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def by_report(dataset):
    return {case.examples[0].answer: case.study for case in dataset.cases()}


def stored_text(dataset):
    return (
        f"{list(dataset.cases())} {dataset.summary.model_dump_json(exclude={'uri', 'fingerprint'})}"
    )


def test_files_are_grouped_by_their_tags_and_joined_to_reports(export, ingested, shades):
    dataset = ingested(export)
    one, two, three = by_report(dataset).values()
    assert (dataset.summary.format, shades(dataset)) == ("dicom", [[2, 1], [3], [4]])
    assert [image.view for image in one.images] == ["pa", "ll"]
    assert one.patient_id == two.patient_id != three.patient_id
    assert three.metadata == {"modality": "CT"}


@pytest.mark.parametrize(
    ("header", "keys", "options"),
    [
        ("StudyInstanceUID", ["1.2.840.99.2"], {}),
        ("accession", ["442.0"], {}),
        ("study_id,accession,study_uid", ["00441", "", "1.2.840.99.2"], {}),
        ("order", ["00442"], {"columns": {"study_id": "order"}, "format": "dicom"}),
    ],
    ids=["uid", "zeros lost", "either", "named"],
)
def test_each_way_to_name_a_study(export, ingested, shades, header, keys, options):
    reports(export, [*keys, "Two."], header=f"{header},report")
    dataset = ingested(export, **options)
    assert shades(dataset) == [[3]]
    assert dataset.summary.sources[0].left_out == {"a DICOM study with no report": 2}


def test_no_id_name_or_other_tag_is_stored_even_of_what_is_left_out(export, ingested):
    (export / "Roe 0" / "IM4").write_bytes((export / "Roe 0" / "IM4").read_bytes()[:-3])
    (export / "Roe 0" / "cut").write_bytes((export / "Roe 0" / "IM2").read_bytes()[:400])
    scan(export, 5, 5)
    rows = [["00441", "MRN777", "One."], ["00443", "MRN778", "Three."], ["00449", "MRN779", "?"]]
    reports(export, *rows, header="accession,mrn,report")
    with pytest.raises(RepsNetError, match=r"(?s)3 rows.*Roe 0/cut.*Roe 0/IM4"):
        ingested(export)
    dataset = ingested(export, skip_bad=True)
    assert (dataset.summary.studies, len(dataset.summary.left_out)) == (1, 5)
    assert not [secret for secret in SECRETS if secret in stored_text(dataset)]


def test_named_tags_are_stored_and_others_only_choose_the_cohort(export, ingested):
    dataset = ingested(export, tags=["institution_name"], where=["StudyDate>=2024-01-01"])
    (case,) = dataset.cases()
    assert case.study.metadata == {"modality": "DX", "InstitutionName": "General Hospital"}
    assert case.examples[0].answer == "Two."
    with pytest.raises(RepsNetError, match='Did you mean "StudyDate"'):
        ingested(export, tags=["StudyDat"])


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("accession,patient_id", ["00441", "MRN778"], "another patient"),
        ("accession,study_uid", ["00441", "1.2.840.99.2"], "name different studies"),
        ("accession", ["00448"], "several patients"),
        ("accession", ["441"], "fits several"),
        ("accession", [""], "no accession number"),
    ],
)
def test_a_doubtful_join_is_a_fault(export, ingested, header, row, message):
    scan(export, 6, 6, AccessionNumber="00448")
    scan(export, 7, 7, AccessionNumber="00448", PatientID="MRN778")
    scan(export, 8, 8, AccessionNumber="0441")
    reports(export, [*row, "Text."], header=f"{header},report")
    with pytest.raises(RepsNetError, match=f"row 2: .*{message}"):
        ingested(export)


def test_pages_are_left_out_and_counted(export, ingested, shades):
    scan(export, 5, 3, PatientID="MRN778", SeriesDescription="Dose Report", SeriesNumber=999)
    scan(export, 6, 1, ConversionType="SD")
    scan(export, 7, 2, Modality="DOC")
    dataset = ingested(export)
    assert shades(dataset) == [[2, 1], [3], [4]]
    assert "2 files passed over: a document." in stored_text(dataset)
    assert "1 file passed over: a dose or protocol page." in stored_text(dataset)


def test_a_report_whose_study_has_only_pages_is_told_so(export, ingested):
    scan(export, 4, 3, ConversionType="SD")
    with pytest.raises(RepsNetError, match=r"row 4: .*only pages"):
        ingested(export)


@pytest.mark.parametrize("most", [16, 2])
def test_a_page_among_a_rows_files_is_left_out_and_counted(export, ingested, shades, most):
    scan(export, 5, 1, SeriesDescription="Dose Report")
    rows = ["Roe 1/IM1|Roe 0/IM2|Roe 1/IM5", "One."], ["Roe 1/IM5", "Two."]
    reports(export, *rows, header="image,report")
    dataset = ingested(export, max_images=most)
    assert shades(dataset) == [[2, 1]]  # the frontal view first, as in `predict`
    assert "1 file passed over: a dose or protocol page." in dataset.summary.notes
    [row] = dataset.summary.left_out
    assert row.where.endswith("row 3") and "only pages" in row.cause


@pytest.mark.parametrize("most", [16, 1])
@pytest.mark.parametrize(
    "rows",
    [
        [["a", "Roe 1/IM1|Roe 0/IM2|Roe 0/IM4", "One."]],
        [["a", "Roe 1/IM1", "One."], ["a", "Roe 0/IM4", "One."]],
    ],
)
def test_a_tables_study_with_files_of_two_patients_is_a_fault(export, ingested, rows, most):
    reports(export, *rows, ["b", "Roe 1/IM3", "Two."], header="study_id,image,report")
    with pytest.raises(RepsNetError, match=rf"row {len(rows) + 1}: .*name several patients"):
        ingested(export, max_images=most)


def test_a_row_may_name_two_studies_of_one_patient_and_stores_no_id_of_theirs(export, ingested):
    scan(export, 3, 2, PatientID="0mrn777")
    reports(export, ["Roe 1/IM1|Roe 1/IM3", "One."], header="image,report")
    dataset = ingested(export)
    assert dataset.summary.images == 2 and "mrn777" not in stored_text(dataset).lower()


def test_the_join_knows_a_patient_however_the_id_is_written(export, ingested):
    scan(export, 1, 1, PatientID="00MRN777")
    assert ingested(export).summary.patients == 2
    reports(export, ["00442", "Two.", "mrn778"], header="accession,report,patient_id")
    with pytest.raises(RepsNetError, match="belong to another patient"):
        ingested(export)


def test_a_files_own_modality_overrules_the_tables(export, ingested):
    scan(export, 3, 2, Modality="OT")
    rows = ["Roe 0/IM4", "One.", "MRI"], ["Roe 1/IM3", "Two.", "Ultrasound"]
    reports(export, *rows, header="image,report,modality")
    assert known_modalities(ingested(export).cases()) == ["CT", "US"]


def test_files_with_one_id_and_two_names_are_several_patients(export, ingested):
    scan(export, 5, 1, PatientName="Doe^Jo")
    with pytest.raises(RepsNetError, match=r"row 2: .*several patients"):
        ingested(export)


def test_a_long_series_is_sampled(export, ingested, shades):
    for shade in range(10, 30):
        scan(export, shade, 4, InstanceNumber=shade)
    reports(export, ["00444", "Four."])
    assert shades(ingested(export, max_images=4)) == [[12, 17, 22, 27]]


def test_the_table_may_lie_elsewhere_and_is_asked_for(export, ingested, tmp_path):
    table = (export / "reports.csv").rename(tmp_path / "reports.csv")
    with pytest.raises(RepsNetError, match="--reports TABLE"):
        ingested(export)
    assert ingested(export, reports=str(table)).summary.studies == 3


def test_a_table_that_names_dicom_files_is_an_ordinary_table(export, ingested, shades):
    reports(export, ["Roe 1/IM3", "00442", "Two."], header="image,accession,report")
    dataset = ingested(export)
    assert (dataset.summary.format, shades(dataset)) == ("table", [[3]])
    hashed = ingested(export, id_map=str(export.parent / "map.csv"))
    assert "0044" in stored_text(dataset)
    assert "00442" not in stored_text(hashed)


def test_hashes_depend_on_the_key_and_the_map_leads_back(export, ingested, tmp_path):
    key, way_back = tmp_path / "key", tmp_path / "map.csv"
    key.write_text("a key of our own, long enough\r\n")
    first, again = by_report(ingested(export)), by_report(ingested(export))
    study = by_report(ingested(export, id_key=str(key), id_map=str(way_back)))["Two."]
    assert first == again
    assert {study.id, study.patient_id}.isdisjoint({first["Two."].id, first["Two."].patient_id})
    assert {
        (study.id, "study", "1.2.840.99.2"),
        (study.id, "accession", "00442"),
        (study.patient_id, "patient", "MRN777"),
    } < set(map(tuple, csv.reader(way_back.read_text().splitlines())))
    for secret in (way_back, tmp_path / "config" / "repsnet" / "id-key"):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


def test_a_weak_key_and_a_misplaced_map_are_refused(export, tmp_path):
    (tmp_path / "key").write_text("1234")
    for options, message in [
        ({"id_key": str(tmp_path / "key")}, "at least 16"),
        ({"id_map": str(tmp_path / "dataset" / "map.csv")}, "inside the dataset"),
        ({"id_map": str(export / "reports.csv")}, "not an id map"),
    ]:
        with pytest.raises(RepsNetError, match=message):
            ingest(export, tmp_path / "dataset", IngestOptions(**options))


def test_a_later_month_joins_its_patients_and_extends_the_map(export, tmp_path):
    target, way_back = tmp_path / "dataset", str(tmp_path / "map.csv")
    ingest(export, target, IngestOptions(id_map=way_back))
    scan(tmp_path / "later", 9, 9)
    reports(tmp_path / "later", ["00449", "Nine."])
    ingest(tmp_path / "later", target, IngestOptions(id_map=way_back, append=True))
    studies = by_report(Dataset(target))
    assert studies["Nine."].patient_id == studies["One."].patient_id
    assert (tmp_path / "map.csv").read_text().count(",accession,") == 4
