"""Size limits of image files. Each is checked before anything is decoded."""

from repsnet.errors import RepsNetError

MAX_PIXELS = 64_000_000  # of one frame; a mammogram has up to about 30 million
MAX_FRAMES = 10_000  # a long ultrasound loop or an enhanced MR has a few thousand
MAX_FILE_BYTES = 2**30
MAX_INFLATED_BYTES = 2**28  # of a deflated DICOM file
MAX_DECODED_PIXELS = 256_000_000  # of the frames taken from one file together
MOST_IMAGES = 16  # of a study, unless ingest is told otherwise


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


def max_frames(most: int, width: int, height: int) -> int:
    """How many frames of this size to decode at most."""
    return min(most, MAX_DECODED_PIXELS // max(width * height, 1))


def too_large(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the image has over {MAX_PIXELS:,} pixels. Scale it down.")


def damaged(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: the image is damaged or cut short. Copy or export it again.")


def out_of_memory(name: str) -> RepsNetError:
    return RepsNetError(f"{name}: there is not enough memory to decode it. Scale it down.")
