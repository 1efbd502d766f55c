"""Pairwise n-gram similarity between candidate texts and reference texts."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from repsnet.metrics.cider import SIGMA
from repsnet.metrics.corpus import ORDERS, NGram, Tokens, ngrams, tokenise
from repsnet.metrics.statistic import Floats


def overlap_matrix(candidates: Sequence[str], references: Sequence[str]) -> tuple[Floats, Floats]:
    """Two matrices (references, candidates) from 0 to 1, each a mean over n-gram orders.

    The first weighs rare n-grams up, as CIDEr does. The second counts all alike, as BLEU does.
    """
    texts, split = list(map(tokenise, [*references, *candidates])), len(references)
    lengths = np.array(list(map(len, texts)))
    weighted, plain = np.zeros((2, split, len(candidates)))
    for order in ORDERS:
        present = _incidence(texts, order)
        sizes = present.sum(axis=1)
        shared = (present[:split] @ present[split:].T).toarray()
        plain += shared / np.maximum(1, np.maximum(sizes[:split, None], sizes[split:]))
        weights = csr_array(
            present * np.log((split + 1) / np.maximum(1, present[:split].sum(axis=0)))
        )
        norms = np.sqrt((weights * weights).sum(axis=1)).clip(min=1e-9)
        weighted += (
            (weights[:split] @ weights[split:].T).toarray() / norms[:split, None] / norms[split:]
        )
    weighted *= np.exp(-((lengths[:split, None] - lengths[split:]) ** 2) / (2 * SIGMA**2))
    return weighted / len(ORDERS), plain / len(ORDERS)


def _incidence(texts: Sequence[Tokens], order: int) -> csr_array:
    columns: dict[NGram, int] = {}
    rows = [
        [columns.setdefault(gram, len(columns)) for gram in ngrams(one, order)] for one in texts
    ]
    indices = np.array([column for row in rows for column in row], dtype=np.int64)
    indptr = np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(indices)), indices, indptr), (len(texts), max(1, len(columns))))
