"""Key/value cache layers that start from a prefix.

RepsNet's Eq. 6 puts keys and values in front of each block's own, which is what a cache does, so
a stock decoder computes it with no patched attention.
"""

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer


class PrefixLayer(DynamicLayer):
    """For training. It stores nothing, so gradient checkpointing can replay a block."""

    keys: Tensor
    values: Tensor

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values, self.is_initialized = keys, values, True

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: object, **kwargs: object
    ) -> tuple[Tensor, Tensor]:
        keys = torch.cat([self.keys.to(key_states.dtype), key_states], dim=2)
        return keys, torch.cat([self.values.to(value_states.dtype), value_states], dim=2)


class PreallocatedLayer(DynamicLayer):
    """For decoding. It writes in place: copying the cache costs more than the step on a CPU."""

    def __init__(self, keys: Tensor, values: Tensor, room: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        rows, heads, self._length, width = keys.shape
        self._store = keys.new_empty(2, rows, heads, self._length + room, width)
        self._store[0, :, :, : self._length], self._store[1, :, :, : self._length] = keys, values
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self._length

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: object, **kwargs: object
    ) -> tuple[Tensor, Tensor]:
        start, self._length = self._length, self._length + key_states.shape[2]
        used = self._store.narrow(3, 0, self._length)
        used.narrow(3, start, self._length - start).copy_(torch.stack([key_states, value_states]))
        keys, values = used.unbind()
        return keys, values

    def batch_select_indices(self, indices: Tensor) -> None:
        used = self._store[:, indices, :, : self._length]
        self._store = self._store[:, : len(indices)]
        self._store[:, :, :, : self._length] = used
