import hashlib
import json
import shutil

import pytest

from repsnet.errors import RepsNetError
from repsnet.storage import files
from repsnet.storage.artefact import kind_of, open_artefact, stage_artefact, write_artefact

LEFTOVER = "generation-0123456789ab/half.bin"


def write(uri, content=b"one", kind="model", version=1, **options):
    with write_artefact(uri, kind, version, **options) as folder:
        (folder / "parts").mkdir()
        (folder / "parts" / "a.bin").write_bytes(content)


def content(uri):
    return open_artefact(uri, "model", 1).read("parts/a.bin")


def edit_manifest(uri, **changes):
    location = files.join(uri, "manifest.json")
    manifest = json.loads(files.read_bytes(location))
    files.write_bytes(location, json.dumps(manifest | changes).encode())


def test_an_artefact_reads_back_what_was_written(store):
    assert kind_of(store) is None
    write(store, sources={"dataset": "abc"})
    artefact = open_artefact(store, "model", 1)
    assert kind_of(store) == "model"
    assert artefact.sources == {"dataset": "abc"}
    assert artefact.names("parts/") == ["parts/a.bin"]
    assert (artefact.local_folder() / "parts" / "a.bin").read_bytes() == b"one"


def test_the_fingerprint_follows_content_not_location(tmp_path):
    write(tmp_path / "a")
    write(tmp_path / "b", b"two")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    a, b, copy = (open_artefact(tmp_path / n, "model", 1).fingerprint for n in ("a", "b", "copy"))
    assert a == copy != b


def test_a_finished_artefact_is_replaced_only_on_request(store):
    write(store)
    with pytest.raises(RepsNetError, match="--overwrite"):
        write(store, b"two")
    with pytest.raises(RepsNetError, match="kind 'model', not 'dataset'"):
        write(store, b"two", kind="dataset", overwrite=True)
    assert content(store) == b"one"
    write(store, b"two", overwrite=True)
    assert content(store) == b"two"
    assert len(files.list_files(store)) == 2


def test_a_failed_overwrite_leaves_the_old_artefact_whole(store):
    write(store)
    before = files.list_files(store)
    with pytest.raises(KeyboardInterrupt), write_artefact(store, "model", 1, overwrite=True) as new:
        (new / "b.bin").write_bytes(b"half")
        raise KeyboardInterrupt
    assert files.list_files(store) == before
    assert content(store) == b"one"


def test_a_failed_first_write_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_artefact(tmp_path / "new", "model", 1):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_overwriting_spares_nested_artefacts_and_the_users_files(store):
    write(store)
    write(files.join(store, "index"), b"nested")
    files.write_bytes(files.join(store, "generation-notes", "mine.txt"), b"mine")
    write(store, b"two", overwrite=True)
    assert content(files.join(store, "index")) == b"nested"
    assert files.exists(files.join(store, "generation-notes", "mine.txt"))


def test_a_killed_writers_files_are_unfinished_and_later_cleared(store):
    files.write_bytes(files.join(store, LEFTOVER), b"half")
    with pytest.raises(RepsNetError, match="unfinished"):
        content(store)
    write(store)
    assert LEFTOVER not in files.list_files(store)


def test_a_writer_never_replaces_a_manifest_that_changed_under_it(store):
    write(store)
    with (
        pytest.raises(RepsNetError, match="another job wrote"),
        write_artefact(store, "model", 1, overwrite=True),
    ):
        edit_manifest(store, sources={"by": "a rival"})
    assert content(store) == b"one"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "dataset"}, "kind 'dataset', not 'model'"),
        ({"version": 2}, "Upgrade repsnet"),
        ({"repsnet": 2, "files": "laid out anew"}, "Upgrade repsnet"),
        ({"generation": "../elsewhere"}, "damaged"),
        ({"files": {"../a": {"sha256": "", "size": 0}}}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_explained(tmp_path, changes, message):
    write(tmp_path)
    edit_manifest(tmp_path, **changes)
    with pytest.raises(RepsNetError, match=message):
        content(tmp_path)


def test_a_changed_file_is_noticed(store):
    write(store, store.encode())
    artefact = open_artefact(store, "model", 1)
    files.write_bytes(artefact.file_uri("parts/a.bin"), b"changed")
    with pytest.raises(RepsNetError, match=r"a\.bin does not match"):
        artefact.read("parts/a.bin")
    with pytest.raises(RepsNetError, match=r"a\.bin does not match"):
        artefact.local_folder()


def test_other_writers_files_and_old_ones_join_a_new_generation(store):
    write(store)
    old = open_artefact(store, "model", 1)
    with stage_artefact(store, "model", 1, overwrite=True) as staging:
        files.write_bytes(files.join(staging.uri, "theirs.bin"), b"theirs")
        staging.adopt("theirs.bin", hashlib.sha256(b"theirs").hexdigest(), 6)
        staging.carry(old, "parts/a.bin")
        (staging.folder / "ours.bin").write_bytes(b"ours")
    new = open_artefact(store, "model", 1)
    assert [new.read(name) for name in new.names()] == [b"ours", b"one", b"theirs"]
    assert len(files.list_files(store)) == 4


def test_a_file_that_a_worker_wrote_to_its_own_disk_is_missed(store):
    with (
        pytest.raises(RepsNetError, match="every node sees the same storage"),
        stage_artefact(store, "model", 1) as staging,
    ):
        staging.adopt("elsewhere.bin", "0" * 64, 6)
    assert files.list_files(store) == []
