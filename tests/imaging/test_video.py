"""Against the ffmpeg program, which makes the clips and draws them with a build of its own."""

import io
import sys
from itertools import pairwise

import av
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.modality import modality_of
from repsnet.imaging.opening import open_study
from repsnet.imaging.preview import preview_image

PATTERN = ("-f", "lavfi", "-i", "testsrc2=size=96x64:rate=25:duration=1.2")
RAW = ("-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"
HEVC = "-c:v libx265 -x265-params log-level=none:pools=none"
CLIPS = {
    "h264.mp4": H264,
    "index-first.mp4": f"{H264} -movflags faststart",
    "fragments.mp4": f"{H264} -g 10 -movflags frag_keyframe+empty_moov",
    "hevc.mov": HEVC,
    "h264.avi": H264,
    "mpeg4.avi": "-c:v mpeg4 -bf 2",
    "mjpeg.avi": "-c:v mjpeg",
    "mpeg1.mpg": "-c:v mpeg1video",
    "mpeg2.vob": "-c:v mpeg2video -bf 2",
    "mpeg2.m2v": "-c:v mpeg2video",
    "h264.ts": H264,
    "h264.m2ts": H264,
}
TONES = {
    "full-range.mp4": f"{H264} -vf scale=out_range=pc -color_range pc",
    "full-range-hevc.mp4": f"{HEVC} -vf scale=out_range=pc -color_range pc",
    "bt709.mp4": f"{H264} -vf scale=out_color_matrix=bt709 -colorspace bt709",
    "gray.avi": "-c:v ffv1 -pix_fmt gray",
    "rgb.avi": "-c:v rawvideo -pix_fmt bgr24",
    "ten-bits.mp4": "-c:v libx264 -pix_fmt yuv444p10le",
}


@pytest.fixture(scope="module")
def clip(ffmpeg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")

    def make(name, options=None, source=PATTERN):
        if not (path := folder / name).exists():
            ffmpeg(*source, *(options or (CLIPS | TONES)[name]).split(), path)
        return path

    return make


def frames_of(given):
    [series] = open_study([given]).series
    assert series.axis == "time"
    return [frame.image for frame in series.read(range(len(series.positions)))]


def differences(ffmpeg, path, ours, *options):
    raw = ffmpeg("-i", path, *options, *RAW)
    mine = np.stack([image.convert("RGB") for image in ours])
    assert mine.size == len(raw)
    return np.abs(mine - np.frombuffer(raw, np.uint8).reshape(mine.shape).astype(np.int16))


def shaded(shades):
    """An MP4 whose frames have these shades, written without the program."""
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        video = container.add_stream("libx264", 25, {"qp": "0"}, width=16, height=16)
        for shade in shades:
            container.mux(video.encode(av.VideoFrame.from_image(Image.new("L", (16, 16), shade))))
        container.mux(video.encode())
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CLIPS, *TONES])
def test_every_frame_is_drawn_as_ffmpeg_draws_it(ffmpeg, clip, name):
    difference = differences(ffmpeg, clip(name), frames_of(clip(name)))
    assert difference.mean(axis=(1, 2, 3)).max() < 1
    [series] = open_study([clip(name)]).series
    assert [it.offset for it in series.positions] == pytest.approx(np.arange(30) / 25, abs=0.05)


@pytest.mark.slow
def test_real_ultrasound_clips_preview_as_ffmpeg_draws_them(ffmpeg, real_data):
    paths = sorted((real_data / "video").iterdir())
    assert paths
    for path in paths:
        ours, shown = frames_of(path), preview_image(str(path))
        assert differences(ffmpeg, path, ours).max() <= 1, path.name
        assert shown.image == ours[len(ours) // 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "matrix",
    [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (0, 1, 1, 0), (0, -1, -1, 0)],
)
def test_a_turned_or_mirrored_clip_is_upright(ffmpeg, clip, tmp_path, matrix):
    data = bytearray(clip("h264.mp4").read_bytes())
    start = data.index(b"tkhd") + 44
    for at, entry in zip((0, 4, 12, 16), matrix, strict=True):
        data[start + at : start + at + 4] = (entry << 16).to_bytes(4, signed=True)
    (path := tmp_path / "turned.mp4").write_bytes(data)
    ours = frames_of(path)
    assert ours[0] != frames_of(clip("h264.mp4"))[0]
    assert differences(ffmpeg, path, ours).mean() < 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.avi", "h264.ts"])
def test_wide_samples_become_square_pixels(ffmpeg, clip, name):
    path = clip(f"wide-{name}", f"{CLIPS[name]} -vf setsar=4/3")
    ours = frames_of(path)
    assert ours[0].size == (128, 64)
    assert (
        differences(
            ffmpeg,
            path,
            ours,
            "-vf",
            "scale,format=rgb24,scale=iw*sar:ih:flags=bicubic+full_chroma_inp+full_chroma_int",
        ).mean()
        < 1
    )


@pytest.mark.slow
def test_a_varying_rate_keeps_each_frames_time_and_sound_is_ignored(ffmpeg, clip):
    source = ("-f", "lavfi", "-i", "sine=duration=3", *PATTERN)
    options = f"-map 0 -map 1 {H264} -vf select=lt(n\\,3)+eq(n\\,20)+eq(n\\,29) -vsync vfr"
    path = clip("varying.mp4", options, source)
    [series] = open_study([path]).series
    assert [it.offset for it in series.positions] == [0, 0.04, 0.08, 0.8, 1.16]
    assert differences(ffmpeg, path, frames_of(path)).mean() < 1
    with pytest.raises(RepsNetError, match="has no video"):
        open_study([clip("sound.mp4", "-map 0", source)])


@pytest.mark.slow
def test_what_an_editor_trimmed_away_is_not_read(ffmpeg, clip):
    path = clip("trimmed.mp4", "-c copy", ("-ss", "0.4", "-i", clip("h264.mp4")))
    ours = frames_of(path)
    assert len(ours) == 20
    assert differences(ffmpeg, path, ours).mean() < 1


@pytest.mark.slow
@pytest.mark.parametrize("name", CLIPS)
def test_a_truncated_clip_is_refused_when_it_is_opened(clip, name):
    data = clip(name).read_bytes()
    for percent in (5, 33, 58, 71, 90):
        with pytest.raises(RepsNetError, match=r"^cut: .*cut short"):
            open_study([(data[: len(data) * percent // 100], "cut")])


def dicom_video(dicom, data, syntax, fragments=1):
    tags = {"Modality": "ES", "NumberOfFrames": 30, "Rows": 64, "Columns": 96}
    pixels = encapsulate([data], fragments, has_bot=False)
    return dicom(np.zeros((2, 2, 3), np.uint8), syntax, PixelData=pixels, **tags)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "syntax", "fragments"),
    [
        ("mpeg2.m2v", None, uid.MPEG2MPML, 1),
        ("h264.mp4", None, uid.MPEG4HP41, 1),
        ("h264.ts", None, uid.MPEG4HP41F, 7),
        ("bare.h264", H264, uid.MPEG4HP41, 1),
        ("hevc.mov", None, uid.HEVCMP51, 1),
    ],
)
def test_dicom_video_is_its_clip_with_an_identity(
    ffmpeg, dicom, clip, name, options, syntax, fragments
):
    data = dicom_video(dicom, clip(name, options).read_bytes(), syntax, fragments)
    ours = frames_of((data, "a"))
    assert differences(ffmpeg, clip(name, options), ours).mean() < 1
    assert modality_of(ours[0]) == "ES"
    with pytest.raises(RepsNetError, match="cut short"):
        open_study([(data[:-500], "a")])


def test_a_long_clip_is_thinned_evenly_and_keeps_its_numbering(monkeypatch):
    monkeypatch.setattr(limits, "KEPT_FRAMES", 4)
    [series] = open_study([(shaded(range(0, 200, 5)), "a")]).series
    assert series.length == 40
    assert [(it.index, it.offset) for it in series.positions] == [
        (n, n / 25) for n in (5, 15, 25, 35)
    ]
    shades = [frame.image.getpixel((0, 0)) for frame in series.read([1, 3])]
    assert shades == pytest.approx([75, 175], abs=2)


def test_two_readers_of_one_upload_do_not_disturb_each_other():
    [series] = open_study([(io.BytesIO(shaded(range(0, 200, 5))), "a")]).series
    pairs = zip(series.read(range(40)), series.read(range(40)), strict=True)
    shades = [{frame.image.getpixel((0, 0)) for frame in pair} for pair in pairs]
    assert all(len(one) == 1 and min(one) < min(two) for one, two in pairwise(shades))


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_VIDEO_BYTES", 100, "larger than"),
        ("MAX_VIDEO_MINUTES", 0.01, "minutes. Trim it"),
        ("MAX_VIDEO_FRAMES", 39, "over 39 frames"),
        ("MAX_VIDEO_PIXELS", 255, "frames of over 255 pixels"),
        ("MAX_VIDEO_WORK", 10_000, "pixels in all"),
        ("MAX_SLICES", 39, "over 39 slices and frames"),
    ],
)
def test_a_clip_past_a_limit_is_refused(monkeypatch, limit, value, message):
    data = shaded(range(40))
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(RepsNetError, match=f"^a: .*{message}"):
        open_study([(data, "a")])


def test_a_playlist_does_not_open_the_file_that_it_names(dicom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(shaded(range(5)))
    concat = b"ffconcat version 1.0\nfile other.mp4\n"
    (tmp_path / "list.mp4").write_bytes(concat)
    with av.open("list.mp4") as followed:  # as FFmpeg does when it is left to itself
        assert len(list(followed.decode(video=0))) == 5
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp4\n#EXT-X-ENDLIST\n"
    for text in (concat, playlist):
        for data in (text, b"\0\0\0\x08ftyp" + text, dicom_video(dicom, text, uid.MPEG4HP41)):
            (tmp_path / "list.mp4").write_bytes(data)
            with pytest.raises(RepsNetError, match=r"^list\.mp4: "):
                open_study(["list.mp4"])


def test_a_clip_needs_the_extra_and_says_so(monkeypatch):
    data = shaded([1, 2])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RepsNetError, match=r"^a: .*pip install 'repsnet\[video\]'"):
        open_study([(data, "a")])
