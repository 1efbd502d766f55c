"""Ray Train's backends, for a cluster and for one machine. Import it only inside `ray_session`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class WorkersConfig(TorchConfig):
    """With `rendezvous`, workers meet through a file: PyTorch's TCP store listens everywhere.

    A single worker gets no process group.
    """

    # For a collective, while the main worker uploads a checkpoint. Ray finds a dead worker itself.
    timeout_s: int = 3600
    rendezvous: str | None = None  # a file:// URI
    check: Callable[[], object] | None = None  # runs on each worker, before NCCL can fail obscurely

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


_RaysOwn: Any = TorchConfig().backend_cls


class _Backend(_RaysOwn):  # type: ignore[misc]
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if check := backend_config.check:
            worker_group.execute(lambda: check())  # Ray needs a `__name__`, which a partial lacks
        if len(worker_group) == 1:
            return
        if backend_config.rendezvous:
            worker_group.execute(_init_on_loopback, backend_config)
        else:
            super().on_start(worker_group, backend_config)


def _init_on_loopback(config: WorkersConfig) -> None:
    context = ray.train.get_context()
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")  # `ray_session` does the same for gloo
    torch.distributed.init_process_group(
        config.backend,
        config.rendezvous,
        timedelta(seconds=config.timeout_s),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
