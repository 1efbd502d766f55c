"""Frozen linear layers whose weights are rounded, and packed for an x86 CPU's kernels.

A decoding step reads every weight for a few rows, so the weights' size sets its pace.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

M = TypeVar("M", bound=nn.Module)

_INT8_FROM = 2**19  # weights; for fewer, rounding the inputs costs more than it saves
_ROTATED = 16  # channels that are mixed; more hardly lessen the error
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
    """Weights in int8, with a scale for each output.

    Each input row is rounded to 256 levels of its own range, so no row affects another. A Hadamard
    rotation of both sides first spreads an outlier over its neighbours, and keeps the product.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._rotation = _hadamard()
        rotated = self._rotated(weight)
        self._scales = rotated.abs().amax(dim=1).clamp(min=1e-12) / 127
        rounded = rotated.div_(self._scales[:, None]).round_()
        self._sums = rounded.sum(dim=1) * self._scales
        self._bias = torch.zeros(len(weight)) if bias is None else bias
        # Zeros meet each row's tail, which then need not be cut off.
        self._multiply = _int8_product(pad(rounded.to(torch.int8), (0, _ROW_TAIL)), self._scales)
        # Made for embedding tables, it is the one kernel that quantises row by row.
        self._quantise = torch.ops.quantized.embedding_bag_byte_prepack.default

    @staticmethod
    def suits(weight: Tensor) -> bool:
        """Whether it is right on this CPU, and faster than `Fp16Linear`."""
        return weight.numel() >= _INT8_FROM and weight.shape[1] % _ROTATED == 0 and _has_vnni()

    def _rotated(self, rows: Tensor) -> Tensor:
        return torch.mm(rows.reshape(-1, _ROTATED), self._rotation).view_as(rows)

    def forward(self, rows: Tensor) -> Tensor:
        """Of (rows, inputs)."""
        levels = self._quantise(self._rotated(rows))
        _, step, least = levels.view(torch.float32).tensor_split((-2, -1), dim=1)
        return torch.addcmul(self._bias, self._multiply(levels), step).addcmul_(least, self._sums)


def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < _ROTATED:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return matrix / math.sqrt(_ROTATED)


def _int8_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplies rows of uint8 by this weight, through oneDNN."""
    packed, zero = torch.ops.onednn.qlinear_prepack(weight, None), torch.zeros(1, dtype=torch.long)
    plain = packed, scales, zero, None, 1.0, 0, torch.float32, "none", (), ""
    kernel, columns = torch.ops.onednn.qlinear_pointwise.default, weight.T
    direct = torch.cpu.get_capabilities().get("avx512_vnni")  # `_int_mm` is made for these alone

    def multiply(levels: Tensor) -> Tensor:
        if direct and levels.shape[0] == 1:  # the same sums, without setting up a kernel
            return torch._int_mm(levels, columns).float().mul_(scales)
        return kernel(levels, 1.0, 0, *plain)  # type: ignore[no-any-return]

    return multiply


@cache
def _has_vnni() -> bool:
    """Without these instructions oneDNN adds pairs of products in 16 bits, where they saturate."""
    offered = torch.cpu.get_capabilities()
    if not (offered.get("avx512_vnni") or offered.get("avx_vnni")):
        return False
    # A variable can keep oneDNN from using them, so try the largest products.
    multiply = _int8_product(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64))
    return bool((multiply(torch.full((4, 64), 255, dtype=torch.uint8)) == 64 * 127 * 255).all())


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
