"""A sweep of 8 trials on one frozen encoder, beside 8 runs that each encode the images themselves.

All of it runs in this process, so that every pass through the encoder can be counted.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from runs import scored, table, trained
from timing import peak_memory

import repsnet
from repsnet.data.phantoms import write_phantoms
from repsnet.models.encoders.vision import VisionEncoder

RATES = [number / 2000 for number in range(1, 9)]


def swept(data: str, folder: Path) -> None:
    os.environ["REPSNET_CACHE"] = str(folder / "cache")
    (file := folder / "sweep.yaml").write_text(
        f"base: vqa-small\ntrain: {{epochs: 2}}\nspace: {{train.learning_rate: {RATES}}}\n"
    )
    repsnet.sweep(file, data, folder / "sweep", local=True)


def separate(data: str, folder: Path) -> None:
    for rate in RATES:
        os.environ["REPSNET_CACHE"] = str(folder / f"cache-{rate}")
        settings = ["train.epochs=2", "train.refit=false", f"train.learning_rate={rate}"]
        run = trained("vqa-small", data, folder / f"run-{rate}", settings)
        for split in ("validation", "test"):  # as a sweep's trials do
            scored(run, data, split=split)


def measured(work: Callable[[str, Path], None], data: str) -> tuple[float, int, int]:
    """Seconds, images encoded and peak bytes."""
    images = []

    def count(module: torch.nn.Module, inputs: tuple) -> None:
        if isinstance(module, VisionEncoder):
            images.append(len(inputs[0]))

    hook = torch.nn.modules.module.register_module_forward_pre_hook(count)
    with hook, tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        peak = peak_memory(lambda: work(data, Path(folder)), every=1)
        return time.perf_counter() - start, sum(images), peak


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--studies", type=int, default=60, help="phantoms, of one or two images")
    command.add_argument("--repeats", type=int, default=2)
    arguments = command.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = write_phantoms(Path(folder, "files"), arguments.studies, reports=False)
        data = repsnet.ingest(source, Path(folder, "data")).uri
        images = len(list(source.parent.glob("images/*.png")))
        rounds = [
            (measured(swept, data), measured(separate, data)) for _ in range(arguments.repeats)
        ]
    sweep, runs = (
        [median(one) for one in zip(*side, strict=True)] for side in zip(*rounds, strict=True)
    )
    table(
        [f"{images} images", "seconds", "images encoded", "peak GB"],
        (
            [name, f"{seconds:.0f}", f"{encoded:.0f}", f"{peak / 1e9:.1f}"]
            for name, (seconds, encoded, peak) in {"one sweep": sweep, "8 runs": runs}.items()
        ),
    )
    print(f"{runs[0] / sweep[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
