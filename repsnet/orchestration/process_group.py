"""A Ray Train backend for workers on one machine. Import it only inside `ray_session`."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, get_device


@dataclass
class LoopbackTorchConfig(TorchConfig):
    """The workers meet through a file, because PyTorch's TCP store listens on every interface.

    A single worker gets no process group.
    """

    rendezvous: str = ""  # a file:// URI

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            worker_group.execute(_init_process_group, backend_config)


def _init_process_group(config: LoopbackTorchConfig) -> None:
    context = ray.train.get_context()
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")  # `ray_session` does the same for gloo
    torch.distributed.init_process_group(
        "nccl" if get_device().type == "cuda" else "gloo",
        config.rendezvous,
        timedelta(seconds=config.timeout_s),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
