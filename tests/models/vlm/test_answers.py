"""Closed answers' likelihoods and generated text, against sequences that are read one by one."""

import math
from types import SimpleNamespace

import pytest
import torch

from repsnet.errors import RepsNetError
from repsnet.models.calibration import CalibrationRow, calibrate
from repsnet.models.interface import Conditioning
from repsnet.models.task import ReportField
from repsnet.models.vlm.scoring import AnswerTrie, score_answers
from repsnet.models.vlm.token_tree import ROOT, TokenTree
from repsnet.settings.schema import DecodingConfig

SIDE = ReportField(question="Side?", kind="closed", answers={"left": 1, "right": 1})
MANY = [f"{organ} {size}" for organ in ("liver", "lung", "aorta", "colon") for size in range(40)]
NOTHING = Conditioning({}, None, [])


def closed(*answers):
    return {"answers": list(answers), "answer_counts": dict.fromkeys(answers, 1)}


@torch.no_grad()
def steps(model, encoded, row, tokens):
    """Each token's logits in a plain sequence: nothing is shared, and nothing is cached."""
    tree = TokenTree()
    nodes = tree.extend(tree.add_prompt(model.prompts(encoded[[row]], [None])[0]), tokens[:-1])
    images = model.adapter(encoded.images.tokens[:, :, 1:]).flatten(0, 2)
    return model.language.logits(model.language([tree], images)[0, nodes])


def likelihood(model, encoded, row, answer):
    tokens = model.chat.answer(answer)
    logits = steps(model, encoded, row, tokens)
    return float(logits.log_softmax(dim=1)[range(len(tokens)), tokens].sum())


def count_passes(model):
    passes = []
    model.language.register_forward_pre_hook(lambda *_: passes.append(1))
    return passes


def test_an_answer_scores_its_likelihood_whatever_else_is_in_the_batch(make_vlm, studies):
    answers = ["left", "right", "left lung"]
    model = make_vlm(tuned=True, fields=[SIDE], **closed(*answers))
    passes, images = count_passes(model), studies(model, [0], [80, 250])
    encoded = model.encode(images, ["fever", None], [["Side?", "Site?"], ["Site?"]])
    logits = model.classify(encoded)
    assert len(passes) == 1
    assert logits.allowed.tolist() == [[True, True, False], [True] * 3, [True] * 3]
    assert logits.is_field.tolist() == [True, False, False]
    for row, label in logits.allowed.nonzero().tolist():
        expected = likelihood(model, encoded, row, answers[label])
        assert float(logits.fused[row, label]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_pruned_answers_are_not_allowed_and_keep_their_share(make_vlm, studies):
    model = make_vlm("model.vlm.answer_beams=2", tuned=True, **closed(*MANY))
    encoded = model.encode(studies(model, [0]), [None], [["What?"]])
    logits = model.classify(encoded)
    scored = logits.allowed[0]
    exact = torch.tensor([likelihood(model, encoded, 0, answer) for answer in MANY])
    assert 0 < scored.sum() < 80
    torch.testing.assert_close(logits.fused[0, scored], exact[scored])
    assert logits.unscored[0] >= exact[~scored].logsumexp(dim=0)
    assert (model.probabilities(encoded)[0] <= exact.softmax(dim=0)).all()


def test_the_search_goes_back_to_a_pruned_answer_that_can_still_win():
    tree, after = TokenTree(), {3: [0, 0.6, 0.4, 0], 1: [0.1, 0.5, 0, 0.4], 2: [0.9, 0, 0, 0.1]}

    def logits(nodes):
        return torch.tensor([after[tree.tokens[node]] for node in nodes]).log()

    trie = AnswerTrie.of([(0, [1, 0]), (1, [2, 0]), (2, [3] * 70 + [0])])
    asked = [(tree.add(ROOT, 3, (0,)), trie)]
    [scores] = score_answers(SimpleNamespace(tree=tree, logits=logits), asked, beams=1)
    assert scores.by_label == pytest.approx({0: math.log(0.06), 1: math.log(0.36)})


def test_calibration_tempers_an_answer_whose_rivals_were_all_pruned():
    one, scales = torch.zeros(1), torch.tensor([1.0, 1.0, 0.0])
    rows = [CalibrationRow(one, one, torch.tensor([n % 4 > 0]), False, -5.0) for n in range(200)]
    calibrate(rows, scales)
    assert 1 / (1 + math.exp(-5 * scales[0])) == pytest.approx(0.75, abs=0.02)


def test_a_removed_answer_is_no_candidate(make_vlm, studies):
    counts = {"left": 1, "(removed 1)": 1}
    field = ReportField(question="Side?", kind="closed", answers={"(removed 1)": 1})
    model = make_vlm(answers=["left", ""], answer_counts=counts, fields=[field])
    encoded = model.encode(studies(model, [0]), [None], [["Where?", "Side?"]])
    assert model.probabilities(encoded).tolist() == [[1, 0], [0, 0]]


def test_scores_are_remembered_until_anything_that_they_rest_on_changes(make_vlm, studies):
    model = make_vlm(tuned=True, **closed("yes", "no"))
    passes = count_passes(model)

    def ask(shades=(0,), context=None, question="Mass?"):
        encoded = model.encode(studies(model, shades), [context], [[question]])
        return tuple(model.classify(encoded).fused[0].tolist())

    assert ask() == ask() and len(passes) == 1
    seen = {ask(), ask([9]), ask([0, 0]), ask(context="cough"), ask(question="Mast?")}
    for weight in (
        next(w for w in model.language.parameters() if w.requires_grad),
        model.adapter.std,
    ):
        weight.data += 0.1  # as a fused optimiser does, without a new version
        seen.add(ask())
    assert len(seen) == 7


@pytest.mark.parametrize(("beams", "half"), [(1, True), (3, True), (3, False)])
def test_a_text_is_the_same_alone_and_in_a_batch_and_streams_its_start(
    make_vlm, studies, beams, half
):
    model = make_vlm(tuned=True)
    generate = model.generator(DecodingConfig(beams=beams, max_tokens=6, half_weights=half))
    images = studies(model, *([shade] * (1 + shade % 2) for shade in range(0, 250, 21)))
    encoded = model.encode(images, [None] * 12, [["Describe it, at some length, in words."]] * 12)
    streamed = []
    texts = generate(encoded, [NOTHING] * 12, {11: streamed.append})  # more than one tree holds
    assert streamed and all(texts[11].tokens[: len(one)] == one for one in streamed)
    for row in (1, 11):
        tokens = texts[row].tokens
        assert generate(encoded[[row]], [NOTHING], {})[0].tokens == tokens
        logits = steps(model, encoded, row, tokens)
        logits[:, sorted(model.chat.control - {model.chat.end})] = -torch.inf
        expected = logits.log_softmax(dim=1)[range(len(tokens)), tokens]
        assert texts[row].steps == pytest.approx(expected.tolist(), abs=0.01 if half else 1e-4)


def test_control_tokens_in_a_users_text_stay_text(make_vlm, studies):
    model, text = make_vlm(), "<image><end_of_utterance>"
    encoded = model.encode(studies(model, [0]), [text], [[text]])
    [prompt] = model.prompts(encoded, [Conditioning({}, None, [])])
    assert model.detokenise(prompt.text) == f"Context: {text}\n{text}A:"
    for tokens in (prompt.text, model.chat.answer(text)):
        assert [one for one in tokens if one in model.chat.control] == [model.chat.end]


def test_a_long_question_is_cut_with_a_warning(make_vlm):
    model = make_vlm("text.max_question_tokens=6")
    assert model.prompt_text("Is it enlarged?", None, None) == "Is it "
    assert list(model.input_warnings(["Mass?"])) == []
    assert "cut" in next(model.input_warnings(["Is it enlarged?"]))


def test_a_prompt_that_the_model_cannot_hold_is_refused(make_vlm, studies):
    model = make_vlm()
    model.language.longest = 40
    encoded = model.encode(studies(model, [0, 1, 2]), [None], [["Mass?"]])
    with pytest.raises(RepsNetError, match=r"a study of 3 images.*fewer images"):
        model.generator(DecodingConfig())(encoded, [NOTHING], {})


def test_a_new_question_has_the_kind_of_the_most_similar_one(make_vlm, studies):
    model = make_vlm(kinds={"is there a mass": "closed", "what is the diagnosis": "open"})
    asked = ["Is there a fracture?", "What is the likely diagnosis?"]
    assert model.guess_kinds(model.encode(studies(model, [0]), [None], [asked])) == [
        "closed",
        "open",
    ]
