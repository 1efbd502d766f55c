"""A study's images as files that ingest reads back alike, and that name no patient."""

import io
from collections.abc import Iterator

import numpy as np
from pydicom import Dataset, uid

from repsnet.data.images import frame_hash, pixel_hash
from repsnet.errors import RepsNetError
from repsnet.imaging.modality import modality_of
from repsnet.imaging.study import Frame, StudyImages


def image_files(study: StudyImages, most_pixels: float) -> Iterator[tuple[str, str, bytes]]:
    """Each file as what a row names (itself, or its series' folder), its path and its content.

    A still image is a PNG. A series' order and a CT's values need DICOM.
    """
    study_uid, pixels = uid.generate_uid(None), 0

    def counted(frame: Frame) -> Frame:
        nonlocal pixels
        if (pixels := pixels + frame.image.width * frame.image.height) > most_pixels:
            raise RepsNetError(
                f"image: the study has over {most_pixels:,} pixels, too many for training rows. "
                "Ingest its own files with the report instead."
            )
        return frame

    for frame in map(counted, study.stills):
        stem = f"images/{frame_hash(frame, pixel_hash(frame.image))[:16]}"
        if frame.hounsfield is None:
            frame.image.save(png := io.BytesIO(), "PNG", compress_level=3)
            yield f"{stem}.png", f"{stem}.png", png.getvalue()
        else:
            yield f"{stem}.dcm", f"{stem}.dcm", _dicom(frame, study_uid, uid.generate_uid(None))
    for number, series in enumerate(study.series, 1):
        folder, series_uid = f"images/series-{number}", uid.generate_uid(None)
        frames = map(counted, series.read(range(len(series.positions))))
        for position, frame in zip(series.positions, frames, strict=True):
            depth = position.index if position.offset is None else position.offset
            # Slices that all lie in one place are read as frames in time.
            place = number, position.index + 1, depth if series.axis == "space" else 0
            content = _dicom(frame, study_uid, series_uid, place)
            yield folder, f"{folder}/{position.index + 1:05}.dcm", content


def _dicom(
    frame: Frame, study: str, series: str, place: tuple[int, int, float] | None = None
) -> bytes:
    dataset = Dataset()
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study, series
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.Modality = modality_of(frame.image) or "OT"
    if place:
        dataset.SeriesNumber, dataset.InstanceNumber, depth = place
        dataset.ImagePositionPatient = [0, 0, f"{depth:.3f}"]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    if frame.spacing:
        dataset.PixelSpacing = [f"{one:.6g}" for one in frame.spacing]
    if frame.hounsfield is None:
        colours = "RGB" if frame.image.mode == "RGB" else "MONOCHROME2"
        dataset.set_pixel_data(np.asarray(frame.image), colours, 8)
    else:
        dataset.SOPClassUID = uid.CTImageStorage
        dataset.set_pixel_data(frame.hounsfield, "MONOCHROME2", 16)
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
        if frame.window:
            dataset.WindowCenter, dataset.WindowWidth = (f"{one:.6g}" for one in frame.window)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()
