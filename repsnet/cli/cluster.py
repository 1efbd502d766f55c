"""Commands that get a cluster ready for a long job."""

import textwrap
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from repsnet import api
from repsnet.cli import options, output
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from repsnet.models.encoders.download import BackboneMirror
    from repsnet.orchestration.doctor import Diagnosis


def backbones(
    preset: Annotated[
        str, Argument(metavar="PRESET|FILE|MODEL", help="A preset, a YAML file, a model or a run.")
    ],
    folder: Annotated[
        str | None,
        Argument(
            metavar="FOLDER", help="Where to keep the copies; a model's own folder by default."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Settings that name other backbones.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Copy again what is there already.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Copy a preset's or a model's backbones, for machines with no internet."""
    output.run(
        lambda: api.backbones(preset, folder, overrides or (), overwrite=overwrite),
        json,
        partial(_backbone_lines, in_model=folder is None),
    )


def _backbone_lines(mirror: "BackboneMirror", in_model: bool) -> Iterator[str]:
    for snapshot in mirror.backbones:
        yield f"{snapshot.name} (revision {snapshot.revision[:8]}): {snapshot.bytes / 1e6:,.0f} MB"
    yield from (f"warning: {warning}" for warning in mirror.warnings)
    if mirror.backbones and in_model:
        yield f"The model loads from {mirror.folder}, wherever its folder is copied."
    elif mirror.backbones:
        yield f"Train with backbones={mirror.folder}, or set REPSNET_BACKBONES to it."


def doctor(
    preset: Annotated[
        str, Argument(metavar="PRESET|FILE", help="The settings that you mean to train with.")
    ] = "vqa-small",
    overrides: options.RunSettings = None,
    storage: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="Another folder that every node must write to. Repeatable."),
    ] = None,
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Check versions, storage, devices, GPU memory and backbones from every node."""
    if "=" in preset:  # the preset was left out
        preset, overrides = "vqa-small", [preset, *(overrides or ())]
    found = output.run(
        lambda: api.doctor(preset, overrides or (), storage=storage or (), address=address),
        json,
        _diagnosis_lines,
    )
    if failed := sum(not check.ok for check in found.checks):
        raise RepsNetError(f"{failed} of {len(found.checks)} checks failed.")


def _diagnosis_lines(found: "Diagnosis") -> Iterator[str]:
    for node, checks in groupby(found.checks, lambda check: check.node):
        yield node
        for check in checks:
            label = f"  {'ok' if check.ok else 'FAILED':8}{check.name:12}"
            yield from textwrap.wrap(
                check.detail,
                100,
                initial_indent=label,
                subsequent_indent=" " * len(label),
                break_long_words=False,
                break_on_hyphens=False,
            )
    yield from (f"warning: {warning}" for warning in found.warnings)
