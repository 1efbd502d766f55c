"""From a study's closed answers, the model's and the reader's, to the plan for its text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final, get_args

from repsnet.errors import RepsNetError
from repsnet.findings.check import Change, Plan, Statement
from repsnet.inference.replies import Alternative, Answer, FindingStatus, PlannedFinding
from repsnet.models.task import ReportField, Task
from repsnet.settings.load import suggestion
from repsnet.text.answers import normalise_answer, normalise_question

NOT_ASSESSED: Final = "not assessed"
CERTAIN = 0.75  # below this probability a flagged finding is only "possible"

_STATUSES: Mapping[str, FindingStatus] = {
    "yes": "present",
    "present": "present",
    "possible": "possible",
    "no": "absent",
    "absent": "absent",
    NOT_ASSESSED: NOT_ASSESSED,
}
_CHANGES: Mapping[str, Change | None] = {
    **{change: change for change in get_args(Change)},
    "not compared": None,
}
_QUOTED = 80  # characters


def finding_name(field: ReportField) -> str:
    return field.finding or field.question


def spelt(task: Task, answer: str) -> str:
    """A closed answer as the training data most often has it."""
    label = task.label(answer)
    return answer if label is None else task.answers[label]


def given_answers(task: Task, given: Mapping[str, str]) -> dict[int, Answer]:
    """The closed fields that a caller has fixed, by field number."""
    answers: dict[int, Answer] = {}
    for question, text in given.items():
        number = _field_number(task, question)
        if number in answers:
            raise RepsNetError(f'given: "{question[:_QUOTED]}" is given twice. Keep one.')
        answers[number] = _given(task, task.fields[number], text)
    # "What is the main finding?=nodule" also answers "Is there a nodule?".
    for number, answer in list(answers.items()):
        named = _named_findings(task, task.fields[number])
        for other, field in enumerate(task.fields):
            if other not in answers and field.finding in named.values():
                chosen = named.get(normalise_answer(answer.answer)) == field.finding
                answers[other] = _given(task, field, "yes" if chosen else "no")
    return answers


def check_no_changes(given: Iterable[Answer]) -> None:
    """For a study that the model has compared with no other."""
    for answer in given:
        if (finding := answer.finding) and finding.change:
            raise RepsNetError(
                f'given: "{finding.change}" compares with an earlier study, and the model has read '
                f'none. Leave it out of "{finding.name}", or give one to a model that can read it.'
            )


def names_change(given: Answer | None) -> bool:
    """Whether one of `given_answers` fixes the change too, if only as "not compared"."""
    return bool(given and given.finding and "change" in given.finding.model_fields_set)


def given_change(text: str, status: FindingStatus, own: PlannedFinding | None) -> Change | None:
    """The change that a reader's answer, such as "yes, worse", leaves a finding with.

    One that names none keeps the change of `own`, unless it overrules that finding.
    """
    for detail in map(normalise_answer, text.split(",")[1:]):
        if detail in _CHANGES:
            return _CHANGES[detail] if detail in _changes_for(status) else None
    return own.change if own and own.change in _changes_for(status) else None


def overruled(own: Answer, given: Answer | None) -> Answer:
    """A confirmed answer keeps its slices, side and change, and any finding the model's skill."""
    if given is None:
        return own
    finding = given.finding
    confirmed = normalise_answer(given.answer) == normalise_answer(own.answer)
    if finding and own.finding:
        attributes = own.finding.attributes | finding.attributes if _stands(finding.status) else {}
        update: dict[str, object] = {"attributes": attributes, "skill": own.finding.skill}
        if not names_change(given):
            update["change"] = given_change("", finding.status, own.finding)
        finding = finding.model_copy(update=update)
    slices = own.slices if confirmed else []
    return given.model_copy(update={"question": own.question, "finding": finding, "slices": slices})


def stated_finding(task: Task, answer: Answer) -> str | None:
    """The vocabulary's finding that a closed field's answer is about, or chooses."""
    if not task.is_closed_field(answer.question):
        return None
    field = task.fields[task.field_number(answer.question)]
    return field.finding or _named_findings(task, field).get(normalise_answer(answer.answer))


def plan_of(task: Task, answers: Iterable[Answer]) -> Plan | None:
    """None if no closed field of the model speaks of the vocabulary's findings."""
    if not any(field.finding or _named_findings(task, field) for field in task.fields):
        return None
    closed = [
        (task.fields[task.field_number(answer.question)], answer)
        for answer in answers
        if answer.kind == "closed" and task.is_closed_field(answer.question)
    ]
    present: dict[str, Statement] = {}
    absent, resolved, settled = set[str](), set[str](), set[str]()
    for field, answer in closed:
        if field.finding and (finding := answer.finding):
            if _stands(finding.status):
                hedged = finding.status == "possible"
                present[field.finding] = Statement(hedged, finding.attributes, finding.change)
            elif finding.status == "absent":
                absent.add(field.finding)
                resolved |= {field.finding} if finding.change == "resolved" else set()
            settled |= {field.finding} if answer.given or not answer.abstained else set()
    for field, answer in closed:  # a choice among findings decides those that are still open
        for choice, name in _named_findings(task, field).items():
            if name not in settled and choice == normalise_answer(answer.answer):
                present[name] = Statement(answer.confidence < CERTAIN)
            elif name not in settled and answer.confidence >= CERTAIN:
                absent.add(name)
    if len(present) == 1:  # with more, nothing says which one "Which side?" is about
        [(name, statement)] = present.items()
        attributes = {**statement.attributes, **_chosen_attributes(task, closed)}
        present[name] = replace(statement, attributes=attributes)
    surest_first = dict(sorted(present.items(), key=lambda item: item[1].hedged))
    return Plan(surest_first, *(frozenset(one - present.keys()) for one in (absent, resolved)))


def chosen_findings(task: Task, answers: Iterable[Answer]) -> list[PlannedFinding]:
    """The findings that answers to a choice name, with the probabilities that the reply gives."""
    found = []
    for answer in answers:
        if answer.kind == "closed" and task.is_closed_field(answer.question):
            named = _named_findings(task, task.fields[task.field_number(answer.question)])
            shares = defaultdict[str, float](float)
            own = Alternative(answer=answer.answer, confidence=answer.confidence)
            for one in (own, *answer.alternatives):
                if name := named.get(normalise_answer(one.answer)):
                    shares[name] += one.confidence
            chosen = None if answer.abstained else named.get(normalise_answer(answer.answer))
            for name, share in shares.items():
                flag: FindingStatus = "present" if share >= CERTAIN else "possible"
                status: FindingStatus = flag if name == chosen else "absent"
                found.append(PlannedFinding(name=name, status=status, probability=min(share, 1)))
    return found


def _named_findings(task: Task, field: ReportField) -> dict[str, str]:
    """For a choice such as "nodule", "effusion" or "none": the finding that each answer names."""
    if task.labeller is None or field.is_finding:
        return {}
    stated = {answer: task.labeller.present(answer) for answer in field.answers}
    named = {answer: min(names) for answer, names in stated.items() if len(names) == 1}
    return named if 2 * len(named) >= len(stated) else {}


def _chosen_attributes(task: Task, closed: Sequence[tuple[ReportField, Answer]]) -> dict[str, str]:
    """From choices such as "left", "right" or "none"."""
    assert task.vocabulary is not None
    return {
        attribute: value
        for field, answer in closed
        for attribute, values in task.vocabulary.attributes.items()
        if (value := normalise_answer(answer.answer)) in values
        and len(field.answers.keys() - values.keys()) <= 1
        and answer.confidence >= CERTAIN
    }


def _field_number(task: Task, question: str) -> int:
    """A closed field, by its question or by its finding's name."""
    closed = {n: field for n, field in enumerate(task.fields) if field.kind == "closed"}
    if task.is_closed_field(question):
        return task.field_number(question)
    for number, field in closed.items():
        if normalise_question(finding_name(field)) == normalise_question(question):
            return number
    known = [text for field in closed.values() for text in (field.question, finding_name(field))]
    remedy = (
        f"{suggestion(question[:_QUOTED], known)} `repsnet inspect MODEL` lists them."
        if known
        else " It has none, so leave this out."
    )
    raise RepsNetError(f'given: "{question[:_QUOTED]}" is no closed field of this model.{remedy}')


def _given(task: Task, field: ReportField, text: str) -> Answer:
    answer = Answer(question=field.question, answer="", confidence=1, kind="closed", given=True)
    if not field.is_finding:
        if normalise_answer(text) not in field.answers:
            raise _unknown(
                field,
                text,
                [spelt(task, one) for one in field.answers if task.label(one) is not None],
            )
        return answer.model_copy(update={"answer": spelt(task, text)})
    said, *details = map(normalise_answer, text.split(","))
    if (status := _STATUSES.get(said)) is None:
        raise _unknown(field, text, ["yes", "possible", "no", NOT_ASSESSED])
    values = _attribute_values(task, field) if _stands(status) else {}
    changes = _changes_for(status) if field.finding else []
    attributes: dict[str, str] = {}
    finding = PlannedFinding(name=finding_name(field), status=status)
    for detail in details:
        if detail in changes and "change" not in finding.model_fields_set:
            finding.change = _CHANGES[detail]
        elif detail in values and values[detail][0] not in attributes:
            attributes.update([values[detail]])
        else:
            options = [f"{said}, {value}" for value in (*values, *changes)]
            raise _unknown(field, text, [said, *options])
    finding.attributes = attributes
    word = "yes" if _stands(status) else "no" if status == "absent" else NOT_ASSESSED
    answer.answer, answer.abstained = spelt(task, word), status == NOT_ASSESSED
    answer.finding = finding
    return answer


def _stands(status: FindingStatus) -> bool:
    return status in ("present", "possible")


def _changes_for(status: FindingStatus) -> list[str]:
    """Only what is absent has resolved."""
    if _stands(status):
        return [name for name in _CHANGES if name != "resolved"]
    return ["resolved", "not compared"] if status == "absent" else []


def _attribute_values(task: Task, field: ReportField) -> dict[str, tuple[str, str]]:
    """By normalised value: the attribute, and the value."""
    if task.vocabulary is None or field.finding is None:
        return {}
    return {
        normalise_answer(value): (attribute, value)
        for attribute in task.vocabulary.attributes_of(field.finding)
        for value in task.vocabulary.attributes[attribute]
    }


def _unknown(field: ReportField, text: str, options: Sequence[str]) -> RepsNetError:
    listed = "; ".join(options[:20])
    return RepsNetError(
        f'given: "{text[:_QUOTED]}" is no answer to "{field.question}". Use one of: {listed}.'
    )
