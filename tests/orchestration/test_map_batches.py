import os
import signal

import pytest

from repsnet.errors import RepsNetError
from repsnet.orchestration.map_batches import map_blocks

pytestmark = pytest.mark.slow


def test_a_block_whose_worker_is_killed_runs_again_and_keeps_its_order(ray_cluster, tmp_path):
    def square(number):
        if number == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    assert list(map_blocks(lambda: square, range(8))) == [number**2 for number in range(8)]
    assert (tmp_path / "killed").exists()


@pytest.mark.long
def test_a_block_that_always_kills_its_worker_ends_the_job(ray_cluster):
    with pytest.raises(RepsNetError, match="died 4 times"):
        list(map_blocks(lambda: lambda block: os.kill(os.getpid(), signal.SIGKILL), [1]))
