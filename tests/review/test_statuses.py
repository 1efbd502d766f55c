"""Findings and unchecked sentences, in every export and in what `predict` prints."""

import io
import json
import zipfile

import pydicom
import pytest
from fhirclient.models.diagnosticreport import DiagnosticReport

from repsnet.cli.reply_views import report_lines
from repsnet.errors import RepsNetError
from repsnet.exports.formats import export
from repsnet.exports.reviewed import ReviewedReport
from repsnet.exports.statuses import skill_text, status_text
from repsnet.inference.replies import PlannedFinding, Report, Skill

MARKED = (
    "Possible cardiomegaly. The lungs are clear. [unconfirmed] No pleural effusion. "
    "The trachea is midline."
)


@pytest.fixture
def sections(draft):
    return {it["title"]: it for it in draft["sections"]}


@pytest.fixture
def exported(draft, chest, film):
    def make(form):
        report, model = ReviewedReport.model_validate(draft), chest.fingerprint
        files = [(film(), "pa.dcm")]
        return export(report, form, files, serving=model, task=chest.card.task).content

    return make


@pytest.fixture
def rows(exported):
    def read():
        archive = zipfile.ZipFile(io.BytesIO(exported("rows")))
        [table] = (archive.read(name) for name in archive.namelist() if name.endswith(".jsonl"))
        return {row["question"]: row["answer"] for row in map(json.loads, table.splitlines())}

    return read


@pytest.fixture
def reviewed(sections):
    sections["Findings"]["confirmed"] = ["The trachea is midline."]
    sections["Edema"]["correction"] = "no"


def test_text_leads_with_the_report_and_groups_the_other_findings(exported, reviewed):
    lines = exported("text").decode().splitlines()
    flagged, *others = lines[lines.index("Cardiomegaly: possible (31%)") :][:4]
    assert lines.index(MARKED) < lines.index(flagged)
    assert others[0] == "Edema: absent [Confirmed by the reader.]"
    assert others[1].startswith("Absent: ") and "Pneumothorax" in others[1]
    assert others[2].startswith("Not assessed: ") and "Fracture" in others[2]
    assert any(line.startswith("A sentence followed by [unconfirmed]") for line in lines)


def test_json_gives_each_status_and_no_guess(exported, reviewed):
    document = json.loads(exported("json"))
    sections = {it["title"]: it for it in document["sections"]}
    assert document["version"] == 2 and document["images"][0]["name"] == "pa.dcm"
    assert sections["Cardiomegaly"]["finding"]["probability"] == 0.312
    said = [sections["Fracture"][key] for key in ("text", "drafted", "confidence")]
    assert said == ["not assessed", "", None]
    assert [(it["basis"], it["confirmed"]) for it in sections["Findings"]["sentences"]] == [
        ("finding", False),
        ("unchecked", False),
        ("excluded", False),
        ("unchecked", True),
    ]


def test_fhir_has_no_value_for_a_finding_that_was_not_assessed(exported, reviewed):
    resource = json.loads(exported("fhir"))
    DiagnosticReport(resource, strict=True)
    found = {it["code"]["text"]: it for it in resource["contained"] if "code" in it}
    assert found["Is the heart enlarged?"]["valueCodeableConcept"] == {"text": "possible (31%)"}
    assert found["What are the findings?"]["valueString"] == MARKED
    fracture = found["Is there a fracture?"]
    assert fracture["dataAbsentReason"]["text"] == "not assessed"
    assert not [key for key in fracture if key.startswith("value")]


def test_the_sr_says_the_same(exported, reviewed):
    content = pydicom.dcmread(io.BytesIO(exported("sr"))).ContentSequence
    [findings] = (item for item in content if item.ValueType == "CONTAINER")
    said = {item.TextValue for item in findings.ContentSequence}
    assert {"Cardiomegaly: possible (31%)", "Fracture: not assessed", f"Findings: {MARKED}"} < said


def test_a_draft_that_no_reader_touched_gives_no_rows(rows, sections):
    sections["Cardiomegaly"]["confirmed"] = sections["Fracture"]["confirmed"] = True  # no yes or no
    with pytest.raises(RepsNetError, match="nothing that a reader wrote or confirmed"):
        rows()


def test_rows_hold_only_what_the_reader_wrote_or_confirmed(rows, sections, reviewed):
    assert rows() == {"Is there pulmonary edema?": "no"}
    text = sections["Findings"]
    text["correction"] = f"{text['answer']['answer']} Rib fracture."
    with pytest.raises(RepsNetError, match=r"only the model vouches for \(Cardiomegaly\)"):
        rows()
    sections["Cardiomegaly"]["correction"] = "yes"
    assert rows() == {
        "Is the heart enlarged?": "yes",
        "Is there pulmonary edema?": "no",
        "What are the findings?": "Possible cardiomegaly. The trachea is midline. Rib fracture.",
    }
    text["confirmed"] = True
    assert rows()["What are the findings?"] == text["correction"]


def test_a_finding_takes_the_same_corrections_as_given_does(rows, exported, sections):
    sections["Fracture"]["correction"] = "yes, left"
    sections["Cardiomegaly"]["correction"] = "not assessed"
    assert rows() == {"Is there a fracture?": "yes"}
    assert "Cardiomegaly: not assessed [Edited by the reader.]" in exported("text").decode()


def test_rows_that_contradict_each_other_are_refused(rows, sections, reviewed):
    sections["Findings"]["correction"] = "There is pulmonary edema."
    with pytest.raises(RepsNetError, match=r"contradicts.*edema"):
        rows()


def test_predict_prints_the_text_then_the_positive_findings_then_the_rest(draft, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    draft["warnings"] = ["This model failed its controls."]
    printed = " ".join(" ".join(report_lines(Report.model_validate(draft))).split())
    assert printed.startswith(
        f"warning: This model failed its controls. Findings answer: {MARKED} [unconfirmed] "
        "(uncalibrated confidence 0.80) Cardiomegaly answer: possible (31%) "
        "skill: found 6 in 10; 4 in 10 of its flags were right Which view? answer: frontal"
    )
    absent, unassessed = printed.partition(" absent: ")[2].split(" not assessed: ")
    assert "Pneumothorax" in absent and "Fracture" in unassessed and "0.96" not in printed


@pytest.mark.parametrize(
    ("share", "words"),
    [(0, "0"), (0.01, "under 1"), (0.25, "3"), (0.97, "over 9"), (1, "10")],
)
def test_rounding_never_turns_a_few_into_none_or_most_into_all(share, words):
    unknown = dict.fromkeys(("auroc", "specificity", "precision"))
    skill = Skill(studies=9, positives=3, threshold=0, detects=True, sensitivity=share, **unknown)
    assert skill_text(skill) == f"found {words} in 10"


def test_a_flagged_finding_never_reads_as_impossible_or_certain():
    flagged = (PlannedFinding(name="", status="possible", probability=p) for p in (0.004, 0.999))
    assert list(map(status_text, flagged)) == ["possible (under 1%)", "possible (99%)"]
