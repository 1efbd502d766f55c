import pytest

from repsnet.text.sentences import join_sentences, sentence_spans, split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        [],
        ["A 1.5 cm mass.", "Is it .5 cm deep?", "Call Dr. Lee today!"],
        ["Scar vs. tumor, e.g. a carcinoid.", "No more"],
        ["1. Cardiomegaly.", "2. A fracture of T12.", "3. Edema (mild)."],
        ["V.a. Pneumonie, z. B. links.", "Kein Erguss."],
        ["Edema? No.", "A mass (?) is seen."],
        ["未见结节。", "大小约0.5cm。"],
        ["कोई गांठ नहीं।", "सामान्य।"],
    ],
)
def test_joined_sentences_split_again_in_any_case_and_layout(sentences):
    text = join_sentences(sentences)
    assert split_sentences(text) == sentences
    assert sentence_spans(text.upper().replace(" ", "\n")) == sentence_spans(text)


def test_a_period_needs_no_space_and_a_blank_line_no_period():
    assert split_sentences(" Clear.No\nEdema\r\n \r\nMass. . ") == [
        "Clear.",
        "No\nEdema",
        "Mass. .",
    ]


def test_unspaced_sentences_are_joined_without_a_space():
    assert join_sentences(["未见结节。", "", "CT正常。"]) == "未见结节。CT正常。"
