"""Credentials from a role. A server of the test's own, on loopback, is the metadata service."""

import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.storage import files, s3_credentials

ROLES = "/latest/meta-data/iam/security-credentials/"


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=time.monotonic)
    monkeypatch.setattr(s3_credentials, "time", clock)
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    return taken


@pytest.fixture
def metadata(bucket, monkeypatch):
    """It gives the store's keys, which the environment no longer does, unless `status` objects."""
    files.write_bytes(f"{bucket}/a", b"content")
    keys = {
        "AccessKeyId": os.environ["AWS_ACCESS_KEY_ID"],
        "SecretAccessKey": os.environ["AWS_SECRET_ACCESS_KEY"],
        "Token": "",
        "Expiration": "2100-01-01T00:00:00Z",
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            texts = {"/latest/api/token": "token", ROLES: "trainer"}
            body = texts.get(self.path, json.dumps(keys)).encode()
            self.send_response(server.status(self.path))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_PUT(self):
            self.do_GET()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
        yield server
        server.shutdown()


@pytest.mark.parametrize("role", ["instance", "pod"])
def test_a_role_is_waited_for_while_its_service_is_busy(
    role, bucket, metadata, pauses, monkeypatch
):
    if role == "pod":
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{metadata.url}/pod")
    metadata.status = lambda path: 429 if sum(pauses) < 20 else 200
    assert files.read_bytes(f"{bucket}/a") == b"content"
    assert sum(pauses) >= 20


def test_a_role_that_never_comes_is_given_up_but_not_for_good(
    bucket, metadata, pauses, monkeypatch
):
    monkeypatch.setenv("REPSNET_S3_WAIT", "5")
    metadata.status = lambda path: 503
    with pytest.raises(StorageUnavailableError, match="Check the role"):
        files.read_bytes(f"{bucket}/a")
    metadata.status = lambda path: 200
    assert files.read_bytes(f"{bucket}/a") == b"content"


@pytest.mark.parametrize("machine", ["laptop", "no role", "another cloud", "told not to ask"])
def test_missing_keys_are_not_waited_for(machine, bucket, metadata, pauses, monkeypatch):
    metadata.status = {
        "no role": lambda path: 404 if path == ROLES else 200,
        "another cloud": lambda path: 403,
    }.get(machine, lambda path: 429)
    if machine == "told not to ask":
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if machine == "laptop":
            nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
            monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", nowhere)
        with pytest.raises(RepsNetError, match="no AWS credentials found"):
            files.read_bytes(f"{bucket}/a")
    assert not pauses
