"""The five formatting strategies of the ImageCLEF paper. Each includes the ones before it."""

import string
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal

from repsnet.text.words import STOP_WORDS, split_words

Formatting = Literal["none", "lower", "no-punctuation", "no-stop-words", "stemmed"]

_DELETE_PUNCTUATION = str.maketrans("", "", string.punctuation)
# With ASCII punctuation gone, splitting these words is all that NLTK 3.2.2's tokeniser did
# beyond splitting at spaces.
_CONTRACTIONS = {
    "cannot": "can not",
    "gimme": "gim me",
    "gonna": "gon na",
    "gotta": "got ta",
    "lemme": "lem me",
    "wanna": "wan na",
}


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.snowball import EnglishStemmer  # NLTK takes a second to import

    return lru_cache(maxsize=65536)(EnglishStemmer().stem)


def format_text(text: str, formatting: Formatting) -> str:
    """Apply a formatting strategy.

    From "no-punctuation" on, meaning is lost: "1.5 cm" becomes "15 cm", then "no" goes.
    """
    if formatting == "none":
        return text
    if formatting == "lower":
        return text.lower()
    words = text.lower().translate(_DELETE_PUNCTUATION).split()
    if formatting == "no-punctuation":
        return " ".join(words)
    parts = [part for word in words for part in split_words(_CONTRACTIONS.get(word, word))]
    kept = [word for word in parts if word not in STOP_WORDS]
    return " ".join(kept if formatting == "no-stop-words" else map(_stemmer(), kept))
