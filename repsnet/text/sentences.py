"""Sentence splitting for any script. Neither the case nor a lone line break matters."""

from collections.abc import Iterable
from importlib import resources

import regex

from repsnet.text.words import UNSPACED

Span = tuple[int, int]

_ABBREVIATIONS = (resources.files("repsnet.text") / "abbreviations.txt").read_text("utf-8").split()
_END = regex.compile(r"""\p{Sentence_Terminal}+[\p{Pe}\p{Pf}"']*|\n[^\S\n]*\n""")
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"
_NOT_AN_END = regex.compile(
    rf"""
      (?<![\p{{L}})]) [.\uff0e] \d                        # 1.5, .5
    | (?<=\b(?:{"|".join(_ABBREVIATIONS)})) \.
    | (?<=\b{_LETTER}) \. \s* {_LETTER} \.                # both periods of "e.g."
    | (?<=\b{_LETTER} \. \s* {_LETTER}) \.
    | (?<=\(\s*) [?!]                                     # (?)
    | \? \s* \p{{L}}{{2,4}} \s* (?:\.|$)                  # a question with its one-word answer
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_LIST_NUMBER = regex.compile(r"\s*\d{1,2}\s*\.")
_WORD = regex.compile(r"\w")
_JOINS_UNSPACED = regex.compile(rf"[{UNSPACED}\u3000-\u303f\uff00-\uff65]")


def sentence_spans(text: str) -> list[Span]:
    """Where each sentence starts and ends, without the space around it."""
    ends = [0]
    for end in _END.finditer(text):
        if not (
            _NOT_AN_END.match(text, end.start())
            or _LIST_NUMBER.fullmatch(text, ends[-1], end.end())
        ):
            ends.append(end.end())
    spans: list[Span] = []
    for start, stop in zip(ends, [*ends[1:], len(text)], strict=True):
        piece = text[start:stop]
        if stripped := piece.strip():
            start += len(piece) - len(piece.lstrip())
            stop = start + len(stripped)
            if spans and not _WORD.search(stripped):  # stray punctuation is no sentence
                start = spans.pop()[0]
            spans.append((start, stop))
    return spans


def split_sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def join_sentences(sentences: Iterable[str]) -> str:
    """Join sentences with a space, or with none after a full stop such as "。"."""
    parts: list[str] = []
    for sentence in filter(None, map(str.strip, sentences)):
        if parts and not (_JOINS_UNSPACED.match(parts[-1][-1]) and not parts[-1][-1].isalnum()):
            parts.append(" ")
        parts.append(sentence)
    return "".join(parts)
