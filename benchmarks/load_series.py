"""`repsnet serve` with long series and videos: time, memory, refusals and fairness."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
from load import PATIENCE, serving
from load_memory import total_memory

import repsnet
from repsnet.data.phantom_series import write_series_phantoms, write_volume
from repsnet.serving.client import ask

MOST_MEMORY = 2 * 10**9
FAILED = '{"detail"'
SIDE, SECONDS = 512, 10  # of a slice; of the stretch that a video repeats


def trained(folder: Path) -> str:
    repsnet.ingest(write_series_phantoms(folder, 20, size=64, slices=20), folder / "data")
    settings = ["images.size=224", "model.findings.derive=true", "train.select=rouge_l"]
    settings += ["train.epochs=1", "model.writer=composer"]
    return repsnet.train("debug", folder / "data", folder / "run", settings, local=True).run


def volume(folder: Path, slices: int) -> Path:
    noise = np.random.default_rng(0).normal(0, 40, (SIDE, SIDE))
    write_volume(folder / str(slices), (np.roll(noise, at) for at in range(slices)))
    return folder / str(slices)


def video(folder: Path, minutes: int) -> Path:
    """H.264 of 640 x 480 pixels at 30 frames a second."""
    ffmpeg = ["ffmpeg", "-v", "error"]
    piece, whole = folder / "piece.mp4", folder / f"{minutes}.mp4"
    if not piece.exists():
        pattern = ["-f", "lavfi", "-i", f"testsrc2=s=640x480:r=30:d={SECONDS}"]
        subprocess.run([*ffmpeg, *pattern, "-preset", "veryfast", piece], check=True)
    repeats = ["-stream_loop", str(60 * minutes // SECONDS - 1), "-i", piece]
    subprocess.run([*ffmpeg, *repeats, "-c", "copy", "-movflags", "faststart", whole], check=True)
    return whole


def read(url: str, study: Path) -> str:
    try:
        return f"{sum(len(it.read) for it in ask(url, [study]).series):,} read"
    except repsnet.RepsNetError as error:
        return f"refused: {str(error).partition(': ')[2].partition('.')[0]}"


def shown(url: str, study: Path) -> str:
    options = {"trust_env": False, "timeout": PATIENCE}
    with (
        study.open("rb") as file,
        httpx.stream("POST", f"{url}/v1/slices", files={"image": file}, **options) as response,
    ):
        return f"{sum(line[:9] != FAILED for line in response.iter_lines()):,} shown"


def cpu_seconds(family: list[psutil.Process]) -> float:
    return sum(sum(it.cpu_times()[:2]) for it in family if it.is_running())


def measured(server: psutil.Process, send: Callable[[], str]) -> tuple[str, float, float, int]:
    """Its outcome, its seconds, the server's CPU seconds, and the server's most memory."""
    family, peak = [server, *server.children(recursive=True)], 0
    start, cpu = time.perf_counter(), cpu_seconds(family)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send)
        while not sent.done():
            peak = max(peak, total_memory(family))
            time.sleep(0.05)
    return sent.result(), time.perf_counter() - start, cpu_seconds(family) - cpu, peak


def timed(send: Callable[[], object]) -> float:
    start = time.perf_counter()
    send()
    return time.perf_counter() - start


def main(folder: Path) -> None:
    run, longest, film = trained(folder), volume(folder, 1000), video(folder, 10)
    zipped, cut = Path(shutil.make_archive(str(longest), "zip", longest)), folder / "cut.mp4"
    cut.write_bytes(film.read_bytes()[: film.stat().st_size // 2])
    requests = {
        "250 slices, as files": (read, volume(folder, 250)),
        "1,000 slices, as files": (read, longest),
        "1,000 slices, as a zip": (read, zipped),
        "1,000 slices, for the page": (shown, zipped),
        "a video of 1 minute": (read, video(folder, 1)),
        "a video of 10 minutes": (read, film),
        "half of its file": (read, cut),
        "a video of 31 minutes": (read, video(folder, 31)),
    }
    with serving(Path(run)) as (url, server), ThreadPoolExecutor() as pool:
        small, worst = partial(ask, url, [next(longest.iterdir())]), 0
        alone = median(timed(small) for _ in range(9))
        idle = total_memory([server, *server.children(recursive=True)])
        print(f"The idle server, with Ray, takes {idle / 1e6:,.0f} MB.\n")
        print("| request | MB sent | outcome | seconds | server's CPU seconds | MB above idle |")
        print("|---|---|---|---|---|---|")
        for name, (send, study) in requests.items():
            outcome, seconds, cpu, peak = measured(server, partial(send, url, study))
            size = sum(it.stat().st_size for it in [*study.glob("*")] or [study])
            cells = f"{seconds:.1f} | {cpu:.1f} | {(peak - idle) / 1e6:,.0f}"
            print(f"| {name} | {size / 1e6:,.0f} | {outcome} | {cells} |", flush=True)
            worst = max(worst, peak - idle)
        series, beside = pool.submit(read, url, zipped), []
        while not series.done():
            beside.append(timed(small))
    print(
        f"\nOne slice takes {alone:.2f} s alone, and beside 1,000 {median(beside) / alone:.1f} "
        f"times as long, at worst {max(beside) / alone:.1f} ({len(beside)} requests)."
    )
    if worst > MOST_MEMORY:
        sys.exit(f"The server took over {MOST_MEMORY / 1e9:.0f} GB above idle.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
