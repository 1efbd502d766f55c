"""A report as a DICOM Structured Report: a new series in the study of its images."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from highdicom import UID, sr
from pydicom import Dataset, uid

from repsnet import __version__
from repsnet.errors import RepsNetError
from repsnet.exports import codes
from repsnet.exports.content import ExportContent
from repsnet.exports.signed import ImageReference, Signature, SignedReport
from repsnet.exports.study_identity import STUDY_TAGS, StudyIdentity
from repsnet.findings.vocabulary import Code
from repsnet.imaging.dicom.parsing import translate_errors
from repsnet.imaging.dicom.series import Instance
from repsnet.imaging.suppress_logs import suppress_logs

_SERIES_NUMBER = 9001  # viewers sort by it, and a report belongs after the images
_UID = re.compile(r"[0-9.]{1,64}")  # looser than the standard, which old scanners break
_LONGEST_NAME = 64
_NO_ORGANISATION = "Not stated"  # a verified SR must name one


def as_sr(content: ExportContent, study: StudyIdentity) -> bytes:
    if study.others or not study.instances:
        cause = f"{study.others[0]}: not DICOM" if study.others else "image: none was given"
        raise RepsNetError(
            f"{cause}. A DICOM SR joins the study of its images: send the study's DICOM files, "
            "or choose another format."
        )
    images = [_checked(instance) for instance in study.instances]
    tags = {keyword: study.tag(keyword) for keyword in (*STUDY_TAGS, "StudyInstanceUID")}
    # The libraries' warnings quote the patient's tags.
    with suppress_logs(), translate_errors(study.instances[0].file):
        texts = (" ".join([line.heading, *content.said(line)]) for line in content.lines)
        items = [
            *_models(content.models),
            *(
                _text(codes.COMMENT, note)
                for note in (content.notice, *content.read, *content.legend)
            ),
            *(_text(codes.COMMENT, f"Warning: {warning}") for warning in content.warnings),
            *([_text(codes.HISTORY, content.context)] if content.context else []),
            _container(codes.FINDINGS, (_text(codes.FINDING, text) for text in texts)),
        ]
        document = _document(tags, images, items, UID(), UID())
        document.SeriesDescription = "Preliminary report, a draft for review"
        return _saved(document)


def as_verified_sr(report: SignedReport) -> bytes:
    """The same bytes every time. With an addendum it repeats the report, and succeeds its SR."""
    if not _UID.fullmatch(study := report.tags.get("StudyInstanceUID", "")):
        raise RepsNetError(
            "The study has no valid StudyInstanceUID, which a DICOM SR must refer to. Choose "
            "another format."
        )
    *earlier, signature = report.signatures
    images = [it for it in report.images if _has_uids(it) and _is_standard(it.sop_class)]
    with suppress_logs(), translate_errors("the study", "its tags do not fit a DICOM SR"):
        document = _document(report.tags, images, _final(report), report.series, signature.uid)
        document.SeriesDescription = "Report"
        document.InstanceNumber = len(report.signatures)
        document.CompletionFlag, document.PreliminaryFlag = "COMPLETE", "FINAL"
        document.VerificationFlag = "VERIFIED"
        document.VerifyingObserverSequence = [_observer(one) for one in report.signatures]
        # In local time, as the study's own times are. The observers' times name their zone.
        day, time = f"{signature.at.astimezone():%Y%m%d %H%M%S}".split()
        document.ContentDate = document.InstanceCreationDate = day
        document.ContentTime = document.InstanceCreationTime = time
        if earlier:
            kind = document.SOPClassUID
            uids = [
                _item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=it.uid) for it in earlier
            ]
            series = _item(SeriesInstanceUID=report.series, ReferencedSOPSequence=uids)
            before = _item(StudyInstanceUID=study, ReferencedSeriesSequence=[series])
            document.PredecessorDocumentsSequence = [before]
        return _saved(document)


def _final(report: SignedReport) -> Iterator[Dataset]:
    yield from _models(filter(None, [report.model]))
    if report.context:
        yield _text(codes.HISTORY, report.context)
    for heading, passages in groupby(report.passages, key=lambda passage: passage[0]):
        name = codes.IMPRESSION if heading == codes.IMPRESSIONS else codes.FINDING
        yield _container(heading, (_text(name, text) for _, text in passages))
    yield from (_text(codes.COMMENT, answer) for answer in report.answers)
    for finding in report.findings:
        if finding.code and not report.addenda:  # which may have overruled it
            presence = _concept(codes.PRESENCE[finding.status])
            yield sr.CodeContentItem(_concept(finding.code), presence, "CONTAINS")
    for addendum in report.addenda:
        yield _container(codes.ADDENDUM, [_text(codes.ADDENDUM, addendum.text)])


def _observer(signature: Signature) -> Dataset:
    def fitted(text: str) -> str:
        """DICOM has no way to escape its delimiters."""
        cut = re.sub(r"[\\^=]", " ", text).encode()[: _LONGEST_NAME - 1]
        return cut.decode(errors="ignore").strip()

    return _item(
        VerifyingObserverName=f"{fitted(signature.signer)}^",  # whole, as the family name
        VerifyingOrganization=fitted(signature.organisation) or _NO_ORGANISATION,
        VerificationDateTime=f"{signature.at:%Y%m%d%H%M%S.%f%z}",
        VerifyingObserverIdentificationCodeSequence=[],
    )


def _document(
    tags: Mapping[str, str],
    images: Iterable[ImageReference],
    items: Iterable[Dataset],
    series: str,
    instance: str,
) -> Dataset:
    """Unverified and preliminary."""
    blank = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
    study = dict.fromkeys((*blank, "StudyID", "StudyDate", "StudyTime"))
    study["StudyInstanceUID"] = tags["StudyInstanceUID"]
    sources = list({image.uid: image for image in images}.values())
    # highdicom reads the study from an instance, and leaves out one that nothing refers to.
    itself = ImageReference(series=series, uid=instance, sop_class=uid.ComprehensiveSRStorage)
    evidence = [
        _item(**study, SeriesInstanceUID=it.series, SOPInstanceUID=it.uid, SOPClassUID=it.sop_class)
        for it in sources or [itself]
    ]
    references = (
        sr.ImageContentItem(
            _concept(codes.SOURCE), it.sop_class, it.uid, relationship_type="CONTAINS"
        )
        for it in sources
    )
    document = sr.ComprehensiveSR(
        evidence=evidence,
        content=_container(codes.REPORT, [*items, *references], None),
        series_instance_uid=series,
        series_number=_SERIES_NUMBER,
        sop_instance_uid=instance,
        instance_number=1,
        manufacturer="repsnet",
        software_versions=__version__,
        specific_character_set="ISO_IR 192",
        record_evidence=False,
    )
    document.pop("ContributingEquipmentSequence", None)  # highdicom's entry has the time of day
    # Copied as they are: highdicom would refuse a sex of "U", which the archive has.
    for keyword in STUDY_TAGS:
        if value := tags.get(keyword):
            setattr(document, keyword, value.replace("-", "") if "Date" in keyword else value)
    return document


def _saved(document: Dataset) -> bytes:
    document.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _checked(instance: Instance) -> ImageReference:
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
    if not _is_standard(kind):
        raise RepsNetError(
            f"{instance.file}: its SOPClassUID is not that of a current, standard image, so a "
            "DICOM SR cannot refer to it. Choose another format."
        )
    return ImageReference(series=instance.series, uid=instance.uid, sop_class=kind)


def _has_uids(image: ImageReference) -> bool:
    return all(map(_UID.fullmatch, (image.series, image.uid, image.sop_class)))


def _is_standard(sop_class: str) -> bool:
    with suppress_logs():
        known = uid.UID(sop_class)
    return "Storage" in known.name and not known.is_retired


def _item(**values: object) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _concept(code: Code) -> sr.CodedConcept:
    return sr.CodedConcept(code.value, code.system, code.meaning[:_LONGEST_NAME])


def _container(
    name: Code, items: Iterable[Dataset], relationship: str | None = "CONTAINS"
) -> Dataset:
    container = sr.ContainerContentItem(
        _concept(name), is_content_continuous=False, relationship_type=relationship
    )
    container.ContentSequence = sr.ContentSequence(list(items))  # type: ignore[arg-type]
    return container


def _models(models: Iterable[str]) -> list[Dataset]:
    versions = [_text(codes.VERSION, model, "HAS OBS CONTEXT") for model in models]
    return [_text(codes.ALGORITHM, "repsnet", "HAS OBS CONTEXT"), *versions] if versions else []


def _text(name: Code, text: str, relationship: str = "CONTAINS") -> Dataset:
    """A text item. It may hold line ends, as CR LF, and no other control character."""
    value = text.replace("\t", " ").replace("\n", "\r\n")
    return sr.TextContentItem(_concept(name), value, relationship)
