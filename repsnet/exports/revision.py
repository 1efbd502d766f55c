"""Brings a report's text in line with a reader's answers, and its warnings with both."""

from collections.abc import Mapping

from repsnet.errors import RepsNetError
from repsnet.exports.reviewed import ReviewedReport, ReviewedSection, StudyReport
from repsnet.exports.statuses import YES_OR_NO
from repsnet.findings.check import Checker, Plan, Statement
from repsnet.inference.contradictions import CONTRADICTION, contradictions
from repsnet.inference.planning import given_answers
from repsnet.inference.replies import Answer, PlannedFinding, Report, Section
from repsnet.inference.rewriting import rewrite
from repsnet.models.task import Task
from repsnet.text.sentences import join_sentences


def warm_up(task: Task) -> None:
    """Compile the vocabulary and label the stock sentences ahead of the first request."""
    if task.vocabulary:
        checker = Checker(task.labeller, task.phrasebook)
        plan = Plan(dict.fromkeys(task.vocabulary.names, Statement()))
        checker.revise(join_sentences(task.phrasebook.denials), plan)


def knows_findings(task: Task, report: Report) -> bool:
    """Whether the model has all of the report's findings, which a roll-out can change."""
    asked = (it.answer.question for it in report.sections if it.answer.finding)
    return all(map(task.is_closed_field, asked))


def rewritten(task: Task, report: ReviewedReport, given: Mapping[str, str]) -> StudyReport:
    """The report rewritten. `given` goes before a `correction`; a removed section is blank."""
    sections = {i: it for i, it in enumerate(report.sections) if not it.removed}
    texts = {i: it for i, it in enumerate(sections.values()) if it.answer.kind == "open"}
    draft = Report(
        **report.model_dump(exclude={"sections", "study"}),
        sections=[Section(title=it.title, answer=_start(task, it)) for it in sections.values()],
    )
    result = rewrite(
        task,
        draft,
        _with_corrections(task, report, given),
        {i: section.text for i, section in texts.items()},
        {i: _readers_sentences(section) for i, section in texts.items()},
    )
    changed = dict(zip(sections, result.sections, strict=True))
    return StudyReport(
        **result.model_dump(exclude={"sections"}),
        sections=[
            changed.get(i) or Section(title=it.title, answer=_current_answer(it))
            for i, it in enumerate(report.sections)
        ],
        study=report.study,
    )


def current_warnings(task: Task, report: ReviewedReport) -> list[str]:
    """Its warnings, with the contradictions of the report as it stands for those of the draft."""
    if not knows_findings(task, report):
        return report.warnings
    others = [warning for warning in report.warnings if not warning.startswith(CONTRADICTION)]
    standing = contradictions([_current_answer(it) for it in report.sections if it.text], task)
    return list(dict.fromkeys([*others, *standing]))


def _with_corrections(
    task: Task, report: ReviewedReport, given: Mapping[str, str]
) -> dict[str, str]:
    answers, taken = dict(given), set(given_answers(task, given))
    for section in report.sections:
        number = task.field_number(section.answer.question)
        if _is_corrected(section) and _is_known(task, section) and number not in taken:
            answers[section.answer.question] = section.text
            taken.add(number)
    return answers


def _start(task: Task, section: ReviewedSection) -> Answer:
    """The answer to rewrite from. One in the reader's own words stands as it is."""
    free = _is_corrected(section) and not _is_known(task, section)
    return _current_answer(section) if free else section.latest


def _is_corrected(section: ReviewedSection) -> bool:
    return section.decided and (section.correction is not None or not section.latest.given)


def _is_known(task: Task, section: ReviewedSection) -> bool:
    try:
        given_answers(task, {section.answer.question: section.text})
    except RepsNetError:
        return False
    return True


def _readers_sentences(section: ReviewedSection) -> list[str]:
    text = section.text
    return [text[it.start : it.end] for it in section.sentences() if it.basis == "reader"]


def _current_answer(section: ReviewedSection) -> Answer:
    """The section's current text or decision, as a bare answer."""
    answer, said = section.answer, YES_OR_NO.get(section.decision, section.text)
    bare = Answer(
        question=answer.question, answer=said, confidence=1, kind=answer.kind, given=section.decided
    )
    if section.change and (finding := section.latest.finding):
        status = section.decision or finding.status
        bare.finding = PlannedFinding(name=finding.name, status=status, change=section.change)
    return bare
