"""A job keeps the generation that it opened, for as long as it needs it and no longer."""

import multiprocessing
import os
import signal
import stat
from pathlib import Path

import pytest

from repsnet.errors import RepsNetError
from repsnet.storage import files
from repsnet.storage.artefact import find_artefact, write_artefact
from repsnet.storage.holds import holding, keep_for, let_go
from repsnet.storage.manifest import generations


def write(uri, text):
    with write_artefact(uri, "note", 1, overwrite=True) as folder:
        (folder / "text").write_text(text)


def test_a_generation_stays_until_its_last_reader_leaves(store):
    write(store, "first")
    with holding(store) as held:
        with holding(store):
            write(store, "second")
            write(store, "third")
        assert find_artefact(held).read("text") == b"first"
        assert find_artefact(store).read("text") == b"third"
        assert len(generations(store)) == 2
    assert len(files.list_files(store)) == 2
    with pytest.raises(RepsNetError, match="was replaced while this job ran"):
        find_artefact(held)


def test_a_reader_that_leaves_spares_a_writers_unfinished_generation(store):
    write(store, "first")
    with write_artefact(store, "note", 1, overwrite=True) as folder:
        (folder / "text").write_text("second")
        with holding(store):
            pass
    assert find_artefact(store).read("text") == b"second"


def _killed_while_reading(uri, record):
    with holding(uri) as held:
        if record:
            keep_for(record, held)
            Path(record).write_text(find_artefact(held).fingerprint)
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("ending", ["no record", "finishes", "is deleted", "takes other data"])
def test_a_killed_job_keeps_its_generation_only_while_it_can_resume(tmp_path, ending, capsys):
    uri, record = str(tmp_path / "note"), tmp_path / "started"
    write(uri, "first")
    job = multiprocessing.get_context("fork").Process(
        target=_killed_while_reading, args=(uri, ending != "no record" and str(record))
    )
    job.start()
    job.join()
    write(uri, "second")
    if ending != "no record":
        assert len(generations(uri)) == 2 and f"until {tmp_path} has" in capsys.readouterr().err
        if ending == "finishes":
            let_go(str(record), uri)
        else:
            record.unlink() if ending == "is deleted" else record.write_text("other")
            write(uri, "third")
    assert len(files.list_files(uri)) == 2


@pytest.mark.parametrize(
    ("umask", "folder", "file"),
    [(0o022, 0o750, 0o640), (0o002, 0o770, 0o660), (0o077, 0o700, 0o600)],
)
def test_others_can_read_nothing_and_the_group_follows_the_umask(tmp_path, umask, folder, file):
    earlier = os.umask(umask)
    try:
        with write_artefact(tmp_path / "a/b", "note", 1) as made:
            (made / "inner").mkdir()
            (made / "inner/open").write_text("")
            (made / "private").touch(0o600)
        files.write_bytes(tmp_path / "c/d/cached", b"")
        files.copy(tmp_path / "c/d/cached", tmp_path / "copy")
    finally:
        assert os.umask(earlier) == umask
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, folder), (False, file)}
