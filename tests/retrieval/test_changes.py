"""`repsnet index`, on a trained model."""

import csv
import io
import json
import shutil
from pathlib import Path

import boto3
import pyarrow.parquet as pq
import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import write_phantoms
from repsnet.errors import RepsNetError
from repsnet.evaluation.leakage import check_leakage
from repsnet.inference.metadata import open_model
from repsnet.inference.predictor import Predictor
from repsnet.retrieval.index import SearchFilter
from repsnet.retrieval.io import StoredIndex, load_index
from repsnet.storage import artefact, files

SECRET = "A secret about Roe"


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """Makes datasets of seven new studies: five for training, of which two are Roe's."""
    folder = tmp_path_factory.mktemp("new")
    with write_phantoms(folder, 7, size=64, seed=5).open(newline="") as file:
        images = list(dict.fromkeys(row["image"] for row in csv.DictReader(file)))

    def make(name, ids="", wording=""):
        with (folder / "reports.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["study_id", "patient_id", "image", "answer", "kind", "split"])
            for n, image in enumerate(images):
                patient, text = ("Roe", SECRET) if n < 2 else (f"p{n}", "A plain report")
                split = {5: "validation", 6: "test"}.get(n, "train")
                answer = f"{text}, number {n}{wording}."
                writer.writerow([f"{ids}s{n}", ids + patient, image, answer, "open", split])
        return repsnet.ingest(folder / "reports.csv", folder / name).uri

    return make("first"), make("renamed", ids="x"), make("corrected", ids="y", wording=" again")


@pytest.fixture
def model(debug_run, tmp_path):
    return str(shutil.copytree(f"{debug_run}/model", tmp_path / "model"))


def index_of(model):
    return load_index(f"{model}/index", open_model(model)[0].fingerprint)


def test_reports_are_added_once_and_found_by_their_own_keys(model, new, phantom_dataset):
    before = index_of(model)
    assert repsnet.index(model, new[0]).added == 5
    assert repsnet.index(model, new[1]).added == 0
    stored = artefact.find_artefact(f"{model}/index").created
    for again, duplicates in ((new[0], 5), (new[1], 5), (phantom_dataset, len(before.entries))):
        change = repsnet.index(model, again)
        assert (change.added, change.duplicates) == (0, duplicates)
    assert artefact.find_artefact(f"{model}/index").created == stored
    change = repsnet.index(model, new[0], all_splits=True)
    assert (change.added, change.entries) == (2, len(before.entries) + 7)
    extended = index_of(model)
    assert extended.entries[:-7] == before.entries
    assert repsnet.index(model, new[0], all_splits=True, overwrite=True).entries == 7
    assert extended.keys[-7:] == pytest.approx(index_of(model).keys, abs=1e-5)


def test_resharding_needs_no_dataset_and_changes_no_result(model, capsys):
    before = index_of(model)
    with pytest.raises(SystemExit, match="0"):
        main(["index", model, "--shards", "5", "--json"])
    assert json.loads(capsys.readouterr().out)["shards"] == 5
    asked = before.keys[:8], [SearchFilter("open"), SearchFilter("closed")] * 4, 5
    assert index_of(model).search_all(*asked) == before.search_all(*asked)


def every_byte(uri):
    """Of every file and, on S3, of every version of it, with Parquet unpacked."""
    if files.is_remote(uri):
        client, (bucket, _, prefix) = boto3.client("s3"), uri[5:].partition("/")
        found = [
            client.get_object(Bucket=bucket, Key=one["Key"], VersionId=one["VersionId"])[
                "Body"
            ].read()
            for one in client.list_object_versions(Bucket=bucket, Prefix=prefix)["Versions"]
        ]
    else:
        found = [files.read_bytes(files.join(uri, name)) for name in files.list_files(uri)]
    tables = [pq.read_table(io.BytesIO(data)) for data in found if data.startswith(b"PAR1")]
    return b"".join(found) + repr([table.to_pylist() for table in tables]).encode()


@pytest.mark.slow
def test_no_byte_of_a_removed_patient_is_left_in_any_generation(model, new, store, monkeypatch):
    if files.is_remote(store):
        boto3.client("s3").put_bucket_versioning(
            Bucket=store.split("/")[2], VersioningConfiguration={"Status": "Enabled"}
        )
    for name in files.list_files(model):
        files.copy(files.join(model, name), files.join(store, name))
    monkeypatch.setattr(
        artefact, "clear_unheld", lambda *_: set()
    )  # as if killed before clearing up
    repsnet.index(store, new[0])
    repsnet.index(store, shards=2)
    index = index_of(store)
    traces = [SECRET.encode(), b"patient:Roe", index.keys[-5].tobytes(), index.keys[-4].tobytes()]
    assert all(every_byte(f"{store}/index").count(trace) >= 2 for trace in traces)

    change = repsnet.index(store, remove_patients="Roe")
    assert (change.removed, change.shards) == (2, 2)
    left = every_byte(f"{store}/index")
    assert b"A plain report" in left and not any(trace in left for trace in traces)
    assert not list(files.cache_folder().rglob("entries*.parquet"))
    assert index_of(store).entries == [e for e in index.entries if e.owner != "patient:Roe"]
    assert repsnet.index(store, remove_patients="Roe").removed == 0


def test_a_removed_patient_never_comes_back_under_any_id(model, new, capsys):
    repsnet.index(model, new[0])
    repsnet.index(model, new[2])
    assert repsnet.index(model, remove_patients="Roe").removed == 4  # with the corrected reports
    capsys.readouterr()
    for dataset, overwrite in ((new[0], False), (new[1], False), (new[1], True)):
        assert repsnet.index(model, dataset, overwrite=overwrite).barred == 2
        assert "2 answers of removed patients" in capsys.readouterr().err
        assert SECRET.encode() not in every_byte(f"{model}/index")
    shutil.rmtree(f"{model}/index")
    repsnet.index(model, new[0])
    assert "record of removed patients" in capsys.readouterr().err


def test_a_model_answers_with_an_index_that_removals_emptied(model, phantom_dataset):
    studies = sorted({entry.study_id for entry in index_of(model).entries})
    assert repsnet.index(model, remove_studies=studies, shards=2).entries == 0
    data = Dataset(phantom_dataset)
    picture = data.image(next(data.cases("test")).study.images[0].sha256)
    answers = Predictor.load(model).answer(picture).answers
    assert answers and not any(answer.evidence for answer in answers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"remove_studies": "phantom-0-00000", "remove_patients": "Doe"},
            '"Doe": .* no such patient',
        ),
        ({"remove_patients": "phantom-0-00000"}, "no such patient"),
        ({"shards": 0}, "--shards 0"),
        ({"overwrite": True}, "needs a DATASET"),
        ({}, "nothing to do"),
    ],
)
def test_a_mistake_changes_nothing(model, options, message):
    before = StoredIndex(f"{model}/index").artefact.created
    with pytest.raises(RepsNetError, match=message):
        repsnet.index(model, **options)
    assert StoredIndex(f"{model}/index").artefact.created == before


def test_an_index_of_another_encoder_is_not_extended(model, new, saved):
    saved(f"{model}/index", 1)
    with pytest.raises(RepsNetError, match=r"another model .* --overwrite"):
        repsnet.index(model, new[0])
    assert repsnet.index(model, new[0], overwrite=True).entries == 5


def test_a_rebuild_stops_at_a_damaged_record_of_removals_but_mends_a_shard(model, new):
    next(Path(model).glob("index/*/shard-0000.faiss")).write_bytes(b"")
    repsnet.index(model, new[0], overwrite=True)
    assert len(index_of(model).entries) == 5
    next(Path(model).glob("index/*/record.json")).write_text("{}")
    with pytest.raises(RepsNetError, match="record of removed patients is damaged"):
        repsnet.index(model, new[0], overwrite=True)


def test_evaluation_keeps_added_reports_out_of_its_controls_and_warns_of_them(
    model, new, phantom_dataset
):
    def known(dataset):
        return check_leakage(Predictor.load(model), Dataset(dataset), "test")

    trained = [entry.example_id for entry in index_of(model).entries]
    repsnet.index(model, new[0])
    for found in map(known, (phantom_dataset, new[0])):
        assert [entry.example_id for entry in found.training] == trained
        assert not found.leaks and not found.warnings

    repsnet.index(model, new[2], all_splits=True)
    repsnet.index(model, phantom_dataset, all_splits=True, remove_studies="phantom-0-00000")
    own, other = map(known, (phantom_dataset, new[0]))
    tested = Dataset(phantom_dataset).splits["test"]
    assert f"answer {tested} of these {tested}" in own.leaks[0]
    assert [entry.example_id for entry in own.training] == trained and not own.warnings
    assert "answer 1 of these 1" in other.leaks[0]
    assert len(other.training) == len(trained) - 4 and "no longer holds" in other.warnings[0]
