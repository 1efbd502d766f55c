"""A model on one worker or many: `DistributedDataParallel` or FSDP2, with uneven shares."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.models.batch import Batch, StepContext
from repsnet.models.interface import Model, Objective
from repsnet.retrieval.index import AnswerIndex

BUCKET_MB = 25  # of gradients, which DDP sends together as soon as all of them are ready


class _Root(nn.Module):
    """What DDP or FSDP2 wraps. One wrapper serves every objective of the model."""

    def __init__(self, held: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.held = held
        # A worker with nothing to learn from must still take part in the backward pass.
        self.anchor = nn.Parameter(torch.zeros((), device=device))

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute() + 0 * self.anchor


class DataParallel:
    """One worker with the whole model, and what the two ways of sharing the work have in common."""

    sharded = False

    def __init__(self, model: Model, dist: DistContext) -> None:
        self.model, self.dist = model, dist

    def backward(
        self,
        objective: Objective,
        batches: Sequence[Batch[Any]],
        index: AnswerIndex | None,
        dtype: torch.dtype,
        scaler: torch.GradScaler,
    ) -> Tensor:
        """Leave the global batch's gradients on the parameters, and return its losses.

        `batches` are this worker's micro-batches of one step. The losses stay on the device.
        """
        dist = self.dist
        step, parts = StepContext(self._totals(batches), dist, index), []
        for batch in batches:
            with self._accumulating() if batch is not batches[-1] else nullcontext():
                with torch.autocast(dist.device.type, dtype, enabled=dtype != torch.float32):
                    losses = self._forward(partial(_losses, objective, batch, step))
                if losses.requires_grad:
                    # Both wrappers average over workers, and the workers' parts are to add up.
                    scaler.scale(losses.sum() * dist.size).backward()
            parts.append(losses.detach())
        self._drop_unused()
        return dist.sum(torch.stack(parts).sum(dim=0))

    def _totals(self, batches: Sequence[Batch[Any]]) -> dict[str, int]:
        counts = self.dist.gather([dict(batch.targets.counts) for batch in batches])
        return {name: sum(one[name] for one in counts) for name in counts[0]}

    def _forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()

    def _accumulating(self) -> AbstractContextManager[None]:
        """Around each micro-batch but the last."""
        return nullcontext()

    def _drop_unused(self) -> None:
        """Leave no gradient on a head that no worker used, or AdamW would take a step on it."""

    def inference(self) -> AbstractContextManager[None]:
        """All workers enter. Inside, each may call the model's methods as often as it needs."""
        return nullcontext()

    def consolidate(self) -> None:
        """End training: all workers call this, and the main one's model can then be saved."""


class _Wrapped(DataParallel):
    """Several workers, each of which gives every parameter a gradient, if only of zeros."""

    def __init__(self, model: Model, dist: DistContext) -> None:
        super().__init__(model, dist)
        self._trained = [one for one in model.parameters() if one.requires_grad]
        self._used: set[int] = set()  # places in `_trained`, in this worker's part of the step

    def _drop_unused(self) -> None:
        unused = set(range(len(self._trained))) - self._used
        self._used.clear()
        for number in set.intersection(*self.dist.gather([unused])):
            self._trained[number].grad = None


class Replicated(_Wrapped):
    """DDP: every worker holds the whole model. Gradients are summed during the backward pass."""

    def __init__(self, model: Model, dist: DistContext) -> None:
        super().__init__(model, dist)
        self._root = DistributedDataParallel(
            _Root(nn.ParameterList(reversed(reduction_order(model))), model.device),
            # None is unused, but this keeps the buckets. Otherwise DDP makes them again after its
            # first step, so a resumed run would add up that step's gradients in another order.
            find_unused_parameters=True,
            bucket_cap_mb=BUCKET_MB,
            gradient_as_bucket_view=True,
            broadcast_buffers=False,
            init_sync=False,
        )

    def _forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return self._root(lambda: self._reaching_all(compute()))  # type: ignore[no-any-return]

    def _reaching_all(self, losses: Tensor) -> Tensor:
        """Where a parameter gets no gradient, DDP waits for the GPU to learn who else gave none."""
        leaves = _leaves(losses)
        self._used |= {number for number, one in enumerate(self._trained) if id(one) in leaves}
        idle = [one.flatten()[:0] for one in self._trained if id(one) not in leaves]
        return losses + torch.cat(idle).sum() if idle else losses

    def _accumulating(self) -> AbstractContextManager[None]:
        return self._root.no_sync()


class FullySharded(_Wrapped):
    """FSDP2: every worker holds some rows of each parameter, frozen or not.

    Each of the model's `shard_units` is gathered only while it runs. The other parameters are
    the root unit, which is whole during a forward and backward pass, and during `inference`.
    It reduces after every micro-batch, or it would have to keep whole gradients.
    """

    sharded = True

    def __init__(self, model: Model, dist: DistContext) -> None:
        if not all(parameter.is_floating_point() for parameter in model.parameters()):
            raise RepsNetError(
                "train.sharding=fsdp cannot shard quantised weights. Set train.sharding=none, or "
                "load the model without quantising it."
            )
        mesh, root = init_device_mesh(dist.device.type, (dist.size,)), _Root(model, model.device)
        self._units: list[Any] = [fully_shard(one, mesh=mesh) for one in model.shard_units()]
        self._root: Any = fully_shard(root, mesh=mesh, ignored_params={root.anchor})
        self._root.set_reduce_scatter_unused_params(True)
        super().__init__(model, dist)
        trained = [name for name, one in model.named_parameters() if one.requires_grad]
        self._inferring = False
        with torch.no_grad():
            self._forward(lambda: root.anchor)  # FSDP2's root is the first module that runs
        for number, unit in enumerate(self._units):
            unit.register_forward_pre_hook(partial(self._before_unit, number), prepend=True)
        gathered = dict(model.named_parameters())  # only the root's, so far
        for unit in self._units:
            unit.unshard()
            gathered |= {n: p for n, p in model.named_parameters() if not isinstance(p, DTensor)}
            unit.reshard()
        for number, name in enumerate(trained):  # gradients arrive at these, which outlive storage
            gathered[name].register_post_accumulate_grad_hook(partial(self._mark_used, number))
        self._root.reset_iter_state()

    def _mark_used(self, number: int, parameter: Tensor) -> None:
        self._used.add(number)

    def _forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return self._root(compute)  # type: ignore[no-any-return]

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
            distributed.all_reduce(earliest, distributed.ReduceOp.MIN)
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
    if dist.size == 1:
        return DataParallel(model, dist)
    return FullySharded(model, dist) if _shards(model, dist) else Replicated(model, dist)


def reduction_order(model: Model) -> list[nn.Parameter]:
    """The trained parameters as DDP sends their gradients. A late one holds up all after it."""
    last = {id(parameter) for layer in model.last_layers() for parameter in layer.parameters()}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return sorted(trained, key=lambda parameter: id(parameter) in last)[::-1]


def _losses(objective: Objective, batch: Batch[Any], step: StepContext) -> Tensor:
    """All of the objective's, as one vector."""
    losses, zero = objective(batch, step), torch.zeros((), device=step.dist.device)
    return torch.stack([zero, *(losses.get(name, zero) for name in objective.loss_names)])[1:]


def _leaves(tensor: Tensor) -> set[int]:
    """The ids of the tensors that its backward pass would give a gradient."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _shards(model: Model, dist: DistContext) -> bool:
    return model.settings.train.sharding == "fsdp" and dist.size > 1


def _in_units(model: Model) -> set[int]:
    return {id(parameter) for unit in model.shard_units() for parameter in unit.parameters()}
