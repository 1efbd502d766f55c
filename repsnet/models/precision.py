"""The precision of a backbone that is not learning: half on a GPU, fp32 on a CPU.

The heads stay in fp32. They are cheap, and standardised features would magnify their rounding.
"""

from contextlib import AbstractContextManager, nullcontext

import torch

from repsnet.devices import computing_in, inference_dtype
from repsnet.settings.schema import Settings


def backbone_dtype(settings: Settings, device: torch.device) -> torch.dtype:
    """The dtype to autocast to, where fp32 means none."""
    if settings.model.family == "vlm" and settings.model.vlm.weights != "fp32":
        return torch.float32  # it computes in bf16 by itself, and may overflow in fp16
    return inference_dtype(device, settings.train.precision)


def encoding_in(
    dtype: torch.dtype, device: torch.device, *, frozen: bool, training: bool
) -> AbstractContextManager[object]:
    """For an encoder's pass. Frozen features are cached, so they ignore the caller's autocast."""
    if frozen or (not training and dtype != torch.float32):
        return computing_in(dtype, device)
    return nullcontext()
