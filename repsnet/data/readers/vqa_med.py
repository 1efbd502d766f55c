"""ImageCLEF's VQA-Med of 2019 to 2021: lines of image id, question and answer, between bars."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.columns import simplified
from repsnet.data.readers.common import CollectionImages, image_id, unquoted
from repsnet.data.readers.records import Record
from repsnet.data.readers.source import Source
from repsnet.data.rows import BadRowError, IngestLog, QAPair, SourceRow

# The second task, VQG, asks for questions; its files look like the first's.
_FILES = (
    r"(?!.*(vqg|generation|caption|readme|imageids))(.*(qa|question|answer).*|c\d_.*)\.(txt|csv)"
)
_FIRST_LINE = re.compile(r'"?synpic\d+(\.\w+)?"? *\|')
_BY_CATEGORY = re.compile(r"(?:.*/)?C\d_([a-z]+)_[^/]*", re.IGNORECASE)
_COLUMNS = {
    2: ("image", "question"),
    3: ("image", "question", "answer"),
    4: ("image", "category", "question", "answer"),
}

_Lines = list[tuple[str, list[str]]]  # where, and the cells


def is_vqa_med(source: Source) -> bool:
    return common.any_opens(source, common.named(source, _FILES), _FIRST_LINE.match)


def read_vqa_med(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    common.refuse_columns(options, "VQA-Med")
    folder = common.around(source)
    unread = IngestLog() if source.is_file else log  # a file's neighbours were not asked for
    names = common.recognised(folder, _FILES, _FIRST_LINE.match, unread)
    files: dict[str, _Lines] = {}
    for name in dict.fromkeys([*names, *(source.names if source.is_file else ())]):
        lines = common.lines(folder, name, options, log)
        files[name] = [(where, line.split("|")) for where, line in lines]
    if not any(files.values()):
        raise common.missing(source, "file of question-answer pairs", "VQA-Med")
    categories = {
        (cells[0], cells[1]): found[1].lower()
        for name, lines in files.items()
        if (found := _BY_CATEGORY.fullmatch(name))
        for _, cells in lines
        if cells[1:]
    }
    images = CollectionImages(folder)
    for name in _to_read(files, source, log):
        records = _records(name, files, categories, log)
        yield from common.rows_of(records, partial(_row, images, name), options, log)


def _to_read(files: Mapping[str, _Lines], source: Source, log: IngestLog) -> Iterator[str]:
    """The files to read. 2019's folders repeat their questions, by category and unanswered."""
    if source.is_file and not _holds_answers(source.names[0]):
        yield source.names[0]
        return
    names = [name for name in files if not _holds_answers(name)]
    if source.is_file:
        names = [name for name in names if _answers_for(name, files) == source.names[0]]
    seen: set[tuple[str, str]] = set()
    for name in sorted(names, key=lambda n: (-_width(files[n]), bool(_BY_CATEGORY.fullmatch(n)))):
        i = 2 if _width(files[name]) == 4 else 1
        asked = {(cells[0], cells[i].strip()) for _, cells in files[name] if cells[i:]}
        if asked <= seen and (_width(files[name]) == 2 or _BY_CATEGORY.fullmatch(name)):
            log.note(f"{posixpath.basename(name)} repeats another file's questions.")
        else:
            seen |= asked
            yield name


def _width(lines: _Lines) -> int:
    widths = Counter(len(cells) for _, cells in lines if len(cells) in _COLUMNS)
    return max(widths, key=widths.__getitem__, default=3)


def _holds_answers(name: str) -> bool:
    return "referenceanswers" in simplified(posixpath.basename(name))


def _answers_for(name: str, files: Mapping[str, _Lines]) -> str | None:
    """The file with a test set's answers, which since 2020 lies beside its questions."""
    if _width(files[name]) != 2:
        return None
    asked = {cells[0] for _, cells in files[name]}
    for other, lines in files.items():
        beside = posixpath.dirname(other) == posixpath.dirname(name)
        if beside and _holds_answers(other) and any(cells[0] in asked for _, cells in lines):
            return other
    return None


def _records(
    name: str,
    files: Mapping[str, _Lines],
    categories: Mapping[tuple[str, str], str],
    log: IngestLog,
) -> Iterator[Record]:
    columns, partner = _COLUMNS[_width(files[name])], _answers_for(name, files)
    answers = {cells[0]: cells[1:] for _, cells in files[partner]} if partner else {}
    asked = Counter(cells[0] for _, cells in files[name])
    for where, cells in files[name]:
        if len(cells) != len(columns):
            log.fault(where, BadRowError(f"the line is not {'|'.join(columns)}"))
        elif partner and asked[cells[0]] > 1:
            log.fault(where, BadRowError("answers go by image, and it has several questions"))
        elif len(cells) == 2 and cells[0] not in answers:
            log.leave_out(where, "no reference answer")
        else:
            given = answers[cells[0]] if partner else cells[-1:]
            known = {"category": categories.get((cells[0], cells[1]))}
            named = dict(zip(columns, map(unquoted, cells), strict=True))
            accepted = _accepted(list(map(unquoted, given)), marked=len(cells) == 4)
            yield Record(where, {**known, **named, "answer": "|".join(accepted)})


def _accepted(answers: Sequence[str], marked: bool) -> list[str]:
    """The accepted answers. In 2019's test file, # separates them and brackets are optional."""
    if marked:
        answers = answers[0].split("#")
        answers += [" ".join(re.sub(r"\([^()]*\)", " ", answer).split()) for answer in answers]
    return list(dict.fromkeys(filter(None, map(str.strip, answers))))


def _row(images: CollectionImages, file: str, record: Record) -> SourceRow:
    image, question = record.required("image"), record.required("question")
    answer, *others = record.required("answer").split("|")
    pair = QAPair(
        question, answer, "closed", alternatives=tuple(others), category=record.text("category")
    )
    row = SourceRow(record.where, image_id(image), (), (pair,), common.split_of(file))
    return images.given_to(row, image, file)
