"""The number of training workers and their resources. Use inside `ray_session`."""

from dataclasses import dataclass, replace

from repsnet.orchestration.capacity import can_give, largest_node, require_resources, room_for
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
    if not settings.cpus:
        most = max(1, int(largest_node("CPU")))
        spec = _fitted(replace(spec, cpus=min(most, _CPUS_PER_GPU) if spec.gpu else most))
    asked = [f"train.workers={spec.workers}"]
    asked += [f"train.cpus={settings.cpus}"] * bool(settings.cpus) + ["train.gpu=true"] * spec.gpu
    require_resources([spec.bundle] * spec.workers, " with ".join(asked))
    return spec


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
