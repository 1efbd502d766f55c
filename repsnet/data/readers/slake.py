"""SLAKE (Liu et al. 2021): a JSON file for each split, and imgs/xmlabN/source.jpg."""

import posixpath
from collections.abc import Iterator
from functools import partial

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.records import Record
from repsnet.data.readers.source import Source
from repsnet.data.rows import IngestLog, QAPair, SourceRow

_FILES = r"(train|validate|validation|test)\.json"


def is_slake(source: Source) -> bool:
    names = common.named(source, _FILES)
    return common.any_opens(source, names, lambda s: '"q_lang"' in s and '"img_name"' in s)


def read_slake(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    common.refuse_columns(options, "SLAKE")
    names = common.named(source, _FILES)
    if not names:
        raise common.missing(source, "train.json, validate.json or test.json", "SLAKE")
    if not options.where:
        log.note('Questions in every language were read. For English: --where "q_lang=en".')
    for name in names:
        if posixpath.dirname(name) == posixpath.dirname(names[0]):
            columns = ("img_name", "question", "answer")
            records = common.records(source, name, columns, options, log)
            yield from common.rows_of(records, partial(_row, source, name), options, log)


def _row(source: Source, file: str, record: Record) -> SourceRow | str:
    path, answer = record.required("img_name").replace("\\", "/"), record.text("answer")
    if answer is None:
        return "no answer"
    pair = QAPair(
        record.required("question"),
        answer,
        "closed",  # as in VQA-RAD, the source's "open" answers are a few words
        id=record.text("qid"),
        answer_type=(record.text("answer_type") or "").lower() or None,
        category=(record.text("content_type") or "").lower() or None,
    )
    study = posixpath.dirname(path) or path
    row = SourceRow(record.where, study, (), (pair,), common.split_of(file))
    image = source.find_image(f"imgs/{path}", file) or source.find_image(path, file)
    return common.with_images(row, [(f"imgs/{path}", image)])
