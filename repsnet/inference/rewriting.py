"""A draft rewritten to follow a reader's closed answers. It needs no image and no PyTorch."""

from collections.abc import Mapping, Sequence

from repsnet.errors import RepsNetError
from repsnet.findings.check import CheckedText, Checker, Plan, Statement
from repsnet.findings.phrasebook import is_plain
from repsnet.inference.contradictions import CONTRADICTION, contradictions
from repsnet.inference.planning import check_no_changes, given_answers, overruled, plan_of
from repsnet.inference.replies import Answer, Report, Section, Sentence, moved
from repsnet.inference.slices import add_sentence_slices
from repsnet.models.task import Task
from repsnet.text.sentences import split_sentences


def rewrite(
    task: Task,
    report: Report,
    given: Mapping[str, str],
    texts: Mapping[int, str],
    kept: Mapping[int, Sequence[str]] | None = None,
) -> Report:
    """`texts` are open sections as they now stand, by their place; `kept` the reader's sentences.

    Without `kept`, the reader's are those that neither the draft nor the model's stock has.
    """
    opened = [at for at, section in enumerate(report.sections) if section.answer.kind == "open"]
    for at in {*texts, *(kept or ())}.difference(opened):
        raise RepsNetError(f"texts: section {at} is no text of this report. Count them from 0.")
    fixed = given_answers(task, given)
    if not report.compared:
        check_no_changes(fixed.values())
    answers = [
        overruled(answer, fixed.get(task.field_number(answer.question)))
        if answer.kind == "closed"
        else answer
        for answer in (section.answer for section in report.sections)
    ]
    checker = Checker(task.labeller, task.phrasebook)
    shown = {task.field_number(answer.question) for answer in answers if answer.kind == "closed"}
    closed = [*answers, *(answer for number, answer in fixed.items() if number not in shown)]
    for at in opened:
        draft, text = answers[at], texts.get(at, answers[at].answer)
        plan = _plan(task, closed, draft) if task.states_findings(draft.question) else None
        own = _readers(checker, draft.answer, text) if kept is None else kept.get(at, ())
        answers[at] = _revised(draft, checker.revise(text, plan, earlier=report.compared, kept=own))
        add_sentence_slices(task, answers[at], closed)
    warnings = [warning for warning in report.warnings if not warning.startswith(CONTRADICTION)]
    return Report(
        model=report.model,
        template=report.template,
        sections=[
            Section(title=section.title, answer=answer)
            for section, answer in zip(report.sections, answers, strict=True)
        ],
        series=report.series,
        compared=report.compared,
        warnings=[*warnings, *dict.fromkeys(contradictions(answers, task))],
        degraded=report.degraded,
    )


def _plan(task: Task, answers: Sequence[Answer], draft: Answer) -> Plan | None:
    """A template need not show every closed field. The draft tells how the others were planned."""
    plan, labeller = plan_of(task, answers), task.labeller
    if plan is None or labeller is None:
        return None
    answered = {answer.finding.name for answer in answers if answer.finding} | plan.absent
    shown = {task.field_number(answer.question) for answer in answers}
    if all(field.kind == "open" or number in shown for number, field in enumerate(task.fields)):
        return plan
    attributes, changes = labeller.attributes(draft.answer), labeller.changes(draft.answer)
    present = {
        name: Statement(certainty == "uncertain", attributes[name], changes.get(name))
        for name, certainty in labeller.label(draft.answer).items()
        if certainty != "negative" and name not in answered
    }
    excluded = {name for one in draft.sentences if one.basis == "excluded" for name in one.findings}
    resolved = {name for name, change in changes.items() if change == "resolved"} - answered
    absent = plan.absent | (excluded - answered) | resolved
    return Plan({**present, **plan.present}, absent, plan.resolved | resolved)


def _readers(checker: Checker, draft: str, text: str) -> list[str]:
    book = checker.phrasebook
    stock = {*split_sentences(draft), *book.statements, *book.denials, *book.changes}
    others = (one for one in split_sentences(text) if one not in stock)
    return [one for one in others if not (checker.labeller and is_plain(one, checker.labeller))]


def _revised(draft: Answer, checked: CheckedText) -> Answer:
    """A sentence of the draft keeps its heatmaps, its slices and its words' confidence."""
    before = {draft.answer[one.start : one.end]: one for one in draft.sentences}
    sentences, words = [], []
    for one in checked.sentences:
        old = before.get(checked.text[one.start : one.end])
        sentence = Sentence(start=one.start, end=one.end, basis=one.basis, findings=one.findings)
        if old:
            sentence.heatmaps, sentence.slices = old.heatmaps, old.slices
        sentences.append(sentence)
        words += moved(draft.words, old.start, old.end, one.start) if old else []
    update = {"answer": checked.text, "sentences": sentences, "words": words}
    return draft.model_copy(update=update | {"abstained": not checked.text})
