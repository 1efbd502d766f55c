"""Where a reply's closed answers and its text disagree, as far as its vocabulary can read."""

from collections.abc import Iterator, Sequence

from repsnet.findings.labeller import Labeller
from repsnet.inference.replies import Answer
from repsnet.models.task import Task
from repsnet.text.answers import normalise_answer, normalise_question
from repsnet.text.sentences import split_sentences

CONTRADICTION = "The text contradicts an answer:"

_NOT_NAMES = {"yes", "no", "none", "normal", "other", "unknown"}  # a text has other uses for these


def contradictions(answers: Sequence[Answer], task: Task) -> Iterator[str]:
    text = "\n\n".join(answer.answer for answer in answers if answer.kind == "open")
    if not text.strip():
        return
    for answer in answers:
        if answer.kind == "closed" and not (answer.finding and answer.abstained):
            said = normalise_answer(answer.answer)
            if said in ("yes", "no"):
                stated = task.labeller and _against(answer.question, said, text, task.labeller)
            else:
                stated = _another_choice(answer.question, said, text, task)
            if stated:
                yield (
                    f'{CONTRADICTION} "{answer.question}" was answered "{answer.answer}", '
                    f"but the text {stated}."
                )
            elif task.labeller and (finding := answer.finding) and finding.change:
                other = task.labeller.changes(text).get(finding.name, finding.change)
                if other != finding.change:
                    yield (
                        f'{CONTRADICTION} "{finding.name}" was marked "{finding.change}", but the '
                        f'text says "{other}".'
                    )


def _against(question: str, said: str, text: str, labeller: Labeller) -> str | None:
    """A text that is silent about a finding contradicts nothing."""
    finding = labeller.asked_about(question) or ""
    if said == "yes":
        return "denies it" if finding in labeller.denied(text) else None
    certainty = labeller.label(text).get(finding, "negative")
    return {"uncertain": "suspects it", "positive": "reports it"}.get(certainty)


def _another_choice(question: str, said: str, text: str, task: Task) -> str | None:
    """For a field with a choice of answers: the text names another, and not the one given."""
    number, labeller = task.field_number(question), task.labeller
    # With no vocabulary "no polyp" cannot be told from "polyp", and normal reports say the former.
    if number < 0 or (labeller is None and said in _NOT_NAMES):
        return None
    sentences = split_sentences(text)
    choices = [one for one in task.fields[number].answers if one not in _NOT_NAMES and one[1:]]
    if labeller:
        sentences = [one for one in sentences if labeller.present(one) or not labeller.denied(one)]
        choices = [one for one in choices if labeller.present(one) <= labeller.present(text)]
    affirmed = " | ".join(map(normalise_question, sentences))
    named = [one for one in choices if f" {one} " in f" {affirmed} "]
    return f'says "{named[0]}"' if named and said not in named else None
