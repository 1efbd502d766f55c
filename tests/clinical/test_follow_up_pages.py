"""A follow-up pair on both pages, with a trained model and a real PACS."""

import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect

import repsnet
from repsnet.data.dicom_phantoms import write_dicom_follow_ups
from repsnet.data.phantom_follow_up import write_follow_up_phantoms
from repsnet.serving.routes import build_app
from repsnet.serving.worklist.config import WorklistConfig

pytestmark = pytest.mark.long

PATIENCE = 120_000  # milliseconds
PLANNED = ["model.findings.derive=true", "model.writer=composer", "train.select=bleu_4"]


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join(30)


def test_a_new_nodule_is_shown_beside_the_earlier_film_on_both_pages(orthanc, page, tmp_path):
    repsnet.ingest(write_follow_up_phantoms(tmp_path / "archive", 150, size=64), tmp_path / "data")
    settings = [*PLANNED, "train.epochs=1"]
    run = repsnet.train("debug", tmp_path / "data", tmp_path / "run", settings, local=True)
    model = repsnet.load(run.run)
    earlier, today = write_dicom_follow_ups(tmp_path / "scanner", 1, seed=1)
    page.set_default_timeout(PATIENCE)

    def compared():
        expect(page.get_by_label("Change: Lung lesion")).to_have_value("new", timeout=PATIENCE)
        expect(page.locator("#texts .prose")).to_contain_text("new", ignore_case=True)
        expect(page.locator("#date")).to_have_text(f"{today.acquired:%Y-%m-%d}")
        expect(page.locator("#earlier-date")).to_have_text(f"{earlier.acquired:%Y-%m-%d}")
        expect(page.locator("#earlier-picture")).to_be_in_viewport(ratio=1)
        return page.locator("canvas").evaluate_all("all => all.map(it => it.toDataURL())")

    with serving(build_app(model)) as url:
        page.goto(url)
        page.set_input_files("#files", today.files)
        page.get_by_role("button", name="Add an earlier study").click()
        page.set_input_files("#earlier-files", earlier.files)
        page.get_by_role("button", name="Compare").click()
        uploaded = compared()
    assert len(set(uploaded)) == 2

    orthanc.send(*earlier.files, *today.files)
    database = str(tmp_path / "worklist.db")
    config = WorklistConfig(database=database, pacs=orthanc.url, quiet_seconds=0)
    with serving(build_app(model, worklist=config)) as url:
        page.goto(url)
        row = page.locator("#studies tr:has(.state.drafted)", has_text=today.accession)
        row.get_by_role("link").click()
        assert compared() == uploaded
