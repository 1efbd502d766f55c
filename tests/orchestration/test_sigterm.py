"""SIGTERM to a training's own process. A cluster's nodes are stopped in tests/cluster."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from repsnet import preemption
from repsnet.storage.files import list_files

TERMINATED = 128 + signal.SIGTERM


def sigterm():
    signal.raise_signal(signal.SIGTERM)


def test_with_nothing_to_save_sigterm_does_not_wait():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match=str(TERMINATED)), preemption.saved_on_sigterm():
        sigterm()
        pytest.fail("it waited")
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_sigterm_keeps_its_status_while_ray_is_waited_for():
    import ray

    driver = os.getpid()

    @ray.remote(num_cpus=0)
    def terminate():
        os.kill(driver, signal.SIGTERM)
        time.sleep(5)

    with pytest.raises(SystemExit, match=str(TERMINATED)), preemption.saved_on_sigterm():
        ray.get(terminate.remote())


def test_a_loop_gets_the_first_sigterm_as_notice_and_is_ended_by_the_second():
    noticed = []
    with pytest.raises(SystemExit), preemption.saved_on_sigterm(), preemption.listening():
        for _ in range(2):
            sigterm()
            noticed.append(preemption.noticed())
    assert noticed == [True] and not preemption.noticed()


def test_a_notice_that_no_loop_answered_still_ends_the_process():
    with pytest.raises(SystemExit), preemption.saved_on_sigterm(), preemption.listening():
        sigterm()


@pytest.mark.slow
@pytest.mark.parametrize(
    "where", ["--local", pytest.param("train.workers=2", marks=pytest.mark.long)]
)
def test_the_command_saves_before_it_exits_and_resumes_there(where, phantom_dataset, tmp_path):
    run = tmp_path / "run"
    command = [sys.executable, "-m", "repsnet", "train", "debug", where]
    command += [f"data={phantom_dataset}", f"output={run}", "train.epochs=1000"]
    command += ["train.patience=null", "train.checkpoint_seconds=3600"]

    def terminated_after(pattern):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            try:
                found = next(filter(None, (re.search(pattern, line) for line in job.stderr)))
                children = psutil.Process(job.pid).children(recursive=True)
                job.terminate()
                rest = job.stderr.read()
                assert job.wait() == TERMINATED, rest
            finally:
                job.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                assert child.status() == psutil.STATUS_ZOMBIE, child.cmdline()
        assert "Traceback" not in rest
        return found, rest

    _, rest = terminated_after("training, epoch 3 of")
    assert "saved a checkpoint" in rest
    assert sum(name.endswith("manifest.json") for name in list_files(run / "checkpoints")) == 1
    assert not (run / ".lease.json").exists()
    last = max([3, *map(int, re.findall(r"training, epoch (\d+) of", rest))])
    resumed, _ = terminated_after(r"resuming at epoch (\d+)")
    assert int(resumed[1]) == last + 1
