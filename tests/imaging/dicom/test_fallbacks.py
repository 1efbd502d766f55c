"""Files that break the standard, or whose tags hide their picture, still show it."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_frames, decode_image

ROWS, COLUMNS = np.mgrid[:96, :128]
GREY = (2048 + 2000 * np.sin(ROWS / 9) * np.cos(COLUMNS / 7)).astype("<u2")
BYTES = (GREY >> 4).astype(np.uint8)
COLOUR = np.dstack([BYTES, ROWS * 2, COLUMNS]).astype(np.uint8)
NOISE = np.random.default_rng(0).normal(size=GREY.shape)
CT = {"Modality": "CT", "RescaleIntercept": -1024, "RescaleSlope": 1}


def window(centre, width):
    return {"WindowCenter": centre, "WindowWidth": width}


def table(entries, count=4096, order="<u2"):
    lut = Dataset()
    lut.LUTDescriptor = [count, 0, 16]
    lut.add_new("LUTData", "OW", np.asarray(entries).astype(order).tobytes())
    return [lut]


def pixels(data):
    return np.asarray(decode_image(data, "scan")).astype(int)


def assert_shows(shades, values=GREY):
    assert np.ptp(shades) > 200
    assert np.corrcoef(shades.ravel(), values.ravel())[0, 1] > 0.99


HIDING = {
    "window above the pixels": window(9000, 1000),
    "window below the pixels": window(-9000, 1000),
    "window of width one": window(2000, 1),
    "window for 16 bits": window(32768, 65536),
    "window above a CT's pixels": window(9000, 1000) | CT,
    "window for 16 bits on an MR": window(32768, 65536) | {"Modality": "MR"},
    "slope that overflows": window(2048, 4096) | {"RescaleSlope": "1e308"},
    "flat table": {"VOILUTSequence": table(np.zeros(4096))},
    "table beside the pixels": {"VOILUTSequence": table(np.arange(16) * 4000, 16)},
    "short table": {"VOILUTSequence": table(np.arange(3000) * 16)},
    "table with swapped bytes": {"VOILUTSequence": table(np.arange(4096) * 16, order=">u2")},
    "flat modality table": {"ModalityLUTSequence": table(np.full(4096, 7))},
    "short modality table": {"ModalityLUTSequence": table(range(9)), **window(1000, 500)},
    "padding over everything": {"PixelPaddingValue": 0, "PixelPaddingRangeLimit": 4095},
}


@pytest.mark.parametrize("kind", HIDING)
def test_tags_that_hide_the_image_are_not_trusted(dicom, kind):
    assert_shows(pixels(dicom(GREY, BitsStored=12, **HIDING[kind])))


def test_a_window_that_catches_only_a_marker_is_not_trusted(dicom):
    values = GREY.copy()
    values[0, :40] = np.linspace(8500, 9500, 40)
    assert np.ptp(pixels(dicom(values, **window(9000, 1000)))[1:]) > 100


def test_a_later_window_is_preferred_to_the_range(dicom):
    both = dicom(GREY, **window([9000, 1500], [100, 900]))
    assert np.array_equal(pixels(both), pixels(dicom(GREY, **window(1500, 900))))


def test_a_table_narrower_than_declared_keeps_its_curve(dicom):
    curve = np.sqrt(np.arange(4096) * 4095).round()
    shades = pixels(dicom(GREY, VOILUTSequence=table(curve), **window(2048, 4096)))
    assert np.abs(shades - curve[GREY] * 255 / 4095).max() <= 0.5


def test_a_palette_narrower_than_declared_keeps_its_colours(dicom):
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour, step in {"Red": 16, "Green": 8, "Blue": 0}.items():
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = (
            np.arange(256, dtype="<u2") * step
        ).tobytes()
    assert np.array_equal(pixels(dicom(BYTES, **tags)), np.dstack([BYTES, BYTES // 2, 0 * BYTES]))


def test_a_narrow_window_that_shows_the_image_is_kept(dicom):
    assert len(np.unique(pixels(dicom(GREY // 40, **window(32, 8))))) == 8


def test_a_slice_beyond_the_body_stays_dark(dicom):
    air = (40 + 8 * NOISE + 150 * (ROWS > 80)).astype("<u2")  # with a foam pillow
    assert pixels(dicom(air, **CT, **window(40, 80))).max() == 0
    noise = np.abs(12 * NOISE).astype("<u2")
    assert pixels(dicom(noise, Modality="MR", **window(600, 1200))).max() < 16


@pytest.mark.parametrize("outliers", [np.s_[0, 0], np.s_[:24]], ids=["hot pixel", "fill"])
def test_extreme_values_do_not_crush_an_image_without_a_window(dicom, outliers):
    values = GREY.copy()
    values[outliers] = 65535
    Image.fromarray(values).save(png := io.BytesIO(), "PNG")
    for data in (dicom(values), png.getvalue()):
        assert_shows(pixels(data)[24:], GREY[24:])


def test_nan_is_black(dicom):
    values = (GREY / 4096).astype("<f4")
    values[:8] = np.nan
    shades = pixels(dicom(values, **window(0.5, 1)))
    assert shades[:8].max() == 0
    assert_shows(shades[8:], GREY[8:])


def test_a_decimal_comma_is_a_decimal_point(dicom):
    data = dicom(GREY, RescaleSlope="0.75", **window(["1047.5", "40.25"], ["995.5", "80.25"]))
    commas = data
    for number in (b"0.75", b"1047.5", b"995.5"):
        commas = commas.replace(number, number.replace(b".", b","))
    assert commas != data
    assert np.array_equal(pixels(commas), pixels(data))


@pytest.mark.parametrize("keyword", ["WindowWidth", "RescaleIntercept", "NumberOfFrames"])
@pytest.mark.parametrize("junk", [b"n/a ", b"NaN "])
def test_a_tag_that_is_no_number_is_passed_over(dicom, keyword, junk):
    tags = window(2048, 4096) | {keyword: 7777}
    assert_shows(pixels(dicom(GREY, **tags).replace(b"7777", junk, 1)))


@pytest.mark.parametrize(
    "spare",
    [bytes(3000), bytes(GREY.nbytes), np.random.default_rng(0).bytes(4096)],
    ids=["zeros", "a frame of zeros", "junk"],
)
def test_spare_bytes_after_the_pixels_are_ignored(dicom, spare):
    padded = dicom(GREY, PixelData=GREY.tobytes() + spare)
    assert decode_frames(padded, "scan") == decode_frames(dicom(GREY), "scan")


def test_frames_that_the_count_omits_are_read(dicom):
    frames = np.stack([GREY, 4095 - GREY])
    uncounted = dicom(GREY, PixelData=frames.tobytes())
    assert decode_frames(uncounted, "scan") == decode_frames(dicom(frames), "scan")


@pytest.mark.parametrize(
    "tags",
    [{"Columns": 100}, {"Columns": 64}, {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7}],
    ids=str,
)
def test_size_tags_that_would_scramble_the_image_are_refused(dicom, tags):
    with pytest.raises(RepsNetError, match="would scramble the picture"):
        decode_frames(dicom(GREY, **tags), "scan")


def test_the_black_foot_of_a_wider_image_is_not_taken_for_padding(dicom):
    with pytest.raises(RepsNetError, match="would scramble the picture"):
        decode_frames(dicom(GREY * (ROWS < 70), Columns=100), "scan")


@pytest.mark.parametrize(
    ("syntax", "stream"),
    [
        (uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(BYTES)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(BYTES)),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(BYTES, codecformat="j2k")),
    ],
    ids=["JPEG", "JPEG-LS", "JPEG 2000"],
)
def test_a_whole_frame_is_read_however_it_ends_or_is_labelled(dicom, syntax, stream):
    def file(frame):
        return dicom(BYTES, syntax, PixelData=encapsulate([bytes(frame)]))

    plain = uid.ExplicitVRLittleEndian.encode().ljust(len(syntax), b"\0")
    mislabelled = file(stream).replace(syntax.encode(), plain)
    for data in (file(stream + bytes(4000)), file(stream[:-2]), mislabelled):
        assert np.array_equal(pixels(data), pixels(file(stream)))


@pytest.mark.parametrize(
    ("values", "name"), [(COLOUR, "YBR_RCT"), (COLOUR, "MONOCHROME2"), (BYTES, "RGB")]
)
def test_a_stale_colour_model_gives_way_to_the_pixels(dicom, values, name):
    assert np.array_equal(pixels(dicom(values, PhotometricInterpretation=name)), values)


def test_ybr_of_video_levels_or_16_bits_becomes_rgb(dicom):
    video = np.array([[[81, 90, 240], [235, 128, 128]]], np.uint8)
    deep = np.array([[[76, 85, 255], [255, 128, 128]]], "<u2") * 257
    for values, name in ((video, "YBR_PARTIAL_422"), (deep, "YBR_FULL")):
        colours = pixels(dicom(values, PhotometricInterpretation=name))
        assert np.abs(colours - [[255, 0, 0], [255, 255, 255]]).max() <= 2


def test_64_bit_integers_are_read(dicom):
    assert_shows(pixels(dicom(GREY.astype("<i8") - 3000)))
