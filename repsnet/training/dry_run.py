"""Runs PyTorch code for its tensors' sizes, without their arithmetic or their memory.

A whole step cannot run on the `meta` device or on fake tensors: it reads indices and masks, and
`meta` has no autocast. So small tensors and integers stay real, and only an operation on a large
floating-point tensor is handed to `meta`. Its result is a CPU tensor of zero pages, which take no
memory while nothing writes to them.
"""

import mmap
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

_LARGE = 2**14  # elements
_CPU, _META = torch.device("cpu"), torch.device("meta")
# CUDA's autocast runs these in fp32, and the CPU's leaves them in half precision.
_CUDA_FP32 = {
    *("softmax", "log_softmax", "layer_norm", "group_norm", "normalize", "norm"),
    *("sum", "cumsum", "exp", "log", "pow", "__pow__", "rsqrt"),
}


@dataclass(frozen=True)
class _Layout:
    """A tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def on_meta(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=_META)

    def zero_pages(self) -> Tensor:
        if not (size := self.on_meta().untyped_storage().nbytes()):
            return torch.empty(self.shape, dtype=self.dtype)
        pages = torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8)
        empty = torch.empty(0, dtype=self.dtype)
        return empty.set_(pages.untyped_storage(), 0, self.shape, self.strides)


@dataclass(frozen=True)
class _Argument:
    """The result of an operation that works in place."""

    number: int


class DryRun(TorchDispatchMode):
    """Inside, an operation on a large floating-point tensor computes nothing, and gives zeros."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._results: dict[Hashable, Any] = {}  # blocks repeat, and `meta` is slow

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        leaves, structure = tree_flatten((args, kwargs or {}))
        if _only_views(func) or not any(map(_is_large, leaves)):
            return func(*args, **kwargs or {})
        described = [_Layout.of(one) if isinstance(one, Tensor) else one for one in leaves]
        key = func, structure, *described, *map(type, described)
        if key not in self._results:
            self._results[key] = _on_meta(func, described, structure.unflatten)
        if self._results[key] is NotImplemented:
            return func(*args, **kwargs or {})

        def made(result: object) -> object:
            if isinstance(result, _Argument):
                return leaves[result.number]
            return result.zero_pages() if isinstance(result, _Layout) else result

        return tree_map(made, self._results[key])


def _is_large(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() >= _LARGE


def _only_views(func: Any) -> bool:
    unmarked = func is torch.ops.aten._unsafe_view.default
    return bool(func.is_view or unmarked or torch.Tag.inplace_view in func.tags)


def _on_meta(
    func: Callable[..., object], described: Sequence[object], unflatten: Callable[..., Any]
) -> Any:
    """The results' layouts, or `NotImplemented` if they depend on values, as a mask's do."""

    def moved(value: object) -> object:
        if isinstance(value, _Layout):
            return value.on_meta()
        return _META if isinstance(value, torch.device) else value

    def layout(result: object) -> object:
        if not isinstance(result, Tensor):
            return result
        same = (_Argument(number) for number, one in enumerate(leaves) if one is result)
        return next(same, _Layout.of(result))

    leaves = list(map(moved, described))
    args, kwargs = unflatten(leaves)
    try:
        return tree_map(layout, func(*args, **kwargs))
    except RuntimeError:
        return NotImplemented


class PeakBytes(TorchDispatchMode):
    """The most bytes that the tensors made inside it held at once.

    PyTorch's `MemTracker` refuses frozen weights, and a module that is called twice.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.held = self.peak = 0

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, given = func(*args, **kwargs or {}), _storages((args, kwargs))
        for number, storage in _storages(result).items():
            if number not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def __enter__(self) -> Self:
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)


def _storages(tree: object) -> dict[int, torch.UntypedStorage]:
    tensors = (one for one in tree_leaves(tree) if isinstance(one, Tensor))
    storages = (one.untyped_storage() for one in tensors if not one.is_mkldnn)  # those hide theirs
    return {id(storage): storage for storage in storages}


class CudaKernels(TorchFunctionMode):
    """Has the CPU keep for the backward pass what CUDA's kernels and autocast would."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, options = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "backward":  # a checkpointed block must run again under the same rules
            with self:
                return redispatch_function(func, types, args, options)
        if func is functional.dropout and options["training"] and options["p"]:
            return torch.native_dropout(args[0], options["p"], True)[0]  # a mask of bytes
        if func is functional.scaled_dot_product_attention and "dropout_p" in options:
            options["dropout_p"] = 0.0  # or the CPU would store every attention weight
        elif name in _CUDA_FP32 and args and _is_autocast(args[0]):
            args = args[0].float(), *args[1:]
        return func(*args, **options)


def _is_autocast(value: object) -> bool:
    half = isinstance(value, Tensor) and value.dtype in (torch.bfloat16, torch.float16)
    return half and torch.is_autocast_enabled(_CPU.type)
