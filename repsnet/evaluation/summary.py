"""A system's scores beside its controls', with intervals, tests, verdict and warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from repsnet.evaluation.constant_baseline import CONSTANT
from repsnet.evaluation.controls import OTHER_EARLIER
from repsnet.evaluation.drafts import count_drafts
from repsnet.evaluation.earlier import CHANGE_ACCURACY
from repsnet.evaluation.results import Control, DraftCounts, Scores, Subgroup
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import BY_STUDY, ScoredRun, Statistics, distinct_outputs
from repsnet.evaluation.verdict import control_tests, explain, failures, verdict
from repsnet.metrics.jackknife import LEVEL, Jackknife, RunScore, intervals, vs_control
from repsnet.metrics.statistic import values
from repsnet.text.answers import normalise_answer

FEW_OWNERS = 20


def summarise(run: ScoredRun, descriptions: Mapping[str, str]) -> Scores:
    rows, labeller = run.rows, run.scorer.labeller
    outputs = [row.text for row in rows]
    jackknife = Jackknife([row.owner for row in rows])
    ours = jackknife.scores(run.system)
    theirs = {name: jackknife.scores(one) for name, one in run.controls.items()}
    findings, coded_findings = run.scorer.per_finding(outputs)
    drafts, edits = count_drafts(rows, labeller), ours.get("word_edits")
    comparisons = drafts.findings.comparisons if drafts and drafts.findings else 0
    scores = Scores(
        examples=len(rows),
        owners=jackknife.clusters,
        metrics=_values(ours),
        intervals=intervals(ours),
        controls={
            name: _control(run, name, description, ours, theirs[name])
            for name, description in descriptions.items()
            if name in theirs
        },
        distinct_outputs=distinct_outputs(rows, outputs),
        vocabulary=labeller.vocabulary.name if labeller and drafts else None,
        findings=findings,
        coded_findings=coded_findings,
        drafts=drafts,
        edits_saved=vs_control(theirs[CONSTANT]["word_edits"], edits) if edits else None,
        compares_with_earlier_study=comparisons,
    )
    scores.control_tests = control_tests(rows, scores)
    scores.verdict = verdict(scores.control_tests)
    scores.warnings = score_warnings(rows, scores)
    return scores


def _values(scores: Mapping[str, RunScore]) -> dict[str, float]:
    return {name: one.value for name, one in scores.items()}


def _control(
    run: ScoredRun,
    name: str,
    description: str,
    ours: Mapping[str, RunScore],
    theirs: Mapping[str, RunScore],
) -> Control:
    shared = (metric for metric in theirs if metric in ours)
    return Control(
        description=description,
        metrics=_values(theirs),
        intervals=intervals(theirs),
        differences={one: diff for one in shared if (diff := vs_control(ours[one], theirs[one]))},
        distinct_outputs=distinct_outputs(run.rows, [row.controls[name] for row in run.rows]),
    )


def groups(run: ScoredRun, labels: Sequence[str]) -> list[Subgroup]:
    """Scores for each label, largest group first. CIDEr keeps the weights of all rows."""
    members: defaultdict[str, list[int]] = defaultdict(list)
    for position, value in enumerate(labels):
        members[value].append(position)
    splits_studies = any(len({labels[index] for index in one}) > 1 for one in run.scorer.studies)

    def select(statistics: Statistics, positions: Sequence[int]) -> Statistics:
        kept = (name for name in statistics if not (splits_studies and name.startswith(BY_STUDY)))
        return {name: statistics[name].select(positions) for name in kept}

    subgroups = []
    for value, positions in sorted(members.items(), key=lambda item: -len(item[1])):
        jackknife = Jackknife([run.rows[position].owner for position in positions])
        scores = jackknife.scores(select(run.system, positions))
        controls = {name: values(select(one, positions)) for name, one in run.controls.items()}
        subgroups.append(
            Subgroup(
                value=value,
                examples=len(positions),
                metrics=_values(scores),
                intervals=intervals(scores),
                controls=controls,
            )
        )
    return subgroups


def score_warnings(rows: Sequence[EvaluationRow], scores: Scores) -> list[str]:
    """Warnings about scores that flatter the system. Unbeaten controls come first."""
    warnings = list(map(explain, failures(scores.control_tests)))
    for is_text, noun in ((False, "answers"), (True, "drafts")):
        if chosen := [row for row in rows if row.is_text == is_text]:
            warnings += _low_diversity(chosen, noun)
    if empty := sum(not row.text.strip() for row in rows):
        warnings.append(f"Empty outputs: {empty:,} of {len(rows):,}. They are scored as they are.")
    if scores.drafts:
        warnings += _draft_errors(scores.drafts)
    warnings += _unbeaten_changes(scores)
    if scores.owners == 1:
        warnings.append("All rows are of one patient or study: no intervals, no shuffled control.")
    elif scores.owners < FEW_OWNERS:
        warnings.append(f"Only {scores.owners} patients or studies: the intervals are rough.")
    return warnings


def _unbeaten_changes(scores: Scores) -> Iterator[str]:
    if CHANGE_ACCURACY not in scores.metrics or not (scores.drafts and scores.drafts.compared):
        return
    rivals = {CONSTANT: "by a constant", OTHER_EARLIER: "with another patient's earlier study"}
    for name, rival in rivals.items():
        if control := scores.controls.get(name):
            gap = control.differences.get(CHANGE_ACCURACY)
            if not (gap and gap.value > 0 and gap.p_value < LEVEL):
                ours, theirs = (one.metrics[CHANGE_ACCURACY] for one in (scores, control))
                yield (
                    f"Changes are not named detectably better than {rival}: {ours:.3f} of the "
                    f"drafts are right, against {theirs:.3f}."
                )


def _low_diversity(rows: Sequence[EvaluationRow], noun: str) -> Iterator[str]:
    ours = Counter(normalise_answer(row.text) for row in rows)
    theirs = Counter(normalise_answer(row.reference) for row in rows)
    our_share, their_share = (max(side.values()) / len(rows) for side in (ours, theirs))
    few = len(theirs) > 1 and len(ours) <= max(1, len(theirs) // 10)
    if few or our_share - their_share > 0.5:
        yield (
            f"The {noun} barely vary: {len(ours):,} distinct where the references have "
            f"{len(theirs):,}, and the most common makes up {our_share:.0%}."
        )


def _draft_errors(drafts: DraftCounts) -> Iterator[str]:
    errors: dict[str, int | None] = {}
    if counts := drafts.findings:
        errors = {
            "state a finding and also deny it": counts.contradict_themselves,
            "contradict their closed answers": counts.contradict_answers,
            "compare with an earlier study, though none was read": counts.comparisons,
            "hold a placeholder": counts.placeholders,
        }
    for error, count in (errors | {"repeat a sentence": drafts.repeat_a_sentence}).items():
        if count:
            yield f"Drafts that {error}: {count:,} of {drafts.studies:,}."
