"""Turns the files that rows name into their studies' images: one patient's, and no pages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repsnet.data.image_ingestor import ImageIngestor
from repsnet.data.rows import BadRowError, IngestLog, SourceImage, SourceRow, counted
from repsnet.data.schema import StudyImage
from repsnet.data.studies import note_sampling
from repsnet.imaging.sampling import spread, uniform_sample

if TYPE_CHECKING:
    from repsnet.imaging.dicom.series import Instance


class RowFiles:
    """The image files of one source's rows. Those of a study's rows must be one patient's."""

    def __init__(self, limit: int, log: IngestLog) -> None:
        self._limit, self._log = limit, log
        self._pages: dict[str, set[str | int]] = defaultdict(set)  # files, by kind of page
        self._headers: dict[str, list[Instance]] = {}  # by study: a file for each set of tags

    def requested(self, row: SourceRow, ingestor: ImageIngestor) -> SourceRow:
        """The row with stand-ins for the files that are to be decoded."""
        if row.images[self._limit :]:
            row = self._screened(row)
        if row.images[self._limit :]:
            note_sampling(self._log, self._limit)
        return replace(
            row, images=tuple(map(ingestor.request, uniform_sample(row.images, self._limit)))
        )

    def images(
        self, row: SourceRow, ingestor: ImageIngestor
    ) -> tuple[tuple[StudyImage, ...], list[BadRowError]]:
        """A row's decoded images and faults. With neither, its files were all pages."""
        frames, headers, faults = [], [], []
        for file in row.images:
            try:
                decoded = ingestor.frames(file)
            except BadRowError as error:
                faults.append(error)
                continue
            headers += [decoded.header] if decoded.header else []
            if decoded.page:
                self._count(file, decoded.page)
                continue
            modalities = (decoded.modality,) if decoded.modality else file.modalities
            frames.append([StudyImage(sha256, file.view, modalities) for sha256 in decoded.hashes])
        if sum(map(len, frames)) > self._limit:
            note_sampling(self._log, self._limit)
        return tuple(spread(frames, self._limit)), faults + self._patient_faults(row, headers)

    def patient_tag(self, row: SourceRow, ingestor: ImageIngestor) -> str | None:
        """The PatientID of a row without faults, whose files therefore agree."""
        headers = (ingestor.frames(file).header for file in row.images)
        return min(
            (header.patient for header in headers if header and header.patient), default=None
        )

    def note_pages(self) -> None:
        for kind, files in self._pages.items():
            self._log.note(f"{counted(len(files), 'file')} passed over: {kind}.")

    def _screened(self, row: SourceRow) -> SourceRow:
        """The row without pages, checked for other patients' files before sampling hides them."""
        from repsnet.data.headers import header_if_readable  # pydicom is slow to import

        headers = [header_if_readable(file.content) for file in row.images]
        kept = []
        for file, header in zip(row.images, headers, strict=True):
            if header and header.page:
                self._count(file, header.page)
            else:
                kept.append(file)
        faults = self._patient_faults(row, [header for header in headers if header])
        return replace(row, images=tuple(kept), faults=(*row.faults, *faults))

    def _count(self, file: SourceImage, kind: str) -> None:
        self._pages[kind].add(file.content if isinstance(file.content, str) else hash(file.content))

    def _patient_faults(self, row: SourceRow, headers: Sequence["Instance"]) -> list[BadRowError]:
        if not headers:
            return []
        from repsnet.data.headers import check_one_patient

        files = [*self._headers.get(row.study_id or "", ()), *headers]
        try:
            check_one_patient(files)
        except BadRowError as error:
            return [error]
        if row.study_id:
            self._headers[row.study_id] = [*{(*it.identity.items(),): it for it in files}.values()]
        return []
