"""Tables saved as JSON or JSON Lines, in the shapes that people, pandas and COCO write."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from repsnet.data import limits
from repsnet.data.readers.records import Record, RecordTable, grid_table, header_score, lines_of
from repsnet.data.rows import BadRowError, IngestLog
from repsnet.errors import RepsNetError

_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")


class _DuplicateKeys(dict[str, Any]):
    """An object that gives one key two values. JSON parsers silently keep the last."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    differ = len(found) < len(pairs) and any(found[key] != value for key, value in pairs)
    return _DuplicateKeys(found) if differ else found


def _parse(text: str) -> object:
    if limits.is_too_deep(text):
        raise BadRowError(f"the JSON is nested too deeply (over {limits.MAX_NESTING} levels)")
    try:
        return json.loads(text, object_pairs_hook=_object, strict=False)
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise BadRowError("the JSON holds a number with thousands of digits") from None


def _cause(error: json.JSONDecodeError) -> str:
    here = error.doc[error.pos : error.pos + 2]
    if here in ("//", "/*") or here.startswith("#"):
        return "it has no comments"
    if here.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(","):
        return "a comma after the last item"
    return error.msg


def read_json(text: str, name: str, known: frozenset[str], log: IngestLog) -> list[RecordTable]:
    by_line = name.lower().endswith(_LINES_SUFFIXES)
    try:
        document = _parse(text)
    except (json.JSONDecodeError, BadRowError) as error:
        if by_line or re.match(r"\s*+\{[^\r\n]*\}\s*?[\r\n]\s*\{", text):
            return [_table(name, list(_json_lines(text, name, log)), log)]
        if isinstance(error, BadRowError):
            raise RepsNetError(f"{name}: {error}. Give a list of records.") from None
        raise RepsNetError(
            f"{name}, line {error.lineno}: not valid JSON ({_cause(error)}). Correct the file."
        ) from None
    if isinstance(document, dict) and by_line:
        document = [document]
    if isinstance(document, list):
        return [_listed(name, document, known, log)]
    if isinstance(document, _DuplicateKeys):
        raise RepsNetError(f"{name}: a key at the top stands twice, with two values. Keep one.")
    if isinstance(document, dict):
        return _of_object(name, document, known, log)
    raise RepsNetError(f"{name}: expected a list of records, such as [{{...}}, {{...}}].")


def _of_object(
    name: str, document: dict[str, Any], known: frozenset[str], log: IngestLog
) -> list[RecordTable]:
    values = list(document.values())
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):
        return [_listed(name, [document["columns"], *document["data"]], known, log)]
    if _is_coco(document):
        limits.check_shape(len(document["annotations"]), 0, name)
        return [_table(name, list(_coco_records(document, name, log)), log)]
    if parts := [key for key, value in document.items() if _is_record_list(value)]:
        return [_listed(f'{name}, "{key}"', document[key], known, log, key) for key in parts]
    records: list[object] = [document]
    if values and all(isinstance(value, list) for value in values):  # a list for each column
        if len(set(map(len, values))) > 1:
            raise RepsNetError(f"{name}: the columns' lists differ in length. Make them equal.")
        records = [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    elif values and all(isinstance(value, dict) for value in values):
        records = values  # records under their ids, or else pandas' cells under column and row
        if header_score(list(document), known) > header_score(list(values[0]), known):
            rows = dict.fromkeys(row for column in values for row in column)
            limits.check_shape(len(rows), len(rows) * len(values), name)
            records = [{key: cells.get(row) for key, cells in document.items()} for row in rows]
    return [_listed(name, records, known, log)]


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _listed(
    name: str,
    items: Sequence[Any],
    known: frozenset[str],
    log: IngestLog,
    part: str | None = None,
) -> RecordTable:
    limits.check_shape(len(items), 0, name)
    if items and all(isinstance(item, list) for item in items):
        return grid_table(name, list(enumerate(items, start=1)), known, log, part)
    numbered = [(f"{name}, record {number}", item) for number, item in enumerate(items, start=1)]
    return _table(name, numbered, log, part)


def _json_lines(text: str, name: str, log: IngestLog) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(lines_of(text), start=1):
        limits.check_shape(number, 0, name)
        if line.strip():
            where = f"{name}, line {number}"
            try:
                yield where, _parse(line.lstrip("\ufeff"))
            except json.JSONDecodeError as error:
                detail = f"not valid JSON ({_cause(error)})"
                log.fault(where, BadRowError("not valid JSON", detail))
            except BadRowError as error:
                log.fault(where, error)


def _table(
    name: str, items: Sequence[tuple[str, object]], log: IngestLog, part: str | None = None
) -> RecordTable:
    records = []
    for where, item in items:
        if not isinstance(item, dict):
            log.fault(where, BadRowError("not a JSON object"))
        elif isinstance(item, _DuplicateKeys):
            log.fault(where, BadRowError("a key stands twice, with two values"))
        else:
            if isinstance(item.get("metadata"), dict):
                item |= {f"metadata.{key}": value for key, value in item.pop("metadata").items()}
            records.append(Record(where, item))
    header = list(dict.fromkeys(key for record in records for key in record.cells))
    return RecordTable(name, header, records, part)


def _is_coco(document: Mapping[str, Any]) -> bool:
    lists = document.get("images"), document.get("annotations")
    return all(
        isinstance(items, list) and items and all(isinstance(item, dict) for item in items)
        for items in lists
    ) and any("image_id" in item for item in document["annotations"])


def _coco_records(
    document: Mapping[str, Any], name: str, log: IngestLog
) -> Iterator[tuple[str, object]]:
    """COCO's annotations, each with its image's keys, as the rows of one table."""
    images: dict[str, dict[str, Any]] = {}
    for number, image in enumerate(document["images"], start=1):
        if images.setdefault(str(image.get("id")), image) != image:
            raise RepsNetError(f"{name}, image {number}: its id is taken. Give each its own id.")
    described = set()
    for number, annotation in enumerate(document["annotations"], start=1):
        where, key = f"{name}, annotation {number}", str(annotation.get("image_id"))
        if key not in images:
            log.fault(where, BadRowError('no image has its "image_id"'))
            continue
        described.add(key)
        own = {column: cell for column, cell in annotation.items() if column != "image_id"}
        yield where, {column: cell for column, cell in images[key].items() if column != "id"} | own
    for number, image in enumerate(document["images"], start=1):
        if str(image.get("id")) not in described:
            log.leave_out(f"{name}, image {number}", "an image without a caption")
