import json

import pytest
import torch
import transformers as tf
from PIL import Image

from repsnet.models.image_tokens import ImageTokens
from repsnet.models.task import Task
from repsnet.models.vlm import debug_base
from repsnet.models.vlm.model import Vlm
from repsnet.settings.load import load_settings

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
TEXT = SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 1, "vocab_size": 272}
TEXT |= {"pad_token_id": 256, "bos_token_id": None, "eos_token_id": 257}
VISION = SIZES | {"num_hidden_layers": 2, "image_size": 56, "patch_size": 14}
SQUARE = {"height": 56, "width": 56}


def template(image, gap=""):
    return (
        "{% for message in messages %}<turn>{{ message.role }}:"
        f"{{% if message.role == 'assistant' %}}{gap}{{% endif %}}"
        "{% for part in message.content %}"
        f"{{{{ '{image}' if part.type == 'image' else part.text }}}}"
        "{% endfor %}<end>{% endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}"
    )


def tokenizer(*special, **named):
    """The first of `special` has the id 259."""
    return debug_base.tokenizer(["<pad>", "<end>", "<turn>", *special], extra_special_tokens=named)


def idefics(config):
    words = tokenizer("<image>", "<fake_token_around_image>", "<global-img>")
    processor = tf.Idefics3Processor(
        tf.Idefics3ImageProcessorPil(), words, chat_template=template("<image>", " ")
    )
    text = TEXT | {"model_type": "llama"}
    options = {"image_token_id": 259, "pad_token_id": 256, "scale_factor": 2}
    return config(vision_config=VISION, text_config=text, **options), processor


def llava(**text):
    processor = tf.LlavaProcessor(
        tf.CLIPImageProcessorPil(size={"shortest_edge": 56}, crop_size=SQUARE),
        tokenizer("<image>"),
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("<image> ", " "),
    )
    vision = VISION | {"model_type": "clip_vision_model"}
    config = tf.LlavaConfig(vision_config=vision, text_config=TEXT | text, image_token_index=259)
    return config, processor


def gemma():
    named = {"image_token": "<soft>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
    processor = tf.Gemma3Processor(
        tf.Gemma3ImageProcessorPil(size=SQUARE),
        tokenizer(*named.values(), **named),
        chat_template=template("<boi>"),
        image_seq_length=4,
    )
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
    ids = {"image_token_index": 259, "boi_token_index": 260, "eoi_token_index": 261}
    text = TEXT | layers | {"head_dim": 16}
    return tf.Gemma3Config(text_config=text, vision_config=VISION, mm_tokens_per_image=4, **ids), (
        processor
    )


def qwen(config, **vision):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    ids = {"image_token_id": 259, "vision_start_token_id": 260, "vision_end_token_id": 261}
    vision |= {"depth": 2, "num_heads": 2, "hidden_size": 32}
    config = config(text_config=TEXT | {"rope_parameters": rope}, vision_config=vision, **ids)

    class Files:
        """The stock processor cannot be built without torchvision, for its videos."""

        def save_pretrained(self, folder):
            tokenizer("<|image_pad|>", "<vision>", "</vision>").save_pretrained(folder)
            tf.Qwen2VLImageProcessorPil().save_pretrained(folder)
            (folder / "chat_template.jinja").write_text(template("<vision><|image_pad|></vision>"))

    return config, Files()


ARCHITECTURES = {
    "idefics3": lambda: idefics(tf.Idefics3Config),
    "smolvlm": lambda: idefics(tf.SmolVLMConfig),
    "llava": lambda: llava(model_type="llama"),
    "llava-mistral": lambda: llava(model_type="mistral", sliding_window=24),
    "gemma3": gemma,
    "qwen2_vl": lambda: qwen(tf.Qwen2VLConfig, embed_dim=32),
    "qwen2_5_vl": lambda: qwen(
        tf.Qwen2_5_VLConfig, out_hidden_size=32, intermediate_size=48, fullatt_block_indexes=[1]
    ),
}


@pytest.fixture
def base_folder(tmp_path):
    """Writes a tiny random model of an architecture as the hub would hold it, for 56 pixels."""

    def write(architecture="idefics3", **changes):
        folder, (config, processor) = tmp_path / architecture, ARCHITECTURES[architecture]()
        model = debug_base.randomised(tf.AutoModelForImageTextToText.from_config(config))
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        stored = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(stored | changes))
        return folder

    return write


@pytest.fixture
def make_vlm():
    """An untrained model. With `tuned`, its adapters are random, as if it had trained."""

    def make(*overrides, tuned=False, **task):
        empty = {"answers": [], "answer_counts": {}, "fields": [], "kinds": {}}
        task = Task(**empty | {"uses_context": True} | task)
        model = Vlm.create(load_settings("vlm-debug", overrides), task, [])
        generator = torch.Generator().manual_seed(0)
        for weight in model.parameters():
            if tuned and weight.requires_grad:
                weight.data.normal_(std=0.1, generator=generator)
        return model

    return make


@pytest.fixture
def studies():
    """Encodes studies of plain images, each given by its images' shades."""

    def encode(model, *shades):
        images = ([Image.new("RGB", (64, 64), (one, 9, 99)) for one in own] for own in shades)
        return ImageTokens.joined([model.image_features.of_images(own) for own in images])

    return encode
