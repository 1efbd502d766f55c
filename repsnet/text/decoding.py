"""Character-set detection for text files."""

from typing import NamedTuple

from charset_normalizer import CharsetMatch, from_bytes

WESTERN = "cp1252"  # Excel's plain "CSV" in Western locales

_MARKED = ("utf_8", "utf_16", "utf_32")  # by their bytes, or by a byte-order mark
_UNMARKED = ("utf_16_le", "utf_16_be")  # almost any bytes are valid in these
# Never read unasked. They are offered so that text which fits one of them better is refused.
_OTHER_CODE_PAGES = ("cp1250", "cp1251", "cp1254", "mac_roman")
_SAMPLES = 20  # with the library's five, chance ranks another code page first for some files
# Limits on the library's measure of mess, which sound text full of symbols can take past the first.
_GARBLED, _BINARY = 0.2, 2.0


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(data: bytes, encoding: str | None = None) -> Decoded | None:
    """Decode as UTF-8, UTF-16, UTF-32, or else `encoding` or Windows-1252; None if none fits."""
    choices = (
        [*_MARKED, encoding] if encoding else [*_MARKED, WESTERN, *_OTHER_CODE_PAGES, *_UNMARKED]
    )
    matches = from_bytes(
        data, steps=_SAMPLES, cp_isolation=choices, threshold=_BINARY, preemptive_behaviour=False
    )
    match = min(matches, key=_rank, default=None)
    if match is None:
        return None
    if encoding or match.encoding not in (WESTERN, *_OTHER_CODE_PAGES):
        return Decoded(str(match), match.encoding)
    return Decoded(str(match), WESTERN) if _is_western(match) and match.chaos <= _GARBLED else None


def _rank(match: CharsetMatch) -> tuple[bool, bool, float, bool]:
    unmarked = match.encoding in _UNMARKED
    return match.encoding != "utf_8", unmarked, match.chaos, not _is_western(match)


def _is_western(match: CharsetMatch) -> bool:
    """Whether Windows-1252 gives this text. Code pages that agree on it share a match."""
    return WESTERN in match.could_be_from_charset
