"""The GPU presets' backbones as folders without weights, so that sizing them needs no network.

Each has its published architecture and vocabulary size. Its tokenizer is made here.
"""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from repsnet.models.families import family_of
from repsnet.settings.load import load_settings
from repsnet.settings.schema import Settings
from repsnet.training.stand_in import SENTENCES

STATISTICS = {"mean": [0.5] * 3, "std": [0.25] * 3}
BERT = {"model_type": "bert", "vocab_size": 30522}
GPT2 = {"model_type": "gpt2", "vocab_size": 50257}
GEMMA_TEXT = {
    **{"vocab_size": 262208, "hidden_size": 2560, "intermediate_size": 10240, "head_dim": 256},
    **{"num_hidden_layers": 34, "num_attention_heads": 8, "num_key_value_heads": 4},
    "sliding_window": 1024,
}
GEMMA_VISION = {
    **{"hidden_size": 1152, "intermediate_size": 4304, "image_size": 896, "patch_size": 14},
    **{"num_hidden_layers": 27, "num_attention_heads": 16, "vision_use_head": False},
}
# What each config.json says beyond transformers' defaults, which are the base sizes.
CONFIGS = {
    "timm/resnext101_32x8d.tv_in1k": {"architecture": "resnext101_32x8d"},
    "microsoft/cvt-21-384-22k": {"model_type": "cvt", "depth": [1, 4, 16], "image_size": 384},
    "google/vit-base-patch16-384": {"model_type": "vit", "image_size": 384},
    "microsoft/rad-dino": {"model_type": "dinov2", "image_size": 518},
    "google-bert/bert-base-uncased": BERT,
    "dmis-lab/biobert-v1.1": BERT | {"vocab_size": 28996},
    "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract": BERT,
    "sentence-transformers/all-mpnet-base-v2": {
        "model_type": "mpnet",
        "vocab_size": 30527,
        "max_position_embeddings": 514,
    },
    "openai-community/gpt2": GPT2,
    "distilbert/distilgpt2": GPT2 | {"n_layer": 6},
    "openai-community/gpt2-large": GPT2 | {"n_embd": 1280, "n_layer": 36, "n_head": 20},
    "google/medgemma-4b-it": {
        "model_type": "gemma3",
        "text_config": GEMMA_TEXT,
        "vision_config": GEMMA_VISION,
        "mm_tokens_per_image": 256,
    },
}

NARROW = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
TWO_BLOCKS = {"num_hidden_layers": 2}
SMALL_VOCABULARY = {"vocab_size": 1024}
# Changes by model type: to check the code on a CPU, and to let a CPU run the 4B model once.
TINY = {
    None: {"architecture": "resnext14_2x4d"},
    "cvt": {"embed_dim": [8, 16, 32], "num_heads": [1, 1, 2], "depth": [1, 2, 3]},
    "dinov2": NARROW | TWO_BLOCKS,
    "bert": NARROW | TWO_BLOCKS | SMALL_VOCABULARY,
    "mpnet": NARROW | TWO_BLOCKS | SMALL_VOCABULARY,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2} | SMALL_VOCABULARY,
    "gemma3": {
        "text_config": NARROW | TWO_BLOCKS | SMALL_VOCABULARY | {"num_key_value_heads": 1},
        "vision_config": NARROW | TWO_BLOCKS | {"image_size": 56, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
}
SHALLOW = {
    "gemma3": {"text_config": GEMMA_TEXT | TWO_BLOCKS, "vision_config": GEMMA_VISION | TWO_BLOCKS}
}

SPECIAL = ["<pad>", "<end>", "<start>", "<image>", "<boi>", "<eoi>"]
TEMPLATE = (
    "{% for message in messages %}<start>{{ message.role }}\n{% for part in message.content %}"
    "{{ '<boi>' if part.type == 'image' else part.text }}{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)


def offline(preset: str, folder: Path, overrides=(), changes=None) -> Settings:
    """The preset's settings, with its backbones written to `folder`."""
    overrides = ["warm_start=null", *overrides]
    settings = load_settings(preset, overrides)
    for source in family_of(settings).backbones(settings):
        config, own = CONFIGS[source.name], folder / source.name.replace("/", "--")
        if not own.exists():
            write(config | (changes or {}).get(config.get("model_type"), {}), own)
        overrides.append(f"model.{source.role}.backbone={own}")
    return load_settings(preset, overrides)


def write(config: dict, folder: Path) -> None:
    folder.mkdir(parents=True)
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    if config.get("model_type") == "gemma3":
        config = config | {"image_token_index": 3, "boi_token_index": 4, "eoi_token_index": 5}
        config["text_config"] = config["text_config"] | ids
        gemma_processor(config).save_pretrained(folder)
    elif "vocab_size" in config:
        config = config | ids
        framed = tokenizer(config["vocab_size"])
        ends = (SPECIAL[1], 1), (SPECIAL[2], 2)
        framed.backend_tokenizer.post_processor = processors.BertProcessing(*ends)
        framed.save_pretrained(folder)
    else:
        config = config | {"pretrained_cfg": STATISTICS}
    (folder / "config.json").write_text(json.dumps(config))


def gemma_processor(config: dict) -> transformers.Gemma3Processor:
    """Its tokenizer stays small, since only the model's own output layer has a cost."""
    named = dict(zip(("image_token", "boi_token", "eoi_token"), SPECIAL[3:], strict=True))
    side = config["vision_config"]["image_size"]
    return transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessorPil(size={"height": side, "width": side}),
        tokenizer(0, extra_special_tokens=named),
        chat_template=TEMPLATE,
        image_seq_length=config["mm_tokens_per_image"],
    )


def tokenizer(size: int, **options) -> transformers.TokenizersBackend:
    """Filled up to `size` with tokens that no text has."""
    described = json.loads(chest_tokenizer())
    vocabulary = described["model"]["vocab"]
    vocabulary |= {f"unused{number}": number for number in range(len(vocabulary), size)}
    backend = Tokenizer.from_str(json.dumps(described))
    return transformers.TokenizersBackend(
        tokenizer_object=backend, pad_token=SPECIAL[0], eos_token=SPECIAL[1], **options
    )


@cache
def chest_tokenizer() -> str:
    """Byte-level BPE, with about a token for each word of a chest report."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trained.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SMALL_VOCABULARY["vocab_size"],
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    terms = (files("repsnet.findings") / "vocabularies" / "chest.yaml").read_text()
    trained.train_from_iterator([terms, *[" ".join(SENTENCES)] * 20], trainer)
    return trained.to_str()
