"""A form's parts, with its files left in the spool. Starlette would hold a series in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.exceptions import HTTPException

from repsnet.imaging.limits import MAX_FILES, too_many_files
from repsnet.serving import limits
from repsnet.serving.spool import Spool

# Beyond any limit, so that the field's own is reported.
MOST_TEXTS = 2 * (limits.MAX_QUESTIONS + limits.MAX_GIVEN)

_LONGEST_TEXT = 2**20  # bytes
_LONGEST_NAME = 1024  # with its folders, which tell series apart
_PIECE = 2**20


@dataclass(frozen=True)
class Upload:
    open: Callable[[], BinaryIO]
    size: int
    name: str = ""

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()


Parts = list[tuple[str, Upload | str]]


def parse_multipart(body: Spool, content_type: str) -> Parts:
    """Each part's content is written back over the body, behind the place that is being read."""
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise HTTPException(400, "Missing boundary in multipart.")
    form = _Form(body)
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": partial(_extend, form.header),
                "on_header_value": partial(_extend, form.value),
                "on_header_end": form.end_header,
                "on_part_data": form.add,
                "on_part_end": form.end_part,
            },
        )
        for start in range(0, body.size, _PIECE):
            parser.write(body.read(start, _PIECE))
    except FormParserError:
        raise HTTPException(400, "Invalid multipart data.") from None
    if form.options:  # or a series would be read without its last slice
        raise HTTPException(400, "The multipart body ends inside a part. Send it again.")
    return form.parts


class _Form:
    def __init__(self, body: Spool) -> None:
        self.parts: Parts = []
        self.header, self.value = bytearray(), bytearray()
        self.options: dict[bytes, bytes] = {}  # of the present part
        self._body, self._start, self._end, self._texts = body, 0, 0, 0

    def end_header(self) -> None:
        if self.header.lower() == b"content-disposition":
            self.options = parse_options_header(bytes(self.value))[1]
        self.header.clear()
        self.value.clear()

    def add(self, data: bytes, start: int, end: int) -> None:
        self._body.write(self._end, memoryview(data)[start:end])
        self._end += end - start

    def end_part(self) -> None:
        if b"name" not in self.options:
            raise HTTPException(400, "A part of the multipart body has no name.")
        start, size = self._start, self._end - self._start
        part: Upload | str
        if (file := self.options.get(b"filename")) is not None:
            part = Upload(
                partial(self._body.stream, start, size), size, _text(file)[-_LONGEST_NAME:]
            )
        elif size > _LONGEST_TEXT or self._texts == MOST_TEXTS:
            raise HTTPException(400, "The form has too many texts, or one of over 1 MiB.")
        else:
            part, self._texts = _text(self._body.read(start, size)), self._texts + 1
        self.parts.append((_text(self.options[b"name"]), part))
        self.options, self._start = {}, self._end
        if len(self.parts) > 2 * MAX_FILES + MOST_TEXTS:  # a study and its earlier one
            raise too_many_files("image")


def _extend(target: bytearray, data: bytes, start: int, end: int) -> None:
    target += data[start:end]


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
