"""An epoch of `vqa-small` on one Ray worker, beside a bare PyTorch loop with its data in memory."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch
from runs import dataset, parser, table
from timing import peak_memory

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.inference.metadata import open_model
from repsnet.models.batch import Batch, StepContext
from repsnet.settings.load import load_settings
from repsnet.training.optim import make_optimiser
from repsnet.training.recipe import build_components

EPOCHS = 3


class BareLoop:
    """The same network, batches and validation pass. No checkpoints, reports or checks."""

    def __init__(self, data: str, overrides: list[str]) -> None:
        settings, rows = load_settings("vqa-small", [f"data={data}", *overrides]), Dataset(data)
        self._dist, self._clip = DistContext(torch.device("cpu")), settings.train.clip
        parts = build_components(settings, rows, ["train"], self._dist)
        self._model, self._loader, self._validate = parts.model, parts.loader, parts.validation()
        self._optimiser = make_optimiser(parts.model)
        self._in_memory = list(parts.loader)

    def epoch(self, steps: Iterator[list[Batch]] | None = None) -> float:
        start = time.perf_counter()
        self._model.train()
        for [batch] in steps or self._in_memory:
            self._optimiser.zero_grad()
            losses = self._model(batch, StepContext(batch.targets.counts, self._dist))
            sum(losses.values()).backward()
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._clip)
            self._optimiser.step()
        self._model.eval()
        self._validate()
        return time.perf_counter() - start

    def waiting(self) -> float:
        """The share of an epoch that it waits for the data loader."""
        waits = []

        def loaded() -> Iterator[list[Batch]]:
            asked = time.perf_counter()
            for batches in self._loader:
                waits.append(time.perf_counter() - asked)
                yield batches
                asked = time.perf_counter()

        seconds = self.epoch(loaded())
        return sum(waits) / seconds


def on_ray(data: str, work: Path, overrides: list[str]) -> tuple[list[float], int]:
    """The seconds of each epoch but the first, and the peak bytes."""
    with tempfile.TemporaryDirectory(dir=work) as run:
        peak = peak_memory(lambda: repsnet.train("vqa-small", data, run, overrides), every=10)
        return [epoch.seconds for epoch in open_model(run)[1].history[1:]], peak


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--repeats", type=int, default=3, help="turns, of three epochs each")
    arguments = command.parse_args()
    data = dataset(arguments.source, arguments.work / "data" / "vqa-rad")
    overrides = [
        f"train.epochs={1 + EPOCHS}",  # the first fills the text encoder's memory
        f"train.cpus={torch.get_num_threads()}",
        "train.precision=fp32",
        "train.refit=false",
    ]
    loop, bare, worker, peaks = BareLoop(data, overrides), [], [], []
    loop.epoch()
    for _ in range(arguments.repeats):  # Ray is down in the loop's turns, so its idle cost counts
        bare += [loop.epoch() for _ in range(EPOCHS)]
        seconds, peak = on_ray(data, arguments.work, overrides)
        worker += seconds
        peaks.append(peak)
    table(
        ["seconds an epoch", "median", "fastest", "slowest"],
        (
            [name, *(f"{pick(times):.1f}" for pick in (median, min, max))]
            for name, times in {"Ray worker": worker, "bare loop": bare}.items()
        ),
    )
    print(
        f"{median(bare) / median(worker):.2f} times the bare loop's speed; "
        f"{loop.waiting():.1%} waiting for data; {max(peaks) / 1e9:.1f} GB for Ray and its worker"
    )


if __name__ == "__main__":
    main()
