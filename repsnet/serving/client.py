"""Asks a running server, as any HTTP client would."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import httpx

from repsnet.errors import RepsNetError
from repsnet.inference.replies import Reply
from repsnet.serving.auth import KEY_VARIABLE
from repsnet.serving.routes import ANSWER_ROUTE

_PATIENCE = 600.0  # seconds; a long report on a small CPU


def ask(
    url: str,
    images: Sequence[Path],
    questions: Sequence[str] = (),
    context: str | None = None,
    given: Mapping[str, str] | None = None,
) -> Reply:
    """`given` fixes closed answers, by their questions."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    pairs = [f"{question}={answer}" for question, answer in (given or {}).items()]
    response = httpx.post(
        url + ANSWER_ROUTE,
        files=[("image", (image.name, image.read_bytes())) for image in images],
        data={"question": list(questions), "given": pairs, "context": context or ""},
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=_PATIENCE,
        trust_env=False,  # a proxy named in the environment must not see the study
    )
    if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
        raise RepsNetError(response.json()["detail"])
    return Reply.model_validate_json(response.raise_for_status().content)
