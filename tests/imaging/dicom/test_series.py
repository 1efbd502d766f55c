"""Which DICOM frames make a series, in what order, and with what values."""

import io
import random
import zipfile

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, uid

from repsnet.imaging import limits
from repsnet.imaging.opening import open_study
from repsnet.imaging.preview import preview_image
from repsnet.imaging.windows import WINDOWS, windowed

AXIAL, CORONAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1]
CT = {"Modality": "CT", "SOPClassUID": uid.CTImageStorage, "RescaleSlope": 1}


def flat(*shades):
    return np.stack([np.full((2, 2), shade, np.uint8) for shade in shades])


def frames(series):
    return list(series.read(range(len(series.positions))))


def shades(some):
    return [frame.image.getpixel((0, 0)) for frame in some]


def offsets(series):
    return [position.offset for position in series.positions]


def study_of(files):
    """In an order of no meaning."""
    named = [(data, "IM") for data in files]
    return open_study(random.Random(0).sample(named, len(named)))


def item(**tags):
    (dataset := Dataset()).update(tags)
    return [dataset]


@pytest.fixture
def slice_at(dicom):
    def make(shade, corner, axes=AXIAL, **tags):
        place = {"ImagePositionPatient": corner, "ImageOrientationPatient": axes}
        return dicom(flat(shade), **{"SOPInstanceUID": f"1.{shade}"} | place | tags)

    return make


def test_tilted_and_unevenly_spaced_slices_are_measured_along_their_normal(slice_at):
    tilted = [1, 0, 0, 0, 0.8, -0.6]
    files = [slice_at(z, [0, 0, z - 20], tilted, InstanceNumber=-z) for z in (0, 5, 10, 30, 50)]
    [series] = study_of(files).series
    assert (series.axis, series.length) == ("space", 5)
    assert shades(frames(series)) == [0, 5, 10, 30, 50]
    assert offsets(series) == [0, 4, 8, 24, 40]


def test_series_and_planes_are_kept_apart_and_localisers_stay_stills(slice_at):
    second = {"SeriesInstanceUID": "1.2", "SeriesNumber": 2}
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    study = study_of(
        [slice_at(n, [0, 0, n], **second) for n in (20, 21, 22)]
        + [slice_at(n, [0, n, 0], CORONAL, **second) for n in (30, 31, 32)]
        + [slice_at(n, [0, 0, n], SeriesNumber=1) for n in (10, 11, 12)]
        + [slice_at(99, [0, 0, 0], CORONAL, SeriesNumber=1)]  # shows where the slices lie
        + [slice_at(n, [0, 0, n], **scout) for n in (1, 2, 3)]
    )
    assert shades(study.stills) == [1, 2, 3, 99]
    assert [shades(frames(it)) for it in study.series] == [[10, 11, 12], [20, 21, 22], [30, 31, 32]]


def test_series_without_uids_are_told_apart_by_their_numbers(slice_at):
    files = [slice_at(n, [0, 0, n], SeriesNumber=1 + n % 2) for n in range(7)]
    assert [shades(frames(it)) for it in study_of(files).series] == [[0, 2, 4, 6], [1, 3, 5]]


def test_films_stay_stills_even_with_positions(slice_at):
    views = enumerate(["LL", "PA", "RL"])
    study = study_of([slice_at(n, [0, 0, n], Modality="DX", ViewPosition=it) for n, it in views])
    assert (shades(study.stills), study.series) == ([1, 0, 2], [])


def test_a_second_copy_of_a_slice_is_left_out_but_not_another_slice_with_its_uid(slice_at):
    files = [slice_at(n, [0, 0, n], SOPInstanceUID="1.1") for n in range(4)]
    study = study_of([*files, files[2]])
    assert shades(frames(study.series[0])) == [0, 1, 2, 3]
    assert study.warnings == ["1 file was left out of the study: a second copy of a slice."]


@pytest.mark.parametrize(
    ("depths", "axis", "expected"),
    [
        ([0, 1, 2, 0, 1, 2], "space", [[0, 1, 2], [3, 4, 5]]),  # two phases
        ([2, 2, 1, 1, 0, 0], "space", [[4, 2, 0], [5, 3, 1]]),  # two echoes
        ([0, 1, 2, 2, 3], "space", [[0, 1, 2, 3, 4]]),  # two blocks that overlap
        ([7, 7, 7, 7], "time", [[0, 1, 2, 3]]),  # a cine
    ],
)
def test_no_slice_is_lost_where_a_place_is_scanned_again(slice_at, depths, axis, expected):
    study = study_of([slice_at(n, [0, 0, z], InstanceNumber=n) for n, z in enumerate(depths)])
    assert sorted(shades(frames(series)) for series in study.series) == expected
    assert {series.axis for series in study.series} == {axis}


def test_many_images_without_positions_follow_their_numbers(dicom):
    study = study_of([dicom(flat(n), InstanceNumber=n) for n in range(17)])
    assert shades(frames(study.series[0])) == list(range(17))


def test_an_enhanced_ct_is_ordered_and_rescaled_frame_by_frame(dicom):
    groups = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]),
            PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=z),
        )[0]
        for z in (6, 0, 3)
    ]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL),
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.75]),
    )
    tags = {"PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": shared}
    [series] = study_of([dicom(flat(10, 20, 30).astype("<u2"), Modality="CT", **tags)]).series
    assert [frame.hounsfield[0, 0] for frame in frames(series)] == [40, 63, 26]
    assert (offsets(series), series.hounsfield, series.spacing) == ([0, 3, 6], True, (0.5, 0.75))


@pytest.mark.parametrize(
    ("tags", "axis", "expected"),
    [
        ({"FrameTime": 40}, "time", [0, 0.04, 0.08]),
        ({"FrameTimeVector": [0, 10, 50]}, "time", [0, 0.01, 0.06]),
        ({"CineRate": 10}, "time", [0, 0.1, 0.2]),
        ({"Modality": "US"}, "time", [None] * 3),
        ({"Modality": "NM"}, "space", [None] * 3),
    ],
)
def test_a_cine_is_a_series_in_time(dicom, tags, axis, expected):
    [series] = study_of([dicom(flat(1, 2, 3), **tags)]).series
    assert (series.axis, offsets(series), shades(frames(series))) == (axis, expected, [1, 2, 3])


def test_a_long_cine_is_thinned_as_a_video_is_and_a_volume_is_not(dicom, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_FRAMES", 4)
    [cine] = study_of([dicom(flat(*range(40)), FrameTime=40)]).series
    assert shades(frames(cine)) == [it.index for it in cine.positions] == [5, 15, 25, 35]
    assert cine.length == 40
    assert len(study_of([dicom(flat(*range(40)))]).series[0].positions) == 40


def test_a_ct_keeps_its_hounsfield_values_with_padding_as_air(dicom):
    stored = np.array([[0, 24], [1064, 4095], [3000, 1024]], "<u2")
    tags = CT | {"RescaleIntercept": -1030, "WindowCenter": 40, "WindowWidth": 400}
    [frame] = study_of([dicom(stored, **tags, PixelPaddingValue=4095)]).stills
    assert frame.hounsfield.tolist() == [[-1024, -1006], [34, -1024], [1970, -6]]
    assert frame.window == (40, 400)


@pytest.mark.parametrize(
    "tags",
    [
        {"Modality": "MR"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"RescaleType": "MGML"},
        {"RescaleIntercept": ""},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "RescaleType": "US"},
    ],
)
def test_other_values_are_not_taken_for_hounsfield_units(dicom, tags):
    values, usual = flat(9).astype("<u2"), CT | {"RescaleIntercept": 0}
    assert study_of([dicom(values, **usual)]).stills[0].hounsfield is not None
    assert study_of([dicom(values, **usual | tags)]).stills[0].hounsfield is None


@pytest.mark.slow
def test_a_shuffled_head_ct_is_ordered_and_drawn_as_dcmtk_draws_it(real_data, convert, tmp_path):
    paths = sorted((real_data / "series" / "ct-head").iterdir())  # named from the base upwards
    with zipfile.ZipFile(tmp_path / "head.zip", "w") as archive:
        for number, path in enumerate(random.Random(0).sample(paths, len(paths))):
            dataset = dcmread(path)
            dataset.InstanceNumber = number
            del dataset.SliceLocation
            dataset.save_as(file := io.BytesIO())
            archive.writestr(f"IM{number}", file.getvalue())
    [series] = open_study([tmp_path / "head.zip"]).series
    for path, frame in zip(paths, frames(series), strict=True):
        plain = convert("dcmdjpls", path.read_bytes())
        for name in ("brain", "bone"):
            drawn = convert("dcmj2pnm +on +Ww {} {}".format(*WINDOWS[name]), plain)
            theirs = np.asarray(Image.open(io.BytesIO(drawn)), int)
            assert np.abs(np.asarray(windowed(frame.hounsfield, name)) - theirs).max() <= 1
    shown = preview_image(str(tmp_path / "head.zip"), 28, "bone")
    assert shown.image.tobytes() == windowed(frame.hounsfield, "bone").tobytes()
    assert shown.place == "slice 28 of 28, at 144.09 mm"
