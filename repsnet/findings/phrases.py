"""Matching of a vocabulary's phrases, plain or /pattern/, in text of any case and layout."""

import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

import regex

from repsnet.errors import RepsNetError
from repsnet.text.sentences import Span
from repsnet.text.words import UNSPACED

TIMEOUT_S = 5.0  # for one list of phrases on one sentence, which takes microseconds
SLOT = regex.compile(r"\{([^{}]*)\}")  # in wording: {finding}, {side}

_SPACED = rf"[^\W_{UNSPACED}]"
_EDGE = rf"(?!(?<={_SPACED}){_SPACED})"  # anywhere but inside a word of a script with spaces
_GAP = regex.compile(
    rf"(?P<none>(?<=[{UNSPACED}])\s+|\s+(?=[{UNSPACED}]))"
    r"|\s*--+\s*|(?<=\w)[-\u2010\u2011]\s*(?=\w)|\s+"
)
_PIECE = regex.compile(rf"{_GAP.pattern}|(?P<letter>\X)")
_ASCII_GAP = regex.compile(r"\s*--+\s*|\b-\s*\b|\s\s+|[^\S ]")
_PATTERN_PART = regex.compile(
    r"(?P<kept>\\[pPN]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\])|\{(?P<term>[^\W\d]\w*)\}|\((?!\?)|."
)
_HUGE_REPEAT = regex.compile(r"\{\d{4}")


def fold(text: str) -> str:
    """Text as phrases see it: lower case, with one space for any white space or hyphen."""
    if text.isascii():
        return _ASCII_GAP.sub(" ", text).lower()
    return "".join(map(_folded, _PIECE.finditer(text)))


def unfold(text: str, spans: Iterable[Span]) -> list[Span]:
    """Spans of `fold(text)`, as spans of `text`."""
    if text.isascii() and len(fold(text)) == len(text):
        return list(spans)
    origins = [piece.span() for piece in _PIECE.finditer(text) for _ in _folded(piece)]
    return [(origins[start][0], origins[end - 1][1]) for start, end in spans]


def _folded(piece: regex.Match[str]) -> str:
    if piece["letter"]:
        return _folded_letter(piece[0])
    return "" if piece["none"] else " "


@lru_cache(maxsize=16384)
def _folded_letter(letter: str) -> str:
    # By way of upper case, and without the dot of "İ", so that Turkish keeps its i's together.
    return unicodedata.normalize("NFKC", letter).upper().casefold().replace("i\u0307", "i")


def is_pattern(phrase: str) -> bool:
    return len(phrase) > 2 and phrase[0] == phrase[-1] == "/"


def plain(phrases: Iterable[str]) -> list[str]:
    return [phrase for phrase in phrases if not is_pattern(phrase)]


def expression(phrase: str, terms: Mapping[str, str]) -> str:
    """The regular expression for a phrase. `terms` are the expressions that {name} stands for."""
    if not is_pattern(phrase):
        return regex.escape(fold(phrase), literal_spaces=True)

    def translated(part: regex.Match[str]) -> str:
        if name := part["term"]:
            if name not in terms:
                raise ValueError(f'{{{name}}} is not defined. Define it earlier, under "terms"')
            return terms[name]
        if part["kept"]:
            return part[0] if "\\" in part[0] else _folded_letter(part[0])
        if part[0] == "(":
            return "(" if phrase[part.end() + 1] == "?" else "(?:"  # captures only cost time
        return _folded_letter(part[0]) if part[0].isalpha() else part[0]

    return f"(?:{_PATTERN_PART.sub(translated, phrase[1:-1])})"


def union(phrases: Iterable[str], terms: Mapping[str, str]) -> str:
    """An expression for any of the phrases: patterns first, then the longest plain phrase."""
    ordered = sorted(phrases, key=lambda phrase: (1, -len(phrase)) if plain([phrase]) else (0, 0))
    return f"(?:{'|'.join(expression(phrase, terms) for phrase in ordered) or '(?!)'})"


def expand_terms(terms: Mapping[str, list[str]]) -> dict[str, str]:
    expanded: dict[str, str] = {}
    for name, phrases in terms.items():
        expanded[name] = union(phrases, expanded)
    return expanded


@lru_cache(maxsize=4096)
def check_expression(source: str, *, may_be_empty: bool) -> None:
    """Raise ValueError, with a remedy, unless the expression is fit to be matched."""
    if len(source) > 50_000 or _HUGE_REPEAT.search(source):
        raise ValueError("the pattern is too large. Shorten it, and repeat less than 1000 times")
    try:
        compiled = regex.compile(source, cache_pattern=False)
    except (regex.error, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise ValueError(
            f"not a valid pattern ({cause}). Correct it, or drop the slashes to match it as written"
        ) from None
    if not may_be_empty and compiled.fullmatch(""):
        raise ValueError("the pattern matches empty text. Make some part of it required")


class Matcher:
    """A list of phrases, to be found as whole words in folded text."""

    def __init__(self, phrases: Iterable[str], terms: Mapping[str, str], where: str) -> None:
        self._phrases, self._terms, self._where = list(phrases), terms, where
        self._compiled: regex.Pattern[str] | None = None

    def spans(self, folded: str) -> list[Span]:
        if not self._phrases:
            return []
        if self._compiled is None:
            self._compiled = regex.compile(f"{_EDGE}{union(self._phrases, self._terms)}{_EDGE}")
        try:
            # Keeps the GIL: winning it back from a busy thread takes longer than a match.
            found = self._compiled.finditer(folded, timeout=TIMEOUT_S, concurrent=False)
            return [match.span() for match in found if match[0]]
        except TimeoutError:
            raise RepsNetError(
                f"{self._where}: a pattern takes too long to match. Remove repeats inside "
                "repeats, such as (a+)+, or use plain phrases."
            ) from None
