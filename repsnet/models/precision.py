"""The precision of a backbone that is not learning.

The heads stay in fp32. They are cheap, and standardised features would magnify their rounding.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from repsnet.devices import computing_in, cpu_has_bf16, inference_dtype
from repsnet.models.cpu_kernels import CpuKernels, has_kernels
from repsnet.models.gpu_path import takes_gpu_path
from repsnet.settings.schema import Settings


def backbone_dtype(settings: Settings, device: torch.device) -> torch.dtype:
    """The dtype to autocast to, where fp32 means none: half on a GPU, fp32 on a CPU."""
    if _rounds_by_itself(settings):
        return torch.float32  # it computes in bf16, and may overflow in fp16
    return inference_dtype(device, settings.train.precision)


def image_dtype(settings: Settings, device: torch.device) -> torch.dtype:
    """The image encoder's, which is bf16 on a processor that has it too."""
    if takes_gpu_path(device):
        return backbone_dtype(settings, device)
    wanted = settings.decoding.half_weights and settings.train.precision != "fp32"
    rounds = wanted and cpu_has_bf16() and not _rounds_by_itself(settings)
    return torch.bfloat16 if rounds else torch.float32


def encoding_in(
    dtype: torch.dtype, device: torch.device, *, frozen: bool, training: bool
) -> AbstractContextManager[object]:
    """For an encoder's pass. Frozen features are cached, so they ignore the caller's autocast."""
    if frozen or (not training and dtype != torch.float32):
        return computing_in(dtype, device)
    return nullcontext()


@contextmanager
def encoding_images(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """For the pass of an image encoder that is not learning, in `image_dtype`."""
    fast = not takes_gpu_path(device) and has_kernels()
    with computing_in(dtype, device), CpuKernels(dtype) if fast else nullcontext():
        yield


def _rounds_by_itself(settings: Settings) -> bool:
    return settings.model.family == "vlm" and settings.model.vlm.weights != "fp32"
