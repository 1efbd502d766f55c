import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate.bleu_score import sentence_bleu
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.rouge.rouge import Rouge

from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.metrics.bleu import clef_bleu, clef_tokens
from repsnet.metrics.cider import Cider
from repsnet.metrics.corpus import tokenise
from repsnet.metrics.text import text_scores

CHEST = labeller_for(load_vocabulary("chest"))
texts = st.lists(st.sampled_from(["no", "left", "lung", "is", "."]), max_size=14).map(" ".join)
corpora = st.lists(st.tuples(texts, texts.filter(bool)), min_size=2, max_size=6)


def assert_agrees_with_pycocoevalcap(candidates, references):
    theirs, ours = (
        {at: [" ".join(tokenise(text))] for at, text in enumerate(side)}
        for side in (references, candidates)
    )
    bleu = Bleu(4).compute_score(theirs, ours, verbose=0)[0]
    expected = {f"bleu_{n}": value for n, value in enumerate(bleu, start=1)}
    expected["rouge_l"] = Rouge().compute_score(theirs, ours)[0]
    expected["cider"] = CocoCider().compute_score(theirs, ours)[0]
    scores = text_scores(candidates, references)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@settings(derandomize=True, deadline=None)
@given(corpora)
def test_bleu_rouge_and_cider_agree_with_pycocoevalcap(corpus):
    assert_agrees_with_pycocoevalcap(*zip(*corpus, strict=True))


@pytest.mark.slow
def test_they_also_agree_on_real_reports(real_data):
    rows = json.loads((real_data / "iu-xray/annotation.json").read_text())["train"]
    reports = [row["report"] for row in rows]
    assert_agrees_with_pycocoevalcap(reports[:500], reports[500:1000])


@settings(derandomize=True, deadline=None)
@given(corpora)
def test_sentence_bleu_is_the_mean_of_nltks(corpus):
    scores = text_scores(*zip(*corpus, strict=True))
    for n in range(1, 5):
        with warnings.catch_warnings(action="ignore"):  # about orders with no match
            each = [sentence_bleu([b.split()], a.split(), [1 / n] * n) for a, b in corpus]
        assert scores[f"sentence_bleu_{n}"] == pytest.approx(np.mean(each), abs=1e-9)


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        ("a b c", "a b c", 1.0),
        ("a", "a", 1.0),
        ("a b c", "a b d", 0.7598356856515925),
        ("a b c d", "x y z d", 0.7071067811865476),
        ("a b c d", "a", 0.049787068367863944),
        ("the cat is sitting on the mat", "on the mat is a cat", 0.4548019047027907),
        ("a b", "x y", 0.0),
        ("", "", 1.0),
        ("a", "", 0.0),
        ("", "a", 0.0),
    ],
)
def test_clef_bleu_gives_the_official_scripts_values(reference, candidate, expected):
    assert clef_bleu(candidate.split(), reference.split()) == pytest.approx(expected, abs=1e-12)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(corpora)
def test_scoring_all_rows_at_once_is_scoring_them_one_by_one(corpus):
    candidates, references = zip(*corpus, strict=True)
    scores, cider = text_scores(candidates, references), Cider(references)
    assert scores["cider"] == pytest.approx(np.mean([cider.score(*pair) for pair in corpus]))
    each = [clef_bleu(*map(clef_tokens, pair)) for pair in corpus]
    assert scores["clef_bleu"] == pytest.approx(np.mean(each))


def test_findings_f1_sees_the_denial_that_clef_bleu_drops():
    scores = text_scores(["No pleural effusions."], ["Pleural effusion"], CHEST)
    assert (scores["clef_bleu"], scores["findings_f1_micro"]) == (1, 0)


def test_tokens_are_words_numbers_and_periods():
    assert tokenise("Ill-defined, 1.5cm.") == ["ill", "defined", "1", ".", "5cm", "."]


def test_undefined_scores_are_left_out():
    scores = text_scores(["Clear lungs."], ["Clear lungs."], CHEST)
    assert scores["rouge_l"] == 1
    assert not {"cider", "findings_f1_micro", "findings_f1_macro"} & scores.keys()
    assert text_scores([], [], CHEST) == {}


def test_the_cider_reward_keeps_the_frequencies_it_was_given():
    cider = Cider(["the left lung is clear", "the right lung is clear", "a rib is broken here"])
    reference = "the left lung is clear"
    assert cider.score(reference, reference) == pytest.approx(10)
    assert cider.score("left", reference) > cider.score("lung", reference) > 0
    assert cider.score("is", reference) == 0


def test_macro_f1_leaves_out_findings_without_support_and_micro_f1_does_not():
    scores = text_scores(
        ["Effusion. Fracture.", "Effusion.", "Clear."], ["Effusion.", "Clear.", "Edema."], CHEST
    )
    assert scores["findings_f1_micro"] == pytest.approx(2 * 1 / (3 + 2))
    assert scores["findings_f1_macro"] == pytest.approx((2 / 3 + 0) / 2)
