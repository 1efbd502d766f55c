"""`ray up` with cluster/gpu-vms.yaml, against two containers that stand for its machines."""

import json
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml

from ..driving import CHECKOUT, wait_for
from .network import ADDRESSES
from .podman import BASE, IMAGE, Podman

pytestmark = [pytest.mark.slow, pytest.mark.long]

# As Ubuntu's cloud image: user 1000 logs in with a key, and its `docker` acts as root.
MACHINE = rf"""
FROM {BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-server podman rsync runc sudo \
    && useradd --create-home --uid 1000 --shell /bin/bash ubuntu \
    && echo 'ubuntu ALL=NOPASSWD: ALL' >/etc/sudoers.d/ubuntu \
    && printf '#!/bin/sh\nexec sudo podman "$@"\n' >/usr/bin/docker && chmod +x /usr/bin/docker \
    && mkdir -p /run/sshd
CMD ["/usr/sbin/sshd", "-D", "-o", "AuthorizedKeysFile=/etc/ssh/launcher.pub"]
"""
NODES = """
import json, ray
ray.init()
print(json.dumps(sorted(node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"])))
"""


def on_given_machines(shipped):
    """The shipped file, with the two machines in place of AWS, and no registry or GPU."""
    defaults = distribution("ray").locate_file("ray/autoscaler/aws/defaults.yaml")
    config = yaml.safe_load(defaults.read_text()) | shipped
    addresses = {"head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["worker-1"]]}
    config["provider"] = {"type": "external", "module": "machines.Machines"} | addresses
    config["file_mounts"] = {"/launch/machines.py": "/launch/machines.py"}
    worker = config["available_node_types"]["gpu"]
    worker |= {"min_workers": 1, "max_workers": 1, "resources": {"CPU": 1}}
    config["auth"]["ssh_private_key"] = "/launch/key"
    config["docker"] |= {"image": IMAGE, "pull_before_run": False, "worker_run_options": []}
    config["docker"]["run_options"] = ["--env=PYTHONPATH=/launch"]
    config["docker"]["disable_automatic_runtime_detection"] = True  # only Docker lists runtimes
    for commands in (config["head_start_ray_commands"], config["worker_start_ray_commands"]):
        commands.remove("ray stop")  # a new machine has nothing to stop
    return config


@pytest.fixture(scope="module")
def launcher(podman, network, tmp_path_factory):
    """Runs a command where the user would: a third container, which has only the SSH key."""
    folder = tmp_path_factory.mktemp("launch")
    (folder / "Dockerfile").write_text(MACHINE)
    podman("build", "--network=host", "--pull-never", "-t", "localhost/machine", folder)
    subprocess.run(["ssh-keygen", "-q", "-N", "", "-f", folder / "key"], check=True)
    shipped = yaml.safe_load((CHECKOUT / "cluster" / "gpu-vms.yaml").read_text())
    (folder / "vms.yaml").write_text(yaml.safe_dump(on_given_machines(shipped)))
    shutil.copy(Path(__file__).with_name("machines.py"), folder)
    subprocess.run(["chown", "-R", "1000", folder, "--from=0"], check=True)
    subprocess.run(["chown", "0", folder / "key.pub"], check=True)

    def start(name, host, *words):
        names = [f"--hostname={name}", f"--add-host={name}:{ADDRESSES[host]}", "--dns=127.0.0.1"]
        place = f"--network=ns:{network.namespace(host)}"
        podman("run", "--detach", "--init", f"--name={name}", *names, place, *words)

    try:
        for host in ("head", "worker-1"):
            own = Podman(tmp_path_factory.mktemp("machine"), images_of=podman).folder
            mounts = [
                f"{own}:{own}",
                f"{own}/containers.conf:/etc/containers/containers.conf",
                f"{own}/storage.conf:/etc/containers/storage.conf",
                f"{podman.folder}/store:{podman.folder}/store:ro",
                f"{folder}/key.pub:/etc/ssh/launcher.pub:ro",
            ]
            volumes = [f"--volume={mount}" for mount in mounts]
            start(host, host, "--privileged", *volumes, "localhost/machine")
        files = [f"--volume={folder}:/launch", "--env=PYTHONPATH=/launch"]
        start("launcher", "worker-2", *files, IMAGE, "sleep", "infinity")
        yield lambda *words: podman("exec", "--tty", "--workdir=/launch", "launcher", *words)
    finally:
        podman("rm", "--ignore", "--force", "--time=0", "launcher", "head", "worker-1")


def test_the_head_starts_with_its_token_and_brings_up_a_worker_over_ssh(launcher, podman):
    launcher("ray", "up", "--yes", "--no-config-cache", "vms.yaml")

    def inside(machine, *words):
        return podman.attempt("exec", machine, "podman", "exec", "repsnet", *words)

    def has_joined():
        listed = inside("head", "python", "-c", NODES)
        assert listed.returncode == 0, listed.stdout
        return json.dumps([ADDRESSES["head"], ADDRESSES["worker-1"]]) in listed.stdout

    wait_for(has_joined, pause=15)
    token = launcher("cat", "/home/repsnet/.ray/auth_token")
    assert inside("worker-1", "cat", "/home/repsnet/.ray/auth_token").stdout.strip() == token != ""
    ask = "import httpx; print(httpx.get('http://127.0.0.1:8265/api/jobs/').status_code)"
    assert inside("head", "python", "-c", ask).stdout.strip() == "401"

    job = "ray job submit --address http://127.0.0.1:8265 -- python jobs/doctor.py debug"
    assert "succeeded" in launcher("ray", "exec", "vms.yaml", job)
