"""Synthetic chest studies whose finding, side and size are known, for demos and tests."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from repsnet.data.phantom_renderer import Box, Lesion, LesionType, Side, Size, draw_chest
from repsnet.data.schema import FINDINGS_QUESTION, Split
from repsnet.errors import RepsNetError
from repsnet.progress import Progress

FINDING_QUESTION = "What is the main finding?"
SIDE_QUESTION = "Which side is affected?"
SIZE_QUESTION = "How large is the finding?"

_FINDINGS: tuple[LesionType, ...] = ("nodule", "effusion", "none", "pneumothorax", "consolidation")
_SIDES: tuple[Side, ...] = ("left", "right")
_SIZES: tuple[Size, ...] = ("small", "large")
# Seven long, against five findings and four forms of each: every split gets every lesion.
SPLITS: tuple[Split, ...] = ("train", "validation", "test", "train", "train", "train", "train")
_SECOND_SHOT_SHARE = 0.2
_THREADS, _AT_A_TIME = 4, 32
_SMALLEST = 32  # pixels

_NORMAL = (
    "The lungs are clear and well expanded.",
    "Both lungs are clear and normally aerated.",
)
_OPENINGS = ("There is a {}.", "A {} is present.", "The film shows a {}.")
_LESIONS = {
    "nodule": "{size} {centimetres} cm nodule in the {side} lung",
    "consolidation": "{size} area of consolidation in the {side} lung",
    "effusion": "{size} {side} pleural effusion",
    "pneumothorax": "{size} {side} pneumothorax",
}
_NEGATIVES = {
    "none": "No pleural effusion or pneumothorax is seen.",
    "nodule": "No pleural effusion is seen.",
    "consolidation": "No pleural effusion is seen.",
    "effusion": "No pneumothorax is seen.",
    "pneumothorax": "No pleural effusion is seen.",
}
_CLOSINGS = ("The heart size is normal.", "The heart and mediastinum are normal.")
_COLUMNS = (
    *("study_id", "split", "image", "question", "answer", "kind", "category", "synthetic"),
    *(f"metadata.{name}" for name in ("finding", "side", "size", "box")),
)


@dataclass(frozen=True)
class Phantom:
    lesion: Lesion
    images: tuple[Image.Image, ...]
    box: Box | None  # in the first image
    report: str


def check_drawable(studies: int, seed: int, size: int) -> None:
    if studies < 1 or size < _SMALLEST or seed < 0:
        raise RepsNetError(
            f"Phantoms need at least 1 study, {_SMALLEST} pixels and a seed of 0 or more."
        )


def draw_phantoms(studies: int, seed: int, size: int) -> Iterator[Phantom]:
    check_drawable(studies, seed, size)
    return _drawn(partial(_phantom, seed=seed, size=size), range(studies))


def _drawn(draw: Callable[[int], Phantom], numbers: range) -> Iterator[Phantom]:
    """A few at a time, on threads: NumPy frees the GIL."""
    with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as threads:
        for first in numbers[::_AT_A_TIME]:
            yield from threads.map(draw, numbers[first : first + _AT_A_TIME])


def _phantom(number: int, seed: int, size: int) -> Phantom:
    lesion, random = _lesion(number), np.random.default_rng([seed, number, 0])
    shots = []
    for shot in range(2 if random.random() < _SECOND_SHOT_SHARE else 1):
        patient = np.random.default_rng([seed, number, 1])
        exposure = np.random.default_rng([seed, number, 2 + shot])
        shots.append(draw_chest(lesion, size, patient, exposure))
    images = tuple(image for image, _ in shots)
    return Phantom(lesion, images, shots[0][1], report_on(lesion, random))


def write_phantoms(
    folder: Path, studies: int, seed: int = 0, *, size: int = 224, reports: bool = True
) -> Path:
    """Draw the studies as PNG files, and return the path of a table that `ingest` reads."""
    phantoms = draw_phantoms(studies, seed, size)

    def rows() -> Iterator[list[Sequence[str]]]:
        for number, phantom in enumerate(phantoms):
            name, lesion = f"phantom-{seed}-{number:05d}", phantom.lesion
            paths = [f"images/{name}-{shot + 1}.png" for shot in range(len(phantom.images))]
            for path, image in zip(paths, phantom.images, strict=True):
                image.save(folder / path, compress_level=1)
            answers: list[tuple[str, str, str, str]] = [
                (FINDING_QUESTION, lesion.finding, "closed", "finding"),
                (SIDE_QUESTION, lesion.side, "closed", "side"),
                (SIZE_QUESTION, lesion.size, "closed", "size"),
            ]
            if reports:
                answers.append((FINDINGS_QUESTION, phantom.report, "open", "report"))
            study = name, SPLITS[number % len(SPLITS)], "|".join(paths)
            truth = lesion.finding, lesion.side, lesion.size, " ".join(map(str, phantom.box or ()))
            yield [(*study, *answer, "true", *truth) for answer in answers]

    return write_table(folder / "phantoms.csv", _COLUMNS, rows(), studies)


def write_table(
    table: Path, columns: Sequence[str], patients: Iterable[Iterable[Sequence[str]]], count: int
) -> Path:
    """Each patient's rows, which may save their pictures in `images` beside it as they come."""
    (table.parent / "images").mkdir(parents=True, exist_ok=True)
    progress = Progress("drawing phantoms", count)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for rows in patients:
            writer.writerows(rows)
            progress.advance()
    return table


def read_report(text: str) -> tuple[str, str]:
    """The finding and side that a phantom report states. Where it names several, they are joined
    by "+", so that hedging never equals the truth; an empty text has the finding "unstated"."""
    sentences = re.split(r"\.(?!\d)", text.lower())
    stated = " ".join(re.split(r"\b(?:no|without)\b", sentence)[0] for sentence in sentences)
    words = set(re.findall(r"[a-z]+", stated))
    findings = sorted(words & _LESIONS.keys()) + (["none"] if "clear" in words else [])
    return "+".join(findings) or "unstated", "+".join(sorted(words & set(_SIDES))) or "none"


def _lesion(number: int) -> Lesion:
    form, finding = divmod(number, len(_FINDINGS))
    if _FINDINGS[finding] == "none":
        return Lesion("none", "none", "none")
    return Lesion(_FINDINGS[finding], _SIDES[(form + finding) % 2], _SIZES[form // 2 % 2])


def report_on(lesion: Lesion, random: np.random.Generator, opening: str | None = None) -> str:
    if lesion.finding == "none":
        opening = str(random.choice(_NORMAL))
    elif opening is None:
        centimetres = "1.5" if lesion.size == "small" else "3.0"
        words = _LESIONS[lesion.finding].format(
            size=lesion.size, side=lesion.side, centimetres=centimetres
        )
        opening = str(random.choice(_OPENINGS)).format(words)
    return f"{opening} {_NEGATIVES[lesion.finding]} {random.choice(_CLOSINGS)}"
