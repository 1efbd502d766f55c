"""The parts of the OpenAPI document that FastAPI cannot work out: two encodings, and the gate."""

from collections.abc import Collection
from typing import Any

from repsnet.serving.auth import needs_key
from repsnet.serving.middleware import MODEL_HEADER
from repsnet.serving.schemas import FILE_FIELDS, JSON, MULTIPART, Body

Tree = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_PROBLEM = {"type": "object", "properties": {"detail": _TEXT}, "required": ["detail"]}
EVENT = {  # in OpenAPI 3.1, tools read a stream's schema as each event's
    "type": "object",
    "properties": {
        "event": {"enum": ["text", "reply", "error"]},
        "data": _TEXT | {"contentMediaType": JSON},
    },
    "required": ["event", "data"],
}
SLICES: dict[int | str, Tree] = {
    200: {
        "description": "A line of JSON for each slice: `series`, `index`, and `picture` (PNG or "
        "JPEG in base64) or a CT's `width`, `height`, `window` and `hounsfield` (little-endian "
        "int16, deflated, in base64). After a failure, the last line has only `detail`.",
        "content": {"application/x-ndjson": {"schema": _TEXT}},
    }
}
_CAUSES = {
    "400": "The Host header is not this machine's, or the multipart body is broken.",
    "401": "The API key is missing or wrong.",
    "403": "A page of another site sent it, or it asks for reports that this server withholds.",
    "408": "The upload stalled, or was too slow.",
    "409": "The model has no index or lacks this report's findings, or the study has changed.",
    "413": "The request is too large.",
    "422": "A field or an image cannot be used.",
    "503": "The server is full or stopping, or no replica of the model is running.",
}


def takes(form: type[Body], encodings: Collection[str] = (MULTIPART, JSON)) -> Tree:
    """A route's `openapi_extra`."""
    schema = form.model_json_schema(ref_template=_SCHEMAS + "{model}")
    fields = {}
    for name, field in schema["properties"].items():
        plain = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
        fields[name] = plain | field.get("anyOf", [{}])[0]  # a form has no null
    for name in set(FILE_FIELDS) & set(fields):
        fields[name] |= {"items": _FILE}
    if "given" in fields:
        pairs = fields["given"].pop("oneOf")[0]  # a form has no objects
        fields["given"] |= pairs
    if "template" in fields:
        fields["template"] = _TEXT | {"description": fields["template"]["description"]}
    content = {MULTIPART: {"schema": schema | {"properties": fields}}, JSON: {"schema": schema}}
    return {"requestBody": {"required": True, "content": {it: content[it] for it in encodings}}}


def complete(document: Tree, keyed: bool) -> Tree:
    """Changes the document in place, which is the one that FastAPI keeps and serves."""
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Problem"] = _PROBLEM
    if keyed:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            for body in operation.get("requestBody", {}).get("content", {}).values():
                schemas |= body["schema"].pop("$defs", {})
            statuses = {"400", "403", "408", "413", "422", "503"} if method == "post" else {"400"}
            statuses |= {"503"} if path == "/readyz" else set()
            statuses |= {"409", "422"} & set(operation["responses"])
            if keyed and needs_key(path):
                statuses.add("401")
                operation["security"] = [{"key": []}]
            _add_responses(operation["responses"], sorted(statuses))
    return document


def _add_responses(responses: Tree, statuses: list[str]) -> None:
    for status in statuses:
        content = {JSON: {"schema": {"$ref": _SCHEMAS + "Problem"}}}
        responses[status] = {"description": _CAUSES[status], "content": content}
    for status, response in responses.items():
        name = "Retry-After" if status == "503" else MODEL_HEADER
        response["headers"] = {MODEL_HEADER: {"schema": _TEXT}} | {
            name: {"required": True, "schema": _TEXT}
        }
