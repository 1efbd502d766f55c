"""Splits a whole report into sections, so that no finding ends up in the model's context."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from repsnet.text.headings import BRIEF, OTHER, Heading, find_headings, section_name

__all__ = ["SECTIONS", "Sections", "is_placeholder", "section_name", "split_sections"]

SECTIONS = ("findings", "impression", "indication", OTHER)  # what a user's heading can stand for

_UNPLACED = "?"
_LABEL_WORDS = 3  # more than these before a colon are a sentence, unless they are in capitals
_ADMINISTRATIVE = re.compile(
    r"\b(patient|name|mrn|id|dob|birth|age|sex|gender|date|time|accession|referring|referred|"
    r"ordering|ordered|requested|physician|doctor|radiologist|ward|status|dose|dlp|contrast)\b",
    re.IGNORECASE,
)
_NEXT_PARAGRAPH = re.compile(r"\S[ \t\r]*+\n[ \t\r]*+\n\s*+(?=\S)")
_NEXT_LINE = re.compile(r"[.!?\u3002][ \t\r]*+\n\s*+(?=\S)")
_SENTENCE = re.compile(r"[^\W\d][.!?](?!\S)|\u3002")
_PLACEHOLDER = re.compile(
    r"[\s.,;:_*#<>()\[\]\"'?\u2013\u2014-]*+(?:(?:none|nan|null|nil|n/?a|n\.a|x{3,}|tbd|missing|"
    r"not (?:available|applicable|provided|given)|none (?:available|provided|given))[\W_]*+)?",
    re.IGNORECASE,
)


@dataclass
class Sections:
    """A report's text by section, and the labels of the text that fits none."""

    texts: dict[str, str] = field(default_factory=dict)  # by name; "" precedes the first heading
    # The labels of text that is in no section, though it may be findings; "" stands for no label.
    unplaced: list[str] = field(default_factory=list)

    def context(self, answers: Sequence[str]) -> str | None:
        """The indication, which the model is given, unless it is among the sections to write."""
        text = self.texts.get("indication", "")
        return None if "indication" in answers or is_placeholder(text) else text


def is_placeholder(text: str) -> bool:
    """Whether the text is a placeholder for no text: "None.", "nan", "N/A", "--"."""
    return bool(_PLACEHOLDER.fullmatch(text))


def split_sections(
    text: str, wanted: Sequence[str] = (), own: Mapping[str, str] | None = None
) -> Sections:
    """A report's text by section.

    `wanted` names further sections by their headings. `own` gives the section of further
    headings, and under "" that of text which has none.
    """
    own = {name: section_name(name) for name in wanted} | dict(own or {})
    return _Splitter(text, find_headings(text, own), own.get("")).split()


class _Splitter:
    """Walks through the headings, and cuts the text wherever one section gives way to another."""

    def __init__(self, text: str, headings: Sequence[Heading], default_section: str | None) -> None:
        self._text, self._headings, self._default_section = text, headings, default_section
        self._pieces: dict[str, list[str]] = {}
        self._unplaced: list[str] = []
        self._name, self._start, self._label = "", 0, ""
        starts = {name: [h.start for h in headings if h.name == name] for name in SECTIONS}
        self._findings_at = max(starts["findings"], default=-1)
        self._impression_at = min(starts["impression"], default=len(text))
        asked = [start for start in starts["indication"] if start < self._impression_at]
        # Findings without their heading stand after the indication.
        self._unheaded_from = max([self._findings_at, *asked])

    def split(self) -> Sections:
        seen = 0
        for heading, following in zip(self._headings, [*self._headings[1:], None], strict=False):
            self._end_brief_section(seen, heading.start, heading.name == "impression")
            if heading.name:
                self._cut(heading.start, heading.name, heading.end)
            elif self._name in (*BRIEF, _UNPLACED):
                self._handle_label(heading, is_alone=not following or bool(following.name))
            seen = heading.end
        self._end_brief_section(seen, len(self._text), True)
        self._cut(len(self._text), "", len(self._text))
        texts = {name: "\n".join(pieces) for name, pieces in self._pieces.items()}
        return Sections(texts, self._unplaced)

    def _cut(self, end: int, name: str, start: int, label: str = "") -> None:
        if piece := self._text[self._start : end].strip():
            if self._name != _UNPLACED:
                self._pieces.setdefault(self._name, []).append(piece)
            elif not is_placeholder(piece):
                self._unplaced.append(self._label)
        self._name, self._start, self._label = name, start, label

    def _handle_label(self, label: Heading, *, is_alone: bool) -> None:
        """End a brief section, if need be, at a label that names no section."""
        may_be_findings = label.start > self._unheaded_from
        if label.names_exam_or_anatomy and may_be_findings:
            is_dropped = label.is_title and is_alone and "findings" not in self._pieces
            self._cut(label.start, "findings", label.end if is_dropped else label.start)
        elif not self._continues_section(label):
            is_other = _ADMINISTRATIVE.search(label.words) or (label.is_title and not self._name)
            self._cut(label.start, OTHER if is_other else _UNPLACED, label.end, label.words)

    def _continues_section(self, label: Heading) -> bool:
        """Whether a label is part of the current section, as in "Cough. Rule out: pneumonia."."""
        if not self._name or label.is_title:
            return False
        findings_follow = label.start < self._findings_at
        if findings_follow and not self._text[self._start : label.start].strip():
            return True
        if label.words.isupper():
            return False
        return len(label.words.split()) > _LABEL_WORDS or (findings_follow and not label.opens_line)

    def _end_brief_section(self, start: int, end: int, is_last: bool) -> None:
        """Cut a brief section short where findings without a heading may follow it."""
        if self._name not in BRIEF or end <= self._unheaded_from:
            return
        if not self._name:
            if self._headings and (
                self._default_section or _SENTENCE.search(self._text, start, end)
            ):
                self._cut(self._start, self._default_section or _UNPLACED, self._start)
            return
        found, is_findings = _NEXT_PARAGRAPH.search(self._text, start, end), True
        if not found and is_last and "findings" not in self._pieces:
            found, is_findings = _NEXT_LINE.search(self._text, start, end), self._findings_at >= 0
        if found:
            name = "findings" if is_findings and end <= self._impression_at else _UNPLACED
            self._cut(found.end(), self._default_section or name, found.end())
