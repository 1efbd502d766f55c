"""A listed study's files, from the PACS or the database, spooled while a block lasts."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial

from anyio import to_thread

from repsnet.clinical.schemas import Viewed
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError
from repsnet.exports.signed import ImageReference
from repsnet.imaging.limits import check_files
from repsnet.imaging.sources import Source
from repsnet.pacs import Pacs, PacsInstance
from repsnet.serving import limits
from repsnet.serving.spool import Spool


@asynccontextmanager
async def spooled(contents: Iterable[bytes]) -> AsyncIterator[list[Source]]:
    """`contents` are taken on a thread, one at a time."""
    with closing(Spool()) as spool:
        files, left = list[Source](), iter(contents)

        def add() -> bool:
            if (content := next(left, None)) is None:
                return False
            if spool.size + len(content) > limits.FETCHED_BYTES:
                most = limits.FETCHED_BYTES // 2**30
                raise RepsNetError(f"The study's images have over {most} GiB, too many to fetch.")
            stream = partial(spool.stream, spool.size, len(content))
            spool.append(content)
            files.append(Source(f"image {len(files) + 1}", stream))
            return True

        while await to_thread.run_sync(add):
            pass
        yield files


def retrieved(pacs: Pacs, instances: Sequence[PacsInstance]) -> Iterable[bytes]:
    check_files(len(instances), "The study")
    return map(pacs.retrieve, instances)


def contents_of(
    study: Viewed, worklist: Worklist, pacs: Pacs | None, images: Sequence[ImageReference]
) -> Iterable[bytes]:
    """Of a study in the PACS, these images; of a posted one, all its files."""
    if study.posted is not None:
        return worklist.files(study.posted)
    if not pacs:
        raise RepsNetError("This study's images are in a PACS. Start the server with --pacs.")
    return retrieved(
        pacs, [PacsInstance(study.uid, it.series, it.uid, it.sop_class, "") for it in images]
    )
