"""Scores and controls for the studies that have an earlier one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from repsnet.data.schema import Case, Example
from repsnet.evaluation.constant_baseline import CHANGES, CONSTANT, SPECIALISTS
from repsnet.evaluation.controls import EARLIER_REPORT, derangement
from repsnet.evaluation.drafts import sections
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.labeller import Labeller
from repsnet.findings.vocabulary import Change
from repsnet.metrics.statistic import Statistic, mean

CHANGE_ACCURACY = "change_accuracy"


def pairs(rows: Sequence[EvaluationRow]) -> list[list[int]]:
    """The `sections` of the studies that have an earlier one."""
    return [study for study in sections(rows) if rows[study[0]].earlier_images]


def changes_in(labeller: Labeller, texts: Sequence[str], study: Sequence[int]) -> dict[str, Change]:
    return labeller.changes("\n\n".join(texts[index] for index in study))


def change_statistics(
    rows: Sequence[EvaluationRow], outputs: Sequence[str], labeller: Labeller | None
) -> dict[str, Statistic]:
    """Whether a draft names just its reference's changes. Every pair counts, in its first row."""
    if labeller is None or not labeller.vocabulary.changes or not (studies := pairs(rows)):
        return {}
    references = [row.reference for row in rows]
    right = [
        changes_in(labeller, outputs, study) == changes_in(labeller, references, study)
        for study in studies
    ]
    return {CHANGE_ACCURACY: mean(right).spread([study[0] for study in studies], len(rows))}


def with_earlier_controls(
    rows: Sequence[EvaluationRow], cases: Sequence[Case], labeller: Labeller | None
) -> list[EvaluationRow]:
    """Add the controls that need no model. `rows` are the examples of `cases`, with constants."""
    if not any(case.study.earlier for case in cases):
        return list(rows)
    answers = {(row.study_id, row.question): row.reference for row in rows}
    # With nothing to copy, the constant that does best on the score that decides.
    fallback = SPECIALISTS["findings_f1_micro" if labeller else "rouge_l"]

    def copied(case: Case, example: Example, row: EvaluationRow) -> str:
        constant = row.controls.get(fallback, row.controls[CONSTANT])
        if (earlier := case.study.earlier) is None:
            return constant
        other = (earlier.report if row.is_text else None) or constant
        return answers.get((earlier.study.id, example.question), other)

    asked = [(case, example) for case in cases for example in case.examples]
    return [
        replace(row, controls={**row.controls, CHANGES: text, EARLIER_REPORT: copied(*one, row)})
        for row, one, text in zip(rows, asked, _best_constant(rows, labeller), strict=True)
    ]


def _best_constant(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> list[str]:
    """The report whose changes most of these very pairs have, so that no constant does better."""
    outputs, references = [row.controls[CONSTANT] for row in rows], [row.reference for row in rows]
    if labeller and (studies := pairs(rows)):
        stated = [frozenset(changes_in(labeller, references, one).items()) for one in studies]
        best = studies[stated.index(Counter(stated).most_common(1)[0][0])]
        for first, *others in studies:
            outputs[first] = "\n\n".join(references[index] for index in best)
            for index in others:
                outputs[index] = ""
    return outputs


def with_other_earlier(cases: Sequence[Case]) -> dict[int, Case]:
    """By their places, the cases that have an earlier study, each with another patient's."""
    places = [at for at, case in enumerate(cases) if case.study.earlier]
    donors = derangement([cases[at].study.owner for at in places]) or ()
    return {
        at: replace(case, study=replace(case.study, earlier=cases[places[donor]].study.earlier))
        for at, donor in zip(places, donors, strict=False)
        for case in [cases[at]]
    }
