"""Answering a batch of studies: closed answers first, then the text that follows them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TypeVar

import torch

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Kind
from repsnet.inference.abstention import CalibrationSet
from repsnet.inference.classification import Decider
from repsnet.inference.inputs import StudyInput
from repsnet.inference.planning import given_answers, names_change, overruled
from repsnet.inference.replies import Answer, KeySlice, Neighbour
from repsnet.inference.slices import add_sentence_slices
from repsnet.inference.writing import GenerationTrace, TextRequest, Writer
from repsnet.models.batch import Findings
from repsnet.models.batching import in_batches, memory_explained
from repsnet.models.change_planner import PredictedChange
from repsnet.models.image_tokens import ImageTokens, StudyLayout
from repsnet.models.interface import Encoded, Model
from repsnet.models.planner import PlannerPrediction
from repsnet.retrieval.index import Hit, Searcher, SearchFilter, SearchResult
from repsnet.settings.schema import DecodingConfig

R = TypeVar("R")

_EVIDENCE = 3
_STUDIES, _GPU_STUDIES = 32, 128  # in a batch


@dataclass(frozen=True)
class StudyOutput:
    """The answers to one `StudyInput`."""

    answers: list[Answer]  # one for each question
    traces: list[GenerationTrace | None]  # how each open answer came about
    fields: list[Answer]  # the report's closed fields, asked or not
    findings: Findings
    degraded: bool
    texts: list[TextRequest | None]  # what each open answer was written from
    compared: bool  # an earlier study was read


@dataclass(frozen=True)
class CaseAnswers:
    """The answers to a dataset's case."""

    case: Case
    answers: list[Answer]  # one for each example
    fields: list[Answer]
    composed: list[str | None]  # what the composer writes for each open example: a control
    compared: bool = False


def map_cases(
    model: Model,
    work: Callable[[list[Case]], Iterable[R]],
    cases: Iterable[Case],
    size: int = _STUDIES,
) -> Iterator[R]:
    """The results of `work` on batches of cases, which shrink until they fit the model's GPU."""
    return in_batches(work, cases, size, "reading a study", retry=not model.is_sharded)


class Answerer:
    """Answers from image tokens. Validation, evaluation, `predict` and the server all use it."""

    def __init__(
        self,
        model: Model,
        searcher: Searcher | None,
        decoding: DecodingConfig,
        outcomes: CalibrationSet | None = None,
    ) -> None:
        self.model = model
        self._task, self._searcher = model.task, searcher
        self._writer = Writer(model, decoding)
        self._decider = Decider(self._task, decoding, outcomes)
        self._removed = set(self._task.removed_labels)
        self._classified = {
            number: one.question
            for number, one in enumerate(self._task.fields)
            if one.kind == "closed" and number not in self._task.planned
        }

    def answer_cases(self, dataset: Dataset, cases: Iterable[Case]) -> Iterator[CaseAnswers]:
        model = self.model

        @torch.no_grad()
        def work(batch: list[Case]) -> list[CaseAnswers]:
            inputs = [
                StudyInput(
                    questions=[example.question for example in case.examples],
                    context=case.study.context,
                    earlier_report=case.study.earlier.report if case.study.earlier else None,
                )
                for case in batch
            ]
            images = model.image_features.of_studies(dataset, [case.study for case in batch])
            return [
                CaseAnswers(
                    case,
                    answered.answers,
                    answered.fields,
                    [self._writer.control(one) if one else None for one in answered.texts],
                    answered.compared,
                )
                for case, answered in zip(batch, self.answer(images, inputs), strict=True)
            ]

        # A GPU writes many texts in the time of one. Without a retry, a large batch is too risky.
        large = model.device.type == "cuda" and not model.is_sharded
        return map_cases(model, work, cases, _GPU_STUDIES if large else _STUDIES)

    @torch.no_grad()
    @memory_explained("answering", "Give it fewer images or questions at once")
    def answer(self, images: ImageTokens, inputs: Sequence[StudyInput]) -> list[StudyOutput]:
        """A row is a question: each study's own, then the closed fields that are classified."""
        model, task, contexts = self.model, self._task, [one.context for one in inputs]
        asked = [[*one.questions, *self._classified.values()] for one in inputs]
        encoded = model.encode(images, contexts, asked, [one.earlier_report for one in inputs])
        questions = [question for study in asked for question in study]
        forced: list[Kind | None] = []
        own_rows, field_rows = [], []
        for study_input in inputs:
            own_rows.append(range(len(forced), len(forced) + len(study_input.questions)))
            forced += study_input.kinds or [None] * len(study_input.questions)
            field_rows.append(range(len(forced), len(forced) + len(self._classified)))
            forced += ["closed"] * len(self._classified)
        kinds = self._kinds(encoded, questions, forced)
        wanted = [row for rows in own_rows for row in rows]
        filters = [model.search_filter(questions[row], kinds[row]) for row in wanted]
        count = max(_EVIDENCE, model.settings.model.prior.neighbours)
        found = self._search(encoded[wanted], filters, count)
        self._removed |= found.removed_labels
        hits = dict(zip(wanted, found.hits, strict=True))

        answers = self._classify(encoded, questions, kinds)
        predictions, changes = model.plan(encoded), model.plan_changes(encoded)
        fields = [
            self._fields(
                predictions[study],
                changes[study],
                [answers[row] for row in field_rows[study]],
                given_answers(task, study_input.given),
                images.layouts[study],
            )
            for study, study_input in enumerate(inputs)
        ]
        compared = list(map(encoded.has_earlier, range(len(inputs))))
        findings = list(map(self._labels, fields))
        texts: dict[int, TextRequest] = {}
        for study, study_input in enumerate(inputs):
            for at, row in enumerate(own_rows[study]):
                question, send = (
                    questions[row],
                    study_input.on_text and partial(study_input.on_text, at),
                )
                if kinds[row] == "open":
                    normal = predictions[study].normal_reports.get(task.report_field(question))
                    near = [hit.entry.answer for hit in hits[row]]
                    closed = [*fields[study].values()]
                    texts[row] = TextRequest(
                        question, closed, findings[study], normal, near, send, compared[study]
                    )
                    continue
                if (own := fields[study].get(task.field_asked(question))) is not None:
                    answers[row] = own.model_copy(update={"question": question})
                if send:
                    send(answers[row].answer)

        traces: dict[int, GenerationTrace] = {}
        if texts:
            written = self._writer.write(encoded[list(texts)], list(texts.values()))
            for row, trace in zip(texts, written, strict=True):
                traces[row], answers[row] = trace, trace.answer_to(questions[row])
                add_sentence_slices(task, answers[row], texts[row].fields)
        for row, nearest in hits.items():
            answers[row].evidence = self.quoted(nearest)
        return [
            StudyOutput(
                [answers[row] for row in rows],
                [traces.get(row) for row in rows],
                list(fields[study].values()),
                findings[study],
                found.degraded,
                [texts.get(row) for row in rows],
                compared[study],
            )
            for study, rows in enumerate(own_rows)
        ]

    @torch.no_grad()
    def nearest(
        self, images: ImageTokens, question: str, context: str | None, count: int
    ) -> SearchResult:
        encoded = self.model.encode(images, [context], [[question]])
        [kind] = self._kinds(encoded, [question], [None])
        return self._search(encoded, [self.model.search_filter(question, kind)], count)

    def quoted(self, hits: Iterable[Hit]) -> list[Neighbour]:
        """Other patients' answers as a reader may see them. The index holds them as written."""
        clean = self._writer.checker.cleaner.clean
        return [
            Neighbour(
                answer=text, similarity=hit.similarity, case=entry.case, question=entry.question
            )
            for hit in hits
            for entry in [hit.entry]
            if (text := clean(entry.answer) if entry.kind == "open" else entry.answer)
        ]

    def _classify(
        self, encoded: Encoded, questions: Sequence[str], kinds: Sequence[Kind]
    ) -> dict[int, Answer]:
        rows = [
            row
            for row, kind in enumerate(kinds)
            if kind == "closed" and self._task.field_asked(questions[row]) not in self._task.planned
        ]
        if not rows:
            return {}
        probabilities = self.model.probabilities(encoded[rows])
        probabilities[:, sorted(self._removed)] = (
            0  # not passed on, or a poor second would look sure
        )
        pairs = zip(rows, probabilities.cpu(), strict=True)
        return {
            row: self._decider.decide(questions[row], probability) for row, probability in pairs
        }

    def _fields(
        self,
        prediction: PlannerPrediction,
        changes: Mapping[int, PredictedChange],
        classified: Sequence[Answer],
        given: Mapping[int, Answer],
        layout: StudyLayout,
    ) -> dict[int, Answer]:
        """All closed fields of one study, by field number."""
        answers = dict(zip(self._classified, classified, strict=True))
        for number, probability in prediction.findings.items():
            attributes = prediction.attributes.get(number, {})
            answers[number] = self._decider.finding(number, probability, attributes)
        fields = {}
        for number in sorted(answers):
            answer = fields[number] = overruled(answers[number], given.get(number))
            if number in changes and answer.finding and not names_change(given.get(number)):
                present = answer.finding.status != "absent"
                answer.finding.change = None if answer.abstained else changes[number].given(present)
            if not answer.abstained and (label := self._task.label(answer.answer)) is not None:
                scored = layout.key_slices.get((number, label), ())
                answer.slices = [KeySlice(**asdict(one)) for one in scored]
        return fields

    def _labels(self, fields: Mapping[int, Answer]) -> Findings:
        """What the decoder is told. A guess at a finding that is not assessed is not."""
        labels = {
            number: self._task.label(answer.answer)
            for number, answer in fields.items()
            if not (answer.finding and answer.abstained)
        }
        return {number: label for number, label in labels.items() if label is not None}

    def _kinds(
        self, encoded: Encoded, questions: Sequence[str], forced: Sequence[Kind | None]
    ) -> list[Kind]:
        guesses = self.model.guess_kinds(encoded)
        return [
            kind or self._task.kind_of(question) or guess
            for kind, question, guess in zip(forced, questions, guesses, strict=True)
        ]

    def _search(
        self, encoded: Encoded, filters: Sequence[SearchFilter], count: int
    ) -> SearchResult:
        if self._searcher is None:
            return SearchResult([[] for _ in filters], degraded=False)
        return self._searcher.search_all(self.model.queries(encoded).cpu().numpy(), filters, count)
