"""This checkout beside an earlier release, which runs from its source in the same environment.

Both use the same stored model, which the release trained, and the same threads.
"""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, chdir
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean

import pyarrow.parquet as pq
from load import serving
from runs import table
from throughput import CLIENTS, Load, uploads
from timing import medians, peak_memory

from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import read_report
from repsnet.orchestration.processes import environment

OURS, THEIRS = "this checkout", "the release"
_PRINTED = "printed.txt"  # by the last command

# Writes a report for each line that it reads, through the API that both versions have.
_REPORTER = """
import json, sys, repsnet
predictor = repsnet.load(sys.argv[1])
for line in sys.stdin:
    images, context = json.loads(line)
    reply = predictor.answer(images, context=context)
    print(sum(len(one.answer.split()) for one in reply.answers if one.kind == "open"), flush=True)
"""

Sources = Mapping[str, Path]
Study = tuple[list[str], str | None]  # its image files and its context


def running(source: Path) -> AbstractContextManager[object]:
    """Processes that start within it import this source."""
    return environment({"PYTHONPATH": str(source)})


def two_view_studies(data: Path, count: int) -> list[Study]:
    """Of the validation split, written to the working folder."""
    dataset, studies = Dataset(str(data)), []
    pairs = (case.study for case in dataset.cases("validation") if len(case.study.images) == 2)
    for study in islice(pairs, count):
        for image in study.images:
            dataset.image(image.sha256).save(f"{image.sha256}.png")
        studies.append(([f"{image.sha256}.png" for image in study.images], study.context))
    if len(studies) < count:
        raise SystemExit(f"error: {data} has under {count} validation studies of two images.")
    return studies


def show(seconds: Mapping[str, float], peaks: Mapping[str, int], **more: Mapping[str, str]) -> None:
    rows = [
        [name, f"{taken:.3f}", f"{peaks[name] / 1e9:.2f}", *(one[name] for one in more.values())]
        for name, taken in seconds.items()
    ]
    rows.append(
        ["times as fast", f"{seconds[THEIRS] / seconds[OURS]:.2f}", *[""] * (1 + len(more))]
    )
    table(["", "seconds", "peak GB", *(name.replace("_", " ") for name in more)], rows)


class Reporter:
    """A process with the model loaded. Each call gives it a study that it has not seen."""

    def __init__(self, process: subprocess.Popen[str], studies: Sequence[Study]) -> None:
        self._process, self._studies = process, iter(studies)
        self.words: list[int] = []

    def __call__(self) -> None:
        print(json.dumps(next(self._studies)), file=self._process.stdin, flush=True)
        self.words.append(int(self._process.stdout.readline()))

    def peak(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def report(sources: Sources, arguments: argparse.Namespace) -> None:
    """A whole two-view report from a loaded model."""
    studies, reporters = two_view_studies(arguments.data, 1 + arguments.repeats), {}
    command = [sys.executable, "-c", _REPORTER, arguments.model]
    with ExitStack() as stack:
        for name, source in sources.items():
            with running(source):
                process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            reporters[name] = Reporter(stack.enter_context(process), studies)
        seconds = medians(reporters, arguments.repeats)
        peaks = {name: one.peak() for name, one in reporters.items()}
    words = {name: f"{sum(one.words) / len(one.words):.0f}" for name, one in reporters.items()}
    show(seconds, peaks, words_a_report=words)


def serve(sources: Sources, arguments: argparse.Namespace) -> None:
    """Served reports a second and their 95th percentile, with 16 clients."""
    studies, loads = uploads(Dataset(str(arguments.data)), arguments.requests), {}
    with ExitStack() as stack:
        for name, source in sources.items():
            with running(source):
                loads[name] = Load(*stack.enter_context(serving(arguments.model)), studies)
        seconds = medians(loads, arguments.repeats)
    show(
        seconds,
        {name: load.peak for name, load in loads.items()},
        reports_a_second={name: f"{len(studies) / taken:.2f}" for name, taken in seconds.items()},
        p95_seconds={name: f"{load.p95:.2f}" for name, load in loads.items()},
    )
    print(f"{CLIENTS} clients; p95 is {loads[OURS].p95 / loads[THEIRS].p95:.2f} of the release's")


def run(source: Path, *words: str | Path) -> None:
    with running(source), Path(_PRINTED).open("w") as printed:
        subprocess.run([sys.executable, "-m", "repsnet", *words], stdout=printed, check=True)


def predict(sources: Sources, arguments: argparse.Namespace) -> None:
    """`repsnet predict`, from start to exit."""
    [(images, _)] = two_view_studies(arguments.data, 1)
    work = {
        name: partial(run, source, "predict", arguments.model, *images)
        for name, source in sources.items()
    }
    show(medians(work, arguments.repeats), {name: peak_memory(one) for name, one in work.items()})


def demo(sources: Sources, arguments: argparse.Namespace) -> None:
    """`repsnet demo`, once each, with an empty feature cache. Download its backbones first."""
    seconds, peaks, closed, reports = {}, {}, {}, {}
    for name, source in sources.items():
        work = partial(run, source, "demo", "--output", name, "--json", *arguments.flags)
        with environment({"REPSNET_CACHE": str(Path(f"cache of {name}").absolute())}):
            start = time.perf_counter()
            peaks[name] = peak_memory(work, every=3)
            seconds[name] = time.perf_counter() - start
        scores = json.loads(Path(_PRINTED).read_text())["evaluation"]
        rows = pq.read_table(scores["predictions"]).to_pylist()
        texts = [(row["text"], row["reference"]) for row in rows if row["kind"] == "open"]
        closed[name] = f"{scores['metrics']['accuracy']:.1%}"
        reports[name] = f"{mean(read_report(a) == read_report(b) for a, b in texts):.1%}"
    show(seconds, peaks, closed_answers_right=closed, reports_right=reports)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("release", type=path, help="a folder that holds its `repsnet` package")
    rows = command.add_subparsers(required=True)
    for row, repeats in ((report, 30), (serve, 3), (predict, 5), (demo, None)):
        own = rows.add_parser(row.__name__, help=row.__doc__)
        own.set_defaults(row=row)
        if repeats:
            own.add_argument("model", type=path, help="the release's report-small")
            own.add_argument("data", type=path, help="a dataset, whose validation studies are read")
            own.add_argument("--repeats", type=int, default=repeats)
        if row is demo:
            own.add_argument("flags", nargs="*", help="more for both demos, after --")
        if row is serve:
            own.add_argument("--requests", type=int, default=48)
    arguments = command.parse_args()
    if not (arguments.release / "repsnet").is_dir():
        raise SystemExit(f"error: {arguments.release} holds no `repsnet` package.")
    sources = {OURS: Path(__file__).resolve().parents[1], THEIRS: arguments.release}
    for source in sources.values():  # as installing does
        compileall.compile_dir(source / "repsnet", quiet=1)
    # Python and Ray put the working folder first on the path, so it must be neither's source.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        arguments.row(sources, arguments)


if __name__ == "__main__":
    main()
