"""Kills each job that writes, again and again, beside a reader. `test_kills.py` runs this.

Jobs are forks of this process, which has imported everything. A moment is a seeded one of the
job's operations on files, plus up to 2 ms, so it does not depend on how busy the machine is.
"""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import write_phantoms
from repsnet.errors import RepsNetError
from repsnet.progress import redirected
from repsnet.storage.artefact import find_artefact, kind_of
from repsnet.storage.holds import holding

FORK = multiprocessing.get_context("fork")
OPERATIONS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.chmod")
SETTINGS = ["train.epochs=2", "train.checkpoint_seconds=0", "decoding.max_tokens=4"]
ROOT = Path(sys.argv[1])
WORK = ROOT / "work"
DATA, RUN = WORK / "data", WORK / "run"


def ingest():
    try:
        repsnet.ingest(ROOT / "0", DATA)
    except RepsNetError as error:
        if "already holds a finished dataset" not in str(error):
            raise


def train(*overrides, **flags):
    repsnet.train("debug", DATA, RUN, [*SETTINGS, *overrides], local=True, **flags)


def remove():
    repsnet.index(RUN, remove_studies=["phantom-0-00000", "phantom-1-00000"])


# Each starts from what the one before has left. The number is its share of 200 kills.
JOBS = {
    "ingest": (ingest, 30),
    "train": (train, 35),
    "append": (lambda: repsnet.ingest(ROOT / "1", DATA, append=True), 40),
    "index": (lambda: repsnet.index(RUN, DATA, shards=2), 35),
    "remove": (remove, 40),
    "train again": (lambda: train("seed=1", overwrite=True), 20),
}


def read_dataset():
    if not kind_of(DATA):
        return None
    with holding(DATA) as held:
        data = Dataset(held)
        pixels = [data.image(one.sha256) for case in data.cases() for one in case.study.images]
        return data.fingerprint, len(pixels)


def read_model():
    """All but its fingerprint, which depends on the seconds that each epoch took."""
    if not kind_of(RUN / "model"):
        return None
    predictor = repsnet.load(RUN)
    weights = [one.sum().item() for one in predictor._model.state_dict().values()]
    return weights, predictor.card.task, predictor.index.entries, predictor.index.keys.tobytes()


def read():
    return read_dataset(), read_model()


def stored():
    """What a finished job leaves: the files' checksums, and nothing besides its artefacts."""
    model = find_artefact(RUN / "model") if kind_of(RUN / "model") else None
    sums = model and [model.entry(name) for name in model.names() if name != "card.json"]
    folders = Counter(path.parent.name for path in WORK.rglob("generation-*"))
    return sums, folders, list(WORK.glob("data/.holds/*.json")), (RUN / "checkpoints").exists()


def check(states):
    for found, allowed in zip(read(), zip(*states, strict=True), strict=True):
        assert found in allowed, "a reader found neither the old state nor the new"


def keep_reading(states, stop, pause):
    while not stop.wait(pause):
        check(states)


def counted(job, operations, fatal=None, delay=0.0):
    def hook(event, arguments):
        if event in OPERATIONS and threading.current_thread() is threading.main_thread():
            operations.value += 1
            if operations.value == fatal:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
                time.sleep(0)

    sys.addaudithook(hook)
    job()
    if fatal:
        os.kill(os.getpid(), signal.SIGKILL)


def forked(function, *arguments):
    process = FORK.Process(target=function, args=arguments)
    process.start()
    return process


def ended(process):
    process.join(300)
    process.kill()
    return process.exitcode


def restore(name):
    shutil.rmtree(WORK)
    shutil.copytree(ROOT / name, WORK)


def campaign(name, job, kills, generator):
    shutil.copytree(WORK, ROOT / name)
    before = read()
    job()  # here, so that its imports are done once
    restore(name)
    operations = FORK.RawValue("i")
    assert ended(forked(counted, job, operations)) == 0
    after, left, total, late = read(), stored(), operations.value, 0
    assert after != before
    for _ in range(kills):
        restore(name)
        moment, stop = (generator.randint(1, total), generator.uniform(0, 0.002)), FORK.Event()
        where = f"{name}, killed at operation {moment[0]} of {total}"
        reader = forked(keep_reading, (before, after), stop, generator.uniform(0.1, 0.8))
        try:
            assert ended(forked(counted, job, FORK.RawValue("i"), *moment)) == -signal.SIGKILL, (
                where
            )
            found = read()
            assert found in (before, after), where
            late += found == after
            job()
        finally:
            stop.set()
        assert ended(reader) == 0, where
        assert (read(), stored()) == (after, left), where
    return {"kills": kills, "after publication": late}


if __name__ == "__main__":
    WORK.mkdir()
    for seed in range(2):
        write_phantoms(ROOT / f"{seed}", 10, size=32, seed=seed)
    generator, share = random.Random(0), int(sys.argv[2]) / 200
    with redirected(lambda update: None):
        done = {
            name: campaign(name, job, round(kills * share), generator)
            for name, (job, kills) in JOBS.items()
        }
    print(json.dumps(done))
