"""Size limits of image files. Each is checked before anything is decoded."""

from repsnet.errors import RepsNetError

MAX_PIXELS = 64_000_000  # of one frame; a mammogram has up to about 30 million
MAX_FRAMES = 10_000  # a long ultrasound loop or an enhanced MR has a few thousand
MAX_FILE_BYTES = 2**30
MAX_INFLATED_BYTES = 2**28  # of a deflated DICOM file
MAX_DECODED_PIXELS = 256_000_000  # of the frames taken from one file together
MOST_IMAGES = 16  # of a study's stills, and of what a model sees at once
MAX_FILES = 20_000  # of a study
MAX_SLICES = 20_000  # of a study's series together, once its clips are thinned
MAX_ZIP_BYTES = 16 * 2**30  # once inflated
MAX_ZIP_DIRECTORY_BYTES = 2**24
_FREE_INFLATION, _MAX_INFLATION = 2**28, 100  # bytes, and beyond them a ratio; a CT has about 2

KEPT_FRAMES = 2048  # of a clip; a longer one is thinned
MAX_VIDEO_BYTES = 4 * 2**30
MAX_VIDEO_MINUTES = 30
MAX_VIDEO_FRAMES = 108_000  # that long at 60 a second
MAX_VIDEO_PIXELS = 4096 * 2304  # of one frame
MAX_VIDEO_WORK = 120 * 10**9  # pixels of all frames: that long in full HD at 30 a second


def check_file_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise RepsNetError(
            f"{name}: the file is larger than {MAX_FILE_BYTES // 2**20:,} MiB. "
            "Compress it, or export fewer frames."
        )


def check_pixels(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(name)


def check_frames(frames: int, name: str) -> None:
    if frames > MAX_FRAMES:
        raise RepsNetError(
            f"{name}: the file claims over {MAX_FRAMES:,} frames. Export fewer of them."
        )


def check_files(files: int, name: str) -> None:
    if files > MAX_FILES:
        raise too_many_files(name)


def check_slices(slices: int, name: str) -> None:
    if slices > MAX_SLICES:
        raise RepsNetError(
            f"{name}: with it the study has over {MAX_SLICES:,} slices and frames. Give fewer "
            "series."
        )


def check_inflation(packed: int, inflated: int, name: str) -> None:
    if inflated > (most := min(max(_FREE_INFLATION, _MAX_INFLATION * packed), MAX_ZIP_BYTES)):
        raise RepsNetError(
            f"{name}: the zip inflates to {inflated // 2**20:,} MiB, and one of its size may to "
            f"{most // 2**20:,}. Unpack it and give its files."
        )


def check_video_size(size: int, name: str) -> None:
    if size > MAX_VIDEO_BYTES:
        raise RepsNetError(
            f"{name}: the video is larger than {MAX_VIDEO_BYTES // 2**30} GiB. Trim or compress it."
        )


def check_clip(frames: int, seconds: float, pixels: int, name: str) -> None:
    """`pixels` are those of one frame."""
    if pixels > MAX_VIDEO_PIXELS:
        excess = f"frames of over {MAX_VIDEO_PIXELS:,} pixels. Scale it down"
    elif seconds > 60 * MAX_VIDEO_MINUTES:
        excess = f"a length of over {MAX_VIDEO_MINUTES} minutes. Trim it"
    elif frames > MAX_VIDEO_FRAMES:
        excess = f"over {MAX_VIDEO_FRAMES:,} frames. Trim it, or lower its frame rate"
    elif frames * pixels > MAX_VIDEO_WORK:
        excess = f"over {MAX_VIDEO_WORK:,} pixels in all. Trim it, or scale it down"
    else:
        return
    raise RepsNetError(f"{name}: the video has {excess}.")


def max_frames(most: int, width: int, height: int) -> int:
    """How many frames of this size to decode at most."""
    return min(most, MAX_DECODED_PIXELS // max(width * height, 1))


def too_large(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the image has over {MAX_PIXELS:,} pixels. Scale it down.")


def too_many_files(name: str) -> RepsNetError:
    return RepsNetError(
        f"{name}: there are over {MAX_FILES:,} files. Give those of one study. To ingest many, "
        "give their folder, unzipped."
    )


def empty(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the file is empty. Export the image again.")


def damaged(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the image is damaged or cut short. Copy or export it again.")


def out_of_memory(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: there is not enough memory to decode it. Scale it down.")
