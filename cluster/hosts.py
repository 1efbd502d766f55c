"""Several hosts on one Linux machine, made of namespaces, on a network with no way out.

A host has its own address, name, process table and disk. It needs no root and no container engine.
"""

import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from repsnet.errors import RepsNetError

DISK = Path("/var/tmp")  # where a host sees its own disk; Ray's socket paths must be short
SWITCH = "switch"
ADDRESSES = {
    "s3": "10.77.0.2",
    "head": "10.77.0.10",
    "worker-1": "10.77.0.11",
    "worker-2": "10.77.0.12",
}

SWITCH_ADDRESS = "10.77.0.1"
_OWN = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
# A host's first process collects the orphans. When it ends, the kernel ends all the others.
_INIT = ["sh", "-c", "echo; exec >/dev/null 2>&1; while :; do sleep 86400 & wait; done"]


@dataclass(frozen=True)
class Host:
    folder: Path  # the cluster's
    name: str

    @property
    def disk(self) -> Path:
        return self.folder / "disks" / self.name

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    def init(self) -> psutil.Process | None:
        """The running host's first process, and never a stranger that was given its number."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, identity = self._record.read_text().split(" ", 1)
            if identity == _identity(int(pid)):
                process = psutil.Process(int(pid))
                return None if process.status() == psutil.STATUS_ZOMBIE else process
        return None

    def command(self, words: Sequence[str], spaces: str = "-U -n -m -u -p -w") -> list[str]:
        """A command line that runs `words` on this host."""
        init = self.init()
        if init is None:
            raise RepsNetError(f"{self.name} is not running in {self.folder}. Start it first.")
        return ["nsenter", "--preserve-credentials", "-t", str(init.pid), *spaces.split(), *words]

    def spawn(
        self, words: Sequence[str], environment: Mapping[str, str], keep: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                self.command(words),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=keep,
                start_new_session=True,
            )

    def boot(self) -> None:
        if self.name == SWITCH:
            self._start_init(["unshare", "--map-root-user"])
            # A bridge otherwise takes a cable's address, and loses it when that host restarts.
            bridge = "link add name lan address 02:00:00:00:00:01 type bridge"
            self.ip(bridge, *_plugged("lan", SWITCH_ADDRESS))
            return
        for name in ("home", "tmp"):
            (self.disk / name).mkdir(parents=True, exist_ok=True)
        switch, address = Host(self.folder, SWITCH), ADDRESSES[self.name]
        pid = self._start_init(switch.command(["unshare"], "-U"))
        # A fixed hardware address, or the others would look for a restarted host at its old one.
        card = f"eth0 address 02:00:00:00:00:{address.rpartition('.')[2]:0>2} netns {pid}"
        switch.ip(
            f"link add name {self.name} type veth peer name {card}",
            f"link set dev {self.name} master lan up",
        )
        self.ip(*_plugged("eth0", address))
        names = self.disk / "hosts"
        lines = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        names.write_text("".join(["127.0.0.1 localhost\n", *lines]))
        for words in (
            ["hostname", self.name],
            ["mount", "--bind", str(names), "/etc/hosts"],
            ["mount", "--bind", str(self.disk), str(DISK)],
            ["mount", "-t", "tmpfs", "hidden", str(self.disk.parent)],  # the others' disks
        ):
            _check(self.command(words))

    def halt(self) -> None:
        """As in a power cut: the cable goes first, so that no peer is told."""
        init, switch = self.init(), Host(self.folder, SWITCH)
        if init is None:
            return
        try:
            if self != switch and switch.init():
                # The cable is missing if the boot failed half way.
                unplug = switch.command(["ip", "link", "delete", "dev", self.name], "-U -n")
                subprocess.run(unplug, capture_output=True, check=False)
        finally:
            init.kill()
        while self.init():
            time.sleep(0.05)

    @property
    def _record(self) -> Path:
        return self.folder / f"{self.name}.pid"

    def _start_init(self, unshare: Sequence[str]) -> int:
        parent = subprocess.Popen(
            [*unshare, *_OWN, *_INIT],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert parent.stdout
        with parent.stdout:
            if complaint := parent.stdout.readline().decode().strip():
                raise RepsNetError(
                    f"cannot make the namespaces for {self.name}: {complaint}. Allow user "
                    "namespaces on this machine, or run as root."
                )
        (init,) = psutil.Process(parent.pid).children()
        self._record.write_text(f"{init.pid} {_identity(init.pid)}")
        return int(init.pid)

    def ip(self, *lines: str) -> None:
        _check(self.command(["ip", "-batch", "-"], "-U -n"), "\n".join(lines) + "\n")


def require_tools() -> None:
    packages = {
        "unshare": "util-linux",
        "nsenter": "util-linux",
        "ip": "iproute2",
        "minio": "minio-server, from conda-forge",
    }
    for program, package in packages.items():
        if not shutil.which(program):
            raise RepsNetError(f"`{program}` is not on PATH. Install {package}.")


def _identity(pid: int) -> str:
    """The boot, and the tick in it at which the process began. Neither moves with the clock."""
    tick = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {tick}"


def _plugged(card: str, address: str) -> list[str]:
    return [
        "link set dev lo up",
        f"address add {address}/24 dev {card}",
        f"link set dev {card} up",
    ]


def _check(command: Sequence[str], text: str = "") -> None:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RepsNetError(
            f"`{' '.join(command)}` failed: {done.stderr.strip()} The local cluster needs a "
            "kernel with namespaces, bridges and veth."
        )
