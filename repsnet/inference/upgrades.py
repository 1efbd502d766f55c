"""Turns a stored model of format 2 into today's. No other code knows that there was one.

Format 2 has no vocabulary and no phrasebook, so they are learned from the reports in its index.
That takes seconds, and the result is kept in the cache.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from pydantic import ValidationError

from repsnet import __version__, findings
from repsnet.errors import RepsNetError
from repsnet.findings.cleaning import common_words
from repsnet.findings.selection import choose_vocabulary
from repsnet.inference.abstention import FIELD, FINDING
from repsnet.models.task import Task
from repsnet.models.task_wording import MOST_REPORTS, PatientReport, with_wording
from repsnet.storage import files
from repsnet.storage.artefact import Artefact

_PADDING = {"40", "caption-small 10"}  # `min_tokens` as the presets of the time set it
_MISLABELLED = (
    "This model's yes/no findings were derived by rules for English chest reports, which its "
    "training reports are not. Ignore those answers, and train it again."
)


def upgraded_card(model: Artefact, card: dict[str, Any], index: str) -> dict[str, Any]:
    if model.version > 2:
        return card
    settings = upgraded_settings(card["settings"])
    decoding = settings["decoding"]
    if _PADDING & {f"{decoding['min_tokens']}", f"{settings['name']} {decoding['min_tokens']}"}:
        decoding["min_tokens"] = 1
    task = Task.model_validate(card["task"])
    if "open" in task.kinds_learned:
        task = _with_wording(model.fingerprint, task, _reports(index, model.fingerprint))
    mislabelled = any(field.derived and not field.finding for field in task.fields)
    return card | {
        "settings": settings,
        "task": task,
        "failed_controls": [_MISLABELLED] * mislabelled,
    }


def upgraded_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Of a model of format 2 or a run of format 1.

    It learned reports as written and 13 chest findings, from 16 images of one study at most, each
    through its file's own window.
    """
    settings["text"]["clean_reports"] = False
    settings["images"] |= {"pooling": "even", "windows": []}
    settings["model"]["earlier"] = False
    if (derived := settings["model"]["findings"])["derive"]:
        derived |= {"vocabulary": "chest", "group": "core"}
    return settings


def upgraded_experience(
    model: Artefact, arrays: dict[str, NDArray[Any]], task: Task
) -> dict[str, NDArray[Any]]:
    """Format 2 does not say which field an outcome is of, but each study's come in their order."""
    if model.version > 2 or "outcomes.source" not in arrays:
        return arrays
    source = arrays["outcomes.source"]
    closed = [number for number, field in enumerate(task.fields) if field.kind == "closed"]
    pattern = [FINDING if task.fields[n].answers.keys() == {"yes", "no"} else FIELD for n in closed]
    studies = len(source) // max(1, len(closed))
    # A dataset's own columns can have gaps, which would shift the rows after them.
    regular = np.array_equal(np.tile(pattern, studies), source) and all(
        task.fields[number].derived for number in closed if task.fields[number].is_finding
    )
    field = np.tile(closed, studies) if regular else np.full(len(source), -1)
    return arrays | {"outcomes.field": field.astype(np.int32)}


def _reports(index: str, model: str) -> tuple[PatientReport, ...]:
    from repsnet.retrieval.io import StoredIndex  # FAISS is slow to import

    with suppress(RepsNetError):  # a missing or damaged index is reported by whatever needs it
        rows = StoredIndex(index).for_model(model).open_answers(MOST_REPORTS)
        return tuple(PatientReport(*row) for row in rows)
    return ()


@cached(LRUCache(4), key=lambda fingerprint, task, reports: (fingerprint, hash(reports)))
def _with_wording(fingerprint: str, task: Task, reports: tuple[PatientReport, ...]) -> Task:
    stored = _cached_tasks(fingerprint) / f"{_digest(reports)}.json"
    with suppress(RepsNetError, ValidationError):
        return Task.model_validate_json(files.read_bytes(stored))
    derived = any(field.derived for field in task.fields)
    setting = "chest" if derived and not reports else "auto"
    vocabulary = choose_vocabulary(setting, (one.text for one in reports))
    common = common_words((one.patient, one.text) for one in reports)
    task = with_wording(task, vocabulary, reports, common)
    with suppress(RepsNetError):  # the cache may be read-only or full
        remove_cached_upgrade(fingerprint)
        files.write_bytes(stored, task.model_dump_json().encode())
    return task


def remove_cached_upgrade(fingerprint: str) -> None:
    files.remove_tree(_cached_tasks(fingerprint))


def _cached_tasks(fingerprint: str) -> Path:
    return files.cache_folder() / "upgrades" / fingerprint


def _digest(reports: tuple[PatientReport, ...]) -> str:
    """Of what the wording rests on: the reports, and the rules and vocabularies that read them."""
    digest = hashlib.sha256(json.dumps([__version__, reports]).encode())
    for path in sorted(Path(findings.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".yaml"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
