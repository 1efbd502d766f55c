"""The caption files of ImageCLEF and ROCO: a figure's id and its caption."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import partial

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.columns import header_names, simplified
from repsnet.data.readers.common import CollectionImages, image_id, unquoted
from repsnet.data.readers.records import HEADER_WITHIN, Record
from repsnet.data.readers.source import Source
from repsnet.data.rows import BadRowError, IngestLog, QAPair, SourceRow
from repsnet.data.schema import CAPTION_QUESTION

# ImageCLEF's concept files have "Caption" in their names too.
_FILES = r"(?!.*(concept|readme))(?=.*caption).*\.(txt|csv|tsv)"
_PUBLISHERS_ID = re.compile(r"\b(ImageCLEF\w+_|ROCO\w*_|synpic)\d")
_LINE = re.compile(r'"?[\w.-]*\d[\w.-]*"?(?:\t([^\t]+)\t*|\|([^|]+))')  # an id has a digit
_LINK = re.compile(r"([^\t]+)\t.*/(PMC\d+)\.tar\.gz.*\t([^\t]+)")


def is_imageclef(source: Source) -> bool:
    return common.any_opens(source, common.named(source, _FILES), _has_captions)


def is_roco(source: Source) -> bool:
    def has_its_ids(start: str) -> bool:
        return _has_captions(start) and bool(re.search(r'^"?ROCO(v2)?_', start, re.MULTILINE))

    return common.any_opens(source, common.named(source, _FILES), has_its_ids)


def _has_captions(start: str) -> bool:
    first = _LINE.fullmatch(re.split(r"[\r\n]", start)[0][:1000])
    headerless = first and simplified(first[1] or first[2]) not in header_names(IngestOptions())
    return bool(headerless) or _has_header(start)


def _has_header(start: str) -> bool:
    """Whether it has a caption file's header. With further columns, the ids must fit too."""
    for line in start.splitlines()[:HEADER_WITHIN]:
        names = set(map(simplified, re.split(r"[,;|\t]", line))) - {""}
        if {"id", "caption"} <= names:
            others_known = names & header_names(IngestOptions()) - {"id", "caption"}
            return len(names) == 2 or (not others_known and bool(_PUBLISHERS_ID.search(start)))
    return False


def read_captions(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    common.refuse_columns(options, "A caption file")
    folder = common.around(source)
    images = CollectionImages(folder)
    for name in _caption_files(source, log):
        if _has_header(common.opening(source, name)):
            records = common.records(source, name, ("id", "caption"), options, log)
        else:
            records = _headerless(source, name, options, log)
        make = partial(_row, images, name, _downloaded(folder, name, options, log))
        yield from common.rows_of(records, make, options, log)


def _caption_files(source: Source, log: IngestLog) -> list[str]:
    if source.is_file:
        return source.names
    names = common.recognised(source, _FILES, _has_captions, log)
    if not names:
        raise common.missing(source, "caption file", "ImageCLEF's or ROCO's captions")
    radiology = [name for name in names if "non-radiology/" not in name]
    if radiology and radiology != names:
        log.note("The non-radiology folders were not read. To read one, name it as a source.")
    return radiology or names


def _headerless(
    source: Source, name: str, options: IngestOptions, log: IngestLog
) -> Iterator[Record]:
    for where, line in common.lines(source, name, options, log):
        if match := re.fullmatch(r"([^|\t]+)[|\t](.*)", line, re.DOTALL):
            yield Record(where, {"id": unquoted(match[1]), "caption": unquoted(match[2])})
        else:
            log.fault(where, BadRowError("the line is not an id, a tab and a caption"))


def _downloaded(
    folder: Source, name: str, options: IngestOptions, log: IngestLog
) -> Mapping[str, str]:
    """File names by figure id, from dlinks.txt, as ROCO's download script names them."""
    links = posixpath.join(posixpath.dirname(name), "dlinks.txt")
    if links not in folder.names:
        return {}
    matches = (_LINK.fullmatch(line) for _, line in common.lines(folder, links, options, log))
    return {link[1]: f"{link[2]}_{link[3].strip()}" for link in matches if link}


def _row(
    images: CollectionImages, file: str, downloaded: Mapping[str, str], record: Record
) -> SourceRow:
    figure = image_id(record.required("id"))
    pair = QAPair(CAPTION_QUESTION, record.required("caption"), "open", figure)
    row = SourceRow(record.where, figure, (), (pair,), common.split_of(file))
    name = figure if images.find(figure) else downloaded.get(figure, figure)
    return images.given_to(row, name, file)
