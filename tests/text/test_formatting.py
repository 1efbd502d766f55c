import pytest

from repsnet.text.formatting import format_text
from repsnet.text.words import STOP_WORDS


@pytest.mark.parametrize(
    ("formatting", "expected"),
    [
        ("none", "No effusions; a 1.5 cm ill-defined Nodule."),
        ("lower", "no effusions; a 1.5 cm ill-defined nodule."),
        ("no-punctuation", "no effusions a 15 cm illdefined nodule"),
        ("no-stop-words", "effusions 15 cm illdefined nodule"),
        ("stemmed", "effus 15 cm illdefin nodul"),
    ],
)
def test_each_strategy_adds_one_step(formatting, expected):
    assert format_text("No effusions; a 1.5 cm ill-defined Nodule.", formatting) == expected


def test_stop_words_are_those_of_the_official_script():
    assert len(STOP_WORDS) == 153
    assert format_text("Cannot exclude it, and don't", "no-stop-words") == "exclude dont"
