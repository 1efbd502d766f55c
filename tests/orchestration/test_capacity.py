import json
import os
import subprocess
import sys
import sysconfig

import pytest

from repsnet.errors import RepsNetError
from repsnet.orchestration import capacity

# Ray's own autoscaler, with the provider that starts its nodes as processes.
HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
AUTOSCALING = {
    "cluster_name": "test",
    "max_workers": 2,
    "idle_timeout_minutes": 5,
    "file_mounts": {},
    "cluster_synced_files": [],
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "provider": {
        "type": "external",  # by its own name it needs a file that Ray's wheel leaves out
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 2, "GPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "max_workers": 2,
        },
    },
}
ON_THE_AUTOSCALER = """
from repsnet.errors import RepsNetError
from repsnet.orchestration.capacity import require_resources
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.map_batches import map_blocks
from repsnet.orchestration.resources import worker_spec_for
from repsnet.settings.schema import TrainConfig

with ray_session("127.0.0.1:6379"):
    assert worker_spec_for(TrainConfig(workers=2)).cpus == 2  # with no node up to tell its size
    try:
        require_resources([{"CPU": 1, "GPU": 1}] * 3, "the job")
    except RepsNetError as error:
        print(error)
    print(list(map_blocks(lambda: abs, [-1, -2], gpus=1)))
"""


@pytest.fixture
def cluster(monkeypatch):
    def of(*nodes):
        monkeypatch.setattr(capacity, "_live_nodes", lambda: list(nodes))
        monkeypatch.setattr(capacity, "node_types", list)
        monkeypatch.setattr(capacity, "can_grow", lambda: False)

    return of


def test_workers_must_fit_on_nodes_not_just_in_the_total(cluster):
    cluster({"CPU": 3}, {"CPU": 3})
    capacity.require_resources([{"CPU": 2}] * 2, "the job")
    asked = "the job needs 3 workers with 2 CPUs. The cluster has 2 nodes with 3 CPUs and 0 GPUs"
    with pytest.raises(RepsNetError, match=asked):
        capacity.require_resources([{"CPU": 2}] * 3, "the job")


def test_cpu_work_leaves_room_on_the_gpu_node(cluster):
    cluster({"CPU": 4, "GPU": 1}, {"CPU": 4})
    assert capacity.can_give([{"CPU": 4}, {"CPU": 2, "GPU": 1}])
    assert not capacity.can_give([{"CPU": 4}, {"CPU": 4}, {"CPU": 2, "GPU": 1}])


def test_published_node_types_are_waited_for_up_to_their_limit(cluster, monkeypatch, capsys):
    cluster({"CPU": 0})
    monkeypatch.setattr(capacity, "node_types", lambda: [({"CPU": 8, "GPU": 2}, 3)])
    capacity.require_resources([{"GPU": 1}] * 6, "the job")
    assert "waiting for the autoscaler" in capsys.readouterr().err
    assert not capacity.can_give([{"GPU": 1}] * 7)


@pytest.mark.slow
def test_more_than_a_fixed_cluster_has_is_refused_with_both_amounts(ray_cluster):
    import ray

    cpus = int(ray.cluster_resources()["CPU"])
    capacity.require_resources([{"CPU": 1}] * cpus, "the job")
    with pytest.raises(RepsNetError, match=f"needs {cpus + 1} workers.*has 1 node with {cpus} CPU"):
        capacity.require_resources([{"CPU": 1}] * (cpus + 1), "the job")


@pytest.mark.long
@pytest.mark.slow
def test_an_autoscaler_is_waited_for_unless_it_can_never_give_enough(unshare, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(AUTOSCALING))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")  # or Ray asks clouds where it is
    settings = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "HOME": str(tmp_path),
        "RAY_TMPDIR": "/mnt",
        "RAY_AUTH_TOKEN": "a-token-for-this-test",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD,
        "RAY_NODE_TYPE_NAME": AUTOSCALING["head_node_type"],
    }
    script = (
        "mount -t tmpfs ray /mnt && ip link set lo up && "
        f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD} ray start --head --num-cpus=0 "
        "--include-dashboard=false --object-store-memory=100000000 "
        '--autoscaling-config="$HOME/cluster.json" >&2 && "$0" -c "$1"'
    )
    # With no link to the outside, and every process ends with the first.
    apart = [*unshare, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*apart, "sh", "-c", script, sys.executable, ON_THE_AUTOSCALER]
    run = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
    refusal, results = run.stdout.splitlines()
    assert "needs 3 workers" in refusal and "its autoscaler cannot add enough" in refusal
    assert "waiting for the autoscaler" in run.stderr
    assert results == "[1, 2]"
