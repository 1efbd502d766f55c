"""Embedding a dataset's answers as the keys of a model's index."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Example, Split
from repsnet.devices import assigned_device
from repsnet.inference.answering import map_cases
from repsnet.inference.metadata import load_model, open_model
from repsnet.models.batching import in_batches, memory_explained
from repsnet.models.interface import Model
from repsnet.progress import Progress
from repsnet.retrieval.index import IndexEntry, Vectors


@torch.no_grad()
def text_keys(model: Model, rows: Iterable[IndexEntry | Example]) -> Vectors:
    """With a contrastive head, an answer's key needs no image."""
    pairs = ((row.question, row.answer) for row in rows)

    def embed(batch: list[tuple[str, str]]) -> list[Vectors]:
        return [model.answer_keys(batch).cpu().numpy()]

    # Text is light, and in a large batch it can be sorted by length.
    return np.concatenate(list(in_batches(embed, pairs, 4096, "embedding an answer")))


@torch.no_grad()
def answer_keys(
    model: Model, dataset: Dataset, cases: Iterable[Case], count: int
) -> Iterator[Vectors]:
    """A vector for each example of `count` cases, a batch at a time."""
    progress = Progress("indexing", count)

    def embed(batch: list[Case]) -> list[Vectors]:
        if model.embeds_answers:
            keys = text_keys(model, (row for case in batch for row in case.examples))
        else:
            keys = model.queries(model.encode_cases(dataset, batch)).cpu().numpy()
        progress.advance(len(batch))
        return [keys]

    yield from map_cases(model, embed, cases, 256 if model.embeds_answers else 32)


class Embedder:
    """A stored model, loaded to embed studies, given by their rising indices in these splits."""

    def __init__(self, uri: str, dataset: Dataset, splits: Sequence[Split]) -> None:
        device = assigned_device()
        with memory_explained("loading the model"):
            self._model = load_model(*open_model(uri)).to(device)
        self._dataset, self._splits = dataset, splits

    def __call__(self, studies: Sequence[int]) -> Vectors:
        span = self._dataset.cases(*self._splits, start=studies[0], stop=studies[-1] + 1)
        wanted = set(studies)
        cases = (case for index, case in enumerate(span, studies[0]) if index in wanted)
        keys = answer_keys(self._model, self._dataset, cases, len(studies))
        return np.concatenate(list(keys))
