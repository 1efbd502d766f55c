import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from repsnet.orchestration.cluster import ray_session
from repsnet.storage.files import cache_folder


@pytest.mark.slow
def test_workers_have_a_private_home_but_the_users_caches(ray_cluster):
    import ray
    from huggingface_hub.constants import HF_HUB_CACHE

    def look():
        from huggingface_hub.constants import HF_HUB_CACHE as hub

        return Path.home(), cache_folder(), hub, os.environ["AWS_ACCESS_KEY_ID"]

    home, *shared = ray.get(ray.remote(num_cpus=0)(look).remote())
    assert home != Path.home()
    assert shared == [cache_folder(), HF_HUB_CACHE, "testing"]


@pytest.mark.slow
def test_only_its_user_can_enter_the_folder_of_an_embedded_ray(ray_cluster):
    import ray

    scratch = ray.get(ray.remote(num_cpus=0)(lambda: Path.home()).remote()).parent
    assert list(scratch.glob("*/session_latest/sockets"))
    assert scratch.stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_a_ray_that_was_running_is_left_running_with_the_old_signal_handlers(ray_cluster):
    import ray

    before = signal.getsignal(signal.SIGINT)
    with ray_session():
        signal.signal(signal.SIGINT, lambda number, frame: None)  # as Ray Train does
    assert ray.is_initialized()
    assert signal.getsignal(signal.SIGINT) is before


@pytest.mark.slow
def test_a_running_cluster_is_joined_by_address_and_outlives_the_session(ray_cluster):
    import ray

    script = (
        "import sys; from repsnet.orchestration.cluster import ray_session\n"
        "with ray_session(sys.argv[1]):\n"
        "    import ray; print(ray.get_runtime_context().get_node_id())"
    )
    here = ray.get_runtime_context()
    joined = subprocess.check_output([sys.executable, "-c", script, here.gcs_address], text=True)
    assert joined.strip() == here.get_node_id()
    assert ray.get(ray.remote(num_cpus=0)(lambda: 2).remote()) == 2


def test_an_address_where_nothing_listens_is_explained():
    script = (
        "import sys; from repsnet.orchestration.cluster import ray_session\n"
        "with ray_session(sys.argv[1]): pass"
    )
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        run = subprocess.run(
            [sys.executable, "-c", script, address], capture_output=True, text=True
        )
    assert f"RepsNetError: cannot join the Ray cluster at {address}" in run.stderr
