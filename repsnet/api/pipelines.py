"""Jobs that chain the others."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from repsnet.api.arguments import Uri, fspath
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from repsnet.settings.load import Overrides, Preset
    from repsnet.workflows.demo import Demo
    from repsnet.workflows.pipeline import Pipeline


def pipeline(
    preset: Preset,
    source: Uri,
    output: Uri,
    overrides: Overrides = (),
    *,
    resplit: bool = False,
    skip_bad: bool = False,
    split: str = "test",
    local: bool = False,
    overwrite: bool = False,
    address: str | None = None,
) -> Pipeline:
    """Ingest, train, index and evaluate, skipping what is finished. `source` may be a dataset."""
    if local and address:
        raise RepsNetError("--local trains without Ray, and --address names one. Give only one.")
    from repsnet.data.options import IngestOptions
    from repsnet.workflows.pipeline import run_pipeline

    return run_pipeline(
        preset,
        os.fspath(source),
        os.fspath(output),
        overrides,
        options=IngestOptions(resplit=resplit, skip_bad=skip_bad),
        split=split,
        local=local,
        overwrite=overwrite,
        address=address,
    )


def demo(
    source: Uri | None = None,
    *,
    output: Uri | None = None,
    preset: Preset | None = None,
    studies: int | None = None,
    overrides: Overrides = (),
    overwrite: bool = False,
) -> Demo:
    """Ingest, train, index, evaluate, serve and ask; on drawn phantoms if there is no source."""
    from repsnet.workflows.demo import run_demo

    return run_demo(
        fspath(source),
        output=fspath(output),
        preset=preset,
        studies=studies,
        overrides=overrides,
        overwrite=overwrite,
    )
