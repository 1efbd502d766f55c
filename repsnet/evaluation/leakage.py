"""Data leakage: scored examples that were in the training set, or were added to the index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import index_uri
from repsnet.inference.predictor import Predictor
from repsnet.retrieval.entries import IndexEntry, entries_of
from repsnet.retrieval.io import StoredIndex

_INCOMPLETE = (
    "The index no longer holds all of the model's training answers. The controls, and the check "
    "for studies that the model was trained on, know only those that it holds."
)
_NO_RETRIEVAL = "The model has no index, so there is no retrieval control."
_NO_TRAINING = (
    "There is no training split, so the controls are chosen on the scored answers themselves, "
    "which favours them."
)


@dataclass(frozen=True)
class SeenInTraining:
    training: Sequence[IndexEntry]  # the controls' training set
    leaks: list[str]  # reasons why the scores may be too high
    warnings: list[str]


def check_leakage(predictor: Predictor, data: Dataset, split: Split) -> SeenInTraining:
    """Leakage warnings for a split. The index stands in for a training set that is not at hand."""
    metadata, scored = predictor.card, entries_of(data.cases(split))
    trained: list[IndexEntry] = []
    added: list[IndexEntry] = []
    for entry in predictor.index.entries if predictor.has_index else ():
        is_training = (entry.dataset, entry.split) == (metadata.dataset, "train")
        (trained if is_training else added).append(entry)
    leaks = list(_in_the_index(added, scored))
    if not metadata.dataset:  # the model has seen no data, and the controls still need some
        training = entries_of(data.cases("train"))
        warnings = [_NO_RETRIEVAL] * (not predictor.has_index) + [_NO_TRAINING] * (not training)
        return SeenInTraining(training or scored, leaks, warnings)
    if metadata.dataset == data.fingerprint:
        if split == "train" or (split == "validation" and metadata.settings.train.refit):
            leaks = [f"The model was trained on the {split} split, so these scores are too high."]
        return SeenInTraining(entries_of(data.cases("train")), leaks, [])
    if not trained and not added:
        raise RepsNetError(
            f"{predictor.uri}: its index is empty, so the controls have nothing to go by. "
            "Add a dataset with `repsnet index MODEL DATASET`."
        )
    stored = StoredIndex(index_uri(predictor.uri))
    complete = stored.metadata().datasets.get(metadata.dataset) == len(trained)
    leaks += _in_training(trained, scored)
    return SeenInTraining(trained or added, leaks, [] if complete else [_INCOMPLETE])


def _in_training(trained: Sequence[IndexEntry], scored: Sequence[IndexEntry]) -> Iterator[str]:
    seen = {(one.study_id, one.question, one.answer) for one in trained}
    if shared := sum((one.study_id, one.question, one.answer) in seen for one in scored):
        yield (
            f"The model was trained on another dataset, which shares the study id, question "
            f"and answer of {shared:,} of these {len(scored):,} examples. If they are the same "
            "studies, these scores are too high."
        )


def _in_the_index(added: Sequence[IndexEntry], scored: Sequence[IndexEntry]) -> Iterator[str]:
    """A warning of added reports for the same studies, whatever their wording."""
    indexed = {(name, one.question) for one in added for name in (one.study_id, one.images) if name}
    if shared := sum(
        (one.study_id, one.question) in indexed or (one.images, one.question) in indexed
        for one in scored
    ):
        yield (
            f"Reports that were added to the index answer {shared:,} of these {len(scored):,} "
            "examples, for the same study id or images. These scores are too high if they are the "
            "same studies."
        )
