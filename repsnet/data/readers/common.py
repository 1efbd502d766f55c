"""What the readers of public collections share."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from repsnet.data.options import IngestOptions
from repsnet.data.readers.columns import find_column, simplified
from repsnet.data.readers.files import open_tables, read_text
from repsnet.data.readers.folder import split_named
from repsnet.data.readers.records import Record, RecordTable, cell_text
from repsnet.data.readers.source import IMAGE_SUFFIXES, Source, missing_image
from repsnet.data.rows import BadRowError, IngestLog, SourceImage, SourceRow
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.storage.files import open_input

_IMAGE_SUFFIX = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})+$", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_LOOKED_AT = 50  # files, when a layout is detected: a folder may have one beside each image


def around(source: Source) -> Source:
    """The source's folder: a collection's file is read with the images beside it."""
    return Source(source.folder) if source.is_file else source


def named(source: Source, pattern: str) -> list[str]:
    """The files whose own name matches in any case, those nearest the top first."""
    matches = re.compile(pattern, re.IGNORECASE).fullmatch
    names = [name for name in source.names if matches(name.rpartition("/")[2])]
    return sorted(names, key=lambda name: name.count("/"))


def start_of(source: Source, name: str) -> bytes:
    with open_input(source.file(name)) as stream:
        return stream.read(2**15)


def opening(source: Source, name: str) -> str:
    """How a text file starts, in whatever encoding: good for recognising, not for reading."""
    return start_of(source, name).replace(b"\0", b"").decode("ascii", "ignore").lstrip()


def any_opens(source: Source, names: Sequence[str], test: Callable[[str], object]) -> bool:
    return any(test(opening(source, name)) for name in names[:_LOOKED_AT])


def recognised(
    source: Source, pattern: str, test: Callable[[str], object], log: IngestLog
) -> list[str]:
    """The files that have such a name and such a start. Those with only the name are noted."""
    fits = {name: test(opening(source, name)) for name in named(source, pattern)}
    if others := [name for name in fits if not fits[name]]:
        log.note(f"Not read, since they do not start as expected: {', '.join(others[:10])}.")
    return [name for name in fits if fits[name]]


def refuse_columns(options: IngestOptions, collection: str, *, sections: bool = False) -> None:
    if options.columns or options.fields or (options.sections and not sections):
        remedy = "Choose its text with --section" if sections else "Pass --format table for others"
        raise RepsNetError(f"{collection}'s columns are fixed. {remedy}.")


def missing(source: Source, what: str, collection: str) -> RepsNetError:
    return RepsNetError(f"{source.uri}: no {what}. Give the folder that holds {collection}.")


def split_of(name: str) -> Split | None:
    """The split in a name such as "CaptionPredictionTraining2018-Captions.csv"."""
    return split_named(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def tables(
    source: Source, name: str, known: frozenset[str], options: IngestOptions, log: IngestLog
) -> list[RecordTable]:
    return open_tables(source.file(name), name, known, log, options.encoding)


def records(
    source: Source, name: str, columns: Sequence[str], options: IngestOptions, log: IngestLog
) -> Iterator[Record]:
    """A table's rows, which have `columns` under these names however its header spells them."""
    known = frozenset(map(simplified, columns))
    for table in tables(source, name, known, options, log):
        if table.header:
            actual = {column: find_column(table.header, column, name) for column in columns}
        for record in table.records:
            cells = {column: record.cells.get(spelt) for column, spelt in actual.items()}
            yield Record(record.where, {**record.cells, **cells})


def lines(
    source: Source, name: str, options: IngestOptions, log: IngestLog
) -> list[tuple[str, str]]:
    """Where each line is, and its text. Captions hold characters at which `splitlines` breaks."""
    text = read_text(source.file(name), name, log, options.encoding)
    numbered = enumerate(re.split(r"\r\n?|\n", text), start=1)
    return [(f"{name}, line {number}", line) for number, line in numbered if line.strip(" \t|")]


def unquoted(cell: str) -> str:
    """A cell without the quotes that a spreadsheet adds when it saves the file again."""
    quoted = _QUOTED.fullmatch(cell.strip())
    return cell_text(quoted[1].replace('""', '"') if quoted else cell, "text") or ""


def rows_of(
    source_records: Iterable[Record],
    make: Callable[[Record], SourceRow | str],
    options: IngestOptions,
    log: IngestLog,
) -> Iterator[SourceRow]:
    """The records' rows, with all others logged. `make` gives a row, or a reason for none."""
    for record in source_records:
        try:
            row = make(record)
            if isinstance(row, str):
                log.leave_out(record.where, row)
                continue
            kept = record.facts(options.keep)
            if unknown := [column for column in options.keep if column not in kept]:
                find_column(list(record.cells), unknown[0], record.where)  # says what there is
            metadata = {**{key: text for key, text in kept.items() if text}, **row.metadata}
            facts = record.facts(options.cohort_columns)
        except BadRowError as error:
            log.fault(record.where, error)
        else:
            yield replace(row, metadata=metadata, facts=facts)


def image_id(name: str) -> str:
    """A file's name without its folder and extension. Figures' names hold dots of their own."""
    return _IMAGE_SUFFIX.sub("", name.replace("\\", "/").rpartition("/")[2])


class CollectionImages:
    """Finds a collection's images by name: its copies differ in folders and in image format."""

    def __init__(self, source: Source, key: Callable[[str], str] = image_id) -> None:
        self._source, self._key = source, key
        self.by_id: dict[str, list[str]] = defaultdict(list)
        for name in source.names:
            if _IMAGE_SUFFIX.search(name):
                self.by_id[key(name)].append(name)

    def find(self, name: str, near: str = "", view: str | None = None) -> SourceImage | None:
        """Of several, the one closest to the file `near`, then the one of this very name."""
        matches = self.by_id.get(self._key(name))
        if not matches:
            return None
        best = max(
            matches,
            key=lambda match: (len(posixpath.commonpath([match, near])), match.endswith(name)),
        )
        return SourceImage(name, self._source.file(best), view)

    def given_to(self, row: SourceRow, name: str, near: str = "") -> SourceRow:
        return with_images(row, [(name, self.find(name, near))])


def with_images(row: SourceRow, found: Sequence[tuple[str, SourceImage | None]]) -> SourceRow:
    """The row with its images. A missing one is a fault only if the cohort has the row."""
    return replace(
        row,
        images=tuple(image for _, image in found if image),
        faults=tuple(missing_image(name) for name, image in found if image is None),
    )
