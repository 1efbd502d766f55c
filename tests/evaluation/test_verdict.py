from dataclasses import replace

import pytest

from repsnet.cli.views import view
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.verdict import failed_controls

SIDES = [f"The {side} {part} is intact." for side in ("left", "right") for part in "abcde"]
FINDINGS = ["There is a pleural effusion.", "The lungs are clear.", "There is a pneumothorax."]
REPORTS = [f"{side} {finding}" for side in SIDES for finding in FINDINGS]
# Nearly every word is right, and one finding in twenty.
WORDY = [REPORTS[0], *(text.replace("is a p", "is no p") for text in REPORTS[1:])]


def rows(outputs, references=REPORTS, kind="open"):
    return [
        EvaluationRow(f"{kind}{at}", text, reference, kind, str(at), str(at))
        for at, (text, reference) in enumerate(zip(outputs, references, strict=True))
    ]


def test_findings_under_the_constants_are_said_first_however_good_the_wording(scored):
    scores = scored(enumerate(WORDY), enumerate(REPORTS))
    assert scores.controls["constant"].differences["rouge_l"].p_value < 0.001
    assert scores.warnings[0].startswith("Findings F1 is under the constant's")
    assert f"{scores.controls['constant'].metrics['findings_f1_micro']:.3f}" in scores.warnings[0]
    opening = " ".join(next(view(scores)).split())
    assert opening == f"This model does not beat its controls. {scores.warnings[0]}"


def test_right_drafts_beat_their_controls(scored):
    scores = scored(enumerate(REPORTS), enumerate(REPORTS))
    assert scores.verdict.startswith("This model beats its controls. Its findings F1 is 1.000")
    assert scores.warnings == []


def test_one_patient_gives_no_verdict(scored):
    assert "too few patients" in scored([(1, "Edema.")], [(1, "Edema.")]).verdict


def test_the_reader_is_warned_by_findings_where_there_are_any_and_else_by_wording(chest):
    [warning] = failed_controls(rows(WORDY), chest)
    assert warning.startswith("On validation data this model's drafts were no better than giving")
    assert failed_controls(rows(WORDY), None) == failed_controls(rows(REPORTS), chest) == []
    [warning] = failed_controls(rows([SIDES[0]] * 20, SIDES * 2), chest)
    assert "other patients" in warning and "findings" not in warning


@pytest.mark.parametrize(("right", "phrase"), [(0, "no better"), (2, "not detectably better")])
def test_closed_answers_get_a_sentence_of_their_own(chest, right, phrase):
    truth = ["yes", "no", "no"] * 10
    said = [one if at < 3 * right else "no" for at, one in enumerate(truth)]
    closed = rows(said, truth, "closed")
    [warning] = failed_controls([*rows(REPORTS), *closed], chest)
    assert f"answers were {phrase} than giving every study the same answer" in warning
    assert len(failed_controls([*rows(WORDY), *closed], chest)) == 2
    assert failed_controls([replace(row, text=row.reference) for row in closed], chest) == []
    assert failed_controls([], chest) == []
