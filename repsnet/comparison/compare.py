"""The comparison job: score an experiment's systems, test their differences, write a report."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from repsnet.comparison import results
from repsnet.comparison.csv_export import write_csv_files
from repsnet.comparison.experiment import Experiment, Trial
from repsnet.comparison.external_scores import add_external_scores
from repsnet.comparison.inputs import ComparedSource, gather
from repsnet.comparison.outputs import HELD_OUT, Outputs
from repsnet.comparison.recommendation import recommendation
from repsnet.comparison.report import render_markdown, render_report
from repsnet.comparison.results import KIND, VERSION, Comparison, TrialOutcome, read_comparison
from repsnet.comparison.scoring import Arm, SystemScorer
from repsnet.comparison.significance import against_controls, against_leader, agreement, effects
from repsnet.comparison.similarity import similarity
from repsnet.comparison.summary import verdicts, warnings
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.html import TITLES
from repsnet.evaluation.verdict import FINDINGS_F1
from repsnet.metrics.normalisation import NORMALISED, needs_normalising
from repsnet.storage import files
from repsnet.storage.artefact import write_artefact

METRICS = (
    *("accuracy", "accuracy_open", "accuracy_closed", *NORMALISED, "clef_bleu", "word_edits"),
    *(name for name in TITLES if "findings_f1" in name),
)
_DEFAULT_FOLDER = "repsnet-comparisons"


def compare(
    sources: Sequence[ComparedSource],
    sweeps: Mapping[ComparedSource, Experiment],
    *,
    dataset: str | None = None,
    references: str | None = None,
    metric: str | None = None,
    vocabulary: str | None = "auto",
    scores: Sequence[str] = (),
    output: files.Uri | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare sources. The default `output` is under the working folder, and is replaced."""
    if not scores:
        _check_metric(metric, METRICS)  # before any run is evaluated
    if output is None:
        extras = [vocabulary, *scores] if vocabulary != "auto" or scores else []
        request = repr([sources, dataset, references, metric, *extras]).encode()
        output = files.join(_DEFAULT_FOLDER, hashlib.sha256(request).hexdigest()[:10])
        overwrite = True
    with write_artefact(output, KIND, VERSION, overwrite=overwrite) as folder:
        outputs = Outputs(vocabulary)
        experiment = gather(sources, sweeps, outputs, dataset=dataset, references=references)
        external = add_external_scores(scores, _finished(experiment), outputs)
        _check_metric(metric, (*METRICS, *external))
        if metric and metric != experiment.metric:
            experiment.metric, experiment.best = metric, None
        _write(folder, _analyse(experiment, outputs, external))
    return read_comparison(output)


def compare_experiment(
    experiment: Experiment, output: files.Uri, *, overwrite: bool = False
) -> Comparison:
    """Compare trials that are evaluated already, without their weights or the dataset."""
    with write_artefact(output, KIND, VERSION, overwrite=overwrite) as folder:
        outputs = Outputs()
        outputs.open(experiment.trials)
        _write(folder, _analyse(experiment, outputs, []))
    return read_comparison(output)


def _check_metric(metric: str | None, known: Sequence[str]) -> None:
    if metric not in (None, *known):
        raise RepsNetError(
            f"--metric {metric}: systems cannot be ranked by it. Use one of: {', '.join(known)}."
        )


def _finished(experiment: Experiment) -> list[Trial]:
    trials = [t for t in experiment.trials if t.state == "complete" and (t.validation or t.test)]
    if not trials:
        raise RepsNetError(
            f"{experiment.title} has no finished trial yet. Compare it when it has one."
        )
    return trials


def _analyse(experiment: Experiment, outputs: Outputs, external: list[str]) -> Comparison:
    trials = _finished(experiment)
    formattings = {trial.formatting for trial in trials}
    normalised = needs_normalising(formattings)
    metric = experiment.metric or _default_metric(trials[0], outputs)
    # The paper's question is whether formatting moves the official score.
    official = ["clef_bleu"] * (len(formattings) > 1)
    tested = list(dict.fromkeys([metric, FINDINGS_F1, *official, *external]))
    scorer = SystemScorer(outputs, tested, normalised=normalised)
    arms = scorer.measure(trials)
    tested = [name for name in tested if all(_has(arm, name) for arm in arms)]
    if metric not in tested:
        known = [s.metric for s in arms[0].system.scores if s.footing == "common"]
        others = (name for name in METRICS if name in known and name != metric)
        raise RepsNetError(
            f"{metric} is undefined for these answers, formattings or vocabulary. Pass --metric "
            f"with one of: {', '.join(others)}."
        )
    chosen_on = next(one for one in HELD_OUT if any(one in arm.splits(metric) for arm in arms))
    ranked = _ranked(arms, chosen_on, metric, experiment.best)
    found = [effect for name in tested for effect in effects(arms, name)]
    if len({choice for arm in arms for choice in arm.system.choices}) > 1:
        against_leader(arms, ranked[0], chosen_on, metric)  # else the one choice's pairs say it
    systems = [arm.system for arm in arms]
    for system, diffs in zip(systems, against_controls(arms, metric), strict=True):
        system.over_controls = diffs
    if FINDINGS_F1 in tested[1:]:
        for system, diffs in zip(systems, against_controls(arms, FINDINGS_F1), strict=True):
            system.findings_over_controls = diffs
    scorers = scorer.scorers
    labeller = scorer.labeller if scorers[chosen_on].positions else None
    comparison = Comparison(
        title=experiment.title,
        metric=metric,
        vocabulary=labeller.vocabulary.name if labeller else None,
        normalised=normalised,
        outside=external,
        synthetic=outputs.synthetic,
        splits={split: scorers[split].size for split in HELD_OUT if split in scorers},
        leader=ranked[0].system.number,
        systems=systems,
        effects=[effect for effect in found if effect.gaps or effect.metric == metric],
        agreements=[one for name in tested if (one := agreement(systems, name))],
        similarity=similarity(ranked, scorers),
        trials=_outcomes(experiment.trials, arms, metric),
    )
    comparison.recommendation = recommendation(comparison)
    comparison.verdicts = list(verdicts(comparison))
    comparison.warnings = list(dict.fromkeys(warnings(comparison, experiment, outputs)))
    return comparison


def _default_metric(trial: Trial, outputs: Outputs) -> str:
    split: Split = "validation" if trial.validation else "test"
    has_text = any(row.is_text for row in outputs.rows(getattr(trial, split), split))
    return "rouge_l" if has_text else "accuracy"


def _has(arm: Arm, metric: str) -> bool:
    """Whether the arm has the score. Findings F1 also needs a reference with a finding."""
    splits = arm.splits(metric)
    needed = "findings_f1_macro" if metric == FINDINGS_F1 else metric
    return bool(splits) and all(arm.system.score(split, needed) for split in splits)


def _ranked(arms: Sequence[Arm], split: Split, metric: str, best: str | None) -> list[Arm]:
    def sort_key(arm: Arm) -> tuple[bool, float]:
        return any(t.name == best for t in arm.trials.values()), arm.system.rank_by(split, metric)

    return sorted(arms, key=sort_key, reverse=True)


def _outcomes(trials: Sequence[Trial], arms: Sequence[Arm], metric: str) -> list[TrialOutcome]:
    positions = {id(trial): (arm, seed) for arm in arms for seed, trial in arm.trials.items()}
    outcomes = []
    for trial in trials:
        outcome = TrialOutcome(trial=trial, system=None, values={})
        if id(trial) in positions:
            arm, seed = positions[id(trial)]
            outcome.system = arm.system.number
            for split in arm.splits(metric):
                if run := arm.runs[split, metric].get(seed):
                    outcome.values[split] = run.value
        elif trial.last_value is not None:
            outcome.values["validation"] = trial.last_value
        outcomes.append(outcome)
    return outcomes


def _write(folder: Path, comparison: Comparison) -> None:
    locations = {"output", "report", "markdown", "tables"}  # a copied folder would outdate them
    documents = {
        results.RESULT: comparison.model_dump_json(indent=1, exclude=locations),
        results.REPORT: render_report(comparison),
        results.MARKDOWN: render_markdown(comparison),
    }
    for name, text in documents.items():
        (folder / name).write_text(text, encoding="utf-8")
    write_csv_files(folder, comparison)
