"""A report as a FHIR R4 DiagnosticReport that holds its observations and names its model."""

import json
from base64 import b64encode
from datetime import datetime
from html import escape

from repsnet.exports.content import ExportContent, ExportLine
from repsnet.exports.study_identity import StudyIdentity
from repsnet.exports.text import HEADING, as_text, stamp

_Element = dict[str, object]

_HL7 = "http://terminology.hl7.org/CodeSystem"


def as_fhir(content: ExportContent, study: StudyIdentity, now: datetime) -> str:
    text = as_text(content, study, now)
    devices = {model: f"model-{i}" for i, model in enumerate(content.models, start=1)}
    subject = _subject(study)
    observations = [
        _observation(f"section-{i}", line, devices[line.model]) | subject
        for i, line in enumerate(content.lines, start=1)
    ]
    used = {line.model for line in content.lines}  # whatever is contained must be referred to
    markup = f'<div xmlns="http://www.w3.org/1999/xhtml"><pre>{escape(text)}</pre></div>'
    report = {
        "resourceType": "DiagnosticReport",
        "text": {"status": "generated", "div": markup},
        "contained": [
            *(_device(name, model) for model, name in devices.items() if model in used),
            *observations,
        ],
        "status": "preliminary",
        "category": [_concept(f"{_HL7}/v2-0074", "RAD", "Radiology")],
        "code": _concept("http://loinc.org", "18748-4", "Diagnostic imaging study"),
        **subject,
        **_study(study),
        "issued": stamp(now),
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
        # Many viewers show only this, so the notice and the warnings stand in it too.
        "conclusion": text.strip(),
        "presentedForm": [
            {
                "contentType": "text/plain; charset=utf-8",
                "data": b64encode(text.encode()).decode(),
                "title": HEADING.capitalize(),
            }
        ],
    }
    return json.dumps(report, ensure_ascii=False, indent=2) + "\n"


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
        "category": [_concept(f"{_HL7}/observation-category", "imaging", "Imaging")],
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
    return observation


def _subject(study: StudyIdentity) -> _Element:
    """By identifier: only the receiver knows its own Patient resources."""
    identifier: _Element = {"value": study.tag("PatientID")}
    if issuer := study.tag("IssuerOfPatientID"):
        identifier["assigner"] = {"display": issuer}
    return {"subject": {"type": "Patient", "identifier": identifier}} if identifier["value"] else {}


def _study(study: StudyIdentity) -> _Element:
    links: _Element = {}
    if uid := study.tag("StudyInstanceUID"):
        identifier = {"system": "urn:dicom:uid", "value": f"urn:oid:{uid}"}
        links["imagingStudy"] = [{"type": "ImagingStudy", "identifier": identifier}]
    if accession := study.tag("AccessionNumber"):
        kind = _concept(f"{_HL7}/v2-0203", "ACSN", "Accession ID")
        order = {"type": "ServiceRequest", "identifier": {"type": kind, "value": accession}}
        links["basedOn"] = [order]
    return links
