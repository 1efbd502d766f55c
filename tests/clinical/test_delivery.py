import asyncio
import io
import json
import subprocess
from contextlib import closing

import hl7
import pydicom
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport

from repsnet.clinical import delivery
from repsnet.clinical.schemas import User
from repsnet.clinical.worklist import Worklist
from repsnet.data.readers.sr import read_sr
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.exports.formats import export_signed
from repsnet.inference.replies import NOTICE

from .desk import amend, arrive, reviewed, sign
from .ris import acknowledgement

TEXT = 'Läsion <b>結節</b> & a|b ^ c~d \\F\\ \\.br\\.\n""\nOBX|9|TX|forged\x1c\x0bEnd.'
SIGNED = TEXT.replace("\x1c", "\ufffd").replace("\x0b", "\n")
SIGNER = User(id="a|b", name="Zoë O'Neil^|&\\=" + "é" * 70, roles={"reader"})


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A signed report, and the same with an addendum."""
    with closing(Worklist(tmp_path_factory.mktemp("signed") / "list.db")) as worklist:
        study = arrive(worklist, PatientName="Mül|ler^Zo&ë^^Dr", PatientID="7~8", PatientSex="F")
        report = reviewed(TEXT, effusion="no", pneumothorax="yes")
        return sign(worklist, study, report, SIGNER), amend(worklist, study, "A rib | too.")


def send(ris, report):
    asyncio.run(delivery.send_oru(ris.address, report))


def test_a_verified_sr_is_valid_and_always_the_same(reports, tmp_path):
    documents = []
    for report in (*reports, reports[0].model_copy(update={"images": [], "model": None})):
        content = export_signed(report, "sr").content
        assert export_signed(report, "sr").content == content
        (tmp_path / "sr.dcm").write_bytes(content)
        checked = subprocess.run(["dciodvfy", tmp_path / "sr.dcm"], capture_output=True).stderr
        assert b"ComprehensiveSR" in checked and b"Error" not in checked, checked.decode()
        documents.append(pydicom.dcmread(io.BytesIO(content)))
    first, second, _ = documents
    flags = (first.VerificationFlag, first.CompletionFlag, first.PreliminaryFlag)
    assert flags == ("VERIFIED", "COMPLETE", "FINAL") and first.StudyInstanceUID == "1.2.1"
    coded = {
        item.ConceptNameCodeSequence[0].CodeValue: item.ConceptCodeSequence[0].CodeMeaning
        for item in first.ContentSequence
        if item.ValueType == "CODE"
    }
    assert coded == {"60046008": "Absent", "36118008": "Present"}
    [series] = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert second.SOPInstanceUID != first.SOPInstanceUID
    read = read_sr(export_signed(reports[1], "sr").content)
    assert read.parts == (("findings", SIGNED), ("addendum", "A rib | too."))


def test_a_ris_parses_the_oru_and_delimiters_stay_text(reports, ris):
    for report in reports:
        send(ris, report)
    first, second = (hl7.parse(message.to_er7()) for message in ris.messages)
    assert [str(one.segment("OBR")[25]) for one in (first, second)] == ["F", "C"]
    fields = ("PID.3", "PID.5.1.1", "PID.5.1.2", "PID.5.1.5", "OBR.32.1.1.2")
    assert [first[field] for field in fields] == ["7~8", "Mül|ler", "Zo&ë", "Dr", SIGNER.name]

    def results(message, kind):
        found = [one for one in message.segments("OBX") if str(one[2]) == kind]
        return [(str(one[3][0][0]), message.unescape(str(one[5]))) for one in found]

    assert "\n".join(line for _, line in results(first, "TX")) == SIGNED.replace('""', ' ""')
    assert ("36118008", "52101004^Present^SCT") in results(first, "CWE")
    assert results(second, "TX") == [*results(first, "TX"), ("55107-7", "A rib | too.")]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda own: acknowledgement(own, "AE", "Jane Doe is unknown"), r"refused .* \(AE\)"),
        (lambda own: acknowledgement("another"), "did not acknowledge"),
        (lambda own: "\x0bJane Doe\x1c\r", "did not acknowledge"),
        (lambda own: "\x0b\x1c\r", "did not acknowledge"),
        (lambda own: "", "does not answer"),
    ],
)
def test_only_its_own_acknowledgement_delivers_a_message(reports, ris, answer, cause):
    ris.answer = answer
    with pytest.raises(RepsNetError, match=cause) as error:
        send(ris, reports[0])
    assert "Jane" not in str(error.value)


def test_a_silent_ris_is_given_up_on(reports, ris, monkeypatch):
    monkeypatch.setattr(delivery, "PATIENCE", 0.05)
    ris.answer = lambda own: asyncio.run(asyncio.sleep(0.2, acknowledgement(own)))
    with pytest.raises(StorageUnavailableError):
        send(ris, reports[0])


def test_a_signed_report_is_final_in_every_format(reports):
    for report, status in zip(reports, ("final", "appended"), strict=True):
        files = {form: export_signed(report, form).content for form in ("text", "json", "fhir")}
        for content in files.values():
            text = content.decode()
            assert "結節" in text and NOTICE not in text and "preliminary" not in text.lower()
        assert files["text"].startswith(b"FINAL") and json.loads(files["json"])["status"] == status
        fhir = DiagnosticReport.model_validate_json(files["fhir"])
        assert fhir.status == status and "<b>" not in fhir.text.div
        codes = [one.code.coding[0].code for one in fhir.contained or []]
        assert codes == ["60046008", "36118008"] * (status == "final")


def test_a_ris_is_named_by_host_and_port():
    assert delivery.ris_address("[::1]:2575") == ("::1", 2575)
    for text in ("ris", "ris:x", "http://ris:80", ":1"):
        with pytest.raises(RepsNetError, match="HOST:PORT"):
            delivery.ris_address(text)
