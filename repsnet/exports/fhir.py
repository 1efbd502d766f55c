"""A report as a FHIR R4 DiagnosticReport that holds its observations and names its model."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import datetime
from html import escape

from repsnet.exports import codes
from repsnet.exports.content import ExportContent, ExportLine
from repsnet.exports.signed import SignedReport
from repsnet.exports.study_identity import StudyIdentity
from repsnet.exports.text import as_final_text, as_text, stamp
from repsnet.findings.vocabulary import Change, Code

_Element = dict[str, object]
_Tag = Callable[[str], str]  # the study's value of a DICOM keyword

_HL7 = "http://terminology.hl7.org/CodeSystem"
_SYSTEMS = {  # by DICOM's designator
    "SCT": "http://snomed.info/sct",
    "LN": "http://loinc.org",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "RADLEX": "http://radlex.org",
}
_IMAGING = {
    "coding": [{"system": f"{_HL7}/observation-category", "code": "imaging", "display": "Imaging"}]
}


def as_fhir(content: ExportContent, study: StudyIdentity, now: datetime) -> str:
    text = as_text(content, study, now)
    devices = {model: f"model-{i}" for i, model in enumerate(content.models, start=1)}
    subject = _subject(study.tag)
    observations = [
        _observation(f"section-{i}", line, devices[line.model]) | subject
        for i, line in enumerate(content.lines, start=1)
    ]
    used = {line.model for line in content.lines}  # whatever is contained must be referred to
    named = [_device(name, model) for model, name in devices.items() if model in used]
    own = {"status": "preliminary", "issued": stamp(now)}
    return _report(own, text, study.tag, observations, named)


def as_final_fhir(report: SignedReport) -> str:
    def tag(keyword: str) -> str:
        return report.tags.get(keyword, "")

    signature = report.signatures[-1]
    findings = [] if report.addenda else report.findings  # an addendum may have overruled them
    observations = [
        {
            "resourceType": "Observation",
            "id": f"finding-{i}",
            "status": "final",
            "category": [_IMAGING],
            "code": _coded(finding.code, finding.title),
            "valueCodeableConcept": _coded(codes.PRESENCE[finding.status], finding.status),
            **_change(finding.change),
            **_subject(tag),
        }
        for i, finding in enumerate(findings, start=1)
    ]
    own = {
        "identifier": [{"system": "urn:dicom:uid", "value": f"urn:oid:{report.signature.uid}"}],
        "status": report.status,
        "issued": stamp(signature.at),
        "resultsInterpreter": [{"type": "Practitioner", "display": signature.signer}],
    }
    return _report(own, as_final_text(report), tag, observations, [])


def _report(
    own: Mapping[str, object],
    text: str,
    tag: _Tag,
    observations: list[_Element],
    devices: list[_Element],
) -> str:
    markup = f'<div xmlns="http://www.w3.org/1999/xhtml"><pre>{escape(text)}</pre></div>'
    report = {
        "resourceType": "DiagnosticReport",
        "text": {"status": "generated", "div": markup},
        "contained": [*devices, *observations],
        **own,
        "category": [_concept(f"{_HL7}/v2-0074", "RAD", "Radiology")],
        "code": _concept(_SYSTEMS["LN"], "18748-4", "Diagnostic imaging study"),
        **_subject(tag),
        **_study(tag),
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
        # Many viewers show only this, so the notice and the warnings stand in it too.
        "conclusion": text.strip(),
        "presentedForm": [
            {
                "contentType": "text/plain; charset=utf-8",
                "data": b64encode(text.encode()).decode(),
                "title": text.partition("\n")[0].capitalize(),
            }
        ],
    }
    filled = {name: value for name, value in report.items() if value}  # FHIR has no empty lists
    return json.dumps(filled, ensure_ascii=False, indent=2) + "\n"


def _coded(code: Code | None, text: str) -> _Element:
    if code and code.system in _SYSTEMS:
        return _concept(_SYSTEMS[code.system], code.value, code.meaning) | {"text": text}
    return {"text": text}


def _concept(system: str, code: str, display: str) -> _Element:
    return {"coding": [{"system": system, "code": code, "display": display}]}


def _device(name: str, model: str) -> _Element:
    return {
        "resourceType": "Device",
        "id": name,
        "deviceName": [{"name": "repsnet", "type": "model-name"}],
        "version": [{"type": {"text": "model fingerprint"}, "value": model}],
    }


def _observation(name: str, line: ExportLine, device: str) -> _Element:
    observation: _Element = {
        "resourceType": "Observation",
        "id": name,
        "status": "cancelled" if line.status == "removed" else "preliminary",
        "category": [_IMAGING],
        "code": {"text": line.question},
        "device": {"reference": f"#{device}"},
    }
    if not line.text:
        unknown = _concept(f"{_HL7}/data-absent-reason", "unknown", "Unknown")
        observation["dataAbsentReason"] = unknown | {"text": line.remark}
    elif line.finding and line.finding.status == "not assessed":
        skipped = _concept(f"{_HL7}/data-absent-reason", "not-performed", "Not Performed")
        observation["dataAbsentReason"] = skipped | {"text": line.text}
    elif line.kind == "closed":
        observation["valueCodeableConcept"] = {"text": line.text}
    else:
        observation["valueString"] = line.marked
    if line.remark:
        observation["note"] = [{"text": line.remark}]
    return observation | _change(line.finding.change if line.finding else None)


def _change(change: Change | None) -> _Element:
    """As a component. The standard's interpretations have a code for only two of the five."""
    if change is None:
        return {}
    component = {"code": {"text": codes.CHANGE}, "valueCodeableConcept": {"text": change}}
    element: _Element = {"component": [component]}
    if code := {"better": "B", "worse": "W"}.get(change):
        system = f"{_HL7}/v3-ObservationInterpretation"
        element["interpretation"] = [_concept(system, code, change.capitalize())]
    return element


def _subject(tag: _Tag) -> _Element:
    """By identifier: only the receiver knows its own Patient resources."""
    identifier: _Element = {"value": tag("PatientID")}
    if issuer := tag("IssuerOfPatientID"):
        identifier["assigner"] = {"display": issuer}
    return {"subject": {"type": "Patient", "identifier": identifier}} if identifier["value"] else {}


def _study(tag: _Tag) -> _Element:
    links: _Element = {}
    if uid := tag("StudyInstanceUID"):
        identifier = {"system": "urn:dicom:uid", "value": f"urn:oid:{uid}"}
        links["imagingStudy"] = [{"type": "ImagingStudy", "identifier": identifier}]
    if accession := tag("AccessionNumber"):
        kind = _concept(f"{_HL7}/v2-0203", "ACSN", "Accession ID")
        order = {"type": "ServiceRequest", "identifier": {"type": kind, "value": accession}}
        links["basedOn"] = [order]
    return links
