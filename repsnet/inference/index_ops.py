"""Building, extending, trimming and resharding a model's index. No weight changes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from repsnet.data.dataset import Dataset
from repsnet.data.schema import SPLITS, Split
from repsnet.errors import RepsNetError
from repsnet.inference.forgetting import UNTRACED
from repsnet.inference.metadata import ModelMetadata, index_uri, open_model
from repsnet.inference.publishing import ModelFiles, publish_pair
from repsnet.inference.registry import other_versions
from repsnet.inference.upgrades import remove_cached_upgrade
from repsnet.progress import say, warn
from repsnet.retrieval.collection import Collection, DedupIndex, IndexMetadata
from repsnet.retrieval.entries import IndexEntry, Vectors, entries_of
from repsnet.retrieval.io import (
    IndexSummary,
    StoredIndex,
    inherited_metadata,
    save_collection,
    summarise_index,
)
from repsnet.storage.artefact import Artefact, clear_replaced, kind_of, purge_older_generations
from repsnet.storage.files import Uri
from repsnet.storage.holds import holding
from repsnet.storage.lease import lease

# A model, a dataset, its splits and the places of studies in them -> a key for each example
Embed = Callable[[str, Dataset, Sequence[Split], Sequence[int]], Vectors]

MOST_SHARDS = 256
_NO_KEYS = np.empty((0, 0), np.float32)
_WHAT_REMAINS = (
    "of these studies, only the weights remain in this model, and weights can memorise a report. "
    "The dataset, the feature cache, evaluations, predictions and copies of the model may still "
    "hold them."
)


class IndexChange(IndexSummary):
    """The index as it is now, and how many answers the job touched."""

    added: int = 0
    duplicates: int = 0  # left out, since the index had them
    barred: int = 0  # left out, since their patient or study was removed
    removed: int = 0


def _embed_here(
    model: str, dataset: Dataset, splits: Sequence[Split], studies: Sequence[int]
) -> Vectors:
    from repsnet.inference.indexing import Embedder  # removing and resharding need no PyTorch

    return Embedder(model, dataset, splits)(studies)


def change_index(
    model: Uri,
    dataset: Uri | None = None,
    *,
    all_splits: bool = False,
    remove_patients: Sequence[str] = (),
    remove_studies: Sequence[str] = (),
    shards: int | None = None,
    overwrite: bool = False,
    unknown_ids: bool = False,
    embed: Embed = _embed_here,
) -> IndexChange:
    """Remove, then add, and publish it all as one generation; or change nothing."""
    removing = bool(remove_patients or remove_studies)
    _check(dataset, all_splits, removing, shards, overwrite)
    uri = open_model(model)[0].uri
    # The lease is held from the reading on, or a second job's removal could be undone.
    with lease(index_uri(uri)), nullcontext() if dataset is None else holding(dataset) as held:
        artefact, card = open_model(uri)
        data = Dataset(held) if held else None
        if data and not all_splits and not data.splits["train"]:
            raise RepsNetError(f"{data.uri}: the train split is empty. Pass --all-splits.")
        old, before = _stored(artefact, card, needed=data is None or removing, overwrite=overwrite)
        after, counts = before, {}
        if before and removing:
            known = before.with_studies(entries_of(data.cases())) if data else before
            after = known.without(remove_patients, remove_studies, unknown=unknown_ids)
            counts["removed"] = len(before.entries) - len(after.entries)
        if data:
            splits: Sequence[Split] = SPLITS if all_splits else ["train"]
            after, added = _add(after, uri, data, splits, embed)
            counts |= added
        assert after is not None
        shards = shards or (old.shards if old else 1)
        changed = overwrite or not (old and before) or _outline(before) != _outline(after)
        if before and removing and (changed or _has_features(card, before)):
            _remove(artefact, card, before, after, shards)
        elif changed or not (old and old.shards == shards and old.is_current()):
            save_collection(after, index_uri(uri), artefact.fingerprint, shards, clear=False)
        else:
            say("the index is up to date")
        clear_replaced(index_uri(uri))
        if removing:
            _purge(uri)
            for version in filter(kind_of, other_versions(uri)):
                _remove_from_version(version, after.metadata)
            warn(_WHAT_REMAINS)
        return IndexChange.model_validate(dict(summarise_index(index_uri(uri))) | counts)


def _stored(
    model: Artefact, card: ModelMetadata, *, needed: bool, overwrite: bool
) -> tuple[StoredIndex | None, Collection | None]:
    """The model's index, and what a change starts from. A rebuild keeps all but the answers."""
    uri = index_uri(model.uri)
    if not kind_of(uri):
        if needed:
            raise RepsNetError(
                f"{model.uri} has no index. Build one with `repsnet index MODEL DATASET`."
            )
        if card.dataset:
            warn(f"{uri} was missing, and with it any record of removed patients.")
        return None, None
    old = StoredIndex(uri)
    if not overwrite:
        old = old.for_model(model.fingerprint)
        return old, old.collection()
    with suppress(RepsNetError):  # a rebuild also mends another model's index, or a damaged one
        old = old.for_model(model.fingerprint)
        record = inherited_metadata(old).model_copy(update={"datasets": {}})
        return old, Collection([], _NO_KEYS, record, old.traces())
    lasting = inherited_metadata(old)
    return old, Collection(
        [], _NO_KEYS, IndexMetadata(secret=lasting.secret, removed=lasting.removed)
    )


def _outline(collection: Collection) -> tuple[object, ...]:
    return len(collection.entries), len(collection.traces), collection.metadata


def _has_features(card: ModelMetadata, collection: Collection) -> bool:
    """Whether the model may keep features of patients who were removed without traces."""
    return bool(card.dataset) and not collection.metadata.traced and UNTRACED not in card.warnings


def _remove(
    model: Artefact, card: ModelMetadata, before: Collection, after: Collection, shards: int
) -> None:
    if _has_features(card, before):
        warn(UNTRACED)
    rest = ModelFiles.of(model, card).without(before, before.filtered(after.metadata))
    blanked = {"removed_labels": rest.card.task.removed_labels}
    record = after.metadata.with_earlier_model(model.fingerprint).model_copy(update=blanked)
    publish_pair(model.uri, rest, replace(after, metadata=record), shards)
    model.remove_cached_copy()
    remove_cached_upgrade(model.fingerprint)


def _remove_from_version(uri: str, removals: IndexMetadata) -> None:
    """A registry's versions share a secret. Any of them may be served, or rolled back to."""
    if not kind_of(index_uri(uri)):
        return
    with lease(index_uri(uri)):
        model, card = open_model(uri)
        stored = StoredIndex(index_uri(uri)).for_model(model.fingerprint)
        if (own := stored.metadata()).secret != removals.secret:  # its index was made anew
            warn(f"{uri} does not share this model's removals. Run the same command on it.")
        elif not removals.removed <= own.removed:
            before = stored.collection()
            removed = {"removed": before.metadata.removed | removals.removed}
            after = before.filtered(before.metadata.model_copy(update=removed))
            _remove(model, card, before, after, stored.shards)
        _purge(uri)


def _purge(model: str) -> None:
    for folder in (index_uri(model), model):
        purge_older_generations(folder)


def _check(
    dataset: Uri | None, all_splits: bool, removing: bool, shards: int | None, overwrite: bool
) -> None:
    if shards is not None and not 1 <= shards <= MOST_SHARDS:
        raise RepsNetError(f"--shards {shards} is out of range. Use 1 to {MOST_SHARDS}.")
    if dataset is None and (overwrite or all_splits):
        flag = "--overwrite" if overwrite else "--all-splits"
        raise RepsNetError(f"{flag} needs a DATASET. Give one, or leave the flag out.")
    if dataset is None and not removing and shards is None:
        raise RepsNetError(
            "nothing to do. Give a DATASET, --shards, --remove-patient or --remove-study."
        )
    if overwrite and removing:
        raise RepsNetError("--overwrite cannot go with a removal. Run one after the other.")


def _add(
    held: Collection | None,
    model: str,
    data: Dataset,
    splits: Sequence[Split],
    embed: Embed,
) -> tuple[Collection, dict[str, int]]:
    """Only the studies that bring something new are embedded."""
    holdings = DedupIndex(held.entries if held else ())
    counts = {"duplicates": 0, "barred": 0}
    studies: list[int] = []
    entries: list[IndexEntry] = []
    wanted: list[bool] = []
    for place, case in enumerate(data.cases(*splits)):
        own = entries_of([case])
        if held and held.metadata.is_removed(own[0]):
            counts["barred"] += len(own)
            continue
        new = [entry not in holdings for entry in own]
        counts["duplicates"] += new.count(False)
        if any(new):
            studies.append(place)
            entries += compress(own, new)
            wanted += new
    if counts["barred"]:
        warn(f"{counts['barred']:,} answers of removed patients or studies stay out of the index.")
    if unread := sum(count for split, count in data.splits.items() if split not in splits):
        say(f"{unread:,} validation and test answers are left out; --all-splits would add them")
    if studies:
        keys = embed(model, data, splits, studies)[np.array(wanted)]
        new_ones = entries, keys, data.fingerprint, data.splits["train"]
        held = held.with_dataset(*new_ones) if held else Collection.create(*new_ones)
    elif not (held and held.metadata.datasets):
        raise RepsNetError(f"{data.uri}: all its studies were removed. Index another dataset.")
    known = held.with_studies(entries_of(data.cases())).filtered(held.metadata)
    return known, counts | {"added": len(entries)}
