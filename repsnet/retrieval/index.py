"""Nearest-neighbour search over training answers, in one or more shards."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from repsnet.retrieval.entries import (
    Hit,
    IndexEntry,
    Searcher,
    SearchFilter,
    SearchResult,
    Vectors,
    from_tables,
    to_table,
)
from repsnet.retrieval.faiss_index import NONE, Mask, Neighbours, VectorIndex
from repsnet.text.answers import normalise_question

__all__ = [
    "AnswerIndex",
    "Hit",
    "IndexEntry",
    "SearchFilter",
    "SearchResult",
    "Searcher",
    "Vectors",
]

Codes = NDArray[np.int32]

_MIN_CANDIDATES = 32  # the scan is what costs, so a few more than needed come free


class Shard:
    """One part of an index: entries in the order of their rows, with a key for each."""

    def __init__(self, table: pa.Table, vector_index: VectorIndex) -> None:
        self.table, self.vector_index = table.combine_chunks(), vector_index
        self._answers, _ = _factorise(self.table["answer"], str.casefold)
        self._questions, self._question_codes = _factorise(
            self.table["question"], normalise_question
        )
        kinds, codes = _factorise(self.table["kind"], str)
        self._kinds: dict[str, Mask] = {kind: kinds == code for kind, code in codes.items()}

    @cached_property
    def _owners(self) -> tuple[Codes, dict[str, int]]:
        return _factorise(self.table["owner"], str)  # only training asks

    @property
    def filter_bytes(self) -> int:
        """The memory that filters, distinct answers and the order of ties take."""
        arrays = (self._answers, self._questions, *self._kinds.values(), self.table["row"])
        return sum(array.nbytes for array in arrays)

    def search_all(
        self,
        queries: Vectors,
        filters: Sequence[SearchFilter],
        count: int,
        exclude_owners: Sequence[str] = (),
    ) -> list[list[Hit]]:
        """Training, which names owners, and a GPU make one search for all queries.

        Otherwise each has its own, among only the keys that its filter allows.
        """
        shortlists = [NONE] * len(filters)
        if filters and (exclude_owners or self.vector_index.is_on_gpu):
            shortlists = self.vector_index.shortlists(queries)
        owners: Sequence[str | None] = exclude_owners or [None] * len(filters)
        return [
            self._search(query, self._allowed(search_filter, owner), count, shortlist)
            for query, search_filter, owner, shortlist in zip(
                queries, filters, owners, shortlists, strict=True
            )
        ]

    def _allowed(self, search_filter: SearchFilter, exclude_owner: str | None) -> Mask:
        kind = search_filter.kind
        allowed = self._kinds.get(kind) if kind else np.ones(len(self.table), bool)
        if allowed is None:
            return np.zeros(len(self.table), bool)
        if search_filter.question is not None:
            code = self._question_codes.get(normalise_question(search_filter.question), -1)
            allowed = allowed & (self._questions == code)
        if exclude_owner is not None:
            owners, codes = self._owners
            allowed = allowed & (owners != codes.get(exclude_owner, -1))
        return allowed

    def _search(
        self, query: Vectors, allowed: Mask, count: int, shortlist: Neighbours
    ) -> list[Hit]:
        ids: list[int] = []
        similarities: list[float] = []
        while len(ids) < count:
            if ids:  # a common answer filled the candidates with its copies
                allowed = allowed & ~np.isin(self._answers, self._answers[ids])
            kept = allowed[shortlist[1]]
            scores, candidates = shortlist[0][kept], shortlist[1][kept]
            if not len(candidates):
                wanted = max(_MIN_CANDIDATES, 4 * count)
                scores, candidates = self.vector_index.nearest(query, allowed, wanted)
            if not len(candidates):
                break
            first = np.sort(np.unique(self._answers[candidates], return_index=True)[1])
            ids += candidates[first].tolist()
            similarities += scores[first].tolist()
        rows = [self.table.slice(at, 1).to_pylist()[0] for at in ids[:count]]
        return [
            Hit(row=row.pop("row"), entry=IndexEntry(**row), similarity=similarity)
            for row, similarity in zip(rows, similarities, strict=False)
        ]


class AnswerIndex:
    """The shards that one process searches: all of an index, or a Serve replica's."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards

    @classmethod
    def build(cls, entries: Sequence[IndexEntry], keys: Vectors, shards: int = 1) -> Self:
        """An exact index, whatever its size: training makes one for each epoch."""
        return cls(
            [
                Shard(to_table(entries, rows), VectorIndex.exact(keys[rows]))
                for rows in shard_rows(len(entries), shards)
            ]
        )

    @cached_property
    def entries(self) -> list[IndexEntry]:
        return from_tables([shard.table for shard in self.shards])

    @cached_property
    def keys(self) -> Vectors:
        """The vectors of `entries`, in the same order."""
        rows = np.concatenate([shard.table["row"].to_numpy() for shard in self.shards])
        vectors = np.concatenate([shard.vector_index.vectors() for shard in self.shards])
        return vectors[np.argsort(rows)]

    def search_on_gpu(self, device: int) -> None:
        """Move the search to a GPU. With faiss-cpu it stays on the processor."""
        for shard in self.shards:
            shard.vector_index.search_on_gpu(device)

    def search_all(
        self, queries: Vectors, filters: Sequence[SearchFilter], count: int
    ) -> SearchResult:
        parts = (shard.search_all(queries, filters, count) for shard in self.shards)
        return SearchResult(merge(parts, len(filters), count))

    def search(self, query: Vectors, search_filter: SearchFilter, count: int) -> list[Hit]:
        """The nearest `count` distinct answers."""
        return self.search_all(query[None], [search_filter], count).hits[0]

    def search_others(
        self, queries: Vectors, filters: Sequence[SearchFilter], owners: Sequence[str], count: int
    ) -> list[list[Hit]]:
        """For each query, the nearest `count` distinct answers that are not its owner's."""
        parts = (shard.search_all(queries, filters, count, owners) for shard in self.shards)
        return merge(parts, len(filters), count)


def shard_rows(entries: int, shards: int) -> list[range]:
    """The rows of each shard: round robin, so that a lost shard thins every filter alike."""
    return [range(number, entries, shards) for number in range(shards)]


def merge(parts: Iterable[Sequence[Sequence[Hit]]], queries: int, count: int) -> list[list[Hit]]:
    """For each query, the nearest `count` distinct answers among those of all shards.

    Nothing is lost: an answer among the first `count` overall is so in its own shard too.
    """
    parts, merged = list(parts), []
    for query in range(queries):
        hits = chain.from_iterable(part[query] for part in parts)
        distinct: dict[str, Hit] = {}
        for hit in sorted(hits, key=lambda hit: (-hit.similarity, hit.row)):
            distinct.setdefault(hit.entry.answer.casefold(), hit)
        merged.append(list(distinct.values())[:count])
    return merged


def _factorise(
    column: pa.ChunkedArray, normalise: Callable[[str], str]
) -> tuple[Codes, dict[str, int]]:
    """An integer code for each row, shared by texts that normalise alike, and the code table."""
    encoded = column.combine_chunks().dictionary_encode()
    codes: dict[str, int] = {}
    numbers = [
        codes.setdefault(normalise(text), len(codes)) for text in encoded.dictionary.to_pylist()
    ]
    # pyarrow imports pandas to convert from or to NumPy, which takes longer than a report.
    return np.array(numbers, np.int32)[np.from_dlpack(encoded.indices).astype(np.intp)], codes
