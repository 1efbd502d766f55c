"""Writing open answers: by the decoder or from training sentences, and then through the check."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from repsnet.findings.check import CheckedSentence, CheckedText, Checker, Plan
from repsnet.inference.planning import plan_of
from repsnet.inference.replies import Answer, Sentence
from repsnet.inference.spans import TextStream
from repsnet.models.batch import Findings
from repsnet.models.batching import fitting, in_batches
from repsnet.models.decoding import Hypothesis
from repsnet.models.interface import Conditioning, Encoded, Model
from repsnet.models.precision import backbone_dtype
from repsnet.settings.schema import DecodingConfig
from repsnet.text.sentences import sentence_spans

_TEXTS, _MOST_GPU_TEXTS = 32, 256  # in a batch


@dataclass(frozen=True)
class TextRequest:
    """One open question about one study."""

    question: str
    fields: Sequence[Answer]  # the study's closed fields
    findings: Findings  # the same, as the model is told them
    normal_report: str | None  # the planner's choice for this field
    retrieved: Sequence[str]  # nearest first
    send: Callable[[str], None] | None
    earlier: bool = False  # an earlier study was read, so the text may compare


@dataclass(frozen=True)
class GenerationTrace:
    """An open answer, and how it came about."""

    checked: CheckedText
    confidence: float
    hypothesis: Hypothesis | None = None  # what the decoder wrote, before the check
    retrieved: Sequence[str] = ()  # the texts that it was given

    def answer_to(self, question: str) -> Answer:
        return Answer(
            question=question,
            answer=self.checked.text,
            confidence=self.confidence,
            kind="open",
            abstained=not self.checked.text,
            sentences=[
                Sentence(start=one.start, end=one.end, basis=one.basis, findings=one.findings)
                for one in self.checked.sentences
            ],
        )


class Writer:
    """Writes open answers with the model or the composer, and checks them against the plan."""

    def __init__(self, model: Model, decoding: DecodingConfig) -> None:
        self._model, self._task, self._decoding = model, model.task, decoding
        self._generate = model.generator(decoding) if model.generates else None
        self.checker = Checker(self._task.labeller, self._task.phrasebook)
        # With no training text, there is no plan to follow, and every word would count as rare.
        checkable = model.settings.text.keeps_sentences and self._task.has_data
        self._checks = decoding.check and checkable

    def write(self, encoded: Encoded, requests: Sequence[TextRequest]) -> list[GenerationTrace]:
        """`encoded` has a row for each request."""
        streams = {at: TextStream(one.send) for at, one in enumerate(requests) if one.send}

        def work(rows: list[int]) -> list[GenerationTrace]:
            own = [requests[row] for row in rows]
            sent = {at: streams[row] for at, row in enumerate(rows) if row in streams}
            if self._generate is None:
                traces = [GenerationTrace(self.compose(r), _confidence(r.fields)) for r in own]
            else:
                traces = self._decode(encoded[rows], own, sent)
            for at, stream in sent.items():
                stream.extend(traces[at].checked.text)
            return traces

        remedy = "Lower decoding.max_tokens" + " or decoding.beams" * (self._decoding.beams > 1)
        rows, size = range(len(requests)), self._batch_size(encoded)
        retry = not self._model.is_sharded
        return list(in_batches(work, rows, size, "writing a text", remedy, retry=retry))

    def _batch_size(self, encoded: Encoded) -> int:
        model, images = self._model, encoded.images.mask.shape[1]
        if model.device.type != "cuda" or self._generate is None:
            return _TEXTS
        dtype = backbone_dtype(model.settings, model.device)
        each = model.text_bytes(self._decoding, images, dtype)
        return fitting(model.device, each, _MOST_GPU_TEXTS) if each else _TEXTS

    def compose(self, request: TextRequest) -> CheckedText:
        """A normal report of the team's, the planner's choice or the commonest, made to fit."""
        number = self._task.report_field(request.question)
        commonest = "".join(self._task.fields[number].normal_reports[:1]) if number >= 0 else ""
        start = request.normal_report or commonest
        return self.checker.revise(start, self._plan(request), earlier=request.earlier)

    def control(self, request: TextRequest) -> str:
        """What training sentences alone give. With no normal report, those of the nearest case."""
        nearest = self.checker.cleaner.clean("".join(request.retrieved[:1]))
        plan, earlier = self._plan(request), request.earlier
        return (
            self.compose(request).text or self.checker.revise(nearest, plan, earlier=earlier).text
        )

    def _plan(self, request: TextRequest) -> Plan | None:
        planned = self._task.states_findings(request.question)
        return plan_of(self._task, request.fields) if planned else None

    def _decode(
        self, encoded: Encoded, requests: Sequence[TextRequest], streams: Mapping[int, TextStream]
    ) -> list[GenerationTrace]:
        assert self._generate is not None
        detokenise, most = self._model.detokenise, self._model.settings.model.prior.neighbours
        given = [Conditioning(r.findings, self._plan(r), r.retrieved[:most]) for r in requests]

        def streamer(at: int) -> Callable[[Sequence[int]], None]:
            def settled(tokens: Sequence[int]) -> None:
                text = TextStream.settled(detokenise(tokens))
                if self._checks:
                    plan, earlier = given[at].plan, requests[at].earlier
                    text = self.checker.revise(text, plan, earlier=earlier, partial=True).text
                streams[at].extend(text)

            return settled

        texts = self._generate(encoded, given, {at: streamer(at) for at in streams})
        traces = []
        for request, own, hypothesis in zip(requests, given, texts, strict=True):
            plan, told = own.plan, own.retrieved
            text = detokenise(hypothesis.tokens)
            if not self._checks:
                traces.append(
                    GenerationTrace(_unchecked(text), hypothesis.confidence, hypothesis, told)
                )
                continue
            # The length limit can cut a sentence short of its "is not seen".
            cut = not hypothesis.finished and len(sentence_spans(text)) > 1
            checked = self.checker.revise(
                text[: sentence_spans(text)[-1][0]] if cut else text, plan, earlier=request.earlier
            )
            if checked.text:
                traces.append(GenerationTrace(checked, hypothesis.confidence, hypothesis, told))
            else:
                traces.append(GenerationTrace(self.compose(request), _confidence(request.fields)))
        return traces


def _unchecked(text: str) -> CheckedText:
    spans = sentence_spans(text)
    return CheckedText(text, [CheckedSentence(a, b, "unchecked", [], a) for a, b in spans])


def _confidence(fields: Sequence[Answer]) -> float:
    """A composed text has no tokens, so the closed answers that it follows stand in for them."""
    logs = [math.log(one.confidence) for one in fields if one.confidence > 0]
    return math.exp(fmean(logs)) if logs else 0.0
