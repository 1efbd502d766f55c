"""Precision and batch sizes on a pretend GPU, whose autocast and arithmetic are the CPU's."""

import weakref
from types import SimpleNamespace

import pytest
import torch

from repsnet.data.dataset import Dataset
from repsnet.errors import GpuMemoryError
from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.answering import Answerer
from repsnet.inference.inputs import StudyInput
from repsnet.inference.metadata import load_model, open_model
from repsnet.inference.predictor import Predictor
from repsnet.models.batching import in_batches
from repsnet.models.image_features import ImageFeatures
from repsnet.models.repsnet import beam_cache
from repsnet.models.repsnet.memory import Memory
from repsnet.models.repsnet.packed_decoder import packed
from repsnet.settings.schema import DecodingConfig

from .pretend import pretend_gpus

BRIEF = DecodingConfig(max_tokens=3, check=False)
QUESTIONS = [f"Describe part {number}." for number in range(7)]


@pytest.fixture(scope="module")
def data(phantom_dataset):
    return Dataset(phantom_dataset)


@pytest.fixture(scope="module")
def picture(data):
    return data.image(next(data.cases("test")).study.images[0].sha256)


def loaded(run, precision="auto", **train):
    artefact, card = open_model(run)
    train = card.settings.train.model_copy(update={"precision": precision, **train})
    card.settings = card.settings.model_copy(update={"train": train})
    return load_model(artefact, card).requires_grad_(False)


def describe(model, picture, questions=QUESTIONS, decoding=BRIEF, on_text=None):
    study = StudyInput((), questions, kinds=["open"] * len(questions), on_text=on_text)
    images = model.image_features.of_images([picture])
    return Answerer(model, None, decoding).answer(images, [study])[0]


def products_in(model):
    """The dtypes that each part's attention or linear layers will have computed in."""
    seen = {}
    for part, module in model.named_children():
        for layer in module.modules():
            if isinstance(layer, torch.nn.Linear) or type(layer).__name__ == "GPT2MLP":
                layer.register_forward_hook(
                    lambda _, __, out, part=part: seen.setdefault(part, set()).add(out.dtype)
                )
    return seen


@pytest.mark.parametrize(
    ("capability", "precision", "dtype"),
    [(8, "auto", torch.bfloat16), (7, "bf16", torch.float16), (8, "fp32", torch.float32)],
)
def test_backbones_take_the_cards_half_precision_and_heads_stay_in_fp32(
    debug_run, picture, capability, precision, dtype
):
    expected = describe(loaded(debug_run), picture, QUESTIONS[:1])
    with pretend_gpus(capability=capability):
        model = loaded(debug_run, precision).to("cuda")
        seen = products_in(model)
        output = describe(model, picture, QUESTIONS[:1])
    assert seen["vision"] == seen["text"] == {dtype} and dtype in seen["decoder"]
    assert seen["fusion"] == seen["classifier"] == {torch.float32}
    for ours, theirs in zip(output.fields, expected.fields, strict=True):
        assert ours.confidence == pytest.approx(theirs.confidence, abs=0.02)


@pytest.mark.parametrize(
    ("capability", "vision", "language"),
    [(8, torch.bfloat16, {torch.bfloat16, torch.float32}), (7, torch.float16, {torch.float32})],
)
def test_a_vlms_language_model_takes_bf16_but_never_fp16(
    vlm_run, picture, capability, vision, language
):
    with pretend_gpus(capability=capability):
        model = loaded(vlm_run).to("cuda")
        seen = products_in(model)
        describe(model, picture, QUESTIONS[:1])
    assert (seen["vision"], seen["language"]) == ({vision}, language)


def test_the_attention_kernel_follows_the_model_and_not_the_machine(debug_run, picture):
    uncopied = DecodingConfig(max_tokens=3, half_weights=False)
    with pretend_gpus():
        for device, kernel in ("cpu", "eager"), ("cuda", "sdpa"):
            model = loaded(debug_run).to(device)
            describe(model, picture, QUESTIONS[:1], uncopied)
            assert model.decoder.backbone.config._attn_implementation == kernel


@pytest.mark.parametrize(
    ("backbone", "conditioning"), [("gpt2", "prefix"), ("bert", "cross-attention")]
)
def test_a_gpus_copy_of_a_lora_decoder_scores_as_the_original(components, backbone, conditioning):
    named = f"backbone=random:{backbone}", f"conditioning={conditioning}", "lora_rank=2"
    decoder = components(*(f"model.decoder.{one}" for one in named)).model.decoder.eval()
    torch.manual_seed(0)
    for name, weight in decoder.named_parameters():
        if "lora_" in name:
            torch.nn.init.normal_(weight, std=0.5)
    memory = Memory(torch.randn(3, 5, 32), torch.ones(3, 5, dtype=torch.bool))
    decoding = DecodingConfig(beams=2, min_tokens=4, max_tokens=4)
    copy = packed(decoder, torch.bfloat16)
    texts = beam_cache.generate(copy, memory, decoding, dtype=torch.bfloat16)
    exact = -decoder.text_losses(memory, [text.tokens for text in texts]).detach()
    assert [text.log_probability for text in texts] == pytest.approx(exact.tolist(), abs=0.03)


def test_features_of_one_precision_are_not_taken_for_anothers(
    debug_run, data, tmp_path, monkeypatch
):
    monkeypatch.setattr("repsnet.models.precision.cpu_has_bf16", lambda: False)
    studies = [next(data.cases("test")).study]

    def was_missing(device):
        features = loaded(debug_run, feature_cache=str(tmp_path)).to(device).image_features
        missing = features.missing(studies)
        features.prepare(data, studies)
        return bool(missing)

    assert was_missing("cpu")
    for capability in (8, 7):
        with pretend_gpus(capability=capability):
            assert [was_missing(one) for one in ("cuda", "cuda", "cpu")] == [True, False, False]


def test_an_encoder_that_overflows_in_fp16_is_run_in_fp32(debug_run, picture):
    def features(device):
        model = loaded(debug_run)
        first = next(one for one in model.vision.modules() if isinstance(one, torch.nn.Conv2d))
        first.weight *= 1e6
        return model.to(device).image_features.of_images([picture]).tokens.cpu()

    expected = features("cpu")
    with pretend_gpus(capability=7):
        assert torch.allclose(features("cuda"), expected, atol=0.01)


@pytest.fixture
def caches(monkeypatch):
    """Each key/value cache's texts. One for more than `.room` texts runs out of memory."""
    seen, build = SimpleNamespace(texts=[], room=100), beam_cache.BeamCache.__init__

    def planted(cache, decoder, memory, *rest):
        seen.texts.append(len(memory.tokens))
        if seen.texts[-1] > seen.room:
            raise torch.OutOfMemoryError
        build(cache, decoder, memory, *rest)

    monkeypatch.setattr(beam_cache.BeamCache, "__init__", planted)
    return seen


def test_free_memory_sets_the_batch_of_texts(debug_run, picture, caches, monkeypatch):
    with pretend_gpus(), monkeypatch.context() as patch:
        model = loaded(debug_run).to("cuda")
        free = 4 * model.text_bytes(BRIEF, 1, torch.bfloat16)
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 2**30))
        describe(model, picture)
    assert caches.texts == [3, 3, 1]


def test_a_texts_bytes_cover_its_cache_and_fall_with_the_errors_remedies(debug_run, picture):
    model, decoding = loaded(debug_run), DecodingConfig(beams=4, max_tokens=32)
    encoded = model.encode(model.image_features.of_images([picture] * 2), [None], [["Report?"]])
    memory = model.memory(encoded, [{}], [["The lungs are clear. " * 20]])
    cache = beam_cache.BeamCache(model.decoder, memory, 4, 32)
    held = sum(layer._store.nbytes for layer in cache._cache.layers)
    estimate = model.text_bytes(decoding, 2, torch.float32)
    assert held < estimate < 3 * held
    for remedy in {"beams": 2}, {"max_tokens": 16}:
        assert model.text_bytes(decoding.model_copy(update=remedy), 2, torch.float32) < estimate


def test_texts_that_run_out_of_memory_are_written_in_halves(debug_run, picture, caches):
    model, streamed = loaded(debug_run), [""] * len(QUESTIONS)
    expected = [answer.answer for answer in describe(model, picture).answers]

    def on_text(question, text):
        streamed[question] += text

    caches.texts, caches.room = [], 2
    answers = describe(model, picture, on_text=on_text).answers
    assert caches.texts == [7, 3, *[1] * 7]
    assert [answer.answer for answer in answers] == streamed == expected


def test_one_text_that_does_not_fit_is_a_short_error(debug_run, picture, caches):
    caches.room = 0
    with pytest.raises(GpuMemoryError, match=r"Lower decoding.max_tokens or decoding.beams, end"):
        describe(loaded(debug_run), picture, decoding=DecodingConfig(beams=2))


def test_studies_that_run_out_of_memory_are_answered_in_halves(debug_run, data, monkeypatch):
    answerer, cases = Answerer(loaded(debug_run), None, BRIEF), list(data.cases("test"))[:5]
    read = ImageFeatures.of_studies

    def texts():
        answered = answerer.answer_cases(data, cases)
        return [(one.case, [answer.answer for answer in one.answers]) for one in answered]

    def planted(features, dataset, studies):
        if len(studies) > 2:
            raise torch.OutOfMemoryError
        return read(features, dataset, studies)

    expected = texts()
    monkeypatch.setattr(ImageFeatures, "of_studies", planted)
    assert texts() == expected


def test_an_evaluation_that_others_answer_reads_no_weights(
    debug_run, phantom_dataset, tmp_path, monkeypatch
):
    elsewhere = Predictor.load(debug_run, ["decoding.max_tokens=2"])
    monkeypatch.setattr("repsnet.inference.predictor.load_model", None)

    def answer(_, dataset, cases, label):
        return elsewhere.answer_cases(dataset, cases)

    evaluation = evaluate(debug_run, phantom_dataset, output=tmp_path, answer=answer)
    assert evaluation.model == elsewhere.fingerprint


def test_a_failed_attempts_tensors_are_freed_before_the_next():
    attempts = []

    def work(batch):
        assert not any(earlier() is not None for earlier in attempts)
        attempts.append(weakref.ref(held := torch.zeros(len(batch))))
        if len(held) > 1:
            raise torch.OutOfMemoryError
        return batch

    assert list(in_batches(work, "abcd", 4, "working")) == [*"abcd"]


def test_sharded_work_is_not_tried_again():
    sizes = []

    def work(batch):
        sizes.append(len(batch))
        raise torch.OutOfMemoryError

    with pytest.raises(GpuMemoryError, match="while working"):
        list(in_batches(work, "abcd", 4, "working", retry=False))
    assert sizes == [4]
