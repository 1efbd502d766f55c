"""What runs on the local cluster's hosts: Ray, MinIO and the relay, and their environments."""

import os
import secrets
import shutil
import site
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx
from hosts import ADDRESSES, DISK, SWITCH, Host
from pydantic import BaseModel, Field

from repsnet.errors import RepsNetError

BUCKET = "repsnet"
DOORS = {"jobs": ("head", 8265), "s3": ("s3", 9000), "serve": ("head", 8000)}

_CHECKOUT = Path(__file__).resolve().parents[1]
_PATIENCE = 600.0  # seconds for a service to start
_OBJECT_STORE_BYTES = 500 * 2**20


def _secret() -> str:
    return secrets.token_hex(24)


class State(BaseModel):
    """Kept in the cluster's folder, which only its owner can read."""

    version: int = 1
    cpus: int  # of each worker
    ports: dict[str, int] = {}  # on this machine's loopback, by door
    token: str = Field(default_factory=_secret)
    s3_secret: str = Field(default_factory=_secret)
    api_key: str = Field(default_factory=_secret)

    def url(self, door: str) -> str:
        return f"http://127.0.0.1:{self.ports[door]}"

    def client_environment(self) -> dict[str, str]:
        """What a command on this machine needs. RAY_ADDRESS would make repsnet try to join."""
        addresses = {"RAY_API_SERVER_ADDRESS": self.url("jobs"), "AWS_ENDPOINT_URL": self.url("s3")}
        return self._common() | addresses

    def host_environment(self) -> dict[str, str]:
        """Nothing else is inherited: no proxy, no cache and none of the user's credentials."""
        return self._common() | {
            "HOME": str(DISK / "home"),
            "TMPDIR": str(DISK / "tmp"),
            "RAY_TMPDIR": str(DISK),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(_CHECKOUT),
            "PYTHONUSERBASE": site.getuserbase(),
            "AWS_ENDPOINT_URL": f"http://{ADDRESSES['s3']}:{DOORS['s3'][1]}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }

    def _common(self) -> dict[str, str]:
        return {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "REPSNET_API_KEY": self.api_key,
            "AWS_ACCESS_KEY_ID": "repsnet",
            "AWS_SECRET_ACCESS_KEY": self.s3_secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def start_relay(folder: Path, targets: Mapping[str, tuple[str, int]] = DOORS) -> dict[str, int]:
    """Open a free port on loopback for each door."""
    with ExitStack() as stack:
        doors = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in targets
        }
        routes = [
            f"{doors[name].fileno()}:{ADDRESSES[host]}:{port}"
            for name, (host, port) in targets.items()
        ]
        relay = [sys.executable, str(_CHECKOUT / "cluster" / "relay.py"), *routes]
        path = {"PATH": os.environ["PATH"]}
        Host(folder, SWITCH).spawn(relay, path, [door.fileno() for door in doors.values()])
        return {name: door.getsockname()[1] for name, door in doors.items()}


def start(hosts: Sequence[Host], state: State) -> None:
    """Boot hosts side by side, and return once their services answer."""
    started = []
    for host in hosts:
        if host.name != "s3":  # a node comes back as a new machine would, with nothing on it
            shutil.rmtree(host.disk, ignore_errors=True)
        host.boot()
        started.append(_start_minio(host, state) if host.name == "s3" else _start_ray(host, state))
    for host, process in zip(hosts, started, strict=True):
        deadline = time.monotonic() + _PATIENCE
        while not _is_ready(host, process, state):
            if process.poll() or time.monotonic() > deadline:
                said = "\n".join(host.log.read_text(errors="replace").splitlines()[-15:])
                raise RepsNetError(f"{host.name} did not start. {host.log} ends with:\n{said}")
            time.sleep(0.2)


def _is_ready(host: Host, process: subprocess.Popen[bytes], state: State) -> bool:
    if host.name != "s3":
        return process.poll() == 0  # `ray start` returns when the node has joined
    try:
        return httpx.get(f"{state.url('s3')}/minio/health/cluster", trust_env=False).is_success
    except httpx.TransportError:
        return False


def _start_minio(host: Host, state: State) -> subprocess.Popen[bytes]:
    (host.disk / "objects" / BUCKET).mkdir(parents=True, exist_ok=True)  # a folder is a bucket
    environment = state.host_environment()
    environment |= {
        "MINIO_ROOT_USER": environment["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": state.s3_secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    address = f"--address=:{DOORS['s3'][1]}"
    return host.spawn(["minio", "server", "--quiet", address, str(DISK / "objects")], environment)


def _start_ray(host: Host, state: State) -> subprocess.Popen[bytes]:
    # Without this file Ray asks three clouds' metadata services where it is running.
    (host.disk / "home" / "ray_bootstrap_config.yaml").write_text("{}\n")
    role = [f"--address={ADDRESSES['head']}:6379", f"--num-cpus={state.cpus}"]
    if host.name == "head":  # it runs the jobs' drivers, and none of their workers
        role = ["--head", "--num-cpus=0", "--dashboard-host=0.0.0.0", "--disable-usage-stats"]
    common = [
        f"--node-ip-address={ADDRESSES[host.name]}",
        f"--node-name={host.name}",
        f"--object-store-memory={_OBJECT_STORE_BYTES}",
        "--num-gpus=0",
    ]
    return host.spawn(["ray", "start", *role, *common], state.host_environment())
