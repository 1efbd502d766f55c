"""Commands that serve a model and change its index."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from repsnet import api
from repsnet.api.serving import DEFAULT_PORT
from repsnet.cli import options, output
from repsnet.progress import say

if TYPE_CHECKING:
    from repsnet.inference.index_ops import IndexChange


def serve(
    model: options.Model,
    port: Annotated[int, Option(metavar="N", help="0 takes any free port.")] = DEFAULT_PORT,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs REPSNET_API_KEY.")
    ] = "127.0.0.1",
    templates: Annotated[
        list[str] | None,
        Option("--template", metavar="FILE", help="A report template to offer. Repeatable."),
    ] = None,
    no_evidence: Annotated[
        bool, Option("--no-evidence", help="Keep retrieved reports out of all replies.")
    ] = False,
    replicas: Annotated[
        int | None,
        Option(metavar="N", help="The most replicas of the model. Default: one a GPU, or 4 cores."),
    ] = None,
    queue: Annotated[
        int | None, Option(metavar="N", help="Requests to hold before giving 503s. Default: 32.")
    ] = None,
    overrides: options.Decoding = None,
    json: options.Json = False,
) -> None:
    """Serve the HTTP API and the review page, until Ctrl-C.

    When another model appears at MODEL, it is rolled out without dropping a request.
    """
    running = api.serve(
        model,
        port,
        host=host,
        overrides=overrides or (),
        templates=templates or (),
        evidence=not no_evidence,
        replicas=replicas,
        queue=queue,
    )
    with running as server, suppress(KeyboardInterrupt):
        output.emit(server, json)
        say(f"Open {server.url}, or POST to {server.url}/v1/answer. Ctrl-C stops the server.")
        while True:  # in short waits, because a signal may reach one of Ray's threads instead
            time.sleep(0.5)


def index(
    model: options.Model,
    dataset: Annotated[
        str | None, Argument(metavar="DATASET", help="A dataset whose answers to add.")
    ] = None,
    all_splits: Annotated[
        bool, Option("--all-splits", help="Add its validation and test answers too.")
    ] = False,
    remove_patient: Annotated[
        list[str] | None, Option(metavar="ID", help="Remove a patient for good. Repeatable.")
    ] = None,
    remove_study: Annotated[
        list[str] | None, Option(metavar="ID", help="Remove a study for good. Repeatable.")
    ] = None,
    shards: Annotated[
        int | None, Option(metavar="N", help="Parts to divide it into; otherwise as many as now.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Build it from DATASET alone. Removals still hold.")
    ] = False,
    address: options.Spread = None,
    json: options.Json = False,
) -> None:
    """Add reports to a model's index, remove patients from it, or reshard it."""
    output.run(
        lambda: api.index(
            model,
            dataset,
            all_splits=all_splits,
            remove_patients=remove_patient or (),
            remove_studies=remove_study or (),
            shards=shards,
            overwrite=overwrite,
            address=address,
        ),
        json,
        _index_lines,
    )


def _index_lines(change: "IndexChange") -> Iterator[str]:
    search = "compressed" if change.compressed else "exact"
    shards = f"{change.shards} shard{'s' * (change.shards != 1)}"
    yield f"{change.uri}: {change.entries:,} answers in {shards}, {search}"
    for count, what in (
        (change.added, "added"),
        (change.removed, "removed"),
        (change.duplicates, "were already there"),
        (change.barred, "left out, as removed earlier"),
    ):
        if count:
            yield f"  {count:,} {what}"
