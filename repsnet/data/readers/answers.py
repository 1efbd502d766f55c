"""The question-answer pairs in a row: its answer or conversation, fields and report sections."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from repsnet.data.readers.columns import Columns, question_for, simplified, text_question
from repsnet.data.readers.records import Record, cell_items, cell_text, cell_texts
from repsnet.data.rows import BadRowError, IngestLog, QAPair, counted
from repsnet.data.schema import CAPTION_QUESTION, Kind
from repsnet.text.sections import Sections, is_placeholder, section_name, split_sections

ADDENDUM = "addendum"

_KINDS: dict[str, Kind] = {"closed": "closed", "open": "open"}
_QUOTED_WORDS = 4
_ASKS = {"human": True, "user": True, "gpt": False, "assistant": False}
_IMAGE_TOKEN = re.compile(r"\s*<image>\s*")


class RowText(NamedTuple):
    answers: tuple[QAPair, ...]
    indication: str | None = None  # if its report has that heading
    is_amended: bool = False  # its report has an addendum that is not among the answers


def read_answers(record: Record, columns: Columns, unplaced: list[str]) -> RowText:
    """`unplaced` gains the row's location if some of its report is in no section."""
    answers, indication = [], None
    if "conversation" in columns.roles:
        name = record.text(columns.roles.get("id"))
        answers = read_conversation(record, columns.roles["conversation"], name)
    elif columns.headings:
        text = _under_headings(record, columns, unplaced)
        if text.is_amended:
            return text
        answers, indication = list(text.answers), text.indication
    elif "answer" in columns.roles:
        answers.append(_main_answer(record, columns))
    groups: tuple[tuple[tuple[str, ...], Kind], ...] = (
        (columns.sections, "open"),
        (columns.fields, "closed"),
    )
    for group, kind in groups:
        for column in group:
            if cell := record.text(column):
                answers.append(QAPair(question_for(column), cell, kind, category=column))
    if not answers:
        raise BadRowError("every field and section is blank")
    return RowText(tuple(answers), indication)


def is_amended(sections: Sections) -> bool:
    """A template's "Addendum: None." is no addendum."""
    return not is_placeholder(sections.texts.get(ADDENDUM, ""))


def _under_headings(record: Record, columns: Columns, unplaced: list[str]) -> RowText:
    column = columns.roles["answer"]
    sections = split_sections(record.required(column), columns.headings, columns.heading_names)
    names = list(dict.fromkeys(map(section_name, columns.headings)))
    answers = [
        QAPair(question_for(name), sections.texts[name], "open", category=name)
        for name in names
        if name in sections.texts
    ]
    if is_amended(sections) and ADDENDUM not in names:
        return RowText(tuple(answers), is_amended=True)
    if not answers:
        raise BadRowError(
            f'"{column}" has no text under a heading {" or ".join(names)}; name other headings '
            "as in --heading findings=Befund"
        )
    if sections.unplaced and "findings" in names and "findings" not in sections.texts:
        raise _unclear(column, sections.unplaced[0])
    unplaced += [record.where] if sections.unplaced else []
    return RowText(tuple(answers), sections.context(names))


def _unclear(column: str, label: str) -> BadRowError:
    """The error for text outside known headings. A long label may be patient text: not quoted."""
    label = label if len(label.split()) <= _QUOTED_WORDS else "HEADING"
    location = f'under "{label}"' if label else "without a heading"
    return BadRowError(
        f'"{column}" has text that could be its findings or something else',
        f'"{column}" has text {location}, which could be its findings or something else; pass '
        f'--heading "findings={label}", or the same with indication or other',
    )


def note_unplaced(rows: Sequence[str], log: IngestLog) -> None:
    if rows:
        log.note(
            f"{counted(len(rows), 'report')} with text that is in no section and was not used, "
            f"first at {rows[0]}. --heading SECTION=HEADING places it."
        )


def _main_answer(record: Record, columns: Columns) -> QAPair:
    roles, column = columns.roles, columns.roles["answer"]
    value = record.cells.get(column)
    texts = cell_texts(value if isinstance(value, list) else [value], column)
    if not texts:
        raise BadRowError(f'"{column}" is blank')
    if "alternatives" in roles:
        texts += cell_texts(
            cell_items(record.cells.get(roles["alternatives"])), roles["alternatives"]
        )
    given = record.text(roles.get("kind"))
    if given and simplified(given) not in _KINDS:
        raise BadRowError(f'"{roles["kind"]}" is neither closed nor open')
    kind = _KINDS[simplified(given)] if given else None
    if "question" in roles:
        question = record.required(roles["question"])
    else:
        kind = kind or ("open" if text_question(column) else None)
        generic = simplified(column) in ("answer", "answers", "text")
        question = CAPTION_QUESTION if generic else question_for(column)
    answer_type = record.text(roles.get("answer_type"))
    return QAPair(
        without_image_token(question),
        texts[0],
        kind,
        id=record.text(roles.get("id")),
        alternatives=tuple(text for text in dict.fromkeys(texts) if text != texts[0]),
        answer_type=answer_type and answer_type.lower(),
        category=record.text(roles.get("category")),
    )


def without_image_token(question: str) -> str:
    """A question without LLaVA's `<image>` token."""
    return _IMAGE_TOKEN.sub(" ", question).strip() or CAPTION_QUESTION


def read_conversation(record: Record, column: str, name: str | None) -> list[QAPair]:
    """The pairs of a LLaVA or chat conversation, without earlier turns. `name` is its id."""
    turns = [_turn(item, column) for item in cell_items(record.cells.get(column))]
    turns = [(speaker, text) for speaker, text in turns if speaker != "system"]
    pairs = len(turns) // 2
    if not turns or [_ASKS.get(speaker) for speaker, _ in turns] != [True, False] * pairs:
        raise BadRowError(f'"{column}" is not a human\'s questions, each followed by its answer')
    answers = []
    for number in range(1, pairs + 1):
        (_, question), (_, answer) = turns[2 * number - 2 : 2 * number]
        if not answer:
            raise BadRowError(f'"{column}" has a blank answer')
        key = f"{name}:{number}" if name and pairs > 1 else name
        answers.append(QAPair(without_image_token(question), answer, id=key))
    return answers


def _turn(item: object, column: str) -> tuple[str, str]:
    if not isinstance(item, dict):
        raise BadRowError(f'"{column}" is not a list of turns with "from" and "value"')
    content = item.get("value", item.get("content"))
    if isinstance(content, list):  # parts, of which some stand for the images
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = " ".join(text for part in parts if (text := cell_text(part, column)))
    return str(item.get("from", item.get("role"))).lower(), cell_text(content, column) or ""
