"""A folder of DICOM files, joined to a table of reports by accession number or study UID."""

import re
from collections.abc import Iterator, Sequence

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.columns import header_names, simplified
from repsnet.data.readers.files import TABLE_SUFFIXES
from repsnet.data.readers.source import Source
from repsnet.data.readers.table import read_tables
from repsnet.data.rows import BadRowError, IngestLog, SourceRow
from repsnet.errors import RepsNetError
from repsnet.imaging.dicom.magic import is_dicom
from repsnet.storage.files import absolute

_KEYS = (  # the second is used only if there is none of the first
    re.compile(r"(accession|acc)(number|num|no|nr|id)?|study(instance)?uid"),
    re.compile(r"(study|exam)id"),
)
_IMAGE_COLUMN = re.compile(r"(image|img|file|path|frontal|lateral)s?(paths?|files?|names?|id|\d)*")
_NOT_DICOM = (*TABLE_SUFFIXES, ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".txt")
_TABLES_LOOKED_AT, _FILES_LOOKED_AT = 20, 200


def is_dicom_folder(source: Source) -> bool:
    """Whether it is a folder of DICOM files that no table names."""
    names = [name for name in source.names if not name.lower().endswith(_NOT_DICOM)]
    # Both ends, since an export may start or end with a viewer's many files.
    names = names[:_FILES_LOOKED_AT] + names[_FILES_LOOKED_AT:][-_FILES_LOOKED_AT:]
    if source.is_file or not any(is_dicom(common.start_of(source, name)) for name in names):
        return False
    try:
        headers = _headers(source, IngestOptions()).values()
    except RepsNetError:  # the table's reader has the user's options, and explains
        return False
    if any(_IMAGE_COLUMN.fullmatch(simplified(name)) for header in headers for name in header):
        return False
    return not headers or any(map(_key_columns, headers))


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


def _report_table(source: Source, options: IngestOptions) -> tuple[Source, list[str]]:
    """The table, and its columns that may name a study."""
    location = Source(absolute(options.reports)) if options.reports else source
    named = options.columns.get("study_id")
    keys = {
        name: [column for column in header if simplified(column) == simplified(named)]
        if named
        else _key_columns(header)
        for name, header in _headers(location, options).items()
    }
    tables = [name for name, columns in keys.items() if columns]
    if options.reports and tables:
        return location, keys[tables[0]]
    if len(tables) == 1:
        return Source(source.file(tables[0])), keys[tables[0]]
    cause = "several tables have" if tables else "no table has"
    column = f'the column "{named}"' if named else "an accession_number or study_uid column"
    raise RepsNetError(
        f"{location.uri}: the images need reports, and {cause} {column}. Name the table with "
        "--reports TABLE, and another such column with --column study_id=NAME."
    )


def read_dicom(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    if source.is_file or "image" in options.columns:
        raise RepsNetError(
            f"{source.uri}: give a folder of DICOM files, which are joined to reports by their "
            "tags. For a table that names its images, pass --format table."
        )
    table, keys = _report_table(source, options)
    from repsnet.data.readers.dicom_join import DicomJoin  # pydicom is slow to import

    join = DicomJoin(source, options, log, keys)
    columns = {**options.columns, "study_id": keys[0]}
    table_options = options.model_copy(update={"columns": columns, "keep": (*options.keep, *keys)})
    for row in read_tables(table, table_options, log, images=False):
        try:
            yield join.with_study(row)
        except BadRowError as error:
            log.fault(row.where, error)
    join.finish()
