"""Loading of one source: its cohort's rows, then their images, then their splits."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from repsnet.data import limits
from repsnet.data.cohort import select
from repsnet.data.download import Download
from repsnet.data.ids import hash_ids
from repsnet.data.image_ingestor import ImageIngestor
from repsnet.data.joining import ALREADY_THERE, DatasetBuilder
from repsnet.data.options import IngestOptions, ReadRule
from repsnet.data.patient_tags import TaggedPatients
from repsnet.data.readers.folder import split_of_folder
from repsnet.data.readers.layouts import LAYOUTS
from repsnet.data.readers.source import IMAGE_NOT_FOUND, Source
from repsnet.data.readers.table import read_tables
from repsnet.data.row_files import RowFiles
from repsnet.data.rows import BadRowError, IngestLog, SourceRow
from repsnet.data.schema import Split, Study
from repsnet.data.splits import assign_splits, keep_apart
from repsnet.data.studies import DecodedRow, gather, without_placeholders
from repsnet.data.summary import DatasetOrigin
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.progress import Update, show

DICOMWEB, WORKLIST = "dicomweb", "worklist"

_TABLE, _DICOM = "table", "dicom"
_KIN = {_DICOM: DICOMWEB, DICOMWEB: _DICOM}  # formats that take the same flags
_READERS = {_TABLE: read_tables} | {name: layout.read for name, layout in LAYOUTS.items()}
_PROGRESS_ROWS = 1000
_ONLY_PAGES = "its files are only pages such as dose screens, and no image of the patient"
_NO_SPLIT = (
    'no split, though other rows have one by their cell or their folder; give every row a "split", '
    "or pass --resplit to ignore them all"
)


@dataclass(frozen=True)
class Reading:
    """What a service's reader works with."""

    options: IngestOptions
    log: IngestLog
    download: Download
    is_known: Callable[[SourceRow], bool]  # whether the dataset has the row's study and text
    plain_ids: bool  # whether the dataset has its patients' ids as they were written


@dataclass(frozen=True)
class Service:
    """A source that is not files: a PACS or a worklist. Its reader hashes its ids."""

    uri: str  # without credentials
    format: str
    read: Callable[[Reading], Iterator[SourceRow]]


class SourceLoader:
    def __init__(
        self,
        source: str | Service,
        options: IngestOptions,
        old: DatasetOrigin | None,
        *,
        train_only: bool = False,
    ) -> None:
        """`old` is of the dataset that is appended to."""
        formats = [*_READERS, DICOMWEB, WORKLIST]
        if options.format and options.format not in formats:
            raise RepsNetError(f"--format {options.format}: choose from {', '.join(formats)}.")
        self.source = Source(source) if isinstance(source, str) else source
        self.log, self.synthetic = IngestLog(), False
        self.format = _format_of(self.source, options)
        self.name = posixpath.basename(source) if isinstance(source, str) else self.format
        # A reader who starts from a model's draft is no fair test of it.
        train_only = train_only or (self.format == WORKLIST and old is not None)
        if old and old.read_rule and not options.own_flags:
            rule = old.read_rule
            first = old.sources[0].format
            if self.format not in (_TABLE, first, _KIN.get(first)):  # its columns are its own
                rule = ReadRule(where=rule.where, max_images=rule.max_images)
            options = options.inheriting(rule)
        changes: dict[str, object] = {"resplit": options.resplit or options.by_condition}
        if train_only:  # its own validation and test rows are training data too
            changes = {"resplit": True, "test_where": (), "validation_where": ()}
        self._options, self._train_only = options.model_copy(update=changes), train_only
        self.max_images = options.max_images
        # A dataset that has hashed only its tags' ids takes a key for just those.
        is_for_tags = old and old.tag_key and not old.id_key
        self._hashes_ids = bool(options.id_key or options.id_map) and not is_for_tags
        self._plain_ids = bool(old and not old.id_key)
        self._rows: list[SourceRow] = []
        self._files = RowFiles(options.max_images, self.log)
        self._folders: set[Split | None] = set()  # the splits that the images' folders name

    def read(self, ingestor: ImageIngestor, builder: DatasetBuilder, download: Download) -> None:
        """Read the source's text, and queue its images."""
        options, log = self._options, self.log
        if isinstance(self.source, Service):
            reading = Reading(options, log, download, builder.has_text_of, self._plain_ids)
            rows = self.source.read(reading)
        else:
            rows = self._noting_folders(_READERS[self.format](self.source, options, log))
            if self.format != _DICOM and self._hashes_ids:
                rows = hash_ids(rows, options, log)
        try:
            self._take(select(rows, options, log), ingestor, builder)
        except StorageUnavailableError:
            raise
        except RepsNetError as error:
            if options.given in (None, options.read_rule):
                raise
            cohort = "".join(f' --where "{condition}"' for condition in options.where)
            raise RepsNetError(
                f"{error}\nThe source is read with the dataset's flags{cohort and ':'}{cohort}. "
                "To read it with only those that you give, pass --own-flags."
            ) from error

    def add_to(
        self, ingestor: ImageIngestor, builder: DatasetBuilder, patients: TaggedPatients
    ) -> None:
        """Add what is new to the dataset, once the images are decoded."""
        options, log, earlier = self._options, self.log, builder.cases
        decoded = without_placeholders(list(self._decoded_rows(ingestor)), earlier, log)
        is_hashed = self.format == WORKLIST and not self._plain_ids
        if self.format not in _KIN and not is_hashed:  # or its reader has used the tags
            patients.name(decoded, earlier, log)
        if earlier:
            decoded = builder.join(decoded, options, log)
        decoded = keep_apart(
            decoded,
            earlier,
            options,
            log,
            train_only=self._train_only,
            may_hold_out_drafts=self.format in (*_KIN, WORKLIST),
        )
        studies = gather(decoded, earlier, options.max_images, log)
        builder.add(studies, assign_splits(studies, options, log, first=not earlier), log)

    def _noting_folders(self, rows: Iterable[SourceRow]) -> Iterator[SourceRow]:
        """The rows, with their folders' splits noted before the cohort can narrow them."""
        for row in rows:
            if row.images and not self._options.resplit:
                self._folders.add(self._folder_split(row))
            yield row

    def _folder_split(self, row: SourceRow) -> Split | None:
        assert isinstance(self.source, Source)
        paths = (image.content for image in row.images if isinstance(image.content, str))
        splits = {split_of_folder(path.removeprefix(f"{self.source.folder}/")) for path in paths}
        return splits.pop() if len(splits) == 1 else None

    def _take(
        self, rows: Iterable[SourceRow], ingestor: ImageIngestor, builder: DatasetBuilder
    ) -> None:
        for number, row in enumerate(rows, start=1):
            if number % _PROGRESS_ROWS == 0:
                show(Update(f"ingesting: {number:,} rows read", passing=True))
            # Images that are still there are compared, since they may have been replaced.
            if {e.cause for e in row.faults} == {IMAGE_NOT_FOUND} and builder.has_text_of(row):
                self.log.leave_out(row.where, ALREADY_THERE)
                continue
            self._rows.append(self._files.requested(row, ingestor))
        if len(self._folders) > 1 and not any(row.split for row in self._rows):
            self._rows = [replace(row, split=self._folder_split(row)) for row in self._rows]
            self.log.note("The splits are those that the images' folders name.")

    def _decoded_rows(self, ingestor: ImageIngestor) -> Iterator[DecodedRow]:
        divided = any(row.split for row in self._rows)
        self._rows.reverse()
        while self._rows:  # rows are let go as they are decoded
            row = self._rows.pop()
            images, unfit = self._files.images(row, ingestor)
            faults = [*row.faults, *_overlong(row), *unfit]
            if divided and not row.split and not row.faults:
                faults.append(BadRowError(_NO_SPLIT))
            if faults:
                self.log.fault(row.where, *faults)
                continue
            if not images:
                self.log.leave_out(row.where, _ONLY_PAGES)
                continue
            name = row.study_id or "+".join(image.sha256[:16] for image in images)
            study = Study(name, images, row.patient_id, row.context, row.metadata)
            self.synthetic |= row.synthetic
            tag = row.patient_tag or self._files.patient_tag(row, ingestor)
            yield DecodedRow(row.where, study, row.answers, row.split, row.named_by_files, tag)
        self._files.note_pages()


def image_files(uri: str, options: IngestOptions) -> set[str]:
    """The URIs of the images that a source names, wherever they lie."""
    source = Source(uri)
    rows = _READERS[_format_of(source, options)](source, options, IngestLog())
    return {one.content for row in rows for one in row.images if isinstance(one.content, str)}


def _overlong(row: SourceRow) -> list[BadRowError]:
    """Faults for overlong text that did not come from a cell, which is checked when read."""
    try:
        limits.check_text(row.context or "", "context")
        for pair in row.answers:
            limits.check_text(pair.answer, "answer")
    except BadRowError as error:
        return [error]
    return []


def _format_of(source: Source | Service, options: IngestOptions) -> str:
    if isinstance(source, Service):
        found = source.format
    elif options.format in (DICOMWEB, WORKLIST):
        raise RepsNetError(f"{source.uri} is no {options.format} source. Ingest it with --append.")
    else:
        found = options.format or (_DICOM if options.reports else "")
        found = found or next((name for name, it in LAYOUTS.items() if it.detect(source)), _TABLE)
    if found not in _KIN and (options.reports or (options.tags and found != WORKLIST)):
        raise RepsNetError(
            f"{source.uri} is read as {found}, and --reports and --tag are for a folder of DICOM "
            "files or a PACS. To store a table's column, use --keep."
        )
    if found != DICOMWEB and options.is_narrowed:
        raise RepsNetError(
            f"{source.uri} is read as {found}, and --since, --until and --modality are for a PACS. "
            'Use --where, as in --where "StudyDate>=2024-01-01".'
        )
    return found
