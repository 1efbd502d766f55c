"""Pretend GPUs: the CPU computes, and CUDA's rules decide where a tensor is and what may meet it.

    with pretend_gpus() as gpus:
        train(torch.device("cuda", 0))  # raises PlacementError where CUDA would raise
    gpus.waits  # how often the host waited for a card, and where
    gpus.used  # the cards that held a tensor

A storage is marked with its card, and every call of PyTorch's Python API is checked. It sees
nothing of kernels, memory or the backward pass, and autocast is the CPU's.
"""

import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import wraps
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

HOST = None  # in place of a card's number
MEMORY = 24 * 2**30

# Their result, or its shape, depends on a tensor's values.
_READS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("equal", "allclose", "is_nonzero", "nonzero", "argwhere", "masked_select", "bincount"),
    *("unique", "unique_consecutive", "linalg_cholesky", "linalg_solve", "linalg_eigh"),
}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
# They take no more than a shape from their second tensor.
_BY_SHAPE = {"view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}


class PlacementError(Exception):
    """What CUDA or NCCL would refuse. No RuntimeError, so that nothing mistakes it for theirs."""


class PretendGpus(TorchFunctionMode):
    def __init__(self, current):
        super().__init__()
        self.current, self.used, self.waits = current, set(), Counter()

    def card_of(self, tensor):
        if isinstance(tensor, DTensor):
            return self.current
        return getattr(_storage(tensor), "card", HOST)

    def place(self, result, card):
        for tensor in _tensors(result) if card is not HOST else ():
            if (storage := _storage(tensor)) is not None:
                storage.card = card
                self.used.add(card)
        return result

    def wait(self, cause):
        """Count a wait, under the innermost function of repsnet's that it happens in."""
        frame = sys._getframe()
        while frame.f_back and not _module(frame).startswith("repsnet."):
            frame = frame.f_back
        self.waits[f"{cause} in {_module(frame)}.{frame.f_code.co_name}"] += 1

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("__set__", "device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "pin_memory":
            return self._pin(args[0])
        if name in ("__getitem__", "__setitem__"):
            return self._index(func, *args)
        if name == "copy_":
            source, target = args[1], args[0]
            waits = not (kwargs.get("non_blocking") or args[2:] == (True,))
            self._transfer(source, self.card_of(target), waits)
            return func(*args, **kwargs)
        return self._compute(func, name, args, kwargs)

    def _attribute(self, getter, tensor):
        name, card = getattr(getter.__self__, "__name__", ""), self.card_of(tensor)
        if card is not HOST and name in ("device", "is_cuda", "is_cpu") and not _in_pytorch():
            return torch.device("cuda", card) if name == "device" else name == "is_cuda"
        return self.place(getter(tensor), card)

    def _named(self, device):
        """The card of a `device` argument."""
        if isinstance(device, int):
            return device
        device = torch.device(device)
        if device.type == "cuda":
            return self.current if device.index is None else device.index
        # PyTorch passes on a tensor's real device. In a process that uses no card, it means it.
        return self.current if device.type == "cpu" and self.used and _in_pytorch() else HOST

    def _move(self, name, tensor, args, kwargs):
        card, copy = self.card_of(tensor), kwargs.pop("copy", False)
        device, dtype, non_blocking = "cpu", None, kwargs.get("non_blocking")
        if name == "cuda":
            device = args[0] if args else "cuda"
        elif args and isinstance(args[0], Tensor):
            other = self.card_of(args[0])
            device, dtype = "cpu" if other is HOST else other, args[0].dtype
        elif name == "to":
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if tensor.is_meta or device == torch.device("meta"):
            return tensor.to(*args, **kwargs)
        target = card if device is None else self._named(device)
        self._transfer(tensor, target, not non_blocking)
        return self.place(tensor.to(dtype or tensor.dtype, copy=copy or target != card), target)

    def _transfer(self, source, target, blocking):
        card = self.card_of(source) if isinstance(source, Tensor) else target
        if card is not HOST and target is HOST:
            self.wait("a copy to the host")
        elif card is HOST and target is not HOST and not _in_pytorch():
            queued = not blocking and getattr(_storage(source), "pinned", False)
            if not queued:
                self.wait("a blocking copy from the host")

    def _pin(self, tensor):
        if self.card_of(tensor) is not HOST:
            raise PlacementError("only a tensor on the host can be pinned")
        pinned = tensor.clone()
        _storage(pinned).pinned = True
        return pinned

    def _index(self, func, tensor, index, *value):
        card, parts = self.card_of(tensor), index if isinstance(index, tuple) else (index,)
        advanced = False
        for part in parts:
            if isinstance(part, slice):
                for bound in _tensors((part.start, part.stop)):
                    self._transfer(bound, HOST, True)
            elif isinstance(part, Tensor) and (own := self.card_of(part)) is not HOST:
                if own != card and part.ndim:
                    raise PlacementError(f"an index on {_name(own)} into a tensor on {_name(card)}")
                if part.dtype == torch.bool or not part.ndim:
                    self.wait("indexing by a mask or a scalar")
                advanced = True
            elif card is not HOST and (isinstance(part, list) or getattr(part, "ndim", 0)):
                self.wait("an index from the host")
                advanced = True
        for one in value:
            own = self.card_of(one) if isinstance(one, Tensor) else HOST
            if advanced and own != card and getattr(one, "ndim", 0):
                raise PlacementError(f"values on {_name(own)} for a tensor on {_name(card)}")
            if own != card and (advanced or getattr(one, "ndim", 0)):
                self.wait("a value from another device")
        return self.place(func(tensor, index, *value), card)

    def _compute(self, func, name, args, kwargs):
        given = list(_tensors((args[:1] if name in _BY_SHAPE else args, [*kwargs.values()])))
        cards = {card for one in given if (card := self.card_of(one)) is not HOST}
        card = min(cards, default=HOST)
        if cards:
            if name in ("numpy", "__array__"):
                raise PlacementError(f"a tensor on {_name(card)} cannot become a NumPy array")
            # A scalar on the host may join any operation.
            places = cards | {HOST for one in given if one.ndim and self.card_of(one) is HOST}
            if len(places) > 1 and name not in _FROM_DATA and not _in_pytorch():
                raise PlacementError(f"{name} of tensors on {' and '.join(map(_name, places))}")
            if _reads_values(name, args, kwargs):
                self.wait(name)
        if name in _FROM_DATA and name != "new_tensor" and not isinstance(args[0], Tensor):
            card = HOST
        if (device := kwargs.get("device")) is not None and str(device) != "meta":
            card, kwargs["device"] = self._named(device), "cpu"
        result = func(*args, **kwargs)
        if name in _FROM_DATA:
            data = args[name == "new_tensor"]
            if isinstance(data, Tensor) and self.card_of(data) == card:
                return self.place(result, card)
            if (card is not HOST or cards) and not _in_pytorch():
                self.wait(f"{name} of data that is elsewhere")
            result = result if card is HOST else result.clone()
        return self.place(result, card)


def _reads_values(name, args, kwargs):
    if name == "where":
        return len(args) + len(kwargs) == 1
    if name == "repeat_interleave":
        return isinstance(args[-1], Tensor) and "output_size" not in kwargs
    if name == "one_hot":
        return len(args) + len(kwargs) == 1
    return name in _READS


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, Tensor | list | tuple):
                yield from _tensors(item)


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        plain = torch._C._has_storage(tensor) and not isinstance(tensor, DTensor)
        return tensor.untyped_storage() if plain else None


def _name(card):
    return "the host" if card is HOST else f"cuda:{card}"


def _module(frame):
    return frame.f_globals.get("__name__", "")


def _in_pytorch():
    """Whether the call comes from optimisers, DDP and the like, which ask the real device."""
    frame = sys._getframe()
    while frame.f_globals is globals() or _module(frame) in ("torch.overrides", "torch._tensor"):
        frame = frame.f_back
    return _module(frame).startswith("torch.") and not _module(frame).startswith(
        ("torch.nn.modules.", "torch.nn.functional", "torch.nn.utils.rnn", "torch.functional")
    )


def _with_cpu_for_cuda(function):
    """For a function that takes a device type."""

    def real(argument):
        return "cpu" if isinstance(argument, str) and argument == "cuda" else argument

    @wraps(function)
    def call(*args, **kwargs):
        return function(*map(real, args), **{key: real(one) for key, one in kwargs.items()})

    return call


def _cuda(gpus, count, capability):
    """What stands in for functions of `torch.cuda`. Other libraries are told that there is none."""

    def set_device(device):
        gpus.current = gpus._named(device)

    def for_repsnet(answer):
        return lambda: type(answer)(answer * _module(sys._getframe(1)).startswith("repsnet."))

    card = SimpleNamespace(name="pretend", total_memory=MEMORY, major=capability, minor=0)
    return {
        "is_available": for_repsnet(True),
        "device_count": for_repsnet(count),
        "current_device": lambda: gpus.current,
        "set_device": set_device,
        "get_device_capability": lambda device=None: (capability, 0),
        "get_device_properties": lambda device=None: card,
        "mem_get_info": lambda device=None: (MEMORY, MEMORY),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "empty_cache": lambda: None,
        "synchronize": lambda device=None: gpus.wait("synchronize"),
        "device": type("device", (nullcontext,), {}),
    }


@contextmanager
def pretend_gpus(count=1, current=0, capability=8):
    """For this thread, and those that start meanwhile. Under capability 8 a card has no bf16."""
    gpus, start = PretendGpus(current), threading.Thread.start

    def start_under_rules(thread):
        def run(run=thread.run):
            with gpus:
                run()

        thread.run = run
        start(thread)

    def on_the_card(method):
        return lambda *args, **kwargs: gpus.place(method(*args, **kwargs), gpus.current)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **_cuda(gpus, count, capability)))
        stack.enter_context(mock.patch.object(threading.Thread, "start", start_under_rules))
        for wrap, owner, name in (
            (_with_cpu_for_cuda, torch.autocast, "__init__"),
            (_with_cpu_for_cuda, torch.GradScaler, "__init__"),
            (_with_cpu_for_cuda, torch, "is_autocast_enabled"),
            (_with_cpu_for_cuda, torch, "get_autocast_dtype"),
            (_with_cpu_for_cuda, torch.distributed.DeviceMesh, "__init__"),
            (on_the_card, DTensor, "to_local"),
            (on_the_card, DTensor, "full_tensor"),
        ):
            stack.enter_context(mock.patch.object(owner, name, wrap(getattr(owner, name))))
        yield stack.enter_context(gpus)
