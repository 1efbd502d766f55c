import pytest

from repsnet.evaluation.drafts import count_drafts
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.selection import NO_VOCABULARY

PAIRS = [
    ("The lungs are clear.", "Pleural effusion. Scoliosis."),
    ("Mild cardiomegaly. The heart is normal in size.", "Mild cardiomegaly."),
    ("Stable XXXX. No edema. No edema.", "No edema."),
    ("A pneumothorax.", "Edema."),
]
GERMAN = [
    ("Pneumothorax links. Herz normal groß.", "Kein Pneumothorax. Herz normal groß."),
    ("Kein Pneumothorax. Keine Infiltrate.", "Schmaler Pneumothorax rechts."),
]
KNEES = [("A mass in the left knee.", "A mass in the right femur."), ("Edema.", "Marrow edema.")]


def sides(pairs):
    return map(enumerate, zip(*pairs, strict=True))


def test_what_a_reader_would_object_to_is_counted(scored):
    scores = scored(*sides(PAIRS))
    assert (scores.vocabulary, scores.drafts.studies) == ("chest", 4)
    assert scores.drafts.repeat_a_sentence == 1
    assert scores.drafts.findings.model_dump() == {
        "abnormal": 3,
        "abnormal_as_normal": 1,
        "in_references": 4,
        "missed": 3,
        "invented": 1,
        "contradict_themselves": 1,
        "references_contradict_themselves": 0,
        "contradict_answers": None,
        "placeholders": 1,
        "comparisons": 1,
    }
    names = ("abnormal_as_normal", "findings_missed", "findings_invented")
    assert [scores.metrics[name] for name in names] == pytest.approx([1 / 3, 3 / 4, 1 / 4])
    names = ("findings_f1_five", "findings_f1_micro", "findings_f1_all")
    assert [scores.metrics[name] for name in names] == pytest.approx([2 / 4, 2 / 5, 2 / 6])
    assert "Drafts that state a finding and also deny it: 1 of 4." in scores.warnings


def test_a_studys_sections_are_one_draft_and_are_held_to_its_closed_answers(chest):
    def row(study, text, **answers):
        return EvaluationRow(f"{study}{text}", text, "Edema.", "open", study, study, **answers)

    rows = [
        *(row("a", "Edema."), row("a", "No edema."), row("b", "Edema."), row("b", "edema")),
        row("c", "The lungs are clear.", answered_yes=["Lung Opacity"]),
        row("d", "A fracture.", answered_no=["Fracture"]),
        row("e", "A fracture. No edema.", answered_yes=["Fracture"], answered_no=["Edema"]),
    ]
    counts = count_drafts(rows, chest)
    assert (counts.studies, counts.repeat_a_sentence) == (5, 0)
    assert (counts.findings.contradict_themselves, counts.findings.contradict_answers) == (1, 2)


def test_edits_are_saved_against_a_template_that_states_no_finding(scored):
    references = ["Mild edema of both lungs."] * 20 + ["The lungs are clear."] * 10
    scores = scored(enumerate(references), enumerate(references))
    template = scores.controls["constant"].metrics
    assert (template["word_edits"], template["findings_missed"]) == (pytest.approx(5 * 2 / 3), 1)
    saved = scores.edits_saved
    assert 0 < saved.interval[0] < saved.value == template["word_edits"] < saved.interval[1]
    assert saved.p_value < 0.001


@pytest.mark.parametrize("pairs", [GERMAN, KNEES])
def test_another_language_or_organ_gets_no_findings_scores_and_one_note(scored, pairs):
    scores = scored(*sides(pairs), vocabulary="auto")
    assert scores.warnings.count(NO_VOCABULARY) == 1
    assert (scores.vocabulary, scores.findings, scores.drafts.findings) == (None, [], None)
    assert not any(word in scores.model_dump_json().lower() for word in ("_f1", "chest", "lung"))


def test_auto_takes_the_chest_vocabulary_for_chest_reports_and_null_takes_none(scored):
    pairs = [("The lungs are clear.", "There is a pleural effusion. The heart is normal.")] * 2
    assert scored(*sides(pairs), vocabulary="auto").metrics["findings_f1_micro"] == 0
    unread = scored(*sides(pairs), vocabulary="null")
    assert unread.vocabulary is None and NO_VOCABULARY not in unread.warnings


def test_a_teams_own_vocabulary_is_used_and_named_and_is_not_held_to_chest_codes(scored, tmp_path):
    own = tmp_path / "thorax.yaml"
    own.write_text(
        "findings:\n- name: Pneu\n  synonyms: [pneumothorax]\ndenials:\n  before: [kein]"
    )
    drafts, references = sides(GERMAN)
    coded = [(*row, "Pneumothorax") for row in references]
    scores = scored(drafts, coded, ["mesh"], vocabulary=str(own))
    assert (scores.vocabulary, scores.metrics["findings_f1_micro"]) == ("thorax", 0)
    assert not [name for name in scores.metrics if "coded" in name or "five" in name]
