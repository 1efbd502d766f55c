"""Commands that chain the others."""

import os
import sys
import threading
import time
import webbrowser
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from repsnet import api
from repsnet.cli import options, output
from repsnet.progress import say

if TYPE_CHECKING:
    from repsnet.workflows.demo import Demo

_HAS_BROWSER = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


def pipeline(
    preset: options.Preset,
    source: Annotated[str, Argument(metavar="SOURCE", help="Data to ingest, or a dataset.")],
    folder: Annotated[str, Argument(metavar="OUTPUT", help="Gets dataset, run and evaluation.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Settings to change.")
    ] = None,
    resplit: Annotated[bool, Option("--resplit", help="As for ingest.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="As for ingest.")] = False,
    id_key: Annotated[str | None, Option(metavar="FILE", help="As for ingest.")] = None,
    split: Annotated[str, Option(metavar="NAME", help="The split to score.")] = "test",
    worklist: Annotated[
        str | None,
        Option(metavar="DATABASE", help="First add its signed reports to the dataset."),
    ] = None,
    pacs: Annotated[
        str | None, Option(metavar="URL", help="The PACS that has the worklist's images.")
    ] = None,
    promote_to: Annotated[
        str | None,
        Option(metavar="URI", help="End by promoting to this registry. A refusal is no error."),
    ] = None,
    local: Annotated[bool, Option("--local", help="Train in this process, without Ray.")] = False,
    address: options.Address = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start afresh instead of skipping finished stages.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Ingest, train, index and evaluate; run again, it skips what is done.

    With --worklist or --promote-to, each change of data or settings gets a new run, in
    OUTPUT/rounds, so that the same command can run on a schedule.
    """
    output.run(
        lambda: api.pipeline(
            preset,
            source,
            folder,
            overrides or (),
            resplit=resplit,
            skip_bad=skip_bad,
            id_key=id_key,
            split=split,
            worklist=worklist,
            pacs=pacs,
            promote_to=promote_to,
            local=local,
            overwrite=overwrite,
            address=address,
        ),
        json,
    )


def promote(
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="The new model, or its run.")],
    current: Annotated[
        str, Argument(metavar="CURRENT", help="The model to replace, its run or its registry.")
    ],
    dataset: options.Dataset,
    to: Annotated[
        str | None,
        Option(metavar="URI", help="The folder to switch; CURRENT, if that is a registry."),
    ] = None,
    split: Annotated[str, Option(metavar="NAME", help="The split that decides.")] = "validation",
    dry_run: Annotated[bool, Option("--dry-run", help="Decide, and switch nothing.")] = False,
    address: options.Spread = None,
    json: options.Json = False,
) -> None:
    """Switch to a candidate, unless it is worse than the current model.

    It must beat its controls, answer the same questions and be no worse on findings, on patients
    that neither model was trained on. If it does not, the exit status is 2.
    """
    result = output.run(
        lambda: api.promote(
            candidate, current, dataset, to=to, split=split, dry_run=dry_run, address=address
        ),
        json,
    )
    if not result.promoted:
        raise Exit(2)


def rollback(
    registry: Annotated[str, Argument(metavar="REGISTRY", help="A folder that promote switched.")],
    version: Annotated[
        int | None, Option(metavar="N", help="Default: the one that the present one replaced.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Put an earlier model in service again."""
    output.run(lambda: api.rollback(registry, version), json)


def demo(
    source: Annotated[
        str | None,
        Argument(metavar="SOURCE", help="Data to ingest; synthetic phantoms if left out."),
    ] = None,
    folder: Annotated[
        str | None,
        Option("--output", metavar="FOLDER", help="Where to work; ./repsnet-demo/NAME by default."),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="PRESET|FILE", help="Settings; chosen from the data by default.")
    ] = None,
    studies: Annotated[
        int | None, Option(metavar="N", help="How many phantoms to draw; 490 pictures by default.")
    ] = None,
    phantoms: Annotated[
        str | None, Option(metavar="pairs|volumes|clips", help="Draw these, not single pictures.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start afresh instead of reusing finished stages.")
    ] = False,
    worklist: Annotated[
        bool, Option("--worklist", help="End with a worklist of phantoms, open in the browser.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Ingest, train, index, evaluate, serve and ask, in one go."""
    job = partial(
        api.demo,
        source,
        output=folder,
        preset=preset,
        studies=studies,
        phantoms=phantoms,
        overrides=overrides or (),
        overwrite=overwrite,
    )
    if not worklist:
        output.run(job, json)
        return
    stdout = sys.stdout

    def stay_open(result: "Demo", url: str) -> None:
        with redirect_stdout(stdout):
            output.emit(result, json)
        say(f"The worklist is at {url}. Ctrl-C stops the server.")
        # With no display, a browser for the terminal would take it over.
        if sys.platform != "linux" or any(map(os.environ.get, _HAS_BROWSER)):
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.5)

    with redirect_stdout(sys.stderr):
        job(worklist=True, while_serving=stay_open)
