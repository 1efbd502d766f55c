"""A listed study's images for its reader. Slices are fetched when asked for, and not kept."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial

from repsnet.clinical.errors import ConflictError, NotFoundError
from repsnet.clinical.schemas import Viewed
from repsnet.clinical.worklist import Worklist
from repsnet.exports.signed import ImageReference
from repsnet.exports.study_identity import study_digest
from repsnet.imaging.layout import FrameRef
from repsnet.pacs import Pacs, PacsError, PacsUnavailableError
from repsnet.serving import limits
from repsnet.serving.decoding import OpenedStudy, UploadDecoder
from repsnet.serving.jobs import BusyError
from repsnet.serving.review.pictures import slice_lines
from repsnet.serving.worklist.fetching import contents_of, spooled

_CHANGED = "This study's images have changed since it was drafted. Open it again in a moment."


class Viewer:
    def __init__(self, worklist: Worklist, pacs: Pacs | None, decoder: UploadDecoder) -> None:
        self._worklist, self._pacs, self._decoder, self._open = worklist, pacs, decoder, 0

    async def slices(self, study: Viewed, number: int, wanted: slice) -> AsyncGenerator[str]:
        if number >= len(study.images.series):
            raise NotFoundError("series: the study has none of that number. Open it again.")
        series = study.images.series[number]
        if not (positions := series.positions[wanted]):
            return
        places = {at: place for place, at in enumerate(dict(series.frames[wanted]))}
        async with self.opened(study, [study.images.references[at] for at in places]) as opened:
            if study.posted is None:
                frames = [FrameRef(places[at], frame) for at, frame in series.frames[wanted]]
            else:
                frames = list(opened.layout.series[number].frames[wanted])
            lines = slice_lines(opened, self._decoder, [(number, series.axis, positions, frames)])
            async with aclosing(lines):
                async for piece in lines:
                    yield piece

    @asynccontextmanager
    async def opened(
        self, study: Viewed, images: Sequence[ImageReference]
    ) -> AsyncIterator[OpenedStudy]:
        """As `contents_of` chooses its files."""
        if self._open >= limits.FETCHES:
            raise BusyError("The server is fetching too many studies. Try again in a moment.")
        if study.posted is None and not images:
            raise ConflictError("This study's images could not be read. Draft it again.")
        self._open += 1
        try:
            async with spooled(contents_of(study, self._worklist, self._pacs, images)) as files:
                if study.posted is not None:
                    digest = await self._decoder.read(files, partial(study_digest, files))
                    if digest != study.images.digest:
                        raise ConflictError(_CHANGED)
                opened = await self._decoder.open(files)
                if study.posted is None and len(opened.found.files) != len(images):
                    raise ConflictError(_CHANGED)
                yield opened
        except PacsUnavailableError as error:
            raise BusyError(str(error)) from None
        except PacsError as error:
            raise ConflictError(str(error)) from None
        finally:
            self._open -= 1
