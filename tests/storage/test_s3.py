import datetime
import ipaddress
import multiprocessing
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

import repsnet
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.storage import files
from repsnet.storage.s3_client import request


@pytest.fixture
def pauses(monkeypatch):
    """Waiting takes no time, and is written down."""
    taken = []
    monkeypatch.setattr("repsnet.storage.s3_client.time.sleep", taken.append)
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda seconds: None))
    return taken


@pytest.fixture
def scripted(monkeypatch):
    """A server whose `reply()` gives a status and S3's code. Its errors quote the request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.headers)
            status, code = server.reply()
            error = f"<Error><Code>{code}</Code><Message>{self.headers}</Message></Error>"
            body = b"content" if status == 200 else error.encode()
            self.send_response(status)
            self.send_header("ETag", '"tag"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply = [], lambda: (200, "")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_a_profile_gives_the_keys_and_the_endpoint(bucket, s3_endpoint, tmp_path, monkeypatch):
    files.write_bytes(f"{bucket}/a", b"found")
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    lines = [f"{name.lower()} = {os.environ[name]}" for name in keys]
    profile = ["[profile ward]", f"endpoint_url = {s3_endpoint}", *lines]
    (tmp_path / "config").write_text("\n".join(profile))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in keys:
        monkeypatch.delenv(name)
    with pytest.raises(RepsNetError, match="no AWS credentials"):
        files.read_bytes(f"{bucket}/a")
    monkeypatch.setenv("AWS_PROFILE", "ward")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert files.read_bytes(f"{bucket}/a") == b"found"


@pytest.mark.parametrize("name", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_requests_are_signed_for_the_region_that_is_set(scripted, monkeypatch, name):
    monkeypatch.setenv(name, "eu-north-1")
    files.read_bytes("s3://bucket/a")
    assert "/eu-north-1/s3/" in scripted.requests[0]["Authorization"]


def test_a_range_is_read_in_one_request(scripted):
    files.read_range("s3://bucket/a", 10, 7)
    assert [headers["Range"] for headers in scripted.requests] == ["bytes=10-16"]


def test_an_opened_file_never_mixes_two_versions(bucket):
    files.write_bytes(f"{bucket}/a", b"a" * 200_000)
    with files.open_input(f"{bucket}/a") as file:
        assert file.read(1) == b"a"
        files.write_bytes(f"{bucket}/a", b"b" * 200_000)
        with pytest.raises(RepsNetError, match="changed while it was being read"):
            file.read()


def test_a_forked_worker_reads_through_a_client_of_its_own(bucket):
    files.write_bytes(f"{bucket}/a", b"content")
    parents = request(bucket, lambda client: client)

    def worker():
        assert files.read_range(f"{bucket}/a", 0, 3) == b"con"
        assert request(bucket, lambda client: client) is not parents

    process = multiprocessing.get_context("fork").Process(target=worker)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert request(bucket, lambda client: client) is parents


def test_a_store_without_batch_deletes_has_its_files_removed_singly(bucket, monkeypatch):
    def refuse(**query):
        reply = {"Error": {"Code": "NotImplemented"}, "ResponseMetadata": {"HTTPStatusCode": 501}}
        raise ClientError(reply, "DeleteObjects")

    files.write_bytes(f"{bucket}/folder/a", b"")
    monkeypatch.setattr(request(bucket, lambda client: client), "delete_objects", refuse)
    files.remove_tree(f"{bucket}/folder")
    assert files.is_empty(bucket)


@pytest.mark.slow
def test_more_than_a_thousand_keys_are_listed_and_removed(bucket):
    names = [f"{number:04}/a" for number in range(1005)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: files.write_bytes(f"{bucket}/many/{name}", b"x"), names))
    assert files.list_files(f"{bucket}/many") == names
    assert files.list_folders(f"{bucket}/many") == [name[:4] for name in names]
    files.remove_tree(f"{bucket}/many")
    assert files.is_empty(bucket)


def test_a_busy_store_is_asked_less_and_less_often_for_minutes(scripted, pauses, capsys):
    files.read_bytes("s3://bucket/a")
    scripted.reply = lambda: (503, "SlowDown") if sum(pauses) < 120 else (200, "")
    assert files.read_bytes("s3://bucket/a") == b"content"
    assert all(shorter <= longer for shorter, longer in pairwise(pauses[:5]))
    assert pauses[0] <= 0.25 and min(pauses[4:]) >= 2
    assert capsys.readouterr().err.count("answers SlowDown; trying again") == 1


def test_a_store_that_stays_down_is_given_up(scripted, pauses, monkeypatch):
    monkeypatch.setenv("REPSNET_S3_WAIT", "20")
    files.read_bytes("s3://bucket/a")
    scripted.reply = lambda: (500, "InternalError")
    with pytest.raises(StorageUnavailableError, match=r"tried for 2\d s.*when the store is back"):
        files.read_bytes("s3://bucket/a")


def test_a_mistyped_endpoint_is_not_waited_for(pauses):
    with pytest.raises(StorageUnavailableError, match="Check AWS_ENDPOINT_URL"):
        files.read_bytes("s3://bucket/a")
    assert sum(pauses) <= 3


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (403, "SignatureDoesNotMatch", "rejects the credentials"),
        (403, "AccessDenied", "denies access"),
        (507, "XMinioStorageFull", "no space is left"),
        (400, "Unheard", "refuses the request"),
        (503, "SlowDown", "answers SlowDown"),
    ],
)
def test_no_error_repeats_a_credential(
    scripted, pauses, monkeypatch, capsys, status, code, message
):
    secret = "hunter" + "2"
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, secret)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://me:{secret}@127.0.0.1:{scripted.server_port}")
    scripted.reply = lambda: (status, code)
    with pytest.raises(RepsNetError, match=message) as caught:
        files.read_bytes("s3://bucket/a")
    assert secret in str(scripted.requests[0])
    assert secret not in "".join([*traceback.format_exception(caught.value), *capsys.readouterr()])


def test_a_key_pasted_with_its_line_break_is_not_repeated(scripted, monkeypatch):
    secret = "hunter" + "2"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"{secret}\n")
    with pytest.raises(RepsNetError, match="line break") as caught:
        files.read_bytes("s3://bucket/a")
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
@pytest.mark.parametrize(
    "uri",
    [
        "s3://key:hunter2@bucket/a",
        "s3://key:hun/hunter2@bucket/a",
        "s3://bucket/a?X-Amz-Signature=hunter2",
        "s3:/key:hunter2@bucket/a",
        "https://me:hunter2@127.0.0.1:9/a",
    ],
)
def test_a_uri_with_credentials_is_refused_without_being_repeated(
    uri, phantom_dataset, debug_run, tmp_path
):
    out = tmp_path / "out"
    keys = ["data", "output", "warm_start", "backbones", "train.feature_cache"]
    keys += [f"model.{role}.backbone" for role in ("vision", "text", "decoder")]
    calls = [
        (repsnet.ingest, [uri, out], {}),
        (repsnet.inspect, [uri], {}),
        (repsnet.score, [uri, uri], {}),
        (repsnet.train, [uri, phantom_dataset, out], {}),
        *((repsnet.train, ["debug", phantom_dataset, out, f"{key}={uri}"], {}) for key in keys),
        (repsnet.index, [debug_run, uri], {}),
        (repsnet.evaluate, [uri, phantom_dataset], {}),
        (repsnet.predict, [debug_run, uri], {}),
        (repsnet.predict, [debug_run], {"dataset": phantom_dataset, "output": uri}),
        (repsnet.backbones, ["debug", uri], {}),
        (repsnet.doctor, ["debug"], {"storage": uri}),
    ]
    for job, arguments, options in calls:
        with pytest.raises(RepsNetError, match="s3://bucket/key") as caught:
            job(*arguments, **options)
        assert "hunter2" not in str(caught.value), (job, arguments)
    assert not out.exists()


@pytest.mark.slow
def test_nothing_that_jobs_save_or_say_holds_a_credential(bucket, phantom_dataset, capfd):
    from repsnet.evaluation.evaluate import evaluate

    for name in files.list_files(phantom_dataset):
        files.copy(files.join(phantom_dataset, name), f"{bucket}/data/{name}")
    changes = ["train.epochs=1", f"train.feature_cache={bucket}/features"]
    run = repsnet.train("debug", f"{bucket}/data", f"{bucket}/run", changes, local=True)
    evaluate(run.model, f"{bucket}/data")
    saved = {name: files.read_bytes(f"{bucket}/{name}") for name in files.list_files(bucket)}
    for part in ("features/", "run/model/index/", "run/evaluations/"):
        assert any(name.startswith(part) for name in saved)
    said = "".join(capfd.readouterr()).encode()
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not [name for name, data in {**saved, "said": said}.items() if secret in data]


def write_certificates(folder):
    """A new authority's certificate, and one that it signed for 127.0.0.1, named as MinIO wants."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    pem, now = serialization.Encoding.PEM, datetime.datetime.now(datetime.UTC)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "public")}
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    signing = x509.KeyUsage(*[False] * 5, True, True, False, False)
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["authority"].public_key())
    extensions = {
        "authority": [(x509.BasicConstraints(True, None), True), (signing, True)],
        "public": [(loopback, False), (signed_by, False)],
    }
    folder.mkdir()
    for name, key in keys.items():
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string("CN=authority"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            key.public_key(),
            x509.random_serial_number(),
            now - datetime.timedelta(days=1),
            now + datetime.timedelta(days=1),
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        for extension in extensions[name]:
            builder = builder.add_extension(*extension)
        certificate = builder.sign(keys["authority"], hashes.SHA256())
        (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "private.key").write_bytes(keys["public"].private_bytes(pem, *form))


@pytest.mark.slow
def test_a_private_certificate_authority_is_trusted_once_it_is_named(new_minio, monkeypatch):
    server = new_minio()
    write_certificates(server.certificates)
    (server.data / "bucket").mkdir()
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.start().endpoint)
    with pytest.raises(RepsNetError, match="set AWS_CA_BUNDLE"):
        files.write_bytes("s3://bucket/a", b"secure")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(server.certificates / "absent.crt"))
    with pytest.raises(RepsNetError, match="set AWS_CA_BUNDLE"):
        files.write_bytes("s3://bucket/a", b"secure")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(server.certificates / "authority.crt"))
    assert files.write_if("s3://bucket/a", b"secure", None)
    assert files.read_bytes("s3://bucket/a") == b"secure"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    with pytest.raises(RepsNetError, match="rejects the credentials"):
        files.read_bytes("s3://bucket/a")
