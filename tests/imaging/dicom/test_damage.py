import logging
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_frames
from repsnet.imaging.dicom.codestream import read_codestream

NOISE = np.random.default_rng(0).integers(0, 256, (16, 16), dtype=np.uint8)
STREAMS = {
    uid.JPEGBaseline8Bit: bytes(imagecodecs.jpeg8_encode(NOISE)),
    uid.JPEGLSLossless: bytes(imagecodecs.jpegls_encode(NOISE)),
    uid.JPEG2000Lossless: bytes(imagecodecs.jpeg2k_encode(NOISE, codecformat="j2k")),
}
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.fixture(scope="module")
def files(dicom):
    tags = {"WindowCenter": 99, "WindowWidth": 200, "RescaleSlope": 1, "SeriesNumber": 1}
    packed = [dicom(NOISE, s, PixelData=encapsulate([data]), **tags) for s, data in STREAMS.items()]
    return [dicom(NOISE, **tags), dicom(NOISE, uid.ImplicitVRLittleEndian, **tags), *packed]


def test_a_file_cut_anywhere_is_refused(files):
    for data in files:
        assert decode_frames(data, "scan")
        for size in range(1, len(data) - 8, 11):
            with pytest.raises(RepsNetError, match=r"^scan: "):
                decode_frames(data[:size], "scan")


@pytest.mark.parametrize("syntax", STREAMS, ids=lambda syntax: syntax.keyword)
def test_a_frame_that_is_cut_short_or_larger_than_its_tags_is_refused(dicom, syntax):
    for stream, values, cause in (
        (STREAMS[syntax][:-40], NOISE, "pixel data is damaged or cut short"),
        (STREAMS[syntax][:-40] + bytes(600), NOISE, "pixel data is damaged or cut short"),
        (STREAMS[syntax], NOISE[:8], "holds 16 x 16 x 1 values where its size tags say 16 x 8 x 1"),
    ):
        with pytest.raises(RepsNetError, match=cause):
            decode_frames(dicom(values, syntax, PixelData=encapsulate([stream])), "scan")


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Rows": 17}, "has 256 bytes where its size tags need 272"),
        ({"NumberOfFrames": 2}, "has 256 bytes where its size tags need 512"),
        ({"Columns": 0}, "its Columns tag"),
        ({"BitsStored": 12}, "its BitsAllocated tag"),
        ({"SamplesPerPixel": None}, "its SamplesPerPixel tag"),
        ({"PhotometricInterpretation": ""}, "its PhotometricInterpretation tag"),
        ({"PhotometricInterpretation": "PALETTE COLOR"}, "its colour palette is missing"),
        ({"PixelData": b""}, "no pixel data"),
        ({"SOPClassUID": uid.MRSpectroscopyStorage}, "MR Spectroscopy. has no image"),
    ],
    ids=str,
)
def test_a_refusal_names_what_is_wrong(dicom, tags, cause):
    with pytest.raises(RepsNetError, match=cause):
        decode_frames(dicom(NOISE, **tags), "scan")


def test_arithmetic_jpeg_is_refused_by_name(dicom):
    stream = STREAMS[uid.JPEGBaseline8Bit].replace(b"\xff\xc0", b"\xff\xc9", 1)
    with pytest.raises(RepsNetError, match="arithmetic JPEG"):
        decode_frames(dicom(NOISE, uid.JPEGBaseline8Bit, PixelData=encapsulate([stream])), "scan")


def test_an_unknown_compression_is_refused_by_its_name(dicom):
    with pytest.raises(RepsNetError, match=r"JPEG 2000 Part 2.*is not supported"):
        decode_frames(dicom(NOISE, uid.JPEG2000MC, PixelData=encapsulate([b"film"])), "scan")


def test_a_tags_value_reaches_no_message_or_log(dicom, caplog, recwarn, evenly):
    data = dicom(NOISE, WindowCenter=1234567, WindowWidth=9, SeriesNumber=1234567)
    with caplog.at_level(logging.DEBUG):
        assert evenly([(data.replace(b"1234567", b"Roe^Jan"), "scan")] * 2)
    data = dicom(NOISE, PhotometricInterpretation="ROEJANE").replace(b"ROEJANE", b"Roe^Jan")
    with caplog.at_level(logging.DEBUG), pytest.raises(RepsNetError) as raised:
        decode_frames(data, "scan")
    assert "Roe" not in f"{raised.value} {raised.value.__cause__} {caplog.text} {recwarn.list}"


@seeded
@given(st.integers(0, 4), st.dictionaries(st.integers(128, 650), st.integers(0, 255), max_size=3))
def test_a_damaged_file_is_refused_or_gives_an_image(files, evenly, which, changes):
    data = bytes(changes.get(at, value) for at, value in enumerate(files[which]))
    try:
        pictures = evenly([(data, "scan"), (files[0], "sound")])
    except RepsNetError as error:
        assert str(error).startswith("scan: ")
    else:
        assert {picture.mode for picture in pictures} <= {"L", "RGB"}


@seeded
@given(st.sampled_from(list(STREAMS.values())), st.integers(0, 120), st.binary(max_size=6))
def test_the_header_that_is_checked_is_the_one_that_the_codec_uses(stream, at, inserted):
    with suppress(ValueError, RuntimeError):
        frame = read_codestream(stream[:at] + inserted + stream[at + len(inserted) :])
        if frame.rows * frame.columns <= 2**16 and frame.samples == 1:
            assert frame.decode().size <= frame.rows * frame.columns
