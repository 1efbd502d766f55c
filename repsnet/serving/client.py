"""Asks a running server, as any HTTP client would."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from repsnet.errors import RepsNetError
from repsnet.imaging.sources import expand, source_of
from repsnet.inference.replies import Reply
from repsnet.serving.auth import KEY_VARIABLE
from repsnet.serving.routes import ANSWER_ROUTE

_PATIENCE, _LONGEST_STUDY = 600.0, 3600.0  # seconds; two long series on a small CPU


def ask(
    url: str,
    images: Sequence[Path],
    questions: Sequence[str] = (),
    context: str | None = None,
    given: Mapping[str, str] | None = None,
    *,
    earlier: Sequence[Path] = (),
    earlier_report: str | None = None,
) -> Reply:
    """`images` and `earlier` are files, zips or folders. `given` fixes closed answers."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    pairs = [f"{question}={answer}" for question, answer in (given or {}).items()]
    texts = {"context": context or "", "earlier_report": earlier_report or ""}
    response = httpx.post(
        url + ANSWER_ROUTE,
        files=_parts("image", images) + _parts("earlier", earlier),
        data={"question": list(questions), "given": pairs, **texts},
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=httpx.Timeout(_PATIENCE, read=_LONGEST_STUDY),
        trust_env=False,  # a proxy named in the environment must not see the study
    )
    if response.status_code in (413, 422):
        raise RepsNetError(response.json()["detail"])
    return Reply.model_validate_json(response.raise_for_status().content)


def _parts(field: str, paths: Sequence[Path]) -> list[tuple[str, tuple[str, Any]]]:
    """Of a folder, the files that `predict` would read. Their names keep series apart."""
    files = [
        Path(file.name).absolute()
        for path in paths
        for file in (expand([path]) if path.is_dir() else [source_of(path)])
    ]
    root = os.path.commonpath([file.parent for file in files]) if files else ""
    return [(field, (f"./{file.relative_to(root).as_posix()}", _Lazy(file))) for file in files]


class _Lazy:
    """A file that is open only while a piece is read, since a series has thousands."""

    def __init__(self, path: Path) -> None:
        self._path, self._at = path, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (self._path.stat().st_size if whence == os.SEEK_END else 0)
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._at)
            data = file.read(size)
        self._at += len(data)
        return data
