"""A comparison's recommendation, in a few plain sentences."""

from collections.abc import Iterator, Sequence

from repsnet.comparison.results import Comparison, PairedDifference, System, Verdict
from repsnet.comparison.summary import title
from repsnet.evaluation.constant_baseline import CONSTANT
from repsnet.evaluation.controls import EARLIER_REPORT, NEAREST_QUESTION, SHUFFLED
from repsnet.evaluation.verdict import FINDINGS_F1
from repsnet.metrics.normalisation import keeps_negation

_CONTROLS = {
    CONSTANT: "a constant, which is the same for every study",
    NEAREST_QUESTION: "a guess from the question alone",
    SHUFFLED: "its own outputs for other patients' images",
    EARLIER_REPORT: "a copy of the patient's earlier report",
}
_MOST_NAMED = 3


def recommendation(comparison: Comparison) -> str:
    leader = comparison.system(comparison.leader)
    failure = _failure(leader, *_deciding(comparison, leader))
    advice = _refusal(comparison, leader, failure) if failure else _choice(comparison, leader)
    return " ".join([advice, *_caveats(comparison, leader)])


def _name(system: System) -> str:
    return f"system {system.number} ({system.name})"


def _names(systems: Sequence[System]) -> str:
    if len(systems) > _MOST_NAMED:
        return f"{len(systems)} of the others"
    return " or ".join(map(_name, systems))


def _deciding(comparison: Comparison, system: System) -> tuple[str, list[PairedDifference]]:
    """The deciding score and its control tests: findings F1 if tested, as in an evaluation."""
    if system.findings_over_controls:
        return FINDINGS_F1, system.findings_over_controls
    return comparison.metric, system.over_controls


def _failure(system: System, metric: str, diffs: Sequence[PairedDifference]) -> str:
    """The first control that it does not beat, in words."""
    for diff in (diff for diff in diffs if diff.verdict != "better"):
        score = system.score(diff.split, metric)
        assert score
        relation = "worse than" if diff.verdict == "worse" else "not detectably better than"
        return (
            f"in {title(metric)} it is {relation} {_CONTROLS[diff.second]} "
            f"({score.value:.3f} against {score.controls[diff.second].value:.3f})"
        )
    return ""


def _refusal(comparison: Comparison, leader: System, failure: str) -> str:
    if len(comparison.systems) == 1:
        return f"Do not adopt {_name(leader)} on this evidence: {failure}."
    reason = f"leads the ranking, but {failure}"
    if passing := [s for s in comparison.systems if not _failure(s, *_deciding(comparison, s))]:
        return (
            f"Do not adopt {_name(leader)}: it {reason}. Consider {_names(passing)} instead, which "
            "did beat the controls."
        )
    return f"Adopt none of these systems on this evidence. The best, {_name(leader)}, {reason}."


def _choice(comparison: Comparison, leader: System) -> str:
    ours, score = _name(leader), title(comparison.metric)
    decides, diffs = _deciding(comparison, leader)
    # A score from outside has no controls.
    vs_controls = f"beats its controls in {title(decides)}" if diffs else "has met no control"
    others = [system for system in comparison.systems if system is not leader]
    if not others:
        return f"There is nothing to choose: {ours} stands alone, and it {vs_controls}."

    def rivals(*verdicts: Verdict) -> list[System]:
        return [one for one in others if _against_leader(comparison, one, leader) in verdicts]

    if better := rivals("better"):
        return (
            f"Do not choose yet. Validation data prefers {ours}, but test data prefers "
            f"{_names(better)} in {score}. Compare them on more patients."
        )
    if unsure := rivals("needs more seeds"):
        return (
            f"Train three seeds of each before you choose. For now {ours} leads in {score} and "
            f"{vs_controls}, but its gap to {_names(unsure)} may be luck in training."
        )
    if tied := rivals("no detectable difference", "cannot be tested"):
        return (
            f"Choose {ours}, unless cost or simplicity favours another: it leads in {score} and "
            f"{vs_controls}, but is not detectably better than {_names(tied)}."
        )
    return f"Choose {ours}. It beats every other system in {score}, and {vs_controls}."


def _against_leader(comparison: Comparison, system: System, leader: System) -> Verdict:
    """A system's verdict against the leader. With one choice, that choice's pairs give it."""
    if system.to_leader:
        return system.to_leader.verdict
    opposite: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}
    for effect in comparison.effects:
        pair = system.choices.get(effect.choice), leader.choices.get(effect.choice)
        for diff in effect.gaps if effect.metric == comparison.metric else ():
            if (diff.first, diff.second) == pair:
                return diff.verdict
            if (diff.second, diff.first) == pair:
                return opposite.get(diff.verdict, diff.verdict)
    return "cannot be tested"


def _caveats(comparison: Comparison, leader: System) -> Iterator[str]:
    split = comparison.chosen_on
    f1 = {s.number: one.value for s in comparison.systems if (one := s.score(split, FINDINGS_F1))}
    if leader.findings_over_controls and leader.number in f1:
        best = max(f1, key=f1.__getitem__)
        if round(f1[best], 3) > round(f1[leader.number], 3):
            yield (
                f"The highest {split} findings F1 is that of {_name(comparison.system(best))}: "
                f"{f1[best]:.3f} against {f1[leader.number]:.3f}. To rank by findings, pass "
                f"--metric {FINDINGS_F1}."
            )
    passing = leader.findings_over_controls and not _failure(leader, *_deciding(comparison, leader))
    if passing and (failure := _failure(leader, comparison.metric, leader.over_controls)):
        yield f"Note that {failure}."
    if not keeps_negation(leader.formatting) and leader.score(split, "rouge_l"):
        yield 'The leader cannot write "no" or "not", so never use it for reports.'
