"""Normalising and checking the API's arguments, before any heavy import."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from repsnet.settings.load import Overrides

Uri = str | os.PathLike[str]


def several(texts: Sequence[str]) -> list[str]:
    """The texts as a list. A lone string is one text, not a sequence of letters."""
    return [texts] if isinstance(texts, str) else list(texts)


def fspath(uri: Uri | None) -> str | None:
    return None if uri is None else os.fspath(uri)


def decoding_overrides(overrides: Overrides) -> list[str]:
    """Overrides as "key=value" texts, the form that is stored and sent to Ray's workers."""
    if not isinstance(overrides, Mapping):
        return several(overrides)
    from repsnet.settings.load import as_text, parse_overrides

    # Quoted, the string "null" is refused like any other word, and not read as None.
    return [
        f"{key}={value!r}" if value == "null" else f"{key}={as_text(value)}"
        for key, value in parse_overrides(overrides).items()
    ]


def with_paths(overrides: Overrides, **paths: Uri | None) -> Overrides:
    """The overrides, with the settings that were passed as arguments beneath them."""
    given = {key: os.fspath(uri) for key, uri in paths.items() if uri}
    if isinstance(overrides, Mapping):
        return {**given, **overrides}
    return [*(f"{key}={uri}" for key, uri in given.items()), *several(overrides)]


def existing_model(model: Uri) -> str:
    """The model's absolute URI. A mistyped path fails here, before PyTorch's slow import."""
    from repsnet.storage import artefact, files

    if not files.is_remote(model) and not os.path.isdir(files.absolute(model)):  # noqa: PTH112
        artefact.find_artefact(model, "model")
    return files.absolute(model)
