"""The ways into a study: folders, zips, uploads and open images, and whose study it is."""

import io
import pickle
import zipfile
from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.identity import check_earlier
from repsnet.imaging.image_file import inspect_file
from repsnet.imaging.layout import arrange
from repsnet.imaging.opening import open_study
from repsnet.imaging.preview import preview_image
from repsnet.imaging.sources import Source, expand, source_of


def picture(shade, form="PNG", more=()):
    pages = [Image.new("L", (2, 2), one) for one in (shade, *more)]
    pages[0].save(file := io.BytesIO(), form, save_all=bool(more), append_images=pages[1:])
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def shades(study):
    """Of the stills, and then of each series."""
    groups = [study.stills, *(it.read(range(len(it.positions))) for it in study.series)]
    return [[frame.image.getpixel((0, 0)) for frame in group] for group in groups]


def without_image(kind):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.file_meta = kind, "1", FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


@pytest.fixture
def slices(dicom):
    place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    return {
        f"DICOM/IM{n}": dicom(np.full((2, 2), z, np.uint8), ImagePositionPatient=[0, 0, z], **place)
        for n, z in enumerate([2, 0, 3, 1])
    }


@pytest.fixture(params=["folder", "zip", "bytes", "stream"])
def packed(request, tmp_path):
    def pack(members):
        if request.param == "folder":
            for name, data in members.items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_bytes(data)
            return tmp_path
        data = zipped(members)
        (tmp_path / "study").write_bytes(data)
        ways = {"zip": tmp_path / "study", "bytes": (data, "a"), "stream": (io.BytesIO(data), "a")}
        return ways[request.param]

    return pack


def test_an_export_gives_its_slices_and_counts_what_else_it_holds(packed, slices):
    junk = {"DICOMDIR": without_image(uid.MediaStorageDirectoryStorage), ".DS_Store": b"\0"}
    junk |= {"__MACOSX/DICOM/._IM0": b"\0\5", "DICOM/._IM0.dcm": b"\0\5", "Thumbs.db": b""}
    others = {
        "viewer/icon.png": picture(9),
        "README": b"Hi",
        "SR": without_image(uid.RTPlanStorage),
    }
    study = open_study([packed(slices | junk | others)])
    assert shades(study) == [[], [0, 1, 2, 3]]
    assert study.warnings == [
        "1 file was left out of the study: DICOM, but no image.",
        "2 files were left out of the study: not one of its images.",
    ]


def test_an_exports_files_may_be_given_one_by_one_with_its_junk(slices):
    junk = {"DICOMDIR": without_image(uid.MediaStorageDirectoryStorage), "._IM0": b"\0\5"}
    study = open_study((io.BytesIO(data), name) for name, data in (junk | slices).items())
    assert shades(study) == [[], [0, 1, 2, 3]]


@pytest.mark.parametrize(("name", "data"), [("DICOM/IM9", b""), ("9.dcm", bytes(300))])
def test_a_ruined_slice_is_reported_and_not_passed_over(packed, slices, name, data):
    with pytest.raises(RepsNetError, match=f"{name}: "):
        open_study([packed(slices | {name: data})])


def test_over_16_pictures_are_a_series_in_the_order_of_their_numbers(packed):
    members = {f"scan/Slice {n}.png": picture(n) for n in sorted(range(17), key=str)}
    assert shades(open_study([packed(members | {"scout.png": picture(99)})])) == [
        [99],
        [*range(17)],
    ]


def test_up_to_16_pictures_stay_stills_as_they_are_given():
    given = [(picture(5), "b"), Image.new("L", (2, 2), 4), (picture(3, "TIFF", [2, 1]), "a")]
    assert shades(open_study(given)) == [[5, 4, 3, 2, 1]]
    assert shades(open_study([(picture(20, "TIFF", range(16)), "a")])) == [[], [20, *range(16)]]
    assert shades(open_study(Image.new("L", (2, 2), n) for n in range(17))) == [[], [*range(17)]]


def test_over_8_stills_beside_a_series_become_one_and_none_is_lost(slices):
    given = [(picture(n), str(n)) for n in range(9)] + [(zipped(slices), "ct")]
    assert shades(open_study(given)) == [[], [*range(9)], [0, 1, 2, 3]]
    assert shades(open_study(given[1:])) == [[*range(1, 9)], [0, 1, 2, 3]]


def test_a_lower_cap_samples_the_stills():
    layout = arrange([inspect_file(source_of((picture(n), "a"))) for n in range(6)], 2)
    assert ([ref.file for ref in layout.stills], layout.even) == ([1, 4], [(None, 0), (None, 1)])


def test_a_slice_is_fetched_only_for_its_header_and_when_it_is_read(slices):
    fetched = []

    def lazy(name):
        return Source(name, lambda: fetched.append(name) or io.BytesIO(slices[name]))

    [series] = open_study(map(lazy, slices)).series
    next(series.read([1, 2]))
    assert fetched == [*slices, "DICOM/IM3"]


def test_a_zips_members_can_be_read_in_another_process(slices, tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped(slices))
    sources = pickle.loads(pickle.dumps(expand([tmp_path / "a.zip"])))
    assert [source.read() for source in sources] == list(slices.values())


def test_a_zips_names_are_never_paths(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "out.png").write_bytes(picture(99))
    monkeypatch.chdir(tmp_path / "in")
    names = ("../out.png", str(tmp_path / "out.png"), "..\\new.png")
    assert shades(open_study([(zipped(dict.fromkeys(names, picture(1))), "a")])) == [[1, 1, 1]]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "out.png"]


def test_a_bad_zip_is_refused_with_its_cause():
    members = {"a.png": picture(1)}
    stored = zipped(members, zipfile.ZIP_STORED)
    listing = stored.index(b"PK\x01\x02")

    def patched(at, data):
        return stored[:at] + data + stored[at + len(data) :]

    for data, cause in [
        (stored[:-30], "damaged or cut short"),
        (patched(listing - 20, b"?"), "damaged or cut short"),
        (patched(listing + 8, b"\1"), "password"),
        (patched(listing + 24, (2**29).to_bytes(4, "little")), "inflates to 512 MiB"),
        (zipped(members, zipfile.ZIP_BZIP2), "another compression"),
        (zipped({}), "holds no DICOM image"),
        (zipped({"inner.zip": stored}), "unpack any zip"),
    ]:
        with pytest.raises(RepsNetError, match=rf"^a\.zip.*{cause}"):
            open_study([(data, "a.zip")])


def test_too_many_files_are_refused(packed, slices, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    with pytest.raises(RepsNetError, match="over 3 files"):
        open_study([packed(slices)])


def test_a_zips_long_directory_is_not_parsed(slices, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ZIP_DIRECTORY_BYTES", 200)
    with pytest.raises(RepsNetError, match=r"files\. Give those of one study"):
        open_study([(zipped(slices), "a")])


def test_another_patient_in_a_zip_is_refused(dicom, packed):
    given = packed({name: dicom(np.zeros((2, 2), np.uint8), PatientID=name) for name in "ab"})
    with pytest.raises(RepsNetError, match="different patients"):
        open_study([given])


@pytest.fixture
def identity(dicom):
    def read(**tags):
        data = dicom(np.zeros((2, 2), np.uint8), **tags)
        return open_study([(data, "a")], lazy_stills=True).identity

    return read


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("tags", "time"),
    [
        ({"StudyDate": "20240229", "StudyTime": "081530.25"}, "2024-02-29T08:15:30"),
        ({"StudyDate": "2024.02.29", "StudyTime": "08:15"}, "2024-02-29T08:15"),
        ({"StudyDate": "20240229", "StudyTime": "99"}, "2024-02-29"),
        ({"StudyDate": "00000000", "ContentDate": "20240301"}, "2024-03-01"),
        ({"StudyTime": "0815"}, None),
    ],
)
def test_a_studys_time_is_read_as_scanners_write_it(identity, tags, time):
    assert identity(**tags).time == (time and datetime.fromisoformat(time))


def test_midnight_is_an_unknown_time_so_that_days_other_study_may_be_earlier(identity):
    today, morning = (identity(StudyDate="20240301", StudyTime=at) for at in ("000000", "0900"))
    assert check_earlier(today, morning) is None


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "8"}, "another patient's"),
        ({"StudyInstanceUID": "1.2"}, "the study itself"),
        ({"StudyDate": "20240302"}, "made after"),
        ({"StudyDate": "20240301", "StudyTime": "1201"}, "made after"),
        ({"StudyDate": "20240301", "StudyTime": "1159", "PatientID": "7"}, None),
        ({"StudyDate": "20240301"}, None),
        ({}, None),
    ],
)
def test_an_earlier_study_is_the_patients_and_is_before(identity, tags, cause):
    today = identity(PatientID="7", StudyInstanceUID="1.2", StudyDate="20240301", StudyTime="12")
    if cause:
        with pytest.raises(RepsNetError, match=cause):
            check_earlier(today, identity(**tags))
    else:
        assert check_earlier(today, identity(**tags)) is None


def test_a_preview_counts_through_the_slices_and_windows_only_a_ct(slices, tmp_path):
    (path := tmp_path / "a.zip").write_bytes(zipped(slices))
    shown = preview_image(str(path))
    assert (shown.image.getpixel((0, 0)), shown.place) == (2, "slice 3 of 4, at 2.00 mm")
    with pytest.raises(RepsNetError, match="frames 1 to 4"):
        preview_image(str(path), 5)
    with pytest.raises(RepsNetError, match=r"--window lung: .* no CT slice"):
        preview_image(str(path), window="lung")
