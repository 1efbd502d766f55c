"""Error counts of the drafts, per study: missed findings, contradictions, repetition."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from repsnet.evaluation.results import DraftCounts, FindingCounts
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.labeller import Labeller
from repsnet.text.sentences import split_sentences
from repsnet.text.words import words


def sections(rows: Sequence[EvaluationRow]) -> list[list[int]]:
    """The indices of each study's open rows, which together are its draft."""
    studies = defaultdict(list)
    for position, row in enumerate(rows):
        if row.is_text:
            studies[row.study_id].append(position)
    return list(studies.values())


def by_study(
    read: Callable[[str], frozenset[str]], texts: Sequence[str], studies: Sequence[Sequence[int]]
) -> list[frozenset[str]]:
    """The findings that `read` finds in any of each study's sections."""
    return [frozenset[str]().union(*(read(texts[index]) for index in study)) for study in studies]


def count_drafts(rows: Sequence[EvaluationRow], labeller: Labeller | None) -> DraftCounts | None:
    if not (studies := sections(rows)):
        return None
    return DraftCounts(
        studies=len(studies),
        pairs=sum(bool(rows[study[0]].earlier_images) for study in studies),
        compared=sum(rows[study[0]].compared for study in studies),
        repeat_a_sentence=_drafts_where(_repeats, rows, studies),
        findings=_count_findings(rows, studies, labeller) if labeller else None,
    )


def _drafts_where(
    predicate: Callable[[str], bool],
    rows: Sequence[EvaluationRow],
    studies: Sequence[Sequence[int]],
) -> int:
    return sum(any(predicate(rows[index].text) for index in study) for study in studies)


def _repeats(text: str) -> bool:
    """Whether a section repeats a sentence. Repeats across sections are normal, and not counted."""
    sentences = [tuple(tokens) for one in split_sentences(text) if (tokens := words(one))]
    return len(set(sentences)) < len(sentences)


def _count_findings(
    rows: Sequence[EvaluationRow], studies: Sequence[Sequence[int]], labeller: Labeller
) -> FindingCounts:
    drafts, references = [row.text for row in rows], [row.reference for row in rows]
    predicted, actual = (by_study(labeller.present, one, studies) for one in (drafts, references))
    denied, actual_denied = (
        by_study(labeller.denied, one, studies) for one in (drafts, references)
    )
    pairs = list(zip(predicted, actual, strict=True))
    answered = [rows[study[0]] for study in studies]
    against_answers = sum(
        bool(ours.intersection(row.answered_no) or no.intersection(row.answered_yes))
        for row, ours, no in zip(answered, predicted, denied, strict=True)
    )
    alone = [study for study in studies if not rows[study[0]].compared]
    has_answers = any(row.answered_yes or row.answered_no for row in answered)
    return FindingCounts(
        abnormal=sum(map(bool, actual)),
        abnormal_as_normal=sum(bool(theirs) and not ours for ours, theirs in pairs),
        in_references=sum(map(len, actual)),
        missed=sum(len(theirs - ours) for ours, theirs in pairs),
        invented=sum(len(ours - theirs) for ours, theirs in pairs),
        contradict_themselves=_overlapping(predicted, denied),
        references_contradict_themselves=_overlapping(actual, actual_denied),
        contradict_answers=against_answers if has_answers else None,
        placeholders=_drafts_where(labeller.has_placeholder, rows, studies),
        comparisons=_drafts_where(labeller.compares, rows, alone),
    )


def _overlapping(stated: Sequence[frozenset[str]], denied: Sequence[frozenset[str]]) -> int:
    return sum(bool(yes & no) for yes, no in zip(stated, denied, strict=True))
