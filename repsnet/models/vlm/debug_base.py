"""A tiny Idefics3 with seeded random weights and a byte-level tokenizer. It needs no download."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import nn

NAME, REVISION = "random:idefics3", "1"

_BYTES = 256
_SPECIAL = ("<pad>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>")
_TEMPLATE = (
    "{% for message in messages %}{{ message.role[0] | upper }}:"
    "{% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}"
    "{% endfor %}<end_of_utterance>{% endfor %}"
    "{% if add_generation_prompt %}A:{% endif %}"
)


def config() -> transformers.PreTrainedConfig:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    text = {"model_type": "llama", "vocab_size": _BYTES + len(_SPECIAL), "pad_token_id": _BYTES}
    return transformers.Idefics3Config(
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": 64, "patch_size": 8},
        text_config=sizes | text | {"num_hidden_layers": 2, "max_position_embeddings": 8192},
        image_token_id=_BYTES + _SPECIAL.index("<image>"),
        scale_factor=2,
    )


def model() -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        return randomised(transformers.AutoModelForImageTextToText.from_config(config()))


@torch.no_grad()
def randomised(module: nn.Module) -> nn.Module:
    """Each matrix is drawn from its name, by a generator whose stream NumPy keeps fixed."""
    for name, weight in module.named_parameters():
        if weight.ndim > 1:
            drawn = np.random.RandomState(zlib.crc32(name.encode())).randn(*weight.shape)
            weight.copy_(torch.from_numpy(drawn) / weight[0].numel() ** 0.5)
    return module.eval()


def processor() -> Any:
    images = transformers.Idefics3ImageProcessorPil()
    return transformers.Idefics3Processor(images, tokenizer(_SPECIAL), chat_template=_TEMPLATE)


def tokenizer(special: Sequence[str], **named: object) -> Any:
    """A token for each byte, then the `special` ones: the first pads, and the second ends."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: at for at, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(special))
    return transformers.TokenizersBackend(
        tokenizer_object=backend, pad_token=special[0], eos_token=special[1], **named
    )
