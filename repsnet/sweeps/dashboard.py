"""optuna-dashboard on a sweep's study, or on every study in a PostgreSQL database."""

import ipaddress
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import ThreadingMixIn
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard  # type: ignore[import-untyped, unused-ignore]

from repsnet.errors import RepsNetError
from repsnet.progress import warn
from repsnet.storage import files, retry
from repsnet.sweeps import state
from repsnet.sweeps.database import VARIABLE, chosen_postgres, is_valid_study, open_sqlite
from repsnet.sweeps.results import Dashboard

_REFRESH_SECONDS = 1.0


class _ThreadedWsgiServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


class _StudySnapshot:
    """A local copy of a sweep's study, fetched again as the page polls."""

    def __init__(self, sweep: str, scratch: str) -> None:
        state.read_state(sweep)
        self.path = Path(scratch, state.DATABASE)
        self._source = files.join(sweep, state.DATABASE)
        self._etag, self._fetched, self._lock = "", 0.0, threading.Lock()
        self._fetch()
        if not self.path.exists():
            raise RepsNetError(
                f"{self._source} is missing or damaged. If the sweep has just begun, try again."
            )

    def refresh(self) -> None:
        """Fetch the study if it is stale. While the store is down, the last copy is kept."""
        with self._lock, suppress(RepsNetError), retry.at_most(0):
            if time.monotonic() - self._fetched >= _REFRESH_SECONDS:
                self._fetch()

    def _fetch(self) -> None:
        self._fetched = time.monotonic()
        found = files.read_tagged(self._source)
        if found and found[1] != self._etag:
            fresh = self.path.with_suffix(".new")
            fresh.write_bytes(found[0])
            if is_valid_study(fresh):
                fresh.replace(self.path)
                self._etag = found[1]


@contextmanager
def running_dashboard(
    sweep: str | None, storage: str | None, host: str, port: int
) -> Iterator[Dashboard]:
    if sweep and storage:
        raise RepsNetError("SWEEP and --storage each name what to show. Give one of them.")
    with ExitStack() as stack:
        refresh = None
        if sweep:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="repsnet-"))
            snapshot = _StudySnapshot(files.absolute(sweep), scratch)
            studies, refresh = open_sqlite(snapshot.path), snapshot.refresh
        elif database := chosen_postgres(storage):
            studies = database.open()
        else:
            raise RepsNetError(f"there is nothing to show. Name a SWEEP, or set {VARIABLE}.")
        stack.callback(studies.engine.dispose)
        app = _guarded(optuna_dashboard.wsgi(studies), refresh, _is_loopback(host))
        try:
            server = stack.enter_context(
                make_server(host, port, app, _ThreadedWsgiServer, _QuietHandler)
            )
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RepsNetError(
                f"cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
            ) from None
        if not _is_loopback(host):
            warn(f"the dashboard has no login: whoever can reach {host} can read the trials.")
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        stack.callback(server.shutdown)
        yield Dashboard(url=f"http://{host}:{server.server_port}/dashboard")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _guarded(
    app: WSGIApplication, refresh: Callable[[], None] | None, private: bool
) -> WSGIApplication:
    def respond(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        # A web page could otherwise reach a loopback server through a name of its own.
        if private and not _is_loopback(urlsplit(f"//{environ.get('HTTP_HOST')}").hostname or ""):
            reason = "Open this dashboard as 127.0.0.1 or localhost."
        elif environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            reason = "This dashboard is read-only: the sweep alone writes its study."
        else:
            if refresh:
                refresh()
            return app(environ, start)
        start("403 Forbidden", [("Content-Type", "application/json")])
        return [json.dumps({"reason": reason}).encode()]

    return respond
