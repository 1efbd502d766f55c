"""The provenance of a folder's dataset, so that no other source is mistaken for it."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from pydantic import BaseModel, ValidationError

from repsnet.data.options import IngestOptions
from repsnet.data.source_loader import image_files
from repsnet.errors import RepsNetError
from repsnet.progress import say
from repsnet.storage import files
from repsnet.storage.artefact import find_artefact, kind_of
from repsnet.storage.lease import lease

_FILE, _VERSION = "origin.json", 2  # 1 has no `every_file`
_READERS = 16
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".txt", ".gz")


class Provenance(BaseModel):
    source: str
    options: IngestOptions = IngestOptions()
    contents: str | None = None  # a digest; None when the source is not there to be read
    every_file: str | None = None  # a digest of the images' bytes too


class _ProvenanceFile(BaseModel):
    version: int = _VERSION
    origin: Provenance
    # It is written before the ingest, which may be killed and leave an older dataset in place.
    replaces: datetime | None


def provenance_of(source: str, options: IngestOptions) -> Provenance:
    """A source's provenance, with digests of its tables, its files and the images that it names."""
    digest = hashlib.sha256()
    if files.exists(source):
        tables, sizes = [source], {}
    elif sizes := files.list_sizes(source):
        digest.update(ascii(sorted(sizes.items())).encode())
        tops = sorted(name for name in sizes if "/" not in name and name.lower().endswith(_TABLES))
        tables = [files.join(source, name) for name in tops]
    else:
        return Provenance(source=source, options=options)
    for table in tables:
        with files.open_input(table) as file:
            while block := file.read(2**24):
                digest.update(block)
    named = image_files(source, options) | {files.join(source, name) for name in sizes}
    every_file = _digest_of(sorted(named)) if named else None
    return Provenance(
        source=source, options=options, contents=digest.hexdigest(), every_file=every_file
    )


def _digest_of(uris: list[str]) -> str:
    with ThreadPoolExecutor(_READERS) as pool:
        return hashlib.sha256(ascii([*pool.map(files.content_tag, uris)]).encode()).hexdigest()


def ingest_once(
    provenance: Provenance, folder: str, ingest: Callable[[], object], overwrite: bool
) -> bool:
    """Have `ingest` write `folder`/dataset, unless that is done. Tell whether it ran."""
    dataset, path = files.join(folder, "dataset"), files.join(folder, _FILE)
    with lease(dataset):
        made = finished_at(dataset)
        if made and not overwrite:
            record = _read(path)
            if record is None or record.replaces != made:
                _refuse_changes(record.origin if record else None, provenance, folder)
                if record and provenance.every_file and not record.origin.every_file:
                    known = _ProvenanceFile(origin=provenance, replaces=record.replaces)
                    files.write_bytes(path, known.model_dump_json().encode())
                say(
                    f"Reusing the dataset made from {provenance.source} (--overwrite starts afresh)"
                )
                return False
        before = files.read_tagged(path)
        files.write_bytes(
            path, _ProvenanceFile(origin=provenance, replaces=made).model_dump_json().encode()
        )
        try:
            ingest()
        except RepsNetError:
            if before and made and finished_at(dataset) == made:  # the older one can still be used
                files.write_bytes(path, before[0])
            elif not finished_at(dataset):
                files.remove(path)
            raise
    return True


def finished_at(uri: str) -> datetime | None:
    return find_artefact(uri).created if kind_of(uri) else None


def _read(path: str) -> _ProvenanceFile | None:
    found = files.read_tagged(path)
    try:
        record = _ProvenanceFile.model_validate_json(found[0]) if found else None
    except ValidationError:
        return None
    if record and record.version > _VERSION:
        raise RepsNetError(f"{path} was written by a newer repsnet. Upgrade repsnet to use it.")
    return record


def _differ(old: str | None, new: str | None) -> bool:
    return None not in (old, new) and old != new


def _refuse_changes(old: Provenance | None, new: Provenance, folder: str) -> None:
    if old is None or old.source != new.source:
        change = f"that was not made from {new.source}"
    elif changed := [name for name, value in new.options if getattr(old.options, name) != value]:
        change = f"that was made with another --{changed[0].replace('_', '-')}"
    elif _differ(old.contents, new.contents) or _differ(old.every_file, new.every_file):
        change = f"from {new.source}, which has changed since"
    else:
        return
    raise RepsNetError(
        f"{folder} holds a dataset {change}. Choose another output, or pass --overwrite."
    )
