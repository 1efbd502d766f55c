import numpy as np
import pytest

from repsnet.retrieval.collection import Collection
from repsnet.retrieval.index import IndexEntry
from repsnet.retrieval.io import save_collection


def _collection(seed, size, width=8):
    rng = np.random.default_rng(seed)
    entries = [
        IndexEntry(f"e{n}", f"s{n}", f"patient:p{n % 4}", f"Q{n % 2}?", f"report {n:04d}.", "open")
        for n in range(size)
    ]
    keys = rng.normal(size=(size, width)).astype("f4")
    return entries, keys / np.linalg.norm(keys, axis=1, keepdims=True)


@pytest.fixture(scope="session")
def collection():
    """Makes entries of four patients, each with its own answer, and their keys."""
    return _collection


@pytest.fixture(scope="session")
def saved():
    """Stores such a collection as the index of the model "m", and returns its keys."""

    def save(uri, shards, size=40, width=8, model="m"):
        entries, keys = _collection(0, size, width)
        save_collection(Collection.create(entries, keys, "data", size), str(uri), model, shards)
        return keys

    return save
