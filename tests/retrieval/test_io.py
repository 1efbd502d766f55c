"""An index on storage, and the shards of it that a server's replicas hold."""

import numpy as np
import pytest

import repsnet
from repsnet.errors import RepsNetError
from repsnet.retrieval import io
from repsnet.retrieval.index import SearchFilter
from repsnet.retrieval.io import StoredIndex, load_index, save_collection, summarise_index
from repsnet.retrieval.shard_set import ShardSet, merge_results
from repsnet.storage import files
from repsnet.storage.artefact import write_artefact

OPEN = [SearchFilter("open")]


def everything(replicas, keys, model="m"):
    return merge_results(
        [replica.search(keys[:1], OPEN, 99, model, len(replicas)) for replica in replicas], 1, 99
    )


def change(uri, shards, patients=()):
    save_collection(StoredIndex(uri).collection().without(patients, []), uri, "m", shards)


def test_a_replica_reads_only_its_own_files_and_the_replicas_add_up(store, saved, monkeypatch):
    keys, read, original = saved(store, 3), [], files.read_tagged
    whole = load_index(store, "m").search_all(keys[:1], OPEN, 99)
    assert [hit.row for hit in whole.hits[0]] == np.argsort(-keys @ keys[0]).tolist()
    assert everything([ShardSet(store, "m", number, 3) for number in range(3)], keys) == whole
    monkeypatch.setattr(files, "read_tagged", lambda uri: read.append(uri) or original(uri))
    ShardSet(store, "m", 1, 3)
    names = {uri.rpartition("/")[2] for uri in read}
    assert names == {"manifest.json", "shard-0001.faiss", "entries-0001.parquet"}


def test_an_index_of_another_encoder_is_refused(tmp_path, saved):
    keys = saved(uri := str(tmp_path), 1)
    with pytest.raises(RepsNetError, match="another model"):
        load_index(uri, "other")
    with pytest.raises(RepsNetError, match="another model"):
        ShardSet(uri, "other", 0, 1)
    replica = ShardSet(uri, "m", 0, 1)
    found = everything([replica], keys, "other")
    assert found.degraded and found.hits == [[]]
    before = everything([replica], keys)
    saved(uri, 1, size=5, model="other")
    replica.refresh()
    assert everything([replica], keys) == before


@pytest.mark.parametrize("shards", [1, 5])
def test_running_replicas_follow_a_removal_and_any_new_number_of_shards(tmp_path, saved, shards):
    keys = saved(uri := str(tmp_path), 2)
    replicas = [ShardSet(uri, "m", number, 2) for number in range(2)]
    change(uri, shards, ["p0"])
    replicas[0].refresh()
    assert everything(replicas, keys).degraded
    replicas[1].refresh()
    found = everything(replicas, keys)
    assert found == load_index(uri, "m").search_all(keys[:1], OPEN, 99)
    assert len(found.hits[0]) == 30
    assert everything(replicas[:1], keys).degraded  # a caller that knows of too few replicas


def test_a_replica_that_cannot_read_a_change_stops_quoting_the_old_index(tmp_path, saved):
    keys = saved(uri := str(tmp_path), 1)
    replica = ShardSet(uri, "m", 0, 1)
    change(uri, 1, ["p0"])
    [file] = tmp_path.glob("*/shard-0000.faiss")
    good = file.read_bytes()
    file.write_bytes(good[:-1])
    replica.refresh()
    found = everything([replica], keys)
    assert found.degraded and found.hits == [[]]
    file.write_bytes(good)
    replica.refresh()
    assert len(everything([replica], keys).hits[0]) == 30


def test_a_large_index_is_compressed_and_changes_start_from_the_whole_keys(
    tmp_path, saved, monkeypatch
):
    monkeypatch.setattr(io, "_MIN_COMPRESSED_INDEX", 1000)
    monkeypatch.setattr(io, "_MIN_COMPRESSED_SHARD", 100)
    keys = saved(uri := str(tmp_path), 2, size=1000, width=32)
    assert summarise_index(uri).compressed
    index = load_index(uri, "m")
    assert not any(shard.vector_index.is_exact for shard in index.shards)
    assert index.search(keys[17], OPEN[0], 1)[0].row == 17
    change(uri, 1, ["p0"])
    assert not summarise_index(uri).compressed
    assert np.array_equal(load_index(uri, "m").keys, keys[np.arange(1000) % 4 > 0])


@pytest.mark.parametrize("kind", ["index", "model"])
def test_the_format_that_no_release_wrote_is_refused(tmp_path, kind):
    with write_artefact(tmp_path, kind, 1):
        pass
    with pytest.raises(RepsNetError, match=f"{kind} format 1, which is no longer read"):
        repsnet.inspect(tmp_path)


def test_the_same_ids_give_other_cases_in_another_index(tmp_path, saved):
    saved(tmp_path / "a", 1, width=8)
    saved(tmp_path / "b", 1, width=9)
    a, b = ({entry.case for entry in load_index(str(tmp_path / n), "m").entries} for n in "ab")
    assert len(a) == len(b) == 40 and a.isdisjoint(b)
