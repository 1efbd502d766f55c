"""A model on one worker or many: `DistributedDataParallel` or FSDP2, with uneven shares."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ReduceOp, all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.models.batch import Batch, StepContext
from repsnet.models.interface import Model, Objective
from repsnet.retrieval.index import AnswerIndex


class _Root(nn.Module):
    """What DDP or FSDP2 wraps. One wrapper serves every objective of the model."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        # A worker with nothing to learn from must still take part in the backward pass.
        self.anchor = nn.Parameter(torch.zeros((), device=model.device))

    def forward(self, compute: Callable[[], dict[str, Tensor]], names: Sequence[str]) -> Tensor:
        """The losses of these names, as one vector."""
        losses, zero = compute(), 0 * self.anchor
        return torch.stack([zero, *(losses.get(name, 0) + zero for name in names)])[1:].clone()


class DataParallel:
    """Every worker holds the whole model, and DDP sums their gradients."""

    sharded = False

    def __init__(self, model: Model, dist: DistContext) -> None:
        self.model, self.dist = model, dist
        self._root = self._wrap(_Root(model))

    def _wrap(self, root: _Root) -> Any:
        if self.dist.size == 1:
            return root
        return DistributedDataParallel(
            root,
            find_unused_parameters=True,  # which heads a batch uses depends on its questions
            broadcast_buffers=False,
            init_sync=False,
        )

    def backward(
        self,
        objective: Objective,
        batches: Sequence[Batch[Any]],
        index: AnswerIndex | None,
        dtype: torch.dtype,
        scaler: torch.GradScaler,
    ) -> Tensor:
        """Leave the global batch's gradients on the parameters, and return its losses.

        `batches` are this worker's micro-batches of one step.
        """
        dist, root = self.dist, self._root
        step, parts = StepContext(self._totals(batches), dist, index), []
        for batch in batches:
            # FSDP2 reduces after every micro-batch, or it would have to keep whole gradients.
            waits = isinstance(root, DistributedDataParallel) and batch is not batches[-1]
            with root.no_sync() if waits else nullcontext():
                with torch.autocast(dist.device.type, dtype, enabled=dtype != torch.float32):
                    losses = root(partial(objective, batch, step), objective.loss_names)
                # Both wrappers average over workers, and the workers' parts are to add up.
                scaler.scale(losses.sum() * dist.size).backward()
            parts.append(losses.detach())
        return dist.sum(torch.stack(parts).sum(dim=0)).cpu()

    def _totals(self, batches: Sequence[Batch[Any]]) -> dict[str, int]:
        counts = [batch.targets.counts for batch in batches]
        own = [sum(one[name] for one in counts) for name in counts[0]]
        totals = self.dist.sum(torch.tensor(own, device=self.dist.device))
        return dict(zip(counts[0], totals.tolist(), strict=True))

    def inference(self) -> AbstractContextManager[None]:
        """All workers enter. Inside, each may call the model's methods as often as it needs."""
        return nullcontext()

    def consolidate(self) -> None:
        """End training: all workers call this, and the main one's model can then be saved."""


class FullySharded(DataParallel):
    """FSDP2: every worker holds some rows of each parameter, frozen or not.

    Each of the model's `shard_units` is gathered only while it runs. The other parameters are
    the root unit, which is whole during a forward and backward pass, and during `inference`.
    """

    sharded = True

    def _wrap(self, root: _Root) -> Any:
        if not all(parameter.is_floating_point() for parameter in root.parameters()):
            raise RepsNetError(
                "train.sharding=fsdp cannot shard quantised weights. Set train.sharding=none, or "
                "load the model without quantising it."
            )
        mesh = init_device_mesh(self.dist.device.type, (self.dist.size,))
        self._units: list[Any] = [fully_shard(one, mesh=mesh) for one in self.model.shard_units()]
        wrapped: Any = fully_shard(root, mesh=mesh, ignored_params={root.anchor})
        wrapped.set_reduce_scatter_unused_params(True)
        self._trained = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self._used: set[str] = set()
        self._inferring = False
        with torch.no_grad():
            wrapped(dict, ())  # FSDP2 takes the first module that runs for the root
        for number, unit in enumerate(self._units):
            unit.register_forward_pre_hook(partial(self._before_unit, number), prepend=True)
        gathered = dict(self.model.named_parameters())  # only the root's, so far
        for unit in self._units:
            unit.unshard()
            gathered |= {
                n: p for n, p in self.model.named_parameters() if not isinstance(p, DTensor)
            }
            unit.reshard()
        for name in self._trained:  # gradients arrive at these, which outlive their storage
            gathered[name].register_post_accumulate_grad_hook(partial(self._mark_used, name))
        wrapped.reset_iter_state()
        return wrapped

    def _mark_used(self, name: str, parameter: Tensor) -> None:
        self._used.add(name)

    def backward(
        self,
        objective: Objective,
        batches: Sequence[Batch[Any]],
        index: AnswerIndex | None,
        dtype: torch.dtype,
        scaler: torch.GradScaler,
    ) -> Tensor:
        self._used.clear()
        losses = super().backward(objective, batches, index, dtype, scaler)
        # FSDP2 gives a head that no worker used zeros, on which AdamW would still take a step.
        own = [int(name in self._used) for name in self._trained]
        users = self.dist.sum(torch.tensor(own, device=self.dist.device)).tolist()
        for parameter, count in zip(self._trained.values(), users, strict=True):
            if not count:
                parameter.grad = None
        return losses

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Gathering a unit takes all workers, though each writes its own number of tokens.

        So they agree on every gather, and one that waits for a collective helps the others first.
        """
        self._root.unshard()
        self._inferring = True
        self.dist.before_collective.append(self._join)
        try:
            yield
        finally:
            self._inferring = False
            self.dist.before_collective.remove(self._join)
        self._join()
        self._root.reset_iter_state()  # reshards, and forgets each worker's own order of calls

    def _before_unit(self, number: int, unit: nn.Module, args: object) -> None:
        if self._inferring:
            self._help_until(number)

    def _join(self) -> None:
        self._help_until(len(self._units))

    def _help_until(self, wanted: int) -> None:
        """Take part in gathering the units that other workers need, earliest first."""
        while True:
            earliest = torch.tensor(wanted, device=self.dist.device)
            all_reduce(earliest, ReduceOp.MIN)
            if (number := int(earliest)) == wanted:
                return
            self._units[number].unshard()
            self._units[number].reshard()

    @torch.no_grad()
    def consolidate(self) -> None:
        """The root unit stays on the device. The others go to the main worker's host memory."""
        in_units, whole = _in_units(self.model), {}
        for parameter in self.model.parameters():
            assert isinstance(parameter, DTensor)
            gathered = parameter.full_tensor()
            if self.dist.is_main:
                device = "cpu" if id(parameter) in in_units else gathered.device
                placed = gathered.to(device, copy=True)  # without the last shard's padding
                whole[id(parameter)] = nn.Parameter(placed, parameter.requires_grad)
        for module in self.model.modules() if self.dist.is_main else ():
            for name, own in list(module.named_parameters(recurse=False, remove_duplicate=False)):
                setattr(module, name, whole[id(own)])  # by identity, so tied weights stay tied


def to_device(model: Model, dist: DistContext) -> None:
    """Units that will be sharded stay in host memory, since together they may not fit."""
    if not _shards(model, dist):
        model.to(dist.device)
        return
    in_units = _in_units(model)
    for tensor in chain(model.parameters(), model.buffers()):
        if id(tensor) not in in_units:
            tensor.data = tensor.to(dist.device)


def parallelise(model: Model, dist: DistContext) -> DataParallel:
    """Give every worker the main one's closed-form fits, and wrap the model."""
    dist.broadcast(one for one in model.state_dict().values() if one.device == model.device)
    return FullySharded(model, dist) if _shards(model, dist) else DataParallel(model, dist)


def _shards(model: Model, dist: DistContext) -> bool:
    return model.settings.train.sharding == "fsdp" and dist.size > 1


def _in_units(model: Model) -> set[int]:
    return {id(parameter) for unit in model.shard_units() for parameter in unit.parameters()}
