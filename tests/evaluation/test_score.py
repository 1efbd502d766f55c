import json

import pytest

from repsnet.errors import RepsNetError
from repsnet.evaluation.score import score
from repsnet.metrics.text import text_scores

REPORTS = [
    f"{finding} on the {side}, about {size} cm."
    for finding in ("Effusion", "Nodule", "Pneumothorax", "Fracture")
    for side in ("left", "right")
    for size in (1, 2, 3)
]


def test_rows_are_matched_by_id_whatever_their_order(scored, chest):
    drafts = [text.replace("left", "right") for text in REPORTS]
    scores = scored(list(enumerate(drafts))[::-1], enumerate(REPORTS))
    assert scores.examples == 24
    expected = text_scores(drafts, REPORTS, chest) | {"accuracy": 0.5}
    assert {name: scores.metrics[name] for name in expected} == pytest.approx(expected)
    assert scores.intervals["accuracy"][0] < 0.5 < scores.intervals["accuracy"][1]
    assert scores.controls["shuffled"].differences["findings_f1_micro"].p_value < 0.01
    assert scores.controls["constant"].metrics["clef_bleu"] > 0
    assert scores.warnings == []


def test_one_report_for_everyone_is_warned_about(scored):
    scores = scored(enumerate(["Stable effusion."] * 24), enumerate(REPORTS))
    assert (scores.distinct_outputs, scores.compares_with_earlier_study) == (1, 24)
    for phrase in ("barely vary", "may not depend on the image", "a constant", "earlier study"):
        assert phrase in " ".join(scores.warnings)


def test_an_empty_prediction_counts_as_wrong(scored):
    scores = scored([(1, "yes"), (2, "")], [(1, "yes"), (2, "no")])
    assert scores.metrics["accuracy"] == 0.5
    assert any("Empty outputs: 1 of 2" in warning for warning in scores.warnings)


def test_the_references_may_give_kinds_patients_and_codes(scored):
    references = [
        (1, "yes", "closed", "p", "s1", "Cardiomegaly;Nodule/lung"),
        (2, "The heart is large.", "open", "p", "s1", "Cardiomegaly;Nodule/lung"),
        (3, "Cardiomegaly.", "open", "p", "s1", "Cardiomegaly;Nodule/lung"),
        (4, "Clear.", "open", "q", "s2", "normal"),
    ]
    predictions = [(1, "Yes"), (2, "Cardiomegaly."), (3, "A nodule."), (4, "Clear.")]
    scores = scored(predictions, references, ("kind", "Patient ID", "study_id", "MeSH"))
    assert (scores.owners, scores.metrics["accuracy"]) == (2, 1)
    assert scores.metrics["findings_f1_micro"] == 0.5
    assert scores.metrics["coded_findings_f1_micro"] == 1  # a study's sections count together


def test_ids_and_accents_match_however_they_were_saved(scored):
    scores = scored([("17.0", "e\u0301panchement gauche")], [(17, "\u00e9panchement gauche")])
    assert (scores.metrics["rouge_l"], scores.metrics["clef_bleu"]) == (1, 1)


def test_a_single_row_has_no_cider_and_no_intervals(scored):
    scores = scored([(1, "Clear lungs.")], [(1, "Clear lungs.")])
    assert "cider" not in scores.metrics
    assert (scores.metrics["rouge_l"], scores.intervals) == (1, {})


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ([(1, "a")], [(1, "a"), (2, "b")], 'theirs.csv, row 3: id "2" has no prediction'),
        ([(1, "a"), (2, "b")], [(1, "a")], 'ours.csv, row 3: id "2" has no reference'),
        ([(1, "a"), (1, "b")], [(1, "a")], 'row 3: id "1" is also in .*ours.csv, row 2'),
        ([(1, "a"), ("", "b")], [(1, "a")], "row 3: the id is blank"),
        ([(1, "a")], [(1, "")], "row 2: the reference is blank"),
        ([(1, "a", "b")], [(1, "a")], "more cells than the header"),
        ([], [(1, "a")], "ours.csv: the table has no rows"),
    ],
)
def test_no_row_is_dropped_silently(scored, predictions, references, message):
    with pytest.raises(RepsNetError, match=message):
        scored(predictions, references)


def test_a_missing_file_or_column_is_named(tmp_path):
    table = tmp_path / "drafts.json"
    with pytest.raises(RepsNetError, match=r"drafts\.json"):
        score(table, table)
    table.write_text(json.dumps([{"id": 1, "draft": "a"}]))
    with pytest.raises(RepsNetError, match='no "text" column'):
        score(table, table)
