"""The number of training workers and their resources. Use inside `ray_session`."""

from dataclasses import dataclass, replace

from repsnet.orchestration.capacity import (
    can_give,
    can_grow,
    largest_node,
    require_resources,
    room_for,
)
from repsnet.orchestration.nodes import live_nodes
from repsnet.ray_internals import node_types
from repsnet.settings.schema import TrainConfig

_CPUS_PER_GPU = 4  # they only read and decode


@dataclass(frozen=True)
class WorkerSpec:
    workers: int
    cpus: int
    gpu: bool

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": int(self.gpu)}

    def __str__(self) -> str:
        workers = "1 worker" if self.workers == 1 else f"{self.workers} workers, each"
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{workers} with {cpus}{' and a GPU' if self.gpu else ''}"


def worker_spec_for(settings: TrainConfig) -> WorkerSpec:
    """The workers that the settings ask for. Fails at once if the cluster can never give them."""
    spec = WorkerSpec(settings.workers, settings.cpus or 1, settings.gpu)
    asked = [f"train.workers={spec.workers}"]
    asked += [f"train.cpus={settings.cpus}"] * bool(settings.cpus) + ["train.gpu=true"] * spec.gpu
    require_resources([spec.bundle] * spec.workers, " with ".join(asked))
    if settings.cpus:
        return spec
    if can_grow():
        return _for_nodes_to_come(spec)
    most = max(1, int(largest_node("CPU")))
    return _fitted(replace(spec, cpus=min(most, _CPUS_PER_GPU) if spec.gpu else most))


def _for_nodes_to_come(least: WorkerSpec) -> WorkerSpec:
    """A node for each worker, or for each GPU its share of one; less if the nodes may run out."""
    while not (sizes := _node_sizes(least.gpu)):
        _wait_for_a_node(least)
    if least.gpu:
        most = min(_CPUS_PER_GPU, max(int(cpus // gpus) for cpus, gpus in sizes))
    else:
        most = max(int(cpus) for cpus, _ in sizes)
    for cpus in sorted({most // sharing for sharing in range(1, most // 2 + 1)}, reverse=True):
        spec = replace(least, cpus=cpus)
        if can_give([spec.bundle] * spec.workers):
            return spec
    return least


def _node_sizes(gpu: bool) -> list[tuple[float, float]]:
    """The CPUs and GPUs of the known nodes and node types that could hold a worker."""
    sizes = [(node.cpus, node.gpus) for node in live_nodes()]
    sizes += [(size.get("CPU", 0), size.get("GPU", 0)) for size, _ in node_types()]
    return [(cpus, gpus) for cpus, gpus in sizes if cpus >= 1 and gpus >= gpu]


def _wait_for_a_node(least: WorkerSpec) -> None:
    """Most autoscalers do not publish their node types, so only a node can tell its size."""
    from ray.util.placement_group import placement_group, remove_placement_group

    group = placement_group([least.bundle])
    try:
        while not group.wait(1):  # briefly, since it holds up signals
            pass
    finally:
        remove_placement_group(group)


def after_a_loss(asked: WorkerSpec) -> WorkerSpec:
    """The workers that still fit after a node is lost. The batch is global, so steps are equal."""
    if can_give([asked.bundle] * asked.workers):
        return asked
    room = room_for(replace(asked, cpus=1).bundle)
    return _fitted(replace(asked, workers=min(room, asked.workers))) if room else asked


def _fitted(spec: WorkerSpec) -> WorkerSpec:
    """The spec with as many of its CPUs as the nodes that are up can give each worker."""
    while spec.cpus > 1 and room_for(spec.bundle) < spec.workers:
        spec = replace(spec, cpus=spec.cpus - 1)
    return spec
