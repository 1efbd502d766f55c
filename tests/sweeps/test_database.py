"""The study in a real PostgreSQL, on loopback."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import optuna
import psycopg
import pytest

import repsnet
from repsnet.errors import RepsNetError
from repsnet.sweeps.database import VARIABLE, PostgresStorage, chosen_postgres
from repsnet.sweeps.events import TrialFailed

PASSWORD = "s3cret@word"
WIDTHS = {"model.width": [8, 16, 32]}


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder = programs, Path(folder)
        self.user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://sweeps:s3cret%40word@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            os.chown(folder, pwd.getpwnam("nobody").pw_uid, -1)
        command = [programs / "initdb", "-Ddata", "-Usweeps", "-Ascram-sha-256", "--no-sync"]
        subprocess.run(
            [*command, "--pwfile=password", "-EUTF8"], cwd=folder, check=True, **self.user
        )

    @contextmanager
    def running(self):
        command = [self.programs / "postgres", "-Ddata", "-F", "-h127.0.0.1", f"-p{self.port}"]
        with subprocess.Popen([*command, "-k", ""], cwd=self.folder, **self.user) as server:
            try:
                for _ in range(600):
                    try:
                        psycopg.connect(self.url).close()
                        break
                    except psycopg.OperationalError:
                        assert server.poll() is None
                        time.sleep(0.1)
                yield
            finally:
                server.send_signal(signal.SIGINT)

    def trials(self, name):
        storage = PostgresStorage(self.url).open()
        found = optuna.load_study(study_name=name, storage=storage).trials
        storage.engine.dispose()
        return [(trial.state.name, trial.intermediate_values) for trial in found]


@pytest.fixture(scope="module")
def postgres():
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if initdb is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("install PostgreSQL")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        yield Postgres(Path(initdb).resolve().parent, folder)


@pytest.mark.slow
def test_postgresql_follows_the_sweep_and_catches_up_after_an_outage(
    postgres, controller, play, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv(VARIABLE, postgres.url)
    options = (WIDTHS, "sweep.prune=true")
    with postgres.running(), controller(*options, postgres=chosen_postgres(None)) as first:
        play(first, first.ask(), [0.5, 0.6])
        [name] = optuna.get_all_study_names(PostgresStorage(postgres.url).open())
        assert postgres.trials(name) == [("COMPLETE", {1: 0.5, 2: 0.6})]
    with ExitStack() as stack:
        with postgres.running():
            opened = stack.enter_context(controller(*options, postgres=chosen_postgres(None)))
            trial = opened.ask()
        play(opened, trial, [0.1, 0.2])
        opened.on_event(TrialFailed(opened.ask().number, "no room"))
        with postgres.running():
            opened.save(opened.result())
            assert postgres.trials(name)[1:] == [("PRUNED", {1: 0.1}), ("FAIL", {})]
            with repsnet.dashboard(port=0) as page:
                studies = httpx.get(page.url.replace("dashboard", "api/studies")).json()
    assert [study["study_name"] for study in studies["study_summaries"]] == [name]
    said = capsys.readouterr().err
    assert "is behind the sweep" in said and "has caught up" in said
    saved = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in saved + said.encode()


@pytest.mark.slow
def test_a_refused_login_is_explained_without_the_password(postgres, controller, tmp_path):
    wrong = PostgresStorage(postgres.url.replace("word@", "ward@"))
    refused = pytest.raises(RepsNetError, match="password authentication failed")
    with postgres.running(), refused as error, controller(WIDTHS, postgres=wrong):
        pass
    assert "s3cret" not in str(error.value)
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    "url", ["s3cret", "mysql://me:s3cret@127.0.0.1/x", "postgresql://me:a@s3cret@127.0.0.1/x"]
)
def test_a_bad_url_is_not_repeated(url):
    with pytest.raises(RepsNetError, match="not a PostgreSQL URL") as error:
        PostgresStorage(url)
    assert "s3cret" not in str(error.value)
