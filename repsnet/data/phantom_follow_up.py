"""Synthetic patients with two chest studies, whose finding changes in a known way between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from repsnet.data.phantom_renderer import Lesion, LesionType, Side, draw_chest
from repsnet.data.phantoms import SPLITS, Phantom, check_drawable, report_on, write_table
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.findings.vocabulary import Change

_FINDINGS: tuple[LesionType, ...] = ("nodule", "effusion", "pneumothorax", "consolidation")
_CHANGES: tuple[Change | None, ...] = ("new", "worse", "better", "unchanged", "resolved", None)
_SIDES: tuple[Side, ...] = ("left", "right")
# Today's extent has one distribution whatever the change, so today's image says nothing of it.
_EXTENT, _STEP = (0.2, 1.0), (0.4, 0.5)
_NOTHING = Lesion("none", "none", "none")
_FIRST_DAY, _DAYS = datetime(2020, 1, 1, 9), 365

_NAMES = {
    "nodule": "nodule in the {side} lung",
    "consolidation": "area of consolidation in the {side} lung",
    "effusion": "{side} pleural effusion",
    "pneumothorax": "{side} pneumothorax",
}
_OPENINGS: dict[Change | None, tuple[str, ...]] = {
    "new": ("There is a new {lesion}.", "A {lesion} is new since the prior study."),
    "worse": ("The {lesion} has increased in size.", "There is an enlarging {lesion}."),
    "better": ("The {lesion} has decreased in size.", "A {lesion} is smaller than before."),
    "unchanged": ("The {lesion} is unchanged.", "There is a stable {lesion}."),
    None: ("There is a {lesion}.", "A {lesion} is present."),
}
_RESOLVED = ("The {finding} has resolved.", "The {finding} is no longer seen.")
_COLUMNS = (
    *("study_id", "patient_id", "study_time", "split", "image", "question", "answer", "kind"),
    *("synthetic", "metadata.finding", "metadata.side", "metadata.changed", "metadata.change"),
)


@dataclass(frozen=True)
class FollowUp:
    earlier: Phantom
    today: Phantom
    finding: LesionType  # the one that has changed; "none" if both studies are normal
    change: Change | None
    apart: timedelta


def draw_follow_ups(patients: int, seed: int, size: int) -> Iterator[FollowUp]:
    """The five changes, and a patient who stays normal, take turns."""
    check_drawable(patients, seed, size)
    return (_follow_up(number, seed, size) for number in range(patients))


def write_follow_up_phantoms(
    folder: Path, patients: int, seed: int = 0, *, size: int = 224
) -> Path:
    """Draw each patient's two studies, and return the path of a table that `ingest` reads."""
    pairs = draw_follow_ups(patients, seed, size)
    rows = (_rows(folder, seed, number, pair) for number, pair in enumerate(pairs))
    return write_table(folder / "follow-up.csv", _COLUMNS, rows, patients)


def _rows(folder: Path, seed: int, number: int, pair: FollowUp) -> Iterator[Sequence[str]]:
    patient, split = f"follow-up-{seed}-{number:05d}", SPLITS[number % len(SPLITS)]
    first = _FIRST_DAY + timedelta(days=number % _DAYS)
    visits = [
        (f"{patient}-1", first, pair.earlier, ("none", "none")),
        (f"{patient}-2", first + pair.apart, pair.today, (pair.finding, pair.change)),
    ]
    for name, time, phantom, (changed, change) in visits:
        phantom.images[0].save(folder / (path := f"images/{name}.png"), compress_level=1)
        study = name, patient, time.isoformat(), split, path
        truth = phantom.lesion.finding, phantom.lesion.side, changed, change or "none"
        yield *study, FINDINGS_QUESTION, phantom.report, "open", "true", *truth


def _follow_up(number: int, seed: int, size: int) -> FollowUp:
    random = np.random.default_rng([seed, number, 0, 1])
    turn, at = divmod(number, len(_CHANGES))
    change, finding = _CHANGES[at], _FINDINGS[turn % len(_FINDINGS)]
    side = _SIDES[turn // len(_FINDINGS) % 2]
    extent, step = random.uniform(*_EXTENT), random.uniform(*_STEP)
    growth = step if change == "worse" else -step if change == "better" else 0

    def lesion(extent: float) -> Lesion:
        return Lesion(finding, side, "large" if extent > 0.5 else "small", extent)

    def shot(visit: int, shown: Lesion, said: Change | None) -> Phantom:
        patient = np.random.default_rng([seed, number, 1, 1])
        exposure = np.random.default_rng([seed, number, 2 + visit, 1])
        image, box = draw_chest(shown, size, patient, exposure)
        return Phantom(shown, (image,), box, _report(shown, finding, said, random))

    return FollowUp(
        shot(0, _NOTHING if change in ("new", None) else lesion(extent - growth), None),
        shot(1, _NOTHING if change in ("resolved", None) else lesion(extent), change),
        finding if change else "none",
        change,
        timedelta(days=int(random.integers(2, _DAYS))),
    )


def _report(
    lesion: Lesion, changed: LesionType, change: Change | None, random: np.random.Generator
) -> str:
    if lesion.finding != "none":
        words = f"{lesion.size} {_NAMES[lesion.finding].format(side=lesion.side)}"
        return report_on(lesion, random, str(random.choice(_OPENINGS[change])).format(lesion=words))
    normal = report_on(lesion, random)
    if change is None:
        return normal
    return f"{str(random.choice(_RESOLVED)).format(finding=changed)} {normal}"
