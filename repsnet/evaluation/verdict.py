"""The verdict: whether a system beats its controls on its primary metric."""

from collections.abc import Iterator, Sequence

from repsnet.evaluation.constant_baseline import (
    CONSTANT,
    best_for_findings,
    best_for_rouge,
    most_frequent,
)
from repsnet.evaluation.controls import (
    COMPOSED,
    EARLIER_REPORT,
    NEAREST_QUESTION,
    OTHER_EARLIER,
    RETRIEVAL,
    SHUFFLED,
    peers,
    with_shuffled,
)
from repsnet.evaluation.html import in_sentence, title
from repsnet.evaluation.results import ControlTest, Outcome, Scores, Subject
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import accuracy_statistics
from repsnet.findings.labeller import Labeller
from repsnet.metrics.alignment import rouge_l
from repsnet.metrics.corpus import tokenise
from repsnet.metrics.findings import findings_statistics
from repsnet.metrics.jackknife import LEVEL, Jackknife, vs_control
from repsnet.metrics.statistic import Difference, Statistic, mean

FINDINGS_F1 = "findings_f1_micro"
BLIND = (CONSTANT, NEAREST_QUESTION, SHUFFLED, EARLIER_REPORT)  # they never see the study's image


def control_tests(rows: Sequence[EvaluationRow], scores: Scores) -> list[ControlTest]:
    """The test against each control. Drafts are judged by findings F1 if references have any."""
    primary: dict[Subject, str] = {}
    if any(row.is_text for row in rows):
        has_findings = any(one.core and one.support for one in scores.findings)
        primary["drafts"] = FINDINGS_F1 if has_findings else "rouge_l"
    if not all(row.is_text for row in rows):
        primary["answers"] = "accuracy"
    return [
        ControlTest(
            subject=subject,
            metric=metric,
            control=name,
            ours=scores.metrics[metric],
            theirs=control.metrics[metric],
            outcome=_outcome(control.differences.get(metric)),
        )
        for subject, metric in primary.items()
        for name, control in scores.controls.items()
        if _is_informative(name, subject, rows)
    ]


def _is_informative(control: str, subject: Subject, rows: Sequence[EvaluationRow]) -> bool:
    if control == NEAREST_QUESTION:  # for a report's fields, it is only another constant
        closed = (row.controls for row in rows if not row.is_text)
        return subject == "answers" and any(one[control] != one[CONSTANT] for one in closed)
    return control not in (COMPOSED, OTHER_EARLIER)  # these rest on the same images


def _outcome(difference: Difference | None) -> Outcome:
    if difference is None:
        return "cannot be tested"
    if difference.p_value >= LEVEL:
        return "no detectable difference"
    return "better" if difference.value > 0 else "worse"


def failures(tests: Sequence[ControlTest]) -> list[ControlTest]:
    """The image-blind controls that were tested and not beaten, or that score higher."""
    return [
        test
        for test in tests
        if test.control in BLIND
        and test.outcome != "better"
        and (test.outcome != "cannot be tested" or test.ours < test.theirs)
    ]


def explain(test: ControlTest) -> str:
    """One of `failures`, as a sentence."""
    ours, theirs = f"{test.ours:.3f}", f"{test.theirs:.3f}"
    if test.control == CONSTANT and test.ours < test.theirs:
        return (
            f"{title(test.metric, short=True)} is under the constant's: the {test.subject} score "
            f"{ours}, and a constant, which is the same for every study, scores {theirs}."
        )
    claim = {
        CONSTANT: "are not detectably better than a constant",
        NEAREST_QUESTION: "are not detectably better than a guess from the question alone",
        SHUFFLED: "may not depend on the image, as they do not beat the shuffled control",
        EARLIER_REPORT: "are not detectably better than a copy of the earlier report",
    }[test.control]
    score = in_sentence(title(test.metric, short=True))
    return f"The {test.subject} {claim}: {score} is {ours}, against {theirs}."


def under_the_constant(tests: Sequence[ControlTest]) -> list[str]:
    """A warning if findings F1 is below the constant baseline's. It goes before any other."""
    decisive = (test for test in tests if (test.metric, test.control) == (FINDINGS_F1, CONSTANT))
    return [explain(test) for test in decisive if test.ours < test.theirs]


def verdict(tests: Sequence[ControlTest]) -> str:
    if failed := failures(tests):
        return f"This model does not beat its controls. {explain(failed[0])}"
    if any(test.outcome != "better" for test in tests if test.control in BLIND):
        return "There are too few patients to tell whether this model beats its controls."
    figures = "; ".join(
        f"{in_sentence(title(test.metric, short=True))} is {test.ours:.3f}, against a constant's "
        f"{test.theirs:.3f}"
        for test in tests
        if test.control == CONSTANT
    )
    if any(test.control == RETRIEVAL and test.outcome != "better" for test in tests):
        return (
            "This model beats the controls that never see the image, but not retrieval alone. "
            f"Its {figures}."
        )
    return f"This model beats its controls. Its {figures}."


def failed_controls(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> list[str]:
    """Warnings for the reader of a model's drafts, from validation rows with no controls yet."""
    drafts = [row for row in rows if row.is_text]
    if labeller and not _have_findings(drafts, labeller):
        labeller = None
    warnings = []
    for subject, chosen in (("drafts", drafts), ("answers", [r for r in rows if not r.is_text])):
        if chosen and (claims := list(_unbeaten(with_shuffled(chosen), labeller))):
            basis = ", judged by their findings" if labeller and subject == "drafts" else ""
            warnings.append(
                f"On validation data this model's {subject} were {', and '.join(claims)}{basis}."
            )
    return warnings


def _have_findings(rows: Sequence[EvaluationRow], labeller: Labeller) -> bool:
    core = frozenset(labeller.vocabulary.core)
    return any(labeller.present(row.reference) & core for row in rows)


def _unbeaten(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> Iterator[str]:
    noun = "report" if rows[0].is_text else "answer"
    controls = {f"giving every study the same {noun}": _constant(rows, labeller)}
    if SHUFFLED in rows[0].controls:
        controls["those meant for other patients"] = [row.controls[SHUFFLED] for row in rows]
    jackknife = Jackknife([row.owner for row in rows])
    ours = jackknife.score(_primary_statistic(rows, [row.text for row in rows], labeller))
    for name, outputs in controls.items():
        theirs = jackknife.score(_primary_statistic(rows, outputs, labeller))
        if ours.value <= theirs.value:
            yield f"no better than {name}"
        elif _outcome(vs_control(ours, theirs)) != "better":
            yield f"not detectably better than {name}"


def _constant(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> list[str]:
    outputs = [""] * len(rows)
    for group in peers(rows):
        references = [rows[index].reference for index in group]
        if not rows[0].is_text:
            best = most_frequent(references)
        elif labeller:
            best = best_for_findings(references, labeller, labeller.vocabulary.core)
        else:
            best = best_for_rouge(references)
        for index in group:
            outputs[index] = best
    return outputs


def _primary_statistic(
    rows: Sequence[EvaluationRow], outputs: Sequence[str], labeller: Labeller | None
) -> Statistic:
    if not rows[0].is_text:
        return accuracy_statistics(rows, outputs)["accuracy"]
    sides = outputs, [row.reference for row in rows]
    if labeller:
        predicted, actual = (list(map(labeller.present, side)) for side in sides)
        return findings_statistics(predicted, actual, labeller.vocabulary)[FINDINGS_F1]
    return mean(list(map(rouge_l, *(map(tokenise, side) for side in sides))))
