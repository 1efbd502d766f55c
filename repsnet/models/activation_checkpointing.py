"""Activation checkpointing: a block keeps only its input, and runs again in the backward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from repsnet.models.encoders.freezing import find_blocks


def checkpoint_blocks(model: nn.Module) -> None:
    """Checkpoint every block of every backbone.

    transformers' own switch misses several architectures, such as CvT and MPNet. It also drops the
    cache, and with it the decoder's only sight of the image.
    """
    for block in _blocks(model, set(find_blocks(model))):
        norms = [module for module in block.modules() if isinstance(module, _BatchNorm)]
        block.forward = partial(_checkpointed, block.forward, norms)


def _blocks(module: nn.Module, named: set[nn.Module]) -> list[nn.Module]:
    """Those that are `named` as blocks, or else the innermost list members of several layers."""
    listed, blocks = isinstance(module, nn.ModuleList | nn.Sequential), []
    for child in module.children():
        if child in named:
            blocks.append(child)
        elif inner := _blocks(child, named):
            blocks += inner
        elif isinstance(child, GradientCheckpointingLayer) or (listed and _is_compound(child)):
            blocks.append(child)
    return blocks


def _is_compound(module: nn.Module) -> bool:
    """Whether it has intermediate results to drop. A list is iterated over, and never called."""
    layers = sum(any(True for _ in one.parameters(recurse=False)) for one in module.modules())
    return layers > 1 and not isinstance(module, nn.ModuleList | nn.Sequential)


def _checkpointed(
    forward: Callable[..., object], norms: Sequence[_BatchNorm], /, *args: object, **kwargs: object
) -> object:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    passes = count()

    def run(keywords: dict[str, object], *args: object) -> object:
        with _statistics_held(norms if next(passes) else ()):
            return forward(*args, **keywords)

    # As an argument, since dropout is repeated only on the devices of the tensors among them.
    return checkpoint(run, kwargs, *args, use_reentrant=False)


@contextmanager
def _statistics_held(norms: Sequence[_BatchNorm]) -> Iterator[None]:
    """The first pass has already counted this batch in the running statistics."""
    held = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for norm, (momentum, batches) in zip(norms, held, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, batches
