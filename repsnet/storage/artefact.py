"""Artefacts: folders whose manifest, written last, names one complete generation of files."""

import hashlib
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from repsnet.errors import DamagedError, RepsNetError, StorageUnavailableError
from repsnet.progress import say, warn
from repsnet.storage import disk, files, retry, s3
from repsnet.storage.holds import clear_unheld
from repsnet.storage.lease import lease
from repsnet.storage.manifest import (
    LAYOUT,
    MANIFEST,
    RETIRED,
    FileDigest,
    Manifest,
    file_digest,
    fingerprint_of,
    generations,
    locate,
    read_manifest,
    split_generation,
)


class Artefact:
    """A finished artefact. Its fingerprint depends on its files alone, so a copy keeps it."""

    def __init__(self, uri: str, manifest: Manifest) -> None:
        self.uri, self.kind, self.version = uri, manifest.kind, manifest.version
        self.sources: Mapping[str, str] = manifest.sources
        self.created = manifest.created
        self.size = sum(file.size for file in manifest.files.values())
        self.fingerprint = fingerprint_of(manifest.files)
        self.generation = files.join(uri, manifest.generation)  # a URI of just these files
        self._files = manifest.files

    def names(self, prefix: str = "") -> list[str]:
        return sorted(name for name in self._files if name.startswith(prefix))

    def file_uri(self, name: str) -> str:
        if name not in self._files:
            raise self._damaged(name, "is not in its manifest")
        return files.join(self.generation, name)

    def entry(self, name: str) -> FileDigest:
        """A file's checksum and size."""
        self.file_uri(name)
        return self._files[name]

    def read(self, name: str) -> bytes:
        found = files.read_tagged(self.file_uri(name))
        if found is None:
            raise self._damaged(name, "is missing")
        if hashlib.sha256(found[0]).hexdigest() != self._files[name].sha256:
            raise self._damaged(name, "does not match its checksum")
        return found[0]

    def local_folder(self) -> Path:
        """A local folder with every file, checksums verified; from S3, a copy in the cache."""
        if files.is_remote(self.uri):
            return files.cached_copy(self.generation, self._files, self.fingerprint, self._check)
        self._check(Path(self.generation))
        return Path(self.generation)

    def remove_cached_copy(self) -> None:
        files.remove_cached_copy(self.fingerprint)

    def _check(self, folder: Path) -> None:
        for name, expected in self._files.items():
            if not (folder / name).is_file():
                raise self._damaged(name, "is missing")
            if file_digest(folder / name) != expected:
                raise self._damaged(name, "does not match its checksum")

    def _damaged(self, name: str, cause: str) -> DamagedError:
        return DamagedError(
            f"{self.uri}: this {self.kind} is damaged: {name} {cause}. Copy it or make it again."
        )


def kind_of(uri: files.Uri) -> str | None:
    manifest = locate(files.absolute(uri))[1]
    return manifest.kind if manifest else None


def find_artefact(uri: files.Uri, wanted: str = "artefact") -> Artefact:
    """Open an artefact of any kind and version. `wanted` is only for the message."""
    uri = files.absolute(uri)
    folder, manifest = locate(uri)
    if manifest:
        return Artefact(folder, manifest)
    if split_generation(uri)[1]:
        raise RepsNetError(f"{folder} was replaced while this job ran. Run the job again.")
    if files.exists(uri):
        raise RepsNetError(f"{uri} is a file, not a repsnet {wanted}. Give the {wanted}'s folder.")
    if files.is_empty(uri):
        raise RepsNetError(f"{uri}: no such {wanted}. Check the path.")
    if generations(uri):
        raise RepsNetError(
            f"{uri}: this {wanted} is unfinished. Wait for the job that writes it, or run that "
            "job again."
        )
    remedy = "Make one with `repsnet ingest`" if wanted == "dataset" else "Check the path"
    raise RepsNetError(f"{uri} is not a finished repsnet {wanted}: it has no {MANIFEST}. {remedy}.")


def open_artefact(uri: files.Uri, kind: str, version: int, oldest: int = 1) -> Artefact:
    """Open an artefact of this kind whose format is from `oldest` to `version`."""
    artefact = find_artefact(uri, kind)
    if artefact.kind != kind:
        raise RepsNetError(
            f"{artefact.uri} is of kind '{artefact.kind}', not '{kind}'. Check the path and the "
            "order of the arguments."
        )
    if artefact.version > version:
        raise RepsNetError(
            f"{artefact.uri} has {kind} format {artefact.version}, and this repsnet reads up to "
            f"{version}. Upgrade repsnet."
        )
    if artefact.version < oldest:
        raise RepsNetError(
            f"{artefact.uri} has {kind} format {artefact.version}, which is no longer read. "
            "Delete the folder, and make it again."
        )
    return artefact


def replaced_generations(uri: str) -> list[Artefact]:
    """The replaced generations whose files have not been removed yet."""
    current, _ = read_manifest(uri)
    older = (one for one in generations(uri) if current and one != current.generation)
    manifests = (read_manifest(files.join(uri, one), RETIRED)[0] for one in older)
    return [Artefact(uri, manifest) for manifest in manifests if manifest]


class Staging:
    """A generation that is being written.

    This process fills the local `folder`. Others write below `uri`, and their files are adopted.
    """

    def __init__(self, uri: str, folder: Path) -> None:
        self.uri, self.folder = uri, folder
        self._adopted: dict[str, FileDigest] = {}

    def adopt(self, name: str, sha256: str, size: int) -> None:
        """Add a file that is already at `uri`/`name` to the manifest, without reading it."""
        if not files.is_plain_name(name):
            raise ValueError(f"{name!r} lies outside the artefact")
        self._adopted[name] = FileDigest(sha256=sha256, size=size)

    def carry(self, old: Artefact, name: str) -> None:
        """Reuse a finished artefact's file, by a hard link or a server-side copy."""
        source, target = old.file_uri(name), files.join(self.uri, name)
        if files.is_remote(source) or files.is_remote(target) or not disk.link(source, target):
            files.copy(source, target)
        self._adopted[name] = old.entry(name)

    def finish(self) -> dict[str, FileDigest]:
        """Bring every file to `uri`, and return their digests for the manifest."""
        digests = dict(self._adopted)
        sizes = files.list_sizes(self.uri) if digests else {}
        for name, digest in digests.items():
            if sizes.get(name) != digest.size:
                raise RepsNetError(
                    f"{files.join(self.uri, name)} is missing or has the wrong size. Check that "
                    "every node sees the same storage, and run the job again."
                )
        for name in files.list_files(self.folder):
            if disk.is_partial(name):  # a killed worker's
                files.remove(self.folder / name)
            elif name not in digests:
                digests[name] = file_digest(self.folder / name, sync=not files.is_remote(self.uri))
                if files.is_remote(self.uri):
                    files.copy(self.folder / name, files.join(self.uri, name))
        for path in self.folder.rglob("*"):
            disk.restrict(path)
        return dict(sorted(digests.items()))


@contextmanager
def write_artefact(
    uri: files.Uri,
    kind: str,
    version: int,
    *,
    overwrite: bool = False,
    sources: Mapping[str, str] | None = None,
) -> Iterator[Path]:
    """Yield a local folder to fill, and publish it if the block ends without an error."""
    with stage_artefact(uri, kind, version, overwrite=overwrite, sources=sources) as staging:
        yield staging.folder


@contextmanager
def stage_artefact(
    uri: files.Uri,
    kind: str,
    version: int,
    *,
    overwrite: bool = False,
    sources: Mapping[str, str] | None = None,
    clear: bool = True,
) -> Iterator[Staging]:
    """Yield a `Staging`, for several processes to fill, and publish it as `write_artefact` does.

    `sources` is read at the end. Without `clear`, the old files stay until `clear_replaced`.
    """
    uri = files.absolute(uri)
    with lease(uri) as held:
        old, etag = read_manifest(uri)
        if old and old.kind != kind:
            raise RepsNetError(f"{uri} is of kind '{old.kind}', not '{kind}'. Use another folder.")
        if clear:  # what a killed job left, even if this one has nothing to write
            clear_replaced(uri)
        if old and not overwrite:
            raise RepsNetError(
                f"{uri} already holds a finished {kind}. Use another folder, or pass --overwrite."
            )
        generation = f"generation-{secrets.token_hex(6)}"
        with _staged(files.join(uri, generation)) as staging:
            yield staging
            digests = staging.finish()
            if old:
                retired = files.join(uri, old.generation, RETIRED)
                files.write_bytes(retired, old.model_dump_json().encode())
            held.renew()
        manifest = Manifest(
            repsnet=LAYOUT,
            kind=kind,
            version=version,
            created=datetime.now(UTC),
            generation=generation,
            sources=dict(sources or {}),
            files=digests,
        )
        _publish(uri, manifest, etag)
        if clear and (holders := clear_replaced(uri)):
            say(f"{uri}: its earlier files stay until {', '.join(sorted(holders))} has finished")


@contextmanager
def _staged(uri: str) -> Iterator[Staging]:
    """Yield a `Staging` for a new generation, whose files are removed if the block fails."""
    with ExitStack() as stack:
        if files.is_remote(uri):
            with disk.translate_errors("the temporary folder (TMPDIR)"):
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="repsnet-")))
            where = f"the temporary folder {folder.parent} (TMPDIR)"
        else:
            folder = Path(uri)
            where = str(folder.parent)
            with disk.translate_errors(where):
                disk.make_folder(folder)
        try:
            with disk.translate_disk_full(where):
                yield Staging(uri, folder)
        except BaseException:
            discard(uri)
            raise


def discard(uri: str) -> None:
    """Remove a generation that no manifest names. Failing that, the next writer will."""
    with suppress(RepsNetError), retry.at_most(0):
        files.remove_tree(uri)


def clear_replaced(uri: str) -> set[str]:
    """Try to remove the other generations. Returns the jobs that still need some."""
    with suppress(RepsNetError), retry.at_most(0), lease(uri) as held:
        current, _ = read_manifest(uri)
        if older := [one for one in generations(uri) if not current or one != current.generation]:
            held.renew()  # so none of these is a later writer's
            return clear_unheld(uri, older)
    return set()


def purge_older_generations(uri: files.Uri) -> None:
    """Remove the replaced generations, held or not, and their old S3 versions, or raise."""
    uri = files.absolute(uri)
    with lease(uri):
        current, _ = read_manifest(uri)
        for name in generations(uri):
            if current and name != current.generation:
                files.remove_tree(files.join(uri, name))
    if files.is_remote(uri):
        try:
            s3.remove_old_versions(uri)
        except StorageUnavailableError:
            raise
        except RepsNetError:  # many accounts may not even list versions, of a bucket that has none
            warn(
                f"{uri}: the store refused to list or delete old versions of files. If the bucket "
                "keeps versions, have them deleted below this folder."
            )


def _publish(uri: str, manifest: Manifest, etag: str | None) -> None:
    document = manifest.model_dump_json(indent=1).encode()
    try:
        if not files.write_if(files.join(uri, MANIFEST), document, etag):
            raise RepsNetError(
                f"{uri}: another job wrote this {manifest.kind} first. Use another folder."
            )
    except StorageUnavailableError:
        raise  # the write may have arrived, and then the manifest needs these files
    except RepsNetError:
        current, _ = read_manifest(uri)
        if current is None or current.generation != manifest.generation:
            discard(files.join(uri, manifest.generation))
        raise
