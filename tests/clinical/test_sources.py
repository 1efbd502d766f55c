"""Training data and batches of drafts, from a PACS and from a worklist."""

import csv
import io
import shutil
import stat
import subprocess
import sys
import threading
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pydicom import dcmread, uid
from typer.testing import CliRunner

import repsnet
from repsnet.cli.main import app
from repsnet.clinical.schemas import Draft, Images, Sighting
from repsnet.data.dataset import Dataset
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.phantom_series import write_volume
from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.data.rows import AMENDED
from repsnet.errors import RepsNetError
from repsnet.exports.oru import as_oru
from repsnet.exports.signed import NO_MODEL, ImageReference
from repsnet.exports.sr import as_verified_sr
from repsnet.pacs import Pacs
from repsnet.storage import files
from repsnet.storage.artefact import find_artefact

from . import desk

pytestmark = pytest.mark.slow
sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
KILLED_AT_THE_SIXTH_FILE = """
import os, sys, repsnet
from repsnet.pacs import Pacs
retrieve, count = Pacs.retrieve, iter(range(99))
Pacs.retrieve = lambda *given: os.kill(os.getpid(), 9) if next(count) == 5 else retrieve(*given)
repsnet.ingest(sys.argv[1], sys.argv[2], format="dicomweb", reports=sys.argv[3])
"""


@pytest.fixture
def studies(orthanc, tmp_path):
    """Twelve studies of eight patients, on 1 to 12 March, in a folder and in the PACS."""
    days = {"last": datetime(2024, 3, 12, 9), "apart": timedelta(days=1)}
    written = write_dicom_phantoms(tmp_path / "export", 12, size=32, patients=8, **days)
    compressed = dcmread(written[0].files[0])
    compressed.compress(uid.RLELossless, generate_instance_uid=False)
    compressed.save_as(written[0].files[0])
    orthanc.send(*(file for study in written for file in study.files))
    return written


@pytest.fixture
def table(studies, tmp_path):
    """The reports of all but the last."""
    path = tmp_path / "export" / "reports.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    return path


@pytest.fixture
def fetched(monkeypatch):
    """The instances that this process retrieves."""
    retrieve, seen = Pacs.retrieve, []
    monkeypatch.setattr(Pacs, "retrieve", lambda pacs, it: seen.append(it) or retrieve(pacs, it))
    return seen


def contents(summary):
    """The digests of a dataset's files, but for its summary, which names the format."""
    stored = find_artefact(summary.uri)
    return {name: stored.entry(name) for name in stored.names() if name != "summary.json"}


def texts(summary):
    return sorted(one.answer for case in Dataset(summary.uri).cases() for one in case.examples)


def assert_names_nobody(folder, studies):
    stored = Dataset(folder)
    text = f"{list(stored.cases())} {stored.summary.model_dump_json()}"
    for study in studies:
        for secret in (study.uid, study.accession, study.patient_id, study.patient_name):
            assert secret not in text


def test_a_killed_ingest_resumes_and_gives_the_dataset_that_a_folder_gives(
    orthanc, studies, table, fetched, tmp_path
):
    dataset, download = tmp_path / "data", tmp_path / "data.download"
    command = [sys.executable, "-c", KILLED_AT_THE_SIXTH_FILE, orthanc.url, dataset, table]
    assert subprocess.run(command).returncode == -9
    assert stat.S_IMODE(download.stat().st_mode) == 0o700
    summary = repsnet.ingest(orthanc.url, dataset, format="dicomweb", reports=table)
    assert len(fetched) == sum(len(study.files) for study in studies[:-1]) - 5
    assert contents(summary) == contents(repsnet.ingest(table.parent, tmp_path / "of-folder"))
    assert (summary.format, summary.studies, summary.patients) == ("dicomweb", 11, 8)
    assert [row.cause for row in summary.left_out] == ["a DICOM study with no report"]
    assert not download.exists()
    assert_names_nobody(dataset, studies)


def test_a_pacs_gives_whole_series_and_their_order_in_time(orthanc, tmp_path):
    lines, slices = ["study_uid,report"], np.random.default_rng(0).integers(-999, 0, (2, 20, 8, 8))
    for number, day in enumerate(["20240302", "20240301"]):
        write_volume(folder := tmp_path / "export" / f"ct{number}", slices[number])
        for path in folder.iterdir():
            file = dcmread(path)
            file.update({"PatientID": "P1", "StudyDate": day, "StudyTime": "090000"})
            file.save_as(path)
        orthanc.send(*folder.iterdir())
        lines.append(f"{file.StudyInstanceUID},Scan {number}.")
    (table := tmp_path / "export" / "reports.csv").write_text("\n".join(lines))
    summary = repsnet.ingest(orthanc.url, tmp_path / "data", format="dicomweb", reports=table)
    assert (summary.images, summary.series, summary.linked) == (40, 2, 1)
    assert next(Dataset(summary.uri).cases()).study.earlier.report == "Scan 1."
    assert contents(summary) == contents(repsnet.ingest(table.parent, tmp_path / "of-folder"))


def test_months_are_appended_by_their_dates(orthanc, table, tmp_path):
    def ingest(*flags):
        words = ["ingest", orthanc.url, str(tmp_path / "data"), "--format", "dicomweb"]
        return CliRunner().invoke(app, [*words, "--reports", str(table), *flags])

    assert ingest("--since", "2024-03-02", "--until", "20240308", "--modality", "cr").exit_code == 0
    first = Dataset(tmp_path / "data")
    assert first.summary.sources[0].left_out == {
        "its study is not among those that the search found": 4
    }
    assert ingest("--since", "2024-03-08", "--append").exit_code == 0
    cases = list(Dataset(tmp_path / "data").cases())
    assert len(cases) == 10
    assert len({(case.study.patient_id, case.examples[0].split) for case in cases}) == 8
    assert "has no such study" in ingest("--modality", "CT", "--overwrite").exception.args[0]
    assert "write a day as" in ingest("--since", "01/02/2024").exception.args[0]


def test_an_outage_is_waited_for_and_a_lost_file_is_a_fault(
    orthanc, studies, table, fetched, tmp_path, monkeypatch
):
    content, stored = studies[3].files[0].read_bytes(), orthanc.log.parent.glob("files/*/*/*")
    lost = next(path for path in stored if path.read_bytes() == content)
    retrieve, restart = Pacs.retrieve, threading.Timer(0.5, orthanc.start)

    def interrupted(pacs, instance):
        if len(fetched) == 2 and not restart.ident:
            orthanc.stop()
            lost.unlink()
            restart.start()
        return retrieve(pacs, instance)

    monkeypatch.setattr(Pacs, "retrieve", interrupted)
    monkeypatch.setattr("repsnet.data.download._PATIENCE", 30)
    options = {"format": "dicomweb", "reports": table, "skip_bad": True}
    summary = repsnet.ingest(orthanc.url, tmp_path / "data", **options)
    restart.join()
    assert (summary.studies, summary.sources[0].bad) == (10, 1)
    fault = summary.left_out[0]
    assert fault.where == "reports.csv, row 5"
    assert fault.cause == "the PACS did not send all of its files (HTTP 500)"


def test_a_faulty_row_is_mended_without_fetching_again(orthanc, table, fetched, tmp_path, capsys):
    sound, options = table.read_text(), {"format": "dicomweb", "reports": table}
    table.write_text(f"{sound}A9,Of no study.,true\n")
    with pytest.raises(RepsNetError, match="row 13: no DICOM study"):
        repsnet.ingest(orthanc.url, tmp_path / "data", **options)
    assert "data.download, and names patients" in capsys.readouterr().err
    table.write_text(sound)
    fetched.clear()
    assert (repsnet.ingest(orthanc.url, tmp_path / "data", **options).studies, fetched) == (11, [])


def test_a_folder_of_the_users_is_not_taken_for_downloads(orthanc, table, tmp_path):
    shutil.copytree(table.parent, own := tmp_path / "data.download")
    with pytest.raises(RepsNetError, match="is in use"):
        repsnet.ingest(orthanc.url, tmp_path / "data", format="dicomweb", reports=table)
    assert files.list_files(own) == files.list_files(table.parent)


def test_rays_workers_fetch_into_s3(orthanc, table, fetched, ray_cluster, bucket, tmp_path):
    summary = repsnet.ingest(orthanc.url, f"{bucket}/data", format="dicomweb", reports=table)
    assert contents(summary) == contents(repsnet.ingest(table.parent, tmp_path / "of-folder"))
    assert not fetched
    assert files.list_folders(bucket) == ["data"]


def listed(worklist, study, *, posted=False):
    """Puts a phantom on the list, with a draft."""
    if posted:
        worklist.intake.post([(file.read_bytes(), file.name) for file in study.files], desk.ANN)
    else:
        tags = {"StudyInstanceUID": study.uid, "PatientID": study.patient_id}
        worklist.intake.sighted([Sighting(tags | {"AccessionNumber": study.accession})], 0)
    references = [
        ImageReference(series=it.SeriesInstanceUID, uid=it.SOPInstanceUID, sop_class=it.SOPClassUID)
        for it in map(dcmread, study.files)
    ]
    claim = worklist.intake.claim(pacs=True)
    worklist.intake.finish(claim, Draft(Images(references=references), [b""], desk.drafted()))
    return claim.row.id


def signed(worklist, study, **how):
    number = listed(worklist, study, **how)
    return number, desk.sign(worklist, number, desk.reviewed(study.report))


def unverified(report):
    document = dcmread(io.BytesIO(as_verified_sr(report)))
    document.VerificationFlag, document.SOPInstanceUID = "UNVERIFIED", uid.generate_uid()
    document.save_as(file := io.BytesIO())
    return file.getvalue()


@sqlite
def test_srs_and_messages_give_what_was_signed_and_never_a_draft(
    orthanc, studies, worklist, fetched, tmp_path
):
    (number, first), (_, second), (_, third) = (signed(worklist, it) for it in studies[:3])
    amended = desk.amend(worklist, number, "That was an artefact.")
    final = [amended, first, second]
    documents = [*map(as_verified_sr, final), unverified(second), unverified(third)]
    orthanc.send(*documents)
    summary = repsnet.ingest(orthanc.url, tmp_path / "data", format="dicomweb")
    assert texts(summary) == [studies[1].report]
    assert {it.study for it in fetched if it.is_image} == {studies[0].uid, studies[1].uid}
    assert summary.sources[0].left_out == {
        "a DICOM study with no report": 10,
        "the report is preliminary, or not verified": 2,
        "a later version of the report replaces it": 1,
        AMENDED: 1,
    }
    assert all(case.study.metadata["drafted_by"] for case in Dataset(summary.uri).cases())
    assert_names_nobody(summary.uri, studies)

    (tmp_path / "export" / "reports.csv").unlink()
    for name, document in enumerate(documents):
        (tmp_path / "export" / f"SR{name}").write_bytes(document)
    assert contents(repsnet.ingest(tmp_path / "export", tmp_path / "b")) == contents(summary)
    (messages := tmp_path / "sent.hl7").write_bytes(b"".join(map(as_oru, final)))
    by_hl7 = repsnet.ingest(orthanc.url, tmp_path / "c", format="dicomweb", reports=messages)
    assert (texts(by_hl7), by_hl7.splits) == (texts(summary), summary.splits)


@pytest.mark.parametrize(
    ("ids", "database"), [("hashed", "sqlite"), ("plain", "postgresql")], indirect=["database"]
)
def test_signed_reports_are_appended_and_held_out_patients_stay_out_of_train(
    ids, orthanc, studies, worklist, database, fetched, tmp_path
):
    """Studies 8 to 11 are the second ones of patients 0 to 3. Patient 0 is in test."""
    rows = [
        [it.files[0], it.accession, it.patient_id.lower(), it.report, split]
        for it, split in zip(studies, ["test", "train", "train", "validation"], strict=False)
    ]
    with (tmp_path / "first.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "study_id", "patient_id", "report", "split"], *rows])
    (key := tmp_path / "key").write_text("a key of enough characters")
    keyed, data = {"id_key": key} if ids == "hashed" else {}, tmp_path / "data"
    before = repsnet.ingest(tmp_path / "first.csv", data, **keyed)

    def append(**options):
        return repsnet.ingest(database, data, append=True, **keyed, **options)

    listed(worklist, studies[10])  # a draft
    assert append().fingerprint == before.fingerprint
    signed(worklist, studies[8], posted=True)
    number, _ = signed(worklist, studies[9])
    signed(worklist, studies[5], posted=True)
    with pytest.raises(RepsNetError, match="--pacs"):
        append()
    after = append(pacs=orthanc.url)
    assert (after.splits, after.patients) == ({"train": 4, "validation": 1, "test": 1}, 5)
    assert [row.cause for row in after.left_out] == ["its patient or an image of it is in test"]
    assert texts(after) == sorted(studies[i].report for i in (0, 1, 2, 3, 5, 9))
    assert_names_nobody(data, [studies[5]])

    fetched.clear()
    assert (append(pacs=orthanc.url).fingerprint, fetched) == (after.fingerprint, [])
    desk.amend(worklist, number, "That was an artefact.")
    amended = append(pacs=orthanc.url)
    assert texts(amended) == sorted(studies[i].report for i in (0, 1, 2, 3, 5))
    assert amended.sources[-1].left_out[AMENDED] == 1
    assert not (tmp_path / "data.download").exists()

    by_hand = desk.reviewed("Of another kind.").model_copy(update={"model": NO_MODEL})
    desk.sign(worklist, listed(worklist, studies[6], posted=True), by_hand)
    assert append().fingerprint == amended.fingerprint
    assert "Of another kind." in texts(append(own_flags=True))


@sqlite
def test_a_study_that_the_pacs_has_moved_or_deleted_stops_no_later_run(
    orthanc, studies, worklist, database, tmp_path
):
    signed(worklist, studies[0], posted=True)
    repsnet.ingest(database, data := tmp_path / "data")
    for study in studies[1:4]:
        signed(worklist, study)
    for study in studies[1:3]:
        [found] = orthanc.rest.post("/tools/lookup", content=study.uid).json()
        orthanc.rest.delete(found["Path"]).raise_for_status()
    for moved in map(dcmread, studies[1].files):
        moved.PatientID = "ANOTHER"
        moved.save_as(file := io.BytesIO())
        orthanc.send(file.getvalue())
    summary = repsnet.ingest(database, data, append=True, pacs=orthanc.url)
    assert texts(summary) == sorted(studies[i].report for i in (0, 3))
    assert summary.sources[-1].left_out == {
        "already in the dataset": 1,
        "the PACS now has it under another patient": 1,
        "the PACS lacks images that its signer saw": 1,
    }


@sqlite
def test_a_worklist_alone_gives_a_dataset_with_every_split(studies, worklist, database, tmp_path):
    for study in studies:
        signed(worklist, study, posted=True)
    summary = repsnet.ingest(database, tmp_path / "data", validation_fraction=0.3)
    assert (summary.studies, summary.patients, summary.overlaps) == (12, 8, [])
    assert all(summary.splits[split] for split in ("train", "validation", "test"))
    assert any("will flatter it" in note for note in summary.notes)


@pytest.mark.long
@sqlite
def test_a_batch_drafts_whole_studies_and_lists_those_that_it_does_not(
    orthanc, studies, table, worklist, debug_run, ray_cluster, tmp_path
):
    def batch(output, **source):
        result = repsnet.predict(debug_run, questions=SIDE_QUESTION, output=output, **source)
        rows = pq.read_table(result.table).to_pylist()
        return {row["study_id"]: row["confidence"] for row in rows}, result

    table.unlink()
    model = repsnet.load(debug_run)
    alone = {it.uid: model.answer(it.files, SIDE_QUESTION).answers[0].confidence for it in studies}
    assert any(study.files[1:] for study in studies[3:])
    assert batch(tmp_path / "a", folder=table.parent)[0] == pytest.approx(alone, abs=1e-5)

    (_, reported), (_, drafted) = (signed(worklist, study) for study in studies[1:3])
    broken = dcmread(studies[-1].files[0])
    broken.SOPInstanceUID, broken.PixelData = uid.generate_uid(), b"\0\0"
    broken.save_as(file := io.BytesIO())
    orthanc.send(as_verified_sr(reported), unverified(drafted), file.getvalue())
    found, result = batch(tmp_path / "b", pacs=orthanc.url, since="2024-03-02", modalities="CR")
    assert found == pytest.approx({it.uid: alone[it.uid] for it in studies[2:-1]}, abs=1e-5)
    unanswered = dict(csv.reader(Path(result.exports[0]).read_text().splitlines()[1:]))
    assert list(unanswered) == [studies[1].uid, studies[-1].uid]
    assert unanswered[studies[1].uid] == "it has a verified report"
