"""Phantom studies as a scanner would send them: DICOM files, with invented patients and orders."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from repsnet.data.phantom_follow_up import draw_follow_ups
from repsnet.data.phantom_renderer import Lesion
from repsnet.data.phantoms import Phantom, draw_phantoms

_NAMES = ("Alfa", "Bravo", "Charlie", "Delta", "Echo", "Foxtrot", "Golf", "Hotel", "India", "Kilo")


@dataclass(frozen=True)
class PhantomStudy:
    uid: str
    accession: str
    patient_id: str
    patient_name: str
    acquired: datetime
    files: tuple[Path, ...]
    lesion: Lesion
    report: str


def write_dicom_phantoms(
    folder: Path,
    studies: int,
    seed: int = 0,
    *,
    size: int = 224,
    patients: int | None = None,
    last: datetime | None = None,
    apart: timedelta = timedelta(minutes=7),
) -> list[PhantomStudy]:
    """The images of `write_phantoms`, in a folder for each study, beside `reports.csv`.

    The last study is acquired at `last`, or now. Each has a patient of its own, unless a number of
    `patients` take turns. Seeds share no patient, order or UID.
    """
    last = last or datetime.now()
    visits = (
        (number % (patients or studies), last - apart * (studies - 1 - number), phantom)
        for number, phantom in enumerate(draw_phantoms(studies, seed, size))
    )
    return _write(folder, f"A{seed}N", f"PH{seed}-", visits)


def write_dicom_follow_ups(
    folder: Path, patients: int, seed: int = 0, *, size: int = 224, last: datetime | None = None
) -> list[PhantomStudy]:
    """The same for `write_follow_up_phantoms`: each patient's earlier study, and then today's."""
    last = last or datetime.now()
    visits = (
        (patient, last - timedelta(minutes=7) * (patients - 1 - patient) - ago, phantom)
        for patient, pair in enumerate(draw_follow_ups(patients, seed, size))
        for ago, phantom in ((pair.apart, pair.earlier), (timedelta(), pair.today))
    )
    return _write(folder, f"F{seed}N", f"PF{seed}-", visits)


def _write(
    folder: Path, orders: str, patients: str, visits: Iterable[tuple[int, datetime, Phantom]]
) -> list[PhantomStudy]:
    """`orders` and `patients` start each accession number and each patient's id."""
    written = []
    for number, (patient, acquired, phantom) in enumerate(visits):
        accession = f"{orders}{number:05d}"
        study = PhantomStudy(
            uid=_uid(accession),
            accession=accession,
            patient_id=f"{patients}{patient:05d}",
            patient_name=f"Phantom^{_NAMES[patient % len(_NAMES)]} {patient + 1}",
            acquired=acquired.replace(microsecond=0),
            files=tuple(folder / accession / f"{i + 1}.dcm" for i in range(len(phantom.images))),
            lesion=phantom.lesion,
            report=phantom.report,
        )
        (folder / accession).mkdir(parents=True, exist_ok=True)
        for shot, (path, image) in enumerate(zip(study.files, phantom.images, strict=True)):
            _instance(study, patient, shot + 1, image).save_as(path, enforce_file_format=True)
        written.append(study)
    with (folder / "reports.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(study.accession, study.report, "true") for study in written]
        csv.writer(file).writerows([("accession_number", "findings", "synthetic"), *rows])
    return written


def _uid(*names: str) -> str:
    return uid.generate_uid(entropy_srcs=["repsnet phantom", "/".join(names)])


def _instance(study: PhantomStudy, patient: int, number: int, image: Image.Image) -> Dataset:
    tags = {
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        "SOPInstanceUID": _uid(study.accession, "image", str(number)),
        "StudyInstanceUID": study.uid,
        "SeriesInstanceUID": _uid(study.accession, "series"),
        "PatientID": study.patient_id,
        "PatientName": study.patient_name,
        "PatientBirthDate": f"{1940 + patient * 7 % 60}{1 + patient % 12:02d}15",
        "PatientSex": "FM"[patient % 2],
        "AccessionNumber": study.accession,
        "StudyID": study.accession,
        "StudyDate": f"{study.acquired:%Y%m%d}",
        "StudyTime": f"{study.acquired:%H%M%S}",
        "StudyDescription": "Chest, synthetic phantom",
        "ReferringPhysicianName": "",
        "Modality": "CR",
        "Manufacturer": "repsnet phantoms",
        "BodyPartExamined": "CHEST",
        "ViewPosition": "PA",
        "PatientOrientation": ["L", "F"],
        "SeriesNumber": 1,
        "InstanceNumber": number,
        "WindowCenter": 128,  # with this width, the stored values are shown as they are
        "WindowWidth": 256,
    }
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    dataset.set_pixel_data(np.asarray(image), "MONOCHROME2", 8, generate_instance_uid=False)
    return dataset
