"""The standard codes that exports use."""

from repsnet.findings.vocabulary import Code


def _code(value: str, system: str, meaning: str) -> Code:
    return Code(value=value, system=system, meaning=meaning)


REPORT = _code("18748-4", "LN", "Diagnostic Imaging Report")
HISTORY = _code("11329-0", "LN", "History")
FINDINGS = _code("59776-5", "LN", "Findings")
IMPRESSIONS = _code("19005-8", "LN", "Impressions")
ADDENDUM = _code("55107-7", "LN", "Addendum")
ALGORITHM = _code("111001", "DCM", "Algorithm Name")
VERSION = _code("111003", "DCM", "Algorithm Version")
COMMENT = _code("121106", "DCM", "Comment")
FINDING = _code("121071", "DCM", "Finding")
IMPRESSION = _code("121073", "DCM", "Impression")
SOURCE = _code("121324", "DCM", "Source image")
STUDY = _code("113014", "DCM", "Study")
CHANGE = "Change since the earlier study"  # it has no code
PRESENCE = {  # DICOM's context group 240
    "present": _code("52101004", "SCT", "Present"),
    "possible": _code("373068000", "SCT", "Undetermined"),
    "absent": _code("272519000", "SCT", "Absent"),
}
