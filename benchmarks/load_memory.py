"""The processes of load.py's server, and their memory. Linux only."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil


def processes(server: psutil.Process) -> dict[str, psutil.Process]:
    """The server's own, by role."""
    roles = {"ProxyActor": "proxy", "ServeController": "controller"}
    found = {"repsnet serve": server}
    for process in server.children(recursive=True):
        with suppress(psutil.Error, IndexError):
            title = Path(process.cmdline()[0]).name.removeprefix("ray::").partition(".")[0]
            if title.startswith("ServeReplica:"):
                found[title.rpartition(":")[2]] = process
            elif title in (*roles, "raylet", "gcs_server"):
                found[roles.get(title, title)] = process
    return found


def total_memory(family: list[psutil.Process]) -> int:
    """Bytes: each process's own, and Ray's object store once. Libraries' pages are left out."""
    own, shared = 0, 0
    for process in family:
        with suppress(OSError, KeyError):  # it has ended
            status = Path(f"/proc/{process.pid}/status").read_text()
            sizes = dict(re.findall(r"Rss(Anon|Shmem):\s*(\d+)", status))
            own, shared = own + int(sizes["Anon"]), max(shared, int(sizes["Shmem"]))
    return 1024 * (own + shared)


def watch_memory(server: psutil.Process, until: float) -> dict[str, tuple[float, float]]:
    """Each process's median MiB in the second tenth of the time that is left, and in the last."""
    watched, samples = processes(server), defaultdict(list)
    while time.monotonic() < until:
        for role, process in watched.items():
            memory = process.memory_info()  # less libraries' pages, whose eviction hides a leak
            samples[role].append((memory.rss - memory.shared) / 2**20)
        time.sleep(1)
    tenth = max(1, len(samples["model"]) // 10)
    return {r: (median(s[tenth : 2 * tenth]), median(s[-tenth:])) for r, s in samples.items()}
