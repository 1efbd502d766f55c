"""Every route's images: opened by their headers, and decoded as a stream in bounded memory."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from repsnet.imaging.layout import Layout, arrange
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.opening import StudyFiles, study_files, study_of
from repsnet.imaging.sources import Source, expand
from repsnet.imaging.study import StudyImages
from repsnet.serving import limits
from repsnet.serving.sizes import COLOURS_TAG, DecodeCost, check_memory, cost_of, reading_cost

_LIGHT_BYTES = 180 * 10**6  # to decode a file: a DICOM of 2,048 x 2,048 pixels is light
_SMALL_STUDY = 32_000_000  # pixels: two radiographs of any detector
_COPIES = 5  # of whole images that are sent back: decoded, encoded, zipped, and on their way
_VIDEO_HEADERS = 400 * 10**6  # bytes to count the frames of the largest

T = TypeVar("T")


@dataclass(frozen=True)
class OpenedStudy:
    """A study whose headers are read, and within the limits. Nothing of it is decoded yet."""

    files: Sequence[Source]  # as they were sent
    found: StudyFiles
    layout: Layout
    images: StudyImages
    cost: DecodeCost


class UploadDecoder:
    """A light study has a thread of its own, and never waits for a heavy one or for a series.

    The others share an allowance of memory. A series keeps its share until its last slice.
    """

    def __init__(self) -> None:
        self._light = ThreadPoolExecutor(1, "repsnet-light")
        self._heavy = ThreadPoolExecutor(1, "repsnet-heavy")
        self._series = ThreadPoolExecutor(2, "repsnet-series")
        self._taken, self._freed = 0, asyncio.Event()

    async def open(
        self, files: Sequence[Source], tags: Sequence[str] = (), left_out: int = 0
    ) -> OpenedStudy:
        """`tags` are kept in the headers of its DICOM files. `left_out` is `SentStudy`'s."""
        return await self.read(files, lambda: _opened(files, tags, left_out))

    async def read(self, files: Sequence[Source], work: Callable[[], T], slow: bool = False) -> T:
        """Run `work`, which reads these files' headers or bytes and decodes next to nothing."""
        needed, is_long = await asyncio.to_thread(_survey, files)
        async with self._thread(needed, is_long or slow) as thread:
            return await _run(thread, work)

    async def decode(self, study: OpenedStudy, kept: int, work: Callable[[], T]) -> T:
        """Run `work`, which decodes some of a study and holds `kept` bytes of it meanwhile."""
        async with self._thread_for(study, kept) as thread:
            return await _run(thread, work)

    async def stream(self, study: OpenedStudy, kept: int, items: Iterator[T]) -> AsyncGenerator[T]:
        """As `decode`, for each item. The next one is decoded while the caller has this one."""
        async with self._thread_for(study, kept) as thread:
            following = _run(thread, lambda: next(items, None))
            try:
                while (item := await following) is not None:
                    following = _run(thread, lambda: next(items, None))
                    yield item
            finally:
                following.cancel()

    async def whole(self, study: OpenedStudy, work: Callable[[], T]) -> T:
        """Run `work`, which decodes all of a study and sends it back at its full size."""
        check_memory(kept := _COPIES * study.cost.kept, "image")
        return await self.decode(study, kept, work)

    @asynccontextmanager
    async def _thread_for(self, study: OpenedStudy, kept: int) -> AsyncIterator[ThreadPoolExecutor]:
        is_long = bool(study.layout.series) or study.cost.still_pixels > _SMALL_STUDY
        async with self._thread(study.cost.peak + kept, is_long) as thread:
            yield thread

    @asynccontextmanager
    async def _thread(self, needed: int, is_long: bool) -> AsyncIterator[ThreadPoolExecutor]:
        if needed <= _LIGHT_BYTES and not is_long:
            yield self._light
            return
        most = limits.DECODING_BYTES // (2 if is_long else 1)  # series leave room for a large film
        while self._taken and self._taken + needed > most:
            await self._freed.wait()
        self._taken += needed
        try:
            yield self._series if is_long else self._heavy
        finally:
            self._taken -= needed
            self._freed.set()
            self._freed.clear()


def _run(thread: ThreadPoolExecutor, work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(thread, work)


def _survey(files: Sequence[Source]) -> tuple[int, bool]:
    """The memory that reading their headers may take, and whether that may take long."""
    costs = [reading_cost(file) for file in expand(files)]
    needed = max((_VIDEO_HEADERS if cost is None else cost for cost in costs), default=0)
    return needed, len(costs) > MOST_IMAGES or None in costs


def _opened(files: Sequence[Source], tags: Sequence[str], left_out: int) -> OpenedStudy:
    found = study_files(files, (COLOURS_TAG, *tags))
    found.left_out += Counter({"not one of its images": left_out})
    layout = arrange(found.files)
    cost = cost_of(found, layout)
    return OpenedStudy(files, found, layout, study_of(found, lazy_stills=True), cost)
