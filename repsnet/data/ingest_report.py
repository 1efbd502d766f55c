"""The ingest report: every row of a source is kept, or is left out for a stated reason."""

from collections.abc import Sequence

from repsnet.data.options import IngestOptions
from repsnet.data.readers.source import IMAGE_NOT_FOUND
from repsnet.data.rows import LeftOut, counted, list_by_cause
from repsnet.data.source_loader import WORKLIST, SourceLoader
from repsnet.data.summary import DatasetOrigin, IngestCounts
from repsnet.errors import RepsNetError
from repsnet.progress import say
from repsnet.storage import files
from repsnet.storage.files import write_csv

_LISTED_PER_CAUSE = 20
_HEADER = ("where", "cause", "detail")


def check_list(options: IngestOptions, dataset: str) -> None:
    """Refuse a --left-out path inside the dataset, or on any file but an earlier list."""
    if not options.left_out:
        return
    path, header = files.absolute(options.left_out), ",".join(_HEADER).encode()
    taken = files.exists(path) and files.read_range(path, 0, len(header)) != header
    if taken or f"{path}/".startswith(f"{dataset}/"):
        raise RepsNetError(f"--left-out {options.left_out}: name a new file outside the dataset.")


def check_keys(loaders: Sequence[SourceLoader], origin: DatasetOrigin) -> None:
    keys = {loader.log.id_key for loader in loaders}
    if origin.id_key and keys != {origin.id_key}:
        raise RepsNetError(
            "the dataset's ids are hashed under another key, so its patients would not be "
            "recognised. Pass the --id-key that it was made with."
        )
    if origin.sources and not origin.id_key and keys != {None}:
        raise RepsNetError(
            "the dataset's ids are not hashed and the new ones are, so its patients would not be "
            "recognised. Ingest both again with one --id-key."
        )


def close(loaders: Sequence[SourceLoader], options: IngestOptions) -> None:
    """Stop at faults, all in one message, or else print what was left out."""
    if options.left_out:
        rows = ((row.where, row.cause, row.detail) for row in _left_out(loaders, len(loaders) > 1))
        write_csv(options.left_out, _HEADER, rows)
    usable = options.append or any(loader.log.kept for loader in loaders)
    faulty = [loader for loader in loaders if loader.log.faults]
    if faulty and not (options.skip_bad and usable):
        raise RepsNetError(_faults(faulty, usable))
    for loader in loaders:
        log = loader.log
        counts = IngestCounts.of(log, loader.format)
        listed = list_by_cause(log.faults, _LISTED_PER_CAUSE) + list_by_cause(log.expected)
        if not usable or not (counts.read or (options.append and loader.format == WORKLIST)):
            causes = "".join(f" {n:,} left out: {cause}." for cause, n in counts.left_out.items())
            raise RepsNetError(
                f"{loader.source.uri}: there are no rows to ingest.{causes} Check the source"
                f"{' and the conditions' if options.where else ''}."
            )
        if listed or loaders[1:] or options.append:
            say("\n  ".join([f"{loader.name}: {counts}", *listed]))


def _faults(loaders: Sequence[SourceLoader], usable: bool) -> str:
    lines = []
    for loader in loaders:
        faults = loader.log.faults
        lines.append(f"{loader.source.uri}: {counted(len(faults), 'row')} cannot be used.")
        lines += [f"  {line}" for line in list_by_cause(faults)]
    remedy = "Fix them, or pass --skip-bad to leave those rows out and list them."
    if not usable:
        remedy = "No usable row is left. Fix them and ingest again."
    if any(IMAGE_NOT_FOUND in row.cause for one in loaders for row in one.log.faults):
        remedy = f"Image paths are relative to the table. {remedy}"
    if any(line.startswith("  ... and") for line in lines):
        remedy += " --left-out FILE.csv lists them all."
    return "\n".join([*lines, remedy])


def _left_out(loaders: Sequence[SourceLoader], several: bool) -> list[LeftOut]:
    """The rows left out. Among several sources, each row's location names its source."""
    return [
        row.model_copy(update={"where": f"{loader.name}: {row.where}"})
        if several and not row.where.startswith(loader.name)
        else row
        for loader in loaders
        for row in (*loader.log.faults, *loader.log.expected)
    ]


def extended(
    origin: DatasetOrigin, loaders: Sequence[SourceLoader], tag_key: str | None
) -> DatasetOrigin:
    sources = [*origin.sources, *(IngestCounts.of(one.log, one.format) for one in loaders)]
    several = len(sources) > 1
    notes = [
        f"{loader.name}: {note}" if several and not note.startswith(loader.name) else note
        for loader in loaders
        for note in loader.log.notes
    ]
    return DatasetOrigin(
        format=", ".join(dict.fromkeys(counts.format for counts in sources)),
        synthetic=origin.synthetic or any(loader.synthetic for loader in loaders),
        sources=sources,
        split_rule=origin.split_rule,
        read_rule=origin.read_rule,
        hashes_as_written=origin.hashes_as_written,
        id_key=next(filter(None, (loader.log.id_key for loader in loaders)), None),
        tag_key=tag_key,
        notes=list(dict.fromkeys([*origin.notes, *notes])),
        left_out=[*origin.left_out, *_left_out(loaders, several)],
    )
