"""How long `repsnet preview` takes to refuse hostile and truncated files, with 2 GB of memory."""

import argparse
import io
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from repsnet.errors import RepsNetError
from repsnet.imaging.preview import preview_image

CAP = 2 * 10**9  # of address space, which is stricter than of memory in use
SIDE = 60_000
NOISE = np.random.default_rng(0).integers(0, 256, (1024, 1024), dtype=np.uint8)


def huge_png() -> bytes:
    """A whole, valid file. After a full flush every block of rows compresses to the same bytes."""

    def chunk(name: bytes, body: bytes) -> bytes:
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    block = packer.compress(bytes(100 * (SIDE + 1))) + packer.flush(zlib.Z_FULL_FLUSH)
    adler = struct.pack(">HH", SIDE * (SIDE + 1) % 65521, 1)  # of that many zeros
    pixels = b"\x78\x9c" + block * (SIDE // 100) + packer.flush() + adler
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 0, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def dicom(syntax: uid.UID, stream: bytes = b"", **tags: int) -> bytes:
    dataset, buffer = Dataset(), io.BytesIO()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(NOISE, "MONOCHROME2", 8)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif stream:
        dataset.PixelData = encapsulate([bytes(stream)])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(tags)
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def clip(form: str, codec: str, frames: int, rate: int = 25, **options: str) -> bytes:
    """One second is encoded, and then repeated."""
    with av.open(buffer := io.BytesIO(), "w", form, options=options) as container:
        video = container.add_stream(codec, rate, width=128, height=128)
        assert isinstance(video, av.VideoStream)
        video.codec_context.max_b_frames = 0
        pictures = [Image.fromarray(NOISE[n : n + 32, :32]).resize((128, 128)) for n in range(rate)]
        encoded = [it for one in pictures for it in video.encode(av.VideoFrame.from_image(one))]
        encoded += video.encode()
        for number in range(frames):
            packet = av.Packet(bytes(encoded[number % rate]))
            packet.stream, packet.time_base = video, Fraction(1, rate)
            packet.pts = packet.dts = number
            packet.is_keyframe = number % rate == 0
            container.mux(packet)
    return buffer.getvalue()


def zip_bomb() -> bytes:
    with zipfile.ZipFile(
        buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=9
    ) as file:
        for number in range(20):
            file.writestr(f"{number}.dcm", bytes(2**24))
    return buffer.getvalue()


def hostile_files() -> Iterator[tuple[str, bytes]]:
    yield "60,000 x 60,000 PNG", huge_png()
    yield "DICOM of a million frames", dicom(uid.ExplicitVRLittleEndian, NumberOfFrames=10**6)
    jpeg = imagecodecs.jpeg8_encode(NOISE)
    at = jpeg.index(b"\xff\xc0") + 5
    lying = jpeg[:at] + struct.pack(">HH", SIDE, SIDE) + jpeg[at + 4 :]
    yield "DICOM whose JPEG claims 60,000 x 60,000", dicom(uid.JPEGBaseline8Bit, lying)
    yield "zip that inflates a thousandfold", zip_bomb()
    yield "MP4 of 31 minutes", clip("mp4", "libx264", 31 * 60 * 25)
    yield "MPEG-TS of 31 minutes", clip("mpegts", "libx264", 31 * 60 * 25)
    ten_minutes = 10 * 60 * 25
    whole = {
        "MP4 of ten minutes": (mp4 := clip("mp4", "libx264", ten_minutes)),
        "AVI of ten minutes": clip("avi", "mpeg4", ten_minutes),
        "MPEG of ten minutes": clip("mpeg", "mpeg2video", ten_minutes),
        "DICOM, H.264": dicom(uid.MPEG4HP41, mp4),
        "DICOM": dicom(uid.ExplicitVRLittleEndian),
        "DICOM, deflated": dicom(uid.DeflatedExplicitVRLittleEndian),
        "DICOM, RLE": dicom(uid.RLELossless),
        "DICOM, JPEG": dicom(uid.JPEGBaseline8Bit, jpeg),
        "DICOM, JPEG-LS": dicom(uid.JPEGLSLossless, imagecodecs.jpegls_encode(NOISE // 2)),
        "DICOM, JPEG 2000": dicom(uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(NOISE)),
    }
    for form in ("PNG", "JPEG", "TIFF", "BMP", "WEBP"):
        Image.fromarray(NOISE).save(buffer := io.BytesIO(), form)
        whole[form] = buffer.getvalue()
    for name, data in whole.items():
        yield f"truncated {name}", data[: len(data) * 2 // 3]


def by_command(path: Path) -> str:
    command = [Path(sys.executable).with_name("repsnet"), "preview", path, f"{path}.png"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode == 2 else ""


def in_process(path: Path) -> str:
    try:
        preview_image(str(path))
    except RepsNetError as error:
        return str(error)
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--together", action="store_true", help="decode all in this process")
    refusal = in_process if parser.parse_args().together else by_command
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    print("| file | seconds | CPU seconds | message |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "image")
        for name, data in hostile_files():
            path.write_bytes(data)
            start, cpu = time.perf_counter(), sum(os.times()[:4])
            message = " ".join(refusal(path).split()).rpartition("image: ")[2].partition(". ")[0]
            if not message or "memory" in message:
                sys.exit(f"{name} was not refused for what it is: {message}")
            seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu
            print(f"| {name} | {seconds:.1f} | {cpu:.1f} | {message} |", flush=True)


if __name__ == "__main__":
    main()
