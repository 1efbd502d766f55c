"""What a task learns from its reports' text: its findings' names, and the team's own sentences."""

from collections.abc import Sequence
from typing import NamedTuple

from repsnet.findings.cleaning import Cleaner
from repsnet.findings.labeller import labeller_for
from repsnet.findings.phrasebook import change_sentences, learn_phrasebook, normal_reports
from repsnet.findings.vocabulary import FindingsVocabulary
from repsnet.models.task import ReportField, Task

MOST_REPORTS = 10_000  # a phrasebook gains nothing from more
_SPEAKS_OF_FINDINGS = 0.25  # the share of a field's texts that must


class PatientReport(NamedTuple):
    patient: str
    question: str
    text: str
    has_earlier: bool = False


def with_wording(
    task: Task,
    vocabulary: FindingsVocabulary | None,
    reports: Sequence[PatientReport],
    common: list[str],
) -> Task:
    """`common` are the words that enough patients' reports hold."""
    labeller = labeller_for(vocabulary) if vocabulary else None
    clean = Cleaner(labeller, common).clean
    cleaned = [one._replace(text=clean(one.text)) for one in reports] if labeller else []

    def described(number: int, field: ReportField) -> ReportField:
        if labeller is None:
            return field
        if field.kind == "closed":
            yes_no = field.answers.keys() <= {"yes", "no"}
            finding = labeller.vocabulary.finding_of(field.question) if yes_no else None
            return field.model_copy(update={"finding": finding})
        own = [(r.patient, r.text) for r in cleaned if task.field_number(r.question) == number]
        speaking = sum(bool(labeller.label(text) or labeller.denied(text)) for _, text in own)
        return field.model_copy(
            update={
                "states_findings": speaking >= _SPEAKS_OF_FINDINGS * len(own),
                "normal_reports": normal_reports(own, labeller)[: None if task.planner else 1],
            }
        )

    phrasebook = learn_phrasebook([(one.patient, one.text) for one in cleaned], labeller, common)
    if labeller and task.uses_earlier:
        comparing = Cleaner(labeller, common, earlier=True).clean
        compared = [(one.patient, comparing(one.text)) for one in reports if one.has_earlier]
        phrasebook.changes = change_sentences(compared, labeller)
    return task.replaced(
        vocabulary=vocabulary,
        fields=[described(number, field) for number, field in enumerate(task.fields)],
        phrasebook=phrasebook,
    )
