import io
import json
import socket
import subprocess
from contextlib import nullcontext
from datetime import date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import psutil
import pytest
from pydicom import dcmread, uid

from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.phantoms import draw_phantoms
from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_image
from repsnet.pacs import Pacs, PacsRefusedError, PacsUnavailableError

slow = pytest.mark.slow
LAST = datetime(2024, 3, 31, 23)


def phantoms(folder, count, **options):
    return write_dicom_phantoms(folder, count, size=32, last=LAST, **options)


@slow
def test_a_dicom_phantom_is_valid_and_has_the_pixels_of_its_png(tmp_path):
    (study,), (drawn,) = phantoms(tmp_path, 1), draw_phantoms(1, 0, 32)
    assert decode_image(study.files[0].read_bytes(), "").tobytes() == drawn.images[0].tobytes()
    checked = subprocess.run(["dciodvfy", study.files[0]], capture_output=True, text=True)
    assert "CRImage" in checked.stderr and "Error" not in checked.stderr, checked.stderr


@slow
def test_a_search_finds_every_study_though_the_pacs_caps_its_results(new_orthanc, tmp_path):
    orthanc = new_orthanc(LimitFindResults=60)
    studies = phantoms(tmp_path, 70, apart=timedelta(minutes=25))  # 56 on the last day
    orthanc.send(*(study.files[0] for study in studies))
    pacs = Pacs(orthanc.url)
    assert sorted(it.uid for it in pacs.search()) == sorted(it.uid for it in studies)
    assert len(list(pacs.search(since=LAST.date()))) == 56
    assert len(list(pacs.search(until=date(2024, 3, 30), modalities=["CT", "CR"]))) == 14
    assert not list(pacs.search(modalities=["CT"]))
    found = pacs.study(studies[0].uid)
    assert (found.accession, found.patient_name) == ("A0N00000", "Phantom^Alfa 1")
    assert (found.date, found.modalities, found.instances) == ("20240330", ("CR",), 1)
    assert found.description == "Chest, synthetic phantom"
    assert pacs.study("1.2.3") is None
    busy = phantoms(tmp_path / "busy", 40, seed=1, apart=timedelta(minutes=1))
    orthanc.send(*(study.files[0] for study in busy))
    assert len(list(pacs.search(since=LAST.date()))) == 56 + 40  # its afternoon passes the cap


@slow
def test_a_study_whose_list_is_capped_is_refused_and_not_taken_in_part(new_orthanc, tmp_path):
    orthanc, (study,) = new_orthanc(LimitFindInstances=50), phantoms(tmp_path, 1)
    dataset = dcmread(study.files[0])
    for number in range(55):
        dataset.SOPInstanceUID = f"1.2.{number}"
        dataset.save_as(file := io.BytesIO())
        orthanc.send(file.getvalue())
    with pytest.raises(PacsRefusedError, match="of a study's 55 instances"):
        Pacs(orthanc.url).instances(study.uid)


@slow
def test_a_file_comes_back_as_it_was_stored_and_outlives_an_outage(orthanc, tmp_path):
    (study,), pacs = phantoms(tmp_path, 1), Pacs(orthanc.url)
    dataset = dcmread(study.files[0])
    dataset.compress(uid.RLELossless)
    dataset.save_as(file := io.BytesIO())
    for _ in range(2):
        pacs.store(file.getvalue())
    assert not [it for it in psutil.net_connections() if it.laddr.port == 8042 and not it.raddr]
    orthanc.stop()
    with pytest.raises(PacsUnavailableError, match="does not answer"):
        pacs.instances(study.uid)
    orthanc.start()
    (instance,) = pacs.instances(study.uid)
    assert (instance.is_image, instance.is_report, instance.modality) == (True, False, "CR")
    assert pacs.retrieve(instance) == file.getvalue()
    del dataset.StudyInstanceUID
    dataset.save_as(file := io.BytesIO())
    with pytest.raises(PacsRefusedError, match="store an instance"):
        pacs.store(file.getvalue())


@slow
def test_credentials_come_from_the_environment(new_orthanc, monkeypatch):
    orthanc = new_orthanc(RegisteredUsers={"reader": "sécret"})
    monkeypatch.setenv("REPSNET_PACS_USER", "reader")
    monkeypatch.setenv("REPSNET_PACS_PASSWORD", "mistyped")
    with pytest.raises(PacsRefusedError, match=r"HTTP 401.*REPSNET_PACS_USER"):
        list(Pacs(orthanc.url).search())
    monkeypatch.setenv("REPSNET_PACS_PASSWORD", "sécret")
    assert not list(Pacs(f"{orthanc.url}/").search())
    with pytest.raises(PacsRefusedError, match="address is DICOMweb's"):
        list(Pacs(orthanc.root).search())


@pytest.mark.parametrize("listed", [True, False])
def test_an_answer_that_names_no_instance_is_no_proof_of_storage(tmp_path, listed):
    (study,) = phantoms(tmp_path, 1)
    record = {"00080018": {"vr": "UI", "Value": [dcmread(study.files[0]).SOPInstanceUID]}}

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer("text/html", "<p>Down for maintenance</p>")

        def do_GET(self):
            found = [record] * (listed and "offset=1" not in self.path)
            self.answer("application/dicom+json", json.dumps(found))

        def answer(self, kind, text):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

    refusal = pytest.raises(PacsRefusedError, match="does not list the instance")
    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with nullcontext() if listed else refusal:
                Pacs(f"http://127.0.0.1:{server.server_port}").store(study.files[0].read_bytes())
        finally:
            server.shutdown()


def test_a_silent_pacs_counts_as_down():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(PacsUnavailableError):
        Pacs(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05).study("1.2")


@pytest.mark.parametrize("url", ["http://me:secret@127.0.0.1:9", "http://127.0.0.1:9/?key=secret"])
def test_a_url_with_a_secret_is_refused_without_showing_it(url):
    with pytest.raises(RepsNetError, match="REPSNET_PACS_PASSWORD") as error:
        Pacs(url)
    assert "secret" not in str(error.value)
