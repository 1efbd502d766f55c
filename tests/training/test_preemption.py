"""Notice that a node is going: a checkpoint at once, from which the run ends as an unbroken one."""

from pathlib import Path
from unittest import mock

import pytest
import torch

from repsnet import preemption
from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.training.checkpoint import trainable_state_dict
from repsnet.training.recipe import build_components
from repsnet.training.trainer import Phase, Trainer

pytestmark = pytest.mark.slow

SETTINGS = ("train.checkpoint_seconds=3600", "train.batch_size=16", "model.findings.probe=false")
STEPS = 3  # of an epoch


def training(settings, folder, notice_at=None):
    """Two epochs. The last worker has notice in this step, or in the first validation."""

    def train(dist):
        own = build_components(settings, Dataset(settings.data), ["train"], dist)
        steps = []

        def give_notice(now):
            if now == notice_at and dist.rank == dist.size - 1:
                noticed.return_value = True

        def validate():
            give_notice("validation")
            return {}

        def update(trainer, update=Trainer._update):
            steps.append(trainer._steps_done + 1)
            give_notice(steps[-1])
            update(trainer)

        phase = Phase("test", "select", own.model, own.loader, own.memory, 2, 2, validate)
        with (
            mock.patch.object(preemption, "noticed", return_value=False) as noticed,
            mock.patch.object(Trainer, "_update", update),
        ):
            try:
                state = Trainer(own.parallel, phase).run(str(folder), lambda epochs: None)
            except preemption.Preempted:
                dist.barrier()
                return steps, [step.name for step in Path(folder).glob("step-*")]
        weights = trainable_state_dict(own.model).values()
        shards = [one.to_local() if hasattr(one, "to_local") else one for one in weights]
        return steps, (shards, [epoch.losses for epoch in state.history])

    return train


def test_notice_in_a_step_or_a_validation_saves_at_once_and_loses_nothing(debug_settings, tmp_path):
    settings, alone = debug_settings(*SETTINGS), DistContext(torch.device("cpu"))
    broken = tmp_path / "broken"
    assert training(settings, broken, 1)(alone) == ([1], ["step-000000001"])
    assert training(settings, broken, STEPS)(alone)[0] == [2, 3]  # before its validation
    assert training(settings, broken, "validation")(alone)[0] == []
    steps, resumed = training(settings, broken)(alone)
    assert steps == [4, 5, 6]
    _, unbroken = training(settings, tmp_path / "unbroken")(alone)
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


@pytest.mark.parametrize(("sharding", "step"), [("none", 2), ("fsdp", STEPS)], ids=["DDP", "FSDP2"])
def test_notice_to_one_worker_stops_both_after_that_step(
    sharding, step, debug_settings, on_two_workers, tmp_path
):
    settings, steps = debug_settings(*SETTINGS, f"train.sharding={sharding}"), [1, 2, 3, 4, 5, 6]
    stopped = on_two_workers(training(settings, tmp_path, step))
    assert stopped == [(steps[:step], [f"step-{step:09d}"])] * 2
    assert [taken for taken, _ in on_two_workers(training(settings, tmp_path))] == [
        steps[step:]
    ] * 2
