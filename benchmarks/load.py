"""`repsnet serve` under load: bad, stalled and huge requests, kills, a roll-out and a SIGTERM."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import httpx
import psutil
from load_extremes import largest_requests, stalled
from load_memory import processes, total_memory, watch_memory
from load_requests import Probe, bad_requests, good_requests, small_request

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import write_phantoms
from repsnet.serving.limits import MEMORY_BOUND
from repsnet.settings.load import load_settings
from repsnet.training.run import train_local

BAD_SHARE = 0.2
MOST_GROWTH = 0.05  # of a process's own memory, for "flat"
PATIENCE = 600.0
CROWDED = "with the largest requests"  # the phase in which a small request and memory are judged


def train_two(folder: Path) -> tuple[str, list[str]]:
    dataset, runs = str(folder / "dataset"), [str(folder / name) for name in ("old", "new")]
    repsnet.ingest(write_phantoms(folder / "source", 60, size=64), dataset)
    for seed, run in enumerate(runs):
        train_local(load_settings("debug", [f"data={dataset}", f"output={run}", f"seed={seed}"]))
        repsnet.index(run, dataset, shards=2)
    return dataset, runs


@contextmanager
def serving(link: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "repsnet", "serve", link, "--port=0", "--replicas=1", "--json"]
    own = {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "REPSNET_API_KEY")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=own) as server:
        try:
            printed = "".join(server.stdout.readline() for _ in range(4))
            yield json.loads(printed)["url"], psutil.Process(server.pid)
        finally:
            server.terminate()


class Load:
    def __init__(self, url: str, pause: float) -> None:
        self.url, self._pause = url, pause
        self.phase, self.stopped, self.crowded = "steady", threading.Event(), threading.Event()
        self.verdicts: dict[str, Counter[str]] = defaultdict(Counter)
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)  # by role and phase
        self.peak = 0

    def client(self, role: str, seed: int, good: list[Probe], bad: list[Probe]) -> None:
        choices = random.Random(seed)
        with httpx.Client(base_url=self.url, trust_env=False, timeout=PATIENCE) as http:
            while not self.stopped.wait(choices.expovariate(1 / self._pause)):
                if role in ("largest", "hoarding") and not self.crowded.is_set():
                    continue
                is_bad = bad and choices.random() < BAD_SHARE
                probe = choices.choice(bad if is_bad else good)
                phase, start = self.phase, time.perf_counter()
                try:
                    verdict = probe(http)
                except (httpx.HTTPError, OSError) as error:
                    verdict = f"failed ({type(error).__name__})"
                phase = self.phase if self.phase not in ("steady", CROWDED) else phase
                self.verdicts[phase][verdict] += 1
                if not is_bad:
                    self.seconds[role, phase].append(time.perf_counter() - start)

    def watch_peak(self, server: psutil.Process) -> None:
        """Not in a roll-out, which has two models."""
        while not self.stopped.is_set():
            family = [server, *server.children(recursive=True)]
            for _ in range(20):
                if self.phase != "roll-out":
                    self.peak = max(self.peak, total_memory(family))
                time.sleep(0.05)

    def get(self, path: str) -> dict[str, str]:
        return httpx.get(self.url + path, trust_env=False, timeout=PATIENCE).json()

    @contextmanager
    def during(self, phase: str) -> Iterator[None]:
        self.phase, start = phase, time.monotonic()
        yield
        self.phase = "steady"
        print(f"{phase}: over after {time.monotonic() - start:.0f} s", flush=True)


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The server did not recover.")
        time.sleep(0.5)


def disturb(load: Load, server: psutil.Process, link: Path, new: str | None, gap: float) -> None:
    for role in ("model", "shard-0"):
        time.sleep(gap)
        with load.during(f"{role} killed"):
            victim = processes(server)[role]
            victim.kill()
            wait_for(lambda: load.get("/readyz").get("status") != "ready")
            wait_for(lambda: load.get("/readyz").get("status") == "ready")
            assert processes(server)[role].pid != victim.pid
            time.sleep(3)  # until the model's replica has noticed too
    if new is None:
        return
    time.sleep(gap)
    with load.during("roll-out"):
        old, before = processes(server)["model"], load.get("/v1/model")["model"]
        link.with_name("next").symlink_to(new)
        link.with_name("next").replace(link)
        wait_for(lambda: not old.is_running())
        assert load.get("/v1/model")["model"] != before


def time_alone(load: Load, probe: Probe) -> float:
    seconds = []
    with httpx.Client(base_url=load.url, trust_env=False, timeout=PATIENCE) as http:
        for _ in range(21):
            start = time.perf_counter()
            assert probe(http) == "right"
            seconds.append(time.perf_counter() - start)
    return median(seconds)


def crowd(load: Load, seconds: float) -> None:
    """The largest requests join in."""
    load.phase = CROWDED
    load.crowded.set()
    time.sleep(seconds)


def terminate(load: Load, server: psutil.Process, probe: Probe) -> list[str]:
    """Returns what went wrong. The requests in flight get their verdicts from their clients."""
    load.stopped.set()
    time.sleep(0.5)  # a request that has not reached the server yet is not in flight
    with (
        load.during("SIGTERM"),
        httpx.Client(base_url=load.url, trust_env=False, timeout=60) as http,
    ):
        server.terminate()
        wait_for(lambda: http.get("/readyz").status_code == 503)
        late, status = probe(http), server.wait(PATIENCE)
    faults = [] if late == "failed (503)" else [f"a request after SIGTERM: {late}"]
    return faults + [f"the server ended with status {status}"] * (status != 143)


def percentile_95(seconds: list[float]) -> float:
    return quantiles(seconds, n=20, method="inclusive")[-1] if seconds[1:] else sum(seconds)


def report_bounds(load: Load, idle: int, alone: float, step: float, timed: bool) -> list[str]:
    small, above = load.seconds["small", CROWDED], load.peak - idle
    slow, allowed = percentile_95(small), 3 * alone + step
    largest = sum(len(times) for (role, _), times in load.seconds.items() if role == "largest")
    print(
        f"\nOf the largest requests, {largest} were sent.\n"
        f"Peak memory: {above / 1e9:.2f} GB above {idle / 1e9:.2f} idle; "
        f"the bound is {MEMORY_BOUND / 1e9:.1f}.\n"
        f"A small request's 95th percentile, of {len(small)}: {slow:.3f} s; "
        f"3 x {alone:.3f} alone + {step:.3f} for a step = {allowed:.3f}."
    )
    failed = {
        "memory went over its bound": above > MEMORY_BOUND,
        "small requests were held up": not small or (timed and slow > allowed),
        "no good request was in flight at SIGTERM": not load.verdicts["SIGTERM"]["right"],
    }
    return [fault for fault, found in failed.items() if found]


def report(load: Load, memory: dict[str, tuple[float, float]]) -> list[str]:
    """Prints the tables and returns what went wrong."""
    fine, faults = ("right", "degraded", "refused"), []
    print("\n| phase | right | degraded | bad, refused | other | 95th percentile ÷ steady median |")
    print("|---|---|---|---|---|---|")
    for phase, verdicts in load.verdicts.items():
        other = [f"{count} {name}" for name, count in verdicts.items() if name not in fine]
        slow = percentile_95(load.seconds["usual", phase]) / median(load.seconds["usual", "steady"])
        counts = " | ".join(f"{verdicts[name]:,}" for name in fine)
        print(f"| {phase} | {counts} | {', '.join(other) or 0} | {slow:.1f} |")
        excused = "cut off" if phase == "model killed" else "nothing"  # text cannot be unsent
        faults += [f"{phase}: {fault}" for fault in other if not fault.endswith(excused)]
        if verdicts["degraded"] and not phase.startswith("shard"):
            faults.append(f"{phase}: degraded although no shard was killed")
    print("\n| process | early, MiB | late, MiB |\n|---|---|---|")
    for role, (early, late) in sorted(memory.items()):
        print(f"| {role} | {early:.0f} | {late:.0f} |")
        if late > early * (1 + MOST_GROWTH):
            faults.append(f"{role} grew")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--pause", type=float, default=0.5, help="a client's mean pause, seconds")
    parser.add_argument("--model", nargs=2, metavar=("RUN", "DATASET"), help="then no roll-out")
    parser.add_argument("--no-kills", action="store_true", help="and no roll-out")
    parser.add_argument("--untimed", action="store_true", help="print times, but fail on none")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.model:
            dataset, runs = options.model[1], [os.path.realpath(options.model[0])]
        else:
            dataset, runs = train_two(Path(folder))
        models, link = [repsnet.load(run) for run in runs], Path(folder, "current")
        link.symlink_to(runs[0])
        data = Dataset(dataset)
        picture = data.image(next(iter(data.cases("train"))).study.images[0].sha256)
        small, (largest, step) = small_request(picture, models), largest_requests(picture, models)
        clients = [("usual", good_requests(data, models), bad_requests())] * options.clients
        clients += [("small", [small], []), ("stalled", [partial(stalled, 100)], [])]
        clients += [("hoarding", [partial(stalled, 2**21)], [])]
        clients += [("largest", [probe], []) for probe in largest]
        with serving(link) as (url, server), ThreadPoolExecutor(len(clients) + 1) as pool:
            load, seconds = Load(url, options.pause), 60 * options.minutes
            alone = time_alone(load, small)
            idle, start = total_memory([server, *server.children(recursive=True)]), time.monotonic()
            running = [pool.submit(load.watch_peak, server)]
            for seed, (role, good, bad) in enumerate(clients):
                running.append(pool.submit(load.client, role, seed, good, bad))
            try:
                if not options.no_kills:
                    disturb(load, server, link, runs[1] if runs[1:] else None, gap=seconds / 30)
                # A leak is looked for first, since the largest requests would hide it.
                memory = watch_memory(server, time.monotonic() + seconds / 4)
                crowd(load, max(start + seconds - time.monotonic(), seconds / 3))
                end, faults = time.monotonic(), terminate(load, server, small)
            finally:
                load.stopped.set()
            for client in running:
                client.result()
    print(f"{end - start:.0f} s of load")
    faults += report(load, memory) + report_bounds(load, idle, alone, step, not options.untimed)
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
