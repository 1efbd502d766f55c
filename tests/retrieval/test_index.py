"""Searching, against a plain sort of every entry."""

from dataclasses import replace
from unittest import mock

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.retrieval.entries import to_table
from repsnet.retrieval.faiss_index import VectorIndex
from repsnet.retrieval.index import AnswerIndex, IndexEntry, SearchFilter, Shard
from repsnet.retrieval.shard_set import ShardResult, merge_results

FILTERS = [
    SearchFilter("open"),
    SearchFilter("open", "q1"),
    SearchFilter("closed"),
    SearchFilter("closed", "never asked"),
]


def tied(seed, size, width, whole):
    """Few different keys and answers, so that ties reach across every cut."""
    rng = np.random.default_rng(seed)
    draw = (
        (lambda n: rng.integers(-2, 3, (n, width))) if whole else lambda n: rng.random((n, width))
    )
    pool, answers = draw(rng.choice([1, 4, 200])), rng.choice([2, 12, 300])
    entries = [
        IndexEntry(
            str(n),
            str(n),
            f"p{rng.integers(4)}",
            f"Q{n % 2}?",
            f"{'aA'[n % 2]}{rng.integers(answers)}",
            "open" if rng.random() < 0.8 else "closed",
        )
        for n in range(size)
    ]
    return entries, pool[rng.integers(len(pool), size=size)].astype("f4"), draw(4).astype("f4")


def brute_force(entries, keys, query, search_filter, count, exclude_owner=None):
    distinct = {}
    for row in np.argsort(-(keys @ query), kind="stable"):
        entry = entries[row]
        asked = (
            search_filter.question is None or entry.question.lower() == f"{search_filter.question}?"
        )
        if entry.kind == search_filter.kind and asked and entry.owner != exclude_owner:
            distinct.setdefault(entry.answer.lower(), entry)
    return list(distinct.values())[:count]


seeded = settings(derandomize=True, deadline=None, max_examples=60)
sizes, counts = (
    st.one_of(st.integers(0, 6), st.integers(100, 400)),
    st.sampled_from([0, 1, 3, 10, 500]),
)


@seeded
@given(st.integers(0, 9999), sizes, counts, st.sampled_from([1, 2, 5]))
def test_any_shards_give_the_nearest_different_answers_of_other_patients(seed, size, count, shards):
    entries, keys, queries = tied(seed, size, 4, whole=True)  # sums of whole numbers are exact
    index = AnswerIndex.build(entries, keys, shards)
    owners = ["nobody", "p0", "p1", "nobody"]
    with mock.patch("repsnet.retrieval.faiss_index._GPU_MAX_K", 64):  # some shortlists run out
        found = index.search_others(queries, FILTERS, owners, count)
    found += index.search_all(queries, FILTERS, count).hits
    asked = [*queries] * 2, [*FILTERS] * 2, owners + [None] * len(owners)
    for hits, query, search_filter, exclude_owner in zip(found, *asked, strict=True):
        expected = brute_force(entries, keys, query, search_filter, count, exclude_owner)
        assert [hit.entry for hit in hits] == expected
        assert [hit.similarity for hit in hits] == [
            keys[int(e.example_id)] @ query for e in expected
        ]


@seeded
@given(st.integers(0, 9999), sizes, counts, st.booleans())
def test_served_shards_merge_to_the_single_index_to_the_last_bit(seed, size, count, whole):
    entries, keys, queries = tied(seed, size, 37, whole)
    single = AnswerIndex.build(entries, keys)
    alone = [
        single.search(query, search_filter, count)
        for query, search_filter in zip(queries, FILTERS, strict=True)
    ]
    for shards in (1, 2, 5):
        index = AnswerIndex.build(entries, keys, shards)
        parts = [
            ShardResult(shard.search_all(queries, FILTERS, count), "index")
            for shard in index.shards
        ]
        for found in (
            merge_results(parts[::-1], 4, count),
            index.search_all(queries, FILTERS, count),
        ):
            assert found.hits == alone and not found.degraded
        assert index.entries == entries


def test_a_compressed_shard_finds_reports_among_copies_of_closed_answers(collection):
    """As in a real index: most keys are a few closed answers, and one question is rare."""
    entries, keys = collection(0, 6000, 32)
    for row in range(2000, 6000):
        label = 2000 + (row % 100 == 1)
        keys[row] = keys[label]
        entries[row] = replace(entries[row], kind="closed", answer=str(label), question="Any?")
    for row in range(5):
        entries[row] = replace(entries[row], question="Rare?")
    table = to_table(entries, range(len(entries)))
    exact, small = Shard(table, VectorIndex.exact(keys)), Shard(table, VectorIndex.compressed(keys))
    small.vector_index.ivf.nprobe = 2
    queries = collection(1, 10, 32)[1]
    for search_filter in (SearchFilter("open", "Rare?"), SearchFilter("closed", "Any?")):
        found, expected = (
            [{hit.entry.answer: hit.similarity for hit in hits} for hits in results]
            for results in (
                shard.search_all(queries, [search_filter] * 10, 5) for shard in (small, exact)
            )
        )
        assert found == [pytest.approx(one, abs=0.03) for one in expected]
    faiss.cvar.indexIVF_stats.reset()
    own = small.search_all(keys[:50], [SearchFilter("open")] * 50, 1)
    assert (
        0 < faiss.cvar.indexIVF_stats.nlist / 50 < small.vector_index.ivf.nlist / 4
    )  # lists scanned
    assert [hits[0].row for hits in own] == list(range(50))


def test_the_search_for_a_gpu_finds_the_same(monkeypatch, collection):
    """FAISS's copy to a GPU is replaced by a copy on the processor, so that this runs anywhere."""
    copies = []

    def copy(resources, device, index):
        copies.append(faiss.clone_index(index))
        return copies[-1]

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", copy, raising=False)
    monkeypatch.setattr("repsnet.retrieval.faiss_index._gpu_resources", lambda: None)
    monkeypatch.setattr("repsnet.retrieval.faiss_index._GPU_MAX_K", 16)
    entries, keys, queries = tied(1, 300, 6, whole=True)
    plain, moved = (AnswerIndex.build(entries, keys, shards=3) for _ in range(2))
    moved.search_on_gpu(0)
    assert [index.ntotal for index in copies] == [100] * 3
    assert moved.search_all(queries, FILTERS, 5) == plain.search_all(queries, FILTERS, 5)

    entries, keys = collection(0, 100)
    moved = AnswerIndex([Shard(to_table(entries, range(100)), VectorIndex.compressed(keys))])
    moved.search_on_gpu(0)
    monkeypatch.delattr(VectorIndex, "_scan")  # the processor's own
    assert moved.search(keys[7], SearchFilter("open"), 3)[0].entry == entries[7]
