"""Less is kept for the backward pass. Gradients, dropout and batch norm's statistics stay exact."""

import pytest
import torch
from transformers import AutoConfig, AutoModel

from repsnet.models.encoders.backbones import load_backbone
from repsnet.models.encoders.debug_models import _CONFIGS
from repsnet.models.encoders.transformers_vision import hidden_state
from repsnet.settings.schema import ModelConfig


@pytest.mark.parametrize("architecture", _CONFIGS["vision"])
def test_a_vision_encoder(architecture, assert_checkpointing_works, monkeypatch):
    # Or the debug ResNet is nearly all stem.
    monkeypatch.setitem(_CONFIGS["vision"]["resnet"], "embedding_size", 2)
    encoder = load_backbone("vision", f"random:{architecture}", ModelConfig()).module
    pixels = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    assert_checkpointing_works(encoder, lambda module: hidden_state(module, pixels))


@pytest.mark.parametrize("architecture", ["bert", "mpnet", "roberta"])
def test_a_text_encoder(architecture, assert_checkpointing_works):
    config = AutoConfig.for_model(**_CONFIGS["text"]["bert"] | {"model_type": architecture})
    config.vocab_size, tokens = 32, torch.arange(32).view(2, 16)
    encoder = AutoModel.from_config(config)
    assert_checkpointing_works(encoder, lambda module: module(tokens).last_hidden_state)
