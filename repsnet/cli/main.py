"""The `repsnet` command. It parses, calls one function of the API and prints."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from repsnet import __version__
from repsnet.cli import cluster, data, findings, models, pipelines, serving, sweeps
from repsnet.cli.output import printable
from repsnet.errors import RepsNetError

_OBJECTS_A_COLLECTION = 50_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show variables, and so patient text
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (  # in the order that --help lists them
    *(data.ingest, data.inspect, data.preview, data.score),
    *(pipelines.demo, models.train, models.import_model, models.evaluate, models.predict),
    *(serving.index, serving.serve),
    *(sweeps.sweep, sweeps.dashboard, sweeps.compare),
    *(pipelines.promote, pipelines.rollback),
    *(pipelines.pipeline, cluster.backbones, cluster.doctor),
):
    app.command("import" if command is models.import_model else None)(command)  # a keyword
app.add_typer(findings.app, name="findings")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"repsnet {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train, evaluate and serve models that answer questions about medical images.

    Start with `repsnet demo`. Any folder or file can be a local path or an s3:// URI.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Importing PyTorch and transformers makes a million objects and no garbage. At Python's own
    # threshold, the collector spends a sixth of that time looking through them again and again.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # or Python spends a second taking PyTorch's modules apart
    try:
        app(arguments, prog_name="repsnet")
    except RepsNetError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None
