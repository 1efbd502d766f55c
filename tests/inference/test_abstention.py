import numpy as np
import pytest

from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.abstention import choose
from repsnet.inference.describe import describe
from repsnet.inference.predictor import Predictor
from repsnet.text.answers import is_correct


@pytest.mark.parametrize(
    ("confidence", "right", "target", "threshold"),
    [
        ([0.9, 0.8, 0.6, 0.5, 0.3], [1, 0, 1, 1, 0], 0.75, 0.4),  # the lowest that reaches it
        ([0.9, 0.7, 0.7], [1, 1, 0], 0.9, 0.8),  # ties go together
        ([0.99, 0.97], [1, 1], 0.9, 0.9),  # nothing was seen of less sure answers
        ([0.95, 0.5], [0, 0], 0.9, 0.95),
        ([], [], 0.9, 0.9),
        ([0.95, 0.5], [0, 0], 0, 0),
    ],
)
def test_the_threshold_keeps_as_much_as_the_target_allows(confidence, right, target, threshold):
    chosen = choose(np.array(confidence), np.array(right, bool), target)
    assert chosen.confidence == pytest.approx(threshold)
    assert chosen.accuracy is None or chosen.accuracy >= target


def judged(model, data):
    return [
        (answer.abstained, is_correct(answer.answer, row.answer))
        for answered in model.answer_cases(data, data.cases("validation"))
        for row, answer in zip(answered.case.examples, answered.answers, strict=True)
        if row.kind == "closed"
    ]


def test_the_stored_threshold_is_the_one_that_the_model_applies(model, data):
    stored = describe(model.uri).abstention["other field"]
    rows = judged(model, data)
    assert (stored.examples, stored.coverage) == (len(rows), np.mean([not a for a, _ in rows]))
    assert stored.coverage < 1


def test_the_target_can_change_on_a_trained_model(debug_run, data):
    bold = judged(Predictor.load(debug_run, ["decoding.target_accuracy=0"]), data)
    assert not any(abstained for abstained, _ in bold)
    target = np.mean([right for _, right in bold]) + 0.02
    careful = judged(Predictor.load(debug_run, [f"decoding.target_accuracy={target}"]), data)
    given = [right for abstained, right in careful if not abstained]
    assert 0 < len(given) < len(bold) and np.mean(given) >= target


def test_evaluation_counts_the_answers_that_were_abstained_from(debug_run, data, tmp_path):
    rows, careful = judged(Predictor.load(debug_run), data), ["decoding.target_accuracy=1"]
    scores = evaluate(debug_run, data.uri, split="validation", output=tmp_path, overrides=careful)
    assert scores.metrics["accuracy"] == pytest.approx(np.mean([right for _, right in rows]))
