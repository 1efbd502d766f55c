import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pydicom import dcmread

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.data.modalities import known_modalities
from repsnet.data.phantom_series import write_clip, write_volume
from repsnet.data.source_loader import image_files
from repsnet.data.splits import linked_groups
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.model_input import model_input
from repsnet.imaging.opening import open_study
from repsnet.settings.schema import ImagesConfig
from repsnet.storage import files

AIR = np.full((8, 8), -1000)


@pytest.fixture(autouse=True)
def own_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def noise(seed, slices=5):
    return list(np.random.default_rng(seed).integers(-1024, 3000, (slices, 8, 8)))


def zipped(folder, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, f"export/{file.relative_to(folder)}")
    return path


def only_study(dataset):
    [case] = dataset.cases()
    return case.study


def values(dataset, study):
    [series] = dataset.study_images(study).series
    return np.array([frame.hounsfield for frame in series.read(range(len(series.positions)))])


def squares(study, **settings):
    read = model_input(study, ImagesConfig(size=32, **settings))
    return [(one.place, one.position, one.image.tobytes()) for one in read]


@pytest.mark.parametrize("way", ["folder", "zip", "cell", "rows", "embedded", "tags", "tags, zip"])
def test_a_ct_keeps_every_slice_in_order_with_its_values(source, table, ingested, tmp_path, way):
    slices = [AIR, *noise(0, 17), AIR]
    write_volume(folder := source / "ct", slices)
    for path in sorted(folder.iterdir()):
        path.rename(folder / f"IM{7 * int(path.stem) % 19}")
    names = [f"ct/{path.name}" for path in sorted(folder.iterdir())]
    uid, options = dcmread(source / names[0]).StudyInstanceUID, {}
    zipped(folder, source / "ct.zip")
    match way:
        case "folder" | "zip":
            given = table("image,answer", ["ct.zip" if way == "zip" else "ct/", "a"])
        case "cell":
            given = table("image,answer", ["|".join(names), "a"])
        case "rows":
            given = table("study_id,image,answer", *(["s", name, "a"] for name in names))
        case "embedded":
            row = {"image": (source / "ct.zip").read_bytes(), "answer": "a"}
            pq.write_table(pa.Table.from_pylist([row]), given := tmp_path / "t.parquet")
        case _:  # the whole folder has the series twice, since the zip lies in it
            options = {"reports": str(table("study_uid,answer", [uid, "a"]))}
            given = source / "ct.zip" if "zip" in way else source
    dataset = ingested(given, **options)
    study = only_study(dataset)
    assert (dataset.summary.series, dataset.summary.examples, study.images) == (1, 1, ())
    assert np.array_equal(values(dataset, study), slices)
    [series] = study.series
    assert [one.offset for one in series.positions] == [2.5 * n for n in range(19)]
    assert {one.spacing for one in series.slices} == {(45, 45)}
    assert known_modalities(dataset.cases()) == ["CT"]


@pytest.mark.parametrize("pooling", ["even", "key-slices"])
def test_a_model_gets_from_the_dataset_what_it_gets_from_the_files(
    source, table, ingested, pooling
):
    write_volume(source / "ct", noise(0, 20))
    write_clip(source / "clip.mp4", [np.full((32, 32), 10 * n) for n in range(20)], 32)
    given = [source / name for name in ("1.png", "ct", "clip.mp4")]
    dataset = ingested(table("image,answer", ["1.png|ct|clip.mp4", "a"]))
    stored = dataset.study_images(only_study(dataset))
    assert [series.axis for series in stored.series] == ["space", "time"]
    assert squares(stored, pooling=pooling) == squares(open_study(given), pooling=pooling)


def test_slices_that_differ_only_outside_their_own_window_are_both_kept(source, table, ingested):
    bones = [np.where(np.eye(8), dense, -600) for dense in (2000, 2500, 3000)]
    write_volume(source / "ct", bones)
    dataset = ingested(table("image,answer", ["ct", "a"]))
    study = only_study(dataset)
    assert len({dataset.image(one.sha256).tobytes() for one in study.all_images}) == 1
    assert np.array_equal(values(dataset, study), bones)


def test_max_images_thins_a_series_and_keeps_where_its_slices_lay(source, table, ingested):
    write_volume(source / "ct", slices := noise(0, 20))
    dataset = ingested(table("image,answer", ["ct", "a"]), max_images=4)
    [series] = (study := only_study(dataset)).series
    assert ([one.index for one in series.positions], series.length) == ([2, 7, 12, 17], 20)
    assert np.array_equal(values(dataset, study), slices[2::5])
    assert dataset.summary.images == len(squares(dataset.study_images(study), pooling="even")) == 4


def test_blank_slices_and_a_title_frame_join_no_patients(source, table, ingested):
    [title] = noise(9, 1)
    volumes = {
        "a": [AIR, AIR, title, *noise(0)],
        "b": [AIR, AIR, title, *noise(1)],
        "blank": [AIR] * 3,
        "blank-too": [AIR] * 3,
        "part-of-a": noise(0)[1:],
    }
    for name, slices in volumes.items():
        write_volume(source / name, slices)
    write_volume(source / "air", [AIR])
    write_volume(source / "slice-of-b", noise(1)[:1])
    names = [*volumes, "air", "slice-of-b"]
    rows = ([name, name, "test" if "-" in name else "train", "a"] for name in names)
    dataset = ingested(table("image,patient_id,split,answer", *rows))
    groups = linked_groups([case.study for case in dataset.cases()])
    expected = ["a", "b", "blank", "blank-too", "a", "air", "b"]
    assert groups == [f"patient:{name}" for name in expected]
    assert sum(one.images for one in dataset.summary.overlaps if one.split == "test") == 2


def test_a_blank_still_beside_others_joins_no_patients(source, table, ingested):
    for seed in range(2):
        Image.fromarray(noise(seed, 1)[0].astype(np.uint8)).save(source / f"own{seed}.png")
    rows = ["0.png|own0.png", "train", "a"], ["0.png|own1.png", "test", "a"]
    assert not ingested(table("image,split,answer", *rows)).summary.overlaps


@pytest.mark.parametrize("name", ["ct/0001.dcm", "clip.mp4"])
def test_an_outage_while_a_file_is_streamed_is_not_a_bad_row(
    source, table, ingested, monkeypatch, name
):
    class Failing(io.FileIO):
        def read(self, size=-1):
            if self.tell() > 200:
                raise StorageUnavailableError("no answer")
            return super().read(min(size, 512))

    write_volume(source / "ct", noise(0, 1))
    write_clip(source / "clip.mp4", [np.full((32, 32), n) for n in range(9)], 32)
    monkeypatch.setattr("repsnet.data.image_ingestor._STREAMED_BYTES", 200)
    monkeypatch.setattr("repsnet.imaging.sources.open_input", Failing)
    with pytest.raises(StorageUnavailableError):
        ingested(table("image,answer", [name, "a"]), skip_bad=True)


def test_a_damaged_slice_or_clip_is_a_fault_and_leaves_nothing_behind(source, table, ingested):
    write_volume(source / "ct", noise(0))
    write_clip(source / "clip.mp4", [np.full((32, 32), n) for n in range(9)], 32)
    for path in (source / "ct" / "0003.dcm", source / "clip.mp4"):
        path.write_bytes(path.read_bytes()[:-60])
    (source / "empty").mkdir()
    (source / "bad.zip").write_bytes(b"PK\x03\x04")
    cells = "ct", "clip.mp4", "empty", "bad.zip", ".", "..", "1.png"
    path = table("image,answer", *([cell, "a"] for cell in cells))
    with pytest.raises(RepsNetError, match=r'(?s)6 rows.*"ct/0003.dcm".*"clip.mp4".*holds no'):
        ingested(path)
    dataset = ingested(path, skip_bad=True)
    [shard] = dataset.artefact.names("images/")
    assert pq.read_metadata(dataset.artefact.file_uri(shard)).num_rows == 1


def test_a_path_that_lacks_its_file_name_is_no_series_of_everyone(source, table, ingested):
    (source / "scans").mkdir()
    for name in ("1.png", "2.png"):
        (source / name).rename(source / "scans" / name)
    path = table("image,answer", ["scans/", "a"], ["scans/1.png", "b"], ["scans/2.png", "c"])
    with pytest.raises(RepsNetError, match="row 2: its folder holds the images of several"):
        ingested(path)


def test_a_path_that_lacks_its_last_folder_is_no_series_of_everyone(source, table, ingested):
    for name in "12":
        (source / "scans" / name).mkdir(parents=True)
        (source / f"{name}.png").rename(source / "scans" / name / "slice.png")
    path = table("image,answer", ["scans/", "a"], ["scans/1", "b"], ["scans/2", "c"])
    with pytest.raises(RepsNetError, match=r"(?s)1 row.*row 2: its folder holds the images of"):
        ingested(path)


def retag(folder, **tags):
    for path in folder.iterdir():
        (file := dcmread(path)).update(tags)
        file.save_as(path)


def test_a_patients_folder_of_two_studies_is_not_one_study(source, table, ingested):
    for seed, name in enumerate(("january", "march")):
        write_volume(source / "p" / name, noise(seed))
        retag(source / "p" / name, PatientID="p")
    with pytest.raises(RepsNetError, match="row 2: its folder or zip holds several DICOM studies"):
        ingested(table("image,answer", ["p", "a"]))
    assert ingested(table("image,answer", ["p/january|p/march", "a"])).summary.series == 2
    for name in ("january", "march"):
        retag(source / "p" / name, AccessionNumber="one order")
    assert ingested(table("image,answer", ["p", "a"])).summary.series == 2


def test_a_row_of_another_patient_lends_a_study_no_slices(source, table, ingested, shades):
    rows = (["s", "p" if shade < 17 else "q", f"{shade}.png", "a"] for shade in range(18))
    dataset = ingested(table("study_id,patient_id,image,answer", *rows), skip_bad=True)
    assert shades(dataset) == [list(range(17))]


def test_zips_whose_files_all_have_one_uid_lose_no_series(source, table, ingested, tmp_path):
    for seed in range(2):
        write_volume(folder := tmp_path / f"ct{seed}", noise(seed))
        retag(folder, PatientID="p", StudyInstanceUID="1.2", SOPInstanceUID="1.2.3")
        zipped(folder, source / f"{seed}.zip")
    dataset = ingested(source, reports=str(table("study_uid,answer", ["1.2", "a"])))
    assert dataset.summary.series == 2


def test_a_folder_is_found_by_its_path_on_another_machine(source, table, ingested):
    write_volume(source / "ct", noise(0))
    assert ingested(table("image,answer", [r"D:\Export\ct", "a"])).summary.series == 1


def test_a_zips_name_is_not_stored_when_a_file_in_it_is_damaged(source, table, ingested):
    rows = []
    for name in ("Roe", "Doe"):
        write_volume(source / "ct", [np.zeros((256, 256))])
        with zipfile.ZipFile(source / f"{name}.zip", "w") as archive:
            file = dcmread(source / "ct" / "0001.dcm")
            file.StudyInstanceUID = f"1.2.{len(rows)}"
            file.save_as(saved := io.BytesIO())
            archive.writestr("IM1", saved.getvalue())
        shutil.rmtree(source / "ct")
        rows.append([file.StudyInstanceUID, "a"])
    damaged = bytearray((source / "Roe.zip").read_bytes())
    damaged[100_000] ^= 1
    (source / "Roe.zip").write_bytes(damaged)
    summary = ingested(source, reports=str(table("study_uid,answer", *rows)), skip_bad=True).summary
    assert (summary.studies, summary.sources[0].bad) == (1, 1)
    assert any("the zip is damaged" in row.detail for row in summary.left_out)
    assert "Roe" not in summary.model_dump_json()


def test_a_series_is_appended_once_and_changed_only_by_replace(source, table, tmp_path):
    write_volume(source / "ct", noise(0, 17))
    path, target = table("study_id,image,answer", ["s", "ct", "a"]), tmp_path / "out"
    first = ingest(path, target)
    assert ingest(path, target, IngestOptions(append=True)).fingerprint == first.fingerprint
    write_volume(source / "ct", noise(0, 18))
    with pytest.raises(RepsNetError, match="other images"):
        ingest(path, target, IngestOptions(append=True))
    assert ingest(path, target, IngestOptions(append=True, replace=True)).images == 18


def test_a_folder_of_many_pictures_is_a_series_in_the_order_of_their_numbers(
    source, table, ingested, shades
):
    (source / "stack").mkdir()
    for shade in range(20):
        Image.new("L", (4, 4), shade).save(source / "stack" / f"{shade}.png")
    path = table("image,answer", ["stack", "a"])
    dataset = ingested(path)
    assert (shades(dataset), dataset.summary.series) == ([list(range(20))], 1)
    named = image_files(str(path), IngestOptions())
    assert set(map(Path, named)) == set((source / "stack").iterdir())


@pytest.mark.slow
def test_folders_and_zips_on_s3_give_the_same_dataset(source, table, ingested, bucket):
    write_volume(source / "ct", noise(0))
    write_volume(source / "other", noise(1))
    zipped(source / "other", source / "other.zip")
    write_clip(source / "clip.mp4", [np.full((32, 32), n) for n in range(9)], 32)
    path = table("image,answer", ["ct", "a"], ["other.zip", "b"], ["clip.mp4", "c"])
    for name in files.list_files(source):
        if not name.endswith(".png"):
            files.copy(source / name, f"{bucket}/source/{name}")
    there = ingest(f"{bucket}/source/{path.name}", f"{bucket}/dataset")
    assert (there.fingerprint, there.series) == (ingested(path).fingerprint, 3)
    dataset = Dataset(there.uri)
    assert np.array_equal(values(dataset, next(dataset.cases()).study), noise(0))
