import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_frames, decode_image
from repsnet.imaging.opening import open_study

RAMP = np.linspace(0, 255, 24 * 32).round().astype(np.uint8).reshape(24, 32)
NOISE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)
FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP"]


def saved(picture, form, **options):
    buffer = io.BytesIO()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(buffer, form, **options)
    return buffer.getvalue()


def pixels(data):
    return np.asarray(decode_image(data, "scan")).astype(int)


def png(width, height, bits, colour_type, rows):
    def chunk(name, body):
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP", "WEBP"])
@pytest.mark.parametrize("picture", [RAMP, NOISE], ids=["grey", "colour"])
def test_lossless_formats_give_back_their_pixels(form, picture):
    assert np.array_equal(pixels(saved(picture, form, lossless=True)), picture)


def test_a_grey_image_saved_as_colour_is_grey():
    assert np.array_equal(pixels(saved(np.dstack([RAMP] * 3), "PNG")), RAMP)


@pytest.mark.parametrize(
    ("form", "dtype", "scale", "offset"),
    [
        ("PNG", "uint16", 16, 0),
        ("PNG", "uint16", 257, 0),
        ("TIFF", "uint16", 4, 900),
        ("TIFF", ">u2", 16, 0),
        ("TIFF", "int32", 12, -1024),
        ("TIFF", "float32", 1 / 255, 0),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(form, dtype, scale, offset):
    deep = (RAMP.astype(float) * scale + offset).astype(dtype)
    assert np.array_equal(pixels(saved(deep, form)), RAMP)


@pytest.mark.parametrize("picture", [RAMP, RAMP.astype("uint16") * 16], ids=["8", "16"])
def test_a_tiff_whose_zero_is_white_is_inverted(picture):
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    data = saved(picture, "TIFF").replace(black_is_zero, struct.pack("<HHIH", 262, 3, 1, 0))
    assert np.array_equal(pixels(data), 255 - RAMP)


@pytest.mark.parametrize("scale", [16, 257])
@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.png_encode,
        lambda deep: imagecodecs.tiff_encode(deep, photometric="rgb"),
        lambda deep: imagecodecs.tiff_encode(
            np.moveaxis(deep, -1, 0).copy(), photometric="rgb", planarconfig="separate"
        ),
    ],
    ids=["png", "tiff", "planar tiff"],
)
def test_16_bit_colour_keeps_its_detail(encode, scale):
    assert np.array_equal(pixels(encode(NOISE.astype("uint16") * scale)), NOISE)


def test_16_bit_grey_with_alpha_keeps_its_detail():
    deep = np.dstack([RAMP.astype("uint16") * 16, (RAMP > 100) * np.uint16(65535)])
    assert np.array_equal(pixels(imagecodecs.png_encode(deep)), RAMP * (RAMP > 100))


def test_the_pages_of_a_tiff_are_sampled_evenly():
    first, *others = (Image.new("L", (4, 4), shade) for shade in range(9))
    frames = decode_frames(saved(first, "TIFF", append_images=others), "stack", 3)
    assert [frame.getpixel((0, 0)) for frame in frames] == [1, 4, 7]


def test_what_is_transparent_becomes_black_and_hides_its_pixels():
    alpha = np.where(RAMP > 100, 255, 0).astype(np.uint8)
    assert np.array_equal(pixels(saved(np.dstack([RAMP, alpha]), "PNG")), RAMP * (RAMP > 100))


def test_a_palette_gives_its_colours_and_not_its_indices():
    image = Image.fromarray(RAMP)
    image.putpalette([value for index in range(256) for value in [255 - index] * 3])
    assert np.array_equal(pixels(saved(image, "PNG")), 255 - RAMP)


@pytest.mark.parametrize("form", ["JPEG", "TIFF"])
def test_cmyk_keeps_its_colours(form):
    red = Image.new("RGB", (8, 8), (200, 30, 30)).convert("CMYK")
    assert np.abs(pixels(saved(red, form)) - (200, 30, 30)).max() <= 3


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_once_and_no_tag_is_kept(form):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "Jane Roe"
    image = decode_image(saved(RAMP, form, exif=exif, lossless=True, quality=100), "scan")
    assert np.abs(np.asarray(image).astype(int) - np.rot90(RAMP, -1)).max() <= 2
    assert not image.info
    assert not image.getexif()


@pytest.mark.parametrize("form", FORMATS)
def test_a_truncated_file_is_refused(form):
    data = saved(NOISE, form)
    for size in range(1, len(data) - 20, 37):
        with pytest.raises(RepsNetError, match=r"^scan: "):
            pixels(data[:size])


@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_the_pixel_limit_is_checked_on_the_header_alone(side):
    with pytest.raises(RepsNetError, match="Scale it down"):
        pixels(png(side, side, 8, 0, []))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"\0" * 128 + b"DICM" + b"\0" * 64, "damaged"),
        (b"<html>Not found</html>", "not a readable DICOM, PNG"),
        (saved(RAMP, "GIF"), "not a readable DICOM, PNG"),
        (saved(RAMP, "PNG", save_all=True, append_images=[Image.fromarray(~RAMP)]), "animation"),
        (saved(np.full((4, 4), np.nan, "float32"), "TIFF"), "not finite"),
        (saved(np.dstack([RAMP * 0, RAMP]), "PNG"), "only transparency"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_faithfully_is_refused_with_its_cause(data, message):
    with pytest.raises(RepsNetError, match=message):
        pixels(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(FORMATS), st.integers(0, 299), st.integers(0, 255))
def test_a_damaged_file_is_refused_or_decoded_and_a_png_is_never_misread(form, position, value):
    data = bytearray(saved(NOISE, form))
    data[position] = value
    try:
        image = decode_image(bytes(data), "scan")
    except RepsNetError as error:
        assert str(error).startswith("scan: ")
    else:
        assert image.mode in ("L", "RGB")
        assert form != "PNG" or np.array_equal(image, NOISE)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(RepsNetError, match=r"gone\.png"):
        open_study([tmp_path / "gone.png"])
