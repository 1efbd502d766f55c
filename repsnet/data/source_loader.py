"""Loading of one source: its cohort's rows, then their images, then their splits."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from repsnet.data import limits
from repsnet.data.cohort import select
from repsnet.data.copies import Copies
from repsnet.data.download import Download
from repsnet.data.ids import IdHasher, hash_ids
from repsnet.data.image_ingestor import ImageIngestor
from repsnet.data.joining import ALREADY_THERE, DatasetBuilder
from repsnet.data.options import IngestOptions, ReadRule
from repsnet.data.patient_tags import TaggedPatients
from repsnet.data.readers.folder import split_of_folder
from repsnet.data.readers.layouts import LAYOUTS
from repsnet.data.readers.source import IMAGE_NOT_FOUND, Source
from repsnet.data.readers.table import read_tables
from repsnet.data.row_files import RowFiles
from repsnet.data.rows import AMENDED, BadRowError, IngestLog, SourceRow, counted
from repsnet.data.schema import Split, Study
from repsnet.data.sharing import compared_images, with_originals
from repsnet.data.splits import assign_splits, keep_apart
from repsnet.data.studies import DecodedRow, gather, without_placeholders
from repsnet.data.study_times import StudyTimes, note_shared_patients, shift_times
from repsnet.data.summary import DatasetOrigin
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.progress import Update, show
from repsnet.storage.files import exists, join, list_files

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
        # A dataset that has hashed only its tags' ids takes a key for just those.
        is_for_tags = old and old.tag_key and not old.id_key
        self._hashes_ids = bool(options.id_key or options.id_map) and not is_for_tags
        self._plain_ids = bool(old and not old.id_key)
        self._rows: list[SourceRow] = []
        self._decoded: list[DecodedRow] = []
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

    def decode(self, ingestor: ImageIngestor) -> list[Study]:
        """Give the rows their images, once those are read. Returns each row's study."""
        self._decoded = list(self._decoded_rows(ingestor))
        return [row.study for row in self._decoded]

    def add_to(self, builder: DatasetBuilder, patients: TaggedPatients, copies: Copies) -> None:
        """Add what is new to the dataset."""
        options, log, earlier = self._options, self.log, builder.cases
        self._mark(copies)
        decoded, self._decoded = without_placeholders(self._decoded, earlier, log), []
        is_hashed = self.format == WORKLIST and not self._plain_ids
        if self.format not in _KIN and not is_hashed:  # or its reader has used the tags
            patients.name(decoded, earlier, log)
        is_keyed = log.id_key or patients.key
        shift_times(decoded, earlier, partial(IdHasher, options) if is_keyed else None, log)
        if not options.append:
            note_shared_patients(decoded, earlier, log)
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

    def _mark(self, copies: Copies) -> None:
        studies = with_originals([row.study for row in self._decoded], copies.originals)
        for row, study in zip(self._decoded, studies, strict=True):
            row.study = study
        pictures = {image.picture for study in studies for image in study.images}
        if copied := len(pictures & copies.originals.keys()):
            self.log.note(
                f"{counted(copied, 'image has', 'images have')} a resized or re-saved copy, which "
                "counts as the same image in splits and leaks."
            )
        if alike := len(copies.look_alikes & {it.picture for it in compared_images(studies)}):
            self.log.note(
                f"{counted(alike, 'image looks', 'images look')} so like many others that a "
                "resized copy would not be noticed. Only a patient's id keeps such copies together."
            )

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
        amended = set[str | None]()
        for number, row in enumerate(rows, start=1):
            if number % _PROGRESS_ROWS == 0:
                show(Update(f"ingesting: {number:,} rows read", passing=True))
            if row.is_amended:
                amended.add(row.study_id)
                is_known = builder.has_study_of(row, self._options)
                self.log.leave_out_amended(row.where, [row.study_id or ""] if is_known else [])
            # Images that are still there are compared, since they may have been replaced.
            elif {e.cause for e in row.faults} == {IMAGE_NOT_FOUND} and builder.has_text_of(row):
                self.log.leave_out(row.where, ALREADY_THERE)
            else:
                self._rows.append(self._files.requested(row, ingestor))
        rows, self._rows = self._rows, []
        for row in rows:  # an export may list a report both before and after its addendum
            if row.study_id and row.study_id in amended:
                self.log.leave_out(row.where, AMENDED)
            else:
                self._rows.append(row)
        if len(self._folders) > 1 and not any(row.split for row in self._rows):
            self._rows = [replace(row, split=self._folder_split(row)) for row in self._rows]
            self.log.note("The splits are those that the images' folders name.")

    def _decoded_rows(self, ingestor: ImageIngestor) -> Iterator[DecodedRow]:
        divided = any(row.split for row in self._rows)
        times, rows = StudyTimes(self._rows, self._options, self.log), []
        self._rows.reverse()
        while self._rows:
            row = self._rows.pop()
            faults = [*row.faults, *_overlong(row), *self._files.faults(row, ingestor)]
            if divided and not row.split and not row.faults:
                faults.append(BadRowError(_NO_SPLIT))
            if faults:
                self.log.fault(row.where, *faults)
            elif self._files.add(row, ingestor):
                rows.append(row)
            else:
                self.log.leave_out(row.where, _ONLY_PAGES)
        for row in rows:
            try:
                shown = self._files.shown(row, ingestor)
                time = times.of(row, shown.time)
            except BadRowError as error:
                self.log.fault(row.where, error)
                continue
            study = replace(
                shown,
                id=row.study_id or shown.id,
                patient_id=row.patient_id,
                context=row.context,
                metadata=row.metadata,
                time=None if self._files.has_namesake(row, ingestor) else time,
            )
            self.synthetic |= row.synthetic
            tag = row.patient_tag or self._files.patient_tag(row, ingestor)
            details = row.split, row.named_by_files, tag, self._files.adds_slices(row, shown)
            yield DecodedRow(row.where, study, row.answers, *details)
        self._files.note()
        times.note()


def image_files(uri: str, options: IngestOptions) -> set[str]:
    """The URIs of the images that a source names, wherever they lie."""
    source, found = Source(uri), set[str]()
    for row in _READERS[_format_of(source, options)](source, options, IngestLog()):
        for image in row.images:
            if isinstance(path := image.content, str):
                inside = list_files(path) if image.holds_files and not exists(path) else []
                found.update([join(path, name) for name in inside] or [path])
    return found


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
