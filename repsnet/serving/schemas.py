"""What a client sends. One model reads a route's request as multipart form data and as JSON."""

import binascii
import io
from functools import partial
from pathlib import PurePath
from typing import Annotated, TypeVar, get_origin
from urllib.parse import parse_qsl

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
from starlette.datastructures import ImmutableMultiDict

from repsnet.data.schema import Kind
from repsnet.errors import RepsNetError
from repsnet.imaging.limits import MAX_FILES
from repsnet.imaging.sources import Source
from repsnet.inference.inputs import parse_given
from repsnet.inference.templates import Template, parse_template
from repsnet.serving import limits
from repsnet.serving.folders import SentStudy, sent_study
from repsnet.serving.multipart import MOST_TEXTS, Parts, Upload, parse_multipart
from repsnet.serving.spool import Spool
from repsnet.text.decoding import decode

MULTIPART, JSON = "multipart/form-data", "application/json"

FILE_FIELDS = ("image", "earlier")

_URLENCODED = "application/x-www-form-urlencoded"
_MOST_COMMAS = 2**19  # JSON takes far more memory parsed than sent; base64 has none of them
_PIECE = 2**18  # of base64: while one is decoded, no other thread of the ingress runs
_TAGS = ("inline", "pairs", "[key]")  # pydantic lists them among a faulty field's names


def _upload(value: object, info: ValidationInfo) -> Upload:
    if isinstance(value, Upload):
        return value
    if info.mode != "json" or not isinstance(value, str):
        raise ValueError("not a file")
    text = value.replace("\n", "").replace("\r", "")  # line breaks are how `base64` prints it
    if 0 <= text.find("=") < len(text) - 2:
        raise ValueError("padding before the end")
    pieces = (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))
    data = b"".join(binascii.a2b_base64(piece, strict_mode=True) for piece in pieces)
    return Upload(partial(io.BytesIO, data), len(data))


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


_FILES = "One study's files: DICOM, pictures, videos, or zips of them."


class Form(Body):
    image: list[_Image] = Field(min_length=1, max_length=MAX_FILES, description=_FILES)
    context: Annotated[str, Field(max_length=limits.MAX_CONTEXT_LENGTH)] | None = None

    _study: SentStudy

    def model_post_init(self, context: object) -> None:
        """It reads from each file, so it is done with the parsing, off the event loop."""
        self._study = _sent(self.image, "image")

    def study(self) -> SentStudy:
        return self._study

    def files(self) -> list[Source]:
        return self._study.files


class Compared(Form):
    earlier: list[_Image] = Field(
        default=[], max_length=MAX_FILES, description="The patient's earlier study, as `image`."
    )

    _earlier: SentStudy

    def model_post_init(self, context: object) -> None:
        super().model_post_init(context)
        self._earlier = _sent(self.earlier, "earlier image")

    def earlier_study(self) -> SentStudy:
        return self._earlier


class Reported(Compared):
    earlier_report: Annotated[str, Field(max_length=limits.MAX_EARLIER_REPORT_LENGTH)] | None = None


def _sent(files: list[Upload], field: str) -> SentStudy:
    return sent_study([Source(it.name or f"{field} {n}", it.open) for n, it in enumerate(files, 1)])


class AnswerRequest(Steered, Reported):
    question: Annotated[list[_Question], Field(max_length=limits.MAX_QUESTIONS)] = []
    kind: Kind | None = None
    heatmaps: bool = False


class SimilarRequest(Form):
    question: _Question | None = None
    count: Annotated[int, Field(ge=1, le=limits.MAX_SIMILAR)] = 5


class ReportRequest(Steered, Reported):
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


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read(request: Request, form: type[F]) -> F:
    if request.query_params:
        raise RepsNetError("the URL has a query, which is not read. Send the fields in the body.")
    try:
        return await run_in_threadpool(_parsed, request, form)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)[:3]
        causes = (_explain(form, one["loc"], one["type"], one["msg"]) for one in problems)
        raise RepsNetError(" ".join(dict.fromkeys(causes))) from None


def _parsed(request: Request, form: type[F]) -> F:
    body: Spool = request.state.body
    if (kind := media_type(request)) == JSON:
        return _from_json(body.read(0, body.size), form)
    if kind == MULTIPART:
        return _from_parts(parse_multipart(body, request.headers["content-type"]), form)
    return _from_parts(_from_text(body) if kind == _URLENCODED else [], form)


def _from_text(body: Spool) -> Parts:
    text = body.read(0, limits.MAX_REPORT_BYTES).decode(errors="replace")
    if body.size > limits.MAX_REPORT_BYTES or text.count("&") > MOST_TEXTS:
        raise RepsNetError("body: it is too long for a URL-encoded form. Send a multipart one.")
    return list(parse_qsl(text, keep_blank_values=True))


def _from_json(body: bytes, form: type[F]) -> F:
    if body.count(b",") > _MOST_COMMAS:
        raise RepsNetError("body: it has far too many values. Send images as base64 text.")
    return form.model_validate_json(body, strict=True)


def _from_parts(sent: Parts, form: type[F]) -> F:
    fields: dict[str, object] = {}
    # A browser sends a file field that was left empty as a file with no name and no content.
    parts = ImmutableMultiDict([it for it in sent if it[0] != "earlier" or not _is_blank(it[1])])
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


def _is_blank(part: Upload | str) -> bool:
    return not (part if isinstance(part, str) else part.size or part.name)


def _value(name: str, part: Upload | str) -> object:
    if isinstance(part, str) or name not in ("template", "earlier_report"):
        return part
    if part.size > limits.MAX_TEMPLATE_BYTES:
        raise RepsNetError(f"{name}: the file has over {limits.MAX_TEMPLATE_BYTES:,} bytes.")
    if name == "template":
        return parse_template(part.read(), PurePath(part.name).stem or "uploaded")
    if not (decoded := decode(part.read())):
        raise RepsNetError(f"{name}: the file is not text. Save it as UTF-8.")
    return decoded.text


def _explain(form: type[Body], place: tuple[str | int, ...], kind: str, message: str) -> str:
    names = [part[:50] for part in place if isinstance(part, str) and part not in _TAGS] or ["body"]
    if kind == "extra_forbidden" and len(place) == 1:
        return f"{names[0]}: no such field. Use {', '.join(form.model_fields)}."
    if names[0] in FILE_FIELDS:
        return (
            f"{names[0]}: send 1 to {MAX_FILES:,} files as multipart form data under the name "
            f"'{names[0]}', or in JSON a list of base64 texts. Paths and URLs are not opened."
        )
    return f"{'.'.join(names)}: {message.removeprefix('Value error, ').rstrip('.')}."
