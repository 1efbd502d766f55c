"""Debug sizes of each architecture, named `random:vit` and so on. They need no download."""

import json
from collections.abc import Iterable

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from repsnet.errors import RepsNetError
from repsnet.models.encoders.spec import BackboneSpec, PreprocessorConfig, Role

PREFIX = "random:"

_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_BERT = {"model_type": "bert", "intermediate_size": 64, **_TRANSFORMER}
_PATCHES = {"intermediate_size": 64, "image_size": 64, "patch_size": 16, **_TRANSFORMER}
_CONFIGS: dict[Role, dict[str, dict[str, object]]] = {
    "vision": {
        "resnet": {"model_type": "resnet", "hidden_sizes": [16, 32], "depths": [1, 1]},
        "resnext": {"architecture": "resnext14_2x4d"},
        "vit": {"model_type": "vit", "intermediate_size": 64, "image_size": 64, **_TRANSFORMER},
        "dinov2": {"model_type": "dinov2", "image_size": 56, **_TRANSFORMER},
        "cvt": {
            "model_type": "cvt",
            "embed_dim": [8, 16, 32],
            "num_heads": [1, 1, 2],
            "depth": [1, 2, 3],
        },
        "dinov2-registers": {
            "model_type": "dinov2_with_registers",
            "image_size": 56,
            "patch_size": 14,
            **_TRANSFORMER,
        },
        "siglip": {"model_type": "siglip_vision_model", **_PATCHES},
        "clip": {"model_type": "clip_vision_model", **_PATCHES},
        "deit": {"model_type": "deit", **_PATCHES},
        "beit": {"model_type": "beit", "use_relative_position_bias": True, **_PATCHES},
        "swin": {
            "model_type": "swin",
            "image_size": 64,
            "embed_dim": 8,
            "depths": [2, 2, 1],
            "num_heads": [1, 1, 2],
            "window_size": 2,
        },
        "convnext": {
            "model_type": "convnext",
            "num_stages": 3,
            "hidden_sizes": [12, 24, 48],
            "depths": [2, 2, 1],
        },
    },
    "text": {"bert": _BERT},
    "decoder": {
        "bert": _BERT,
        "gpt2": {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 2},
    },
}
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]


def debug_spec(role: Role, name: str, corpus: Iterable[str]) -> BackboneSpec:
    config = _CONFIGS[role].get(name.removeprefix(PREFIX))
    if config is None:
        known = ", ".join(PREFIX + known for known in _CONFIGS[role])
        raise RepsNetError(f'model.{role}.backbone: there is no "{name}". Use one of {known}.')
    if role == "vision":
        return BackboneSpec(json.dumps(config), PreprocessorConfig())
    tokenizer = _word_tokenizer(corpus)
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "bos_token_id": 2, "eos_token_id": 3}
    return BackboneSpec(
        json.dumps(config | sizes), PreprocessorConfig(start=2, end=3), tokenizer.to_str()
    )


def _word_tokenizer(corpus: Iterable[str]) -> Tokenizer:
    """A word-level tokenizer. Its words are sorted, so that every worker builds the same one."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words = {word for text in set(corpus) for word, _ in splitter.pre_tokenize_str(text)}
    vocabulary = {word: index for index, word in enumerate([*_SPECIAL, *sorted(words)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer
