"""Metrics that align two token sequences: word edits and ROUGE-L."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from scipy.optimize import linear_sum_assignment

from repsnet.metrics.corpus import Tokens
from repsnet.text.sentences import split_sentences
from repsnet.text.words import words

_Sentence = tuple[str, ...]
_BETA = 1.2


def word_edits(draft: str, reference: str) -> int:
    """The fewest words to insert, delete or replace, when moving a sentence is free.

    Sentences are matched one to one. One without a match is deleted, or typed, word by word.
    """
    ours, theirs = _sentences(draft), _sentences(reference)
    unmatched = sum(map(len, ours + theirs))
    if not ours or not theirs:
        return unmatched
    saved = np.array([[len(a) + len(b) - _levenshtein(a, b) for b in theirs] for a in ours])
    return unmatched - int(saved[linear_sum_assignment(saved, maximize=True)].sum())


@lru_cache(maxsize=16384)
def _sentences(text: str) -> tuple[_Sentence, ...]:
    return tuple(tokens for one in split_sentences(text) if (tokens := tuple(words(one))))


@lru_cache(maxsize=131072)
def _levenshtein(first: _Sentence, second: _Sentence) -> int:
    """Levenshtein distance, by Myers's bit-parallel algorithm: NLTK's table is too slow."""
    masks, ones = _bit_masks(first), (1 << len(first)) - 1
    rises, falls = ones, 0  # where a column of the usual table steps up, and where down
    for word in second:
        equal = masks[word] | falls
        diagonal = (((equal & rises) + rises) ^ rises) | equal
        up, down = (falls | ~(diagonal | rises)) << 1 | 1, (rises & diagonal) << 1
        rises, falls = (down | ~(diagonal | up)) & ones, up & diagonal & ones
    return len(second) + rises.bit_count() - falls.bit_count()


def rouge_l(candidate: Tokens, reference: Tokens) -> float:
    """ROUGE-L, as pycocoevalcap computes it."""
    if not candidate and not reference:
        return 1.0
    common = _longest_common_subsequence(candidate, reference)
    if common == 0:
        return 0.0
    precision, recall = common / len(candidate), common / len(reference)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def _longest_common_subsequence(first: Tokens, second: Tokens) -> int:
    """Its length, bit-parallel: a row of the table is an integer whose zero bits mark its steps."""
    masks = _bit_masks(first)
    row = ones = (1 << len(first)) - 1
    for token in second:
        matched = row & masks[token]
        row = ((row + matched) | (row - matched)) & ones
    return len(first) - row.bit_count()


def _bit_masks(tokens: Tokens) -> defaultdict[str, int]:
    """For each token, a bit for each index at which it occurs."""
    masks: defaultdict[str, int] = defaultdict(int)
    for index, token in enumerate(tokens):
        masks[token] |= 1 << index
    return masks
