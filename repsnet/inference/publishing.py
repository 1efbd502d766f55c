"""Publishing a model with its index, so that a reader always finds a pair that belongs together."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.inference.forgetting import Forgetting
from repsnet.inference.metadata import (
    CARD,
    KIND,
    VERSION,
    ModelMetadata,
    index_uri,
    load_model,
    open_model,
)
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.registry import check_no_registry
from repsnet.progress import say, warn
from repsnet.retrieval.collection import Collection, DedupIndex
from repsnet.retrieval.entries import IndexEntry, Vectors, entries_of
from repsnet.retrieval.io import StoredIndex, inherited_metadata, save_collection
from repsnet.settings.schema import Settings
from repsnet.storage import files
from repsnet.storage.artefact import (
    Artefact,
    clear_replaced,
    find_artefact,
    kind_of,
    write_artefact,
)
from repsnet.storage.lease import lease
from repsnet.storage.manifest import file_digest, fingerprint_of

EmbedTexts = Callable[[Sequence[IndexEntry]], Vectors]


@dataclass(frozen=True)
class ModelFiles:
    card: ModelMetadata
    stats: ReferenceStats
    write_weights: Callable[[Path], None]  # the weights, configs and tokenizers

    @classmethod
    def of(cls, model: Artefact, card: ModelMetadata) -> Self:
        def copy(folder: Path) -> None:
            source = model.local_folder()
            for name in model.names():
                files.copy(source / name, folder / name)

        return cls(card, ReferenceStats.load(model, card.task), copy)

    def write(self, folder: Path) -> None:
        self.write_weights(folder)
        (folder / CARD).write_text(self.card.model_dump_json(indent=1), "utf-8")
        self.stats.save(folder)

    def without(self, before: Collection, after: Collection) -> Self:
        forgetting = Forgetting.of(self.card, self.stats, before, after)

        def write(folder: Path) -> None:
            self.write_weights(folder)
            forgetting.change_files(folder)

        return type(self)(forgetting.card, forgetting.stats, write)


def publish_pair(uri: str, model: ModelFiles, collection: Collection, shards: int) -> None:
    """The index goes first, beside the old model's. Then the model's manifest switches both."""
    with lease(index_uri(uri)):
        with write_artefact(uri, KIND, VERSION, overwrite=True) as folder:
            model.write(folder)
            listed = {name: file_digest(folder / name) for name in files.list_files(folder)}
            save_collection(collection, index_uri(uri), fingerprint_of(listed), shards, clear=False)
        clear_replaced(index_uri(uri))


def publish_without_index(uri: str, model: ModelFiles) -> None:
    """An earlier model's index goes with that model, unless `repsnet index` has changed it."""
    check_no_registry(uri)
    with lease(index_uri(uri)):
        old = _index_in_use(uri)
        if old and (inherited_metadata(old).removed or _foreign_entries(uri, old)):
            raise RepsNetError(
                f"{uri} has answers that `repsnet index` added, or a record of removed patients, "
                "and a model without data keeps neither. Use another folder."
            )
        with write_artefact(uri, KIND, VERSION, overwrite=True) as folder:
            model.write(folder)
        if old:
            files.remove_tree(index_uri(uri))


def replace_model(
    uri: str,
    model: ModelFiles,
    fresh: Collection,
    embed: EmbedTexts,
    earlier: str | None = None,
    shards: int = 1,
) -> None:
    """What `repsnet index` added to the model that is there, or removed from it, stays so.

    `earlier` is the model that is replaced, if it lies elsewhere. `shards` is for a first index.
    """
    check_no_registry(uri)
    earlier = earlier or uri
    with lease(index_uri(uri)):
        whole, old = fresh, _index_in_use(earlier)
        if old:
            added = _added(earlier, old, fresh.entries, model.card.settings)
            whole = fresh.replacing(inherited_metadata(old), added)
            if added:
                say(f"indexing the {len(added):,} answers that were added to the earlier model")
                whole = whole.with_entries(added, embed(added))
            with suppress(RepsNetError):
                whole = whole.with_studies(old.traces())
        kept = whole.filtered(whole.metadata)
        if barred := len(whole.entries) - len(kept.entries):
            warn(
                f"{barred:,} answers of patients or studies removed from {earlier} stay out of "
                "it. They are still in the dataset, and the weights were trained on them."
            )
        if barred or len(kept.traces) < len(whole.traces):
            model = model.without(whole, kept)
        publish_pair(uri, model, kept, old.shards if old else shards)


def check_replaceable(uri: str, settings: Settings, dataset: Dataset) -> None:
    """Refuse before a training what `replace_model` would refuse after it."""
    check_no_registry(uri)
    if old := _index_in_use(uri):
        inherited_metadata(old)
        _added(uri, old, entries_of(dataset.cases("train")), settings)


def copy_model(source: str, target: str, earlier: str | None = None) -> None:
    """With its index. An earlier copy of the same model stays as it is."""
    model, card = open_model(source)
    old = _index_in_use(target) if kind_of(target) else None
    if old and {model.fingerprint, find_artefact(target).fingerprint} <= old.models:
        return

    def embed(entries: Sequence[IndexEntry]) -> Vectors:
        from repsnet.inference.indexing import text_keys  # it imports PyTorch

        return text_keys(load_model(model, card), entries)

    stored = StoredIndex(index_uri(model.uri)).for_model(model.fingerprint)
    fresh = stored.collection()
    fresh = replace(fresh, metadata=fresh.metadata.with_earlier_model(model.fingerprint))
    replace_model(target, ModelFiles.of(model, card), fresh, embed, earlier, stored.shards)


def _index_in_use(uri: str) -> StoredIndex | None:
    if kind_of(index_uri(uri)) is None:
        return None
    stored = StoredIndex(index_uri(uri))
    with suppress(RepsNetError):  # without its model, it still knows who was removed
        return stored.for_model(find_artefact(uri).fingerprint)
    return stored


def _foreign_entries(uri: str, index: StoredIndex) -> list[IndexEntry]:
    """The answers that are not the training data of the model at `uri`."""
    trained_on = index.artefact.sources["dataset"]
    with suppress(RepsNetError):
        trained_on = open_model(uri)[1].dataset
    return [one for one in index.entries() if (one.dataset, one.split) != (trained_on, "train")]


def _added(
    uri: str, old: StoredIndex, training: Sequence[IndexEntry], settings: Settings
) -> list[IndexEntry]:
    """The old index's answers that are neither the old model's training data nor the new one's."""
    held = DedupIndex(training)
    added = [entry for entry in _foreign_entries(uri, old) if entry not in held]
    if added and not settings.model.contrasts:
        raise RepsNetError(
            f"{uri} has {len(added):,} answers that `repsnet index` added, and a model with "
            "no contrastive head needs their images to index them. Use another output; or drop "
            f"them with `repsnet index {uri} DATASET --overwrite` on the training data, and add "
            "them again afterwards."
        )
    return added
