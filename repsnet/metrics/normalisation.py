"""Normalised references, to compare models that were trained on differently formatted text."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from repsnet.metrics.corpus import Corpus
from repsnet.metrics.statistic import values
from repsnet.metrics.text import overlap_statistics
from repsnet.text.formatting import Formatting, format_text

# The scores that normalisation changes. CLEF-BLEU normalises for itself.
NORMALISED = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider")
# Stop words that are kept. "without" is no stop word, and so survives any formatting.
_NEGATIONS = {"no": "no", "not": "not", "cannot": "not"}


def needs_normalising(formattings: Iterable[Formatting]) -> bool:
    """Whether any of these changes the default tokens, which are lower-cased anyway."""
    return not set(formattings) <= {"none", "lower"}


def keeps_negation(formatting: Formatting) -> bool:
    """Whether a model that was trained on such text can write "no" and "not"."""
    return formatting not in ("no-stop-words", "stemmed")


def normalise(text: str, formatting: Formatting) -> str:
    """All five formatting steps, except that negation stays if `formatting` leaves it."""
    kept = _NEGATIONS if keeps_negation(formatting) else {}
    words = (kept.get(word) or _stem(word) for word in format_text(text, "no-punctuation").split())
    return " ".join(filter(None, words))


@lru_cache(maxsize=65536)
def _stem(word: str) -> str:
    """A word's stem, repeated to a fixed point. A stop word becomes empty.

    One pass would not do: "increase" stems to "increas" and that to "increa", so a model that
    was trained on stems would lose the words that it got right.
    """
    while (shorter := format_text(word, "stemmed")) != word:
        word = shorter
    return word


def common_corpus(texts: Sequence[str], formatting: Formatting) -> Corpus:
    return Corpus.of(normalise(text, formatting) for text in texts)


def common_scores(
    candidates: Sequence[str], references: Sequence[str], formatting: Formatting = "none"
) -> dict[str, float]:
    """BLEU, ROUGE-L and CIDEr with both sides normalised, for a model trained on `formatting`."""
    ours, theirs = (common_corpus(side, formatting) for side in (candidates, references))
    scores = values(overlap_statistics(ours, theirs))
    return {name: scores[name] for name in NORMALISED if name in scores}
