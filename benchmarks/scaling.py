"""Time and peak memory of ingest and of a `debug` epoch, on IU X-Ray and on ten times as much."""

import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from copies import write_copies
from PIL import Image
from runs import dataset, parser, table

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.inference.metadata import open_model
from repsnet.orchestration.cluster import ray_session

TIMES = (1, 10)
INGEST_WORKER, TRAIN_WORKER = "ray::MapWorker", "ray::RayTrainWorker"


def altered(picture: Image.Image, copy: int) -> Image.Image:
    return picture.rotate(0.5 * (copy + 1), Image.Resampling.BILINEAR)


@contextmanager
def peak_megabytes(title: str) -> Iterator[list[float]]:
    """The kernel's high-water mark of each process with this title that lives in the block."""
    peaks: list[float] = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    if process.cmdline()[0].startswith(title):
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        peaks.append(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def measure(source: Path, work: Path) -> dict[str, float]:
    data, run = work / "data", work / "run"
    with ray_session():
        with peak_megabytes(INGEST_WORKER) as ingesting:
            start = time.perf_counter()
            summary = repsnet.ingest(source, data)
            ingest_seconds = time.perf_counter() - start
        # Without a feature cache, every step reads and decodes its own pictures.
        overrides = ["train.epochs=1", "train.cpus=1", "train.cache_features=false"]
        overrides.append("train.select=rouge_l")
        with peak_megabytes(TRAIN_WORKER) as training:
            repsnet.train("debug", data, run, overrides)
    return {
        "images": summary.images,
        "ingest, seconds": ingest_seconds,
        "ingest, a worker's peak MB": max(ingesting),
        "an epoch with its validation, seconds": open_model(run)[1].history[0].seconds,
        "training, the worker's peak MB": max(training),
    }


def main() -> None:
    arguments = parser(__doc__).parse_args()
    original = Dataset(dataset(arguments.source, arguments.work / "data" / "iu-xray"))
    results = []
    for times in TIMES:
        folder = arguments.work / f"iu-xray-times-{times}"
        source = write_copies(original, original.cases(), folder, times, altered, 85)
        work = Path(tempfile.mkdtemp(dir=arguments.work))
        try:
            results.append(measure(source, work))
        finally:
            shutil.rmtree(work)
    once, tenfold = results
    table(
        ["", "IU X-Ray", "ten times", "ratio"],
        ([n, f"{once[n]:,.0f}", f"{tenfold[n]:,.0f}", f"{tenfold[n] / once[n]:.2f}"] for n in once),
    )


if __name__ == "__main__":
    main()
