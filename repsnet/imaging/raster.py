"""PNG, JPEG, TIFF, BMP and WebP, through Pillow."""

import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.bit_depth import drop_redundant_colour, to_eight_bits
from repsnet.imaging.suppress_logs import suppress_warnings

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error),
    *(RuntimeError, ArithmeticError),
)
_TIFF_SUBFILE, _TIFF_BITS, _TIFF_PHOTOMETRIC, _TIFF_SAMPLE_FORMAT = 254, 258, 262, 339
_TIFF_PLANAR, _ORIENTATION = 284, 274
_THUMBNAIL_OR_MASK = 0b101


def raster_pages(stream: BinaryIO, name: str) -> dict[int, tuple[int, int]]:
    """The number and size of each page that is content, from the headers alone."""
    with _translate_errors(name), suppress_warnings():
        return _pages(Image.open(stream, formats=FORMATS), name)


def read_pages(data: bytes, name: str, pages: Iterable[int]) -> Iterator[Image.Image]:
    with _translate_errors(name):
        with suppress_warnings():
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.format == "PNG":  # decoding alone does not look at the checksums
            Image.open(io.BytesIO(data), formats=["PNG"]).verify()
        for page in pages:
            image.seek(page)
            limits.check_pixels(*image.size, name)
            deep_colour = image.mode in ("RGB", "RGBA") and stored_bits(image, data) == 16
            frame = _eight_bit(_deep_colour(image, data, name) if deep_colour else image, name)
            frame.info = {}
            yield frame


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise RepsNetError(
            f"{name}: not a readable DICOM, PNG, JPEG, TIFF, BMP or WebP image. Export it as PNG, "
            "or a video as MP4."
        ) from None
    except Image.DecompressionBombError:
        raise limits.too_large(name) from None
    except MemoryError:
        raise limits.out_of_memory(name) from None
    except _DAMAGE as error:
        raise limits.damaged(name) from error


def displayable(image: Image.Image, name: str) -> Image.Image:
    """The 8-bit upright form of an open image, equal to what decoding its file gives."""
    limits.check_pixels(*image.size, name)
    try:
        return _eight_bit(image, name)
    except _DAMAGE as error:
        raise limits.damaged(name) from error


def _pages(image: Image.Image, name: str) -> dict[int, tuple[int, int]]:
    limits.check_pixels(*image.size, name)
    first = {0: image.size}
    # A camera's JPEG ("MPO") has previews as further frames.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return first
    if image.format != "TIFF":  # an animation's frames are drawn over each other, from the first
        raise RepsNetError(f"{name}: the file is an animation. Save its frames as TIFF or PNG.")
    pages = {}
    for page in range(limits.MAX_FRAMES + 1):
        try:
            image.seek(page)
        except EOFError:
            break
        limits.check_frames(page + 1, name)
        limits.check_pixels(*image.size, name)
        if not any(kind & _THUMBNAIL_OR_MASK for kind in _tiff_tag(image, _TIFF_SUBFILE)):
            pages[page] = image.size
    return pages or first


def _deep_colour(image: Image.Image, data: bytes, name: str) -> Image.Image:
    """16-bit colour as 8 bits. Pillow keeps only the high byte, so 12-bit data goes black."""
    orientation = image.getexif().get(_ORIENTATION, 1)
    if image.format == "PNG":
        channels = imagecodecs.png_decode(data)
    else:
        channels = imagecodecs.tiff_decode(data, index=image.tell())
        if _tiff_tag(image, _TIFF_PLANAR) == (2,):
            channels = np.moveaxis(channels, 0, -1)
    gray = to_eight_bits(channels[..., : 1 if channels.shape[2] == 2 else 3], 16, name)
    alpha = [(channels[..., -1] >> 8).astype(np.uint8)] if image.mode == "RGBA" else []
    converted = Image.fromarray(np.dstack([gray, *alpha]))
    converted.getexif()[_ORIENTATION] = orientation
    return converted


def stored_bits(image: Image.Image, data: bytes) -> int:
    if image.format == "PNG":
        return data[24]
    return int(max(_tiff_tag(image, _TIFF_BITS) or (8,)))


def _tiff_tag(image: Image.Image, tag: int) -> tuple[int, ...]:
    value = getattr(image, "tag_v2", {}).get(tag, ())
    return value if isinstance(value, tuple) else (value,)


def _eight_bit(image: Image.Image, name: str) -> Image.Image:
    white_is_zero = _tiff_tag(image, _TIFF_PHOTOMETRIC) == (0,)
    unsigned = image.format == "TIFF" and _tiff_tag(image, _TIFF_SAMPLE_FORMAT) in ((), (1,))
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode in _DEEP_MODES:
        pixels = np.asarray(image)
        if image.mode == "I" and unsigned:
            pixels = pixels.view(np.uint32)
        bits = 16 if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2 else None
        gray = Image.fromarray(to_eight_bits(pixels, bits, name))
        # Pillow applies a TIFF's "white is zero" only up to 8 bits.
        return ImageOps.invert(gray) if white_is_zero else gray
    if image.has_transparency_data:
        return drop_redundant_colour(_flatten(image.convert("RGBA"), name))
    if image.mode in ("1", "L"):
        return image.convert("L")
    return drop_redundant_colour(image.convert("RGB"))


def _flatten(image: Image.Image, name: str) -> Image.Image:
    """Show what is transparent as black, the background of a radiograph."""
    background = Image.new("RGBA", image.size, (0, 0, 0, 255))
    flat = Image.alpha_composite(background, image).convert("RGB")
    if flat.getbbox() is None and image.getchannel("A").getextrema() != (255, 255):
        raise RepsNetError(f"{name}: the picture is only transparency and black. Flatten it.")
    return flat
