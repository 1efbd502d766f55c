"""What runs on each of Ray Train's workers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import torch

from repsnet import preemption
from repsnet.devices import assigned_device
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import Epoch
from repsnet.orchestration.channel import DriverChannel
from repsnet.progress import redirected, say
from repsnet.settings.schema import Settings
from repsnet.training.recipe import train_model
from repsnet.training.tracking import scalars

_HEARTBEAT_S = 0.5


@dataclass(frozen=True)
class Heartbeat:
    """The main worker's question to the driver. A no is notice to save and stop."""

    nodes: frozenset[str]  # of all the workers
    listening: bool


class _StoppedError(Exception):
    """The driver wants no further epoch."""


def work(settings: Settings, threads: int, line: DriverChannel) -> None:
    """No barrier ends it: one would time out while the main worker saves and indexes alone.

    Ray Train keeps every worker until the last has returned.
    """
    import ray.train

    torch.set_num_threads(threads)
    dist = DistContext.current(own_device(line))
    nodes = frozenset(dist.gather([ray.get_runtime_context().get_node_id()]))

    def report(epoch: Epoch) -> None:
        # No checkpoint goes with it: those are the run's own.
        ray.train.report({"stage": epoch.stage, "epoch": epoch.epoch, **scalars(epoch)})
        if not all(dist.gather([line.ask(epoch)] if dist.is_main else [])):
            raise _StoppedError

    with (
        redirected(line.tell if dist.is_main else lambda update: None),
        _heartbeats(line, nodes) if dist.is_main else nullcontext(),
    ):
        if dist.size > 1:
            say(f"training on {dist.size} workers on {len(nodes)} node{'s' * (len(nodes) > 1)}")
        try:
            train_model(settings, dist, report)
        except _StoppedError:
            pass
        except preemption.Preempted as saved:
            if dist.is_main:
                line.tell(saved)
        except RepsNetError as error:
            line.tell(error)
            raise


def own_device(line: DriverChannel) -> torch.device:
    """The device that Ray assigned. If it cannot be used, the driver hears why."""
    try:
        return assigned_device()
    except RepsNetError as error:
        line.tell(error)
        raise


@contextmanager
def _heartbeats(line: DriverChannel, nodes: frozenset[str]) -> Iterator[None]:
    """On a thread, since `ray.train.get_preemption_info` would make every step wait for Ray."""
    from ray.exceptions import RayError

    ended = threading.Event()

    def beat() -> None:
        with suppress(RayError):  # the driver is gone, and so will this worker be
            while not ended.wait(_HEARTBEAT_S):
                if not line.ask(Heartbeat(nodes, preemption.is_listening())):
                    preemption.give_notice()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
