"""A stored model, loaded and ready to answer."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Kind
from repsnet.devices import assigned_device
from repsnet.errors import RepsNetError
from repsnet.imaging.opening import open_study
from repsnet.imaging.study import StudyImages
from repsnet.inference.answering import Answerer, CaseAnswers, StudyOutput
from repsnet.inference.explanations import add_explanations
from repsnet.inference.inputs import Images, ImageSource, StudyInput, checked
from repsnet.inference.metadata import (
    NO_INDEX,
    ModelMetadata,
    find_index,
    index_uri,
    load_model,
    model_uri,
    open_model,
)
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.reading import Reading, StudyReader
from repsnet.inference.replies import Reply, Report, Similar
from repsnet.inference.study_parts import StudyPart
from repsnet.inference.templates import Template, choose_template, filled
from repsnet.inference.warnings import DEGRADED, NO_HEATMAPS, ReplyWarnings
from repsnet.models.batching import memory_explained
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.interface import Model
from repsnet.progress import Progress
from repsnet.retrieval.index import AnswerIndex, Searcher
from repsnet.retrieval.io import load_index
from repsnet.settings.load import override_decoding
from repsnet.settings.schema import DecodingConfig
from repsnet.storage.artefact import Artefact
from repsnet.storage.files import Uri
from repsnet.storage.holds import undisturbed

__all__ = ["CaseAnswers", "Predictor", "StudyInput"]

T = TypeVar("T")

StudySource = ImageSource | Sequence[ImageSource] | StudyImages


class Predictor:
    """A model with any index, made by `Predictor.load`. One thread may use it at a time."""

    def __init__(
        self,
        artefact: Artefact,
        card: ModelMetadata,
        searcher: Searcher | None,
        decoding: DecodingConfig,
        device: torch.device | str | None,
    ) -> None:
        self.uri, self.fingerprint, self.card = artefact.uri, artefact.fingerprint, card
        self._artefact, self._searcher = artefact, searcher
        self._decoding, self._device = decoding, device

    @classmethod
    def load(
        cls,
        uri: Uri,
        overrides: Sequence[str] = (),
        *,
        searcher: Searcher | None = None,
        device: torch.device | str | None = None,
        lazy: bool = False,
    ) -> "Predictor":
        """Load a model or run folder, with changes such as `decoding.beams=4`.

        Given a `searcher`, it searches with that and loads no index. Without a `device`, it takes
        the one that Ray assigned, or outside Ray a GPU if there is one. With `lazy`, it takes no
        device and reads no weights until it is asked something.
        """
        model = model_uri(uri)

        def load() -> Predictor:
            artefact, card = open_model(model)
            decoding, index = override_decoding(card.settings, overrides), None
            if searcher is None and (stored := find_index(artefact.uri, card)):
                index = load_index(stored, artefact.fingerprint)
            predictor = cls(artefact, card, searcher or index, decoding, device)
            if not lazy:
                _ = predictor._warnings  # which needs all the rest
            return predictor

        return undisturbed(load, model, index_uri(model))

    @cached_property
    def _stats(self) -> ReferenceStats:
        return ReferenceStats.load(self._artefact, self.card.task)

    @cached_property
    def _answerer(self) -> Answerer:
        device = torch.device(self._device or assigned_device())
        if device.type == "cuda" and isinstance(self._searcher, AnswerIndex):
            self._searcher.search_on_gpu(device.index or 0)
        with memory_explained("loading the model"):
            # The caller's decoding also says in which precision images are encoded.
            settings = self.card.settings.model_copy(update={"decoding": self._decoding})
            card = self.card.model_copy(update={"settings": settings})
            model = load_model(self._artefact, card).requires_grad_(False).to(device)
            return Answerer(model, self._searcher, self._decoding, self._stats.outcomes)

    @cached_property
    def _warnings(self) -> ReplyWarnings:
        return ReplyWarnings(self.card, self._model, self._stats)

    @cached_property
    def _reader(self) -> StudyReader:
        return StudyReader(self.card, self._model.image_features)

    @property
    def _model(self) -> Model:
        return self._answerer.model

    @property
    def has_index(self) -> bool:
        return self._searcher is not None

    @property
    def index(self) -> AnswerIndex:
        if not self.has_index:
            raise RepsNetError(NO_INDEX)
        assert isinstance(self._searcher, AnswerIndex), "this predictor was given a searcher"
        return self._searcher

    def answer(
        self,
        images: StudySource,
        questions: str | Sequence[str] = (),
        *,
        context: str | None = None,
        kind: Kind | None = None,
        heatmaps: bool = False,
        given: Mapping[str, str] | None = None,
        earlier: StudySource | None = None,
        earlier_report: str | None = None,
    ) -> Reply:
        """Answer questions about one study; with none, the model's own: its report's fields.

        `given` fixes closed fields, by question or by finding, and the text follows them.
        `earlier` and `earlier_report` are the patient's earlier study, to compare with.
        """
        asked = [questions] if isinstance(questions, str) else list(questions)
        kinds = [kind] * len(asked or self.card.task.fields)
        study = StudyInput(_open(images), asked, context, kinds, heatmaps, given=given or {})
        return self._alone(replace(study, earlier=_open(earlier), earlier_report=earlier_report))

    def report(
        self,
        images: StudySource,
        template: Template | Uri | None = None,
        *,
        context: str | None = None,
        heatmaps: bool = False,
        given: Mapping[str, str] | None = None,
        earlier: StudySource | None = None,
        earlier_report: str | None = None,
    ) -> Report:
        """Fill in a template: a shipped one's name, a YAML file, or by default the model's own."""
        chosen = choose_template(template, self.card.task)
        questions = [one.question for one in chosen.questions]
        kinds = [one.kind for one in chosen.questions]
        study = StudyInput(_open(images), questions, context, kinds, heatmaps, given=given or {})
        study = replace(study, earlier=_open(earlier), earlier_report=earlier_report)
        return filled(chosen, self._alone(study))

    def answer_all(self, studies: Sequence[StudyInput]) -> list[Reply | RepsNetError]:
        """Answer in one batch. A bad study gets its error, and harms no other."""
        results: dict[int, Reply | RepsNetError] = {}
        good: dict[int, Reading] = {}
        for at, study in enumerate(studies):
            try:
                own = replace(checked(study, self.card.task), on_text=_guarded(study, at, results))
                good[at] = _result(self._reader.read(own))
            except RepsNetError as error:
                results[at] = error
        if good:
            tokens, inputs = self._reader.tokens([*good.values()]), [r.study for r in good.values()]
            batch = self._answerer.answer(ImageTokens.joined(tokens), inputs)
            for (at, reading), images, output in zip(good.items(), tokens, batch, strict=True):
                if at not in results:
                    self._explain(reading.study, images, output)
                    results[at] = self._reply(reading, images, [output])
        return [results[at] for at in range(len(studies))]

    def answer_in_steps(self, study: StudyInput, parts: Iterable[slice]) -> Iterator[Reply | None]:
        """None after each step, when the predictor is free for other work, and at last the reply.

        The first steps look at the images, and each other answers one part of the questions.
        """
        reading = yield from self._reader.read(checked(study, self.card.task))
        study, [tokens], outputs = reading.study, self._reader.tokens([reading]), []
        for part in parts:
            yield None
            kinds = study.kinds and study.kinds[part]
            send = study.on_text and _shifted(study.on_text, part.start or 0)
            step = replace(study, questions=study.questions[part], kinds=kinds, on_text=send)
            outputs += self._answerer.answer(tokens, [step])
            self._explain(study, tokens, outputs[-1])
        yield self._reply(reading, tokens, outputs)

    def pool_in_steps(self, part: StudyPart) -> Iterator[bytes | None]:
        """None after each step, and at last the `pool` for the study's next part."""
        pooled = yield from self._reader.pooled(part)
        yield pooled.pool.to_bytes()

    def similar(
        self,
        images: StudySource,
        question: str | None = None,
        count: int = 5,
        context: str | None = None,
    ) -> Similar:
        """The nearest training answers to a question; by default, to the report's first text."""
        study = StudyInput(_open(images), [] if question is None else [question], context)
        *_, similar = self.similar_in_steps(study, count)
        assert similar is not None
        return similar

    def similar_in_steps(self, study: StudyInput, count: int) -> Iterator[Similar | None]:
        """As `answer_in_steps`, for the study's first question. An earlier study plays no part."""
        if not self.has_index:
            raise RepsNetError(NO_INDEX)
        if count < 1:
            raise RepsNetError(f"count: {count} is too few. Ask for 1 or more.")
        own = sorted(self.card.task.fields, key=lambda field: field.kind != "open")
        asked = study.questions[:1] or [field.question for field in own[:1]]
        study = checked(StudyInput(study.images, asked, study.context), self.card.task)
        reading = yield from self._reader.read(study)
        [tokens] = self._reader.tokens([reading])
        found = self._answerer.nearest(tokens, study.questions[0], study.context, count)
        yield Similar(
            model=self.fingerprint,
            cases=self._answerer.quoted(found.hits[0]),
            series=reading.own.series,
            warnings=self._warnings.about(reading, tokens) + [DEGRADED] * found.degraded,
            degraded=found.degraded,
        )

    def answer_cases(
        self, dataset: Dataset, cases: Iterable[Case], *, label: str = "answering"
    ) -> Iterator[CaseAnswers]:
        """Answer a dataset's questions in batches. Their answers and kinds are never read."""
        cases = list(cases)
        self._model.image_features.prepare(dataset, (case.study for case in cases))
        progress = Progress(label, len(cases))
        for answered in self._answerer.answer_cases(dataset, cases):
            progress.advance()
            yield answered

    @memory_explained("drawing heatmaps", "Ask without heatmaps")
    def _explain(self, study: StudyInput, tokens: ImageTokens, output: StudyOutput) -> None:
        saliency = None
        if study.heatmaps and not self.card.settings.model.blind:
            saliency = self._model.saliency(tokens, study.context, output.findings)
        add_explanations(self._model, output, saliency, tokens.layouts[0].roles)

    def _reply(self, reading: Reading, tokens: ImageTokens, outputs: list[StudyOutput]) -> Reply:
        answers = [answer for output in outputs for answer in output.answers]
        degraded = any(output.degraded for output in outputs)
        warnings = self._warnings.about(reading, tokens, answers) + [DEGRADED] * degraded
        if reading.study.heatmaps and not self._model.draws_heatmaps:
            warnings.append(NO_HEATMAPS)
        return Reply(
            model=self.fingerprint,
            answers=answers,
            series=reading.own.series,
            compared=any(output.compared for output in outputs),
            warnings=warnings,
            degraded=degraded,
        )

    def _alone(self, study: StudyInput) -> Reply:
        [reply] = self.answer_all([study])
        if isinstance(reply, RepsNetError):
            raise reply
        return reply


def _open(images: StudySource | None) -> Images:
    if isinstance(images, StudyImages):
        return images
    given = [images] if isinstance(images, str | os.PathLike | Image.Image) else images
    return open_study(given) if given else ()


def _result(steps: Generator[None, None, T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _shifted(on_text: Callable[[int, str], None], first: int) -> Callable[[int, str], None]:
    return lambda question, text: on_text(first + question, text)


def _guarded(
    study: StudyInput, index: int, results: dict[int, Reply | RepsNetError]
) -> Callable[[int, str], None] | None:
    """A listener that fails, as when its client has gone, fails only its own study."""

    def send(question: int, text: str) -> None:
        try:
            if study.on_text and index not in results:
                study.on_text(question, text)
        except Exception as error:  # noqa: BLE001 - the caller's code; kept as the cause
            failure = results[index] = RepsNetError(f"on_text raised {type(error).__name__}.")
            failure.__cause__ = error

    return send if study.on_text else None
