import base64
import io
import json
import os
import random
import re
import shutil
import subprocess
import sys
import zipfile
from xml.etree.ElementTree import fromstring

import pydicom
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport as R4B
from fhirclient.models.diagnosticreport import DiagnosticReport as R4
from fhirclient.models.fhirabstractbase import FHIRValidationError

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.errors import RepsNetError
from repsnet.exports.formats import FILE_TYPES, export
from repsnet.exports.reviewed import ReviewedReport
from repsnet.imaging.decode import decode_image
from repsnet.inference.replies import NOTICE
from repsnet.models.task import Task

TASK = Task(answers=[], answer_counts={}, fields=[], kinds={}, uses_context=False)


def exported(report, form, *files, serving=None, context=""):
    named = [(data, f"file-{at}.dcm") for at, data in enumerate(files)]
    reviewed, serving = ReviewedReport.model_validate(report), serving or report["model"]
    return export(reviewed, form, named, serving=serving, task=TASK, context=context).content


def readable(form, content):
    if form != "rows":
        return content.decode(errors="replace")
    archive = zipfile.ZipFile(io.BytesIO(content))
    return "".join(archive.read(name).decode(errors="replace") for name in archive.namelist())


def unzipped(content, folder):
    archive = zipfile.ZipFile(io.BytesIO(content))
    archive.extractall(folder)
    return folder / archive.namelist()[0].partition("/")[0]


@pytest.mark.parametrize("form", FILE_TYPES)
def test_every_export_says_what_it_is_and_quotes_no_other_patient(report, film, form):
    report["sections"][0]["model"] = "follow-up-model"
    text = readable(form, exported(report, form, film(), serving="newer", context="Cough"))
    for said in (report["model"], "follow-up-model", "another model, newer", NOTICE, "Cough"):
        assert said in text
    assert report["warnings"][0] in text and "index did not answer" in text
    assert "preliminary" in text.lower() and "結節" in text
    assert "ANOTHER PATIENT" not in text and "OTHER-CASE" not in text
    if form != "json":
        assert all(mark in text for mark in ("too unsure", "Edited by the", "Removed by the"))
        assert not re.search("GUESSED|OVERRULED|WITHDRAWN", text)


def test_json_keeps_the_models_draft_beside_the_readers_text(report):
    sections = json.loads(exported(report, "json"))["sections"]
    assert [(it["status"], it["text"], it["drafted"]) for it in sections] == [
        ("drafted", "nodule", "nodule"),
        ("abstained", "", "GUESSED"),
        ("edited", report["sections"][2]["correction"], "OVERRULED"),
        ("removed", "", "WITHDRAWN"),
    ]


def test_a_guess_that_the_reader_accepts_is_an_answer(report):
    report["sections"][1]["correction"] = "GUESSED"
    assert "Side: GUESSED [Edited by the reader.]" in exported(report, "text").decode()


@pytest.mark.parametrize("with_dicom", [False, True])
def test_fhir_is_a_valid_preliminary_report(report, film, with_dicom):
    report["warnings"].append("a bell\x07 and\x0ba break")
    resource = json.loads(exported(report, "fhir", *[film(IssuerOfPatientID="N")] * with_dicom))
    assert R4(resource, strict=True).as_json() == resource  # FHIR 4.0.1
    R4B.model_validate(resource)
    with pytest.raises(FHIRValidationError):
        R4(resource | {"contained": [{"resourceType": "Observation"}]}, strict=True)

    assert resource["status"] == "preliminary"
    contained = {f"#{one['id']}": one for one in resource["contained"]}
    assert set(re.findall(r'"reference": "(.*?)"', json.dumps(resource))) == set(contained)
    drafted, abstained, edited, removed = (contained[r["reference"]] for r in resource["result"])
    assert contained[drafted["device"]["reference"]]["version"][0]["value"] == report["model"]
    assert drafted["valueCodeableConcept"] == {"text": "nodule"}
    assert "dataAbsentReason" in abstained and "valueCodeableConcept" not in abstained
    assert edited["valueString"] == report["sections"][2]["correction"]
    assert removed["status"] == "cancelled"
    [shown] = fromstring(resource["text"]["div"])
    assert not list(shown) and edited["valueString"] in shown.text
    assert "a bell\ufffd and\na break" in shown.text
    assert base64.b64decode(resource["presentedForm"][0]["data"]).decode() == shown.text
    if with_dicom:
        assert resource["subject"]["identifier"]["value"] == "007"
        assert resource["imagingStudy"][0]["identifier"]["value"] == "urn:oid:1.2.3"


def test_the_sr_joins_its_study_and_reads_back_in_pydicom(report, film):
    sr = pydicom.dcmread(io.BytesIO(exported(report, "sr", film(1), film(2), film(2))))
    assert (sr.Modality, sr.PreliminaryFlag, sr.VerificationFlag) == (
        "SR",
        "PRELIMINARY",
        "UNVERIFIED",
    )
    source = pydicom.dcmread(io.BytesIO(film()))
    for keyword in (
        "StudyInstanceUID",
        "PatientName",
        "PatientID",
        "PatientBirthDate",
        "StudyDate",
    ):
        assert sr[keyword].value == source[keyword].value
    assert sr.SeriesInstanceUID != source.SeriesInstanceUID
    [series] = sr.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    images = [image.ReferencedSOPInstanceUID for image in series.ReferencedSOPSequence]
    assert images == ["1.2.3.4.1", "1.2.3.4.2"]
    [findings] = (item for item in sr.ContentSequence if item.ValueType == "CONTAINER")
    corrected = report["sections"][2]["correction"].replace("\n", "\r\n")
    assert findings.ContentSequence[2].TextValue == f"Report: {corrected} [Edited by the reader.]"


def test_dcmtk_reads_the_sr_without_a_complaint(report, film, tmp_path):
    if not shutil.which("dsrdump"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("install Debian's dcmtk")
    (tmp_path / "sr.dcm").write_bytes(exported(report, "sr", film(), context="Cough"))
    command = ["dsrdump", "+Pl", "+U8", tmp_path / "sr.dcm"]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    own_limit = "W: The VR checker does not support this Specific Character Set: ISO_IR 192"
    assert set(dumped.stderr.splitlines()) <= {own_limit}
    assert all(text in dumped.stdout for text in ("PRELIMINARY", "Müller^Zoë", "結節", NOTICE))


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_an_sr_needs_no_patient_tags_and_copies_odd_ones(report, film):
    source = film(PatientID=None, PatientName=None, PatientSex="U", StudyDate="00000000")
    sr = pydicom.dcmread(io.BytesIO(exported(report, "sr", source)))
    assert (sr.PatientID, sr.PatientName, sr.PatientSex, sr.StudyDate) == ("", "", "U", "00000000")


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"StudyInstanceUID": None}, "file-1.dcm: it has no valid StudyInstanceUID"),
        ({"SOPInstanceUID": None, "SeriesInstanceUID": ""}, "SeriesInstanceUID or SOPInstanceUID"),
        ({"SOPClassUID": "1.2.3.999"}, "file-1.dcm: its SOPClassUID"),
        ({"StudyInstanceUID": "1.2.9"}, "file-0.dcm and file-1.dcm are of different studies"),
        ({"PatientID": "008"}, "are of different patients"),
        ({"PatientID": None, "PatientName": "Other^One"}, "are of different patients"),
    ],
)
def test_files_that_are_not_one_whole_study_get_no_sr(report, film, tags, message):
    with pytest.raises(RepsNetError, match=message):
        exported(report, "sr", film(1), film(2, **tags))


def test_damaged_headers_give_a_report_or_a_message(report, film):
    whole, chance, outcomes = film(), random.Random(0), set()
    for _ in range(30):
        damaged = bytearray(whole)
        for _ in range(2):
            damaged[chance.randrange(132, len(whole) - 32 * 48)] = chance.randrange(256)
        try:
            R4(json.loads(exported(report, "fhir", bytes(damaged))), strict=True)
            outcomes.add(exported(report, "sr", bytes(damaged))[128:132])
        except RepsNetError as error:
            assert "Zo" not in str(error)
            outcomes.add("refused")
    assert outcomes == {b"DICM", "refused"}


def test_a_later_export_of_a_study_replaces_the_earlier(report, film, tmp_path):
    dataset = str(tmp_path / "dataset")
    for at, text in enumerate(["A first opinion.", "A second opinion."]):
        report["sections"][2]["correction"] = text
        folder = unzipped(exported(report, "rows", film()), tmp_path / "corrections")
        ingest(str(folder), dataset, IngestOptions(append=at > 0))
        assert [it.answer for case in Dataset(dataset).cases() for it in case.examples] == [text]


def test_any_text_leaves_every_format_readable(report, film):
    letters = [*map(chr, range(256)), *"\u2028\u200b\ufeff\uffff結🫁", "]]>", "&amp;"]
    chance = random.Random(0)

    def text():
        return "".join(chance.choices(letters, k=chance.choice([0, 1, 40])))

    for _ in range(12):
        for section in report["sections"][1:]:
            section.update(title=text(), correction=chance.choice([None, text()]))
            section["answer"].update(question=f"q{text()}", answer=text())
        report["sections"][0]["confirmed"] = True  # so that there is a row
        report["warnings"], context = [text()], text()
        made = {form: exported(report, form, film(), context=context) for form in FILE_TYPES}
        assert b'""' not in made["fhir"].replace(b'\\"', b"")  # FHIR has no empty string
        fromstring(R4B.model_validate_json(made["fhir"]).text.div)
        texts = [it["text"] for it in json.loads(made["json"])["sections"]]
        [findings] = pydicom.dcmread(io.BytesIO(made["sr"])).ContentSequence[-2:-1]
        for said, item in zip(texts, findings.ContentSequence, strict=True):
            unmarked = item.TextValue.replace(" [unconfirmed]", "")
            assert " ".join(said.split()) in " ".join(unmarked.split())


def test_ingest_reads_the_rows_back_unchanged(report, film, tmp_path):
    report["sections"][0]["confirmed"] = True
    source = unzipped(exported(report, "rows", film(1), film(2), context="@home, -3 kg"), tmp_path)
    ingest(str(source), str(tmp_path / "dataset"))
    dataset = Dataset(str(tmp_path / "dataset"))
    [case] = dataset.cases()
    assert [(it.question, it.answer, it.kind, it.category, it.split) for it in case.examples] == [
        ("What is the report?", report["sections"][2]["correction"], "open", "edited", "train"),
        ("What is the finding?", "nodule", "closed", "confirmed", "train"),
    ]
    assert (case.study.patient_id, case.study.context) == ("007", "@home, -3 kg")
    assert case.study.metadata == {"drafted_by": report["model"]}
    stored = [dataset.image(image.sha256).tobytes() for image in case.study.images]
    assert stored == [decode_image(film(number), "").tobytes() for number in (1, 2)]


def test_several_exports_merge_and_join_a_dataset(report, film, phantom_dataset, tmp_path):
    zips = [exported(report, "rows", film(n, PatientID=f"P{n}")) for n in (1, 2, 3, 3)]
    folders = [str(unzipped(content, tmp_path / "corrections")) for content in zips]
    ingest(folders, str(tmp_path / "merged"))
    assert [len(case.examples) for case in Dataset(str(tmp_path / "merged")).cases()] == [1, 1, 1]

    larger = shutil.copytree(phantom_dataset, tmp_path / "larger")
    ingest(folders, str(larger), IngestOptions(append=True))
    added = [case for case in Dataset(str(larger)).cases() if case.study.patient_id]
    assert len(added) == 3 and "test" not in {it.split for case in added for it in case.examples}


def test_no_exported_row_validates(report, film, tmp_path):
    zips = [exported(report, "rows", film(n, PatientID=f"P{n}")) for n in range(6)]
    folders = [str(unzipped(content, tmp_path / "corrections")) for content in zips]
    ingest(folders, str(tmp_path / "dataset"), IngestOptions(validation_fraction=0.5))
    cases = Dataset(str(tmp_path / "dataset")).cases()
    assert [it.split for case in cases for it in case.examples] == ["train"] * 6


def test_a_question_asked_twice_teaches_the_readers_answer(report, film, tmp_path):
    again = report["sections"][2] | {"correction": None, "confirmed": True}
    report["sections"] = [again, report["sections"][2], again]
    rows = (unzipped(exported(report, "rows", film()), tmp_path) / "rows.jsonl").read_text("utf-8")
    assert json.loads(rows)["category"] == "edited"


def test_exports_need_neither_ray_nor_torch():
    modules = (
        "import sys, repsnet.exports.formats, repsnet.exports.training_rows, repsnet.exports.sr"
    )
    check = "assert not {'ray', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{modules}; {check}"], check=True)
