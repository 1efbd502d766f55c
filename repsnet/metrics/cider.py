"""CIDEr-D, as pycocoevalcap computes it."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from repsnet.metrics.corpus import ORDERS, Corpus, Grams, NGram, find, ngrams, tokenise
from repsnet.metrics.statistic import Floats

SIGMA = 6.0  # of the length penalty, in tokens


def cider_scores(candidates: Corpus, references: Corpus) -> Floats:
    """CIDEr-D of each row, with the document frequencies of these references."""
    size = len(references)
    similarity = np.zeros(size)
    for ours, theirs in zip(candidates.orders, references.orders, strict=True):
        our_weights, their_weights = (_weights(side, theirs, size) for side in (ours, theirs))
        here, there = ours.shared(theirs)
        clipped = np.minimum(our_weights[here], their_weights[there]) * their_weights[there]
        shared = np.bincount(ours.rows[here], clipped, minlength=size)
        squares = np.bincount(ours.rows, our_weights**2, minlength=size) * np.bincount(
            theirs.rows, their_weights**2, minlength=size
        )
        similarity += shared / np.sqrt(np.where(shared > 0, squares, 1))
    penalty = np.exp(-((candidates.lengths - references.lengths) ** 2) / (2 * SIGMA**2))
    scores: Floats = 10 * similarity / len(ORDERS) * penalty
    return scores


def _weights(grams: Grams, references: Grams, documents: int) -> Floats:
    """The TF-IDF weight of each entry of `grams`."""
    vocabulary, document_counts = np.unique(references.codes, return_counts=True)
    here, there = find(grams.codes, vocabulary)
    frequency = np.ones(len(grams.codes))
    frequency[here] = document_counts[there]
    weights: Floats = np.log(documents / frequency) * grams.counts.astype(np.float64)
    return weights


class Cider:
    """CIDEr-D of single pairs, for a reward, with document frequencies fixed by `references`."""

    def __init__(self, references: Sequence[str]) -> None:
        self._documents = max(1, len(references))
        self._frequency = Counter(
            gram
            for tokens in map(tokenise, references)
            for n in ORDERS
            for gram in ngrams(tokens, n)
        )
        self._weigh = lru_cache(maxsize=1024)(self._weights)

    def score(self, candidate: str, reference: str) -> float:
        """From 0 to 10."""
        ours, our_length = self._weigh(candidate)
        theirs, their_length = self._weigh(reference)
        similarity = sum(map(_clipped_cosine, ours, theirs)) / len(ORDERS)
        return 10 * similarity * math.exp(-((our_length - their_length) ** 2) / (2 * SIGMA**2))

    def _weights(self, text: str) -> tuple[list[dict[NGram, float]], int]:
        tokens = tokenise(text)
        vectors = [
            {
                gram: count * math.log(self._documents / max(1, self._frequency[gram]))
                for gram, count in ngrams(tokens, n).items()
            }
            for n in ORDERS
        ]
        return vectors, len(tokens)


def _clipped_cosine(ours: dict[NGram, float], theirs: dict[NGram, float]) -> float:
    shared = sum(
        min(ours[gram], weight) * weight for gram, weight in theirs.items() if gram in ours
    )
    return shared / (math.hypot(*ours.values()) * math.hypot(*theirs.values())) if shared else 0.0
