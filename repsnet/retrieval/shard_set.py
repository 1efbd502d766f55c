"""The shards of a stored index that one Serve replica holds, reloaded when the index changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from repsnet.devices import assigned_gpu
from repsnet.errors import RepsNetError
from repsnet.progress import warn
from repsnet.retrieval.entries import Hit, SearchFilter, SearchResult, Vectors
from repsnet.retrieval.index import AnswerIndex, merge
from repsnet.retrieval.io import StoredIndex
from repsnet.storage import retry
from repsnet.storage.holds import undisturbed


@dataclass(frozen=True)
class ShardResult:
    """The hits of one replica's shards."""

    hits: list[list[Hit]]
    index: str  # the fingerprint of the whole index that it was read from
    removed_labels: Sequence[int] = ()


class ShardSet:
    """Replica i of n loads the shards s with s % n == i.

    So together the replicas hold every shard, however many the index has.
    """

    def __init__(self, uri: str, model: str, replica: int, replicas: int) -> None:
        self._uri, self._model, self._replica, self._replicas = uri, model, replica, replicas
        self._loaded: tuple[StoredIndex, AnswerIndex] | None = None
        self._gpu, self._last_warning = assigned_gpu(), ""
        undisturbed(lambda: self._load(StoredIndex(uri).for_model(model)), uri)

    def search(
        self,
        queries: Vectors,
        filters: Sequence[SearchFilter],
        count: int,
        model: str,
        replicas: int,
    ) -> ShardResult | None:
        """The hits, or None if the caller has another model or replica count, as in a rollout."""
        loaded = self._loaded
        if loaded is None or model not in loaded[0].models or replicas != self._replicas:
            return None
        stored, index = loaded
        hits = index.search_all(queries, filters, count).hits
        return ShardResult(hits, stored.artefact.fingerprint, stored.removed_labels)

    def refresh(self) -> None:
        """Load the index again if it has changed. The old one answers in the meantime."""
        try:
            with retry.at_most(0):
                stored = StoredIndex(self._uri).for_model(self._model)
        except RepsNetError as error:  # an outage, or a model that is about to replace this one
            self._warn_once(f"the index in memory goes on answering: {error}")
            return
        try:
            if (
                self._loaded is None
                or self._loaded[0].artefact.generation != stored.artefact.generation
            ):
                self._load(stored)
            self._last_warning = ""
        except RepsNetError as error:
            self._loaded = None  # the change may have removed a patient
            self._warn_once(
                f"the index changed, and this shard is down until it can read it: {error}"
            )

    def _load(self, stored: StoredIndex) -> None:
        numbers = range(self._replica, stored.shards, self._replicas)
        index = AnswerIndex([stored.shard(number) for number in numbers])
        if self._gpu is not None:
            index.search_on_gpu(self._gpu)
        self._loaded = stored, index

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            warn(message)
        self._last_warning = message


def merge_results(results: Sequence[ShardResult | None], queries: int, count: int) -> SearchResult:
    """Merge the replicas' hits. A missing replica, or mixed generations, count as degraded."""
    answered = [result for result in results if result]
    complete = len(answered) == len(results) and len({result.index for result in answered}) == 1
    removed = frozenset(label for result in answered for label in result.removed_labels)
    hits = merge([result.hits for result in answered], queries, count)
    return SearchResult(hits, not complete, removed)
