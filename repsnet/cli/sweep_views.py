"""Sweeps and comparisons, formatted for the terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from repsnet.comparison.results import Comparison
from repsnet.comparison.summary import extent
from repsnet.progress import duration
from repsnet.sweeps.results import Best, SweepResult, TrialRecord
from repsnet.sweeps.space import label, shown


def sweep_lines(result: SweepResult) -> Iterator[str]:
    search = "a grid" if result.search == "grid" else "a TPE search"
    yield f"{result.name}: {search}, ranked by {result.objective}"
    yield from _trials(result)
    for trial in result.trials:
        if trial.state == "failed" and not trial.retried:
            yield _wrapped(f"Trial {trial.number} failed: {trial.cause}")
    yield _summary(result)
    if result.best:
        yield from _best(result, result.best)
    yield from map(_wrapped, filter(None, [result.recommendation, *result.verdicts]))
    yield from (_wrapped(f"warning: {warning}") for warning in result.warnings)
    if result.report:
        yield f"Report: {result.report}"


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _trials(result: SweepResult) -> Iterator[str]:
    def outcome(trial: TrialRecord) -> list[str]:
        state = "retried" if trial.retried else trial.state
        value = "-" if trial.value is None else f"{trial.value:.3f}"
        return [state, f"{trial.epochs} of {trial.epochs_unpruned}", value]

    names = list(dict.fromkeys(name for trial in result.trials for name in trial.choices))
    ran = result.state != "planned"
    rows = [["trial", *names, "seed", *["state", "epochs", result.metric] * ran]]
    for trial in result.trials:
        choices = (shown(trial.choices).get(name, "-") for name in names)
        rows.append([str(trial.number), *choices, str(trial.seed), *outcome(trial) * ran])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _summary(result: SweepResult) -> str:
    if result.state == "planned":
        more = result.search == "tpe" and result.budget != len(result.trials)
        rest = " TPE chooses the others from their scores." * more
        return f"{len(result.trials)} trials are listed, and nothing was trained.{rest}"
    states = Counter(trial.state for trial in result.trials if not trial.retried)
    counts = ", ".join(f"{count} {state}" for state, count in states.items()) or "no trials yet"
    done = sum(trial.epochs for trial in result.trials)
    whole = sum(trial.epochs_unpruned for trial in result.trials)
    ending = "" if result.state == "finished" else " The sweep is unfinished."
    return f"Trials: {counts}; {done} of {whole} epochs, in {duration(result.seconds)}.{ending}"


def _best(result: SweepResult, best: Best) -> Iterator[str]:
    mean = f" (mean of {best.seeds} seeds {best.mean:.3f})" * (best.seeds > 1)
    yield _wrapped(
        f"Best: trial {best.number}, {label(best.choices)}, with validation {result.metric} "
        f"{best.value:.3f}{mean}"
    )
    if best.test and (name := result.metric) in best.test.metrics:
        interval = " to ".join(f"{end:.3f}" for end in best.test.intervals.get(name, ()))
        controls = ", ".join(
            f"{control} {scores.metrics[name]:.3f}"
            for control, scores in best.test.controls.items()
            if name in scores.metrics
        )
        yield _wrapped(
            f"Its test {name}, as `evaluate` scores it: {best.test.metrics[name]:.3f} "
            f"({interval or 'no interval'}). Controls: {controls}."
        )
    if best.model:
        yield f"Model: {best.model}"
        yield f"Settings: {best.settings}"


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    if comparison.recommendation:
        yield from (*textwrap.wrap(comparison.recommendation, 100, break_on_hyphens=False), "")
    yield from textwrap.wrap(f"{comparison.title}: {extent(comparison)}", 100)
    for prefix, texts in (("- ", comparison.verdicts), ("warning: ", comparison.warnings)):
        for text in texts:
            yield from textwrap.wrap(prefix + text, 100, subsequent_indent=" " * len(prefix))
    yield f"Report: {comparison.report}"
    yield "Its tables are beside it, as Markdown and CSV."
