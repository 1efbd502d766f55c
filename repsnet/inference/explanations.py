"""What only a reader needs of a study's answers: each word's confidence, and heatmaps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from repsnet.inference.answering import StudyOutput
from repsnet.inference.replies import Answer, Heatmap, Sentence, moved
from repsnet.inference.spans import AlignedText
from repsnet.inference.writing import GenerationTrace
from repsnet.models.batch import Findings
from repsnet.models.image_tokens import ImageRole
from repsnet.models.interface import Model, Saliency
from repsnet.models.task import Task

_DIGITS = 3


def add_explanations(
    model: Model, output: StudyOutput, saliency: Saliency | None, roles: Sequence[ImageRole]
) -> None:
    """`roles` are those of the study's images, which the maps cover."""
    for answer, trace in zip(output.answers, output.traces, strict=True):
        if trace is None:
            label = model.task.label(answer.answer)  # None for a finding that is not assessed
            if saliency and label is not None:
                answer.heatmaps = _heatmaps(saliency.of_label(answer.question, label), roles)
            continue
        tokens = _add_words(model, answer, trace)
        if saliency:
            _add_heatmaps(saliency, model.task, output.findings, answer, trace, tokens, roles)


def _add_words(model: Model, answer: Answer, trace: GenerationTrace) -> list[list[int]]:
    """Returns each sentence's tokens: none where the model did not write it."""
    tokens: list[list[int]] = [[] for _ in answer.sentences]
    if trace.hypothesis:
        text = AlignedText.of(trace.hypothesis, model.detokenise)
        words = text.words()
        for at, one in enumerate(trace.checked.sentences):
            if one.source is not None:
                span = one.source, one.source + one.end - one.start
                tokens[at] = text.tokens_in(span)
                answer.words += moved(words, *span, one.start)
    return tokens


def _add_heatmaps(
    saliency: Saliency,
    task: Task,
    findings: Findings,
    answer: Answer,
    trace: GenerationTrace,
    tokens: Sequence[Sequence[int]],
    roles: Sequence[ImageRole],
) -> None:
    written = [own for own in tokens if own]
    whole, maps = saliency.of_text(answer.question, trace.hypothesis, trace.retrieved, written)
    generated = iter(maps)
    for sentence, own in zip(answer.sentences, tokens, strict=True):
        closed = (
            saliency.of_label(task.fields[field].question, findings[field])
            for field in _fields_behind(sentence, task, findings)
        )
        cells = next(generated) if own else sum(closed, torch.zeros_like(whole))
        sentence.heatmaps = _heatmaps(cells, roles)
        if not own and sentence.basis == "finding":
            whole = _scaled(whole) + _scaled(cells)
    answer.heatmaps = _heatmaps(whole, roles)


def _fields_behind(sentence: Sentence, task: Task, findings: Findings) -> list[int]:
    """A sentence that the model did not write rests on closed answers alone."""
    own = [number for number in findings if task.fields[number].finding in sentence.findings]
    if not own and sentence.basis == "finding":  # it came from a choice among findings
        own = [number for number in findings if not task.fields[number].is_finding]
    return own


def _scaled(cells: Tensor) -> Tensor:
    return cells / cells.max().clamp(min=1e-30)


def _heatmaps(cells: Tensor, roles: Sequence[ImageRole]) -> list[Heatmap]:
    """From (images, grid²)."""
    grid = math.isqrt(cells.shape[1])
    images = _scaled(cells).round(decimals=_DIGITS).unflatten(1, (grid, grid)).tolist()
    return [
        Heatmap(image=image, rows=rows, series=role.series, index=role.index)
        for image, (role, rows) in enumerate(zip(roles, images, strict=True))
    ]
