"""A signed report as an HL7 v2.5.1 ORU^R01 message, in UTF-8."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

import hl7

from repsnet.exports import codes
from repsnet.exports.signed import SignedReport
from repsnet.findings.vocabulary import Code

_Field = str | Sequence[str]  # text, or its components
_Result = tuple[str, _Field, _Field]  # a value's type, what it is, and the value

_DELIMITERS = "^~\\&"
_ESCAPER = hl7.parse(f"MSH|{_DELIMITERS}|")
_DELIMITER = re.compile(r"[|^~\\&]")
_LONGEST_LINE = 10_000  # characters: escaped, they fit the 65,536 of an OBX-5


def as_oru(report: SignedReport) -> bytes:
    """With an addendum it is a correction that repeats the report, since a RIS replaces by it."""
    signature, tags = report.signatures[-1], report.tags
    status, signed = "C" if report.addenda else "F", _time(signature.at)
    accession = tags.get("AccessionNumber", "")
    header = {3: "repsnet", 4: signature.organisation, 7: signed, 9: ("ORU", "R01", "ORU_R01")}
    header |= {10: signature.control_id, 11: "P", 12: "2.5.1", 18: "UNICODE UTF-8"}
    family, given, middle, prefix, suffix = [*_name(tags.get("PatientName", "")), *[""] * 5][:5]
    patient: dict[int, _Field] = {
        1: "1",
        3: (tags.get("PatientID", ""), "", "", tags.get("IssuerOfPatientID", "")),
        5: (family, given, middle, suffix, prefix),  # DICOM has the last two the other way round
        7: tags.get("PatientBirthDate", "").replace("-", ""),
        8: tags.get("PatientSex", ""),
    }
    request = {1: "1", 3: accession, 4: _coded(codes.REPORT), 7: _acquired(tags), 18: accession}
    request |= {22: signed, 24: "RAD", 25: status}
    signer = "&".join(map(_field, (signature.signer_id, signature.signer)))
    segments = [
        _segment(f"MSH|{_DELIMITERS}", header, first=3),
        _segment("PID", patient),
        _segment("OBR", request) + "|" * (32 - 25) + signer,
        *(
            _segment("OBX", {1: str(number), 2: kind, 3: name, 5: value, 11: status})
            for number, (kind, name, value) in enumerate(_results(report), 1)
        ),
    ]
    return "".join(f"{segment}\r" for segment in segments).encode()


def _results(report: SignedReport) -> Iterator[_Result]:
    if uid := report.tags.get("StudyInstanceUID"):
        yield "ST", _coded(codes.STUDY), uid
    for heading, text in report.passages:
        yield from _lines(heading, text)
    for section in report.sections:
        if section.kind == "closed":
            yield "CWE", _local(section.title), _local(" ".join(section.text.split()))
    for finding in report.findings:
        name = _coded(finding.code) if finding.code else _local(finding.title)
        if not report.addenda:  # which may have overruled it
            yield "CWE", name, _coded(codes.PRESENCE[finding.status])
            if finding.change:
                yield "CWE", _local(f"{codes.CHANGE}: {finding.title}"), _local(finding.change)
    for addendum in report.addenda:
        yield from _lines(codes.ADDENDUM, addendum.text)


def _lines(heading: Code, text: str) -> Iterator[_Result]:
    for line in text.split("\n"):
        for start in range(0, len(line) or 1, _LONGEST_LINE):
            yield "TX", _coded(heading), line[start : start + _LONGEST_LINE]


def _coded(code: Code) -> _Field:
    return code.value, code.meaning, code.system


def _local(text: str) -> _Field:
    return text, text, "L"


def _name(name: str) -> list[str]:
    """The components of a DICOM name's first form."""
    return next(filter(None, name.split("=")), "").split("^")


def _acquired(tags: dict[str, str]) -> str:
    day, time = tags.get("StudyDate", "").replace("-", ""), tags.get("StudyTime", "")
    found = re.match(r"\d{8} (\d\d){0,3}", f"{day} {time.replace(':', '')}")
    return found[0].replace(" ", "") if found else ""


def _time(moment: datetime) -> str:
    return f"{moment:%Y%m%d%H%M%S%z}"


def _segment(name: str, fields: dict[int, _Field], first: int = 1) -> str:
    return "|".join([name, *(_field(fields.get(n, "")) for n in range(first, max(fields) + 1))])


def _field(value: _Field) -> str:
    if not isinstance(value, str):
        return "^".join(map(_field, value)).rstrip("^")
    # Only delimiters: the library would write other letters as code points, which HL7 has not.
    text = _DELIMITER.sub(lambda found: _ESCAPER.escape(found[0]), " ".join(value.splitlines()))
    return f" {text}" if text == '""' else text  # which alone would mean "delete this"
