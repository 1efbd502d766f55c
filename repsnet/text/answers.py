"""Normalisation of short answers and questions, and exact-match scoring."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
# After these, "a" is a name ("type A dissection") and not an article.
_TAKES_A_LETTER = frozenset(
    {"type", "grade", "class", "stage", "group", "zone", "category", "hepatitis", "vitamin"}
    | {"stanford", "weber", "pugh", "influenza", "figure", "panel", "option"}
)
# Many scripts write vowels as marks, which are not letters to `re`.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_TOKEN = re.compile(
    rf"""
      (?: (?:(?<!\w)[+-])? \d+ (?:[.,:/-]\d+)*   # -5, 1.5, 10-20, 1/2
        | [^\W\d_] (?:[^\W_]|[{_MARKS}])* (?:\.\d+)?   # a word, t2, c50.9
      ) (?: \++ | -+(?![\w-]) )?                 # a trailing sign: 2+, rh-
    | \++ | -+(?![\w-]) | [<>=≤≥≠%±↑↓]
    """,
    re.VERBOSE,
)
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "'": "", "\u2019": ""})
_SEPARATING_DASH = re.compile(r"(?<=\w)\s+-+\s+(?=\w)")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])")
_BARE_DECIMAL = re.compile(r"(?<![\w.])\.(?=\d)")
_ALTERNATIVE = re.compile(r"#(?!\s*\d)")  # "rib #4" is one answer
_OPTIONAL = re.compile(r"\([^()]*\)")


def _tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN)
    text = _SEPARATING_DASH.sub(" ", text)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    # Text made of nothing but punctuation, such as "?", stays itself.
    return _TOKEN.findall(_BARE_DECIMAL.sub("0.", text)) or text.split()


def normalise_question(text: str) -> str:
    """A question's canonical form, which ignores case, punctuation and spacing."""
    return " ".join(_tokens(text))


@lru_cache(maxsize=4096)
def normalise_answer(text: str) -> str:
    """An answer's canonical form: as a question's, without articles, and with digits for numbers.

    Whatever changes the meaning stays: decimal points, signs, comparisons, "a" as a name.
    """
    tokens = [_DIGITS.get(token, token) for token in _tokens(text)]
    words = [token for token in tokens if token not in ("the", "an")] or tokens
    return " ".join(word for i, word in enumerate(words) if not _is_article(words, i))


def _is_article(words: list[str], i: int) -> bool:
    if words[i] != "a" or i + 1 == len(words) or (i and words[i - 1] in _TAKES_A_LETTER):
        return False
    following = words[i + 1]
    return following[0].isalnum() and following not in ("and", "or", "b", "p")


def accepted_forms(answer: str, alternatives: Iterable[str] = ()) -> frozenset[str]:
    """Every normalised form that is right: "#" separates answers, parentheses are optional."""
    forms = set()
    for written in (answer, *alternatives):
        forms.add(normalise_answer(written))
        for part in _ALTERNATIVE.split(written):
            shortened = _OPTIONAL.sub(" ", part)
            forms.update(normalise_answer(form) for form in (part, shortened) if form.strip())
    return frozenset(forms)


def is_correct(prediction: str, answer: str, alternatives: Iterable[str] = ()) -> bool:
    """Exact match with any accepted answer, after normalising both."""
    return normalise_answer(prediction) in accepted_forms(answer, alternatives)
