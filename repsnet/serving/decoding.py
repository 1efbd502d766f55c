"""Every route's images: decoded a file at a time in bounded memory, and reduced at once."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Generic, TypeVar

from PIL import Image

from repsnet.exports.study_identity import File
from repsnet.imaging.decode import chosen_uploads, decode_frames
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.resize import resize
from repsnet.imaging.sampling import spread
from repsnet.serving.sizes import check_memory, sizes_of, study_peak

_LIGHT_BYTES = 160 * 10**6  # to decode a file: a DICOM of 2,048 x 2,048 pixels is light
_SMALL_STUDY = 32_000_000  # pixels: two radiographs of any detector
_COPIES = 5  # of whole images that are sent back: decoded, encoded, zipped, and on their way

T = TypeVar("T")
Reduce = Callable[[Image.Image, int], T]


@dataclass(frozen=True)
class DecodedStudy(Generic[T]):
    images: list[T]
    left_out: int  # files that are no image of the patient

    @property
    def warnings(self) -> list[str]:
        files = "1 file was" if self.left_out == 1 else f"{self.left_out} files were"
        cause = "dose pages, documents and the like are not images of the patient"
        return [f"{files} left out of the study: {cause}."] if self.left_out else []


def for_model(image: Image.Image, side: int) -> Image.Image:
    """The model's own resizing, which changes nothing when the model does it again."""
    if image.width * image.height <= side**2:
        return image
    return resize(image, side).convert(image.mode)


class UploadDecoder:
    """One thread for light files and one for heavy ones, so a light one never waits for those."""

    def __init__(self) -> None:
        self._light = ThreadPoolExecutor(1, "repsnet-light")
        self._heavy = ThreadPoolExecutor(1, "repsnet-heavy")
        self._large_study = asyncio.Lock()  # half-decoded ones would add up

    async def study(self, files: Sequence[File], side: int, reduce: Reduce[T]) -> DecodedStudy[T]:
        """The images of `decode_study`, each reduced to about `side` pixels square."""
        sizes = await self._run(0, sizes_of, files)
        check_memory(study_peak(sizes, side), "image")
        frames = [pixels for size in sizes for pixels in size.frames]
        large = sum(frames) > _SMALL_STUDY or len(frames) > MOST_IMAGES
        async with self._large_study if large else nullcontext():
            chosen = await self._run(max(size.peak for size in sizes), chosen_uploads, files)
            peaks = {id(file): size.peak for file, size in zip(files, sizes, strict=True)}
            groups = [
                await self._run(peaks[id(file)], _reduced, file, side, reduce) for file in chosen
            ]
        return DecodedStudy(spread(groups, MOST_IMAGES), len(files) - len(chosen))

    async def whole(self, files: Sequence[File], work: Callable[[], T]) -> T:
        """Run `work`, which decodes these files itself and sends them back at their full size."""
        sizes = await self._run(0, sizes_of, files)
        needed = max(study_peak(sizes, None), _COPIES * sum(size.kept() for size in sizes))
        check_memory(needed, "image")
        async with self._large_study if needed > _LIGHT_BYTES else nullcontext():
            return await self._run(needed, work)

    async def _run(self, needed: int, work: Callable[..., T], *arguments: object) -> T:
        thread = self._heavy if needed > _LIGHT_BYTES else self._light
        return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)


def _reduced(file: File, side: int, reduce: Reduce[T]) -> list[T]:
    return [reduce(image, side) for image in decode_frames(*file)]
