import csv
import io
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from repsnet.errors import RepsNetError
from repsnet.storage import files


def test_files_are_written_listed_and_removed(store):
    for name in ("b/ü 1.txt", "a.txt"):
        files.write_bytes(files.join(store, name), name.encode())
    files.write_bytes(store + "-sibling/c.txt", b"kept")
    assert files.list_files(store) == ["a.txt", "b/ü 1.txt"]
    assert files.read_bytes(files.join(store, "b", "ü 1.txt")).decode() == "b/ü 1.txt"
    assert files.exists(files.join(store, "a.txt"))
    assert not files.exists(files.join(store, "b"))
    files.remove_tree(store)
    assert files.list_files(store) == []
    assert files.read_bytes(store + "-sibling/c.txt") == b"kept"


@pytest.mark.parametrize("read", [files.read_bytes, files.open_input, files.local_folder])
def test_a_missing_file_is_named(store, read):
    with pytest.raises(RepsNetError, match=r"absent\.png: no such"):
        read(files.join(store, "absent.png"))


def test_an_opened_file_can_be_read_from_anywhere(store):
    data = bytes(range(256)) * 1000
    files.write_bytes(store, data)
    with files.open_input(store) as file:
        file.seek(-10, io.SEEK_END)
        assert file.read(100) == data[-10:]
        file.seek(70_000)
        assert file.read(5) == data[70_000:70_005]
        assert file.read() == data[70_005:]


def test_parquet_reads_one_row_group_from_an_opened_file(store):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"n": range(100)}), buffer, row_group_size=10)
    files.write_bytes(store, buffer.getvalue())
    with files.open_input(store) as file:
        assert pq.ParquetFile(file).read_row_group(3)["n"].to_pylist() == list(range(30, 40))


def test_a_conditional_write_refuses_a_stale_etag(store):
    assert files.write_if(store, b"first", None)
    assert not files.write_if(store, b"second", None)
    _, etag = files.read_tagged(store)
    assert files.write_if(store, b"third", etag)
    assert not files.write_if(store, b"fourth", etag)
    assert files.read_bytes(store) == b"third"


@pytest.mark.parametrize("exists", [False, True])
def test_one_of_many_racing_writers_wins(store, exists):
    file, etag = files.join(store, "f"), None
    if exists:
        files.write_bytes(file, b"old")
        etag = files.read_tagged(file)[1]
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: files.write_if(file, b"%d" % n, etag), range(16)))
    assert won.count(True) == 1
    assert files.read_bytes(file) == b"%d" % won.index(True)
    assert files.list_files(store) == ["f"]


def test_a_range_stops_at_the_end_of_the_file(store):
    files.write_bytes(store, b"0123456789")
    read = [files.read_range(store, *span) for span in [(2, 3), (8, 5), (10, 5), (3, 0)]]
    assert read == [b"234", b"89", b"", b""]


def test_a_large_file_is_copied_in_every_direction(bucket, tmp_path):
    data = random.Random(0).randbytes(9 << 20)  # more than one part
    (tmp_path / "a").write_bytes(data)
    locations = [tmp_path / "a", f"{bucket}/b", f"{bucket}/c", tmp_path / "d/e", tmp_path / "f"]
    for source, target in pairwise(locations):
        files.copy(source, target)
    assert (tmp_path / "f").read_bytes() == data


def test_a_cached_copy_follows_changes(bucket):
    files.write_bytes(f"{bucket}/backbone/config.json", b"1")
    assert (files.local_folder(f"{bucket}/backbone") / "config.json").read_bytes() == b"1"
    files.write_bytes(f"{bucket}/backbone/config.json", b"2")
    assert (files.local_folder(f"{bucket}/backbone") / "config.json").read_bytes() == b"2"


def test_a_missing_bucket_is_explained(bucket):
    with pytest.raises(RepsNetError, match="no such bucket"):
        files.write_bytes(f"{bucket}-absent/a", b"")
    with pytest.raises(RepsNetError, match="no such bucket"):
        files.read_tagged(f"{bucket}-absent/a")


@pytest.mark.parametrize("uri", ["", "s3://", "s3:/bucket/key", "gs://bucket/key", "a\0b"])
def test_what_is_not_a_location_is_refused(uri):
    with pytest.raises(RepsNetError, match="s3://bucket/key"):
        files.absolute(uri)


def test_a_file_in_place_of_a_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RepsNetError, match="in place of a folder"):
        files.write_bytes(tmp_path / "file" / "below", b"")


def csv_round_trip(tmp_path, *cells):
    files.write_csv(tmp_path / "table.csv", cells, [cells])
    with (tmp_path / "table.csv").open(newline="", encoding="utf-8") as file:
        header, row = csv.reader(file)
    assert header == row
    return row


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-A1", "@SUM(A1)", "  =1", "\tA", "\r=1", "\uff1d1"]
)
def test_text_that_would_run_as_a_formula_gets_an_apostrophe(tmp_path, text):
    assert csv_round_trip(tmp_path, text) == [f"'{text}"]


def test_other_text_and_numbers_are_unchanged(tmp_path):
    cells = ['a "b", c\nd', "T2-weighted", "Müller", -1.5, -3, None]
    assert csv_round_trip(tmp_path, *cells) == [*cells[:3], "-1.5", "-3", ""]
