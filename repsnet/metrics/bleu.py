"""Three protocols that all go by the name BLEU: corpus, sentence and ImageCLEF's."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from repsnet.metrics.corpus import ORDERS, Corpus, Tokens, ngrams
from repsnet.metrics.statistic import Floats, Statistic, mean
from repsnet.text.formatting import format_text

# The columns of `counts`.
MATCHES, NGRAMS, REFERENCE_LENGTH = slice(0, 4), slice(4, 8), 8


def counts(candidate: Tokens, reference: Tokens) -> list[int]:
    """Clipped matches and candidate n-grams for each order, then the reference's length."""
    matches = [(ngrams(candidate, n) & ngrams(reference, n)).total() for n in ORDERS]
    return [*matches, *(max(0, len(candidate) - n + 1) for n in ORDERS), len(reference)]


def _all_counts(candidates: Corpus, references: Corpus) -> Floats:
    """`counts` for each row, vectorised."""
    matches = []
    for candidate, reference in zip(candidates.orders, references.orders, strict=True):
        in_candidate, in_reference = candidate.shared(reference)
        clipped = np.minimum(candidate.counts[in_candidate], reference.counts[in_reference])
        matches.append(
            np.bincount(candidate.rows[in_candidate], clipped, minlength=len(candidates))
        )
    sizes = [np.maximum(0, candidates.lengths - n + 1) for n in ORDERS]
    return np.stack([*matches, *sizes, references.lengths], axis=1, dtype=np.float64)


def corpus_bleu(totals: Floats, order: int) -> Floats:
    """BLEU from summed `counts`, with the small constants that pycocoevalcap adds."""
    matches, sizes = totals[..., MATCHES] + 1e-15, totals[..., NGRAMS]
    precision = np.prod((matches / (sizes + 1e-9))[..., :order], axis=-1) ** (1 / order)
    brevity = (totals[..., REFERENCE_LENGTH] + 1e-9) / (sizes[..., 0] + 1e-15)
    score = precision * np.exp(np.minimum(0, 1 - brevity))
    return np.where(totals.any(axis=-1), score, np.nan)


def _sentence_bleu(rows: Floats, order: int) -> Floats:
    """NLTK's `sentence_bleu` for each row, unsmoothed: an order with no match scores 0."""
    sizes = np.maximum(1, rows[:, NGRAMS])
    precision = np.prod((rows[:, MATCHES] / sizes)[:, :order], axis=1) ** (1 / order)
    scores: Floats = precision * np.exp(np.minimum(0, 1 - rows[:, -1] / sizes[:, 0]))
    return scores


def bleu_statistics(candidates: Corpus, references: Corpus) -> dict[str, Statistic]:
    rows = _all_counts(candidates, references)
    corpus = {f"bleu_{n}": Statistic(rows, partial(corpus_bleu, order=n)) for n in ORDERS}
    return corpus | {f"sentence_bleu_{n}": mean(_sentence_bleu(rows, n)) for n in ORDERS}


def clef_tokens(text: str) -> list[str]:
    return format_text(text, "stemmed").split()


def clef_corpus(texts: Sequence[str]) -> Corpus:
    return Corpus(list(map(clef_tokens, texts)))


def clef_bleu(candidate: Tokens, reference: Tokens) -> float:
    """Sentence BLEU as NLTK 3.2.2 computed it for ImageCLEFmed Caption 2021.

    The first order with no match and all higher ones are dropped, and the others keep their
    weight of 0.25. Fewer matching orders can therefore mean a higher score.
    """
    return _clef_bleu(counts(candidate, reference))


def clef_statistic(candidates: Corpus, references: Corpus) -> Statistic:
    """The mean of `clef_bleu`, for two of `clef_corpus`."""
    return mean(list(map(_clef_bleu, _all_counts(candidates, references).tolist())))


def _clef_bleu(row: Sequence[float]) -> float:
    length, reference_length = row[NGRAMS][0], row[REFERENCE_LENGTH]
    if not length or not reference_length:
        return float(not length and not reference_length)
    if row[0] == 0:
        return 0.0
    # A match of one order implies matches of all lower ones, so the zeros come last.
    orders = zip(row[MATCHES], row[NGRAMS], strict=True)
    log_precision = sum(0.25 * math.log(matches / sizes) for matches, sizes in orders if matches)
    return math.exp(log_precision + min(0, 1 - reference_length / length))
