import pytest

from repsnet.data.schema import Case, Example, Study, StudyImage
from repsnet.errors import RepsNetError
from repsnet.findings.cleaning import common_words
from repsnet.findings.phrasebook import Phrasebook
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.models.text_targets import TextTargets
from repsnet.settings.load import load_settings
from repsnet.training.labels import learn_task

LEAD = load_settings("debug", ["model.findings.lead=true"])


def to_learn(report, *overrides):
    common = common_words((str(patient), "No effusion. Heart is intact.") for patient in range(5))
    task = learn_task([], LEAD).replaced(
        vocabulary=load_vocabulary("chest"), phrasebook=Phrasebook(common_words=common)
    )
    return TextTargets(task, load_settings("debug", overrides))(report)


def case(number, *rows):
    examples = (Example(f"{number}{q}", str(number), "train", q, a, "closed") for q, a in rows)
    return Case(Study(str(number), (StudyImage("hash"),)), tuple(examples))


@pytest.mark.parametrize(
    ("report", "learned"),
    [
        ("No effusion. Heart size is normal", "No effusion. Heart size is normal"),
        (
            "No pneumothorax. A 1.5 cm nodule at T4. Bones are intact. Mild cardiomegaly",
            "Mild cardiomegaly. A 1.5 cm nodule at T4. No pneumothorax. Bones are intact.",
        ),
        ("1. No edema. 2. Small effusion.", "2. Small effusion. 1. No edema."),
    ],
)
def test_sentences_with_findings_lead_and_none_is_lost(report, learned):
    assert to_learn(report, "model.findings.lead=true", "text.clean_reports=false") == learned
    assert to_learn(report, "text.clean_reports=false") == report


def test_the_decoder_learns_no_comparison_call_or_placeholder():
    report = "No effusion. Stable mild cardiomegaly. The XXXX are intact. Discussed with Dr. Vane."
    assert to_learn(report) == "No effusion. Mild cardiomegaly."


def test_only_a_question_asked_of_many_studies_becomes_a_field():
    cases = [
        case(n, ("Plane?" if n else "PLANE", "Axial" if n % 3 else "axial."), (f"Rib {n}?", "no"))
        for n in range(12)
    ]
    task = learn_task(cases, LEAD)
    assert [(field.question, field.answers) for field in task.fields] == [("Plane?", {"axial": 12})]
    assert task.answers == ["Axial", "no"] and task.kind_of("rib 3") == "closed"
    with pytest.raises(RepsNetError, match="cannot read questions"):
        learn_task(cases, load_settings("debug", ["model.fusion=none"]))


def test_rewordings_are_left_to_a_vote_by_answers():
    cases = [case(n, (f"Plane {n % 3}?", "axial"), ("Organ?", "lung")) for n in range(12)]
    voting = load_settings("debug", ["model.vote.weight=16", "model.vote.by_answers=0.5"])
    assert len(learn_task(cases, LEAD).fields) == 4
    assert [field.question for field in learn_task(cases, voting).fields] == ["Organ?"]
