"""What the HTTP side asks of a model, and what comes back. No Ray, no PyTorch."""

import logging
import traceback
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from repsnet.inference.inputs import StudyInput
from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.replies import Reply, Similar
from repsnet.inference.study_parts import StudyPart
from repsnet.settings.schema import ImagesConfig


@dataclass(frozen=True)
class Sampling:
    """How a model reads a study. In a roll-out, a replica's may differ from the ingress's."""

    images: ImagesConfig
    earlier: bool  # whether it reads the earlier study

    @classmethod
    def of(cls, card: ModelMetadata) -> Self:
        return cls(card.settings.images, card.task.uses_earlier)


@dataclass(frozen=True)
class ModelInputs:
    sampling: Sampling
    images: StudyPart
    earlier: StudyPart | None = None
    model: str | None = None  # that made their pools, which mean nothing to another


@dataclass(frozen=True)
class Job:
    """A study to answer or, given `neighbours`, to find that many similar cases for."""

    study: StudyInput  # without its images
    neighbours: int | None = None
    inputs: Sequence[ModelInputs] = ()  # a replica takes those that were made for its model
    pools: bool = False  # only add this part of a series to its pool


@dataclass(frozen=True)
class Failure:
    """A value, not an exception: Ray logs exceptions, and a message may quote a question."""

    status: int
    detail: str


@dataclass(frozen=True)
class TextDelta:
    model: str
    question: int
    text: str


@dataclass(frozen=True)
class JobResult:
    model: str  # of the replica that did the work, which a roll-out may have replaced
    result: Reply | Similar | bytes | Failure | Sampling  # a pool; what none of the inputs had
    batch: int  # how many requests were worked on together


class BusyError(Exception):
    """Nothing is wrong with the request: it can be sent again later."""


class Backend(Protocol):
    """A model, wherever it runs. `run` and `stream` may raise BusyError."""

    async def run(self, job: Job) -> JobResult: ...

    def stream(self, job: Job) -> AsyncIterator[TextDelta | JobResult]: ...

    async def replicas(self) -> dict[str, int]:
        """How many are running, for "model" and for each shard."""
        ...


def unexpected(error: BaseException) -> Failure:
    """Log where it happened but not its message, which could hold patient text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("repsnet").error("%s in a request:\n%s", type(error).__name__, frames)
    return Failure(500, f"the server failed with {type(error).__name__}. Its log says where.")
