"""The compressed index beside exact search: recall, memory and time, on clustered vectors.

python benchmarks/index.py            # one million vectors; about 6 GB of memory
python benchmarks/index.py --tune     # first, other queries to choose how many lists to scan
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence

import faiss
import numpy as np
import pyarrow as pa
from runs import table

from repsnet.retrieval.entries import IndexEntry, SearchFilter, Vectors, to_table
from repsnet.retrieval.faiss_index import VectorIndex
from repsnet.retrieval.index import AnswerIndex, Shard
from repsnet.settings.schema import ContrastConfig

WIDTH, NEAREST = ContrastConfig().width, 10
TOPICS, CLUSTERS = 50, 3000


def unit(vectors: np.ndarray) -> Vectors:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


class Mixture:
    """Clusters of uneven size and spread, grouped into topics, with noise in every dimension."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        topics = unit(rng.normal(size=(TOPICS, WIDTH)))[rng.integers(TOPICS, size=CLUSTERS)]
        self._centres = unit(topics + unit(rng.normal(size=(CLUSTERS, WIDTH))))
        self._spreads = rng.uniform(0.4, 1.0, (CLUSTERS, 1)) / np.sqrt(WIDTH)
        sizes = rng.lognormal(size=CLUSTERS)
        self._shares = sizes / sizes.sum()

    def draw(self, count: int, rng: np.random.Generator) -> Vectors:
        drawn = np.empty((count, WIDTH), np.float32)
        for part in np.array_split(drawn, max(1, count // 20_000)):
            cluster = rng.choice(CLUSTERS, len(part), p=self._shares)
            noise = rng.standard_normal(part.shape, np.float32)
            part[:] = unit(self._centres[cluster] + self._spreads[cluster] * noise)
        return drawn

    def queries(self, count: int, seed: int) -> dict[str, Vectors]:
        """None is in the index. A study's query need not lie inside a cluster of answers."""
        rng = np.random.default_rng(seed)
        between = unit(self.draw(count, rng) + self.draw(count, rng))
        return {"from the clusters": self.draw(count, rng), "between two clusters": between}


def searched(indexes: Sequence[AnswerIndex], queries: Vectors) -> list[tuple[list[set], float]]:
    """For each index, the rows found and the median CPU milliseconds. They take turns."""
    rows, seconds = [[] for _ in indexes], [[] for _ in indexes]
    for query in queries:
        for number, index in enumerate(indexes):
            start = time.process_time()
            hits = index.search(query, SearchFilter("open"), NEAREST)
            seconds[number].append(time.process_time() - start)
            rows[number].append({hit.row for hit in hits})
    return [(found, 1000 * statistics.median(s)) for found, s in zip(rows, seconds, strict=True)]


def recall(found: Sequence[set], true: Sequence[set]) -> str:
    shares = np.array([len(a & b) / NEAREST for a, b in zip(found, true, strict=True)])
    return f"{shares.mean():.3f} ± {1.96 * shares.std(ddof=1) / np.sqrt(len(shares)):.3f}"


def as_loaded(texts: pa.Table, keys: VectorIndex) -> tuple[AnswerIndex, int]:
    """Through its stored form, with its bytes: codes, ids, centres, ranges and filters."""
    stored = faiss.serialize_index(keys.index)
    shard = Shard(texts, VectorIndex(faiss.deserialize_index(stored)))
    return AnswerIndex([shard]), stored.nbytes + shard.filter_bytes


def tuning(exact: AnswerIndex, small: AnswerIndex, sets: dict[str, Vectors]) -> Iterator[list[str]]:
    lists = small.shards[0].vector_index.ivf
    shipped = lists.nprobe
    for name, queries in sets.items():
        [(true, _)] = searched([exact], queries)
        for scanned in (8, 16, 32, 64):
            lists.nprobe = scanned
            [(found, milliseconds)] = searched([small], queries)
            yield [name, str(scanned), recall(found, true), f"{milliseconds:.1f}"]
    lists.nprobe = shipped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=500)
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    count, mixture = arguments.vectors, Mixture()
    faiss.omp_set_num_threads(1)
    vectors = mixture.draw(count, np.random.default_rng(1))
    texts = to_table(
        [IndexEntry("", "", "", "", str(n), "open") for n in range(count)], range(count)
    )
    exact, exact_bytes = as_loaded(texts, VectorIndex.exact(vectors))
    start = time.process_time()
    keys = VectorIndex.compressed(vectors)
    print(
        f"{count:,} vectors of width {WIDTH}, compressed in {time.process_time() - start:.0f} s\n"
    )
    small, small_bytes = as_loaded(texts, keys)
    table(
        ["search", "bytes a vector", "share of the raw vectors"],
        (
            [name, f"{size / count:.0f}", f"{size / vectors.nbytes:.3f}"]
            for name, size in (("exact", exact_bytes), ("compressed", small_bytes))
        ),
    )
    if arguments.tune:
        header = ["queries", "lists scanned", f"recall@{NEAREST}", "ms"]
        table(header, list(tuning(exact, small, mixture.queries(arguments.queries // 2, seed=2))))
    rows = []
    for name, queries in mixture.queries(arguments.queries, seed=3).items():
        (true, slow), (found, fast) = searched([exact, small], queries)
        rows.append([name, recall(found, true), f"{fast:.1f}", f"{slow:.1f}", f"{slow / fast:.1f}"])
    table(["queries", f"recall@{NEAREST}", "compressed, ms", "exact, ms", "times as fast"], rows)


if __name__ == "__main__":
    main()
