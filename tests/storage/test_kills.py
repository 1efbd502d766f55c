import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
def test_200_kills_lose_nothing_finished_and_every_rerun_ends_as_an_unbroken_run(tmp_path):
    # A process of its own, since one that has started OpenMP's threads cannot fork.
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("killing.py"), tmp_path, "200"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    jobs = json.loads(done.stdout)
    print(jobs)
    assert sum(job["kills"] for job in jobs.values()) == 200
    assert 0 < sum(job["after publication"] for job in jobs.values()) < 200
