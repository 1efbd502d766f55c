"""Takes a picture of the review page for docs/images, with a model and a phantom that is new to it.

A model that compares gives follow-up.png, one of volumes series.png, and any other review.png.
"""

import argparse
import io
import shutil
import socket
import tempfile
import threading
from pathlib import Path

import uvicorn
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from repsnet.data.dicom_phantoms import write_dicom_follow_ups
from repsnet.data.phantom_series import write_series_phantoms
from repsnet.data.phantoms import write_phantoms
from repsnet.inference.predictor import Predictor
from repsnet.serving.routes import build_app

PICTURES = Path(__file__).parent.parent / "docs" / "images"
UNSEEN = 1  # a seed of phantoms; the demo trains on 0


def film(page: Page, folder: Path, study: int) -> None:
    write_phantoms(folder, study + 1, UNSEEN)
    page.set_input_files("#files", sorted((folder / "images").glob(f"*-{study:05d}-*")))
    page.locator("#cases li").first.wait_for()
    page.locator(".prose .passage").first.click()


def volume(page: Page, folder: Path, study: int) -> None:
    write_series_phantoms(folder, study + 1, UNSEEN)
    page.set_input_files("#folder", max((folder / "series").iterdir()))
    page.locator(".prose .passage").first.click()
    page.locator("#missing").wait_for(state="hidden")


def pair(page: Page, folder: Path, study: int) -> None:
    *_, earlier, today = write_dicom_follow_ups(folder, study + 1, UNSEEN)
    page.set_input_files("#files", today.files)
    page.locator("#give-earlier").click()
    page.set_input_files("#earlier-files", earlier.files)
    page.locator("#earlier-text").fill(earlier.report)
    page.get_by_role("button", name="Compare").click()
    page.locator("#sections:not([inert]) select:visible").first.wait_for()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run on phantoms, such as `repsnet demo` makes")
    parser.add_argument("--study", type=int, help="which phantom to show")
    arguments = parser.parse_args()
    predictor = Predictor.load(arguments.model)
    if not predictor.card.synthetic:
        parser.error("the page would show real reports. Give a model trained on phantoms.")
    task, name, show, study = predictor.card.task, "review", film, 4
    if task.uses_earlier:
        name, show, study = "follow-up", pair, 1
    elif task.scored is not None:
        name, show, study = "series", volume, 0
    app = build_app(predictor, evidence=show is film)  # the others are pictures of the viewer
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as port,
        sync_playwright() as playwright,
    ):
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        threading.Thread(target=server.run, args=([port],), daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 680})
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{port.getsockname()[1]}")
        show(page, Path(folder), study if arguments.study is None else arguments.study)
        png = page.screenshot()
    Image.open(io.BytesIO(png)).save(picture := PICTURES / f"{name}.png", optimize=True)
    print(f"{picture}: {picture.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
