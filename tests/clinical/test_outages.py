"""Readers work on while `repsnet serve` is killed, and the PACS, RIS and database go down."""

import io
import itertools
import os
import random
import socket
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pydicom
import pytest

from repsnet.clinical.database import is_postgres
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.readers.sr import read_sr
from repsnet.orchestration.processes import kill, with_descendants

from .ris import acknowledgement

SEED, OUTAGE, PATIENCE, READERS = 15, 60, 400, 2


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return found


class Server:
    def __init__(self, arguments, folder):
        """`folder` gets its output, and Ray's logs."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._command = [sys.executable, "-m", "repsnet", "serve", *arguments, f"--port={port}"]
        self._log, self.kills = folder / "server.log", Counter()
        self._environment = os.environ | {"TMPDIR": str(folder)}
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/v1", trust_env=False, timeout=20
        )

    def start(self):
        with self._log.open("ab") as log:
            self._process = psutil.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )

    def kill(self):
        kill(with_descendants({self._process}))
        self.kills["the whole server"] += 1

    def ingresses(self):
        found = []
        for process in with_descendants({self._process}):
            with suppress(psutil.Error):
                title = " ".join(process.cmdline())
                found += [process] * ("ServeReplica" in title and ":ingress" in title)
        return found

    def ask(self, path, body=None):
        """Asks until it is answered, as the page does. A refusal fails the test."""

        def answered():
            assert self._process.poll() in (None, -9), self._log.read_text()
            with suppress(httpx.TransportError):
                response = self.http.request("GET" if body is None else "POST", path, json=body)
                is_ours = "json" in response.headers.get("content-type", "")  # not Ray's proxy's
                if is_ours and response.status_code < 500:
                    assert response.is_success, response.text
                    return response.json()

        return until(answered)


class Reader:
    """Takes its share of the studies, and remembers all that the server said it had kept."""

    def __init__(self, server, number):
        self._server, self._number = server, number
        self.saved, self.signed, self.changes = {}, {}, 0

    def work(self, done):
        while not done.wait(0.5):
            drafted = self._server.ask("/worklist", {"query": {"show": "drafted"}})["page"]["items"]
            if mine := [it["id"] for it in drafted if it["id"] % READERS == self._number]:
                self._report(mine[0])

    def check(self, study):
        opened = self._server.ask(f"/studies/{study}")
        assert self._text(opened["work"])["correction"] == self.saved[study]
        return opened

    def _report(self, study):
        opened = self._server.ask(f"/studies/{study}")
        report, seen = opened["draft"], {"version": 0, "revision": opened["revision"]}

        def change(action, **body):
            seen.update(self._server.ask(f"/studies/{study}/{action}", seen | body))
            self.changes += 1

        for step in range(3):
            text = self._text(report)["correction"] = f"Study {study}, step {step}."
            change("save", report=report)
            self.saved[study] = text
            time.sleep(0.5)
            self.check(study)
        if study % 5:  # the others stay unsigned
            change("sign", report=report)
            self.signed[study] = [text]
            if study % 3:
                change("amend", text=f"Addendum to {study}.")
                self.signed[study].append(f"Addendum to {study}.")

    def _text(self, report):
        [section] = [it for it in report["sections"] if it["answer"]["kind"] == "open"]
        return section


@contextmanager
def down(service):
    service.stop()
    back = time.monotonic() + OUTAGE
    try:
        yield
        time.sleep(max(0, back - time.monotonic()))
    finally:
        service.start()


class LockedFile:
    """SQLite has no server to stop, so another program holds its lock."""

    def __init__(self, path):
        self._path = path

    def stop(self):
        self._connection = sqlite3.connect(self._path, timeout=60)
        self._connection.execute("BEGIN EXCLUSIVE")

    def start(self):
        self._connection.close()


@pytest.fixture
def logs():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path
        yield Path(folder)


@pytest.mark.long
def test_nothing_is_lost_or_delivered_under_two_identifiers(
    database, composer_run, orthanc, ris, logs, request, tmp_path
):
    chance, done = random.Random(SEED), threading.Event()
    coming, sent = iter(write_dicom_phantoms(tmp_path / "studies", 300, size=64)), set()
    options = [f"--worklist={database}", f"--pacs={orthanc.url}", f"--ris={ris.address}"]
    options += ["--ingress-replicas=2", "--replicas=1", "--quiet-seconds=1"]
    server = Server([composer_run, *options], logs)
    readers = [Reader(server, number) for number in range(READERS)]
    if is_postgres(database):
        storage = request.getfixturevalue("running_postgres")
    else:
        storage = LockedFile(database)

    def send(count):
        for study in itertools.islice(coming, count):
            orthanc.send(study.files[0])
            sent.add(study.uid)

    def kill_an_ingress():
        time.sleep(chance.uniform(1, 8))
        kill({chance.choice(sorted(until(server.ingresses), key=lambda it: it.pid))})
        server.kills["one ingress"] += 1

    def go_on():
        """With new studies, until the readers are at work again."""
        before = sum(reader.changes for reader in readers)
        send(4)
        until(
            lambda: any(it.done() for it in working) or sum(it.changes for it in readers) > before
        )
        for future in filter(Future.done, working):
            future.result()

    def die_before_the_acknowledgement(control_id):
        ris.answer = acknowledgement
        kill(set(server.ingresses()))
        server.kills["both ingresses, while sending"] += 1
        return ""

    server.start()
    with ThreadPoolExecutor(READERS) as pool, closing(server.http):
        try:
            working = [pool.submit(reader.work, done) for reader in readers]
            go_on()
            assert len(until(server.ingresses)) == 2
            ris.answer = die_before_the_acknowledgement
            until(lambda: ris.answer is acknowledgement)
            for service in chance.sample([orthanc, ris, storage], 3):
                go_on()
                send(6)
                time.sleep(chance.uniform(1, 6))
                with down(service):
                    kill_an_ingress()
                go_on()
                kill_an_ingress()
            go_on()
            time.sleep(chance.uniform(0, 3))
            server.kill()
            send(3)
            server.start()
            until(lambda: sum(len(reader.saved) for reader in readers) == len(sent))
            done.set()
            for future in working:
                future.result()
            until(lambda: not server.ask("/worklist", {})["status"]["unsent"])
            opened = {study: one.check(study) for one in readers for study in one.saved}
        finally:
            done.set()
            server.kill()

    assert {it["entry"]["tags"]["StudyInstanceUID"] for it in opened.values()} == sent
    signed = {study: texts for reader in readers for study, texts in reader.signed.items()}
    assert {study for study, it in opened.items() if it["signed"]} == set(signed)
    documents = [pydicom.dcmread(io.BytesIO(file)) for file in orthanc.files(Modality="SR")]
    in_pacs = {it.SOPInstanceUID: it for it in documents}
    in_ris = list(dict.fromkeys(message.msh.msh_10.value for message in ris.messages))
    assert len(documents) == len(in_ris) == sum(map(len, signed.values()))
    assert len({message.to_er7() for message in ris.messages}) == len(in_ris) < len(ris.messages)
    texts = {message.msh.msh_10.value: message.to_er7() for message in ris.messages}
    for study, own in signed.items():
        deliveries = opened[study]["deliveries"]
        places = [in_ris.index(it["identifier"]) for it in deliveries if it["destination"] == "ris"]
        assert places == sorted(places) and len(deliveries) == 2 * len(own)
        for one in deliveries:
            expected = own[: one["number"] + 1]
            if one["destination"] == "ris":
                assert all(text in texts[one["identifier"]] for text in expected)
            else:
                in_pacs[one["identifier"]].save_as(file := io.BytesIO())
                report = read_sr(file.getvalue())
                assert [text for _, text in report.parts] == expected
                assert report.keys == (opened[study]["entry"]["tags"]["StudyInstanceUID"],)
    logged = "".join(it.read_text(errors="replace") for it in logs.rglob("*") if it.is_file())
    assert "does not answer" in logged  # so these are the replicas' logs
    assert [text for text in (*sent, ", step 0.", "Addendum to") if text in logged] == []
    changes, again = sum(it.changes for it in readers), len(ris.messages) - len(in_ris)
    print(f"{len(sent)} studies, {changes} changes, {len(in_ris)} documents, {again} sent again")
    print(server.kills - Counter(["the whole server"]))
