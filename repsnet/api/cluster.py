"""Getting a cluster ready for a long job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from repsnet.api.arguments import Uri, several
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from repsnet.models.encoders.download import BackboneMirror
    from repsnet.orchestration.doctor import Diagnosis
    from repsnet.settings.load import Overrides, Preset


def backbones(
    preset: Preset, folder: Uri | None = None, overrides: Overrides = (), *, overwrite: bool = False
) -> BackboneMirror:
    """Copy a preset's backbones to a folder, for the setting `backbones` to load them from.

    For a stored model or run, it copies what loading needs: by default into the model's folder.
    """
    from repsnet.inference.metadata import open_model, own_mirror
    from repsnet.models.families import family_of
    from repsnet.settings.load import load_settings, parse_overrides, preset_names
    from repsnet.storage.artefact import kind_of

    named = isinstance(preset, str | os.PathLike) and preset not in preset_names()
    if named and kind_of(uri := cast(Uri, preset)):
        if overrides:
            raise RepsNetError("a stored model's backbones are fixed. Leave out the settings.")
        stored, card = open_model(uri)
        sources = family_of(card.settings).stored_backbones(stored.local_folder(), card.settings)
        folder = folder or own_mirror(stored.uri)
    else:
        # A warm start is copied on its own, if it needs anything.
        settings = load_settings(preset, {"warm_start": None, **parse_overrides(overrides)})
        if folder is None:
            raise RepsNetError("FOLDER: none was given. Name one to keep the copies in.")
        sources = family_of(settings).backbones(settings)
    from repsnet.models.encoders.download import download_backbones

    return download_backbones(sources, folder, overwrite=overwrite)


def doctor(
    preset: Preset = "vqa-small",
    overrides: Overrides = (),
    *,
    storage: Sequence[str] = (),
    address: str | None = None,
) -> Diagnosis:
    """Check from every node that training with these settings could run. See `.ok`."""
    from repsnet.settings.load import load_settings

    settings = load_settings(preset, overrides)
    from repsnet.orchestration.doctor import diagnose

    return diagnose(settings, several(storage), address)
