"""A stored model, loaded and ready to answer."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Kind
from repsnet.devices import assigned_device
from repsnet.errors import RepsNetError
from repsnet.imaging.decode import read_study
from repsnet.inference.answering import Answerer, CaseAnswers, StudyOutput
from repsnet.inference.explanations import add_explanations
from repsnet.inference.inputs import StudyInput, checked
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
from repsnet.inference.replies import Answer, Reply, Report, Similar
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

ImageSource = Uri | Image.Image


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
            model = load_model(self._artefact, self.card).requires_grad_(False).to(device)
            return Answerer(model, self._searcher, self._decoding, self._stats.outcomes)

    @cached_property
    def _warnings(self) -> ReplyWarnings:
        return ReplyWarnings(self.card, self._model, self._stats)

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
        images: ImageSource | Sequence[ImageSource],
        questions: str | Sequence[str] = (),
        *,
        context: str | None = None,
        kind: Kind | None = None,
        heatmaps: bool = False,
        given: Mapping[str, str] | None = None,
    ) -> Reply:
        """Answer questions about one study; with none, the model's own: its report's fields.

        `given` fixes closed fields, by question or by finding, and the text follows them.
        """
        asked = [questions] if isinstance(questions, str) else list(questions)
        kinds = [kind] * len(asked or self.card.task.fields)
        return self._alone(
            StudyInput(_read(images), asked, context, kinds, heatmaps, given=given or {})
        )

    def report(
        self,
        images: ImageSource | Sequence[ImageSource],
        template: Template | Uri | None = None,
        *,
        context: str | None = None,
        heatmaps: bool = False,
        given: Mapping[str, str] | None = None,
    ) -> Report:
        """Fill in a template: a shipped one's name, a YAML file, or by default the model's own."""
        chosen = choose_template(template, self.card.task)
        questions = [one.question for one in chosen.questions]
        kinds = [one.kind for one in chosen.questions]
        study = StudyInput(_read(images), questions, context, kinds, heatmaps, given=given or {})
        return filled(chosen, self._alone(study))

    def answer_all(self, studies: Sequence[StudyInput]) -> list[Reply | RepsNetError]:
        """Answer in one batch, each as if it were alone. A bad study gets its error."""
        results: dict[int, Reply | RepsNetError] = {}
        good: dict[int, StudyInput] = {}
        for at, study in enumerate(studies):
            try:
                good[at] = replace(
                    checked(study, self.card.task), on_text=_guarded(study, at, results)
                )
            except RepsNetError as error:
                results[at] = error
        if good:
            tokens = [self._image_tokens(study) for study in good.values()]
            batch = self._answerer.answer(ImageTokens.joined(tokens), list(good.values()))
            for (at, study), own, output in zip(good.items(), tokens, batch, strict=True):
                if at not in results:
                    self._explain(study, own, output)
                    results[at] = self._reply(study, own, output.answers, output.degraded)
        return [results[at] for at in range(len(studies))]

    def answer_in_steps(self, study: StudyInput, parts: Iterable[slice]) -> Iterator[Reply | None]:
        """None after each step, when the predictor is free for other work, and at last the reply.

        The first step looks at the images, and each other answers one part of the questions.
        """
        study = checked(study, self.card.task)
        tokens = self._image_tokens(study)
        answers: list[Answer] = []
        degraded = False
        for part in parts:
            yield None
            kinds = study.kinds and study.kinds[part]
            send = study.on_text and _shifted(study.on_text, len(answers))
            step = replace(study, questions=study.questions[part], kinds=kinds, on_text=send)
            [answered] = self._answerer.answer(tokens, [step])
            self._explain(study, tokens, answered)
            answers += answered.answers
            degraded |= answered.degraded
        yield self._reply(study, tokens, answers, degraded)

    def similar(
        self,
        images: ImageSource | Sequence[ImageSource],
        question: str | None = None,
        count: int = 5,
        context: str | None = None,
    ) -> Similar:
        """The nearest training answers to a question; by default, to the report's first text."""
        if not self.has_index:
            raise RepsNetError(NO_INDEX)
        if count < 1:
            raise RepsNetError(f"count: {count} is too few. Ask for 1 or more.")
        own = sorted(self.card.task.fields, key=lambda field: field.kind != "open")
        asked = [field.question for field in own[:1]] if question is None else [question]
        study = checked(StudyInput(_read(images), asked, context), self.card.task)
        tokens = self._image_tokens(study)
        found = self._answerer.nearest(tokens, study.questions[0], study.context, count)
        return Similar(
            model=self.fingerprint,
            cases=self._answerer.quoted(found.hits[0]),
            warnings=self._warnings.about(study, tokens) + [DEGRADED] * found.degraded,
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
        add_explanations(self._model, output, saliency)

    def _reply(
        self, study: StudyInput, tokens: ImageTokens, answers: list[Answer], degraded: bool
    ) -> Reply:
        warnings = self._warnings.about(study, tokens, answers) + [DEGRADED] * degraded
        if study.heatmaps and not self._model.draws_heatmaps:
            warnings.append(NO_HEATMAPS)
        return Reply(model=self.fingerprint, answers=answers, warnings=warnings, degraded=degraded)

    def _alone(self, study: StudyInput) -> Reply:
        [reply] = self.answer_all([study])
        if isinstance(reply, RepsNetError):
            raise reply
        return reply

    @torch.no_grad()
    def _image_tokens(self, study: StudyInput) -> ImageTokens:
        """A study at a time: rounding to half precision would magnify what a batch changes."""
        return self._model.image_features.of_images(study.images)


def _read(images: ImageSource | Sequence[ImageSource]) -> list[Image.Image]:
    given = [images] if isinstance(images, str | os.PathLike | Image.Image) else images
    return read_study(given) if given else []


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
