"""A decoder that multiplies by half-precision weights, for writing.

A step reads every weight for a few rows, so memory sets its pace. On a CPU, sums stay in fp32: int8
kernels round the inputs too, and a text would then change with the others in its batch. On a GPU,
autocast alone would convert every frozen weight again at every step.
"""

import re
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from repsnet.devices import computing_in
from repsnet.models.repsnet.decoder import Decoder


class _Fp16Linear(nn.Module):
    def __init__(self, layer: nn.Linear | Conv1D) -> None:
        super().__init__()
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), layer.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(rows, self.packed)  # type: ignore[no-any-return]


class _GpuLinear(nn.Module):
    """A layer in this dtype, with any LoRA adapter merged in."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        super().__init__()
        base = getattr(layer, "base_layer", layer)
        weight = base.weight if base is layer else base.weight + layer.get_delta_weight("default")
        self.weight = nn.Buffer((weight.T if isinstance(base, Conv1D) else weight).to(dtype))
        self.bias = None if base.bias is None else nn.Buffer(base.bias.to(dtype))

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, self.weight, self.bias)


class _Fp32Head(_GpuLinear):
    """GPT-2's logits lie near -100, where bf16 has steps of 0.5."""

    def forward(self, rows: Tensor) -> Tensor:
        with computing_in(torch.float32, rows.device):
            return super().forward(rows.float())


@torch.no_grad()
def with_fp16_linears(decoder: Decoder, dtype: torch.dtype = torch.float32) -> Decoder:
    """A copy that has no gradients, for a GPU's half `dtype` or else for FBGEMM's kernels.

    Where there is neither, it is `decoder` itself.
    """
    if dtype != torch.float32:
        layers = _for_a_gpu(decoder, dtype)
    elif next(decoder.parameters()).is_cpu and _has_kernels():
        layers = {
            id(layer): _Fp16Linear(layer)
            for name, layer in decoder.backbone.named_modules()
            if isinstance(layer, nn.Linear | Conv1D) and "lora_" not in name
        }
    else:
        return decoder
    shared = chain(decoder.parameters(), decoder.buffers(), [decoder.vocabulary, decoder.spec])
    return deepcopy(decoder, {id(part): part for part in shared} | layers)


def _for_a_gpu(decoder: Decoder, dtype: torch.dtype) -> dict[int, nn.Module]:
    head = decoder.backbone.get_output_embeddings()
    return {
        id(layer): _Fp32Head(layer, torch.float32) if layer is head else _GpuLinear(layer, dtype)
        for name, layer in decoder.named_modules()
        if hasattr(layer, "base_layer")
        or (isinstance(layer, nn.Linear | Conv1D) and not re.search("lora_|base_layer", name))
    }


def _has_kernels() -> bool:
    backend = torch.backends.quantized
    return backend.engine in ("x86", "fbgemm") and "fbgemm" in backend.supported_engines
