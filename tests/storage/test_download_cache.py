import os
import time

import pytest

from repsnet.storage import download_cache


def fill(folder):
    (folder / "file").write_text("whole")


def test_a_copy_appears_whole_or_not_at_all(tmp_path):
    def fail(folder):
        fill(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download_cache.cached(tmp_path / "a", fail)
    assert list(tmp_path.iterdir()) == []
    download_cache.cached(tmp_path / "a", fill)
    assert (download_cache.cached(tmp_path / "a", fail) / "file").read_text() == "whole"


def test_the_least_recently_used_copy_goes_unless_it_may_be_loading(tmp_path):
    names = [str(number) for number in range(download_cache.CAPACITY + 1)]
    for name in names:
        download_cache.cached(tmp_path / name, fill)
    assert len(list(tmp_path.iterdir())) == len(names)
    for hours, name in enumerate(reversed(names), 1):
        os.utime(tmp_path / name, (time.time() - 3600 * hours,) * 2)
    download_cache.cached(tmp_path / "0", fill)  # the oldest is used again
    download_cache.cached(tmp_path / "new", fill)
    assert {path.name for path in tmp_path.iterdir()} == {"0", "new", *names[3:]}
