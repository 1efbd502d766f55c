"""Drafts one claimed study, by the path that a request to /v1/report takes."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import replace

from anyio import to_thread
from fastapi import HTTPException

from repsnet.clinical.claims import Claim
from repsnet.clinical.polling import Poller, chosen_files, is_outage, sample
from repsnet.clinical.schemas import Draft, Images, marker_of
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.exports.reviewed import StudyReport
from repsnet.exports.signed import ImageReference
from repsnet.exports.study_identity import STUDY_TAGS, File, origin_of
from repsnet.imaging.modality import list_modalities, tagged_modality
from repsnet.inference.inputs import StudyInput
from repsnet.inference.planning import chosen_findings
from repsnet.inference.replies import UNFAMILIAR, Reply
from repsnet.inference.templates import filled
from repsnet.pacs import Pacs, PacsError
from repsnet.serving.decoding import UploadDecoder
from repsnet.serving.handlers import RequestHandler
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import BusyError, Job
from repsnet.serving.review.schemas import SIDE, for_page, pictures

_WAIT = 5.0  # seconds, while the PACS or the model is away
_MOST_ATTEMPTS = 5  # a study may be what kills its replica


def _marker(uids: Sequence[str], patient_id: str) -> str:
    """The same for a posted study and for the PACS's copy of it."""
    return marker_of(sorted(uids), patient_id)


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
        files = await to_thread.run_sync(self._worklist.files, claim.row.id)
        origin = await to_thread.run_sync(origin_of, files)
        marker = _marker([it.uid for it in origin.instances], origin.tag("PatientID"))
        return await self._drafted(claim, files, marker, claim.row.modalities.split())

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
        marker = _marker([image.uid for image in images], study.patient_id)
        if await to_thread.run_sync(intake.is_current, claim, marker):
            return None
        modalities = [image.modality for image in images]
        fetched = sample(images) if self._not_for(modalities) else images
        try:
            files = await to_thread.run_sync(chosen_files, pacs, fetched)
            draft = await self._drafted(claim, files, marker, modalities)
        except PacsError as error:
            return await self._refused(claim, error, marker)
        except RepsNetError as error:
            return Draft(Images(marker=marker), note=str(error))
        frames = max(draft.images.frames, len(images))
        unlisted = {key: value for key, value in draft.tags.items() if key not in sighting.tags}
        return replace(
            draft, images=draft.images.model_copy(update={"frames": frames}), tags=unlisted
        )

    async def _refused(self, claim: Claim, error: PacsError, marker: str = "") -> Draft | None:
        """The PACS finds the study, and will not give it. Only an outage is waited out."""
        if is_outage(error):
            raise error
        if claim.row.attempts >= _MOST_ATTEMPTS:
            return Draft(Images(marker=marker), note=str(error))
        wait = _WAIT * 2**claim.row.attempts
        await to_thread.run_sync(self._worklist.intake.postpone, claim, wait, str(error), True)
        return None

    async def _drafted(
        self, claim: Claim, files: list[File], marker: str, modalities: Sequence[str]
    ) -> Draft:
        if not files:
            raise RepsNetError("The study has no image of the patient.")
        origin = await to_thread.run_sync(origin_of, files)
        study = await self._decoder.study(files, SIDE, for_page)
        shown = await to_thread.run_sync(pictures, files, origin, study.images, self._server)
        images = Images(
            digest=shown.study,
            marker=marker,
            references=[
                ImageReference(
                    series=it.series, uid=it.uid, sop_class=it.tags.get("SOPClassUID", "")
                )
                for it in origin.instances
            ],
            frames=shown.frames,
            all_dicom=shown.all_dicom,
        )
        tags = {keyword: origin.tag(keyword) for keyword in STUDY_TAGS}
        tags = tags if claim.row.source == "pacs" else {}  # a posted study has them already
        draft = Draft(images, [b64decode(picture) for picture in shown.pictures], tags=tags)
        if note := self._not_for(modalities):
            return replace(draft, note=note)
        template = self._server.template(None)
        questions = [line.question for line in template.questions]
        kinds = [line.kind for line in template.questions]
        asked = StudyInput(
            (), questions, claim.row.context or None, kinds, self._server.info.heatmaps
        )
        try:
            reply = await self._handler.result(None, files, Job(asked), Reply)
        except HTTPException as error:
            return replace(draft, note=f"The model made no draft: {error.detail}")
        if any(UNFAMILIAR in warning for warning in reply.warnings):
            draft = replace(draft, unfamiliar_to=reply.model)
            if not self._server.modalities:  # then nothing else tells a CT from a radiograph
                return replace(draft, note=f"An image is {UNFAMILIAR}.")
        report = StudyReport(**dict(filled(template, reply)), study=shown.study)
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
