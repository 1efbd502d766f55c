"""Ingest's time and memory for a CT series and a video, at two lengths of each."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from runs import parser, table

from repsnet.data.phantom_series import FRAME_RATE, write_clip, write_volume

SIZE = 512
SLICES, MINUTES = (250, 1000), (2.5, 10)
# Linux's own high-water mark: that of getrusage starts at the parent's.
INGEST = """
import re, sys, time, repsnet
repsnet.ingest(*sys.argv[1:], overwrite=True)
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def main() -> None:
    work: Path = parser(__doc__, source=False).parse_args().work / "ingest-series"
    work.mkdir(parents=True, exist_ok=True)
    rows = []
    for slices in SLICES:
        if not (path := work / f"ct-{slices}").exists():
            write_volume(path, (2 * frame - 500 for frame in frames(slices)))
        rows.append([f"{slices:,} slices", *measured(path)])
    for minutes in MINUTES:
        if not (path := work / f"clip-{minutes}.mp4").exists():
            write_clip(path, frames(int(60 * minutes * FRAME_RATE)), SIZE)
        rows.append([f"{minutes} minutes", *measured(path)])
    table(["study", "processor seconds", "peak MB", "dataset MB"], rows)


def frames(count: int) -> Iterator[np.ndarray]:
    """A window that slides over a noisy field, so that no two frames are the same."""
    random = np.random.default_rng(0)
    coarse = random.integers(20, 220, (2 * SIZE // 32, 2 * SIZE // 32))
    field = coarse.repeat(32, 0).repeat(32, 1) + random.integers(0, 8, (2 * SIZE, 2 * SIZE))
    for number in range(count):
        top, left = divmod(number, SIZE)
        yield field[top : top + SIZE, left : left + SIZE]


def measured(path: Path) -> list[str]:
    source, dataset = path.with_name(f"{path.name}.csv"), path.with_name(f"{path.name}-dataset")
    source.write_text(f"image,patient_id,report\n{path.name},1,A long study.\n")
    printed = subprocess.check_output([sys.executable, "-c", INGEST, source, dataset])
    seconds, kibibytes = map(float, printed.split())
    stored = sum(file.stat().st_size for file in dataset.rglob("*.parquet"))
    return [f"{seconds:.1f}", f"{kibibytes * 1024 / 1e6:,.0f}", f"{stored / 1e6:,.0f}"]


if __name__ == "__main__":
    main()
