"""Commands that serve a model and change its index."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from repsnet import api
from repsnet.api.serving import DEFAULT_PORT
from repsnet.cli import options, output
from repsnet.errors import RepsNetError
from repsnet.progress import say

if TYPE_CHECKING:
    from repsnet.inference.index_ops import IndexChange
    from repsnet.serving.worklist.config import WorklistConfig


def _listed(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Worklist")


def _worklist(database: str | None, **settings: object) -> "WorklistConfig | None":
    given = {name: value for name, value in settings.items() if value is not None}
    if database is None:
        if given:
            option = next(iter(given)).replace("_", "-")
            raise RepsNetError(f"--{option} is for a worklist. Add --worklist DATABASE.")
        return None
    from repsnet.serving.worklist.config import WorklistConfig

    return WorklistConfig.model_validate({"database": database, **given})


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
    ingress_replicas: Annotated[
        int, Option(metavar="N", help="Replicas that take HTTP requests.")
    ] = 1,
    worklist: Annotated[
        str | None, _listed("DATABASE", "Keep a worklist, in a SQLite file or at a PostgreSQL URL.")
    ] = None,
    pacs: Annotated[
        str | None, _listed("URL", "DICOMweb, where studies are found and signed SRs go.")
    ] = None,
    pacs_days: Annotated[
        int | None, _listed("N", "At the first start, list the last N days' studies. Default: 7.")
    ] = None,
    quiet_seconds: Annotated[
        float | None, _listed("N", "Draft a study once no image has come for so long. Default: 20.")
    ] = None,
    ris: Annotated[
        str | None, _listed("HOST:PORT", "An MLLP listener, to send signed reports to as HL7.")
    ] = None,
    organisation: Annotated[
        str | None, _listed("NAME", "The signers' organisation, for SRs and HL7 messages.")
    ] = None,
    retention_days: Annotated[
        int | None, _listed("N", "Erase a study N days after it is closed. Default: never.")
    ] = None,
    provider: Annotated[
        str | None, _listed("URL", "An OpenID Connect issuer. Needs REPSNET_OIDC_SECRET.")
    ] = None,
    public_url: Annotated[
        str | None, _listed("URL", "The https:// address at which readers reach this server.")
    ] = None,
    client_id: Annotated[
        str | None, _listed("ID", "This server's id at the provider. Default: repsnet.")
    ] = None,
    roles_claim: Annotated[
        str | None, _listed("CLAIM", "The ID token's claim that holds roles. Default: roles.")
    ] = None,
    reader_role: Annotated[
        str | None, _listed("VALUE", "In that claim, a reader. Default: reader.")
    ] = None,
    admin_role: Annotated[
        str | None, _listed("VALUE", "In that claim, an administrator. Default: administrator.")
    ] = None,
    session_hours: Annotated[
        float | None, _listed("N", "How long a sign-in lasts. Default: 10.")
    ] = None,
    overrides: options.Decoding = None,
    json: options.Json = False,
) -> None:
    """Serve the HTTP API and the review page, until Ctrl-C.

    When another model appears at MODEL, it is rolled out without dropping a request.
    """
    config = _worklist(
        worklist,
        pacs=pacs,
        pacs_days=pacs_days,
        quiet_seconds=quiet_seconds,
        ris=ris,
        organisation=organisation,
        retention_days=retention_days,
        provider=provider,
        public_url=public_url,
        client_id=client_id,
        roles_claim=roles_claim,
        reader_role=reader_role,
        admin_role=admin_role,
        session_hours=session_hours,
    )
    running = api.serve(
        model,
        port,
        host=host,
        overrides=overrides or (),
        templates=templates or (),
        evidence=not no_evidence,
        replicas=replicas,
        queue=queue,
        ingress_replicas=ingress_replicas,
        worklist=config,
    )
    with running as server, suppress(KeyboardInterrupt):
        output.emit(server, json)
        page, route = public_url or server.url, "studies" if config else "answer"
        say(f"Open {page}, or POST to {server.url}/v1/{route}. Ctrl-C stops the server.")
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
    worklist: Annotated[
        str | None, Option(metavar="DATABASE", help="Erase those patients from a worklist too.")
    ] = None,
    id_key: Annotated[
        str | None, Option(metavar="FILE", help="With --worklist: the key that ingest had.")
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
            worklist=worklist,
            id_key=id_key,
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
