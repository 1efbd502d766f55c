"""The workers that train one model together. One worker needs no process group."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

# Objects travel between hosts by gloo. By NCCL, each exchange would wait for the GPU's queue.
GPU_BACKEND = "cpu:gloo,cuda:nccl"


@dataclass(frozen=True)
class DistContext:
    """This worker's device and rank, and the collectives over all workers."""

    device: torch.device
    rank: int = 0
    size: int = 1
    # What a worker must see through first, such as helping others to gather a sharded layer.
    before_collective: list[Callable[[], None]] = field(default_factory=list, compare=False)

    @classmethod
    def current(cls, device: torch.device) -> Self:
        if dist.is_available() and dist.is_initialized():
            return cls(device, dist.get_rank(), dist.get_world_size())
        return cls(device)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def span(self, count: int) -> range:
        """This worker's part of `count` items. It may be empty."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def shard(self, items: Sequence[T]) -> list[T]:
        return [items[index] for index in self.span(len(items))]

    def gather(self, items: list[T]) -> list[T]:
        """Every worker's items, in the order of their ranks."""
        if self.size == 1:
            return items
        parts: list[list[T]] = [[] for _ in range(self.size)]
        self._prepare()
        dist.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def barrier(self) -> None:
        """Until every worker has got here."""
        self.gather([])

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            self._prepare()
            dist.all_reduce(tensor)
        return tensor

    def all_gather_with_grad(self, own: Tensor, start: int, count: int) -> Tensor:
        """All workers' rows, where only this worker's, from `start` on, carry gradients.

        Each worker computes the whole loss from them. Summing gradients over workers then gives
        exactly that loss's gradient, and the backward pass needs no communication.
        """
        if self.size == 1:
            return own
        rows = own.new_zeros(count, own.shape[1])
        rows[start : start + len(own)] = own.detach()
        self.sum(rows)
        return torch.cat([rows[:start], own, rows[start + len(own) :]])

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            self._prepare()
            for tensor in tensors:
                dist.broadcast(tensor, src=0)

    def _prepare(self) -> None:
        for hook in self.before_collective:
            hook()
