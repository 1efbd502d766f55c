"""Draws a chest-like image by adding up the densities of simple shapes. Not anatomy.

Coordinates are fractions of the image: x from -0.5 to 0.5, y from 0 at the top to 1. As on a
radiograph, the patient's left is the image's right (x > 0).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

LesionType = Literal["none", "nodule", "consolidation", "effusion", "pneumothorax"]
Side = Literal["none", "left", "right"]
Size = Literal["none", "small", "large"]
Box = tuple[int, int, int, int]  # left, top, right, bottom, in pixels
Array = NDArray[np.floating]


@dataclass(frozen=True)
class Lesion:
    finding: LesionType
    side: Side
    size: Size
    extent: float | None = None  # on a scale with small at 0 and large at 1, in place of those


@dataclass(frozen=True)
class _Lung:
    mask: Array
    shape: Array  # distance from the lung's centre: 1 on its wall
    outward: Array  # distance from the midline, towards this lung
    base: float  # the height of the diaphragm's dome


def draw_chest(
    lesion: Lesion, size: int, patient: np.random.Generator, exposure: np.random.Generator
) -> tuple[Image.Image, Box | None]:
    """One generator makes the body and the other the shot, so a patient can be shot twice."""
    x, y = _coordinates(size, exposure)
    x = x / patient.uniform(0.93, 1.06)
    base = patient.uniform(0.74, 0.80)
    lungs = {"right": _lung(-x, y, base - 0.02), "left": _lung(x, y, base + 0.01)}
    lean = 0.25 * (y - base)  # the apex points down and to the patient's left
    outline = _ellipse(x - lean, y, 0.065, base - 0.06, patient.uniform(0.13, 0.17), 0.20)
    heart = _inside(outline, 0.06)
    air = (lungs["left"].mask + lungs["right"].mask) * (1 - 0.92 * heart)
    tissue, bones = _soft_tissue(x, y, base, patient), _bones(x, y, patient)
    markings = air * _vessels(x, y, patient)
    density = tissue * (1 - 0.66 * air) + markings + bones * (0.35 + 0.65 * air)

    box = None
    if lesion.finding != "none":
        mask, target = _lesion(lesion, lungs[lesion.side], y, patient)
        density += mask * (target + 0.45 * bones - density)
        rows, columns = np.nonzero(mask > 0.4)
        if rows.size:
            box = int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1

    image = np.clip(density, 0, 1) ** exposure.uniform(0.85, 1.2) * exposure.uniform(0.92, 1.1)
    image += exposure.normal(0, exposure.uniform(0.004, 0.014), image.shape)
    return Image.fromarray((np.clip(image, 0, 1) * 255).round().astype(np.uint8)), box


def _coordinates(size: int, exposure: np.random.Generator) -> tuple[Array, Array]:
    axis = (np.arange(size, dtype=np.float32) + 0.5) / size - 0.5
    x, y = np.meshgrid(axis, axis)
    tilt, zoom = exposure.uniform(-0.04, 0.04), exposure.uniform(0.96, 1.05)
    right, down = exposure.uniform(-0.02, 0.02), exposure.uniform(-0.02, 0.02)
    return (x + tilt * y) * zoom + right, (y - tilt * x) * zoom + 0.5 + down


def _step(value: Array, softness: float) -> Array:
    """0 where the value is negative and 1 where it is positive, with a soft edge."""
    return np.asarray(0.5 + 0.5 * np.tanh(value / softness))


def _inside(distance: Array, softness: float) -> Array:
    return _step(1 - distance, softness)


def _ellipse(x: Array, y: Array, left: float, top: float, width: float, height: float) -> Array:
    return np.asarray(np.hypot((x - left) / width, (y - top) / height))


def _line(distance: Array, width: float) -> Array:
    return np.asarray(np.exp(-((distance / width) ** 2)))


def _mottle(x: Array, y: Array, frequency: float, random: np.random.Generator) -> Array:
    """Smooth noise of about unit size that moves with the body."""
    total = np.zeros_like(x)
    for _ in range(10):
        across, down, phase = (float(value) for value in random.normal(0, frequency, 3))
        total += np.sin(across * x + down * y + phase)
    return total / 2.2


def _lung(outward: Array, y: Array, base: float) -> _Lung:
    shape = np.hypot((outward - 0.13) / 0.245, np.minimum(y - 0.70, 0) / 0.57)
    shape = (shape**2 + (np.maximum(0.13 - outward, 0) / 0.17) ** 2 * (y < 0.7) * (0.7 - y)) ** 0.5
    above_diaphragm = _step(base + 2.3 * (outward - 0.17) ** 2 - y, 0.008)
    mask = _inside(shape, 0.025) * above_diaphragm * _step(outward - 0.05, 0.014)
    return _Lung(mask, shape, outward, base)


def _soft_tissue(x: Array, y: Array, base: float, patient: np.random.Generator) -> Array:
    across, girth = np.abs(x), patient.uniform(0.42, 0.47)
    shoulders = _step(y - 0.05 - 0.22 * across, 0.025)
    trunk = _step(girth + 0.2 * _step(0.3 - y, 0.07) - across, 0.025) * shoulders
    body = np.maximum(trunk, _step(0.10 - across, 0.02))
    thickness = (
        0.66 - 0.95 * across**2 + 0.13 * _step(y - base, 0.12) - 0.16 * _step(0.13 - y, 0.08)
    )
    trachea = _line(x, 0.017) * _step(0.36 - y, 0.04)
    stomach = _inside(_ellipse(x, y, 0.19, base + 0.09, 0.06, 0.03), 0.5) * patient.uniform(0, 0.2)
    inside = thickness - 0.2 * trachea - stomach + 0.012 * _mottle(x, y, 14, patient)
    return np.asarray(0.03 + body * inside)


def _bones(x: Array, y: Array, patient: np.random.Generator) -> Array:
    across, spacing = np.abs(x), patient.uniform(0.074, 0.086)
    cage = _inside(np.hypot(x / 0.40, np.minimum(y - 0.62, 0) / 0.54), 0.03) * _step(0.92 - y, 0.08)
    behind = y - 1.7 * (across - 0.13) ** 2 + patient.uniform(0, spacing)
    in_front = y + 0.75 * across + 0.8 * across**2
    ribs = 0.11 * _step(np.sin(2 * np.pi * behind / spacing) - 0.35, 0.35)
    ribs += (
        0.04 * _step(np.sin(2 * np.pi * in_front / 0.13) - 0.5, 0.4) * _step(across - 0.17, 0.05)
    )
    slope = patient.uniform(0.12, 0.28)
    clavicles = _line(y - 0.235 + slope * across + 0.008 * np.sin(19 * across), 0.013)
    clavicles *= _step(across - 0.04, 0.01) * _step(0.40 - across, 0.03)
    spine = _step(0.035 - across, 0.008) * (0.13 + 0.06 * _step(np.sin(y * 125) + 0.7, 0.3))
    return ribs * cage * _step(across - 0.04, 0.02) + 0.17 * clavicles + spine


def _vessels(x: Array, y: Array, patient: np.random.Generator) -> Array:
    """Streaks that fan out from each hilum and fade."""
    across, down = np.abs(x) - 0.04, y - 0.46
    reach, angle = np.hypot(across, 0.7 * down), np.arctan2(down, across)
    streaks = np.sin(17 * angle + 1.8 * _mottle(x, y, 22, patient))
    fan = np.exp(-reach / 0.13) * (0.22 + 0.06 * streaks)
    return np.asarray(fan + 0.008 * _mottle(x, y, 110, patient))


def _lesion(
    lesion: Lesion, lung: _Lung, y: Array, patient: np.random.Generator
) -> tuple[Array, Array]:
    """Where the lesion is, and the density that it has there."""
    extent = float(lesion.size == "large") if lesion.extent is None else lesion.extent
    outward = lung.outward

    def sized(small: float, large: float) -> float:
        return (1 - extent) * small + extent * large

    vary = patient.uniform(0.93, 1.07)
    centre = patient.uniform(0.20, 0.25), patient.uniform(0.37, 0.53)
    if lesion.finding == "nodule":
        radius = sized(0.032, 0.066) * vary
        distance = _ellipse(outward, y, *centre, radius, radius)
        return _inside(distance, 0.004 / radius), (0.88 - 0.10 * distance.clip(0, 1) ** 2)
    if lesion.finding == "consolidation":
        width, height = sized(0.075, 0.145), sized(0.085, 0.20)
        distance = _ellipse(outward, y, *centre, width * vary, height * vary)
        cloud = _inside(distance + 0.13 * _mottle(outward, y, 45, patient), 0.25)
        return cloud * lung.mask, 0.66 + 0.055 * _mottle(outward, y, 85, patient)
    if lesion.finding == "effusion":
        level = lung.base - sized(0.10, 0.29) * vary
        meniscus = level - 1.9 * np.maximum(outward - 0.16, 0) ** 2
        # Wider than the lung itself, so that its old outline does not show through the fluid.
        within = _inside(lung.shape - 0.04, 0.03) * _step(outward - 0.04, 0.02)
        floor = _step(lung.base + 0.04 + 2.3 * (outward - 0.17) ** 2 - y, 0.02)
        return _step(y - meniscus, 0.014) * within * floor, 0.78 - 0.7 * outward**2
    # Air around a lung that has fallen towards its hilum, with the pleura as a bright line.
    width, height = sized(0.36, 0.16), sized(0.36, 0.25)
    rest = _ellipse(outward, y, 0.05, sized(0.66, 0.60), width * vary, height * vary)
    edge = (rest - 1) * width
    upper = 1 if extent >= 1 else _step(sized(0.62, 0.95) - y, 0.04)
    return _step(edge + 0.008, 0.004) * lung.mask * upper, 0.03 + 0.5 * _line(edge, 0.007)
