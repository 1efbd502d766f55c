"""A report as a DICOM Structured Report: a new series in the study of its images."""

import io
import re

from highdicom import UID, sr
from pydicom import Dataset, uid

from repsnet import __version__
from repsnet.errors import RepsNetError
from repsnet.exports.content import ExportContent
from repsnet.exports.study_identity import STUDY_TAGS, StudyIdentity
from repsnet.imaging.dicom.parsing import translate_errors
from repsnet.imaging.dicom.series import Instance
from repsnet.imaging.suppress_logs import suppress_logs

_Code = tuple[str, str, str]

_REPORT = "18748-4", "LN", "Diagnostic Imaging Report"
_ALGORITHM = "111001", "DCM", "Algorithm Name"
_VERSION = "111003", "DCM", "Algorithm Version"
_COMMENT = "121106", "DCM", "Comment"
_HISTORY = "11329-0", "LN", "History"
_FINDINGS = "59776-5", "LN", "Findings"
_FINDING = "121071", "DCM", "Finding"
_SOURCE = "121324", "DCM", "Source image"

_SERIES_NUMBER = 9001  # viewers sort by it, and a report belongs after the images
_UID = re.compile(r"[0-9.]{1,64}")  # looser than the standard, which old scanners break


def as_sr(content: ExportContent, study: StudyIdentity) -> bytes:
    if study.others or not study.instances:
        cause = f"{study.others[0]}: not DICOM" if study.others else "image: none was given"
        raise RepsNetError(
            f"{cause}. A DICOM SR joins the study of its images: send the study's DICOM files, "
            "or choose another format."
        )
    with suppress_logs():  # the libraries' warnings quote the patient's tags
        evidence = list({it.uid: _evidence(it) for it in study.instances}.values())
        with translate_errors(study.instances[0].file):
            document = sr.ComprehensiveSR(
                evidence=evidence,
                content=_content(content, evidence),
                series_instance_uid=UID(),
                series_number=_SERIES_NUMBER,
                sop_instance_uid=UID(),
                instance_number=1,
                manufacturer="repsnet",
                software_versions=__version__,
                series_description="Preliminary report, a draft for review",
                specific_character_set="ISO_IR 192",
                is_final=False,
                is_verified=False,
            )
            # Copied as they are: highdicom would refuse a sex of "U", which the archive has.
            for keyword in STUDY_TAGS:
                if value := study.tag(keyword):
                    is_date = keyword.endswith("Date")
                    setattr(document, keyword, value.replace("-", "") if is_date else value)
            file = io.BytesIO()
            document.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _evidence(instance: "Instance") -> Dataset:
    kind = instance.tags.get("SOPClassUID", "")
    uids = {
        "StudyInstanceUID": instance.study,
        "SeriesInstanceUID": instance.series,
        "SOPInstanceUID": instance.uid,
        "SOPClassUID": kind,
    }
    if lacking := [keyword for keyword, value in uids.items() if not _UID.fullmatch(value)]:
        raise RepsNetError(
            f"{instance.file}: it has no valid {' or '.join(lacking)}, which a DICOM SR must refer "
            "to. Export the study again with its UIDs, or choose another format."
        )
    known = uid.UID(kind)
    if "Storage" not in known.name or known.is_retired:
        raise RepsNetError(
            f"{instance.file}: its SOPClassUID is not that of a current, standard image, so a "
            "DICOM SR cannot refer to it. Choose another format."
        )
    dataset = Dataset()
    blank = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
    for keyword in (*blank, "StudyID", "StudyDate", "StudyTime", *uids):
        setattr(dataset, keyword, uids.get(keyword))
    return dataset


def _content(content: ExportContent, evidence: list[Dataset]) -> Dataset:
    findings = sr.ContainerContentItem(
        sr.CodedConcept(*_FINDINGS), is_content_continuous=False, relationship_type="CONTAINS"
    )
    texts = (" ".join([line.heading, *line.said]) for line in content.lines)
    findings.ContentSequence = sr.ContentSequence([_text(_FINDING, text) for text in texts])
    images = [
        sr.ImageContentItem(
            sr.CodedConcept(*_SOURCE),
            image.SOPClassUID,
            image.SOPInstanceUID,
            relationship_type="CONTAINS",
        )
        for image in evidence
    ]
    root = sr.ContainerContentItem(sr.CodedConcept(*_REPORT), is_content_continuous=False)
    root.ContentSequence = sr.ContentSequence(
        [
            _text(_ALGORITHM, "repsnet", "HAS OBS CONTEXT"),
            *(_text(_VERSION, model, "HAS OBS CONTEXT") for model in content.models),
            *(_text(_COMMENT, note) for note in (content.notice, *content.legend)),
            *(_text(_COMMENT, f"Warning: {warning}") for warning in content.warnings),
            *([_text(_HISTORY, content.context)] if content.context else []),
            findings,
            *images,
        ]
    )
    return root


def _text(code: _Code, text: str, relationship: str = "CONTAINS") -> sr.TextContentItem:
    """A text item. It may hold line ends, as CR LF, and no other control character."""
    value = text.replace("\t", " ").replace("\n", "\r\n")
    return sr.TextContentItem(sr.CodedConcept(*code), value, relationship)
