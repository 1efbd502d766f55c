"""A real PostgreSQL on loopback, which can be stopped as in a crash and started again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg


class Postgres:
    def __init__(self, folder, password=None):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = shutil.which("initdb") or next(reversed(debian), None)
        assert initdb, "install PostgreSQL"
        self.folder, self._programs = Path(folder), Path(initdb).resolve().parent
        self._as = {"cwd": folder, "user": "nobody" if os.geteuid() == 0 else None}
        if self._as["user"]:
            shutil.chown(folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        user, access = "repsnet", ["-Atrust"]
        if password:
            (self.folder / "password").write_text(password)
            user, access = f"repsnet:{quote(password)}", ["-Ascram-sha-256", "--pwfile=password"]
        self.url = f"postgresql://{user}@127.0.0.1:{self._port}/postgres"
        options = ["-Ddata", "-Urepsnet", *access, "-EUTF8", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", *options], check=True, stdout=subprocess.DEVNULL, **self._as
        )

    def start(self):
        options = ["-Ddata", "-F", "-h127.0.0.1", f"-p{self._port}", "-k", ""]
        self._process = subprocess.Popen([self._programs / "postgres", *options], **self._as)
        while subprocess.run([self._programs / "pg_isready", "-qd", self.url]).returncode:
            assert self._process.poll() is None
            time.sleep(0.1)

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)  # no checkpoint: it starts again by recovery
        self._process.wait()

    def emptied(self):
        """Its URL, once it has no tables."""
        with psycopg.connect(self.url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url


@contextmanager
def started_postgres(password=None):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        server = Postgres(folder, password)
        server.start()
        try:
            yield server
        finally:
            server.stop()
