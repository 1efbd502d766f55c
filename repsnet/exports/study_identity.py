"""Which study a report is about, and whose, as far as its files say."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from repsnet.errors import RepsNetError
from repsnet.exports.content import one_line
from repsnet.exports.reviewed import plain
from repsnet.imaging.dicom.magic import is_dicom

if TYPE_CHECKING:
    from repsnet.imaging.dicom.series import Instance

File = tuple[bytes, str]  # content and name

# What an archive compares before it files a new object with a study.
STUDY_TAGS = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    "StudyDescription",
)
LABELS = {
    "PatientName": "Patient",
    "PatientID": "Patient ID",
    "AccessionNumber": "Accession number",
    "StudyDate": "Study date",
    "StudyInstanceUID": "Study UID",
}
_LONGEST_TAG = 1024  # DICOM allows none of these more than 194 characters


@dataclass(frozen=True)
class StudyIdentity:
    instances: tuple["Instance", ...]  # each named by its file
    others: tuple[str, ...]  # the names of files that are not DICOM
    images: tuple[tuple[str, str], ...]  # every file's name and SHA-256

    def tag(self, keyword: str) -> str:
        """The first value that a file has; "" if none has one."""
        values = (plain(instance.tags.get(keyword, "")) for instance in self.instances)
        return next(filter(None, values), "")

    @property
    def identity(self) -> dict[str, str]:
        return {keyword: value for keyword in LABELS if (value := self.tag(keyword))}


def study_digest(files: Sequence[File]) -> str:
    """One name for a set of files, whatever they are called and however they are ordered."""
    digests = sorted({hashlib.sha256(data).digest() for data, _ in files})
    return hashlib.sha256(b"".join(digests)).hexdigest()


def origin_of(files: Sequence[File]) -> StudyIdentity:
    """The identity of a study's files. Files of two patients or two studies are refused."""
    others = tuple(name for data, name in files if not is_dicom(data))
    instances = tuple(_header(data, name) for data, name in files if is_dicom(data))
    if instances and others:
        raise RepsNetError(
            f"{instances[0].file} is DICOM and {others[0]} is not, so nothing shows that they are "
            "of one patient. Give only the study's DICOM files, or only other images."
        )
    if instances:
        from repsnet.imaging.dicom.series import check_one_study  # pydicom is slow to import

        check_one_study(instances)
    images = tuple((one_line(name), hashlib.sha256(data).hexdigest()) for data, name in files)
    return StudyIdentity(instances, others, images)


def _header(data: bytes, name: str) -> "Instance":
    from repsnet.imaging.dicom.series import read_instance  # pydicom is slow to import

    tags = (*STUDY_TAGS, "StudyInstanceUID", "SOPClassUID", "NumberOfFrames")
    instance = read_instance(io.BytesIO(data), name, name, tags)
    for keyword, value in instance.tags.items():
        if len(value) > _LONGEST_TAG:
            raise RepsNetError(f"{name}: its {keyword} is far too long. Export the image again.")
    return instance
