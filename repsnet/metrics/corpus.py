"""Tokens and n-grams. A corpus holds them as sorted arrays, so that matching is vectorised."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from repsnet.text.words import IDEOGRAPHIC_STOPS, WORD

Tokens = Sequence[str]
NGram = tuple[str, ...]

ORDERS = (1, 2, 3, 4)

_TOKEN = re.compile(rf"{WORD.pattern}|\.")
_PERIODS = str.maketrans(dict.fromkeys(IDEOGRAPHIC_STOPS, "."))
Codes = NDArray[np.uint64]
Indices = NDArray[np.intp]

_MIX = np.uint64(0x9E3779B97F4A7C13)  # odd, so that multiplying by it loses no bit


def tokenise(text: str) -> list[str]:
    """Lower-cased words and periods. In scripts without spaces, each character is a word."""
    return _TOKEN.findall(text.lower().translate(_PERIODS))


def ngrams(tokens: Tokens, order: int) -> Counter[NGram]:
    return Counter(zip(*(tokens[shift:] for shift in range(order)), strict=False))


@dataclass(frozen=True)
class Grams:
    """One entry for each distinct n-gram of each text, in the order of `keys`."""

    keys: Codes  # of the n-gram and its row together
    codes: Codes  # of the n-gram alone
    rows: Indices
    counts: Indices

    def shared(self, other: "Grams") -> tuple[Indices, Indices]:
        """The indices, in this and in `other`, of the n-grams that both have in the same row."""
        return find(self.keys, other.keys)


class Corpus:
    def __init__(self, texts: Sequence[Tokens]) -> None:
        self.texts = texts
        self.lengths = np.array(list(map(len, texts)), dtype=np.intp)
        words = np.fromiter(map(_code, chain.from_iterable(texts)), dtype=np.uint64)
        rows = np.repeat(np.arange(len(texts)), self.lengths)
        running = np.zeros_like(words)
        self.orders: list[Grams] = []
        for order in ORDERS:
            last = words[order - 1 :]
            running = running[: len(last)] * _MIX + last
            within_a_text = rows[: len(last)] == rows[order - 1 :]
            codes, own = running[within_a_text], rows[order - 1 :][within_a_text]
            keys, first, counts = np.unique(
                codes * _MIX + own.astype(np.uint64), return_index=True, return_counts=True
            )
            self.orders.append(Grams(keys, codes[first], own[first], counts))

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Corpus":
        return cls(list(map(tokenise, texts)))

    def __len__(self) -> int:
        return len(self.texts)


def find(wanted: Codes, ordered: Codes) -> tuple[Indices, Indices]:
    """The indices of those of `wanted` that are in `ordered`, and their indices there."""
    indices = np.searchsorted(ordered, wanted)
    inside = np.flatnonzero(indices < len(ordered))
    found = inside[ordered[indices[inside]] == wanted[inside]]
    return found, indices[found]


@lru_cache(maxsize=65536)
def _code(token: str) -> int:
    """A stable 64-bit hash. Python's differs between processes, and would reorder the sums."""
    return int.from_bytes(hashlib.blake2b(token.encode(errors="replace"), digest_size=8).digest())
