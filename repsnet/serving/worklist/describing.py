"""What the worklist keeps of a study's files: which they were, and which holds each slice."""

from collections.abc import Sequence

from repsnet.clinical.schemas import Images, StoredSeries, marker_of
from repsnet.exports.signed import ImageReference
from repsnet.exports.study_identity import StudyIdentity, origin_of
from repsnet.serving.decoding import OpenedStudy, UploadDecoder
from repsnet.serving.review.pictures import frames_in, outlines

TAGS = ("SOPClassUID",)  # to open a study with


def images_marker(uids: Sequence[str], patient_id: str) -> str:
    """The same for a posted study and for the PACS's copy of it."""
    return marker_of(sorted(uids), patient_id)


async def described(study: OpenedStudy, decoder: UploadDecoder) -> tuple[Images, StudyIdentity]:
    return await decoder.read(study.files, lambda: _described(study))


def _described(study: OpenedStudy) -> tuple[Images, StudyIdentity]:
    origin = origin_of(study.files)
    headers = {at: it.header for at, it in enumerate(study.found.files) if it.header and it.frames}
    places = {at: place for place, at in enumerate(headers)}
    images = Images(
        digest=origin.digest,
        marker=images_marker([it.uid for it in origin.instances], origin.tag("PatientID")),
        references=[
            ImageReference(series=it.series, uid=it.uid, sop_class=it.tags.get("SOPClassUID", ""))
            for it in headers.values()
        ],
        pictures=len(study.layout.stills),
        series=[
            StoredSeries(
                **dict(outline),
                frames=[(places[ref.file], ref.frame) for ref in one.frames if ref.file in places],
            )
            for outline, one in zip(outlines(study), study.layout.series, strict=True)
        ],
        frames=frames_in(study),
        all_dicom=not origin.others,
    )
    return images, origin
