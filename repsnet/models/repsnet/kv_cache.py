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


class SlotLayer(DynamicLayer):
    """For decoding. It writes in place: copying the cache costs more than the step on a CPU."""

    def __init__(self, prefix: Tensor, room: int) -> None:
        """`prefix` is (keys and values, texts, heads, length, head width)."""
        super().__init__()  # type: ignore[no-untyped-call]
        _, texts, heads, self._length, width = prefix.shape
        self._store = prefix.new_empty(texts, self._length + room, 2, heads, width)
        self._store[:, : self._length] = prefix.permute(1, 3, 0, 2, 4)
        self._rows = self._store.view(-1, 2 * heads * width)
        self._heads = self._store.permute(2, 0, 3, 1, 4)
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self._length

    def aim(self, slots: Tensor, length: int) -> None:
        """Say where the next tokens go, counted over all texts, and how many slots are read."""
        if length > self._length:  # a masked NaN would still spoil the sums
            self._store.narrow(1, self._length, length - self._length).zero_()
        self._slots, self._length = slots, length

    def write(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Store a row of keys and then values for each token. Returns all keys, and all values."""
        self._rows.index_copy_(0, self._slots, rows)
        keys, values = self._heads.narrow(3, 0, self._length).unbind()
        return keys, values

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: object, **kwargs: object
    ) -> tuple[Tensor, Tensor]:
        both = torch.cat([key_states, value_states], dim=1).to(self._store.dtype)
        return self.write(both.transpose(1, 2).reshape(-1, self._rows.shape[1]))

    def batch_select_indices(self, indices: Tensor) -> None:
        self._store[: len(indices), : self._length] = self._store[indices, : self._length]
        self._heads = self._heads[:, : len(indices)]
