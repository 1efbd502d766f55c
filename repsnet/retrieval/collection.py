"""The editable form of an index: adding reports, and removing patients for good."""

import hashlib
import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
from pydantic import BaseModel, field_serializer

from repsnet.data.patients import patient_key
from repsnet.errors import RepsNetError
from repsnet.retrieval.entries import IndexEntry, Trace, Vectors

_CASE_DIGITS = 12


class IndexMetadata(BaseModel):
    """The contents of record.json. A rebuild keeps `secret` and `removed`."""

    secret: str  # keys the hashes of cases and removals, and never reaches a client
    removed: frozenset[str] = frozenset()  # hashes of patients' and studies' ids, and of images
    datasets: dict[str, int] = {}  # fingerprint -> the answers of its train split
    traced: bool = False  # its traces say what the model keeps of each study
    earlier_models: list[str] = []  # the same weights, before removals changed the model's files
    removed_labels: list[int] = []  # the closed answers that those removals blanked

    @field_serializer("removed")
    def _sorted(self, removed: frozenset[str]) -> list[str]:
        return sorted(removed)  # equal contents get equal fingerprints

    def with_earlier_model(self, model: str) -> Self:
        return self.model_copy(update={"earlier_models": sorted({*self.earlier_models, model})})

    def hashed(self, *parts: str) -> str:
        message = "\0".join(parts).encode(errors="surrogatepass")
        return hmac.digest(self.secret.encode(), message, "sha256").hex()[:32]

    def case_of(self, owner: str, study_id: str) -> str:
        return self.hashed("case", owner, study_id)[:_CASE_DIGITS]

    def is_removed(self, entry: IndexEntry | Trace) -> bool:
        """Whether its patient or study was removed, under these ids or others."""
        return bool(self.removed) and not self.removed.isdisjoint(map(self.hashed, _ids(entry)))


@dataclass(frozen=True)
class Collection:
    """An index's entries, keys and metadata in memory. Each change returns a new one."""

    entries: Sequence[IndexEntry]
    keys: Vectors
    metadata: IndexMetadata
    traces: Sequence[Trace] = ()

    @classmethod
    def create(cls, entries: Sequence[IndexEntry], keys: Vectors, dataset: str, train: int) -> Self:
        # No client knows the keys, and unlike a random secret they give equal runs equal files.
        metadata = IndexMetadata(secret=hashlib.sha256(keys.tobytes()).hexdigest())
        return cls([], keys[:0], metadata).with_dataset(entries, keys, dataset, train)

    def with_dataset(
        self, entries: Sequence[IndexEntry], keys: Vectors, dataset: str, train: int
    ) -> Self:
        """Add a dataset's entries. `train` counts its train split's answers, given here or not."""
        added = [replace(entry, dataset=dataset) for entry in entries]
        datasets = self.metadata.datasets | {dataset: train}
        return self._updated(datasets=datasets).with_entries(added, keys)

    def with_entries(self, entries: Sequence[IndexEntry], keys: Vectors) -> Self:
        """Add entries whose `dataset` is set already."""
        added = [
            replace(one, case=self.metadata.case_of(one.owner, one.study_id)) for one in entries
        ]
        parts = [part for part in (self.keys, keys) if len(part)] or [keys]
        return replace(self, entries=[*self.entries, *added], keys=np.concatenate(parts))

    def with_studies(self, studies: Iterable[IndexEntry | Trace]) -> Self:
        """Add a trace for each new study, so that it can be removed even if it has no entry."""
        given = dict.fromkeys((one.owner, one.study_id, one.images) for one in studies)
        known = {(one.owner, one.study_id, one.images) for one in self.traces}
        return replace(
            self, traces=[*self.traces, *(Trace(*one) for one in given if one not in known)]
        )

    def with_traces(self, traces: Sequence[Trace]) -> Self:
        return replace(self._updated(traced=True), traces=traces)

    def replacing(self, earlier: IndexMetadata, added: Iterable[IndexEntry]) -> Self:
        """Inherit the secret and the removals of an earlier index. `filtered` applies them."""
        sources = {entry.dataset for entry in added} - self.metadata.datasets.keys()
        more = {name: train for name, train in earlier.datasets.items() if name in sources}
        datasets = self.metadata.datasets | more
        base = self._updated(secret=earlier.secret, removed=earlier.removed, datasets=datasets)
        return replace(base, entries=[], keys=self.keys[:0]).with_entries(self.entries, self.keys)

    def without(
        self, patients: Iterable[str], studies: Iterable[str], *, unknown: bool = False
    ) -> Self:
        """Remove patients and studies. An id removed before is accepted, so a rerun succeeds.

        With `unknown`, so is an id that it has never met, which then cannot be added either.
        """
        asked = [f"patient:{one}" for one in patients] + [f"study:{one}" for one in studies]
        named = {form for name in asked for form in _spellings(name)}
        records: list[IndexEntry | Trace] = [*self.entries, *self.traces]
        matched = [one for one in records if not named.isdisjoint(_ids(one))]
        found = {name for one in matched for name in _ids(one)}
        for name in () if unknown else asked:
            hashes = map(self.metadata.hashed, _spellings(name))
            if found.isdisjoint(_spellings(name)) and self.metadata.removed.isdisjoint(hashes):
                kind, _, written = name.partition(":")
                raise RepsNetError(
                    f'--remove-{kind} "{written}": the index has no such {kind}, so nothing was '
                    "removed. Give the id as the dataset has it: where ingest hashed the ids, "
                    "that is the hash in its studies.parquet, or in the --id-map. "
                    f"Or name the DATASET that has the {kind}."
                )
        # The same images can be there under other ids, as a corrected report's are.
        named.update(name for one in matched for name in _image_ids(one))
        removed = self.metadata.removed | set(map(self.metadata.hashed, named))
        return self.filtered(self.metadata.model_copy(update={"removed": removed}))

    def filtered(self, metadata: IndexMetadata) -> Self:
        """Take this metadata, and drop the entries and traces that it lists as removed."""
        kept = np.array([not metadata.is_removed(entry) for entry in self.entries], bool)
        traces = [trace for trace in self.traces if not metadata.is_removed(trace)]
        return type(self)(list(compress(self.entries, kept)), self.keys[kept], metadata, traces)

    def _updated(self, **metadata: object) -> Self:
        return replace(self, metadata=self.metadata.model_copy(update=metadata))


class DedupIndex:
    """A set of entries that matches on a study's ids, or on its images where the ids differ."""

    def __init__(self, entries: Iterable[IndexEntry]) -> None:
        self._seen = {identity for entry in entries for identity in self._identities(entry)}

    def __contains__(self, entry: IndexEntry) -> bool:
        return not self._seen.isdisjoint(self._identities(entry))

    @staticmethod
    def _identities(entry: IndexEntry) -> Iterator[tuple[str, ...]]:
        yield entry.owner, entry.study_id, entry.question, entry.answer
        if entry.images:
            yield entry.images, entry.question, entry.answer


def _spellings(name: str) -> set[str]:
    """An id as written, which format 2 hashed, and for a patient the key that splits use."""
    kind, _, written = name.partition(":")
    return {name, f"patient:{patient_key(written)}"} if kind == "patient" else {name}


def _ids(study: IndexEntry | Trace) -> list[str]:
    return [*_spellings(study.owner), f"study:{study.study_id}", *_image_ids(study)]


def _image_ids(study: IndexEntry | Trace) -> list[str]:
    return [f"images:{study.images}"] if study.images else []
