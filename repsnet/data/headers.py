"""DICOM headers of a source's files. It is a module of its own, as pydicom is slow to import."""

import io
from collections.abc import Sequence

from repsnet.data.patients import patient_key
from repsnet.data.rows import BadRowError
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.dicom.series import PATIENT_TAGS, Instance, conflict
from repsnet.imaging.dicom.study import header_of, read_header


def header_if_readable(content: str | bytes) -> Instance | None:
    """The header of a URI or of a file's bytes. A bad file is reported when it is decoded."""
    try:
        if isinstance(content, str):
            return header_of(content, "")
        return read_header(io.BytesIO(content), "", "")
    except StorageUnavailableError:
        raise
    except RepsNetError:
        return None


def check_one_patient(files: Sequence[Instance]) -> None:
    """Refuse files of several patients, by `patient_key` and by the other patient tags."""
    ids = {patient_key(file.patient) for file in files if file.patient}
    if len(ids) > 1 or any(conflict(files, tag) for tag in PATIENT_TAGS if tag != "PatientID"):
        raise BadRowError("its DICOM files name several patients")
