"""Commands that run hyperparameter sweeps and compare systems."""

import signal
import time
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from repsnet import api
from repsnet.api.sweeps import DASHBOARD_PORT
from repsnet.cli import options, output
from repsnet.progress import say

Storage = Annotated[
    str | None,
    Option(metavar="URL", help="A PostgreSQL database of studies; or set REPSNET_STUDY_STORAGE."),
]


def sweep(
    preset: Annotated[
        str, Argument(metavar="PRESET|FILE", help="A shipped sweep, or a sweep file.")
    ],
    overrides: Annotated[
        list[str] | None,
        Argument(
            metavar="KEY=VALUE",
            help="data=DATASET output=SWEEP, any training setting, sweep.KEY or space.CHOICE.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check every choice and list the trials; train nothing.")
    ] = False,
    local: Annotated[
        bool, Option("--local", help="Run the trials in turn in this process, without Ray.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="On resuming, try the failed trials again.")
    ] = False,
    storage: Storage = None,
    address: options.Address = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Search over settings and compare the trials; run again, it resumes."""
    output.run(
        lambda: api.sweep(
            preset,
            overrides=overrides or (),
            dry_run=dry_run,
            local=local,
            retry_failed=retry_failed,
            overwrite=overwrite,
            address=address,
            storage=storage,
        ),
        json,
    )


def dashboard(
    sweep: Annotated[
        str | None, Argument(metavar="SWEEP", help="A sweep's folder, finished or not.")
    ] = None,
    port: Annotated[int, Option(metavar="N", help="0 takes any free port.")] = DASHBOARD_PORT,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    storage: Storage = None,
    json: options.Json = False,
) -> None:
    """Show a sweep live in optuna-dashboard, until Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a container is stopped
    with (
        api.dashboard(sweep, port, host=host, storage=storage) as page,
        suppress(KeyboardInterrupt),
    ):
        output.emit(page, json)
        say("Ctrl-C stops the dashboard.")
        while True:
            time.sleep(0.5)


def compare(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]URI...",
            help="Sweeps, runs, evaluations or tables of predictions. Equal names are repeats.",
        ),
    ],
    dataset: Annotated[
        str | None,
        Option(
            metavar="FOLDER", help="The data to score runs and tables on; a run's own if left out."
        ),
    ] = None,
    references: Annotated[
        str | None, Option(metavar="TABLE", help="For tables alone: their references, by id.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The score to test; rouge_l, or else accuracy.")
    ] = None,
    vocabulary: options.Vocabulary = "auto",
    scores: Annotated[
        list[str] | None,
        Option(metavar="NAME=TABLE", help="An input's per-row scores from outside. Repeatable."),
    ] = None,
    folder: Annotated[
        str | None,
        Option("--output", metavar="FOLDER", help="Under ./repsnet-comparisons by default."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Say which differences between systems are real, and write a report."""
    output.run(
        lambda: api.compare(
            inputs,
            dataset=dataset,
            references=references,
            metric=metric,
            vocabulary=vocabulary,
            scores=scores or (),
            output=folder,
            overwrite=overwrite,
        ),
        json,
    )
