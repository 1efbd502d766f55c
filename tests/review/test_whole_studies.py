"""The change and the slices in a rewrite and in every export, and exports of series and clips."""

import io
import json
import shutil
import zipfile
from datetime import UTC, datetime

import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport
from pydantic import ValidationError

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantom_series import write_clip, write_volume
from repsnet.errors import RepsNetError
from repsnet.exports.formats import export, export_signed
from repsnet.exports.reviewed import ReviewedReport
from repsnet.exports.revision import current_warnings, rewritten
from repsnet.exports.signed import Signature, SignedReport, final_content, new_uid
from repsnet.exports.study_identity import study_digest
from repsnet.imaging.opening import open_study

EFFUSION, HEART = "Pleural Effusion", "Cardiomegaly"


@pytest.fixture
def task(chest):
    return chest.card.task


def section(report, finding):
    return next(
        it for it in report["sections"] if (it["answer"]["finding"] or {}).get("name") == finding
    )


def revised(task, report, **given):
    return rewritten(task, ReviewedReport.model_validate(report), given).model_dump(mode="json")


def changes(task, report):
    findings = filter(None, (it["answer"]["finding"] for it in report["sections"]))
    planned = {one["name"]: one["change"] for one in findings if one["change"]}
    assert task.labeller.changes(report["sections"][-1]["answer"]["answer"]) == planned
    return planned


@pytest.fixture
def follow_up(task, draft):
    """A draft in which the model finds, on one slice of 20, an effusion that has grown."""
    series = [{"axis": "space", "length": 20, "read": list(range(20))}]
    report = draft | {"compared": True, "series": series, "study": None}
    report = revised(task, report, **{EFFUSION: "yes, worse"})
    slices = [{"series": 0, "index": 6, "score": 0.9}]
    section(report, EFFUSION)["answer"] |= {"given": False, "slices": slices}
    return report


def exported(task, report, form, *files):
    reviewed = ReviewedReport.model_validate(report)
    return export(reviewed, form, files, serving=reviewed.model, task=task).content


def signed(task, report):
    report["sections"][-1]["confirmed"] = True
    content = final_content(ReviewedReport.model_validate(report), task)
    signer = {"signer_id": "ana", "signer": "Ana", "organisation": ""}
    return SignedReport(
        signature=Signature(**signer, at=datetime.now(UTC), uid=new_uid()),
        series=new_uid(),
        tags={"StudyInstanceUID": "1.2.3"},
        images=[],
        model=None,
        context="",
        sections=content.sections,
        findings=content.findings,
    )


@pytest.mark.parametrize(
    ("correction", "change"),
    [
        ("yes", "worse"),
        ("possible", "worse"),
        ("yes, better", "better"),
        ("yes, not compared", None),
        ("no", None),
        ("no, resolved", "resolved"),
    ],
)
def test_text_and_export_follow_a_corrected_change(task, follow_up, correction, change):
    section(follow_up, EFFUSION)["correction"] = correction
    assert changes(task, revised(task, follow_up)).get(EFFUSION) == change
    lines = json.loads(exported(task, follow_up, "json"))["sections"]
    [line] = (it for it in lines if (it["finding"] or {}).get("name") == EFFUSION)
    assert line["finding"]["change"] == change
    assert bool(line["slices"]) != correction.startswith("no")
    assert line["status"] == ("confirmed" if correction == "yes" else "edited")


def test_a_change_outlasts_other_corrections_and_a_template_that_hides_it(task, follow_up):
    assert changes(task, revised(task, follow_up, **{HEART: "no"})) == {EFFUSION: "worse"}
    gone = revised(task, follow_up, **{HEART: "no, resolved"})
    only_text = revised(task, gone | {"sections": gone["sections"][-1:]})
    text = only_text["sections"][0]["answer"]["answer"]
    assert task.labeller.changes(text) == {HEART: "resolved", EFFUSION: "worse"}


def test_no_change_is_written_without_an_earlier_study(task, draft):
    with pytest.raises(RepsNetError, match="has read none"):
        revised(task, draft, **{EFFUSION: "yes, worse"})


def test_a_readers_sentence_against_the_change_warns_and_is_what_is_signed(task, follow_up):
    follow_up["sections"][-1]["correction"] = "The effusion has improved."
    [warning] = current_warnings(task, ReviewedReport.model_validate(follow_up))[-1:]
    assert 'marked "worse", but the text says "better"' in warning
    assert [(it.name, it.change) for it in signed(task, follow_up).findings] == [(EFFUSION, None)]


def test_every_format_has_the_change(task, follow_up, film):
    for form in ("text", "fhir", "sr"):
        text = exported(task, follow_up, form, (film(), "film")).decode(errors="replace")
        assert "present, worse (seen on slice 7)" in text
        assert "read all 20 slices of the series" in text and "read the earlier study" in text
    final = signed(task, follow_up)
    files = {form: export_signed(final, form).content for form in ("text", "sr", "hl7", "fhir")}
    assert all(b"present, worse" in files[form] for form in ("text", "sr"))
    assert b"earlier study: Pleural effusion^L||worse^worse^L" in files["hl7"]
    for content in (files["fhir"], exported(task, follow_up, "fhir")):
        contained = DiagnosticReport.model_validate_json(content).contained
        [changed] = (it for it in contained if getattr(it, "component", None))
        assert changed.component[0].valueCodeableConcept.text == "worse"
        assert changed.interpretation[0].coding[0].code == "W"


def test_slices_of_no_series_are_refused(follow_up):
    with pytest.raises(ValidationError, match="do not fit its `series`"):
        ReviewedReport.model_validate(follow_up | {"series": []})


@pytest.fixture
def volume(tmp_path):
    values = np.random.default_rng(0).integers(-1000, 2000, (20, 16, 16))
    write_volume(tmp_path / "ct", values)
    return sorted((tmp_path / "ct").iterdir())


def test_a_series_is_exported_from_its_files_or_their_zip(task, follow_up, volume, tmp_path):
    zipped = shutil.make_archive(str(tmp_path / "study"), "zip", tmp_path / "ct")
    for files in (volume, [zipped]):
        report = follow_up | {"study": study_digest(files)}
        document = pydicom.dcmread(io.BytesIO(exported(task, report, "sr", *files)))
        assert sum(item.ValueType == "IMAGE" for item in document.ContentSequence) == 20
    text = exported(task, follow_up, "text", *volume).decode()
    assert f"Images: 20 files (digest {study_digest(volume)[:12]})" in text


@pytest.mark.parametrize("kind", ["volume", "clip"])
def test_training_rows_hold_a_whole_series_and_no_patient(task, follow_up, volume, tmp_path, kind):
    files = volume
    if kind == "clip":
        files = [tmp_path / "clip.mp4"]
        write_clip(files[0], np.arange(0, 200, 10).repeat(1024).reshape(20, 32, 32), 32)
    section(follow_up, HEART)["correction"] = "yes"
    archive = zipfile.ZipFile(io.BytesIO(exported(task, follow_up, "rows", *files)))
    archive.extractall(tmp_path / "rows")
    assert not any("PatientID" in pydicom.dcmread(one) for one in tmp_path.glob("rows/**/*.dcm"))
    ingest(str(next(tmp_path.glob("rows/*/rows.jsonl"))), str(tmp_path / "dataset"))
    data = Dataset(tmp_path / "dataset")
    [stored], [sent] = data.study_images(next(data.cases()).study).series, open_study(files).series
    assert (stored.axis, stored.length) == (sent.axis, 20)
    for ours, theirs in zip(stored.read(range(20)), sent.read(range(20)), strict=True):
        assert np.array_equal(ours.image, theirs.image)
        assert np.array_equal(ours.hounsfield, theirs.hounsfield)
