"""The model interface: all that the trainer, the predictor and the server know of a family."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from typing_extensions import TypeVar

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Example, Kind, Study
from repsnet.errors import RepsNetError
from repsnet.findings.check import Plan
from repsnet.models.batch import Batch, Findings, Sample, StepContext, Targets, TrainData
from repsnet.models.calibration import ClassifierLogits
from repsnet.models.change_planner import ChangePlanner, PredictedChange
from repsnet.models.decoding import Hypothesis, Streamer
from repsnet.models.encoders.snapshots import BackboneSource
from repsnet.models.image_encoding import ImageEncoder, frozen_copy
from repsnet.models.image_features import ImageFeatures
from repsnet.models.image_tokens import (
    ImageTokens,
    NormalisedFeatures,
    RoleEmbedding,
    Standardiser,
    series_evidence,
)
from repsnet.models.planner import Planner, PlannerPrediction
from repsnet.models.series_scanner import scans_series
from repsnet.models.slice_scorer import SliceScorer
from repsnet.models.task import Task
from repsnet.models.transfer import upload
from repsnet.retrieval.entries import SearchFilter
from repsnet.settings.schema import DecodingConfig, Settings
from repsnet.text.words import words

_WORD_BUCKETS = 256  # of a question, in the default search vector


@dataclass(frozen=True)
class Encoded:
    """Questions about a batch of studies, one row a question. A family may add to it."""

    images: ImageTokens  # by study, as are the next two
    features: NormalisedFeatures
    contexts: Sequence[str | None]
    questions: Sequence[str]
    study: Tensor  # (questions,), the study of each
    field: Tensor  # (questions,), its index in `task.fields`, or -1
    study_numbers: Sequence[int]  # `study`, on the host
    earlier_features: NormalisedFeatures | None  # of `images.earlier`
    earlier_reports: Sequence[str | None]  # by study

    def has_earlier_images(self, study: int) -> bool:
        return self.images.earlier is not None and self.images.earlier.counts[study] > 0

    def has_earlier(self, study: int) -> bool:
        return self.has_earlier_images(study) or self.earlier_reports[study] is not None

    def __getitem__(self, rows: Sequence[int]) -> Self:
        """Every tensor that is a field has a row for each question."""
        index = upload(rows, self.study.device, torch.long)
        tensors: dict[str, Any] = {
            name: one.index_select(0, index)
            for name, one in vars(self).items()
            if isinstance(one, Tensor)
        }
        return replace(
            self,
            questions=[self.questions[row] for row in rows],
            study_numbers=[self.study_numbers[row] for row in rows],
            **tensors,
        )


def earlier_reports(studies: Iterable[Study]) -> list[str | None]:
    return [study.earlier.report if study.earlier else None for study in studies]


@dataclass(frozen=True)
class Conditioning:
    """What one text is written from, besides its study and its question."""

    findings: Findings
    plan: Plan | None  # the same findings by name, where the text has to state them
    retrieved: Sequence[str]  # other patients' texts, nearest first


@dataclass(frozen=True)
class CopiedWeights:
    """The names of a model's weights, by what a warm start did with them."""

    loaded: list[str]
    partly: list[str]  # the rows of the answers or tokens that both models have
    fresh: list[str]


E = TypeVar("E", bound=Encoded, default=Any)
T = TypeVar("T", bound=Targets, default=Any)

# Gives a text for each row. A row's streamer gets its tokens as they settle.
TextGenerator = Callable[[E, Sequence[Conditioning], Mapping[int, Streamer]], list[Hypothesis]]


class Objective(Protocol):
    """Losses to minimise. A model is its own supervised objective."""

    @property
    def loss_names(self) -> Sequence[str]: ...

    def __call__(self, batch: Batch[Any], step: StepContext) -> dict[str, Tensor]: ...


class Saliency(Protocol):
    """Where in one study's images an answer comes from. A map is (images, grid²), not negative."""

    def of_label(self, question: str, label: int) -> Tensor: ...

    def of_text(
        self,
        question: str,
        text: Hypothesis | None,
        retrieved: Sequence[str],
        sentences: Sequence[Sequence[int]],
    ) -> tuple[Tensor, list[Tensor]]:
        """A map for all these sentences, given by their tokens' indices, and one for each."""
        ...


class Model(nn.Module, ABC, Generic[E, T]):
    """A model of any family. The abstract methods are needed; the others have a plain default.

    All families share what rests on image tokens alone: the feature cache, the standardiser, the
    planner and the out-of-distribution warning.
    """

    support_studies: Sequence[str] = ()  # the study of each row that `forget` can drop

    def __init__(self, settings: Settings, task: Task, vision: ImageEncoder) -> None:
        super().__init__()
        self.settings, self.task, self.vision = settings, task, vision
        self.standardiser = Standardiser(vision.channels)
        self.planner = Planner(task, vision.channels) if task.planner else None
        self.change_planner: ChangePlanner | None = None
        if self.planner is not None and task.planner and task.planner.changes:
            self.change_planner = ChangePlanner(task, self.planner)
        self.roles = None if task.scored is None else RoleEmbedding(vision.channels)
        self.slice_scorer: SliceScorer | None = None
        self.scout: ImageEncoder | None = None
        if task.scored is not None and scans_series(settings):
            self.slice_scorer = SliceScorer(task.scored, vision.channels)
            self.scout = None if settings.model.vision.frozen else frozen_copy(vision)

    @property
    def device(self) -> torch.device:
        return self.vision.device

    @cached_property
    def image_features(self) -> ImageFeatures:
        return ImageFeatures(
            self.vision,
            self.settings,
            earlier=self.task.uses_earlier,
            scorer=self.slice_scorer,
            scout=self.scout,
        )

    # Building, saving and loading

    @classmethod
    def backbones(cls, settings: Settings) -> Sequence[BackboneSource]:
        """The pretrained networks that `create` loads, for mirrors and for checks before a job."""
        return []

    @classmethod
    def stored_backbones(cls, folder: Path, settings: Settings) -> Sequence[BackboneSource]:
        """Those that `load` needs besides this folder, at their exact revisions."""
        return []

    @property
    def is_self_contained(self) -> bool:
        """Whether `save` writes all that `load` needs."""
        return True

    @classmethod
    def native_image_size(cls, settings: Settings) -> int:
        """The side that its backbone was pretrained on, for `import`."""
        return settings.images.size

    @classmethod
    @abstractmethod
    def check(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> None:
        """Raise what `create` would, as far as that can be told without fetching weights."""

    @classmethod
    @abstractmethod
    def create(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> Self:
        """Untrained, on the CPU, and the same on every worker. `cases` can be read repeatedly."""

    @classmethod
    def without_weights(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> Self:
        """What `create` gives, for its sizes: it need neither fetch nor initialise any weights."""
        return cls.create(settings, task, cases)

    @classmethod
    @abstractmethod
    def image_encoder(cls, settings: Settings) -> ImageEncoder:
        """The `vision` that `create` would give, alone, to fill the feature cache with."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, settings: Settings, task: Task) -> Self:
        """What `save` wrote, on the CPU."""

    @torch.no_grad()
    def warm_start(self, source: Self) -> CopiedWeights:
        """Copy every trained weight that the other model has under the same name and shape."""
        old, copied = source.state_dict(), CopiedWeights([], [], [])
        for name, weight in self.named_parameters():
            if weight.requires_grad and name in old and old[name].shape == weight.shape:
                weight.copy_(old[name])
                copied.loaded.append(name)
            elif weight.requires_grad:
                copied.fresh.append(name)
        return copied

    @classmethod
    def forget(cls, folder: Path, settings: Settings, task: Task, rows: Set[int]) -> None:
        """Drop these rows of `support_studies` from a saved model's files."""

    # Training

    def prepare(self, data: TrainData) -> list[str]:
        """Fit what needs no gradient, and return warnings. Every worker calls this."""
        return []

    @abstractmethod
    def collator(self) -> Callable[[Sequence[Sample]], T]:
        """Turns samples into labels and tokens. It runs in the data loader's processes."""

    @property
    @abstractmethod
    def loss_names(self) -> Sequence[str]: ...

    @abstractmethod
    def forward(self, batch: Batch[T], step: StepContext) -> dict[str, Tensor]:
        """This batch's part of each loss, so that the parts add up to the global batch's mean.

        Every worker calls it, even with no samples. A loss that has no rows here may be left out.
        """

    def shard_units(self) -> list[nn.Module]:
        """The large blocks that FSDP2 gathers one at a time. All else is gathered at once.

        Whatever the batch, even an empty one, `forward` must call each once and the backward pass
        reach the same ones. They share no weights, and `prepare` and `answer_keys` call none.
        """
        return []

    @property
    def is_sharded(self) -> bool:
        """Whether FSDP2 holds its units. A pass that fails then leaves the workers out of step."""
        return any(hasattr(unit, "reshard") for unit in self.shard_units())

    def last_layers(self) -> list[nn.Module]:
        """Large modules that `forward` runs after the rest, so their gradients can travel first."""
        return self.shard_units()

    def learning_rate(self, parameter: str) -> float:
        """The peak rate for the parameter of this name."""
        return self.settings.train.learning_rate

    @property
    def retrieves(self) -> bool:
        """Whether its texts are conditioned on retrieved ones."""
        return self.generates and self.settings.model.prior.neighbours > 0

    def retrieve_for(
        self, encoded: E, samples: Sequence[Sample], examples: Sequence[Example], step: StepContext
    ) -> list[list[str]]:
        """The texts that each training example is conditioned on: other patients', or none.

        `encoded` has a row for each example, and `samples` are its studies. The one search is
        where a step waits for a GPU, since the texts that it finds are the decoder's input.
        """
        settings = self.settings.model.prior
        own = [samples[study] for study in encoded.study_numbers]
        texts: list[list[str]] = [[] for _ in examples]
        rows = [row for row, one in enumerate(own) if not one.drops("prior", settings.dropout)]
        if not settings.neighbours or not rows:
            return texts
        if settings.source == "own":
            return [[one.answer] * (row in rows) for row, one in enumerate(examples)]
        assert step.index is not None
        with torch.no_grad():
            queries = self.queries(encoded).cpu().numpy()[rows]
        filters = [self.search_filter(examples[row].question, "open") for row in rows]
        owners = [own[row].study.owner for row in rows]
        found = step.index.search_others(queries, filters, owners, settings.neighbours)
        for row, hits in zip(rows, found, strict=True):
            texts[row] = [hit.entry.answer for hit in hits]
        return texts

    def self_critical(self, data: TrainData) -> Objective:
        raise RepsNetError("train.scst.epochs: this model family does not offer it. Set it to 0.")

    # Answering

    @abstractmethod
    def encode(
        self,
        images: ImageTokens,
        contexts: Sequence[str | None],
        questions: Sequence[Sequence[str]],
        earlier_reports: Sequence[str | None] = (),
    ) -> E:
        """Each study, given by its images, context and earlier report, with its questions."""

    def pair_up(
        self,
        images: ImageTokens,
        contexts: Sequence[str | None],
        questions: Sequence[Sequence[str]],
        earlier_reports: Sequence[str | None] = (),
    ) -> Encoded:
        """The part of `encode` that all families share."""
        texts = [question for asked in questions for question in asked]
        study = [number for number, asked in enumerate(questions) for _ in asked]
        if not self.task.uses_earlier:
            images, earlier_reports = images.with_earlier(None), ()
        elif images.earlier and not any(images.earlier.counts):
            images = images.with_earlier(None)
        reports = [one if one and one.strip() else None for one in earlier_reports]
        return Encoded(
            images,
            self.standardiser(images),
            contexts if self.task.uses_context else [None] * len(contexts),
            texts,
            upload(study, self.device),
            upload([self.task.field_number(text) for text in texts], self.device),
            study,
            self.standardiser(images.earlier) if images.earlier else None,
            reports or [None] * len(contexts),
        )

    def encode_cases(self, dataset: Dataset, cases: Sequence[Case]) -> E:
        return self.encode(
            self.image_features.of_studies(dataset, [case.study for case in cases]),
            [case.study.context for case in cases],
            [[example.question for example in case.examples] for case in cases],
            earlier_reports(case.study for case in cases),
        )

    def encode_batch(self, batch: Batch[T]) -> E:
        assert batch.images is not None
        return self.encode(
            self.image_features.of_batch(batch.images),
            [sample.context for sample in batch.samples],
            [[example.question for example in sample.examples] for sample in batch.samples],
            earlier_reports(sample.study for sample in batch.samples),
        )

    def plan(self, encoded: E) -> list[PlannerPrediction]:
        """The planner's prediction for each study; empty ones without a planner."""
        if self.planner is None:
            return [PlannerPrediction() for _ in encoded.contexts]
        return self.planner.predictions(self.planner(encoded.features, encoded.contexts))

    def plan_changes(self, encoded: E) -> list[dict[int, PredictedChange]]:
        """For each study, by field number: the changes that can be told well enough."""
        compared = encoded.earlier_features or any(encoded.earlier_reports)
        if self.planner is None or self.change_planner is None or not compared:
            return [{} for _ in encoded.contexts]
        return self.change_planner.predictions(
            self.planner, encoded.features, encoded.earlier_features, encoded.earlier_reports
        )

    def guess_kinds(self, encoded: E) -> list[Kind]:
        """For questions whose kind neither the caller nor the training data gives."""
        return [max(self.task.kinds_learned or ["open"])] * len(encoded.questions)

    @abstractmethod
    def classify(self, encoded: E) -> ClassifierLogits:
        """Uncalibrated logits over `task.answers`. Called only if there are any."""

    @property
    @abstractmethod
    def logit_scales(self) -> Tensor:
        """The stored buffer that calibration sets, and `ClassifierLogits.logits` takes."""

    def closed_logits(self, encoded: E) -> ClassifierLogits:
        """`classify`, with what a study's slices say for a field's answers added to the probe's."""
        logits, scored = self.classify(encoded), self.task.scored
        if not scored:
            return logits
        fields, labels = upload(scored, self.device).T
        evidence = series_evidence(encoded.images.layouts, len(scored), self.device)
        own = evidence[encoded.study] * (encoded.field[:, None] == fields)
        return replace(
            logits, probed=logits.probed.index_add(1, labels, own.to(logits.probed.dtype))
        )

    def probabilities(self, encoded: E) -> Tensor:
        return self.closed_logits(encoded).probabilities(self.logit_scales)

    @property
    @abstractmethod
    def generates(self) -> bool:
        """If not, the composer writes its texts."""

    @abstractmethod
    def generator(self, decoding: DecodingConfig) -> TextGenerator[E]:
        """Called once for many batches, and only if it `generates`."""

    def text_bytes(self, decoding: DecodingConfig, images: int, dtype: torch.dtype) -> int | None:
        """The memory that one text about so many images takes, with backbones autocast to `dtype`.

        It sizes a GPU's batches. With None they start as large as a CPU's.
        """
        return None

    @abstractmethod
    def detokenise(self, tokens: Sequence[int]) -> str:
        """The text of a hypothesis's tokens, or of their start."""

    def input_warnings(self, questions: Sequence[str]) -> Iterator[str]:
        """What the model will not read of these questions."""
        return iter(())

    # Optional: retrieval, out-of-distribution questions and heatmaps

    def search_filter(self, question: str, kind: Kind) -> SearchFilter:
        """A report's field retrieves only its own answers."""
        if not self.task.has_data:  # it cannot tell which kind an index's answers would be
            return SearchFilter(None)
        number = self.task.field_number(question)
        own = number >= 0 and self.task.fields[number].kind == kind
        return SearchFilter(kind, question if own else None)

    def queries(self, encoded: E) -> Tensor:
        """Unit vectors to search the index with: by default, the study and the question's words.

        Unless it `embeds_answers`, the index holds these same vectors for the training studies.
        """
        bags = torch.zeros(len(encoded.questions), _WORD_BUCKETS)
        for row, question in enumerate(encoded.questions):
            bags[row, [zlib.crc32(word.encode()) % _WORD_BUCKETS for word in words(question)]] = 1
        return self.joined_query(encoded, upload(bags, self.device))

    @staticmethod
    def joined_query(encoded: Encoded, questions: Tensor) -> Tensor:
        parts = encoded.features.study[encoded.study], questions
        return normalize(torch.cat([normalize(one.float(), dim=-1) for one in parts], -1), dim=-1)

    @property
    def embeds_answers(self) -> bool:
        """Whether an answer's key in the index needs no image."""
        return False

    def answer_keys(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        """Unit vectors for (question, answer) pairs, if it `embeds_answers`."""
        raise NotImplementedError

    def question_features(self, questions: Sequence[str]) -> Tensor | None:
        """Unit vectors by which an unfamiliar question shows."""
        return None

    @property
    def draws_heatmaps(self) -> bool:
        return type(self).saliency is not Model.saliency

    def saliency(
        self, images: ImageTokens, context: str | None, findings: Findings
    ) -> Saliency | None:
        """For one study's heatmaps."""
        return None
