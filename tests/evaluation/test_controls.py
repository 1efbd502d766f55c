from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.data.schema import Example
from repsnet.evaluation.constant_baseline import SPECIALISTS, text_constants
from repsnet.evaluation.controls import BlindAnswers, derangement
from repsnet.metrics.text import text_scores


def training(*rows):
    return BlindAnswers(
        (
            Example(str(at), study, "train", question, answer, "closed")
            for at, (study, question, answer) in enumerate(rows)
        ),
        None,
    )


def test_a_report_field_has_its_own_constant_and_other_questions_share_one():
    blind = training(
        *[(study, "Which plane?", "Axial") for study in "abc"],
        *[(study, f"Is {study} normal?", "no") for study in "abde"],
        ("f", "Which organ is shown?", "liver"),
    )
    assert blind.outputs("which plane", "closed")["constant"] == "Axial"
    assert blind.outputs("Which organ is shown?", "closed")["constant"] == "no"


def test_the_nearest_question_goes_by_rare_words_and_gives_its_usual_answer():
    blind = training(
        ("a", "Is there a fracture?", "no"),
        ("b", "Is there a cyst?", "no"),
        ("c", "Is there a bleed?", "no"),
        ("d", "Stone location", "ureter"),
        ("e", "stone location?", "Kidney"),
        ("f", "Stone location.", "kidney"),
        ("g", "Is there a mass?", "no"),
    )
    assert (
        blind.outputs("Is the location of a stone clear?", "closed")["nearest_question"] == "Kidney"
    )


def test_no_training_text_beats_the_constant_chosen_for_a_score(chest):
    texts = [
        *["Normal chest."] * 3,
        "The lungs are clear. No effusion. No edema. The heart is normal.",
        "The lungs are clear. No effusion. The heart is enlarged.",
        "The heart is enlarged. The lungs are clear. Small effusion.",
        "The heart is enlarged. No edema.",
        *["Scoliosis. A fracture."] * 4,
    ]
    constants = text_constants(texts, chest)
    findings = [f"findings_f1_{name}" for name in ("micro", "five", "all")]
    for metric in ("accuracy", "bleu_4", "rouge_l", "cider", "clef_bleu", *findings):

        def scored(text, metric=metric):
            if metric == "accuracy":
                return texts.count(text)
            return text_scores([text] * len(texts), texts, chest)[metric]

        assert scored(constants[SPECIALISTS.get(metric, "constant")]) >= max(map(scored, texts))


def test_without_a_vocabulary_no_constant_is_for_findings_and_any_text_may_be_the_template():
    constants = text_constants(["Edema of both lungs."] * 3 + ["Normal."], None)
    assert constants[SPECIALISTS["word_edits"]] == "Edema of both lungs."
    assert not [name for name in constants if "findings" in name]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("abcde"), min_size=1, max_size=20))
def test_shuffling_never_gives_a_patient_their_own_images(owners):
    chosen = derangement(owners)
    assert (chosen is None) == (len(set(owners)) == 1)
    if chosen:
        assert all(owners[donor] != owner for donor, owner in zip(chosen, owners, strict=True))
        if 2 * max(Counter(owners).values()) <= len(owners):
            assert sorted(chosen) == list(range(len(owners)))
