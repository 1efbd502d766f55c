import pytest

from repsnet.orchestration import capacity
from repsnet.orchestration.resources import WorkerSpec, after_a_loss, worker_spec_for
from repsnet.settings.schema import TrainConfig


@pytest.fixture
def nodes(monkeypatch):
    """The nodes of a cluster that cannot grow. A test fills the list."""
    live = []
    monkeypatch.setattr(capacity, "_live_nodes", lambda: live)
    monkeypatch.setattr(capacity, "node_types", list)
    monkeypatch.setattr(capacity, "can_grow", lambda: False)
    return live


@pytest.mark.parametrize(
    ("settings", "cpus"),
    [
        (TrainConfig(), 8),
        (TrainConfig(workers=2), 6),
        (TrainConfig(workers=3), 4),
        (TrainConfig(workers=3, cpus=2), 2),
        (TrainConfig(workers=2, gpu=True), 4),
        (TrainConfig(workers=4, gpu=True), 2),
    ],
)
def test_workers_get_as_many_cpus_as_fit_on_the_nodes(nodes, settings, cpus):
    nodes += [{"CPU": 0}, {"CPU": 6}, {"CPU": 8, "GPU": 4}]
    assert worker_spec_for(settings) == WorkerSpec(settings.workers, cpus, settings.gpu)


@pytest.mark.parametrize(
    ("asked", "left"),
    [
        (WorkerSpec(2, 2, False), WorkerSpec(2, 2, False)),
        (WorkerSpec(2, 4, False), WorkerSpec(2, 2, False)),
        (WorkerSpec(8, 1, False), WorkerSpec(4, 1, False)),
        (WorkerSpec(2, 4, True), WorkerSpec(1, 4, True)),
    ],
)
def test_training_goes_on_with_what_is_left_of_a_cluster(nodes, asked, left):
    nodes.append({"CPU": 4, "GPU": 1})
    assert after_a_loss(asked) == left
