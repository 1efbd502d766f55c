import pytest

from repsnet.orchestration import capacity, resources
from repsnet.orchestration.nodes import Node
from repsnet.orchestration.resources import WorkerSpec, after_a_loss, worker_spec_for
from repsnet.settings.schema import TrainConfig


@pytest.fixture
def nodes(monkeypatch):
    """The nodes of a cluster that cannot grow. A test fills the list."""
    live = []
    monkeypatch.setattr(capacity, "_live_nodes", lambda: live)
    monkeypatch.setattr(capacity, "node_types", list)
    monkeypatch.setattr(capacity, "can_grow", lambda: False)
    monkeypatch.setattr(resources, "can_grow", lambda: False)
    return live


@pytest.fixture
def autoscaled(nodes, monkeypatch):
    """A head, and an autoscaler that publishes nothing and can add up to four nodes of a size."""

    def of(size):
        monkeypatch.setattr(resources, "_wait_for_a_node", lambda least: nodes.append(size))
        monkeypatch.setattr(
            capacity, "autoscaler_refuses", lambda bundles: not capacity._fits(bundles, [size] * 4)
        )
        return nodes

    nodes.append({"CPU": 0})
    for module in (capacity, resources):
        monkeypatch.setattr(module, "can_grow", lambda: True)
    monkeypatch.setattr(resources, "node_types", list)
    monkeypatch.setattr(
        resources, "live_nodes", lambda: [Node("", "", n["CPU"], n.get("GPU", 0)) for n in nodes]
    )
    return of


@pytest.mark.parametrize("already_up", [0, 1])
@pytest.mark.parametrize(
    ("size", "settings", "cpus"),
    [
        ({"CPU": 8}, TrainConfig(workers=4), 8),
        ({"CPU": 8}, TrainConfig(workers=6), 4),
        ({"CPU": 8}, TrainConfig(workers=32), 1),
        ({"CPU": 8, "GPU": 1}, TrainConfig(workers=4, gpu=True), 4),
        ({"CPU": 8, "GPU": 4}, TrainConfig(workers=4, gpu=True), 2),
    ],
)
def test_workers_are_sized_for_the_nodes_that_an_autoscaler_will_add(
    autoscaled, size, settings, cpus, already_up
):
    autoscaled(size).extend([size] * already_up)
    assert worker_spec_for(settings).cpus == cpus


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
