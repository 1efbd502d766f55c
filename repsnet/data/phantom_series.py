"""Synthetic CT volumes and ultrasound clips with a nodule on three slices, for demos and tests.

They are shapes, not anatomy. Coordinates are fractions of the image, from -0.5 to 0.5, with the
patient's left at x > 0; `z` runs along the series from 0 to 1.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from repsnet.data.schema import FINDINGS_QUESTION, Split
from repsnet.errors import RepsNetError
from repsnet.progress import Progress

SeriesKind = Literal["volume", "clip"]
Array = NDArray[np.float32]

NODULE_SLICES = 3
FRAME_RATE = 25

# Five long, against two turns of the nodule and four of the rest: every split gets every kind.
_SPLITS: tuple[Split, ...] = ("train", "test", "train", "validation", "train")
_SMALLEST, _SHORTEST = 32, 12  # pixels, and slices
_OPENINGS = ("There is a {}.", "A {} is present.")
_NORMAL = ("The lungs are clear.", "Both lungs are clear and normally aerated.")
_CLOSINGS = ("The chest wall is normal.", "No pneumothorax is seen.")
_COLUMNS = (
    *("study_id", "split", "image", "question", "answer", "kind", "synthetic"),
    *(f"metadata.{name}" for name in ("nodule", "slices", "effusion")),
)


@dataclass(frozen=True)
class SeriesTruth:
    nodule: Literal["none", "left", "right"]  # a clip has sides too, but its report names none
    slices: range  # that show the nodule
    effusion: bool  # on a third of the slices


def write_series_phantoms(
    folder: Path,
    studies: int,
    seed: int = 0,
    *,
    kind: SeriesKind = "volume",
    size: int = 112,
    slices: int = 120,
) -> Path:
    """Draw the studies, and return the path of a table that `ingest` reads.

    A volume is a folder of DICOM files, and a clip an MP4 file. Half have a nodule, at a random
    place, and a quarter an effusion. All have things that resemble a nodule and are none.
    """
    if studies < 1 or size < _SMALLEST or size % 2 or slices < _SHORTEST or seed < 0:
        raise RepsNetError(
            f"Phantom series need at least 1 study, {_SHORTEST} slices, an even size of "
            f"{_SMALLEST} pixels or more, and a seed of 0 or more."
        )
    (folder / "series").mkdir(parents=True, exist_ok=True)
    table, progress = folder / "phantoms.csv", Progress("drawing phantoms", studies)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for number in range(studies):
            random = np.random.default_rng([seed, number, kind == "clip"])
            name, truth = f"{kind}-{seed}-{number:05d}", _truth(number, slices, random)
            report = _report(truth, kind, random)
            if kind == "volume":
                write_volume(folder / (path := f"series/{name}"), _ct(truth, size, slices, random))
            else:
                frames = _ultrasound(truth, size, slices, random)
                write_clip(folder / (path := f"series/{name}.mp4"), frames, size)
            known = (
                truth.nodule,
                " ".join(map(str, truth.slices)),
                "yes" if truth.effusion else "no",
            )
            study = name, _SPLITS[number % len(_SPLITS)], path
            writer.writerow((*study, FINDINGS_QUESTION, report, "open", "true", *known))
            progress.advance()
    return table


def _truth(number: int, slices: int, random: np.random.Generator) -> SeriesTruth:
    first = int(random.integers(int(0.15 * slices), int(0.85 * slices) - NODULE_SLICES + 1))
    effusion = number % 8 in (2, 5)
    if number % 2:
        return SeriesTruth("none", range(0), effusion)
    side: Literal["left", "right"] = "left" if random.random() < 0.5 else "right"
    return SeriesTruth(side, range(first, first + NODULE_SLICES), effusion)


def _report(truth: SeriesTruth, kind: SeriesKind, random: np.random.Generator) -> str:
    opening = str(random.choice(_NORMAL))
    if truth.slices:
        where = f"the {truth.nodule} lung" if kind == "volume" else "the lung"
        opening = str(random.choice(_OPENINGS)).format(f"nodule in {where}")
    effusion = "There is a pleural effusion." if truth.effusion else "No pleural effusion is seen."
    return f"{opening} {effusion} {random.choice(_CLOSINGS)}"


class _Canvas:
    """One slice, on which shapes are painted over each other."""

    def __init__(self, size: int, background: float) -> None:
        self.axis = ((np.arange(size, dtype=np.float32) + 0.5) / size - 0.5).astype(np.float32)
        self.values: Array = np.full((size, size), background, np.float32)

    def ellipse(self, x: float, y: float, width: float, height: float | None = None) -> Array:
        """A mask whose edge is about a pixel wide. The last two are half-axes."""
        height = width if height is None else height
        radii = np.hypot((self.axis - x) / width, (self.axis[:, None] - y) / height)
        edge = (1 - radii) * min(width, height) * len(self.axis) + 0.5
        return np.asarray(edge, np.float32).clip(0, 1)

    def below(self, y: float | Array) -> Array:
        return np.clip((self.axis[:, None] - y) * len(self.axis), 0, 1).astype(np.float32)

    def paint(self, mask: Array, value: float | Array) -> None:
        self.values += mask * (value - self.values)


def _lens(at: int, slices: range) -> float:
    """The relative radius of a ball on these slices: largest on the middle one, and 0 outside."""
    return 0.0 if at not in slices else 1.0 if at == slices[len(slices) // 2] else 0.8


def _elsewhere(slices: int, random: np.random.Generator) -> range:
    first = int(random.integers(slices - NODULE_SLICES))
    return range(first, first + NODULE_SLICES)


def _ct(truth: SeriesTruth, size: int, slices: int, random: np.random.Generator) -> Iterator[Array]:
    """Hounsfield values, from the diaphragm up.

    Vessels are as dense as the nodule, but run through many slices. A lump of the nodule's size
    and length lies in the chest wall of every patient.
    """
    wide, deep, heart = random.uniform([0.42, 0.31, 0.09], [0.48, 0.37, 0.12]).tolist()
    dx, dy, rib_phase = random.uniform([-0.015, -0.03, 0], [0.015, 0.03, 6.28]).tolist()
    vessels = random.uniform([0, 0, 0.006, 0], [6.28, 0.75, 0.016, 1], (10, 4)).tolist()
    radius, turn, out = random.uniform([0.03, -1.5, 0.1], [0.045, 1.5, 0.55]).tolist()
    lump, lump_turn = _elsewhere(slices, random), random.uniform(0, 6.28)
    for at in range(slices):
        z, canvas = 1 - at / (slices - 1), _Canvas(size, -1000)
        canvas.paint(canvas.ellipse(dx, dy, wide, deep), -100)  # fat
        canvas.paint(canvas.ellipse(dx, dy, 0.88 * wide, 0.86 * deep), 45)
        for rib in np.arange(10) * 0.628 + 0.3 * np.sin(40 * z + rib_phase):
            x, y = dx + 0.83 * wide * np.cos(rib), dy + 0.8 * deep * np.sin(rib)
            canvas.paint(canvas.ellipse(x, y, 0.014), 600)
        open_by = 0.1 + 0.9 * float(np.sin(np.pi * (0.02 + 0.96 * z))) ** 0.5
        across, down = 0.33 * wide * open_by, 0.68 * deep * open_by
        for sign, side in ((1, "left"), (-1, "right")):
            middle = dx + sign * 0.44 * wide
            lung = canvas.ellipse(middle, dy, across, down)
            canvas.paint(lung, -850)
            for angle, far, width, peak in vessels[sign > 0 :: 2]:
                x, y = far * across * np.cos(angle + 2 * z), far * down * np.sin(angle + 2 * z)
                thickness = width * (1.1 - abs(z - peak))
                canvas.paint(lung * canvas.ellipse(middle + x, dy + y, thickness), 40)
            if truth.effusion and z > 0.6:
                canvas.paint(lung * canvas.below(dy + down * (0.75 - (z - 0.6) / 2)), 10)
            if side == truth.nodule and (ball := radius * _lens(at, truth.slices)):
                x, y = sign * out * across * np.cos(turn), out * down * np.sin(turn)
                canvas.paint(canvas.ellipse(middle + x, dy + y, ball), 40)
        if (beat := 1 - ((z - 0.62) / 0.25) ** 2) > 0.01:
            canvas.paint(canvas.ellipse(dx + 0.01, dy - 0.1, heart * beat**0.5), 90)
        canvas.paint(canvas.ellipse(dx + 0.03, dy + 0.1, 0.028), 160)  # the aorta
        canvas.paint(canvas.ellipse(dx, dy + 0.62 * deep, 0.05), 350 + 250 * np.sin(60 * z))
        if ball := radius * _lens(at, lump):
            x, y = dx + 0.93 * wide * np.cos(lump_turn), dy + 0.92 * deep * np.sin(lump_turn)
            canvas.paint(canvas.ellipse(x, y, ball), 40)
        yield canvas.values + 20 * random.standard_normal((size, size), np.float32)


def _ultrasound(
    truth: SeriesTruth, size: int, frames: int, random: np.random.Generator
) -> Iterator[Array]:
    """Brightness from 0 to 255, as a probe slides over the chest while the patient breathes.

    The nodule is a dark spot under the pleura. Ribs pass with their shadows, and for as long as a
    nodule lasts a vessel of its size shows in the chest wall of every patient.
    """
    wall, gain, pace, breath = random.uniform([-0.2, 0.85, 2, 0], [-0.1, 1.15, 4, 6.28]).tolist()
    radius, out, depth = random.uniform([0.045, 0.03, 0.08], [0.065, 0.25, 0.25]).tolist()
    vessel, vessel_x = _elsewhere(frames, random), random.uniform(-0.2, 0.2)
    grain = random.rayleigh(0.8, (size, 2 * size)).astype(np.float32)
    for at in range(frames):
        z, canvas = at / (frames - 1), _Canvas(size, 0)
        x, y = canvas.axis, canvas.axis[:, None]
        pleura = wall + 0.015 * float(np.sin(2 * np.pi * at / 75 + breath)) + 0.15 * x**2
        canvas.values += 85 + 25 * np.sin(45 * y + 3 * x + 4 * z)  # layers of muscle
        echoes = 35 * np.cos(2 * np.pi * (y - pleura) / (wall + 0.5)) ** 15  # A-lines
        canvas.paint(canvas.below(pleura), 125 - 70 * (y - pleura) + echoes.clip(0))
        if truth.effusion and z > 0.6:
            canvas.paint(canvas.below(pleura) - canvas.below(pleura + 0.03 + (z - 0.6) / 5), 15)
        canvas.values += 110 * np.exp(-(((y - pleura) / 0.012) ** 2))
        rib = (z * pace + breath) % 1.4 - 0.7
        canvas.values *= 1 - 0.5 * canvas.below(wall - 0.07) * np.exp(-(((x - rib) / 0.06) ** 4))
        canvas.paint(canvas.ellipse(rib, wall - 0.08, 0.06, 0.015), 230)
        if ball := radius * _lens(at, truth.slices):
            centre = out if truth.nodule == "left" else -out
            canvas.paint(canvas.ellipse(centre, wall + depth, ball), 12)
        if ball := radius * _lens(at, vessel):
            canvas.paint(canvas.ellipse(vessel_x, wall - 0.18, 1.3 * ball, 0.7 * ball), 12)
        speckle = grain[:, int(z * size) :][:, :size]
        sector = np.abs(x) < 0.3 + 0.3 * (y + 0.5)
        yield (gain * canvas.values * (0.7 + 0.3 * speckle) * sector).clip(0, 255)


def write_volume(folder: Path, slices: Iterable[Array | NDArray[np.int16]]) -> None:
    """Hounsfield values as one CT series, a file a slice. The folder's name decides its UIDs."""

    def named(*parts: str) -> str:
        return uid.generate_uid(entropy_srcs=["repsnet phantom", folder.name, *parts])

    folder.mkdir(parents=True, exist_ok=True)
    dataset = Dataset()
    tags = {
        "SOPClassUID": uid.CTImageStorage,
        "StudyInstanceUID": named("study"),
        "SeriesInstanceUID": named("series"),
        "PatientID": folder.name,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "WindowCenter": -600,
        "WindowWidth": 1500,
    }
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    for at, values in enumerate(slices):
        dataset.SOPInstanceUID, dataset.InstanceNumber = named(str(at)), at + 1
        dataset.ImagePositionPatient = [-180, -180, 2.5 * at]
        dataset.PixelSpacing = [round(360 / len(values), 4)] * 2
        stored = (values + 1024).clip(0, 4095).astype(np.uint16)
        dataset.set_pixel_data(stored, "MONOCHROME2", 12, generate_instance_uid=False)
        dataset.save_as(folder / f"{at + 1:04d}.dcm", enforce_file_format=True)


def write_clip(path: Path, frames: Iterable[Array], size: int) -> None:
    """As MPEG-4, whose encoder is FFmpeg's own."""
    try:
        import av
    except ImportError:
        raise RepsNetError("Phantom clips need PyAV. Run: pip install 'repsnet[video]'") from None
    with av.open(path, "w") as file:
        stream = file.add_stream("mpeg4", FRAME_RATE, {"qmin": "3", "qmax": "3"})
        stream.width = stream.height = size
        for values in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(values.astype(np.uint8), "gray")))
        file.mux(stream.encode())
