import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.image_ingestor import PackedShard
from repsnet.data.images import pixel_hash
from repsnet.data.ingest import ingest
from repsnet.data.readers.source import Source
from repsnet.data.schema import SPLITS
from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_image
from repsnet.storage.artefact import write_artefact
from repsnet.storage.files import write_bytes
from repsnet.storage.s3_client import request

NOISE = np.random.default_rng(0).integers(0, 256, (64, 48, 3), dtype=np.uint8)


def stored_images(dataset):
    return pq.read_table(next(Path(dataset.uri).glob("*/images")))["data"].to_pylist()


def test_a_source_and_its_dataset_may_be_on_disk_or_on_s3(store, source, shades):
    write_bytes(f"{store}/scans/a.png", (source / "7.png").read_bytes())
    write_bytes(f"{store}/tables/t.csv", b"image,answer\n../scans/a.png,yes\n")
    ingest(f"{store}/tables", f"{store}/dataset")
    assert shades(Dataset(f"{store}/dataset")) == [[7]]


def test_the_same_pixels_are_stored_once_whatever_the_file(source, table, ingested):
    Image.new("RGB", (4, 4), (1, 1, 1)).save(source / "copy.bmp")
    dataset = ingested(table("image,answer", ["1.png", "a"], ["1.png", "b"], ["copy.bmp", "c"]))
    assert len(stored_images(dataset)) == dataset.summary.images == 1
    assert dataset.summary.examples == 3


def test_copies_in_other_parts_and_images_of_bad_rows_are_not_stored(
    source, table, ingested, shades, monkeypatch
):
    monkeypatch.setattr("repsnet.data.image_ingestor._SHARD_FILES", 2)
    Image.new("RGB", (4, 4), (1, 1, 1)).save(source / "copy.bmp")
    names = "1.png", "2.png", "copy.bmp", "3.png", "4.png", "5.png", "6.png", "7.png"
    rows = ([name, "" if name[0] in "456" else "a"] for name in names)
    dataset = ingested(table("image,answer", *rows), skip_bad=True)
    assert shades(dataset) == [[1], [2], [1], [3], [7]]
    assert len(stored_images(dataset)) == 4


def test_embedded_images_are_read_a_few_at_a_time(source, tmp_path, shades, monkeypatch):
    rows = [{"image": (source / f"{n}.png").read_bytes(), "answer": "a"} for n in range(12)]
    pq.write_table(pa.Table.from_pylist(rows), source / "t.parquet")
    monkeypatch.setattr("repsnet.data.image_ingestor._WAITING_BYTES", 3 * len(rows[0]["image"]))
    waves = []

    def run(jobs):
        waves.append(results := [job() for job in jobs])
        return results

    ingest(source, tmp_path / "out", run=run)
    packed = [[one for one in wave if isinstance(one, PackedShard)] for wave in waves]
    assert max(sum(len(one.frames) for one in wave) for wave in packed) <= 4
    assert shades(Dataset(tmp_path / "out")) == [[n] for n in range(12)]


@pytest.fixture
def requests(bucket):
    """The S3 calls of this process, each with the bytes that it got."""
    seen, events = [], request(bucket, lambda client: client.meta.events)

    def note(model, parsed, **_):
        seen.append((model.name, parsed.get("ContentLength")))

    events.register("after-call.s3", note)
    yield seen
    events.unregister("after-call.s3", note)


@pytest.mark.slow
def test_an_image_on_s3_costs_one_request_for_its_own_bytes(bucket, requests, table, ingested):
    path = table("image,answer", *([f"{n}.png", "a"] for n in range(20)))
    ingest(path, bucket)
    dataset = Dataset(bucket)
    hashes = [case.study.images[0].sha256 for case in dataset.cases()]
    dataset.image(hashes[0])
    requests.clear()
    assert [dataset.image(hashes[n]).getpixel((0, 0)) for n in (17, 3, 9)] == [17, 3, 9]
    stored = stored_images(ingested(path))
    assert requests == [("GetObject", len(stored[n])) for n in (17, 3, 9)]


@pytest.mark.slow
def test_many_images_on_s3_are_listed_and_not_asked_for_singly(bucket, requests, monkeypatch):
    monkeypatch.setattr("repsnet.data.readers.source._ASKED_SINGLY", 3)
    for name in ("tables/t.csv", *(f"scans/{n}/a.png" for n in range(8))):
        write_bytes(f"{bucket}/{name}", b"x")
    source = Source(f"{bucket}/tables/t.csv")
    requests.clear()
    assert all(source.find_image(f"../scans/{n}/a.png", "t.csv") for n in range(8))
    assert [name for name, _ in requests] == ["HeadObject"] * 3 + ["ListObjectsV2"]
    assert source.find_image("../scans/8/a.png", "t.csv") is None


def test_a_dataset_of_format_1_is_refused_and_can_be_overwritten(table, tmp_path, shades):
    with write_artefact(tmp_path / "old", "dataset", 1) as folder:
        (folder / "summary.json").write_text("{}")
    with pytest.raises(RepsNetError, match=r"format 1.* --overwrite"):
        Dataset(tmp_path / "old")
    ingest(table("image,answer", ["1.png", "a"]), tmp_path / "old", overwrite=True)
    assert shades(Dataset(tmp_path / "old")) == [[1]]


@pytest.mark.parametrize(
    ("name", "options", "orientation"),
    [("a.jpg", {}, 1), ("a.jpg", {"progressive": True}, 1), ("a.jpg", {}, 6), ("a.png", {}, 1)],
)
def test_tags_are_not_stored_and_the_pixels_are_unchanged(
    source, table, ingested, name, options, orientation
):
    exif = Image.Exif()
    exif[0x013B], exif[0x0112] = "Jane Roe", orientation
    Image.fromarray(NOISE).save(source / name, exif=exif, comment="Jane Roe", **options)
    original = (source / name).read_bytes() + b"Jane Roe"
    (source / name).write_bytes(original)
    dataset = ingested(table("image,answer", [name, "yes"]))
    (stored,) = stored_images(dataset)
    sha256 = next(dataset.cases()).study.images[0].sha256
    assert b"Jane Roe" not in stored
    decoded = decode_image((source / name).read_bytes(), name)
    assert pixel_hash(dataset.image(sha256)) == sha256 == pixel_hash(decoded)
    if name == "a.jpg" and orientation == 1:
        assert len(stored) < len(original)


def test_reading_crosses_row_groups_and_files_from_many_threads(table, ingested, monkeypatch):
    monkeypatch.setattr("repsnet.data.dataset._GROUP_ROWS", 7)
    monkeypatch.setattr("repsnet.data.image_ingestor._SHARD_FILES", 8)
    rows = [[f"{n}.png", question, n] for question in "abc" for n in range(40)]
    dataset = ingested(table("image,question,answer", *rows))
    cases = list(dataset.cases()) * 3
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda case: dataset.image(case.study.images[0].sha256), cases))
    assert len(cases) == 120
    for case, image in zip(cases, images, strict=True):
        assert [example.answer for example in case.examples] == [str(image.getpixel((0, 0)))] * 3


def test_cases_hold_only_the_splits_asked_for(table, ingested):
    rows = ["1.png", "a", "train"], ["1.png", "b", "test"], ["2.png", "c", "val"]
    dataset = ingested(table("image,answer,split", *rows))
    assert [[e.answer for e in case.examples] for case in dataset.cases("test")] == [["b"]]
    assert len(list(dataset.cases("train", "validation"))) == 2


def test_any_range_of_a_split_is_that_slice_of_it(table, ingested, monkeypatch):
    monkeypatch.setattr("repsnet.data.dataset._GROUP_ROWS", 7)
    monkeypatch.setattr("repsnet.data.dataset._BATCH_STUDIES", 4)
    rows = [[f"{n}.png", q, SPLITS[(n + q) % 3]] for n in range(40) for q in range(1 + n % 2)]
    dataset = ingested(table("image,answer,split", *rows))
    for split in SPLITS:
        expected = [(image, str(answer)) for image, answer, side in rows if side == split]
        assert dataset.count(split) == len(expected)
        for start, stop in ((0, None), (0, 0), (3, 4), (5, 17), (18, 99)):
            cases = dataset.cases(split, start=start, stop=stop)
            found = [(case.study.id, e.answer) for case in cases for e in case.examples]
            assert found == expected[start:stop]
    assert dataset.count() == 40


def test_an_unknown_or_empty_split_is_refused(table, ingested):
    dataset = ingested(table("image,answer,split", ["1.png", "a", "test"]))
    assert dataset.require("test") == "test"
    with pytest.raises(RepsNetError, match="train split is empty"):
        dataset.require("train")
    with pytest.raises(RepsNetError, match='no split "dev"'):
        dataset.require("dev")
    with pytest.raises(RepsNetError, match="no image with the hash"):
        dataset.image("f" * 64)


@pytest.mark.parametrize("file", ["examples.parquet", "images/part-00000.parquet"])
def test_one_changed_byte_is_reported_as_damage(table, ingested, shades, file):
    uri = ingested(table("image,answer", ["1.png", "yes"])).uri
    path = next(Path(uri).glob(f"*/{file}"))
    data = path.read_bytes()
    word = b"yes" if b"yes" in data else b"IDAT"
    path.write_bytes(data.replace(word, b"x" + word[1:], 1))
    with pytest.raises(RepsNetError, match=f"{file} is damaged"):
        shades(Dataset(uri))


def test_an_open_dataset_can_be_sent_to_a_worker(table, ingested, shades):
    dataset = ingested(table("image,answer", ["9.png", "yes"]))
    assert shades(dataset) == shades(pickle.loads(pickle.dumps(dataset))) == [[9]]
