"""Saving, loading and describing an index. Each shard has files of its own, for its replica."""

import io
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from repsnet.errors import DamagedError, RepsNetError
from repsnet.retrieval.collection import Collection, IndexMetadata
from repsnet.retrieval.entries import (
    IndexEntry,
    Trace,
    Vectors,
    from_tables,
    to_table,
    traces_from_table,
    traces_to_table,
)
from repsnet.retrieval.faiss_index import VectorIndex
from repsnet.retrieval.index import AnswerIndex, Shard, shard_rows
from repsnet.storage.artefact import Artefact, open_artefact, replaced_generations, stage_artefact
from repsnet.storage.files import open_input

KIND, VERSION = "index", 3
_OLDEST = 2  # it has no traces

_MIN_COMPRESSED_INDEX = 200_000  # entries
_MIN_COMPRESSED_SHARD = 10_000  # in a smaller shard the IVF centroids would eat the saving

_METADATA, _TRACES = "record.json", "studies.parquet"
_ENTRIES, _FAISS, _KEYS = "entries-{:04d}.parquet", "shard-{:04d}.faiss", "keys-{:04d}.npy"


class IndexSummary(BaseModel):
    kind: str = KIND
    uri: str
    entries: int
    shards: int
    compressed: bool
    model: str  # the fingerprints of what it was made from
    dataset: str
    added_datasets: list[str]


class StoredIndex:
    """One generation of an index. Files are read into memory: no copy is left in the cache."""

    def __init__(self, uri: str) -> None:
        self.artefact: Artefact = open_artefact(uri, KIND, VERSION, _OLDEST)
        self.model = self.artefact.sources["model"]
        self.models = {self.model, *self.artefact.sources.get("earlier_models", "").split()}
        self.removed_labels = [*map(int, self.artefact.sources.get("removed_labels", "").split())]
        self.shards = len(self.artefact.names("shard-"))
        self.compressed = bool(self.artefact.names("keys-"))

    def for_model(self, model: str) -> "StoredIndex":
        """The generation that this model made: this one, or the one before during a switch."""
        if self.model == model:
            return self
        kept = replaced_generations(self.artefact.uri)
        if own := [one for one in kept if one.sources["model"] == model]:
            return StoredIndex(max(own, key=lambda one: one.created).generation)
        if model not in self.models:
            raise RepsNetError(
                f"{self.artefact.uri} was made by another model ({self.model}, not {model}). "
                "Build it again with `repsnet index MODEL DATASET --overwrite`."
            )
        return self

    def is_current(self) -> bool:
        return StoredIndex(self.artefact.uri).artefact.generation == self.artefact.generation

    def count(self) -> int:
        total = 0
        for name in self.artefact.names("entries"):
            try:
                with open_input(self.artefact.file_uri(name)) as file:
                    total += pq.read_metadata(file).num_rows
            except (OSError, pa.ArrowException):
                self.artefact.read(name)  # which names the damage
                raise
        return total

    def metadata(self) -> IndexMetadata:
        return IndexMetadata.model_validate_json(self.artefact.read(_METADATA))

    def traces(self) -> list[Trace]:
        return traces_from_table(self._table(_TRACES)) if self.artefact.names(_TRACES) else []

    def entries(self) -> list[IndexEntry]:
        return from_tables([self._table(name) for name in self.artefact.names("entries-")])

    def open_answers(self, limit: int) -> list[tuple[str, str, str]]:
        """The owner, question and answer of the first open entries, however they are sharded."""
        tables = (self._table(name) for name in self.artefact.names("entries-"))
        # A comparison with a Python string would make pyarrow import pandas.
        filtered = [one.filter(pc.starts_with(one["kind"], "open"))[:limit] for one in tables]
        first = pa.concat_tables(filtered).sort_by("row").slice(0, limit)
        columns = (first[name].to_pylist() for name in ("owner", "question", "answer"))
        return list(zip(*columns, strict=True))

    def shard(self, number: int) -> Shard:
        return Shard(*self._read_shard(number))

    def collection(self) -> Collection:
        tables, vectors = [], []
        for number in range(self.shards):
            table, index = self._read_shard(number)
            tables.append(table)
            vectors.append(index.vectors())
        rows = np.concatenate([table["row"].to_numpy() for table in tables])
        keys_in_order = np.concatenate(vectors)[np.argsort(rows)]
        return Collection(from_tables(tables), keys_in_order, self.metadata(), self.traces())

    def _read_shard(self, number: int) -> tuple[pa.Table, VectorIndex]:
        data = self.artefact.read(_FAISS.format(number))
        index = faiss.deserialize_index(np.frombuffer(data, np.uint8))
        load_vectors = partial(self._original_keys, number)
        return self._table(_ENTRIES.format(number)), VectorIndex(index, load_vectors)

    def _table(self, name: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.artefact.read(name))).read(use_threads=False)

    def _original_keys(self, number: int) -> Vectors:
        data = self.artefact.read(_KEYS.format(number))
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False), np.float32)


def inherited_metadata(stored: StoredIndex) -> IndexMetadata:
    """The metadata of an index that is about to be replaced, whose removals must outlast it."""
    try:
        return stored.metadata()
    except DamagedError as error:
        raise DamagedError(
            f"{stored.artefact.uri}: its record of removed patients is damaged. Restore it; or "
            "delete the folder, build the index again and remove those patients again."
        ) from error


def save_collection(
    collection: Collection, uri: str, model: str, shards: int, *, clear: bool = True
) -> None:
    metadata = collection.metadata
    sources = {"model": model, "dataset": next(iter(metadata.datasets))}
    if metadata.earlier_models:  # a running server may have loaded one of them
        sources["earlier_models"] = " ".join(metadata.earlier_models)
        sources["removed_labels"] = " ".join(map(str, metadata.removed_labels))
    with stage_artefact(
        uri, KIND, VERSION, overwrite=True, sources=sources, clear=clear
    ) as staging:
        _write_files(staging.folder, collection, shards)


def _write_files(folder: Path, collection: Collection, shards: int) -> None:
    entries = collection.entries
    (folder / _METADATA).write_text(collection.metadata.model_dump_json(indent=1), "utf-8")
    if collection.traces:
        pq.write_table(traces_to_table(collection.traces), folder / _TRACES)
    for number, rows in enumerate(shard_rows(len(entries), shards)):
        pq.write_table(to_table(entries, rows), folder / _ENTRIES.format(number))
        vectors = np.ascontiguousarray(collection.keys[rows.start :: rows.step])
        if len(entries) >= _MIN_COMPRESSED_INDEX and len(rows) >= _MIN_COMPRESSED_SHARD:
            index = VectorIndex.compressed(vectors)
            # For GPUs, and for later changes, which would quantise the quantised keys again.
            np.save(folder / _KEYS.format(number), vectors, allow_pickle=False)
        else:
            index = VectorIndex.exact(vectors)
        (folder / _FAISS.format(number)).write_bytes(faiss.serialize_index(index.index).data)


def load_index(uri: str, model: str) -> AnswerIndex:
    stored = StoredIndex(uri).for_model(model)
    return AnswerIndex([stored.shard(number) for number in range(stored.shards)])


def summarise_index(uri: str) -> IndexSummary:
    stored = StoredIndex(uri)
    return IndexSummary(
        uri=stored.artefact.uri,
        entries=stored.count(),
        shards=stored.shards,
        compressed=stored.compressed,
        model=stored.model,
        dataset=stored.artefact.sources["dataset"],
        added_datasets=list(stored.metadata().datasets)[1:],
    )
