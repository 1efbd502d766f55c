"""A copy of the decoder with rounded weights, for writing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from repsnet.devices import computing_in
from repsnet.models.packed_linear import (
    Fp16Linear,
    Int8Linear,
    can_pack,
    copy_with,
    in_fp16,
    linear_layers,
    merged,
)
from repsnet.models.repsnet.decoder import Decoder

_GELU = torch.tensor(math.sqrt(8 / math.pi))
_GELU_CUBIC = 0.044715 * math.sqrt(8 / math.pi)

Layer = Callable[[Tensor], Tensor]


@torch.no_grad()
def packed(decoder: Decoder, dtype: torch.dtype = torch.float32) -> Decoder:
    """A copy that has no gradients, for a GPU's half `dtype` or else for an x86 CPU.

    Where there is neither, it is `decoder` itself.
    """
    backbone = decoder.backbone
    layers: dict[nn.Module, nn.Module]
    if dtype != torch.float32:  # autocast alone would convert every weight again at every step
        head = backbone.get_output_embeddings()
        layers = {
            one: _Fp32Head(one, torch.float32) if one is head else _GpuLinear(one, dtype)
            for one in linear_layers(decoder)
        }
    elif not can_pack(decoder):
        return decoder
    elif decoder.prefix is not None and backbone.config.model_type == "gpt2":
        layers = {backbone: _Gpt2(backbone), **in_fp16(decoder.prefix)}
    else:
        layers = in_fp16(decoder)
    return copy_with(decoder, layers, decoder.vocabulary, decoder.spec)


class _GpuLinear(nn.Module):
    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = merged(layer)
        self.weight = nn.Buffer(weight.to(dtype))
        self.bias = None if bias is None else nn.Buffer(bias.to(dtype))

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, self.weight, self.bias)


class _Fp32Head(_GpuLinear):
    """GPT-2's logits lie near -100, where bf16 has steps of 0.5."""

    def forward(self, rows: Tensor) -> Tensor:
        with computing_in(torch.float32, rows.device):
            return super().forward(rows.float())


@dataclass(frozen=True)
class _Block:
    """Its layers are plain functions, which are quicker to call than modules."""

    attention_norm: Layer
    attention_in: Layer
    attention_out: Layer
    mlp_norm: Layer
    mlp_in: Layer
    activation: Layer
    mlp_out: Layer
    scale: float


class _Gpt2(nn.Module):
    """Stands in for transformers' GPT-2, whose bookkeeping takes as long as a step's products."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        body = stock.transformer
        self._words = partial(torch.embedding, body.wte.weight.detach())
        self._positions, self._heads = body.wpe.weight.detach(), stock.config.n_head
        self._norm = _norm(body.ln_f)
        # The last norm leaves a few channels a hundred times the others, too much for int8.
        self._head = Fp16Linear(*merged(stock.get_output_embeddings())).forward
        self._blocks = [
            _Block(
                _norm(one.ln_1),
                _pack(one.attn.c_attn),
                _pack(one.attn.c_proj),
                _norm(one.ln_2),
                _pack(one.mlp.c_fc),
                _gelu if stock.config.activation_function == "gelu_pytorch_tanh" else one.mlp.act,
                _pack(one.mlp.c_proj),
                one.attn.scaling,
            )
            for one in body.h
        ]

    def get_input_embeddings(self) -> Layer:
        return self._words

    @torch.inference_mode()
    def forward(
        self,
        inputs_embeds: Tensor,
        position_ids: Tensor,
        attention_mask: Tensor,
        cache: Any,
        use_cache: bool,
    ) -> SimpleNamespace:
        texts, length, width = inputs_embeds.shape
        hidden = (inputs_embeds + torch.embedding(self._positions, position_ids)).view(-1, width)
        for block, cached in zip(self._blocks, cache.layers, strict=True):
            projected = block.attention_in(block.attention_norm(hidden))
            queries, stored = projected.tensor_split((width,), dim=1)
            queries = queries.view(texts, length, self._heads, -1).transpose(1, 2)
            keys, values = cached.write(stored)
            attended = scaled_dot_product_attention(
                queries, keys, values, attention_mask, scale=block.scale
            )
            hidden += block.attention_out(attended.transpose(1, 2).reshape(-1, width))
            hidden += block.mlp_out(block.activation(block.mlp_in(block.mlp_norm(hidden))))
        return SimpleNamespace(logits=self._head(self._norm(hidden)).view(texts, length, -1))


def _pack(layer: nn.Module) -> Layer:
    weight, bias = merged(layer)
    return (Int8Linear if Int8Linear.suits(weight) else Fp16Linear)(weight, bias).forward


def _gelu(rows: Tensor) -> Tensor:
    """GELU's tanh form by way of the sigmoid, whose kernel is over twice as fast."""
    return torch.addcmul(_GELU, rows, rows, value=_GELU_CUBIC).mul_(rows).sigmoid_().mul_(rows)


def _norm(layer: nn.LayerNorm) -> Layer:
    shape, weight, bias, epsilon = layer.normalized_shape, layer.weight, layer.bias, layer.eps
    return lambda rows: torch.layer_norm(rows, shape, weight, bias, epsilon)
