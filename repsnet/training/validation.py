"""All that uses held-out data: calibration, scores, abstention and out-of-distribution fits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import fmean
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Split
from repsnet.distributed import DistContext
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.verdict import failed_controls
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.inference.abstention import FIELD, FINDING, QUESTION, CalibrationSet
from repsnet.inference.answering import Answerer, map_cases
from repsnet.inference.indexing import answer_keys
from repsnet.inference.ood import KnnOodDetector, ReferenceStats
from repsnet.inference.warnings import image_points, question_points
from repsnet.metrics.bleu import clef_bleu, clef_tokens
from repsnet.metrics.normalisation import common_scores
from repsnet.metrics.text import text_scores
from repsnet.models.batch import batched
from repsnet.models.calibration import CalibrationRow, calibrate
from repsnet.models.fit_planner import HeldOutFindings
from repsnet.models.interface import Model
from repsnet.models.task import Task
from repsnet.retrieval.entries import IndexEntry, Vectors, entries_of
from repsnet.retrieval.index import AnswerIndex
from repsnet.text.answers import accepted_forms, is_correct, normalise_question
from repsnet.text.formatting import Formatting, format_text
from repsnet.training.labels import with_findings

T = TypeVar("T")

_MOST_TESTED = 2048  # validation studies, against the controls
_POINTS = 1024  # training images, and training questions, that are kept
_STUDIES = 2048  # validation studies that are read
_MOST_OUTCOMES = 50_000
_FALSE_ALARMS = 0.01  # the share of validation images, and questions, that may draw a warning
_ENOUGH = 200  # images to measure that share on


class RetrievalMemory:
    """The index of the training answers, which the workers build together."""

    def __init__(self, model: Model, dataset: Dataset, dist: DistContext) -> None:
        self._model, self._dataset, self._dist = model, dataset, dist
        self._entries: list[IndexEntry] = []

    def keys(self) -> Vectors:
        """Each worker embeds a shard with today's weights, and all get the very same keys."""
        span = self._dist.span(self._dataset.count("train"))
        own = self._dataset.cases("train", start=span.start, stop=span.stop)
        parts = list(answer_keys(self._model.eval(), self._dataset, own, len(span)))
        return np.concatenate(self._dist.gather(parts))

    def index(self, keys: Vectors | None = None) -> AnswerIndex:
        """Only the train split is read, so no validation or test answer can be retrieved."""
        self._entries = self._entries or entries_of(self._dataset.cases("train"))
        index = AnswerIndex.build(self._entries, self.keys() if keys is None else keys)
        if self._dist.device.type == "cuda":
            index.search_on_gpu(self._dist.device.index or 0)
        return index


class Validation:
    """Workers answer a shard each, and every one scores all rows once.

    `planned` are the planner's cross-validated outcomes, if there is one.
    """

    def __init__(
        self, model: Model, dataset: Dataset, dist: DistContext, planned: CalibrationSet | None
    ) -> None:
        self._model, self._dataset, self._dist, self._planned = model, dataset, dist, planned
        self._memory = RetrievalMemory(model, dataset, dist)
        span = dist.span(dataset.count("validation"))
        self._cases = list(dataset.cases("validation", start=span.start, stop=span.stop))
        self._closed = classified_cases(self._cases, model)

    def calibrate(self) -> None:
        if self._model.task.answers:
            rows = list(map_cases(self._model, self._calibration_rows, self._closed))
            calibrate(self._dist.gather(rows), self._model.logit_scales)

    def __call__(self) -> dict[str, float]:
        model, formatting = self._model, self._model.settings.text.formatting
        self.calibrate()
        rows, scores = self._rows(self._cases), {}
        if closed := [row for row in rows if row.kind == "closed"]:
            right = sum(is_correct(row.text, row.reference, row.alternatives) for row in closed)
            scores["accuracy"] = right / len(closed)
        if opened := [row for row in rows if row.kind == "open"]:
            texts, written = [row.text for row in opened], [row.reference for row in opened]
            references = [format_text(text, formatting) for text in written]
            scores |= text_scores(texts, references, model.task.labeller)
            scores |= _normalised_scores(texts, written, formatting)
        return scores

    def failed_controls(self) -> list[str]:
        """What a reader must be told, if the model as it stands does not beat its controls."""
        every = 1 + self._dataset.count("validation") // _MOST_TESTED
        return failed_controls(self._rows(self._cases[::every]), self._model.task.labeller)

    def _rows(self, cases: Sequence[Case]) -> list[EvaluationRow]:
        model, outcomes = self._model, None
        if any(field.is_finding for field in model.task.fields):
            outcomes = held_out_outcomes(model, self._dataset, self._dist, self._planned)
        index = self._memory.index() if model.retrieves else None
        answerer = Answerer(model, index, model.settings.decoding, outcomes)
        own = [
            replace(EvaluationRow.of(answered.case, example, {}), text=answer.answer)
            for answered in answerer.answer_cases(self._dataset, cases)
            for example, answer in zip(answered.case.examples, answered.answers, strict=True)
        ]
        return self._dist.gather(own)

    @torch.no_grad()
    def _calibration_rows(self, cases: Sequence[Case]) -> Iterator[CalibrationRow]:
        model = self._model
        logits = model.closed_logits(model.encode_cases(self._dataset, cases))
        fused, probed, allowed = logits.fused.cpu(), logits.probed.cpu(), logits.allowed.cpu()
        is_field = logits.is_field.tolist()
        unscored = None if logits.unscored is None else logits.unscored.tolist()
        for number, row in enumerate(row for case in cases for row in case.examples):
            forms = accepted_forms(row.answer, row.alternatives)
            right = torch.tensor([answer in forms for answer in model.task.answer_counts])
            own = allowed[number]
            yield CalibrationRow(
                fused[number][own],
                probed[number][own],
                right[own],
                is_field[number],
                -torch.inf if unscored is None else unscored[number],
            )


def _normalised_scores(
    texts: list[str], references: list[str], formatting: Formatting
) -> dict[str, float]:
    """Scores by which a sweep can rank runs that learned differently formatted text."""
    clef = fmean(map(clef_bleu, map(clef_tokens, texts), map(clef_tokens, references)))
    scores = common_scores(texts, references, formatting) | {"clef_bleu": clef}
    return {f"common_{name}": value for name, value in scores.items()}


def fit_reference_stats(
    model: Model, dataset: Dataset, dist: DistContext, planned: CalibrationSet | None
) -> ReferenceStats:
    """Every worker calls this, with a model that has not trained on validation data."""
    return ReferenceStats(
        held_out_outcomes(model, dataset, dist, planned),
        fit_image_detector(model, dataset, dist),
        fit_question_detector(model, dataset, model.task),
    )


def after_refit(
    earlier: ReferenceStats, trained: Task, model: Model, dataset: Dataset, dist: DistContext
) -> ReferenceStats:
    """The outcomes carry over, as the calibration does. Features are the new model's own."""
    outcomes = earlier.outcomes
    if outcomes:  # with more studies, other questions may be fields; -1 stays -1
        numbers = [*(model.task.field_number(field.question) for field in trained.fields), -1]
        outcomes = replace(outcomes, field=np.array(numbers, np.int32)[outcomes.field])
    return ReferenceStats(
        outcomes,
        fit_image_detector(model, dataset, dist),
        fit_question_detector(model, dataset, trained),
    )


def planner_outcomes(held_out: HeldOutFindings, task: Task) -> CalibrationSet:
    return CalibrationSet(
        np.full(held_out.present.size, FINDING, np.int8),
        held_out.probabilities.flatten(),
        held_out.present.flatten(),
        np.tile(np.array(task.planned, np.int32), len(held_out.present)),
    )


def _sample(dataset: Dataset, split: Split, most: int) -> list[Case]:
    return _spread(dataset.cases(split), dataset.count(split), most)


def _spread(items: Iterable[T], count: int, most: int) -> list[T]:
    """At most `most` of `count` items, evenly spaced."""
    wanted = {index * count // most for index in range(most)}
    return [item for index, item in enumerate(items) if index in wanted]


def held_out_outcomes(
    model: Model, dataset: Dataset, dist: DistContext, planned: CalibrationSet | None
) -> CalibrationSet | None:
    """The classifier's on validation data, and the planner's from its cross-validation."""
    if not model.task.answers:
        return None
    own = classified_cases(dist.shard(_sample(dataset, "validation", _STUDIES)), model)
    rows = dist.gather(list(map_cases(model, partial(_outcome_rows, model, dataset), own)))
    source, probability, correct, field = (
        np.array(_spread(rows, len(rows), _MOST_OUTCOMES)).reshape(-1, 4).T
    )
    outcomes = CalibrationSet(
        source.astype(np.int8), probability.astype(np.float32), correct > 0, field.astype(np.int32)
    )
    return outcomes.joined(planned)


def classified_cases(cases: Sequence[Case], model: Model) -> list[Case]:
    """The cases with only the questions that the classifier answers, derived ones included."""
    if model.planner is None:
        cases = with_findings(cases, model.settings, model.task.labeller)
    closed = (
        replace(case, examples=tuple(row for row in case.examples if row.kind == "closed"))
        for case in cases
    )
    return [case for case in closed if case.examples]


@torch.no_grad()
def _outcome_rows(
    model: Model, dataset: Dataset, cases: Sequence[Case]
) -> Iterator[tuple[int, float, bool, int]]:
    task, answers = model.task, list(model.task.answer_counts)
    encoded = model.encode_cases(dataset, cases)
    probabilities = model.probabilities(encoded).cpu()
    examples = (row for case in cases for row in case.examples)
    for row, own, field in zip(examples, probabilities, encoded.field.tolist(), strict=True):
        forms = accepted_forms(row.answer, row.alternatives)
        if field >= 0 and task.fields[field].is_finding:
            yes = task.label("yes")
            yield FINDING, 0.0 if yes is None else float(own[yes]), "yes" in forms, field
        else:
            source = FIELD if task.is_closed_field(row.question) else QUESTION
            yield source, float(own.max()), answers[int(own.argmax())] in forms, field


def fit_image_detector(model: Model, dataset: Dataset, dist: DistContext) -> KnnOodDetector | None:
    if model.settings.model.blind:
        return None

    def embedded(split: Split) -> tuple[NDArray[np.float32], NDArray[np.str_], list[str]]:
        """Some of a split's images, each with its patient and its study."""
        cases, size = _sample(dataset, split, _POINTS), _POINTS
        images = sum(min(MOST_IMAGES, len(case.study.all_images)) for case in cases)
        studies = [case.study for case in _spread(cases, len(cases), size * len(cases) // images)]
        own, counts = [], list[int]()
        for batch in batched(dist.shard(studies), 8):
            with torch.no_grad():
                alone = [replace(study, earlier=None) for study in batch]
                tokens = model.image_features.of_studies(dataset, alone)
                own.append(image_points(model, tokens))
            counts += tokens.counts
        seen = zip(studies, dist.gather(counts), strict=True)
        of = [study for study, count in seen for _ in range(count)][:size]
        owners, ids = np.array([study.owner for study in of]), [study.id for study in of]
        return np.concatenate(dist.gather(own))[:size], owners, ids

    (points, owners, ids), (probes, probed, _) = embedded("train"), embedded("validation")
    if (lacking := _ENOUGH - len(probes)) > 0:
        more = _spread(range(len(points)), len(points), lacking)
        probes, probed = np.vstack([probes, points[more]]), np.append(probed, owners[more])
    distances = KnnOodDetector(points, np.zeros(1)).distances(probes)
    # A new image is another patient's, and some data sets ask about one image in both splits.
    distances[probed[:, None] == owners] = np.inf
    return KnnOodDetector(points, _threshold(distances.min(axis=1)), ids)


def fit_question_detector(model: Model, dataset: Dataset, trained: Task) -> KnnOodDetector | None:
    """`trained` is the train split's task. If validation asks nothing else, all else is unlike."""
    cases = _sample(dataset, "train", _STUDIES)
    wordings = {normalise_question(r.question): r.question for c in cases for r in c.examples}
    wordings |= {normalise_question(one.question): one.question for one in trained.fields}
    kept = _spread(wordings.values(), len(wordings), 4 * _POINTS)
    if (points := question_points(model, kept)) is None:
        return None
    cases = _sample(dataset, "validation", _STUDIES)
    asked = list(islice((row.question for case in cases for row in case.examples), 4 * _POINTS))
    new = [question for question in asked if trained.kind_of(question) is None]
    detector = KnnOodDetector(points, np.zeros(1))
    probes = (question_points(model, batch) for batch in batched(new, 256))
    nearest = [detector.distances(one).min(axis=1) for one in probes if one is not None]
    threshold = _threshold(np.concatenate([np.zeros(len(asked) - len(new)), *nearest]))
    return KnnOodDetector(points, threshold, [*map(normalise_question, kept)])


def _threshold(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """The distance that another input like these exceeds with probability `_FALSE_ALARMS`."""
    rank = min(len(distances), math.ceil((len(distances) + 1) * (1 - _FALSE_ALARMS)))
    return np.sort(distances)[rank - 1 : rank]
