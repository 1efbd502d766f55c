"""AdamW with a learning rate for each part of the model, its schedule, EMA and precision."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from repsnet.devices import cpu_has_bf16, half_dtype
from repsnet.models.interface import Model
from repsnet.settings.schema import TrainConfig
from repsnet.training.checkpoint import Weights, sharded_like


def make_optimiser(model: Model, learning_rate: float | None = None) -> torch.optim.AdamW:
    """`learning_rate`, if given, replaces all of the settings' rates."""
    settings = model.settings.train
    groups: defaultdict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups[learning_rate or model.learning_rate(name), decay].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "lr": rate, "peak": rate, "weight_decay": decay}
            for (rate, decay), parameters in groups.items()
        ],
        fused=True,
    )


def schedule(settings: TrainConfig, step: int, steps: int) -> float:
    """The share of the peak learning rate at `step`, counted from 0."""
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / max(1, steps - warmup)
    shapes = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}
    return shapes[settings.schedule]


def precision(settings: TrainConfig, device: torch.device) -> torch.dtype:
    if settings.precision != "auto":
        named = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
        return named[settings.precision]
    if device.type == "cuda":
        return half_dtype(device)
    return torch.bfloat16 if cpu_has_bf16() else torch.float32


class EMA:
    """Averaged weights: the mean of the first `span` steps, then exponential. 0 turns it off."""

    def __init__(self, model: nn.Module, span: float) -> None:
        self._span = max(1.0, span)
        self._trained = {n: p for n, p in model.named_parameters() if p.requires_grad and span}
        self._means = {name: weight.detach().clone() for name, weight in self._trained.items()}

    @torch.no_grad()
    def add(self, step: int) -> None:
        """Take in the weights after this step, counted from 1."""
        if self._trained:
            means, weights = tuple(self._means.values()), tuple(self._trained.values())
            torch._foreach_lerp_(means, weights, 1 / min(step, self._span))

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """The model holds the average meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state(self) -> Weights:
        return {name: mean.cpu() for name, mean in self._means.items()}

    def restore(self, state: Weights) -> None:
        for name, mean in state.items():
            self._means[name].copy_(sharded_like(self._means[name], mean))

    @torch.no_grad()
    def _swap(self) -> None:
        for name, weight in self._trained.items():
            held = weight.clone()
            weight.copy_(self._means[name])
            self._means[name] = held
