"""This process's device, its precision and its free memory.

Ray shows all of a node's GPUs to work that reserved none, so what is visible says nothing of what
may be used. PyTorch is imported on first use, since an index's shard needs none.
"""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    import torch

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_IN_A_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_JOB_RESERVED_NOTHING = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
_FIRST_WITH_BF16 = 8  # Ampere's compute capability; older cards only emulate it


def assigned_device() -> torch.device:
    """The GPU that Ray assigned to this process, or the CPU if it reserved none.

    Outside Ray it is PyTorch's current GPU, if there is one.
    """
    import torch

    if _on_ray():
        number = assigned_gpu()
    else:
        number = torch.cuda.current_device() if torch.cuda.is_available() else None
    return torch.device("cpu") if number is None else usable_gpu(number)


def assigned_gpu() -> int | None:
    """CUDA's number in this process for the GPU that Ray assigned to it, if any."""
    if not _connected() or not _is_worker():
        # A job's entry point may have one from --entrypoint-num-gpus.
        reserved = _IN_A_JOB in os.environ and _JOB_RESERVED_NOTHING not in os.environ
        return 0 if reserved and os.environ.get(_VISIBLE) else None
    if not (ids := sys.modules["ray"].get_gpu_ids()):
        return None
    # A Ray Train worker also sees the GPUs of the other workers on its node.
    own, visible = str(min(ids)), os.environ.get(_VISIBLE)
    if visible is None:
        return int(own)
    if own not in visible.split(","):
        raise RepsNetError(
            f"Ray assigned GPU {own} to this process, and {_VISIBLE}={visible} hides it. Set "
            f"{_VISIBLE} only before Ray starts, and not in a job's environment."
        )
    return visible.split(",").index(own)


def usable_gpu(number: int) -> torch.device:
    """That GPU, once it has computed something. Otherwise an error says why it cannot."""
    import torch

    device = torch.device("cuda", number)
    if not torch.cuda.is_available():
        raise _unusable(_why_no_cuda())
    try:
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        remedy = (
            "End the other work on it"
            if "out of memory" in cause
            else "Install a PyTorch that is built for this card (see docs/gpus.md)"
        )
        raise _unusable(f"PyTorch {torch.__version__} fails on it ({cause}). {remedy}") from error
    return device


def why_no_gpu() -> str:
    """The cause and a remedy, with no full stop, where `assigned_device` is the CPU."""
    return "this process reserved no GPU from Ray. Reserve one" if _on_ray() else _why_no_cuda()


def _why_no_cuda() -> str:
    import torch

    found = f"PyTorch {torch.__version__} finds no GPU"
    if torch.version.cuda is None:
        return f"{found}, as it is built without CUDA. Install with GPU=1 (see docs/gpus.md)"
    return f"{found} with a driver for CUDA {torch.version.cuda}. Check the driver with nvidia-smi"


def _unusable(why: str) -> RepsNetError:
    if _on_ray():
        gpu, hide = "the GPU that Ray assigned", "start Ray with"
    else:
        gpu, hide = "this machine's GPU", "set"
    return RepsNetError(f'{gpu} cannot be used: {why}, or {hide} {_VISIBLE}="" to use the CPU.')


def half_dtype(device: torch.device) -> torch.dtype:
    """bf16, or fp16 on a card that has no bf16."""
    import torch

    major, _ = torch.cuda.get_device_capability(device)
    return torch.bfloat16 if major >= _FIRST_WITH_BF16 else torch.float16


def cpu_has_bf16() -> bool:
    """Without these instructions bf16 is emulated, and slower than fp32."""
    import torch

    # PyTorch's own limit, ATEN_CPU_CAPABILITY, counts too.
    usable = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return usable and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def inference_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """What backbones compute in when they do not learn, given `train.precision`."""
    import torch

    return torch.float32 if device.type != "cuda" or precision == "fp32" else half_dtype(device)


def computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[object]:
    """Autocast to this dtype. With fp32, the caller's autocast is switched off."""
    import torch

    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def free_bytes(device: torch.device) -> int:
    """A GPU's memory that this process can still fill, with what PyTorch holds in reserve."""
    import torch

    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


def _on_ray() -> bool:
    return _connected() or _IN_A_JOB in os.environ


def _connected() -> bool:
    """Ray is asked only where something else has imported it."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _is_worker() -> bool:
    ray = sys.modules["ray"]
    return bool(ray.get_runtime_context().worker.mode == ray.WORKER_MODE)
