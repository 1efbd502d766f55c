"""A dataset without the patients that were removed from a registry, for its next model."""

from repsnet.data.dataset import KIND, VERSION, Dataset
from repsnet.data.ingest import write_part
from repsnet.inference.metadata import find_index, open_model
from repsnet.progress import say
from repsnet.retrieval.entries import entries_of
from repsnet.retrieval.io import StoredIndex, inherited_metadata
from repsnet.storage.artefact import find_artefact, kind_of, stage_artefact
from repsnet.storage.holds import holding


def without_removed(dataset: str, model: str, copy: str) -> str:
    """`dataset`, if the model has removed none of its studies; or else `copy`, which lacks them."""
    stored, card = open_model(model)
    index = find_index(stored.uri, card)
    if not index or not (record := inherited_metadata(StoredIndex(index))).removed:
        return dataset
    with holding(dataset) as held:
        data = Dataset(held)
        cases = list(data.cases())
        kept = [case for case in cases if not record.is_removed(entries_of([case])[0])]
        if len(kept) == len(cases):
            return dataset
        sources = {"dataset": data.fingerprint, "removed": record.hashed(*sorted(record.removed))}
        if kind_of(copy) and find_artefact(copy).sources == sources:
            return copy
        say(f"leaving out {len(cases) - len(kept):,} studies that were removed from {model}")
        with stage_artefact(copy, KIND, VERSION, overwrite=True, sources=sources) as staging:
            write_part(staging, data, kept)
    return copy
