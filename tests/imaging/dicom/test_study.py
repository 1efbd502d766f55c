import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_frames
from repsnet.imaging.opening import open_study
from repsnet.imaging.sampling import spread, uniform_sample

JANE = {
    **{"PatientID": "7", "IssuerOfPatientID": "North", "PatientName": "Roe^Jane"},
    **{"PatientBirthDate": "19600102", "StudyInstanceUID": "1.2"},
}


def png(shade):
    Image.new("L", (2, 2), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def shades(pictures):
    return [picture.getpixel((0, 0)) for picture in pictures]


def flat(*values):
    return np.stack([np.full((2, 2), value, np.uint8) for value in values])


@pytest.fixture
def series(dicom, tmp_path):
    """A scout of shade 200, and 60 slices whose shade is their depth. Names and numbers mislead."""
    folder = tmp_path / "study"
    folder.mkdir()
    (folder / "scout").write_bytes(dicom(flat(200), SeriesInstanceUID="1.1", SeriesNumber=1))
    for number in range(60):
        depth = number * 7 % 60
        place = {
            "ImagePositionPatient": [0, 0, depth],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        }
        tags = {"SeriesInstanceUID": "1.2", "SeriesNumber": 2, "InstanceNumber": number}
        (folder / f"IM{number}").write_bytes(dicom(flat(depth), **place, **tags))
    return folder


def test_a_long_series_is_sampled_in_the_patients_order_by_every_way_in(series, dicom, evenly):
    files = sorted(series.iterdir())
    expected = [200, *range(2, 60, 4)]
    assert shades(evenly(files)) == expected
    assert shades(evenly((file.read_bytes(), file.name) for file in files)) == expected
    (series / "mask").write_bytes(dicom(flat(255), Modality="SEG"))
    (series / "README.TXT").write_text("Open the viewer.")
    assert shades(evenly([series])) == expected


def test_a_folder_of_two_studies_is_not_taken_for_one(series, dicom, evenly):
    for name in ("1.8", "1.9"):
        (series / name).write_bytes(dicom(flat(1), StudyInstanceUID=name))
    with pytest.raises(RepsNetError, match="different studies"):
        evenly([series])


@pytest.fixture(params=["paths", "uploads"])
def study_of(request, tmp_path, evenly):
    def read(*files):
        named = [(data, f"{at}.dcm") for at, data in enumerate(files)]
        if request.param == "uploads":
            return evenly(named)
        for data, name in named:
            (tmp_path / name).write_bytes(data)
        return evenly([tmp_path / name for _, name in named])

    return read


@pytest.mark.parametrize(
    ("keyword", "value", "several"),
    [
        ("PatientID", "8", "patients"),
        ("IssuerOfPatientID", "South", "patients"),
        ("PatientName", "Doe^Jo", "patients"),
        ("PatientBirthDate", "19700101", "patients"),
        ("StudyInstanceUID", "1.9", "studies"),
    ],
)
def test_two_patients_or_studies_are_refused(dicom, study_of, keyword, value, several):
    files = dicom(flat(1), **JANE), dicom(flat(2), **JANE | {keyword: value})
    with pytest.raises(RepsNetError, match=rf"0\.dcm and .*1\.dcm .* {several} .their {keyword}"):
        study_of(*files)


def test_another_patient_is_found_beside_a_png_and_where_sampling_would_pass(dicom, study_of):
    jane, other = dicom(flat(1), **JANE), dicom(flat(2), PatientID="8")
    for files in ((jane, png(3), other), (other, *[jane] * 40)):
        with pytest.raises(RepsNetError, match="different patients"):
            study_of(*files)


def test_another_patient_is_found_in_and_across_folders_and_beside_an_image(
    dicom, tmp_path, evenly
):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "IM1").write_bytes(dicom(flat(1), PatientID=name))
    a, b = tmp_path / "a", tmp_path / "b"
    for images in ([tmp_path], [a, b], [a / "IM1", Image.new("L", (2, 2)), b / "IM1"]):
        with pytest.raises(RepsNetError, match="different patients"):
            evenly(images)


def test_case_and_blank_tags_make_no_second_patient(dicom, study_of):
    others = [{"PatientName": "ROE^JANE^^"}, {"PatientName": "^^^^", "PatientID": ""}]
    files = [dicom(flat(1), **JANE | tags) for tags in ({}, *others)]
    assert len(study_of(*files, png(3))) == 4


def test_a_page_takes_no_place_in_a_study(dicom, study_of):
    slices = [dicom(flat(n), InstanceNumber=n) for n in range(16)]
    page = dicom(flat(200), SeriesInstanceUID="1.9", SeriesDescription="Dose Report")
    assert shades(study_of(page, *slices)) == list(range(16))
    assert shades(study_of(png(7), page, slices[3])) == [7, 3]
    for files in ([page], [page, page]):
        with pytest.raises(RepsNetError, match=r"0\.dcm: .* dose or protocol page"):
            study_of(*files)


def test_the_pages_of_a_folder_are_counted_once(series, dicom, evenly):
    for name in ("form1", "form2"):
        (series / name).write_bytes(dicom(flat(255), ConversionType="SD"))
    assert 255 not in shades(evenly([series]))
    assert open_study([series]).warnings == [
        "2 files were left out of the study: a document is not an image of the patient."
    ]


def test_frames_are_sampled_evenly_and_leave_room_for_a_still(dicom, evenly):
    loop = dicom(flat(*range(100)))
    assert shades(decode_frames(loop, "loop", 4)) == [12, 37, 62, 87]
    pictures = evenly([(loop, "a"), (dicom(flat(200)), "b"), (loop, "c")])
    assert len(pictures) == 16
    assert 200 in shades(pictures)


def test_the_frontal_view_comes_first(dicom, evenly):
    files = [(dicom(flat(n), ViewPosition=view), view) for n, view in enumerate(["LL", "PA"])]
    assert shades(evenly(files)) == [1, 0]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 400), min_size=1, max_size=6), st.integers(1, 20))
def test_sampling_keeps_the_order_and_leaves_out_no_series_or_stretch(lengths, most):
    taken = spread([[(at, n) for n in range(length)] for at, length in enumerate(lengths)], most)
    assert taken == sorted(set(taken))
    assert len(taken) == min(most, sum(lengths))
    assert len({at for at, _ in taken}) == min(most, len(lengths))
    gaps = np.diff([-1, *uniform_sample(range(lengths[0]), most), lengths[0]])
    assert gaps.max() <= lengths[0] / most + 1
