import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk import edit_distance

from repsnet.metrics.alignment import word_edits

sentences = st.lists(st.sampled_from(["no", "left", "lung", "is"]), max_size=12)


@settings(derandomize=True, deadline=None)
@given(sentences, sentences)
def test_within_a_sentence_it_is_the_levenshtein_distance_in_words(draft, reference):
    assert word_edits(" ".join(draft), " ".join(reference)) == edit_distance(draft, reference)


@pytest.mark.parametrize(
    ("draft", "edits"),
    [
        ("The heart is large. No effusion.", 0),
        ("NO EFFUSION. The heart\nis large", 0),
        ("Small effusion. The heart is normal.", 2),
        ("The heart is large.", 2),
        ("No effusion. The heart is large. No effusion.", 2),
        ("", 6),
    ],
)
def test_moving_a_sentence_is_free_and_typing_or_deleting_one_is_not(draft, edits):
    assert word_edits(draft, "The heart is large. No effusion.") == edits


def test_sentences_are_matched_for_the_fewest_edits_in_all():
    assert word_edits("A b c d. A b x.", "A b c. A b c d e f.") == 3
