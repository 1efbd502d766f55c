"""The worklist's signed reports as a source for `ingest`. A draft is never among them."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from repsnet.clinical.schemas import SignedStudy
from repsnet.clinical.worklist import Worklist
from repsnet.data.download import NotSentError, Wanted
from repsnet.data.ids import IdHasher
from repsnet.data.joining import ALREADY_THERE
from repsnet.data.patients import same_patient
from repsnet.data.readers.dicom_join import WantedTags, examine
from repsnet.data.readers.records import cell_text
from repsnet.data.rows import BadRowError, QAPair, SourceImage, SourceRow
from repsnet.data.source_loader import WORKLIST, Reading, Service
from repsnet.errors import RepsNetError
from repsnet.exports.signed import SignedReport
from repsnet.exports.statuses import YES_OR_NO
from repsnet.imaging.dicom.series import Instance, choose
from repsnet.imaging.dicom.study import read_header
from repsnet.pacs import Pacs, PacsInstance, checked_url
from repsnet.storage.files import Uri

_UNDRAFTED = "it had no draft, so it may not be the model's kind of study; --own-flags adds it"


def signed_reports(database: Uri, pacs: str | None = None) -> Service:
    """`pacs` is the DICOMweb address of the archive that the worklist's studies came from."""
    url = checked_url(pacs) if pacs else None
    return Service("the worklist", WORKLIST, partial(_read, os.fspath(database), url))


def _read(database: str, pacs: str | None, reading: Reading) -> Iterator[SourceRow]:
    log, hasher, tags = reading.log, IdHasher(reading.options), WantedTags(reading.options)
    log.id_key = None if reading.plain_ids else hasher.fingerprint
    # Or a chest model would learn from every head CT that a reader has reported by hand.
    only_drafted = reading.options.append and not reading.options.own_flags
    archived: list[tuple[SourceRow, SignedStudy]] = []
    with closing(Worklist(database, create=False)) as store:
        for study in store.signed_studies():
            try:
                row = _row(study, hasher, reading.plain_ids)
                if study.report.addenda:
                    log.leave_out_amended(row.where, [hasher.name("study", study.uid)])
                elif reading.is_known(row):  # its images stay as they were signed
                    log.leave_out(row.where, ALREADY_THERE)
                elif only_drafted and not study.report.model:
                    log.leave_out(row.where, _UNDRAFTED)
                elif study.source == "pacs":
                    archived.append((row, study))
                else:
                    posted = list(store.files(study.id))
                    yield _with_posted(row, study, posted, tags)
            except BadRowError as error:
                log.fault(_where(study), error)
    hasher.save_map()
    if archived:
        yield from _from_pacs(archived, pacs, tags, reading)


def _where(study: SignedStudy) -> str:
    return f"worklist, study {study.id}"


def _row(study: SignedStudy, hasher: IdHasher, plain_ids: bool) -> SourceRow:
    """A study's row without its images. Among plain ids, its patient is looked for as by a tag."""
    report = study.report
    patient = report.tags.get("PatientID") or None
    return SourceRow(
        _where(study),
        hasher.hashed("study", study.uid),
        (),
        _answers(report),
        patient_id=None if plain_ids or not patient else hasher.hashed("patient", patient),
        patient_tag=patient,
        context=cell_text(report.context, "context"),
        metadata={"drafted_by": report.model} if report.model else {},
    )


def _answers(report: SignedReport) -> tuple[QAPair, ...]:
    """Training reads findings from the text, if there is one."""
    pairs = [
        QAPair(section.question, text, section.kind, category="signed")
        for section in report.sections
        if (text := cell_text(section.text, "report"))
    ]
    if not report.text:
        pairs += [
            QAPair(finding.question, YES_OR_NO[finding.status], "closed", category="signed")
            for finding in report.findings
        ]
    return tuple(pairs)


def _with_posted(
    row: SourceRow, study: SignedStudy, posted: Sequence[bytes], tags: WantedTags
) -> SourceRow:
    try:
        headers = [
            read_header(io.BytesIO(data), str(number), "", tags.keywords)
            for number, data in enumerate(posted)
        ]
    except RepsNetError:
        raise BadRowError("a file of it is no image") from None
    files = [header for header in headers if header]
    if len(files) < len(posted):
        if study.late:  # only DICOM files have ids, to tell which these are
            raise BadRowError("it has images that its signer has not seen")
        images = (SourceImage(str(number), data) for number, data in enumerate(posted, start=1))
        return replace(tags.added_to(row, files), images=tuple(images))
    seen = {image.uid for image in study.report.images}
    chosen = choose((file for file in files if file.uid in seen or not seen), len(files))
    images = (SourceImage(it.file, posted[int(it.file)], it.view) for it in chosen)
    return replace(tags.added_to(row, chosen), images=tuple(images))


def _from_pacs(
    studies: Sequence[tuple[SourceRow, SignedStudy]],
    url: str | None,
    tags: WantedTags,
    reading: Reading,
) -> Iterator[SourceRow]:
    if not url:
        raise RepsNetError(
            "the images of the worklist's signed studies are in a PACS. Give its address with "
            "--pacs, as for `serve`."
        )
    Pacs(url).study(studies[0][1].uid)  # a wrong address is not waited for, nor a study's fault
    seen = [frozenset(image.uid for image in study.report.images) for _, study in studies]
    wanted = [
        Wanted(url, study.uid, partial(_is_among, uids))
        for (_, study), uids in zip(studies, seen, strict=True)
    ]
    results = reading.download.fetch(
        wanted, partial(examine, tags=tags.keywords), "fetching studies"
    )
    for (row, _), uids, result in zip(studies, seen, results, strict=True):
        if isinstance(result, NotSentError):
            reading.log.fault(row.where, BadRowError(str(result)))
            continue
        files = [found for found in result.values() if isinstance(found, Instance)]
        # Nobody can mend these two, so as faults they would stop every later run.
        if not files or len(files) < len(uids):
            reading.log.leave_out(row.where, "the PACS lacks images that its signer saw")
        elif not all(same_patient(file.patient, row.patient_tag) for file in files):
            reading.log.leave_out(row.where, "the PACS now has it under another patient")
        else:
            chosen = choose(files, len(files))
            images = (SourceImage(str(n), it.file, it.view) for n, it in enumerate(chosen, start=1))
            yield replace(tags.added_to(row, chosen), images=tuple(images))


def _is_among(uids: frozenset[str], instance: PacsInstance) -> bool:
    return instance.uid in uids
