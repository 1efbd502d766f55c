import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.data.rows import QAPair
from repsnet.data.studies import _infer_kinds
from repsnet.evaluation.controls import _QuestionIndex
from repsnet.metrics.bleu import clef_bleu, clef_tokens
from repsnet.metrics.corpus import tokenise
from repsnet.text.answers import normalise_answer, normalise_question
from repsnet.text.words import words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No left_sided Effusion, 1.5 cm.", "no left sided effusion 1 5 cm"),
        ("肝内见2cm囊肿、CT示", "肝 内 见 2cm 囊 肿 ct 示"),
        ("胸水なし・ポリープ", "胸 水 な し ポ リ ー プ"),
        ("ไม่พบ", "ไ ม่ พ บ"),
        ("फेफड़े सामान्य", "फेफड़े सामान्य"),
        ("흉수 없음", "흉수 없음"),
    ],
)
def test_a_word_is_a_run_or_one_character_of_an_unspaced_script(text, expected):
    assert words(text) == expected.split()


@settings(derandomize=True)
@given(st.text(st.characters(max_codepoint=0xFF)))
def test_latin_tokens_are_runs_of_letters_and_digits_and_periods(text):
    assert tokenise(text) == re.findall(r"[^\W_]+|\.", text.lower())


def test_the_ideographic_full_stop_is_a_period():
    assert tokenise("肝大。") == ["肝", "大", "."]


def test_clef_bleu_gives_part_credit_within_a_chinese_clause():
    reference = clef_tokens("肝内可见一个囊肿。")
    assert clef_bleu(clef_tokens("肝内可见一个囊肿"), reference) == 1
    assert 0 < clef_bleu(clef_tokens("肝内可见两个结节"), reference) < 1


def test_the_nearest_chinese_question_shares_characters():
    questions = _QuestionIndex(["这是什么器官", "肝脏有没有囊肿"])
    assert questions.nearest("肝脏有囊肿吗") == "肝脏有没有囊肿"


def test_chinese_prose_is_open_and_a_chinese_term_is_closed():
    prose, term = QAPair("所见", "肝脏大小正常。胆囊未见结石。"), QAPair("器官", "肝脏")
    assert _infer_kinds([prose, term] * 10) == {"所见": "open", "器官": "closed"}


def test_the_normal_forms_that_models_store_keep_a_chinese_clause_whole():
    assert normalise_answer("左侧肝脏。") == normalise_question("左侧肝脏?") == "左侧肝脏"
