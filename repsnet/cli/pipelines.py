"""Commands that chain the others."""

from typing import Annotated

from typer import Argument, Option

from repsnet import api
from repsnet.cli import options, output


def pipeline(
    preset: options.Preset,
    source: Annotated[str, Argument(metavar="SOURCE", help="Data to ingest, or a dataset.")],
    folder: Annotated[str, Argument(metavar="OUTPUT", help="Gets dataset, run and evaluation.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Settings to change.")
    ] = None,
    resplit: Annotated[bool, Option("--resplit", help="As for ingest.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="As for ingest.")] = False,
    split: Annotated[str, Option(metavar="NAME", help="The split to score.")] = "test",
    local: Annotated[bool, Option("--local", help="Train in this process, without Ray.")] = False,
    address: options.Address = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start afresh instead of skipping finished stages.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Ingest, train, index and evaluate; run again, it skips what is done."""
    output.run(
        lambda: api.pipeline(
            preset,
            source,
            folder,
            overrides or (),
            resplit=resplit,
            skip_bad=skip_bad,
            split=split,
            local=local,
            overwrite=overwrite,
            address=address,
        ),
        json,
    )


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
        int | None, Option(metavar="N", help="How many phantoms to draw; 490 by default.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start afresh instead of reusing finished stages.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Ingest, train, index, evaluate, serve and ask, in one go."""
    output.run(
        lambda: api.demo(
            source,
            output=folder,
            preset=preset,
            studies=studies,
            overrides=overrides or (),
            overwrite=overwrite,
        ),
        json,
    )
