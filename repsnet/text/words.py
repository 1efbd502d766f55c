"""Word tokenisation for scripts with and without spaces, and the English stop words."""

import re
import unicodedata

# The next three go between the brackets of a regular expression's character class.
UNSPACED = (
    "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana and iteration marks
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
# Many scripts write vowels and accents as marks, which are not letters to `re`.
MARKS = "".join(c for c in map(chr, range(0x300, 0x3100)) if unicodedata.category(c)[0] == "M")
IDEOGRAPHIC_STOPS = "\u3002\uff61\uff0e"

_CHARACTER = rf"(?=[^\W_])[{UNSPACED}][{MARKS}]*"
_RUN = rf"[^\W_{UNSPACED}]+(?:[{MARKS}]+[^\W_{UNSPACED}]*)*"
WORD = re.compile(f"{_RUN}|{_CHARACTER}")
_UNSPACED = re.compile(f"[{UNSPACED}]")

# The 153 English stop words that NLTK 3.2.2 used, which CLEF-BLEU is defined by.
_ENGLISH = """
a about above after again against ain all am an and any are aren as at be because been before
being below between both but by can couldn d did didn do does doesn doing don down during each
few for from further had hadn has hasn have haven having he her here hers herself him himself his
how i if in into is isn it its itself just ll m ma me mightn more most mustn my myself needn no
nor not now o of off on once only or other our ours ourselves out over own re s same shan she
should shouldn so some such t than that the their theirs them themselves then there these they
this those through to too under until up ve very was wasn we were weren what when where which
while who whom why will with won wouldn y you your yours yourself yourselves
"""
STOP_WORDS = frozenset(_ENGLISH.split())


def words(text: str) -> list[str]:
    """Lower-cased runs of letters and digits; in scripts without spaces, single characters."""
    return WORD.findall(text.lower())


def is_unspaced(text: str) -> bool:
    """Whether the text holds a character of a script that is written without spaces."""
    return _UNSPACED.search(text) is not None


def split_words(text: str) -> list[str]:
    """`str.split`, except that a piece in a script without spaces is split into its `words`."""
    return [
        word
        for piece in text.split()
        for word in (WORD.findall(piece) if is_unspaced(piece) else [piece])
    ]
