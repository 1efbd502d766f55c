import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.storage import files
from repsnet.storage.artefact import open_artefact, write_artefact

pytestmark = pytest.mark.slow

KILLED_WRITER = """
import os, sys
from repsnet.storage import artefact, files

owner = files if sys.argv[2] == "write_if" else artefact
real = getattr(owner, sys.argv[2])

def dying(first, *others, **options):
    if str(first).endswith(("b.bin", "manifest.json")) or sys.argv[2] == "clear_unheld":
        os.kill(os.getpid(), 9)
    return real(first, *others, **options)

setattr(owner, sys.argv[2], dying)
with artefact.write_artefact(sys.argv[1], "model", 1, overwrite=True) as folder:
    for name in ("a.bin", "b.bin"):
        (folder / name).write_bytes(b"killed")
"""
FILLING_WRITER = """
import sys
import numpy as np
from safetensors.numpy import save_file
from repsnet.errors import RepsNetError
from repsnet.storage.artefact import open_artefact, write_artefact

def write(fill):
    with write_artefact(sys.argv[1], "model", 1, overwrite=True) as folder:
        fill(folder / "a.bin")

write(lambda path: path.write_bytes(b"finished"))
large = np.zeros(1 << 20)
for fill in (lambda path: path.write_bytes(large.data), lambda path: save_file({"a": large}, path)):
    try:
        write(fill)
    except RepsNetError as error:
        print(error)
print(open_artefact(sys.argv[1], "model", 1).read("a.bin").decode())
"""


def write(uri, content):
    with write_artefact(uri, "model", 1, overwrite=True) as folder:
        for name in ("a.bin", "b.bin"):
            (folder / name).write_bytes(content)


def contents(uri):
    stored = open_artefact(uri, "model", 1)
    return {stored.read(name) for name in ("a.bin", "b.bin")}


def with_small_disk(unshare, folder, size):
    """The start of a command that sees a disk of this size at `folder`."""
    script = f'mount -t tmpfs -o size={size} small "$0" && exec "$@"'
    return [*unshare, "--mount", "sh", "-c", script, str(folder)]


@pytest.fixture
def server(new_minio, monkeypatch):
    made = new_minio()
    (made.data / "bucket").mkdir()
    monkeypatch.setenv("AWS_ENDPOINT_URL", made.start().endpoint)
    return made


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ("killed", 1),
        pytest.param("killed", 75, marks=pytest.mark.long),
        pytest.param("frozen", 75, marks=pytest.mark.long),
    ],
)
def test_a_writer_and_a_reader_ride_out_an_outage(server, fault, seconds):
    data = os.urandom(9 << 20)
    files.write_bytes("s3://bucket/input", data)
    with files.open_input("s3://bucket/input") as source, ThreadPoolExecutor(1) as pool:
        with write_artefact("s3://bucket/model", "model", 1) as folder:
            if fault == "killed":
                server.kill()
                repair = threading.Timer(seconds, server.start)
            else:
                server.process.send_signal(signal.SIGSTOP)
                repair = threading.Timer(seconds, server.process.send_signal, [signal.SIGCONT])
            repair.start()
            reading = pool.submit(source.read)
            for name in ("a.bin", "b.bin"):
                (folder / name).write_bytes(data)
        assert reading.result() == data
    repair.join()
    assert contents("s3://bucket/model") == {data}
    assert len(files.list_files("s3://bucket/model")) == 3


def test_a_store_that_stays_down_is_not_taken_for_damage(server, phantom_dataset, monkeypatch):
    for name in files.list_files(phantom_dataset):
        files.copy(files.join(phantom_dataset, name), f"s3://bucket/data/{name}")
    real_open = files.open_input

    def opened_just_before_the_outage(uri):
        file = real_open(uri)
        server.kill()
        return file

    dataset = Dataset("s3://bucket/data")
    monkeypatch.setattr("repsnet.data.dataset.open_input", opened_just_before_the_outage)
    monkeypatch.setenv("REPSNET_S3_WAIT", "0")
    with pytest.raises(StorageUnavailableError, match="when the store is back"):
        list(dataset.cases())


@pytest.mark.parametrize(
    ("step", "left"), [("file_digest", b"old"), ("write_if", b"old"), ("clear_unheld", b"killed")]
)
def test_a_kill_in_the_middle_of_a_write_loses_nothing_finished(store, step, left):
    """Between two files, just before the manifest is switched, and just after."""
    write(store, b"old")
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, store, step])
    assert killed.returncode == -signal.SIGKILL
    assert contents(store) == {left}
    assert len(files.list_files(store)) > 3
    write(store, b"again")
    assert contents(store) == {b"again"}
    assert len(files.list_files(store)) == 3


@pytest.mark.parametrize("remote", [False, True])
def test_a_full_disk_is_named_and_spares_what_was_finished(unshare, bucket, tmp_path, remote):
    uri = f"{bucket}/model" if remote else str(tmp_path / "model")
    command = [*with_small_disk(unshare, tmp_path, "1m"), sys.executable, "-c", FILLING_WRITER, uri]
    said = subprocess.check_output(command, text=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    where = f"the temporary folder {tmp_path} (TMPDIR)" if remote else uri
    full = f"{where}: no space is left on the disk"
    assert [line.split(". ")[0] for line in said.splitlines()] == [full, full, "finished"]


def test_a_full_store_is_named_and_spares_what_was_finished(unshare, new_minio, monkeypatch):
    import boto3

    server = new_minio()
    monkeypatch.setenv("REPSNET_S3_WAIT", "10")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    server.start(with_small_disk(unshare, server.data, "24m"))
    boto3.client("s3", endpoint_url=server.endpoint).create_bucket(Bucket="bucket")
    write("s3://bucket/model", b"finished")
    with pytest.raises(RepsNetError, match=f"no space is left on {server.endpoint}"):
        write("s3://bucket/model", bytes(30 << 20))
    assert contents("s3://bucket/model") == {b"finished"}
