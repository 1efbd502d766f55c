"""Turns sources into a dataset, or adds them to one."""

import os
from collections.abc import Sequence, Set
from contextlib import suppress

from repsnet.data import ingest_report
from repsnet.data.audit import inspect_dataset, summarise
from repsnet.data.cohort import OUTSIDE
from repsnet.data.dataset import KIND, VERSION, Dataset, write_tables
from repsnet.data.download import Download, downloading
from repsnet.data.earlier import linked
from repsnet.data.ids import check_apart
from repsnet.data.image_ingestor import ImageIngestor, Runner, in_process
from repsnet.data.joining import DatasetBuilder
from repsnet.data.options import IngestOptions
from repsnet.data.patient_tags import TaggedPatients
from repsnet.data.readers.folder import split_named
from repsnet.data.readers.source import Source
from repsnet.data.schema import Case
from repsnet.data.source_loader import DICOMWEB, Service, SourceLoader
from repsnet.data.summary import DatasetOrigin, DatasetSummary
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.progress import say
from repsnet.storage.artefact import Staging, stage_artefact
from repsnet.storage.files import Uri, absolute

__all__ = ["IngestOptions", "Sources", "ingest", "sources_of", "write_part"]

Sources = Uri | Service | Sequence[Uri | Service]


class _NothingNewError(Exception):
    """Abandons the write, so that the dataset keeps the fingerprint that runs know it by."""


def sources_of(given: Sources, format: str | None = None) -> list[str | Service]:
    """Absolute URIs, and the services that are meant."""
    several = [given] if isinstance(given, str | os.PathLike | Service) else given
    return [one if isinstance(one, Service) else _source(os.fspath(one), format) for one in several]


def _source(uri: str, format: str | None) -> str | Service:
    if format == DICOMWEB:
        from repsnet.data.readers.dicomweb import pacs_source  # its libraries are slow to import

        return pacs_source(uri)
    if uri.startswith(("http://", "https://")):
        raise RepsNetError(
            f"{uri.partition(':')[0]}:// locations are not supported for files. Give a local path "
            f"or s3://bucket/key, or for a PACS pass --format {DICOMWEB}."
        )
    return absolute(uri)


def ingest(
    source: Sources,
    dataset: Uri,
    options: IngestOptions | None = None,
    *,
    overwrite: bool = False,
    run: Runner = in_process,
) -> DatasetSummary:
    """Read tables or known collections, check every row and image, and write the dataset."""
    options, target = options or IngestOptions(), absolute(dataset)
    check_apart(options, target)
    ingest_report.check_list(options, target)
    old = _appendable(target, overwrite).summary if options.append else None
    if old:
        _check_cohort(old, options)
        options = options.following(old.split_rule)
        options = options.model_copy(update={"hashes_as_written": old.hashes_as_written})
    elif options.own_flags or options.replace:
        flag = "--replace" if options.replace else "--own-flags"
        raise RepsNetError(f"{flag} is for adding to a dataset. Pass --append, or leave it out.")
    loaders = _loaders(sources_of(source, options.format), options, old)
    with (
        suppress(_NothingNewError),
        stage_artefact(target, KIND, VERSION, overwrite=overwrite or options.append) as staging,
    ):
        # Opened under the lease, so that what another job has just added is not lost.
        earlier = Dataset(target) if options.append else None
        with downloading(target, run) as download:  # no finished dataset leaves its copies behind
            is_new = _build(staging, loaders, options, earlier, run, download)
        if not is_new:
            say("Nothing is new, so the dataset stays as it is.")
            raise _NothingNewError
    return inspect_dataset(target)


def _appendable(target: str, overwrite: bool) -> Dataset:
    if overwrite:
        raise RepsNetError("--append adds to a dataset and --overwrite replaces it. Give one.")
    return Dataset(target)


def _check_cohort(old: DatasetOrigin, options: IngestOptions) -> None:
    """Refuse to append without a cohort to a format 2 dataset that had an unrecorded one."""
    causes = [cause for counts in old.sources for cause in counts.left_out if OUTSIDE in cause]
    if causes and not (old.read_rule or options.where or options.own_flags):
        raise RepsNetError(
            f"{old.uri} left out rows as {causes[0]}, but did not record the condition. Give its "
            "--where once more, or pass --own-flags to add every row."
        )


def _loaders(
    uris: Sequence[str | Service], options: IngestOptions, old: DatasetOrigin | None
) -> list[SourceLoader]:
    if not uris and not (options.append and options.train_only):
        raise RepsNetError("no source is given. Write `repsnet ingest SOURCE DATASET`.")
    loaders = [SourceLoader(uri, options, old) for uri in uris]
    tables = [it.name for it in loaders if isinstance(it.source, Source) and it.source.is_file]
    if len({split_named(name) for name in tables} - {None}) > 1 and not options.resplit:
        raise RepsNetError(
            f"{', '.join(tables)} look like the splits of one source, but each source is split "
            "on its own. Give the folder that holds them, or pass --resplit."
        )
    extra = sources_of(options.train_only)
    return loaders + [SourceLoader(uri, options, old, train_only=True) for uri in extra]


def _build(
    staging: Staging,
    loaders: Sequence[SourceLoader],
    options: IngestOptions,
    old: Dataset | None,
    run: Runner,
    download: Download,
) -> bool:
    """Write the dataset's files, unless nothing is new."""
    builder = DatasetBuilder(old.cases(), old.replaced()) if old else DatasetBuilder()
    origin: DatasetOrigin = old.summary if old else DatasetOrigin(split_rule=options.rule)
    if not origin.read_rule and not options.own_flags:
        origin = origin.model_copy(update={"read_rule": options.read_rule})
    ingestor = ImageIngestor(staging, run, old.artefact if old else None)
    _read_all(loaders, ingestor, builder, download)
    ingest_report.check_keys(loaders, origin)
    ingestor.read()
    known = [case.study for case in builder.cases.values()]
    copies = ingestor.copies(known + [it for loader in loaders for it in loader.decode(ingestor)])
    builder.mark_copies(copies.originals)
    before = dict(builder.cases)
    patients = TaggedPatients(options, origin.tag_key)
    for loader in loaders:
        loader.add_to(builder, patients, copies)
        builder.drop_amended(loader.log)
    builder.close()
    ingest_report.close(loaders, options)
    if builder.cases == before:
        return False
    origin = ingest_report.extended(origin, loaders, patients.key)
    _write(staging, ingestor, list(builder.cases.values()), origin, builder.replaced)
    return True


def write_part(staging: Staging, dataset: Dataset, cases: Sequence[Case]) -> None:
    """Write a dataset of only these cases of another, without the rest's images and text."""
    _write(staging, ImageIngestor(staging, in_process, dataset.artefact), cases, dataset.summary)


def _write(
    staging: Staging,
    ingestor: ImageIngestor,
    cases: Sequence[Case],
    origin: DatasetOrigin,
    replaced: Set[str] = frozenset(),
) -> None:
    cases = linked(cases)
    ingestor.finish([case.study for case in cases])
    write_tables(staging.folder, cases, summarise(cases, origin), replaced)


def _read_all(
    loaders: Sequence[SourceLoader],
    ingestor: ImageIngestor,
    builder: DatasetBuilder,
    download: Download,
) -> None:
    """Read every source's text, and name all that cannot be read in one error."""
    errors = []
    for loader in loaders:
        try:
            loader.read(ingestor, builder, download)
        except StorageUnavailableError:
            raise
        except RepsNetError as error:
            errors.append(f"{loader.source.uri}: {error}" if loaders[1:] else str(error))
    if errors:
        raise RepsNetError("\n".join(errors))
