"""The evaluation report: one HTML page that needs no network and runs no script."""

import base64
import io
import random
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from PIL.Image import Image

from repsnet.evaluation.constant_baseline import TEMPLATE
from repsnet.evaluation.html import CONTROL_TITLES, TITLES, Chart, Point, chart, environment, title
from repsnet.evaluation.results import Evaluation
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import is_right
from repsnet.evaluation.verdict import failures
from repsnet.findings.labeller import Labeller
from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.replies import NOTICE
from repsnet.metrics.alignment import rouge_l
from repsnet.metrics.corpus import tokenise

_THUMBNAIL = (320, 320)
_MAIN = ("accuracy", "findings_f1_micro", "change_accuracy", "bleu_4", "rouge_l", "cider")
_WRONG_ANSWERS, _WORST_TEXTS, _RANDOM_TEXTS = 12, 8, 8

Mark = Literal["found", "missed", "invented"]


def render_report(
    evaluation: Evaluation,
    rows: Sequence[EvaluationRow],
    metadata: ModelMetadata,
    image: Callable[[str], Image],
    labeller: Labeller | None,
    leaks: Sequence[str],
) -> str:
    """The page. `leaks` are warnings of data leakage, which go beside the verdict."""
    templates = environment("repsnet.evaluation")
    templates.filters["thumbnail"] = cache(lambda sha256: _thumbnail(image(sha256)))
    templates.filters["score_title"] = partial(title, short=True)
    titles = {name: TITLES[name] for name in TITLES if name in evaluation.metrics}
    if "accuracy_open" not in titles:
        titles.pop("accuracy_closed", None)  # it would repeat the accuracy
    main = [name for name in _MAIN if name in titles]
    return templates.get_template("report.html.jinja").render(
        e=evaluation,
        titles=titles,
        control_titles=CONTROL_TITLES,
        main=main,
        failed=failures(evaluation.control_tests),
        leaks=leaks,
        templates=list(dict.fromkeys(row.controls[TEMPLATE] for row in rows if row.is_text)),
        training=list(filter(None, _training_charts(metadata, bool(labeller)))),
        best_epoch=metadata.best_epoch,
        confidence=list(filter(None, _confidence_charts(evaluation))),
        wrong=wrong_answers(rows),
        worst=worst_texts(rows, labeller),
        sample=random_texts(rows, labeller),
        notice=NOTICE,
    )


def _thumbnail(image: Image) -> str:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail(_THUMBNAIL)
    small.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _training_charts(metadata: ModelMetadata, findings: bool) -> Iterable[Chart | None]:
    shown = [name for name in _MAIN if findings or not name.startswith("findings")]
    for stage in dict.fromkeys(epoch.stage for epoch in metadata.history):
        losses: dict[str, list[Point]] = {}
        scores: dict[str, list[Point]] = {}
        for epoch in (epoch for epoch in metadata.history if epoch.stage == stage):
            for name, value in epoch.losses.items():
                losses.setdefault(name, []).append((epoch.epoch, value))
            for name in (name for name in shown if name in epoch.validation):
                scores.setdefault(TITLES[name], []).append((epoch.epoch, epoch.validation[name]))
        suffix = "" if stage == "select" else f", {stage}"
        yield chart(f"Training losses{suffix}", "epoch", losses)
        yield chart(f"Validation scores{suffix}", "epoch", scores)


def _confidence_charts(evaluation: Evaluation) -> Iterable[Chart | None]:
    bins = {"accuracy": [(one.confidence, one.accuracy) for one in evaluation.reliability]}
    yield chart("Reliability", "confidence", bins, unit_square=True, diagonal=True)
    curve = {"accuracy": [(point.coverage, point.accuracy) for point in evaluation.coverage]}
    label = "share of questions answered, surest first"
    yield chart("Accuracy against coverage", label, curve, unit_square=True)


@dataclass(frozen=True)
class MarkedSpan:
    text: str
    mark: Mark | None = None


@dataclass(frozen=True)
class TextPair:
    row: EvaluationRow
    reference: Sequence[MarkedSpan]
    draft: Sequence[MarkedSpan]
    missed: Sequence[str]
    invented: Sequence[str]
    changes: Sequence[tuple[str, str, str]] = ()  # a finding, the reference's and the draft's


def wrong_answers(rows: Sequence[EvaluationRow]) -> list[EvaluationRow]:
    """The wrong closed answers with the highest confidence."""
    wrong = [row for row in rows if not row.is_text and not is_right(row)]
    return sorted(wrong, key=lambda row: -(row.confidence or 0))[:_WRONG_ANSWERS]


def worst_texts(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> list[TextPair]:
    """The worst drafts, by the number of wrong findings or changes, and then by ROUGE-L."""

    def quality(row: EvaluationRow) -> tuple[int, float]:
        errors = labeller.present(row.text) ^ labeller.present(row.reference) if labeller else ()
        changes = _changes(row, labeller) if labeller and row.earlier_images else ()
        wrong = {*errors, *(name for name, actual, predicted in changes if actual != predicted)}
        return -len(wrong), rouge_l(tokenise(row.text), tokenise(row.reference))

    ranked = sorted((row for row in rows if row.is_text), key=quality)
    return [text_pair(row, labeller) for row in ranked[:_WORST_TEXTS]]


def random_texts(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> list[TextPair]:
    """A uniform sample of the drafts."""
    texts = [row for row in rows if row.is_text]
    sample = random.Random(0).sample(texts, min(_RANDOM_TEXTS, len(texts)))
    return [text_pair(row, labeller) for row in sample]


def text_pair(row: EvaluationRow, labeller: Labeller | None) -> TextPair:
    if labeller is None:
        return TextPair(row, [MarkedSpan(row.reference)], [MarkedSpan(row.text)], (), ())
    actual, predicted = labeller.present(row.reference), labeller.present(row.text)
    return TextPair(
        row,
        _marked(row.reference, predicted, "missed", labeller),
        _marked(row.text, actual, "invented", labeller),
        sorted(actual - predicted),
        sorted(predicted - actual),
        _changes(row, labeller) if row.earlier_images else (),
    )


def _changes(row: EvaluationRow, labeller: Labeller) -> list[tuple[str, str, str]]:
    actual, predicted = labeller.changes(row.reference), labeller.changes(row.text)
    return [
        (name, actual.get(name, ""), predicted.get(name, "")) for name in sorted(actual | predicted)
    ]


def _marked(text: str, in_other: Set[str], error: Mark, labeller: Labeller) -> list[MarkedSpan]:
    spans, offset = [], 0
    for mention in labeller.mentions(text):
        if mention.certainty != "negative" and mention.end > offset:
            start = max(offset, mention.start)  # mentions may overlap
            mark = "found" if mention.finding in in_other else error
            spans += [MarkedSpan(text[offset:start]), MarkedSpan(text[start : mention.end], mark)]
            offset = mention.end
    return [*spans, MarkedSpan(text[offset:])]
