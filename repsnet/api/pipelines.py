"""Jobs that chain the others."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from repsnet.api.arguments import Uri, existing_model, fspath
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from repsnet.comparison.promotion import Promotion
    from repsnet.settings.load import Overrides, Preset
    from repsnet.workflows.demo import Demo
    from repsnet.workflows.pipeline import Pipeline
    from repsnet.workflows.promote import Rollback


def pipeline(
    preset: Preset,
    source: Uri,
    output: Uri,
    overrides: Overrides = (),
    *,
    resplit: bool = False,
    skip_bad: bool = False,
    id_key: Uri | None = None,
    split: str = "test",
    worklist: Uri | None = None,
    pacs: str | None = None,
    promote_to: Uri | None = None,
    local: bool = False,
    overwrite: bool = False,
    address: str | None = None,
) -> Pipeline:
    """Ingest, train, index and evaluate, skipping what is finished. `source` may be a dataset.

    It can first add a `worklist`'s signed reports to the dataset, and end by promoting the model.
    A candidate that is refused is no error: see the result's `promotion`.
    """
    if local and address:
        raise RepsNetError("--local trains without Ray, and --address names one. Give only one.")
    if pacs and worklist is None:
        raise RepsNetError("--pacs has the images of a worklist's studies. Give --worklist too.")
    from repsnet.data.options import IngestOptions
    from repsnet.workflows.pipeline import run_pipeline

    return run_pipeline(
        preset,
        os.fspath(source),
        os.fspath(output),
        overrides,
        options=IngestOptions(resplit=resplit, skip_bad=skip_bad, id_key=fspath(id_key)),
        split=split,
        worklist=fspath(worklist),
        pacs=pacs,
        promote_to=fspath(promote_to),
        local=local,
        overwrite=overwrite,
        address=address,
    )


def promote(
    candidate: Uri,
    current: Uri,
    dataset: Uri,
    *,
    to: Uri | None = None,
    split: str = "validation",
    dry_run: bool = False,
    address: str | None = None,
) -> Promotion:
    """Say whether a candidate may replace the current model, and if so put it in service at `to`.

    `to` is `current` by default, if that is a registry. A refusal is no error: see `promoted`.
    """
    uri = existing_model(candidate)
    from repsnet.workflows import promote as job

    return job.promote(
        uri,
        os.fspath(current),
        os.fspath(dataset),
        to=fspath(to),
        split=split,
        dry_run=dry_run,
        address=address,
    )


def rollback(registry: Uri, version: int | None = None) -> Rollback:
    """Put a registry's earlier model in service again, or any of its versions."""
    from repsnet.workflows import promote as job

    return job.rollback(os.fspath(registry), version)


def demo(
    source: Uri | None = None,
    *,
    output: Uri | None = None,
    preset: Preset | None = None,
    studies: int | None = None,
    phantoms: str | None = None,
    overrides: Overrides = (),
    overwrite: bool = False,
    worklist: bool = False,
    while_serving: Callable[[Demo, str], None] | None = None,
) -> Demo:
    """Ingest, train, index, evaluate, serve and ask; on drawn phantoms if there is no source.

    `phantoms` is "pairs", "volumes" or "clips", in place of single pictures. With `worklist` it
    also lists new phantoms for a reader. `while_serving` gets the result and the server's URL, and
    the server runs until it returns.
    """
    from repsnet.workflows.demo import run_demo

    return run_demo(
        fspath(source),
        output=fspath(output),
        preset=preset,
        studies=studies,
        phantoms=phantoms,
        overrides=overrides,
        overwrite=overwrite,
        worklist=worklist,
        while_serving=while_serving,
    )
