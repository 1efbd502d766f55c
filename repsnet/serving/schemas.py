"""What a client sends. One model reads a route's request as multipart form data and as JSON."""

import binascii
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, TypeVar, get_origin

from fastapi import Request
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from repsnet.data.schema import Kind
from repsnet.errors import RepsNetError
from repsnet.inference.inputs import parse_given
from repsnet.inference.templates import Template, parse_template
from repsnet.serving import limits

MULTIPART, JSON = "multipart/form-data", "application/json"

# Beyond any limit, so that the field's own is reported.
_MOST_PARTS = 2 * (limits.MAX_QUESTIONS + limits.MAX_GIVEN)
_MOST_COMMAS = 2**19  # JSON takes far more memory parsed than sent; base64 has none of them
_PIECE = 2**18  # of base64: while one is decoded, no other thread of the ingress runs
_LONGEST_NAME = 100
_TAGS = ("inline", "pairs", "[key]")  # pydantic lists them among a faulty field's names


@dataclass(frozen=True)
class Upload:
    data: bytes
    name: str = ""


def _upload(value: object, info: ValidationInfo) -> Upload:
    if isinstance(value, Upload):
        return value
    if info.mode != "json" or not isinstance(value, str):
        raise ValueError("not a file")
    text = value.replace("\n", "").replace("\r", "")  # line breaks are how `base64` prints it
    if 0 <= text.find("=") < len(text) - 2:
        raise ValueError("padding before the end")
    pieces = (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))
    return Upload(b"".join(binascii.a2b_base64(piece, strict_mode=True) for piece in pieces))


_Image = Annotated[
    Upload,
    PlainValidator(_upload),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
_Question = Annotated[str, Field(max_length=limits.MAX_QUESTION_LENGTH)]
_Template = Annotated[
    Annotated[str, Tag("name")] | Annotated[Template, Tag("inline")],
    Discriminator(lambda value: "name" if isinstance(value, str) else "inline"),
]
_Pair = Annotated[str, Field(max_length=2 * limits.MAX_QUESTION_LENGTH + 1)]
_Given = Annotated[
    Annotated[list[_Pair], Field(max_length=limits.MAX_GIVEN), Tag("pairs")]
    | Annotated[dict[_Question, _Question], Field(max_length=limits.MAX_GIVEN), Tag("inline")],
    Discriminator(lambda value: "pairs" if isinstance(value, list) else "inline"),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a mistyped `question` would get another's answer


class Steered(Body):
    given: _Given = Field(
        default=[],
        description='Closed answers to fix: "QUESTION=ANSWER" texts, or in JSON also an object.',
    )

    def given_answers(self) -> dict[str, str]:
        return parse_given(self.given) if isinstance(self.given, list) else self.given


class Form(Body):
    image: Annotated[list[_Image], Field(min_length=1, max_length=limits.MAX_IMAGES)]
    context: Annotated[str, Field(max_length=limits.MAX_CONTEXT_LENGTH)] | None = None

    def files(self) -> list[tuple[bytes, str]]:
        """Each image's content, and a name for it in messages."""
        return [(file.data, file.name or f"image {n}") for n, file in enumerate(self.image, 1)]


class AnswerRequest(Steered, Form):
    question: Annotated[list[_Question], Field(max_length=limits.MAX_QUESTIONS)] = []
    kind: Kind | None = None
    heatmaps: bool = False


class SimilarRequest(Form):
    question: _Question | None = None
    count: Annotated[int, Field(ge=1, le=limits.MAX_SIMILAR)] = 5


class ReportRequest(Steered, Form):
    template: _Template | None = Field(
        None, description="A name from /v1/model, or the template itself: in a form, a YAML file."
    )
    heatmaps: bool = False

    @field_validator("template")
    @classmethod
    def _within_limits(cls, template: str | Template | None) -> str | Template | None:
        if isinstance(template, Template):
            if len(template.questions) > limits.MAX_QUESTIONS:
                raise ValueError(f"it has over {limits.MAX_QUESTIONS} questions")
            texts = [text for line in template.questions for text in (line.title, line.question)]
            if max(map(len, [template.name, *texts])) > limits.MAX_QUESTION_LENGTH:
                raise ValueError(f"a text has over {limits.MAX_QUESTION_LENGTH:,} characters")
        return template


F = TypeVar("F", bound=Body)


def is_json(request: Request) -> bool:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower() == JSON


async def read(request: Request, form: type[F]) -> F:
    if request.query_params:
        raise RepsNetError("the URL has a query, which is not read. Send the fields in the body.")
    try:
        if is_json(request):
            # Not request.body(), which would keep the text for as long as the request lasts.
            body = b"".join([chunk async for chunk in request.stream()])
            return await run_in_threadpool(_from_json, body, form)
        async with request.form(max_files=_MOST_PARTS, max_fields=_MOST_PARTS) as parts:
            return await run_in_threadpool(_from_parts, parts, form)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)[:3]
        causes = (_explain(form, one["loc"], one["type"], one["msg"]) for one in problems)
        raise RepsNetError(" ".join(dict.fromkeys(causes))) from None


def _from_json(body: bytes, form: type[F]) -> F:
    if body.count(b",") > _MOST_COMMAS:
        raise RepsNetError("body: it has far too many values. Send images as base64 text.")
    return form.model_validate_json(body, strict=True)


def _from_parts(parts: FormData, form: type[F]) -> F:
    fields: dict[str, object] = {}
    for name in parts:
        values = [_value(name, part) for part in parts.getlist(name)]
        field = form.model_fields.get(name)
        if field is None or name == "given" or get_origin(field.annotation) is list:
            fields[name] = values
        elif values[1:]:
            raise RepsNetError(f"{name}: it was sent {len(values)} times. Send it once.")
        elif values[0] != "":  # as a browser sends a field that was left empty
            fields[name] = values[0]
    return form.model_validate(fields)


def _value(name: str, part: UploadFile | str) -> object:
    if isinstance(part, str):
        return part
    if name != "template":
        return Upload(part.file.read(), (part.filename or "")[-_LONGEST_NAME:])
    data = part.file.read(limits.MAX_TEMPLATE_BYTES + 1)
    if len(data) > limits.MAX_TEMPLATE_BYTES:
        raise RepsNetError(f"template: the file has over {limits.MAX_TEMPLATE_BYTES:,} bytes.")
    return parse_template(data, PurePath(part.filename or "").stem[:_LONGEST_NAME] or "uploaded")


def _explain(form: type[Body], place: tuple[str | int, ...], kind: str, message: str) -> str:
    names = [part[:50] for part in place if isinstance(part, str) and part not in _TAGS] or ["body"]
    if kind == "extra_forbidden" and len(place) == 1:
        return f"{names[0]}: no such field. Use {', '.join(form.model_fields)}."
    if names[0] == "image":
        return (
            f"image: send 1 to {limits.MAX_IMAGES} files as multipart form data under the name "
            "'image', or in JSON a list of base64 texts. Paths and URLs are not opened."
        )
    return f"{'.'.join(names)}: {message.removeprefix('Value error, ').rstrip('.')}."
