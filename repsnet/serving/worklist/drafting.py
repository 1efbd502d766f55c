"""Drafts one claimed study, by the path that a request to /v1/report takes."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from anyio import to_thread
from fastapi import HTTPException

from repsnet.clinical.claims import Claim
from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.polling import Poller, is_outage, sample
from repsnet.clinical.schemas import Draft, Images
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.exports.reviewed import StudyReport
from repsnet.exports.study_identity import STUDY_TAGS
from repsnet.imaging.modality import list_modalities, tagged_modality
from repsnet.imaging.sources import Source
from repsnet.inference.inputs import StudyInput
from repsnet.inference.planning import chosen_findings
from repsnet.inference.replies import UNFAMILIAR, Reply
from repsnet.inference.templates import filled
from repsnet.pacs import Pacs, PacsError
from repsnet.serving.decoding import OpenedStudy, UploadDecoder
from repsnet.serving.handlers import RequestHandler, Studies
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import BusyError, Job
from repsnet.serving.review.pictures import still_pictures
from repsnet.serving.worklist.comparing import Comparison, EarlierFinder
from repsnet.serving.worklist.describing import TAGS, described, images_marker
from repsnet.serving.worklist.fetching import retrieved, spooled

_WAIT = 5.0  # seconds, while the PACS or the model is away
_MOST_ATTEMPTS = 5  # a study may be what kills its replica


class Drafter:
    def __init__(
        self,
        worklist: Worklist,
        pacs: tuple[Pacs, Poller] | None,
        handler: RequestHandler,
        decoder: UploadDecoder,
        server: ServerInfo,
    ) -> None:
        self._worklist, self._pacs = worklist, pacs
        self._handler, self._decoder, self._server = handler, decoder, server
        self._finder = EarlierFinder(worklist, pacs[0] if pacs else None, decoder)

    async def draft(self, claim: Claim) -> None:
        """Ends the claim, unless something unforeseen is raised: then its lease runs out."""
        intake = self._worklist.intake
        try:
            if claim.row.attempts > _MOST_ATTEMPTS:
                raise RepsNetError(f"Drafting failed {_MOST_ATTEMPTS} times. The log says where.")
            draft = await (self._posted if claim.row.source == "posted" else self._found)(claim)
        except (PacsError, StorageUnavailableError, BusyError) as error:
            return await to_thread.run_sync(intake.postpone, claim, _WAIT, str(error))
        except RepsNetError as error:
            draft = Draft(Images(), note=str(error))
        await to_thread.run_sync(intake.finish, claim, draft)

    async def _posted(self, claim: Claim) -> Draft:
        async with spooled(self._worklist.files(claim.row.id)) as files:
            return await self._drafted(claim, files, claim.row.modalities.split())

    async def _found(self, claim: Claim) -> Draft | None:
        """None if the draft that it has will do, or if the study has been given back."""
        assert self._pacs
        (pacs, poller), intake = self._pacs, self._worklist.intake
        if not (study := await to_thread.run_sync(pacs.study, claim.row.uid)):
            gone = Draft(Images(), note="The PACS no longer has this study.")
            return None if claim.row.revision else gone
        sighting = await to_thread.run_sync(poller.sighting, study)
        if sighting.marker != claim.row.marker:  # it has changed since the last poll
            await to_thread.run_sync(poller.changed, study)
            return None
        try:
            instances = await to_thread.run_sync(pacs.instances, study.uid)
        except PacsError as error:
            if claim.row.revision:  # it is listed, and keeps its draft
                raise
            return await self._refused(claim, error)
        images = [it for it in instances if it.is_image]
        marker = images_marker([image.uid for image in images], study.patient_id)
        if await to_thread.run_sync(intake.is_current, claim, marker):
            return None
        modalities = [image.modality for image in images]
        fetched = sample(images) if self._not_for(modalities) else images
        try:
            async with spooled(retrieved(pacs, fetched)) as files:
                draft = await self._drafted(claim, files, modalities)
        except PacsError as error:
            return await self._refused(claim, error, marker)
        except DatabaseUnavailableError:
            raise
        except RepsNetError as error:
            return Draft(Images(marker=marker), note=str(error))
        listed = {"marker": marker, "frames": max(draft.images.frames, len(images))}
        unlisted = {key: value for key, value in draft.tags.items() if key not in sighting.tags}
        return replace(draft, images=draft.images.model_copy(update=listed), tags=unlisted)

    async def _refused(self, claim: Claim, error: PacsError, marker: str = "") -> Draft | None:
        """The PACS finds the study, and will not give it. Only an outage is waited out."""
        if is_outage(error):
            raise error
        if claim.row.attempts >= _MOST_ATTEMPTS:
            return Draft(Images(marker=marker), note=str(error))
        wait = _WAIT * 2**claim.row.attempts
        await to_thread.run_sync(self._worklist.intake.postpone, claim, wait, str(error), True)
        return None

    async def _drafted(self, claim: Claim, files: list[Source], modalities: Sequence[str]) -> Draft:
        if not files:
            raise RepsNetError("The study has no image of the patient.")
        study = await self._decoder.open(files, TAGS)
        images, origin = await described(study, self._decoder)
        tags = {keyword: origin.tag(keyword) for keyword in STUDY_TAGS}
        tags = tags if claim.row.source == "pacs" else {}  # a posted study has them already
        note = self._not_for(modalities)
        if sampled := bool(note) and claim.row.source == "pacs":
            images.series = []  # a few slices must not pass for it
        draft = Draft(images, await still_pictures(study, self._decoder, evenly=sampled), tags=tags)
        if note:
            return replace(draft, note=note)
        try:
            return await self._compared(claim, study, draft)
        except HTTPException as error:
            return replace(draft, note=f"The model made no draft: {error.detail}")

    async def _compared(self, claim: Claim, study: OpenedStudy, draft: Draft) -> Draft:
        """With the earlier study, or, if that cannot be had, without it and with the cause."""
        cause = ""
        if claim.row.state != "signed":  # which keeps the earlier study that its signer saw
            tags = claim.row.tags | {"StudyInstanceUID": claim.row.uid}
            try:
                async with AsyncExitStack() as files:
                    if earlier := await self._finder.find(study, tags, files):
                        return await self._answered(claim, study, draft, earlier)
            except DatabaseUnavailableError:
                raise
            except (RepsNetError, HTTPException) as error:  # if it is the study's, it comes again
                cause = error.detail if isinstance(error, HTTPException) else str(error)
        note = (
            cause and f"This draft makes no comparison, for no earlier study could be read: {cause}"
        )
        images = draft.images.model_copy(update={"earlier_note": note})
        draft = await self._answered(claim, study, replace(draft, images=images), None)
        if note and draft.report:
            draft.report.warnings.append(note)
        return draft

    async def _answered(
        self, claim: Claim, study: OpenedStudy, draft: Draft, earlier: Comparison | None
    ) -> Draft:
        template = self._server.template(None)
        questions = [line.question for line in template.questions]
        kinds = [line.kind for line in template.questions]
        asked = StudyInput(
            (), questions, claim.row.context or None, kinds, self._server.info.heatmaps
        )
        studies = Studies(study)
        if earlier:
            draft = replace(draft, earlier=earlier.stored, earlier_pictures=earlier.pictures)
        if earlier and self._server.info.earlier:  # else it is for the reader alone
            studies = Studies(study, earlier.study)
            asked = replace(asked, earlier_report=earlier.stored.report)
        reply = await self._handler.result(None, studies, Job(asked), Reply)
        if any(UNFAMILIAR in warning for warning in reply.warnings):
            draft = replace(draft, unfamiliar_to=reply.model)
            if not self._server.modalities:  # then nothing else tells a CT from a radiograph
                return replace(draft, note=f"An image is {UNFAMILIAR}.")
        report = StudyReport(**dict(filled(template, reply)), study=draft.images.digest)
        return replace(
            draft, report=report, chosen=chosen_findings(self._server.task, reply.answers)
        )

    def _not_for(self, modalities: Sequence[str]) -> str:
        """Why a study of these modalities gets no draft; "" if it gets one."""
        known = self._server.modalities
        others = {code for code in map(tagged_modality, modalities) if code and code not in known}
        if known and others:
            return f"The model is for {list_modalities(known)}, not {list_modalities(others)}."
        return "" if self._server.templates else "The model has no report of its own."
