"""Which study a report is about, and whose, as far as its files say."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from repsnet.errors import RepsNetError
from repsnet.exports.content import one_line
from repsnet.exports.reviewed import plain
from repsnet.imaging.formats import START_BYTES, NoImageError, kind_of
from repsnet.imaging.sources import GivenFile, Source, expand, is_junk, source_of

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
    images: tuple[tuple[str, str], ...]  # the name and SHA-256 of every file as it was sent

    def tag(self, keyword: str) -> str:
        """The first value that a file has; "" if none has one."""
        values = (plain(instance.tags.get(keyword, "")) for instance in self.instances)
        return next(filter(None, values), "")

    @property
    def digest(self) -> str:
        """The files' `study_digest`."""
        return _joined(sha256 for _, sha256 in self.images)

    @property
    def identity(self) -> dict[str, str]:
        return {keyword: value for keyword in LABELS if (value := self.tag(keyword))}


def study_digest(files: Sequence[GivenFile]) -> str:
    """One name for a set of files, whatever they are called and however they are ordered."""
    return _joined(_sha256(source_of(file)) for file in files)


def origin_of(files: Sequence[GivenFile]) -> StudyIdentity:
    """The identity of a study's files, in zips too. Two patients or two studies are refused."""
    sent = [source_of(file) for file in files]
    instances: list[Instance] = []
    others: list[str] = []
    for source in expand(sent):
        with source.open() as stream:
            kind = kind_of(stream.read(START_BYTES))
            if kind == "dicom":
                with suppress(NoImageError):  # a report or a plan, which drafting left out too
                    instances.append(_header(stream, source.name))
            elif kind or not is_junk(source.name):
                others.append(source.name)
    if instances and others:
        raise RepsNetError(
            f"{instances[0].file} is DICOM and {others[0]} is not, so nothing shows that they are "
            "of one patient. Give only the study's DICOM files, or only other images."
        )
    if instances:
        from repsnet.imaging.dicom.series import check_one_study  # pydicom is slow to import

        check_one_study(instances)
    images = tuple((one_line(source.name), _sha256(source)) for source in sent)
    return StudyIdentity(tuple(instances), tuple(others), images)


def _sha256(source: Source) -> str:
    digest = hashlib.sha256()
    with source.open() as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _joined(digests: Iterable[str]) -> str:
    return hashlib.sha256(b"".join(sorted(map(bytes.fromhex, set(digests))))).hexdigest()


def _header(stream: BinaryIO, name: str) -> "Instance":
    from repsnet.imaging.dicom.series import read_instance  # pydicom is slow to import

    tags = (*STUDY_TAGS, "StudyInstanceUID", "SOPClassUID", "NumberOfFrames")
    stream.seek(0)
    instance = read_instance(stream, name, name, tags)
    for keyword, value in instance.tags.items():
        if len(value) > _LONGEST_TAG:
            raise RepsNetError(f"{name}: its {keyword} is far too long. Export the image again.")
    return instance
