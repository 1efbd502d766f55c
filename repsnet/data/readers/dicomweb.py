"""A PACS's studies, read as a folder's would be. Only those that have a report are fetched."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

from repsnet.data.download import NotSentError, Wanted, find_studies
from repsnet.data.readers.dicom import document_reports, given_reports
from repsnet.data.readers.dicom_join import DicomJoin, examine, unpadded
from repsnet.data.rows import SourceRow
from repsnet.data.source_loader import DICOMWEB, Reading, Service
from repsnet.errors import RepsNetError
from repsnet.pacs import PacsStudy, checked_url


def pacs_source(url: str) -> Service:
    url = checked_url(url)
    return Service(url, DICOMWEB, partial(_read, url))


def _read(url: str, reading: Reading) -> Iterator[SourceRow]:
    options, join = reading.options, DicomJoin(reading.options, reading.log)
    reports = given_reports(options, reading.log, join)
    keys = set(reports.keys()) if reports else set()  # a faulty table shows before the search
    studies = find_studies(url, options)

    def fetch(chosen: Sequence[PacsStudy], *, images: bool) -> Iterator[PacsStudy]:
        """Give the join their images or their SRs, and yield the studies that had no fault."""
        takes = attrgetter("is_image" if images else "is_report")
        wanted = [Wanted(url, it.uid, takes, f"{it.patient_id} {it.accession}") for it in chosen]
        read = partial(examine, tags=join.tags.keywords, reports=not images)
        results = reading.download.fetch(
            wanted, read, "fetching " + ("studies" if images else "SRs")
        )
        for study, result in zip(chosen, results, strict=True):
            if isinstance(result, NotSentError) or (images and not result):
                fault = str(result or "its study has no image")
                join.add_unfetched(study.uid, study.accession, study.patient_id, fault)
                continue
            for uid, found in result.items():
                join.add(f"{study.uid}/{uid}", found)
            yield study

    if reports is None:
        studies = list(fetch(studies, images=False))
        reports = document_reports(join.reports, options, join)
        if not (keys := set(reports.keys())):
            raise RepsNetError(
                f"none of the {len(studies):,} studies in {url} holds a verified SR. Give their "
                "reports with --reports, as a table or as HL7 files."
            )
    keys, reported = set(map(unpadded, keys)), []
    for study in studies:
        if keys.isdisjoint(map(unpadded, filter(None, (study.uid, study.accession)))):
            join.add_unfetched(study.uid, study.accession, study.patient_id)
        else:
            reported.append(study)
    list(fetch(reported, images=True))
    yield from reports.rows()
    join.finish()
