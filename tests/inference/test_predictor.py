import numpy as np
import pytest
from PIL import Image

from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError
from repsnet.inference.predictor import Predictor
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.training.run import train_local


def assert_same(answers, others):
    assert [a.answer for a in answers] == [a.answer for a in others]
    assert [a.confidence for a in answers] == pytest.approx(
        [a.confidence for a in others], abs=1e-3
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_a_cached_batch_equals_its_studies_alone(debug_run, data, beams):
    model = Predictor.load(debug_run, [f"decoding.beams={beams}"])
    for answered in model.answer_cases(data, data.cases("test")):
        study = answered.case.study
        images = [data.image(image.sha256) for image in study.images]
        alone = [
            model.answer(images, row.question, context=study.context).answers[0]
            for row in answered.case.examples
        ]
        assert_same(answered.answers, alone)


def test_with_no_question_it_fills_in_its_report(model, pictures):
    reply = model.answer(pictures[0])
    assert [answer.kind for answer in reply.answers] == ["closed"] * 3 + ["open"]
    assert any("synthetic" in warning for warning in reply.warnings)
    assert reply.model == model.fingerprint
    reports = {entry.answer for entry in model.index.entries if entry.kind == "open"}
    evidence = {near.answer for near in reply.answers[-1].evidence}
    assert len(evidence) == 3 and evidence <= reports


def test_a_field_keeps_its_answers_and_a_new_question_may_get_any(model, pictures):
    field, new = model.answer(pictures[0], [SIDE_QUESTION.upper(), "Where?"], kind="closed").answers
    options = [field, *field.alternatives]
    assert {option.answer for option in options} == {"left", "right", "none"}
    assert sum(option.confidence for option in options) == pytest.approx(1)
    assert len(new.alternatives) == 4


def test_the_caller_can_choose_the_kind(model, pictures):
    assert model.answer(pictures[0], SIDE_QUESTION, kind="open").answers[0].kind == "open"
    assert model.answer(pictures[0], FINDINGS_QUESTION, kind="closed").answers[0].kind == "closed"


def test_a_learned_head_picks_the_kind_of_a_new_question(debug_settings, pictures):
    model = Predictor.load(train_local(debug_settings("train.batch_size=2")).run)
    asked = [f"{question[:-1]} here?" for question in (FINDINGS_QUESTION, SIDE_QUESTION)]
    assert [answer.kind for answer in model.answer(pictures[0], asked).answers] == [
        "open",
        "closed",
    ]


def test_any_number_of_images_works_in_any_order(model, pictures):
    four = model.answer(pictures[:4]).answers
    assert_same(model.answer(pictures[3::-1]).answers, four)
    assert model.answer(pictures[:1]).answers[0].confidence != four[0].confidence


def test_a_model_learns_from_the_context_and_one_without_says_so(model, context_run, pictures):
    informed = Predictor.load(context_run)
    for side in ("left", "right"):
        reply = informed.answer(pictures[0], SIDE_QUESTION, context=f"pain {side}")
        assert reply.answers[0].answer == side
    assert "context was ignored" in model.answer(pictures[0], context="pain left").warnings[-1]


def test_a_16_bit_picture_is_not_read_as_white(model, pictures, tmp_path):
    deep = Image.fromarray(np.asarray(pictures[0]).astype(np.uint16) * 16)
    deep.save(tmp_path / "deep.png")
    assert_same(model.answer(deep).answers, model.answer(tmp_path / "deep.png").answers)


def test_a_blind_or_benchmark_model_says_so(debug_settings, pictures):
    overrides = ("model.blind=true", "text.formatting=stemmed", "train.epochs=1")
    model = Predictor.load(train_local(debug_settings(*overrides)).run)
    first, second = (model.answer(picture) for picture in pictures[:2])
    assert first == second
    assert all(part in " ".join(first.warnings) for part in ("never sees the image", '"stemmed"'))


@pytest.mark.parametrize(
    ("images", "questions", "message"),
    [([], "Why?", "image: none"), ("/no/scan.png", "Why?", "scan.png"), (None, " ", "blank")],
)
def test_bad_input_is_named(model, pictures, images, questions, message):
    with pytest.raises(RepsNetError, match=message):
        model.answer(pictures[0] if images is None else images, questions)


def test_an_image_is_encoded_once_for_each_backbone(components, data, monkeypatch, tmp_path):
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path / "cache"))
    encoded, original = [], VisionEncoder.forward
    monkeypatch.setattr(
        VisionEncoder, "forward", lambda self, x: encoded.append(len(x)) or original(self, x)
    )
    studies = [case.study for case in data.cases("train", "validation")]
    images = len({image.sha256 for study in studies for image in study.images})
    network = components().model
    components("train.learning_rate=0.1")
    assert sum(encoded) == images
    next((tmp_path / "cache").rglob("*.safetensors")).write_bytes(b"damaged")
    network.image_features.of_studies(data, studies)
    assert sum(encoded) == images + 1
    components("images.size=48")
    assert sum(encoded) == 2 * images + 1
