import numpy as np
import pytest
import torch
from PIL import Image

from repsnet.data.phantoms import FINDING_QUESTION, SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.distributed import DistContext
from repsnet.inference.contradictions import contradictions
from repsnet.inference.predictor import Predictor
from repsnet.inference.replies import Answer
from repsnet.training import validation

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
ALONE = DistContext(torch.device("cpu"))


def unlike(reply):
    return [warning for warning in reply.warnings if "unlike" in warning]


def test_a_strange_image_is_named_and_held_out_phantoms_are_not(model, pictures):
    assert sum(bool(unlike(model.answer(one, SIDE_QUESTION))) for one in pictures) <= 1
    for reply in (model.answer([pictures[0], NOISE]), model.similar([pictures[0], NOISE])):
        [warning] = unlike(reply)
        assert warning.startswith("Image 2 is unlike")


def test_a_strange_question_is_quoted_and_a_known_one_is_not(model, pictures):
    [warning] = unlike(model.answer(pictures[0], [SIDE_QUESTION.lower(), "Will it rain?"]))
    assert warning.startswith('The question "Will it rain?" is unlike')


def test_what_is_kept_is_bounded(components, data, monkeypatch):
    monkeypatch.setattr(validation, "_POINTS", 10)
    monkeypatch.setattr(validation, "_MOST_OUTCOMES", 7)
    own = components()
    met = validation.fit_reference_stats(own.model, data, ALONE, None)
    assert 5 < len(met.images.points) <= 10 and len(met.outcomes.chance) == 7


def test_validation_on_training_images_does_not_make_every_new_image_strange(
    components, data, monkeypatch
):
    own, cases = components(), list(data.cases("train"))
    usual = validation.fit_image_detector(own.model, data, ALONE)
    monkeypatch.setattr(validation, "_sample", lambda *_: cases)
    shared = validation.fit_image_detector(own.model, data, ALONE)
    assert shared.reach > usual.reach / 2


@pytest.mark.parametrize(
    ("question", "said", "text", "stated"),
    [
        ("Is there a pleural effusion?", "Yes", "No pneumothorax or effusion.", "denies it"),
        ("Is the heart enlarged?", "yes", "The heart size is normal.", "denies it"),
        ("Is there a pneumothorax?", "no", "A small left pneumothorax.", "reports it"),
        ("Any evidence of pneumonia?", "no", "This may be pneumonia.", "suspects it"),
        (SIDE_QUESTION, "left", "A nodule in the right lung.", 'says "right"'),
        (FINDING_QUESTION, "none", "There is a nodule. No effusion.", 'says "nodule"'),
        ("Is there a pleural effusion?", "no", "No pleural effusion.", None),
        ("Is there a pleural effusion?", "yes", "The lungs are clear.", None),
        ("Is there a left effusion?", "no", "There is a right effusion.", None),
        ("Is the heart size normal?", "yes", "The heart size is normal.", None),
        (SIDE_QUESTION, "left", "A left nodule. The right lung is clear.", None),
        (FINDING_QUESTION, "none", "No effusion or nodule. A pneumothorax is not seen.", None),
    ],
)
def test_a_closed_answer_that_the_text_contradicts(model, question, said, text, stated):
    answers = [
        Answer(question=question, answer=said, confidence=1, kind="closed"),
        Answer(question=FINDINGS_QUESTION, answer=text, confidence=1, kind="open"),
    ]
    found = [one.partition("but the text ")[2] for one in contradictions(answers, model.card.task)]
    assert found == ([f"{stated}."] if stated else [])


def test_a_contradiction_reaches_the_reply(debug_run, pictures, monkeypatch):
    model = Predictor.load(debug_run, ["decoding.check=false"])
    side = model.answer(pictures[0], SIDE_QUESTION).answers[0].answer
    text = f"A nodule in the {'left' if side == 'right' else 'right'} lung."
    monkeypatch.setattr(
        "repsnet.models.repsnet.token_vocabulary.TokenVocabulary.decode", lambda *_: text
    )
    warnings = model.report(pictures[0]).warnings
    assert any(f'contradicts an answer: "{SIDE_QUESTION}"' in warning for warning in warnings)
