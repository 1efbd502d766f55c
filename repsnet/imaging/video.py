"""Video through PyAV, as a stream. FFmpeg gets bytes and one demuxer, and can open nothing."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, NoReturn

import numpy as np
from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.bit_depth import drop_redundant_colour
from repsnet.imaging.formats import START_BYTES, demuxer_of
from repsnet.imaging.sampling import kept_frames
from repsnet.imaging.sources import part_of, size_of
from repsnet.imaging.study import SlicePosition

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_DECODERS = (
    *("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4", "h263", "vp9", "libdav1d", "mjpeg"),
    *("msmpeg4v1", "msmpeg4v2", "msmpeg4", "wmv1", "wmv2", "wmv3", "msvideo1", "msrle", "cinepak"),
    *("rawvideo", "ffv1", "huffyuv", "utvideo", "png", "qtrle", "prores", "dvvideo", "indeo5"),
)
_CONVERT = "Convert it to MP4 with H.264."
_UNKNOWN_SIZE = 2**32 - 1  # of an AVI that was written to a pipe
_WIDEST_SAMPLE = 4
# By the signs of a display matrix's first four entries.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


@dataclass(frozen=True)
class Clip:
    """A video's frames that are kept."""

    width: int
    height: int
    length: int  # before it was thinned
    positions: Sequence[SlicePosition]
    keys: Sequence[int]  # what `clip_frames` knows each by


def inspect_clip(file: BinaryIO, name: str, bare: str | None = None) -> Clip:
    """Check a video and list its frames. `bare` is the demuxer if it has no container."""
    with _opened(file, name, bare) as (container, video):
        stamps, indexed = _packet_stamps(container, video, name), _is_indexed(container, video)
        tick, rate = float(video.time_base or 0), float(video.guessed_rate or 25)
        if not indexed:
            stamps = []
    with _opened(file, name, bare) as (container, video):
        size = None
        for frame in _decoded(container, video, name):
            size = size or _Painter(frame, video, name).draw(frame).size
            if indexed:
                break
            stamps.append(frame.pts)
    if size is None:
        raise _cut_short(name)
    known = sorted(stamp for stamp in stamps if stamp is not None)
    if len(known) == len(stamps):
        seconds = [(stamp - known[0]) * tick for stamp in known]
    else:
        seconds = [index / rate for index in range(len(stamps))]
    kept = kept_frames(len(stamps))
    positions = [SlicePosition(index, round(seconds[index], 4)) for index in kept]
    return Clip(*size, len(stamps), positions, [known[i] for i in kept] if indexed else kept)


def clip_frames(
    file: BinaryIO, name: str, keys: Sequence[int], bare: str | None = None
) -> Iterator[Image.Image]:
    """The frames with these rising keys, as a player shows them."""
    with _opened(file, name, bare) as (container, video):
        indexed, painter, done = _is_indexed(container, video), None, 0
        for index, frame in enumerate(_decoded(container, video, name) if keys else ()):
            painter = painter or _Painter(frame, video, name)
            while keys[done] <= ((frame.pts or 0) if indexed else index):
                yield painter.draw(frame)
                if (done := done + 1) == len(keys):
                    return
    if keys:
        raise _cut_short(name)


class _Painter:
    """Draws every frame at the first one's size, with square pixels, and upright."""

    def __init__(self, first: "VideoFrame", video: "VideoStream", name: str) -> None:
        aspect = float(video.sample_aspect_ratio or video.codec_context.sample_aspect_ratio or 1)
        if not 1 / _WIDEST_SAMPLE <= aspect <= _WIDEST_SAMPLE:
            raise RepsNetError(f"{name}: the video's pixels have an impossible shape. {_CONVERT}")
        self._size = max(round(first.width * aspect), 1), first.height
        self._turn = None
        if matrix := first.side_data.get("DISPLAYMATRIX"):
            entries = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
            signs = np.sign(entries) * (np.abs(entries) > np.abs(entries).max() / 100)
            a, b, c, d = map(int, signs)
            self._turn = _TURNS.get((a, b, c, d))

    def draw(self, frame: "VideoFrame") -> Image.Image:
        rgb = frame.to_ndarray(format="rgb24", interpolation="BICUBIC", threads=1)
        image = Image.fromarray(rgb).resize(self._size, Image.Resampling.BICUBIC)
        return drop_redundant_colour(image if self._turn is None else image.transpose(self._turn))


@contextmanager
def _opened(
    file: BinaryIO, name: str, bare: str | None
) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    try:
        import av
    except ImportError:
        raise RepsNetError(
            f"{name}: reading video needs PyAV. Run: pip install 'repsnet[video]'"
        ) from None

    def refuse(*_: object) -> NoReturn:
        raise RepsNetError(f"{name}: the video refers to another file. {_CONVERT}")

    limits.check_video_size(size := size_of(file), name)
    demuxer = demuxer_of(file.read(START_BYTES)) or bare
    if demuxer is None:
        raise RepsNetError(f"{name}: its video is not MP4, MOV, AVI or MPEG. {_CONVERT}")
    if not _is_whole(file, demuxer, size):
        raise _cut_short(name)
    # With room for the padding that a decoder adds.
    decoding = {"max_pixels": str(2 * limits.MAX_VIDEO_PIXELS)}
    only = {
        "format_whitelist": demuxer,
        "codec_whitelist": ",".join(_DECODERS),
        "protocol_whitelist": "none",
    }
    try:
        with av.open(
            part_of(file, [(0, size)]),  # which has no name that could be taken for a path
            "r",
            demuxer,
            options=decoding,
            container_options=only,
            metadata_errors="ignore",
            io_open=refuse,
        ) as container:
            cover = av.stream.Disposition.attached_pic
            video = next(
                (it for it in container.streams.video if cover not in it.disposition), None
            )
            if video is None:
                raise RepsNetError(f"{name}: the file has no video, or is cut short. {_CONVERT}")
            if video.codec_context is None or video.codec_context.name not in _DECODERS:
                raise RepsNetError(f"{name}: the video's codec is not supported. {_CONVERT}")
            video.codec_context.options = decoding
            for other in container.streams:  # or their packets are fetched too, by many seeks
                if other.index != video.index:
                    other.discard = av.stream.Discard.all
            yield container, video
    except MemoryError:
        raise limits.out_of_memory(name) from None
    except av.FFmpegError:
        raise _cut_short(name) from None


def _is_whole(file: BinaryIO, demuxer: str, size: int) -> bool:
    """Whether the file is as long as its container says. FFmpeg plays what there is."""
    if demuxer == "mpegts":
        return size % 188 == 0 or size % 192 == 0
    offset = 0
    for _ in range(limits.MAX_VIDEO_FRAMES if demuxer in ("mov", "avi") else 0):
        file.seek(offset)
        header = file.read(16).ljust(16, b"\0")
        if demuxer == "avi":
            kind, length = struct.unpack_from("<4sI", header)
            if kind != b"RIFF" or length == _UNKNOWN_SIZE:
                break
            length += 8
        else:
            length, kind, wide = struct.unpack(">I4sQ", header)
            length = wide if length == 1 else length
        if offset + length > size:  # anything else is a maker's trailer
            return kind not in (b"RIFF", b"mdat", b"moov", b"moof")
        if length < 8:
            break
        offset += length
    return True


def _is_indexed(container: "InputContainer", video: "VideoStream") -> bool:
    """Whether each packet is one frame with its time. Other videos are decoded to be counted."""
    return container.format.name.startswith("mov") and video.codec_context.name in ("h264", "hevc")


def _packet_stamps(
    container: "InputContainer", video: "VideoStream", name: str
) -> list[int | None]:
    """The times of the packets that are shown. Limits are checked here, before any decoding."""
    pixels, tick = video.width * video.height, float(video.time_base or 0)
    limits.check_clip(0, (video.duration or 0) * tick, pixels, name)
    listed = len(video.index_entries) if container.format.name.startswith("mov") else 0
    limits.check_clip(listed, 0, pixels, name)
    stamps, packets = list[int | None](), 0
    for packet in container.demux(video):
        if packet.is_corrupt:
            raise _cut_short(name)
        packets += packet.dts is not None or packet.size > 0
        if packet.size and not packet.is_discard:
            stamps.append(packet.pts)
        limits.check_clip(packets, 0, pixels, name)
    known = [stamp for stamp in stamps if stamp is not None]
    if not stamps or packets < listed or (_is_indexed(container, video) and known != stamps):
        raise _cut_short(name)
    limits.check_clip(0, (max(known, default=0) - min(known, default=0)) * tick, pixels, name)
    return stamps


def _decoded(
    container: "InputContainer", video: "VideoStream", name: str
) -> Iterator["VideoFrame"]:
    for count, frame in enumerate(container.decode(video), 1):
        if frame.is_corrupt:  # a decoder paints over what is missing
            raise _cut_short(name)
        limits.check_clip(count, 0, frame.width * frame.height, name)  # its size may change
        yield frame


def _cut_short(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the video is damaged or cut short. Copy or export it again.")
