"""Opens any kind of table file. Parquet is read here, and the others by their own modules."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from repsnet.data import limits
from repsnet.data.readers.json_tables import read_json
from repsnet.data.readers.records import Record, RecordTable, read_delimited
from repsnet.data.rows import IngestLog
from repsnet.errors import RepsNetError
from repsnet.storage.files import open_input, read_bytes
from repsnet.text.decoding import WESTERN, decode

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".csv", ".tsv", *_JSON_SUFFIXES)
TABLE_SUFFIXES = (
    *(".parquet", ".xlsx", ".xlsm", *_TEXT_SUFFIXES),
    *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES),
)
_PARQUET_BATCH = 32  # rows may hold whole images
_CHUNK = 2**22


def open_tables(
    uri: str, name: str, known: frozenset[str], log: IngestLog, encoding: str | None = None
) -> list[RecordTable]:
    """The tables in a file. Its first bytes say what it is, since names often do not."""
    with open_input(uri) as stream:
        start = stream.read(8)
    if start.startswith(b"PAR1"):
        return [_read_parquet(uri, name)]
    if start.startswith(b"PK\x03\x04"):
        from repsnet.data.readers.workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(_content(uri, name), name, known, log)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise RepsNetError(f"{name}: an old or password-protected workbook. Save it as .xlsx.")
    if start.startswith((b"\x89PNG", b"\xff\xd8", b"%PDF")):
        raise RepsNetError(f"{name}: not a table. Give a CSV, JSON, Parquet or xlsx file.")
    text = read_text(uri, name, log, encoding)
    if not text or text.isspace():
        raise RepsNetError(f"{name}: the file is empty. Export the table again.")
    if text.startswith("version https://git-lfs"):
        raise RepsNetError(f"{name}: only a Git LFS pointer. Run `git lfs pull` in its folder.")
    named_json = name.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES)
    if named_json or "".join(text[:256].split()).startswith(('{"', "[{")):
        return read_json(text, name, known, log)
    return [read_delimited(text, name, known, log)]


def read_text(uri: str, name: str, log: IngestLog, encoding: str | None = None) -> str:
    """A text file within the size limit, which may be gzipped."""
    decoded = decode(read_unzipped(uri, name), encoding)
    if not decoded or re.search(r"[\x01-\x08]", decoded.text[:4096]):
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise RepsNetError(
            f"{name}: the file is not {expected} text, or is cut short. Save it as UTF-8, or name "
            "its encoding, as in --encoding cp1251."
        )
    if decoded.encoding == WESTERN and not encoding:
        log.note(f"{name} was read as Windows-1252. If accents look wrong, pass --encoding.")
    return decoded.text.rstrip("\0\x1a")  # padding, and DOS's end of file


def read_unzipped(uri: str, name: str) -> bytes:
    data = _content(uri, name)
    return _unzipped(data, name) if data.startswith(b"\x1f\x8b") else data


def _content(uri: str, name: str) -> bytes:
    with open_input(uri) as stream:
        limits.check_bytes(stream.seek(0, io.SEEK_END), name)
    return read_bytes(uri)


def _unzipped(data: bytes, name: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            while stream.read(_CHUNK):  # measured before any of it is kept
                limits.check_bytes(stream.tell(), name)
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise RepsNetError(f"{name}: the file is damaged or cut short. Copy it again.") from error


def _read_parquet(uri: str, name: str) -> RecordTable:
    damaged = RepsNetError(f"{name}: the Parquet file is damaged or cut short. Copy it again.")
    try:
        with open_input(uri) as stream:
            footer = pq.ParquetFile(stream)
            schema = footer.schema_arrow
            limits.check_shape(footer.metadata.num_rows, 0, name)
    except (OSError, pa.ArrowException) as error:
        raise damaged from error
    labels = _class_labels(schema.metadata or {})

    def records() -> Iterator[Record]:
        try:
            with open_input(uri) as stream:
                file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=_CHUNK)
                batches = file.iter_batches(_PARQUET_BATCH, use_threads=False)
                rows = (row for batch in batches for row in batch.to_pylist())
                for number, row in enumerate(rows, start=1):
                    named = {column: names.get(row[column]) for column, names in labels.items()}
                    yield Record(f"{name}, row {number}", row | named)
        except (OSError, pa.ArrowException) as error:
            raise damaged from error

    labels = {column: names for column, names in labels.items() if column in schema.names}
    return RecordTable(name, schema.names, records())


def _class_labels(metadata: Mapping[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Hugging Face stores a ClassLabel as a number, and its names beside the schema."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
