"""Pseudonymisation of ids by HMAC. Without a key, anyone could hash every record number."""

import csv
import hmac
import io
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from repsnet.data.options import IngestOptions
from repsnet.data.patients import patient_key
from repsnet.data.rows import IngestLog, SourceRow
from repsnet.errors import RepsNetError
from repsnet.progress import say
from repsnet.storage import disk, files
from repsnet.storage.files import write_csv

_SHORTEST_KEY = 16
_DIGITS = 20
_MAP_HEADER = ["hash", "of", "value"]


class IdHasher:
    """Keyed hashes of ids, and the reverse map, which is kept only if the user asks for it."""

    def __init__(self, options: IngestOptions) -> None:
        self._key, self._map = _read_key(options.id_key), options.id_map
        self._as_written = options.hashes_as_written
        self._earlier = _read_map(self._map) if self._map else []
        self._reverse: dict[tuple[str, str, str], None] = {}
        self.fingerprint = self._digest("key")  # tells keys apart

    def name(self, kind: str, value: str) -> str:
        is_keyed = kind == "patient" and not self._as_written
        return f"{kind}-{self._digest(kind, patient_key(value) if is_keyed else value)}"

    def hashed(self, kind: str, value: str) -> str:
        name = self.name(kind, value)
        self.remember(name, kind, value)
        return name

    def remember(self, name: str, kind: str, value: str) -> None:
        if self._map:
            self._reverse[name, kind, value] = None

    def save_map(self) -> None:
        """Adds to a map that is there: an overwritten one could not be made again."""
        if self._map:
            known = {tuple(line[:2]) for line in self._earlier}
            new = [line for line in self._reverse if line[:2] not in known]
            write_csv(self._map, _MAP_HEADER, [*self._earlier, *new])
            if not files.is_remote(self._map):
                with suppress(OSError):  # some mounts have no modes
                    Path(files.absolute(self._map)).chmod(0o600)

    def _digest(self, *parts: str) -> str:
        message = "\0".join(parts).encode(errors="surrogatepass")
        return hmac.digest(self._key, message, "sha256").hex()[:_DIGITS]


def hash_ids(
    rows: Iterable[SourceRow], options: IngestOptions, log: IngestLog
) -> Iterator[SourceRow]:
    hasher = IdHasher(options)
    log.id_key = hasher.fingerprint
    for row in rows:
        yield replace(
            row,
            study_id=row.study_id and hasher.hashed("study", row.study_id),
            patient_id=row.patient_id and hasher.hashed("patient", row.patient_id),
            answers=tuple(
                replace(answer, id=answer.id and hasher.hashed("example", answer.id))
                for answer in row.answers
            ),
        )
    hasher.save_map()


def check_apart(options: IngestOptions, dataset: str) -> None:
    for flag, uri in (("--id-key", options.id_key), ("--id-map", options.id_map)):
        if uri and f"{_resolved(uri)}/".startswith(f"{_resolved(dataset)}/"):
            raise RepsNetError(
                f"{flag} {uri} is inside the dataset, and would be shared with it. "
                "Keep it elsewhere."
            )


def _resolved(uri: str) -> str:
    return files.absolute(uri) if files.is_remote(uri) else os.path.realpath(files.absolute(uri))


def _read_key(uri: str | None) -> bytes:
    uri = uri or _own_key()
    # An editor may add a byte-order mark or change the line end, and the key must stay the same.
    key = files.read_bytes(uri).removeprefix(b"\xef\xbb\xbf").strip()
    if len(key) < _SHORTEST_KEY:
        raise RepsNetError(
            f"{uri}: a key needs at least {_SHORTEST_KEY} characters. Make one with "
            "`openssl rand -hex 32`."
        )
    return key


def _own_key() -> str:
    uri = files.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "repsnet", "id-key")
    if not files.exists(uri):
        with disk.translate_errors(uri):
            Path(uri).parent.mkdir(parents=True, exist_ok=True)
            # Only its owner can read this file; a link appears whole, and never replaces a key.
            with NamedTemporaryFile("w", dir=Path(uri).parent) as new, suppress(FileExistsError):
                print(secrets.token_hex(32), file=new, flush=True)
                os.link(new.name, uri)
        say(f"Ids are hashed under a new key, {uri}. Keep it: adding studies later needs it.")
    return uri


def _read_map(uri: str) -> list[list[str]]:
    if not files.exists(uri):
        return []
    with suppress(UnicodeDecodeError, csv.Error):
        text = files.read_bytes(uri).decode("utf-8-sig")
        lines = [line for line in csv.reader(io.StringIO(text, newline="")) if line]
        if lines[:1] in ([], [_MAP_HEADER]):
            return lines[1:]
    raise RepsNetError(f"--id-map {uri}: the file is not an id map. Choose another name.")
