import pytest

from repsnet.data.schema import Case, Example, Study
from repsnet.evaluation.binary_metrics import binary_predictions, yes_no_scores
from repsnet.inference.replies import Alternative, Answer, PlannedFinding


def answer(question, probability_of_yes):
    probabilities = sorted(
        [(probability_of_yes, "Yes"), (1 - probability_of_yes, "No")], reverse=True
    )
    first, second = (
        Alternative(answer=text, confidence=probability) for probability, text in probabilities
    )
    return Answer(question=question, kind="closed", alternatives=[second], **dict(first))


def case(name, question, reference, kind, **metadata):
    example = Example(name, name, "test", question, reference, kind)
    return Case(Study(name, (), metadata=metadata), (example,))


def test_a_yes_no_field_gets_sensitivity_specificity_and_auroc():
    rows = [("yes", 0.9), ("yes", 0.3), ("no", 0.4), ("no", 0.2), ("no", 0.6), ("no", 0.1)]
    predictions = []
    for at, (actual, probability) in enumerate(rows):
        for question, reference in (("Broken?", actual), ("Side?", "left" if at else "no")):
            asked = case(str(at), question, reference, "closed")
            predictions += binary_predictions(
                asked, [answer(question, probability)], [], lambda _: True, None
            )
    [field] = yes_no_scores(predictions, [])
    assert (field.question, field.positives, field.negatives) == ("Broken?", 2, 4)
    assert field.metrics == pytest.approx({"sensitivity": 0.5, "specificity": 0.75, "auroc": 0.75})
    assert field.intervals == {}  # too few cases
    assert yes_no_scores(predictions * 3, [])[0].intervals.keys() == field.metrics.keys()


def test_a_derived_finding_is_judged_by_the_reference_and_by_the_codes(chest):
    asked = case("a", "Findings?", "Small effusion.", "open", mesh="normal")
    draft = Answer(question="Findings?", answer="Clear.", confidence=0.5, kind="open")
    fields = [answer(chest.vocabulary.finding("Pleural Effusion").question, 0.8)]
    assert list(binary_predictions(asked, [draft], fields, lambda _: True, None)) == []
    predictions = binary_predictions(asked, [draft], fields, lambda _: True, chest)
    scores = {field.truth: field.metrics for field in yes_no_scores(predictions, [])}
    assert scores == {"labeller": {"sensitivity": 1}, "mesh": {"specificity": 0}}


def test_a_finding_that_is_not_assessed_has_no_score_and_a_flag_counts_as_yes(chest):
    def planned(name, said, status, probability=None):
        finding = PlannedFinding(name=name, status=status, probability=probability)
        return Answer(question=name, answer=said, confidence=0.9, kind="closed", finding=finding)

    predictions = []
    for text, probability in (("Edema. A fracture.", 0.3), ("Clear.", 0.2)):
        draft = Answer(question="Findings?", answer="", confidence=0.5, kind="open")
        fields = [
            planned("Edema", "yes", "possible", probability),
            planned("Fracture", "no", "not assessed"),
        ]
        predictions += binary_predictions(
            case(text, "Findings?", text, "open"), [draft], fields, bool, chest
        )
    edema, fracture = yes_no_scores(predictions, [])
    assert (edema.assessed, edema.metrics) == (
        True,
        {"sensitivity": 1, "specificity": 0, "auroc": 1},
    )
    assert (fracture.assessed, fracture.positives, fracture.metrics) == (False, 1, {})
