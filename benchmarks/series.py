"""A nodule on 3 of 120 slices, in phantom volumes and clips; and the cost of long ones.

`accuracy` trains three models on 120 studies, with 30 for validation, and drafts from the files of
100 others. `scale` runs `predict` and `ingest` on ever longer inputs, with the model of `accuracy`.
"""

import argparse
import csv
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import repsnet
from repsnet.data.phantom_series import (
    FRAME_RATE,
    Array,
    SeriesKind,
    write_clip,
    write_series_phantoms,
    write_volume,
)
from repsnet.data.phantoms import read_report
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.imaging.opening import open_study

LEARNED, HELD_OUT = 150, 100  # studies
SETTINGS = ["images.size=112", "model.vision.layers=4", "model.vision.grid=8", "train.epochs=1"]
MODELS = {"key slices": [], "even 16": ["images.pooling=even"], "blind": ["model.blind=true"]}
NODULE = "Is there a lung nodule or mass?"
SIDE = 512  # pixels, of the long inputs
LENGTHS = {"volume": (250, 500, 1000), "clip": [s * FRAME_RATE for s in (150, 300, 600)]}


@dataclass(frozen=True)
class Draft:
    truth: dict[str, str]  # the table's row
    text: str
    top_slice: int | None

    @property
    def slices(self) -> list[int]:
        return [*map(int, self.truth["metadata.slices"].split())]

    def names(self, finding: str) -> bool:
        return finding in read_report(self.text)[0]


def drawn(folder: Path, kind: SeriesKind, studies: int, seed: int) -> list[dict[str, str]]:
    table = folder / "phantoms.csv"
    if not table.exists() or len(table.read_text().splitlines()) <= studies:
        write_series_phantoms(folder, studies, seed, kind=kind)
    with table.open(newline="") as file:
        return [row | {"image": str(folder / row["image"])} for row in csv.DictReader(file)]


def write_table(path: Path, rows: Sequence[dict[str, str]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def drafts(run: Path, rows: Sequence[dict[str, str]]) -> Iterator[Draft]:
    predictor = repsnet.Predictor.load(run)
    for row in rows:
        nodule, report = predictor.answer(row["image"], [NODULE, FINDINGS_QUESTION]).answers
        yield Draft(row, report.answer, nodule.slices[0].index if nodule.slices else None)


def share(outcomes: Sequence[bool]) -> str:
    interval = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)}/{len(outcomes)} ({interval.low:.0%} to {interval.high:.0%})"


def accuracy(work: Path, kind: SeriesKind, split: str, shown: int) -> None:
    rows = drawn(work / "learned", kind, LEARNED, seed=0)
    rows = [row | {"split": row["split"].replace("test", "train")} for row in rows]
    if not (work / "data" / "manifest.json").exists():
        repsnet.ingest(write_table(work / "table.csv", rows), work / "data")
    rows = [row for row in rows if row["split"] == "validation"]
    if split == "test":
        rows = drawn(work / "held-out", kind, HELD_OUT, seed=1)
    for name, changes in MODELS.items():
        if not ((run := work / name.replace(" ", "-")) / "manifest.json").exists():
            repsnet.train("report-small", work / "data", run, SETTINGS + changes, local=True)
        written = list(drafts(run, rows))
        having, lacking = (
            [one for one in written if bool(one.slices) is has] for has in (True, False)
        )
        wet = [one.truth["metadata.effusion"] == "yes" for one in written]
        outcomes = {
            "nodule named": [one.names("nodule") for one in having],
            "top slice holds it": [one.top_slice in one.slices for one in having],
            "false nodules": [one.names("nodule") for one in lacking],
            "effusion right": [
                one.names("effusion") == has for one, has in zip(written, wet, strict=True)
            ],
        }
        if kind == "volume":
            outcomes["side right"] = [
                read_report(d.text)[1] == d.truth["metadata.nodule"] for d in having
            ]
        print(
            f"{kind}, {split}, {name}:", "; ".join(f"{k} {share(v)}" for k, v in outcomes.items())
        )
        for one in written[: shown * (not changes)]:
            print(f"  {one.truth['answer']} {one.slices}\n  -> {one.text} [{one.top_slice}]")


def enlarged(source: str, length: int) -> Iterator[Array]:
    """A phantom's slices over and over at `SIDE` pixels, each with noise of its own."""
    [series], random = open_study([source]).series, np.random.default_rng(0)
    frames = [*series.read(range(series.length))]
    small = [np.asarray(one.image) if one.hounsfield is None else one.hounsfield for one in frames]
    cells = np.arange(SIDE) * len(small[0]) // SIDE
    large = [one[cells][:, cells].astype(np.float32) for one in small]
    noise = random.uniform(0, 20 if series.hounsfield else 3, (2 * SIDE, SIDE)).astype(np.float32)
    for at in range(length):
        yield large[at % len(large)] * 0.98 + noise[at % SIDE :][:SIDE]


def measured(*arguments: str | Path) -> str:
    """A command's processor time, start-up included, and its peak resident memory."""
    child = subprocess.Popen(
        [sys.executable, "-m", "repsnet", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"repsnet {arguments[0]} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"


def scale(work: Path, kind: SeriesKind) -> None:
    [row, *_] = drawn(work / "learned", kind, LEARNED, seed=0)
    for length in LENGTHS[kind]:
        path = work / f"long-{length}{'.mp4' * (kind == 'clip')}"
        if not path.exists() and kind == "clip":
            write_clip(path, enlarged(row["image"], length), SIDE)
        elif not path.exists():
            write_volume(path, enlarged(row["image"], length))
        table = write_table(work / "long.csv", [row | {"image": str(path)}])
        predicted = measured("predict", work / "key-slices", path)
        ingested = measured("ingest", table, work / "long-data", "--overwrite")
        print(f"{kind}, {length:,} slices: predict {predicted}; ingest {ingested}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "scale"])
    parser.add_argument("kind", choices=["volume", "clip"])
    parser.add_argument("--work", type=Path, required=True, help="finished steps here are reused")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--show", type=int, default=0, metavar="N", help="print so many drafts")
    given = parser.parse_args()
    work = given.work.absolute() / given.kind
    if given.measure == "accuracy":
        accuracy(work, given.kind, given.split, given.show)
    else:
        scale(work, given.kind)


if __name__ == "__main__":
    main()
