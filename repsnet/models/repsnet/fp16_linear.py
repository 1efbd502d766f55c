"""A decoder that multiplies by half-precision weights, for writing on a CPU.

A step reads every weight for a few rows, so memory sets its pace. Sums stay in fp32: int8 kernels
round the inputs too, and a text would then change with the others in its batch.
"""

from copy import deepcopy
from itertools import chain

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from repsnet.models.repsnet.decoder import Decoder


class _Fp16Linear(nn.Module):
    def __init__(self, layer: nn.Linear | Conv1D) -> None:
        super().__init__()
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), layer.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(rows, self.packed)  # type: ignore[no-any-return]


@torch.no_grad()
def with_fp16_linears(decoder: Decoder) -> Decoder:
    """A copy that has no gradients; or `decoder` itself, where FBGEMM's kernels cannot run."""
    if not (next(decoder.parameters()).is_cpu and _has_kernels()):
        return decoder
    shared = chain(decoder.parameters(), decoder.buffers(), [decoder.vocabulary, decoder.spec])
    copies: dict[int, object] = {id(part): part for part in shared}
    for name, layer in decoder.backbone.named_modules():
        if isinstance(layer, nn.Linear | Conv1D) and "lora_" not in name:
            copies[id(layer)] = _Fp16Linear(layer)
    return deepcopy(decoder, copies)


def _has_kernels() -> bool:
    backend = torch.backends.quantized
    return backend.engine in ("x86", "fbgemm") and "fbgemm" in backend.supported_engines
