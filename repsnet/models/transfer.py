"""Tensors laid out by what the host knows, without waiting for the device.

`torch.tensor(..., device=gpu)`, a plain `.to(gpu)` and indexing by a list all wait until the GPU
has finished its queue, and it then idles until the next operation is launched.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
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
    """(len(index), length, ...): the `rows` that each list names, then zeros."""
    flat = [row for own in index for row in (*own, *[len(rows)] * (length - len(own)))]
    if any(len(own) < length for own in index):
        rows = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
    # Unlike plain indexing, this adds up a repeated row's gradients in one order on a CPU.
    picked = rows.index_select(0, upload(flat, rows.device, torch.long))
    return picked.view(len(index), length, *rows.shape[1:])


def spans(lengths: Iterable[int], start: int = 0) -> list[range]:
    """The places of runs of these lengths, laid end to end."""
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=start))]


def pad_rows(rows: Sequence[Tensor]) -> Tensor:
    """As `pad_sequence`, which launches a copy for each, and several more in the backward pass."""
    distinct = {id(row): row for row in rows}
    places = dict(zip(distinct, spans(map(len, distinct.values())), strict=True))
    index = [places[id(row)] for row in rows]
    return gather_padded(torch.cat([*distinct.values()]), index, max(map(len, index)))


def length_mask(lengths: Sequence[int], width: int, device: torch.device) -> Tensor:
    """(len(lengths), width), true for each row's first `length` places."""
    return torch.arange(width, device=device) < upload(lengths, device)[:, None]


def additive(shown: Tensor) -> Tensor:
    """A mask to add to attention scores."""
    return torch.where(shown, 0.0, -torch.inf)
