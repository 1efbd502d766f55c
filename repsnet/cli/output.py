"""Printing a command's result, which is all that standard output holds."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

R = TypeVar("R", bound="BaseModel")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, which would otherwise drive the user's terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def run(job: Callable[[], R], as_json: bool, view: Callable[[R], Iterable[str]] | None = None) -> R:
    with redirect_stdout(sys.stderr):  # whatever a library prints on the way
        result = job()
    emit(result, as_json, view(result) if view else None)
    return result


def emit(result: BaseModel, as_json: bool, lines: Iterable[str] | None = None) -> None:
    """Print a result as JSON or as text. `lines` are for a result that `views` does not know."""
    if sys.stderr.isatty():
        sys.stderr.write("\r\x1b[K")  # the last progress line
        sys.stderr.flush()
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True), flush=True)
    else:
        if lines is None:
            from repsnet.cli.views import view  # which imports every job's results

            lines = view(result)
        encoding = sys.stdout.encoding or "utf-8"
        text = printable("\n".join(lines))
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
