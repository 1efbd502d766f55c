"""What a model trains on: samples, collated batches, and what a step knows beyond its batch."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, Protocol, TypeVar

from torch import Tensor

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Example, Study
from repsnet.distributed import DistContext
from repsnet.models.image_features import ImageBatch, ImageFeatures
from repsnet.retrieval.index import AnswerIndex

Item = TypeVar("Item")
Findings = Mapping[int, int]  # a study's closed fields: field number -> label

DERIVED = "derived"  # the id and category of an example that the labeller made from a report
_CONTEXT_DROPOUT = 0.25  # so that the model also works on a study that comes without context
_EARLIER_DROPOUT = 0.15  # of the whole earlier study; and then of its images, and of its report


def is_derived(example: Example) -> bool:
    return example.id == DERIVED and example.category == DERIVED


def report_of(case: Case) -> str:
    """All of its open answers."""
    return "\n\n".join(row.answer for row in case.examples if row.kind == "open")


@dataclass(frozen=True, slots=True)
class Sample:
    """One study with some of its examples. A global batch holds `train.batch_size` of these."""

    study: Study
    examples: tuple[Example, ...]
    findings: Findings  # the true ones, of the whole study
    seed: int = 0  # for augmentation and dropout, whichever worker gets the sample

    def drops(self, what: str, probability: float) -> bool:
        """A seeded draw: whether this visit goes without `what`."""
        return random.Random(f"{self.seed} {what}").random() < probability

    @property
    def context(self) -> str | None:
        """The study's context, after dropout."""
        return None if self.drops("context", _CONTEXT_DROPOUT) else self.study.context

    def after_earlier_dropout(self) -> "Sample":
        """Sometimes without the earlier study, or its images or report, as a caller may come."""
        if (earlier := self.study.earlier) is None or self.drops("earlier", _EARLIER_DROPOUT):
            earlier = None
        elif earlier.report and self.drops("earlier images", _EARLIER_DROPOUT):
            earlier = replace(earlier, study=Study(earlier.study.id, ()))
        elif self.drops("earlier report", _EARLIER_DROPOUT):
            earlier = replace(earlier, report=None)
        return replace(self, study=replace(self.study, earlier=earlier))


class Samples(Protocol):
    """The training studies, each with all of its examples."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> Sample: ...

    def __iter__(self) -> Iterator[Sample]: ...


def evenly_spaced(samples: Samples, most: int) -> Iterator[Sample]:
    return (samples[number] for number in range(0, len(samples), 1 + len(samples) // most))


def batched(items: Iterable[Item], size: int = 32) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


@dataclass(frozen=True)
class TrainData:
    """The data of one fit, as one worker sees it."""

    dataset: Dataset
    samples: Samples
    dist: DistContext

    def sampled_tokens(self, features: ImageFeatures, most: int) -> Iterator[Tensor]:
        """(images, 1 + regions, channels) of so many studies, a few at a time: for statistics."""
        studies = (replace(one.study, earlier=None) for one in evenly_spaced(self.samples, most))
        for batch in batched(studies, 8):
            images = features.of_studies(self.dataset, batch)
            yield images.tokens[images.mask]


class Targets(Protocol):
    """What a family's collator makes of some samples: labels, tokens and the like."""

    @property
    def counts(self) -> Mapping[str, int]:
        """What the losses are means over, such as tokens. Every batch has the same keys."""
        ...


T = TypeVar("T", bound=Targets)


@dataclass(frozen=True)
class Batch(Generic[T]):
    """One worker's part of one forward pass. It may have no samples, and then has no images."""

    samples: Sequence[Sample]
    images: ImageBatch | None
    targets: T


@dataclass(frozen=True)
class StepContext:
    """What a forward pass needs from the rest of the global batch."""

    totals: Mapping[str, int]  # `Targets.counts`, summed over workers and accumulated passes
    dist: DistContext
    index: AnswerIndex | None = None  # of the training answers, for a model that retrieves
