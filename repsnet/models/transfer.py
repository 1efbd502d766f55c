"""Copies from the host to a device that do not wait for it.

`torch.tensor(..., device=gpu)`, a plain `.to(gpu)` and indexing by a list all wait until the GPU
has finished its queue, and it then idles until the next operation is launched.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def upload(
    values: Tensor | Sequence[Any], device: torch.device, dtype: torch.dtype | None = None
) -> Tensor:
    """Host values, or a tensor of them, on `device`."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()  # a copy from pageable memory may wait all the same
    return tensor.to(device, non_blocking=device.type == "cuda")


def gather_padded(rows: Tensor, index: Sequence[Sequence[int]], length: int) -> Tensor:
    """(len(index), length, ...): the `rows` that each list names, then zeros.

    `pad_sequence` launches a copy for each list, and several more in the backward pass.
    """
    flat = [row for own in index for row in (*own, *[len(rows)] * (length - len(own)))]
    if len(rows) in flat:
        rows = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
    picked = rows.index_select(0, upload(flat, rows.device, torch.long))
    return picked.unflatten(0, (len(index), length))


def length_mask(lengths: Sequence[int], width: int, device: torch.device) -> Tensor:
    """(len(lengths), width), true for each row's first `length` places."""
    return upload(torch.arange(width) < torch.tensor(lengths)[:, None], device)
