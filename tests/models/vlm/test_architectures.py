"""Our spliced, packed and cached path against stock transformers models that are given pixels."""

import platform
from dataclasses import replace

import pytest
import torch
import transformers
from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.models.interface import Conditioning
from repsnet.models.vlm.base import fetch_base
from repsnet.models.vlm.chat import Chat
from repsnet.models.vlm.language_model import CachedTree, LanguageModel
from repsnet.models.vlm.probe import TESTED, probe_error
from repsnet.models.vlm.vision import VisionTower
from repsnet.settings.load import load_settings
from repsnet.settings.schema import DecodingConfig

pytestmark = pytest.mark.slow


def parts(folder):
    base = fetch_base(load_settings("vlm-debug", [f"model.vlm.backbone={folder}"]).model.vlm, None)
    chat = Chat(base, 56)
    return base, chat, VisionTower(base, chat, 56, "fp32"), LanguageModel(base.model), 56


@pytest.mark.parametrize("pair", sorted(TESTED), ids="-".join)
def test_logits_equal_the_stock_models(base_folder, pair):
    base, *others = parts(base_folder(pair[0]))
    assert (base.config.model_type, base.config.get_text_config().model_type) == pair
    assert probe_error(base, *others) < 1e-5


@pytest.mark.parametrize("architecture", ["gemma3", "qwen2_vl"])
def test_the_probe_notices_plain_causal_attention_and_positions(base_folder, architecture):
    base, chat, *others = parts(base_folder(architecture))
    right = chat.prefix(2)
    positions = [(at,) for at in range(len(right.tokens))]
    chat.prefix = lambda images: replace(right, bidirectional=False, positions=positions)
    assert probe_error(base, chat, *others) > 1e-3


@pytest.mark.parametrize("architecture", ["llava", "llava-mistral", "gemma3", "qwen2_5_vl"])
@pytest.mark.parametrize("weights", ["fp32", "bf16"])
def test_every_architecture_scores_answers(base_folder, make_vlm, studies, architecture, weights):
    settings = f"model.vlm.backbone={base_folder(architecture)}", f"model.vlm.weights={weights}"
    answers = {"answers": ["yes", "no"], "answer_counts": {"yes": 1, "no": 1}}
    model = make_vlm(*settings, "images.size=56", tuned=True, **answers)
    encoded = model.encode(studies(model, [0, 200], [90]), [None, "cough"], [["Mass?"]] * 2)
    first, second = model.classify(encoded).fused
    assert (first < 0).all() and not torch.allclose(first, second)


def test_an_untested_architecture_whose_logits_differ_is_refused(
    base_folder, make_vlm, monkeypatch
):
    stock = transformers.LlavaModel.forward

    def doubled(self, *args, **kwargs):
        output = stock(self, *args, **kwargs)
        output.last_hidden_state = 2 * output.last_hidden_state
        return output

    monkeypatch.setattr(transformers.LlavaModel, "forward", doubled)
    with pytest.raises(RepsNetError, match=r"not supported \(its logits differ"):
        make_vlm(f"model.vlm.backbone={base_folder('llava-mistral')}", "images.size=56")


def test_smolvlm_gets_its_stock_processors_tokens_and_gives_its_stock_logits(make_vlm):
    name, text = "HuggingFaceTB/SmolVLM-256M-Instruct", "Context: 3 days' cough\nIs there a mass?"
    image = Image.radial_gradient("L").convert("RGB").resize((128, 128))
    model = make_vlm(f"model.vlm.backbone={name}", "images.size=128")
    options = {"do_image_splitting": False, "max_image_size": {"longest_edge": 128}}
    processor = transformers.AutoProcessor.from_pretrained(name, image_seq_len=4)
    messages = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]},
        {"role": "assistant", "content": [{"type": "text", "text": "No."}]},
    ]
    prompt = processor.apply_chat_template(messages).rstrip("\n")
    inputs = processor(text=prompt, images=[image], do_resize=False, return_tensors="pt", **options)
    stock = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)

    images = model.image_features.of_images([image])
    encoded = model.encode(images, ["3 days' cough"], [["Is there a mass?"]])
    cached = CachedTree(model.language, images.tokens[0, 0, 1:])
    [prompt] = model.prompts(encoded, [None])
    nodes = cached.tree.extend(cached.tree.add_prompt(prompt), model.chat.answer("No."))
    ours = [stock.config.image_token_id if one < 0 else one for one in cached.tree.tokens]
    assert ours == inputs["input_ids"][0].tolist()
    with torch.no_grad():  # the image tokens are rounded to half precision
        expected = stock(**inputs).logits[0, nodes]
        torch.testing.assert_close(cached.logits(nodes), expected, atol=0.02, rtol=0)

    spelt = model.chat.question("<image> <end_of_utterance><global-img><|im_start|>")
    assert model.detokenise(spelt).startswith("<image> <end_of_utterance><global-img><|im_start|>")
    assert [one for one in spelt if one in model.chat.control] == [model.chat.end]


@pytest.mark.parametrize("architecture", ["idefics3", "llava-mistral", "gemma3", "qwen2_vl"])
def test_half_weights_write_nearly_the_same(base_folder, make_vlm, studies, architecture):
    model = make_vlm(
        f"model.vlm.backbone={base_folder(architecture)}", "images.size=56", tuned=True
    )
    encoded = model.encode(studies(model, [0, 200], [90]), [None, "cough"], [["Describe."]] * 2)

    def steps(half):
        decoding = DecodingConfig(beams=2, min_tokens=4, max_tokens=4, half_weights=half)
        texts = model.generator(decoding)(encoded, [Conditioning({}, None, [])] * 2, {})
        return [step for text in texts for step in text.steps]

    exact, rounded = steps(False), steps(True)
    assert rounded == pytest.approx(exact, abs=0.02)
    assert (rounded != exact) == (platform.machine() == "x86_64")
    assert steps(False) == exact
