"""Finds and fetches a study's earlier one, in the PACS or among those that were posted."""

from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from anyio import to_thread

from repsnet.clinical import earlier
from repsnet.clinical.polling import sample, sighting_of
from repsnet.clinical.schemas import Earlier, Sighting
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError
from repsnet.imaging.dicom.series import Instance
from repsnet.imaging.formats import NoImageError
from repsnet.imaging.identity import check_earlier
from repsnet.pacs import Pacs, PacsInstance
from repsnet.serving.decoding import OpenedStudy, UploadDecoder
from repsnet.serving.review.pictures import still_pictures
from repsnet.serving.worklist.describing import TAGS, described
from repsnet.serving.worklist.fetching import retrieved, spooled

_MOST_CANDIDATES = 20  # each costs a few requests


@dataclass(frozen=True)
class Comparison:
    study: OpenedStudy
    stored: Earlier
    pictures: list[bytes]


class EarlierFinder:
    def __init__(self, worklist: Worklist, pacs: Pacs | None, decoder: UploadDecoder) -> None:
        self._worklist, self._pacs, self._decoder = worklist, pacs, decoder

    async def find(
        self, study: OpenedStudy, tags: earlier.Tags, files: AsyncExitStack
    ) -> Comparison | None:
        """The latest that is comparable. If it cannot be read, no older one takes its place.

        Its files last as long as `files`.
        """
        headers = _headers(study)
        own = Sighting(dict(tags), tuple(header.modality for header in headers))
        for other, posted in await to_thread.run_sync(self._candidates, own):
            uid, instances = other.tags["StudyInstanceUID"], list[PacsInstance]()
            if posted is None:
                assert self._pacs
                instances = await to_thread.run_sync(self._pacs.instances, uid)
                images = [it for it in instances if it.is_image]
                firsts = sample(list({it.series: it for it in images}.values()))
                probe, whole = (retrieved(self._pacs, these) for these in (firsts, images))
            else:
                probe, whole = (self._worklist.files(posted) for _ in range(2))
            if earlier.is_comparable(headers, await self._probed(probe)):
                fetched = await files.enter_async_context(spooled(whole))
                opened = await self._decoder.open(fetched, TAGS)
                _check_patient(study, opened)
                return await self._comparison(opened, other, posted, instances)
        return None

    def _candidates(self, own: Sighting) -> list[tuple[Sighting, int | None]]:
        """Each with its id if it was posted: then the PACS may have no more than its report."""
        if not (patient := earlier.patient_of(own.tags)) or not own.tags.get("StudyDate"):
            return []
        posted = earlier.posted_studies(self._worklist.database, patient)
        archived = map(sighting_of, self._pacs.studies_of(patient) if self._pacs else ())
        listed: list[tuple[int | None, Sighting]]
        listed = [*((None, it) for it in archived), *posted.items()]
        by_uid = {it.tags["StudyInstanceUID"]: (it, place) for place, it in listed}
        found = earlier.candidates(own, [it for it, _ in by_uid.values()])[:_MOST_CANDIDATES]
        return [by_uid[it.tags["StudyInstanceUID"]] for it in found]

    async def _probed(self, contents: Iterable[bytes]) -> list[Instance]:
        async with spooled(contents) as files:
            try:
                return _headers(await self._decoder.open(files)) if files else []
            except NoImageError:
                return []

    async def _comparison(
        self,
        opened: OpenedStudy,
        listed: Sighting,
        posted: int | None,
        instances: Sequence[PacsInstance],
    ) -> Comparison:
        images, _ = await described(opened, self._decoder)
        tags = {keyword: value for keyword, value in listed.tags.items() if value}
        uid, patient = tags["StudyInstanceUID"], tags["PatientID"]
        stored = Earlier(uid=uid, posted=posted, tags=tags, images=images)
        database = self._worklist.database
        if text := await to_thread.run_sync(earlier.signed_text, database, uid, patient):
            stored.report, stored.report_source = text, "worklist"
        elif self._pacs:
            reports = retrieved(self._pacs, [it for it in instances if it.is_report])
            if text := await to_thread.run_sync(earlier.archived_text, reports, patient):
                stored.report, stored.report_source = text, "pacs"
        return Comparison(opened, stored, await still_pictures(opened, self._decoder))


def _headers(study: OpenedStudy) -> list[Instance]:
    return [file.header for file in study.found.files if file.header and file.frames]


def _check_patient(study: OpenedStudy, other: OpenedStudy) -> None:
    try:
        check_earlier(study.images.identity, other.images.identity)
    except RepsNetError:
        raise RepsNetError(
            "it has this PatientID, but its files give another name, birth date or time."
        ) from None
