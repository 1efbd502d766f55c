"""The patients of a split that a model has neither been trained on nor can retrieve."""

from collections.abc import Iterable, Iterator, Sequence

from repsnet.data.dataset import Dataset
from repsnet.data.patients import patient_key
from repsnet.data.schema import Case, Split
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import find_index, open_model
from repsnet.retrieval.entries import IndexEntry, Trace, entries_of
from repsnet.retrieval.io import StoredIndex


def held_out_cases(models: Sequence[str], data: Dataset, split: Split) -> list[Case]:
    """The split's cases, without every patient of whom one of the models knows any study."""
    cases = list(data.cases(split))
    studies = entries_of(cases)
    known = {owner for model in models for owner in _known_owners(model, data, studies)}
    return [case for case in cases if case.study.owner not in known]


def _known_owners(uri: str, data: Dataset, studies: Sequence[IndexEntry]) -> set[str]:
    model, card = open_model(uri)
    if not (index := find_index(model.uri, card)):
        return set()
    stored = StoredIndex(index).for_model(model.fingerprint)
    record, refit = stored.metadata(), card.settings.train.refit
    known: list[IndexEntry | Trace] = [*stored.entries()]
    if card.dataset == data.fingerprint:
        splits: list[Split] = ["train", "validation"] if refit else ["train"]
        known += entries_of(data.cases(*splits))
    elif card.dataset and (refit or card.dataset not in record.datasets):
        # The index lacks some training answers. Its traces have every study, but not its split.
        if not record.traced:
            raise RepsNetError(
                f"{uri} does not record all the patients that it was trained on, so none is known "
                "to be held out. Give the dataset that it was trained on, or train it again."
            )
        known += stored.traces()
    names = set(_names(known))
    # A removed patient has left the index, and may still be in the weights.
    return {
        one.owner for one in studies if record.is_removed(one) or names.intersection(_names([one]))
    }


def _names(studies: Iterable[IndexEntry | Trace]) -> Iterator[str]:
    """What identifies each study in another dataset too: its patient, and its pixels."""
    for study in studies:
        kind, _, written = study.owner.partition(":")
        yield f"patient:{patient_key(written)}" if kind == "patient" else study.owner
        if study.images:
            yield f"images:{study.images}"
