"""Debian's Orthanc. It listens on every address, so it runs in a network of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest

_RELAY = Path(__file__).parents[2] / "cluster" / "relay.py"
_PROGRAM = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
_OWN = ["--net", "--pid", "--fork", "--kill-child"]
_INSIDE = 'ip link set lo up || exit; "$0" -I -S "$1" "$2" & exec "$3" "$4"'


class Orthanc:
    """Reached on loopback. It can be killed and started again, with its port and its files."""

    def __init__(self, folder, unshare, **settings):
        self._unshare, self._process = unshare, None
        self._config, self.log = folder / "orthanc.json", folder / "log"
        self._reserved = socket.socket()  # it never listens, and keeps the port while we are down
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/dicom-web"
        # Orthanc's own REST API, which shows what it holds without our client.
        self.rest = httpx.Client(base_url=self.root, trust_env=False, timeout=60)
        self.rest.auth = next(iter(settings.get("RegisteredUsers", {}).items()), None)
        defaults = {
            "StorageDirectory": str(folder / "files"),
            "IndexDirectory": str(folder / "files"),
            "Plugins": [str(_PLUGIN)],
            "DicomServerEnabled": False,
            "AuthenticationEnabled": "RegisteredUsers" in settings,
            "SyncStorageArea": False,
            "HttpThreadsCount": 16,
        }
        self._config.write_text(json.dumps(defaults | settings))

    def start(self):
        with socket.create_server(("127.0.0.1", self.port)) as door, self.log.open("ab") as log:
            words = [sys.executable, _RELAY, f"{door.fileno()}:127.0.0.1:8042"]
            self._process = subprocess.Popen(
                [*self._unshare, *_OWN, "sh", "-c", _INSIDE, *words, _PROGRAM, self._config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[door.fileno()],
            )
        deadline = time.monotonic() + 120
        while True:
            with suppress(httpx.TransportError):
                if self.rest.get("/plugins/dicom-web").is_success:
                    return self
            assert self._process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def stop(self):
        """As in a power cut. Connections are refused until it starts again."""
        if self._process and self._process.poll() is None:
            for first in psutil.Process(self._process.pid).children():
                first.kill()  # the kernel ends the others of its namespace, and then unshare ends
            self._process.wait()

    def close(self):
        self.stop()
        self.rest.close()
        self._reserved.close()

    def send(self, *files):
        """Stores files, given as paths or as bytes."""
        for file in files:
            content = file if isinstance(file, bytes) else Path(file).read_bytes()
            self.rest.post("/instances", content=content).raise_for_status()

    def files(self, **tags):
        """The bytes of the instances that have these tags, as in `files(Modality="SR")`."""
        found = self.rest.post("/tools/find", json={"Level": "Instance", "Query": tags}).json()
        return [self.rest.get(f"/instances/{name}/file").content for name in found]


@pytest.fixture(scope="module")
def new_orthanc(tmp_path_factory, unshare):
    """Starts an empty Orthanc, with further settings. It ends with the test's module."""
    if not (_PROGRAM and _PLUGIN.exists()):
        lacking = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        lacking("install Debian's orthanc and orthanc-dicomweb")
    with ExitStack() as stack:

        def start(**settings):
            server = Orthanc(tmp_path_factory.mktemp("orthanc"), unshare, **settings)
            stack.callback(server.close)
            return server.start()

        yield start


@pytest.fixture
def orthanc(new_orthanc):
    """An empty, running Orthanc of the test's own."""
    server = new_orthanc()
    yield server
    server.close()
