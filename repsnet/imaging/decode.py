"""One file's bytes as pictures, for callers that need no study."""

from PIL import Image

from repsnet.imaging import limits
from repsnet.imaging.image_file import file_frames, inspect_file
from repsnet.imaging.sampling import uniform_sample
from repsnet.imaging.sources import source_of


def decode_image(data: bytes, name: str) -> Image.Image:
    """The image; of a multi-frame file, the middle frame."""
    return decode_frames(data, name, 1)[0]


def decode_frames(data: bytes, name: str, limit: int = limits.MOST_IMAGES) -> list[Image.Image]:
    """Upright images as 8-bit "L" (if grayscale) or "RGB", with no tag but the modality."""
    source = source_of((data, name))
    file = inspect_file(source)
    if file.page:
        from repsnet.imaging.dicom.pages import PageError  # pydicom is slow to import

        raise PageError(name, file.page)
    chosen = uniform_sample(range(file.frames), limits.max_frames(limit, file.width, file.height))
    return [frame.image for frame in file_frames(source, file, chosen)]
