"""Faster kernels for an image encoder on an x86 CPU, whichever library built the encoder.

Only matrix products are rounded to bf16. Convolutions, norms and the sums between blocks stay in
fp32: what tells two radiographs apart is small beside what they share.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from repsnet.devices import computing_in

_ROWS = 1024  # a hint, by which oneDNN lays a weight out
_SCORES = 2**21  # attention scores at a time, so that they stay in the processor's cache

# By frozen weight: its state when it was packed, and the packed copy.
_PACKED = WeakIdKeyDictionary()


def has_kernels() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2")) and torch.backends.mkldnn.is_available()


class CpuKernels(TorchFunctionMode):
    """Within it, a pass that needs no gradient multiplies in `dtype`, through oneDNN.

    PyTorch's fp32 products go through MKL, which is under half as fast on AMD's processors.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._kernels: dict[Callable[..., Any], Callable[..., Tensor]] = {}
        self._kernels[functional.linear] = self._linear
        if dtype != torch.float32:
            self._kernels[functional.conv2d] = _fp32_convolution
            self._kernels[functional.scaled_dot_product_attention] = self._attention

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kernel = func if torch.is_grad_enabled() else self._kernels.get(func, func)
        return kernel(*args, **kwargs or {})

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if type(weight) not in (Tensor, nn.Parameter) or weight.dtype != torch.float32:
            return functional.linear(input, weight, bias)
        rows = input.to(self._dtype).reshape(-1, input.shape[-1]).contiguous()
        bias = bias if bias is None else bias.to(self._dtype)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._packed(weight), bias, "none", [], ""
        )
        return product.reshape(*input.shape[:-1], -1)

    def _packed(self, weight: Tensor) -> Tensor:
        # Optimisers and FSDP2 change a trained weight in ways that its version does not show.
        if self._dtype == torch.float32 or weight.requires_grad or weight.is_inference():
            return weight.to(self._dtype).contiguous()
        state = weight._version, weight.data_ptr()
        if (known := _PACKED.get(weight)) is None or known[0] != state:
            rounded = weight.to(self._dtype).contiguous()
            known = _PACKED[weight] = state, torch.ops.mkldnn._reorder_linear_weight(rounded, _ROWS)
        return known[1]  # type: ignore[no-any-return]

    def _attention(
        self, query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any
    ) -> Tensor:
        """Two products and a softmax, which take half the time of PyTorch's fused kernel."""
        scale = options.get("scale") or query.shape[-1] ** -0.5
        special = (one for name, one in options.items() if name != "scale")
        if more or any(isinstance(one, Tensor) or one for one in special):
            return functional.scaled_dot_product_attention(query, key, value, *more, **options)
        # The keys' mean shifts a row's scores alike, so it changes nothing but their rounding.
        key = key - key.mean(dim=-2, keepdim=True)
        heads = (one.to(self._dtype).flatten(0, -3) for one in (query * scale, key, value))
        count = max(1, _SCORES // (query.shape[-2] * key.shape[-2]))
        parts = zip(*(one.split(count) for one in heads), strict=True)
        mixed = [(q @ k.mT).softmax(dim=-1) @ v for q, k, v in parts]
        return torch.unflatten(torch.cat(mixed), 0, query.shape[:-2])


def _fp32_convolution(input: Tensor, weight: Tensor, *more: Any, **options: Any) -> Tensor:
    with computing_in(torch.float32, input.device):
        return functional.conv2d(input.to(weight.dtype), weight, *more, **options)
