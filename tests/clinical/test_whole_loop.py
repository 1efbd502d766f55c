"""From the PACS to a signed report, and back into a model that is promoted: all on real parts."""

import io
import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pydicom
import pytest
from playwright.sync_api import expect

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.phantoms import write_phantoms

pytestmark = pytest.mark.long

REPSNET = [sys.executable, "-m", "repsnet"]
PLANNED = ["model.findings.derive=true", "train.epochs=2", "decoding.beams=1"]
PATIENCE = 300  # seconds
SIGNED = 4


def command(*arguments):
    done = subprocess.run([*REPSNET, *map(str, arguments), "--json"], capture_output=True)
    assert done.stdout, done.stderr.decode()
    return done.returncode, json.loads(done.stdout)


def eventually(found):
    deadline = time.monotonic() + PATIENCE
    while not (result := found()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return result


@contextmanager
def serving(*arguments, log):
    with log.open("w") as messages:
        server = subprocess.Popen([*REPSNET, "serve", *map(str, arguments)], stderr=messages)
    try:
        eventually(lambda: "Ctrl-C stops" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield re.search(r"Open (\S+),", log.read_text())[1]
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait()


def sign(page):
    """Confirms what the model cannot vouch for, signs, and waits for the next study."""
    before = page.url
    page.locator("#sign").click()
    expect(page.locator("#sign-dialog")).to_be_visible()
    while page.locator("#pending li").count():
        page.locator("#pending").get_by_role("button", name="Confirm").first.click()
    page.locator("#sign-next").click()
    expect(page).not_to_have_url(before)


def test_studies_are_drafted_signed_delivered_and_learned_from(
    orthanc, ris, provider, page, tmp_path
):
    dataset, production = tmp_path / "dataset", tmp_path / "production"
    database = tmp_path / "worklist.db"
    repsnet.ingest(write_phantoms(tmp_path / "archive", 280), dataset)
    pipeline = ["pipeline", "phantom", dataset, tmp_path / "chest", *PLANNED, "--local"]
    pipeline += ["--promote-to", production]
    first = command(*pipeline)[1]["promotion"]
    assert first["promoted"], first

    options = ["--port", 0, "--worklist", database, "--pacs", orthanc.url, "--ris", ris.address]
    options += ["--provider", provider, "--quiet-seconds", 1, "--organisation", "St Mary's"]
    with serving(production, *options, log=tmp_path / "log") as url:
        studies = write_dicom_phantoms(tmp_path / "scanner", 20, seed=1)
        orthanc.send(*(file for study in studies for file in study.files))

        # The provider's page names a style sheet on the internet.
        page.route(re.compile(r"^https://"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        page.goto(url)
        page.get_by_role("button", name="ana").click()
        expect(page.locator("nav .user")).to_have_text("Ana Reader")
        expect(page.locator("#studies .state:is(.drafted, .undrafted)")).to_have_count(20)
        # About one familiar image in a hundred is taken for a strange one.
        held_back = page.locator("#studies tr", has=page.locator(".state.undrafted"))
        assert len(notes := held_back.all_inner_texts()) <= 2
        assert all("unlike anything" in note for note in notes)

        study = next(it for it in studies if it.lesion.finding == "effusion")
        row = page.locator("#studies tr", has_text=study.accession)
        expect(row).to_contain_text("Pleural Effusion")
        row.get_by_role("link").click()
        page.locator("#absent-fold summary").click()
        page.get_by_role("button", name="Present: Pneumothorax").click()
        expect(page.locator("#sheet")).not_to_contain_text("No pneumothorax")
        for _ in range(SIGNED):
            sign(page)

        eventually(lambda: len(orthanc.files(Modality="SR")) == len(ris.messages) == SIGNED)
        (stored,) = orthanc.files(Modality="SR", StudyInstanceUID=study.uid)
        (tmp_path / "sr.dcm").write_bytes(stored)
        checked = subprocess.run(["dciodvfy", tmp_path / "sr.dcm"], capture_output=True, text=True)
        assert "ComprehensiveSR" in checked.stderr
        assert "Error" not in checked.stderr
        report = pydicom.dcmread(io.BytesIO(stored))
        assert (report.VerificationFlag, report.PatientID) == ("VERIFIED", study.patient_id)
        assert "Reader" in str(report.VerifyingObserverSequence[0].VerifyingObserverName)
        (message,) = (text for it in ris.messages if study.accession in (text := it.to_er7()))
        assert study.patient_id in message

        page.get_by_role("link", name="Watching").click()
        expect(page.locator("#weeks")).to_contain_text(first["candidate"])
        expect(page.locator("#weeks .badge")).to_have_text(["Pneumothorax 1"])

        status, second = command(*pipeline, "--worklist", database, "--pacs", orthanc.url)
        assert (status, second["skipped"]) == (0, [])
        learned = {
            case.study.patient_id: example.answer
            for case in Dataset(dataset).cases("train")
            for example in case.examples
            if example.category == "signed" and example.kind == "open"
        }
        assert len(learned) == SIGNED
        labeller = repsnet.load(production).card.task.labeller
        (text,) = (it for it in learned.values() if len(labeller.present(it)) == 2)
        assert labeller.present(text) == {"Pleural Effusion", "Pneumothorax"}
        assert text in message
        assert text in [it.value for it in report.iterall() if it.keyword == "TextValue"]

        promotion = second["promotion"]
        assert promotion["promoted"], promotion
        assert promotion["current"] == first["candidate"] != promotion["candidate"]

        def served():
            return page.request.get(f"{url}/v1/model").json()["model"]

        eventually(lambda: served() == promotion["candidate"])

        debug = repsnet.train("debug", dataset, tmp_path / "debug", PLANNED, local=True)
        status, refusal = command("promote", debug.run, production, dataset)
        assert (status, refusal["promoted"]) == (2, False)
        assert any("worse than the current model" in reason for reason in refusal["reasons"])
        assert repsnet.inspect(production).fingerprint == served() == promotion["candidate"]
