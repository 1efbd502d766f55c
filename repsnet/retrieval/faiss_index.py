"""A shard's vectors in FAISS: a flat index, or a compressed IVF index."""

import math
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Self

import faiss
import numpy as np
from numpy.typing import NDArray

from repsnet.retrieval.entries import Vectors

Mask = NDArray[np.bool_]
Neighbours = tuple[Vectors, NDArray[np.int64]]  # similarities, and row numbers within the shard
NONE: Neighbours = np.empty(0, np.float32), np.empty(0, np.int64)

_BITS = 6
_NPROBE = 32  # chosen with `benchmarks/index.py --tune`
_ADD_BATCH_SIZE = 50_000  # FAISS makes rotated copies
_SAMPLES_PER_LIST = 64
_GPU_MAX_K = 2048  # FAISS's limit on the neighbours of one search
_gpu_lock = Lock()  # FAISS's GPU resources serve one thread at a time


class VectorIndex:
    """A FAISS index with filtered search. `load_vectors` reads a compressed one's originals."""

    def __init__(
        self, index: faiss.Index, load_vectors: Callable[[], Vectors] | None = None
    ) -> None:
        self.index, self._load_vectors = index, load_vectors
        self.ivf: faiss.IndexIVF | None = faiss.try_extract_index_ivf(index)
        self._gpu_index: faiss.Index | None = None

    @classmethod
    def exact(cls, vectors: Vectors) -> Self:
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors)
        return cls(index)

    @classmethod
    def compressed(cls, vectors: Vectors) -> Self:
        """An IVF index, with a RaBitQ code for each key's residual from its list's centroid.

        Six bits a dimension are the most that fit a quarter of the memory with the ids. Keys and
        queries have unit length, so distance ranks them as similarity does.
        """
        nlist, dim = round(math.sqrt(len(vectors))), vectors.shape[1]
        sample = _distinct_sample(vectors, _SAMPLES_PER_LIST * nlist)
        nlist = max(1, min(nlist, len(sample) // 40))
        quantizer = faiss.IndexFlatL2(dim)
        ivf = faiss.IndexIVFRaBitQ(quantizer, dim, nlist, faiss.METRIC_L2, True, _BITS)
        ivf.cp.min_points_per_centroid = 1  # or FAISS prints a warning for very few keys
        ivf.nprobe = min(nlist, _NPROBE)
        # RaBitQ counts on dimensions of equal weight, and an image's features have dominant ones.
        index = faiss.IndexPreTransform(faiss.RandomRotationMatrix(dim, dim), ivf)
        index.train(sample)
        for start in range(0, len(vectors), _ADD_BATCH_SIZE):
            index.add(vectors[start : start + _ADD_BATCH_SIZE])
        return cls(index, lambda: vectors)

    @property
    def is_exact(self) -> bool:
        return self.ivf is None

    def vectors(self) -> Vectors:
        if self.is_exact:
            return np.asarray(self.index.reconstruct_n(0, self.index.ntotal), np.float32)
        assert self._load_vectors is not None
        return self._load_vectors()

    def search_on_gpu(self, device: int) -> None:
        """Copy the vectors to a GPU as a flat index, as FAISS has no RaBitQ there.

        With faiss-cpu it does nothing.
        """
        if faiss.get_num_gpus() and self.index.ntotal and self._gpu_index is None:
            flat = self.index if self.is_exact else VectorIndex.exact(self.vectors()).index
            with _gpu_lock:
                self._gpu_index = faiss.index_cpu_to_gpu(_gpu_resources(), device, flat)

    @property
    def is_on_gpu(self) -> bool:
        return self._gpu_index is not None

    def shortlists(self, queries: Vectors) -> list[Neighbours]:
        """Many of each query's nearest keys, in order, from one search with no filter.

        A compressed index on the CPU gives none: unfiltered, its lists would miss a rare kind.
        """
        count = min(_GPU_MAX_K, self.index.ntotal)
        if self._gpu_index is not None:
            with _gpu_lock:
                found = self._gpu_index.search(queries, count)
        elif self.is_exact and count:
            found = self.index.search(queries, count)
        else:
            return [NONE] * len(queries)
        return [_drop_last_ties(*_sorted(*one)) for one in zip(*found, strict=True)]

    def nearest(self, query: Vectors, allowed: Mask, count: int) -> Neighbours:
        """About `count` of the nearest allowed keys, in order; at least one, if any is allowed."""
        available = int(np.count_nonzero(allowed))
        if not available:
            return NONE
        while True:
            similarities, ids = _sorted(*self._scan(query, allowed, min(count, available)))
            if count >= available or not self.is_exact:
                return similarities, ids
            similarities, ids = _drop_last_ties(similarities, ids)
            if len(ids):
                return similarities, ids
            count *= 16

    def _scan(self, query: Vectors, allowed: Mask, count: int) -> Neighbours:
        # One query and always a filter: equal keys then tie in any shard, and rows break the tie.
        bits = np.packbits(allowed, bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
        params = faiss.SearchParameters()
        if self.ivf is not None:
            params = ivf_params = faiss.SearchParametersIVF()
            ivf_params.nprobe = self._nprobe(query, allowed, count)
        params.sel = selector
        scores, ids = self.index.search(query[None], count, params=params)
        if not self.is_exact:  # estimates of squared distances
            scores = np.clip(1 - scores / 2, -1, 1, dtype=np.float32)
        return scores, ids

    def _nprobe(self, query: Vectors, allowed: Mask, count: int) -> int:
        """How many inverted lists to scan: more, the fewer keys the filter allows."""
        ivf, index = self.ivf, self.index
        assert ivf is not None and isinstance(index, faiss.IndexPreTransform)
        assert ivf.invlists is not None
        wanted = max(count, ivf.nprobe * len(allowed) // ivf.nlist)
        _, order = ivf.quantizer.search(index.chain.at(0).apply(query[None]), ivf.nlist)
        for scanned, number in enumerate(order[order >= 0].tolist(), 1):
            if size := ivf.invlists.list_size(number):
                ids = faiss.rev_swig_ptr(ivf.invlists.get_ids(number), size)
                wanted -= int(np.count_nonzero(allowed[ids]))
            if wanted <= 0 and scanned >= ivf.nprobe:
                return scanned
        return ivf.nlist


def _sorted(similarities: Vectors, ids: NDArray[np.int64]) -> Neighbours:
    similarities, ids = similarities[ids >= 0], ids[ids >= 0]
    order = np.lexsort((ids, -similarities))
    return similarities[order], ids[order]


def _drop_last_ties(similarities: Vectors, ids: NDArray[np.int64]) -> Neighbours:
    """Drop the keys that tie with the last, since FAISS may have cut off earlier equals."""
    untied = similarities > similarities.min(initial=np.inf)
    return similarities[untied], ids[untied]


def _distinct_sample(vectors: Vectors, limit: int) -> Vectors:
    """A sample without duplicates, or the copies of "yes" and "no" would take every list."""
    rng = np.random.default_rng(0)
    projections = vectors @ rng.normal(size=(vectors.shape[1], 4)).astype(np.float32)
    _, rows = np.unique(projections.round(3), axis=0, return_index=True)
    return vectors.take(np.sort(rng.permutation(rows)[:limit]), axis=0)


@cache
def _gpu_resources() -> "faiss.StandardGpuResources":
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(64 * 2**20)  # its default would take gigabytes from training
    return resources
