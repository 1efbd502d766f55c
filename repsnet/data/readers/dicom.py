"""A folder of DICOM files, and the reports of such studies: a table, HL7 messages or their SRs."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.columns import header_names, simplified
from repsnet.data.readers.files import TABLE_SUFFIXES
from repsnet.data.readers.records import Record
from repsnet.data.readers.reports import Report
from repsnet.data.readers.source import Source
from repsnet.data.readers.table import read_tables
from repsnet.data.rows import BadRowError, IngestLog, SourceRow
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging import sources
from repsnet.imaging.dicom.magic import START_BYTES, is_dicom
from repsnet.progress import Progress
from repsnet.storage.files import absolute

if TYPE_CHECKING:
    from repsnet.data.readers.dicom_join import DicomJoin

_KEYS = (  # the second is used only if there is none of the first
    re.compile(r"(accession|acc)(number|num|no|nr|id)?|study(instance)?uid"),
    re.compile(r"(study|exam)id"),
)
_IMAGE_COLUMN = re.compile(r"(image|img|file|path|frontal|lateral)s?(paths?|files?|names?|id|\d)*")
_NOT_DICOM = (*TABLE_SUFFIXES, ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".txt")
_TABLES_LOOKED_AT, _FILES_LOOKED_AT = 20, 200
_HL7 = re.compile(r"(?<![^\r\n\x0b])(MSH|BHS|FHS)[^\w\s]{5}")


@dataclass(frozen=True)
class StudyReports:
    keys: Callable[[], Iterable[str]]  # the UIDs and accession numbers that they may name
    rows: Callable[[], Iterator[SourceRow]]  # once the join has the studies


def is_dicom_folder(source: Source) -> bool:
    """Whether it is a folder or a zip of DICOM files that no table names."""
    names = [name for name in source.names if not name.lower().endswith(_NOT_DICOM)]
    # Both ends, since an export may start or end with a viewer's many files.
    names = names[:_FILES_LOOKED_AT] + names[_FILES_LOOKED_AT:][-_FILES_LOOKED_AT:]
    if source.is_file:
        return _is_zip(source.uri) and _holds_dicom(source, source.names[0])
    if not any(_holds_dicom(source, name) for name in names):
        return False
    try:
        headers = _headers(source, IngestOptions()).values()
    except RepsNetError:  # the table's reader has the user's options, and explains
        return False
    if any(_IMAGE_COLUMN.fullmatch(simplified(name)) for header in headers for name in header):
        return False
    return not headers or any(map(_key_columns, headers))


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _holds_dicom(source: Source, name: str) -> bool:
    if not _is_zip(name):
        return is_dicom(common.start_of(source, name))
    for member in islice(_members(source, name), _FILES_LOOKED_AT):
        with suppress(RepsNetError), member.open() as stream:
            if is_dicom(stream.read(START_BYTES)):
                return True
    return False


def _members(source: Source, name: str) -> list[sources.Source]:
    """A zip's files. One in a folder may be a viewer's, so it stops nothing if it is unreadable."""
    try:
        return sources.in_zip(sources.source_of(source.file(name)))
    except RepsNetError as error:
        if source.is_file or isinstance(error, StorageUnavailableError):
            raise
        return []


def _headers(source: Source, options: IngestOptions) -> dict[str, list[str]]:
    names = [name for name in source.names if name.lower().endswith(TABLE_SUFFIXES)]
    names = source.names if source.is_file else sorted(names, key=lambda name: name.count("/"))
    headers = {}
    for name in names[:_TABLES_LOOKED_AT]:
        try:
            tables = common.tables(source, name, header_names(options), options, IngestLog())
        except RepsNetError:
            if len(names) == 1:  # of several, it may be a viewer's file
                raise
        else:
            headers[name] = [column for table in tables for column in table.header]
    return headers


def _key_columns(header: Sequence[str]) -> list[str]:
    found = ([name for name in header if key.fullmatch(simplified(name))] for key in _KEYS)
    return list(dict.fromkeys(next(filter(None, found), [])))


def read_dicom(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    if (source.is_file and not _is_zip(source.uri)) or "image" in options.columns:
        raise RepsNetError(
            f"{source.uri}: give a folder or a zip of DICOM files, which are joined to reports by "
            "their tags. For a table that names its images, pass --format table."
        )
    from repsnet.data.readers.dicom_join import DicomJoin  # pydicom is slow to import

    join = DicomJoin(options, log)
    reports = given_reports(options, log, join)
    if not (reports or source.is_file):
        reports = _table_reports(source, options, log, join)
    _add_files(source, join, with_srs=reports is None)
    if not (reports or join.reports):
        raise _no_table(source, "no table has", options)
    if not join.studies.files and not log.faults:
        raise RepsNetError(f"{source.uri}: the folder has no DICOM image. Check the path.")
    yield from (reports or document_reports(join.reports, options, join)).rows()
    join.finish()


def _add_files(source: Source, join: "DicomJoin", *, with_srs: bool) -> None:
    from repsnet.data.readers.dicom_join import examine
    from repsnet.imaging.dicom.series import Instance

    names = [name for name in source.names if not name.lower().endswith(TABLE_SUFFIXES)]
    progress = Progress("reading DICOM headers", len(names))
    seen: set[Hashable] = set()  # a zip often lies beside what was unpacked from it
    for name in sorted(names, key=_is_zip):
        members: Sequence[sources.Source | None] = _members(source, name) if _is_zip(name) else []
        added = set()
        for member in members or [None]:
            found = examine(member or source.file(name), join.tags.keywords, with_srs)
            if isinstance(found, Instance):
                is_repeat = member and found.uid and found.copy_key in seen
                added.add(found.copy_key)
                found = "in a zip, and elsewhere too" if is_repeat else found
            elif _is_zip(name) and not members:
                found = "a zip that cannot be read"
            join.add(
                member.name.removeprefix(f"{source.folder}/") if member else name, found, member
            )
        seen |= added
        progress.advance()


def given_reports(options: IngestOptions, log: IngestLog, join: "DicomJoin") -> StudyReports | None:
    """Those of --reports."""
    if not options.reports:
        return None
    location = Source(absolute(options.reports))
    others = [name for name in location.names if not name.lower().endswith(TABLE_SUFFIXES)]
    is_named = any(name.lower().endswith((".hl7", ".hl7.gz")) for name in others)
    if is_named or common.any_opens(location, others, _HL7.search):
        from repsnet.data.readers.oru import read_oru

        return document_reports(read_oru(location, options, log, join.place), options, join)
    if not (reports := _table_reports(location, options, log, join)):
        raise _no_table(location, "no table has", options)
    return reports


def document_reports(
    reports: Sequence[Report], options: IngestOptions, join: "DicomJoin"
) -> StudyReports:
    given = options.given or options
    if given.columns.keys() - {"study_id"} or given.fields or given.keep:
        raise RepsNetError(
            "--column, --field and --keep are for a table, and these reports are documents. "
            "Choose their text with --section and --heading, and keep a DICOM tag with --tag."
        )
    return StudyReports(
        lambda: (key for report in reports if report.is_final for key in report.keys),
        partial(join.rows_of, reports),
    )


def _table_reports(
    location: Source, options: IngestOptions, log: IngestLog, join: "DicomJoin"
) -> StudyReports | None:
    named = options.columns.get("study_id")
    found = {
        name: [column for column in header if simplified(column) == simplified(named)]
        if named
        else _key_columns(header)
        for name, header in _headers(location, options).items()
    }
    if not (tables := [name for name, columns in found.items() if columns]):
        return None
    if tables[1:] and not options.reports:
        raise _no_table(location, "several tables have", options)
    table = location if options.reports else Source(location.file(tables[0]))
    keys = found[tables[0]]  # the columns that may name a study
    columns = {**options.columns, "study_id": keys[0]}
    table_options = options.model_copy(update={"columns": columns, "keep": (*options.keep, *keys)})
    hidden = {key for key in keys if simplified(key) not in map(simplified, options.keep)}

    def values(row: SourceRow) -> list[str]:
        return [value for key in keys if (value := Record("", row.metadata).identifier(key))]

    def all_values() -> Iterator[str]:
        for row in read_tables(table, table_options, IngestLog(), images=False):
            with suppress(BadRowError):  # logged when the row is joined
                yield from values(row)

    def rows() -> Iterator[SourceRow]:
        for row in read_tables(table, table_options, log, images=False):
            unnamed = replace(
                row,
                study_id=None,
                answers=tuple(replace(answer, id=None) for answer in row.answers),
                metadata={key: text for key, text in row.metadata.items() if key not in hidden},
            )
            try:
                yield from join.with_study(unnamed, values(row))
            except BadRowError as error:
                log.fault(row.where, error)

    return StudyReports(all_values, rows)


def _no_table(location: Source, cause: str, options: IngestOptions) -> RepsNetError:
    named = options.columns.get("study_id")
    column = f'the column "{named}"' if named else "an accession_number or study_uid column"
    return RepsNetError(
        f"{location.uri}: the images need reports, and {cause} {column}. Name the table or HL7 "
        "files with --reports TABLE, and another such column with --column study_id=NAME."
    )
