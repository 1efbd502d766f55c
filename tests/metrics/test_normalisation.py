import pytest

from repsnet.metrics.normalisation import common_scores, normalise
from repsnet.text.formatting import format_text

REPORT = "No effusion. The masses are not increasing, without edema; it cannot be seen."


@pytest.mark.parametrize("formatting", ["none", "lower", "no-punctuation"])
def test_negation_survives_wherever_the_system_could_write_it(formatting):
    assert normalise(REPORT, formatting) == "no effus mass not increa without edema not seen"
    flipped = common_scores(["A pleural effusion."], ["No pleural effusion."], formatting)
    assert flipped["rouge_l"] < 1


@pytest.mark.parametrize("formatting", ["none", "no-punctuation", "no-stop-words", "stemmed"])
def test_the_reference_as_taught_is_a_perfect_output(formatting):
    assert common_scores([format_text(REPORT, formatting)], [REPORT], formatting)["rouge_l"] == 1
