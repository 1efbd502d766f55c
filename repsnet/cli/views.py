"""Results, formatted for the terminal."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from repsnet.cli.reply_views import reply_lines, report_lines
from repsnet.cli.sweep_views import comparison_lines, sweep_lines
from repsnet.cli.wrapping import warning_lines, wrapped
from repsnet.comparison.promotion import Promotion
from repsnet.comparison.results import Comparison
from repsnet.data.summary import DatasetSummary
from repsnet.evaluation.results import Evaluation, Scores, Subgroup
from repsnet.inference.replies import Reply, Report
from repsnet.metrics.statistic import direction
from repsnet.sweeps.results import SweepResult
from repsnet.workflows.demo import Demo
from repsnet.workflows.pipeline import Pipeline

_SYNTHETIC = "The data is synthetic: these scores say nothing about real patients."
_HEADLINE = (
    "accuracy",
    "accuracy_seen",
    "accuracy_open",
    "accuracy_closed",
    "bleu_1",
    "bleu_4",
    "rouge_l",
    "cider",
    "clef_bleu",
    "findings_f1_micro",
    "change_accuracy",
    "word_edits",
)
_PER_GROUP = ("accuracy", "rouge_l", "findings_f1_micro")
_LABELS = {"copies": "resized copies", "linked": "linked studies"}
_LONGEST_LIST = 20


class Preview(BaseModel):
    output: str
    width: int
    height: int
    colour: bool
    frame: int
    frames: int
    place: str | None = None  # of a slice in its series, in words
    warnings: list[str] = []


def view(result: BaseModel) -> Iterator[str]:
    match result:
        case Reply():
            return reply_lines(result, {})
        case Report():
            return report_lines(result)
        case Evaluation():
            return _evaluation(result)
        case Scores():
            return _scores(result)
        case DatasetSummary():
            return _dataset(result)
        case Demo():
            return _demo(result)
        case Pipeline():
            return _pipeline(result)
        case Promotion():
            return _promotion(result)
        case Comparison():
            return comparison_lines(result)
        case SweepResult():
            return sweep_lines(result)
    return _fields(result.model_dump(mode="json"))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    table = Table(box=None, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(Text(name), justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, so that "[red]" in the data is not markup
    drawn = io.StringIO()
    Console(file=drawn, width=10_000, color_system=None, force_jupyter=False).print(table)
    return (line.rstrip() for line in drawn.getvalue().splitlines())


def _dataset(summary: DatasetSummary) -> Iterator[str]:
    hidden = {"overlaps", "identifiers", "split_rule", "sources", "left_out", "notes", "warnings"}
    hidden |= {"read_rule", "tag_key", "hashes_as_written"}
    hidden |= {name for name in ("copies", "series", "linked") if not getattr(summary, name)}
    rule = summary.split_rule.model_dump(mode="json", include={"test_where", "validation_where"})
    rule["where"] = list(summary.read_rule.where) if summary.read_rule else []
    fields = summary.model_dump(exclude=hidden)
    yield from _fields({_LABELS.get(name, name): value for name, value in fields.items()} | rule)
    for number, counts in enumerate(summary.sources, start=1):
        yield f"source {number} ({counts.format}): {counts}" if summary.sources[1:] else str(counts)
        yield from (wrapped(f"{n:>9,}  ", cause) for cause, n in counts.left_out.items())
    yield from (wrapped("note: ", note) for note in summary.notes)
    yield from warning_lines(summary.warnings)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _cells(
    name: str, scored: Scores | Subgroup, controls: Iterable[Mapping[str, float]]
) -> list[str]:
    """A score's cells: its value, its interval and its controls."""
    interval = " to ".join(map(_number, scored.intervals.get(name, ()))) or "-"
    beside = (_number(control.get(name)) for control in controls)
    return [_number(scored.metrics[name]), interval, *beside]


def _scores(scores: Scores, only: Sequence[str] | None = None, *heading: str) -> Iterator[str]:
    if scores.verdict:
        yield from (wrapped("", scores.verdict), "")
    yield from heading
    yield (
        f"{scores.examples:,} examples from {scores.owners:,} patients or studies; "
        f"{scores.distinct_outputs:,} distinct outputs"
    )
    controls = {name: control.metrics for name, control in scores.controls.items()}
    names = [name for name in scores.metrics if only is None or name in only]
    rows = [[name, *_cells(name, scores, controls.values())] for name in names]
    yield from _table(["", "score", "95% interval", *controls], rows)
    if lower := [name for name in names if direction(name) < 0]:
        yield wrapped("Lower is better: ", ", ".join(lower))
    yield from _drafts(scores)
    if controls:
        yield "Controls:"
        for name, control in scores.controls.items():
            yield wrapped(f"  {name}: ", control.description)
    yield from warning_lines(scores.warnings)


def _drafts(scores: Scores) -> Iterator[str]:
    if scores.drafts and (read := scores.drafts.findings):
        yield wrapped(
            "",
            f'By the "{scores.vocabulary}" vocabulary, {read.abnormal_as_normal:,} of '
            f"{read.abnormal:,} abnormal studies were drafted as normal, {read.missed:,} of "
            f"{read.in_references:,} findings were missed and {read.invented:,} were invented.",
        )
    if saved := scores.edits_saved:
        ends = " to ".join(f"{end:z.1f}" for end in saved.interval)
        yield f"Word edits saved against the best template: {saved.value:z.1f} ({ends})"


def _evaluation(evaluation: Evaluation, *, short: bool = False) -> Iterator[str]:
    which = f"{evaluation.name} (model {evaluation.model}) on the {evaluation.split} split"
    yield from _scores(evaluation, _HEADLINE if short else None, f"Scores of {which}")
    if evaluation.synthetic and not any("synthetic" in text for text in evaluation.warnings):
        yield _SYNTHETIC
    if not short:
        yield from _groups(evaluation)
        yield f"Predictions: {evaluation.predictions}"
    yield f"Report: {evaluation.report}"


def _groups(evaluation: Evaluation) -> Iterator[str]:
    controls = list(evaluation.controls)
    for column, groups in evaluation.groups.items():
        for name in _PER_GROUP:
            rows = [
                [
                    group.value,
                    f"{group.examples:,}",
                    *_cells(name, group, (group.controls.get(one, {}) for one in controls)),
                ]
                for group in groups
                if name in group.metrics
            ]
            if rows:
                yield ""
                yield from _table([column, "examples", name, "95% interval", *controls], rows)
    if evaluation.groups:
        yield ""


def _pipeline(pipeline: Pipeline) -> Iterator[str]:
    yield from _evaluation(pipeline.evaluation)
    yield f"Model: {pipeline.model}"
    if pipeline.promotion:
        yield ""
        yield from _promotion(pipeline.promotion)


def _promotion(result: Promotion) -> Iterator[str]:
    if result.version:
        yield f"Promoted: model {result.candidate} is in service at {result.registry}."
        yield f"For a Serve config, it is {result.version}"
    elif result.promoted:
        yield f"Model {result.candidate} may be promoted. Nothing was switched."
    else:
        yield f"Not promoted: model {result.candidate} is refused."
    yield from (wrapped("  - ", reason) for reason in result.reasons)
    if result.patients:
        known = f"; {result.left_out:,} that a model knows were left out" * bool(result.left_out)
        yield f"On {result.patients:,} patients or studies of the {result.split} split{known}:"
    rows = [
        [one.metric, f"{one.control} control", _number(one.ours), _number(one.theirs), one.outcome]
        for one in result.control_tests
    ]
    for score in result.scores:
        ends = score.difference.interval if score.difference else ()
        shown = " to ".join(f"{end:+z.3f}" for end in ends) or "-"
        both = map(_number, (score.candidate, score.current))
        rows.append([score.metric, "current model", *both, shown])
    if rows:
        yield from _table(["", "against", "candidate", "theirs", "difference (95%)"], rows)
    yield from warning_lines(result.warnings)


def _demo(demo: Demo) -> Iterator[str]:
    yield ""
    yield from _evaluation(demo.evaluation, short=True)
    yield ""
    what = "synthetic study" if demo.synthetic else "study"
    count = f"{len(demo.images)} image{'s' if len(demo.images) > 1 else ''}"
    if len(demo.images) == 1 and str(demo.images[0]).endswith(".zip"):
        count = "a zip"
    yield f"Asked over HTTP about test {what} {demo.study} ({count}):"
    if demo.context:
        yield wrapped("Context: ", demo.context)
    if demo.earlier_report:
        yield wrapped("Earlier report: ", demo.earlier_report)
    yield from reply_lines(demo.reply, demo.references)
    yield ""
    yield "To serve the model again, and to ask it from another terminal:"
    yield from (f"  {command}" for command in demo.commands)


def _fields(fields: Mapping[str, object]) -> Iterator[str]:
    warnings = fields.get("warnings")
    shown = {
        name.replace("_", " "): _value(value)
        for name, value in fields.items()
        if name != "warnings" and value not in (None, "", [], {})
    }
    width = max(map(len, shown), default=0) + 2
    for name, text in shown.items():
        yield wrapped(name.ljust(width), text)
    if isinstance(warnings, list):
        yield from warning_lines(warnings)


def _value(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
        case dict() | list() if len(value) > _LONGEST_LIST or _is_nested(value):
            return "see --json"
        case dict():
            return ", ".join(f"{key} {_value(item)}" for key, item in value.items())
        case list():
            return "; ".join(map(_value, value))
    return str(value)


def _is_nested(value: dict[str, object] | list[object]) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return any(isinstance(item, dict | list) for item in items)
