"""A comparison's findings and warnings, as plain sentences."""

from collections import Counter
from collections.abc import Iterator

from repsnet.comparison.experiment import Experiment
from repsnet.comparison.outputs import Outputs
from repsnet.comparison.results import Agreement, Comparison, Effect, PairedDifference
from repsnet.data.rows import counted
from repsnet.evaluation import html
from repsnet.evaluation.constant_baseline import CONSTANT
from repsnet.evaluation.html import CONTROL_TITLES
from repsnet.evaluation.summary import FEW_OWNERS
from repsnet.evaluation.verdict import FINDINGS_F1
from repsnet.metrics.jackknife import LEVEL
from repsnet.metrics.normalisation import keeps_negation
from repsnet.metrics.statistic import direction

_FEWEST_RANKED = 5  # with fewer, not even the same order on both splits is beyond chance


def title(metric: str) -> str:
    """A score's name inside a sentence."""
    return html.in_sentence(html.title(metric, short=True))


def extent(comparison: Comparison) -> str:
    systems, trials = len(comparison.systems), len(comparison.trials)
    splits = (
        f"{split.capitalize()}: {counted(size.examples, 'example')} of {_owners(size.owners)}."
        for split, size in comparison.splits.items()
    )
    synthetic = " Scores on drawn pictures say nothing about patients." * comparison.synthetic
    counts = f"{counted(systems, 'system')} from {counted(trials, 'trial')}."
    named = [f'Findings are those of the "{comparison.vocabulary}" vocabulary.']
    return " ".join([counts, *splits, *named * bool(comparison.vocabulary)]) + synthetic


def _owners(count: int) -> str:
    return counted(count, "patient or study", "patients or studies")


def verdicts(comparison: Comparison) -> Iterator[str]:
    yield _leader(comparison)
    yield from map(_effect, comparison.effects)
    if any(effect.metric == "clef_bleu" for effect in comparison.effects):
        yield _clef_bleu(comparison)
    yield from map(_agreement, comparison.agreements)


def _leader(comparison: Comparison) -> str:
    leader, metric = comparison.system(comparison.leader), comparison.metric
    scores = [score for split in comparison.splits if (score := leader.score(split, metric))]
    figures = " and ".join(f"{score.value:.3f} on {score.split} data" for score in scores)
    verb = "leads with" if len(comparison.systems) > 1 else "has"
    controls = "; ".join(
        f"{CONTROL_TITLES[diff.second].lower()} {scores[-1].controls[diff.second].value:.3f}"
        + {"better": "", "worse": ", which is better"}.get(diff.verdict, f", {diff.verdict}")
        for diff in leader.over_controls
    )
    text = f"System {leader.number} ({leader.name}) {verb} {title(metric)} {figures}."
    if controls:  # a score from outside has none
        text += f" Its {scores[-1].split} controls: {controls}."
    if diffs := [system.to_leader for system in comparison.systems if system.to_leader]:
        beaten = sum(diff.verdict == "worse" for diff in diffs)
        others = counted(len(diffs), "other system")
        text += f" Of {others}, it is detectably better than {beaten or 'none'}."
    return text


def _effect(effect: Effect) -> str:
    if not effect.gaps:
        return f"{effect.choice}: cannot be tested, since no two systems differ in it alone."
    score = f"{effect.gaps[0].split} {title(effect.metric)}"
    largest = sorted(effect.gaps, key=lambda diff: -abs(diff.value))
    if real := [diff for diff in largest if diff.verdict in ("better", "worse")]:
        count = f" Pairs that differ: {len(real)} of {len(largest)}." if len(largest) > 1 else ""
        return f"{effect.choice}: in {score}, {_ahead(real[0], effect.metric, 'beats')}.{count}"
    if unsure := [diff for diff in largest if diff.verdict == "needs more seeds"]:
        return (
            f"{effect.choice}: needs more seeds. In {score}, "
            f"{_ahead(unsure[0], effect.metric, 'is ahead of')}, "
            "and one seed cannot tell that from luck in training."
        )
    if all(diff.verdict == "cannot be tested" for diff in largest):
        return f"{effect.choice}: cannot be tested on one patient or study."
    ends = [abs(end) for diff in largest for end in diff.interval or ()]
    which = "largest gap" if len(largest) > 1 else "gap"
    return (
        f"{effect.choice}: no detectable difference in {score}. The {which} is "
        f"{abs(largest[0].value):.3f}, and may be as large as {max(ends):.3f}."
    )


def _clef_bleu(comparison: Comparison) -> str:
    split = list(comparison.splits)[-1]
    scores = (system.score(split, "clef_bleu") for system in comparison.systems)
    best = max((score for score in scores if score), key=lambda score: score.value)
    return (
        f"The highest {split} CLEF-BLEU is {best.value:.3f}, and one constant text for every "
        f"image scores {best.controls[CONSTANT].value:.3f}."
    )


def _ahead(diff: PairedDifference, metric: str, verb: str) -> str:
    first_leads = direction(metric) * diff.value > 0
    ahead, behind = (diff.first, diff.second) if first_leads else (diff.second, diff.first)
    low, high = sorted(map(abs, diff.interval or (diff.value, diff.value)))
    return f"{ahead} {verb} {behind} by {abs(diff.value):.3f} ({low:.3f} to {high:.3f})"


def _agreement(agreement: Agreement) -> str:
    score, tau = title(agreement.metric), agreement.kendall
    if tau is None or agreement.p_value is None:
        return f"In {score}, all systems tie on one split, so there is no order to compare."
    if agreement.systems < _FEWEST_RANKED:
        finding = f"Too few systems to test whether the validation order in {score} holds"
    elif agreement.p_value >= LEVEL:
        finding = f"No detectable agreement between the validation and test orders in {score}"
    else:
        finding = f"The validation and test orders in {score} {'agree' if tau > 0 else 'oppose'}"
    return (
        f"{finding} (Kendall's tau {tau:.2f}, Spearman's rho {agreement.spearman:.2f}). The best "
        f"on validation data, system {agreement.winner}, is number "
        f"{agreement.winner_on_test} of {agreement.systems} on test data."
    )


def warnings(comparison: Comparison, experiment: Experiment, outputs: Outputs) -> Iterator[str]:
    systems = comparison.systems
    for metric, tests in (
        (FINDINGS_F1, [system.findings_over_controls for system in systems]),
        (comparison.metric, [system.over_controls for system in systems]),
    ):
        if blind := sum(any(diff.verdict != "better" for diff in diffs) for diffs in tests):
            yield (
                f"Not detectably better than every control: {blind} of "
                f"{counted(len(systems), 'system')}, in {title(metric)}. A gap between such "
                "systems in that score need not come from reading the image."
            )
    split = comparison.chosen_on
    if count := sum(not keeps_negation(s.formatting) for s in systems if s.score(split, "rouge_l")):
        yield (
            f'Taught text without "no" and "not": {count} of {counted(len(systems), "system")}. '
            "Their references lose those words too, which flatters them beside the others."
        )
    if single := sum(system.seeds == 1 for system in systems):
        yield (
            f"One seed only: {single} of {counted(len(systems), 'system')}. Their intervals leave "
            "out luck in training, and no gap to them is called real."
        )
    elif any(system.seeds == 2 for system in systems):
        yield "Two seeds barely show the size of luck in training, so some intervals are very wide."
    if experiment.adaptive:
        yield (
            "Earlier scores steered this search, so its choices are unbalanced and its best "
            "validation score is too high. Run a grid to measure a choice's effect."
        )
    states = Counter(trial.state for trial in experiment.trials if trial.state != "complete")
    if states:
        left_out = ", ".join(f"{count} {state}" for state, count in states.items())
        bias = " Pruning spares lucky seeds, which raises their systems' means."
        yield f"Trials that are listed but not scored: {left_out}.{bias * ('pruned' in states)}"
    if "test" not in comparison.splits:
        yield "There are no test scores. Validation data chose the epochs, so its scores run high."
    elif split != "validation" and len(systems) > 1:
        yield "There are no validation scores. Do not choose a system by this test ranking."
    if (owners := min(size.owners for size in comparison.splits.values())) < FEW_OWNERS:
        yield f"A split has only {_owners(owners)}: the intervals are rough."
    if outputs.has_late_constants and not comparison.normalised:
        yield (
            "An evaluation was made with another vocabulary or an earlier repsnet, so constants "
            "for findings and word edits were chosen on these references, which flatters them."
        )
    for origin in outputs.origins.values():
        yield from (*origin.leaks, *origin.dataset_warnings)
    yield from (*experiment.notes, *outputs.notes)
