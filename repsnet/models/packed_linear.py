"""Frozen linear layers whose weights are rounded, and packed for an x86 CPU's kernels.

A decoding step reads every weight for a few rows, so the weights' size sets its pace.
"""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

M = TypeVar("M", bound=nn.Module)

_ROW_TAIL = 8  # bytes after each quantised row: its step and its minimum, as two floats


class Fp16Linear(nn.Module):
    """Weights in fp16. Inputs and sums stay in fp32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, rows: Tensor) -> Tensor:
        return self._multiply(rows, self._packed)  # type: ignore[no-any-return]


class Int8Linear(nn.Module):
    """Weights in int8 with a scale for each output, for a CPU that `has_vnni`.

    Each input row is rounded to 256 steps of its own range, so no row affects another.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        rounded = (weight / self._scales[:, None]).round_()
        self._sums = rounded.sum(dim=1) * self._scales
        self._bias = torch.zeros(len(weight)) if bias is None else bias.detach().clone()
        # Zeros meet each row's tail, which then need not be cut off.
        padded = pad(rounded.to(torch.int8), (0, _ROW_TAIL)).contiguous()
        self._packed = torch.ops.onednn.qlinear_prepack(padded, None)
        self._zero = torch.zeros(1, dtype=torch.long)
        # Made for embedding tables, it is the one kernel that quantises row by row.
        self._quantise = torch.ops.quantized.embedding_bag_byte_prepack.default
        self._multiply = torch.ops.onednn.qlinear_pointwise.default

    def forward(self, rows: Tensor) -> Tensor:
        levels = self._quantise(rows)
        floats = levels.view(torch.float32)
        weights = self._packed, self._scales, self._zero
        sums = self._multiply(levels, 1.0, 0, *weights, None, 1.0, 0, torch.float32, "none", [], "")
        return torch.addcmul(self._bias, sums, floats[..., -2:-1]).addcmul_(
            floats[..., -1:], self._sums
        )


def can_pack(module: nn.Module) -> bool:
    """Whether its weights are whole, in fp32, and on a CPU that FBGEMM has kernels for."""
    backend = torch.backends.quantized
    return (
        backend.engine in ("x86", "fbgemm")
        and "fbgemm" in backend.supported_engines
        and all(
            type(one) is nn.Parameter and one.is_cpu and one.dtype == torch.float32
            for one in module.parameters()
        )
    )


@cache
def has_vnni() -> bool:
    """Without these instructions oneDNN adds pairs of products in 16 bits, where they saturate."""
    offered = torch.cpu.get_capabilities()
    if not (offered.get("avx512_vnni") or offered.get("avx_vnni")):
        return False
    # A variable can keep oneDNN from using them, so try the largest products.
    rows = torch.ones(1, 64).index_fill(1, torch.tensor([0]), 0)
    return bool((Int8Linear(torch.ones(64, 64), None)(rows) - 63).abs().max() < 0.01)


def linear_layers(module: nn.Module) -> Iterator[nn.Module]:
    """One with a LoRA adapter counts as one layer."""
    for name, layer in module.named_modules():
        plain = isinstance(layer, nn.Linear | Conv1D) and not re.search("lora_|base_layer", name)
        if plain or hasattr(layer, "base_layer"):
            yield layer


@torch.no_grad()
def merged(layer: Any) -> tuple[Tensor, Tensor | None]:
    """A layer's weight (outputs, inputs), with any LoRA adapter added in, and its bias."""
    base = getattr(layer, "base_layer", layer)
    weight = base.weight if base is layer else base.weight + layer.get_delta_weight("default")
    bias = None if base.bias is None else base.bias.detach()
    return (weight.T if isinstance(base, Conv1D) else weight).detach(), bias


def in_fp16(module: nn.Module) -> dict[nn.Module, nn.Module]:
    """A replacement for each of its linear layers."""
    return {layer: Fp16Linear(*merged(layer)) for layer in linear_layers(module)}


def copy_with(module: M, replacements: Mapping[nn.Module, nn.Module], *shared: object) -> M:
    """A copy with those submodules replaced. It shares all tensors, and what is `shared`."""
    kept = {id(one): one for one in chain(module.parameters(), module.buffers(), shared)}
    return deepcopy(module, kept | {id(old): new for old, new in replacements.items()})
