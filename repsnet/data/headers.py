"""Whether DICOM files are one patient's. A module of its own, as pydicom is slow to import."""

from collections.abc import Sequence

from repsnet.data.patients import patient_key
from repsnet.data.rows import BadRowError
from repsnet.imaging.dicom.series import Instance, conflict
from repsnet.imaging.identity import PATIENT_TAGS


def check_one_patient(files: Sequence[Instance]) -> None:
    """Refuse files of several patients, by `patient_key` and by the other patient tags."""
    ids = {patient_key(file.patient) for file in files if file.patient}
    if len(ids) > 1 or any(conflict(files, tag) for tag in PATIENT_TAGS if tag != "PatientID"):
        raise BadRowError("its DICOM files name several patients")
