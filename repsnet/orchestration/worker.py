"""What runs on each of Ray Train's workers."""

import torch

from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import Epoch
from repsnet.orchestration.channel import DriverChannel
from repsnet.progress import redirected, say
from repsnet.settings.schema import Settings
from repsnet.training.recipe import train_model
from repsnet.training.tracking import scalars


class _StoppedError(Exception):
    """The driver wants no further epoch."""


def work(settings: Settings, threads: int, line: DriverChannel) -> None:
    import ray.train
    from ray.train.torch import get_device

    torch.set_num_threads(threads)
    dist = DistContext.current(get_device())

    def report(epoch: Epoch) -> None:
        # No checkpoint goes with it: those are the run's own.
        ray.train.report({"stage": epoch.stage, "epoch": epoch.epoch, **scalars(epoch)})
        if not all(dist.gather([line.ask(epoch)] if dist.is_main else [])):
            raise _StoppedError

    with redirected(line.tell if dist.is_main else lambda update: None):
        _announce(dist)
        try:
            train_model(settings, dist, report)
        except _StoppedError:
            pass
        except RepsNetError as error:
            line.tell(error)
            raise
    dist.barrier()  # no worker may leave while the main one still saves


def _announce(dist: DistContext) -> None:
    import ray

    if dist.size > 1:
        nodes = len(set(dist.gather([ray.get_runtime_context().get_node_id()])))
        say(f"training on {dist.size} workers on {nodes} node{'s' * (nodes > 1)}")
