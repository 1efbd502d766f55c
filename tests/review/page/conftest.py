"""The page in Chromium against the real application. A module shares one server and one browser."""

import asyncio
import io
import json
import os
import re
import shutil
import socket
import threading
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from pydicom import uid
from starlette.responses import JSONResponse

from repsnet.serving.routes import build_app

expect.set_options(timeout=30_000)

_PIXEL = """(canvas, [x, y]) => [
    ...canvas.getContext('2d').getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""


class Service:
    """The real application, with ways to reword its replies, hold them back or refuse them."""

    def __init__(self, predictor, card=None, **options):
        self.reword, self.refusals, self.paths = lambda reply: None, [], []
        self.holding, self.held, self.asked = None, threading.Event(), []

        def answer_all(queries):
            self.asked += queries
            replies = predictor.answer_all(queries)
            for reply in replies:
                self.reword(reply)
            return replies

        model = {"fingerprint": predictor.fingerprint, "card": card or predictor.card}
        model["has_index"] = predictor.has_index
        reworded = SimpleNamespace(**model, answer_all=answer_all)
        reworded.similar_in_steps = predictor.similar_in_steps
        reworded.pool_in_steps = predictor.pool_in_steps
        reworded.answer_in_steps = lambda query, _: answer_all([query])
        self._app = build_app(reworded, **options)

    async def __call__(self, scope, receive, send):
        path = scope["path"]
        self.paths.append(path)
        if self.refusals and self.refusals[0][0] == path:
            while (await receive()).get("more_body"):
                pass
            _, status, detail = self.refusals.pop(0)
            refusal = JSONResponse({"detail": detail}, status, {"Retry-After": "1"})
            return await refusal(scope, receive, send)

        async def send_later(message):
            if self.holding and self.holding in message.get("body", b"") and not self.held.is_set():
                self.held.set()
                while self.holding:
                    await asyncio.sleep(0.01)
            await send(message)

        await self._app(scope, receive, send_later)


class Desk:
    """What a reader does with the page."""

    def __init__(self, page, server):
        self.page, self._server = page, server

    def visit(self, predictor, **options):
        self._server.service = Service(predictor, **options)
        self.page.goto(self._server.origin)
        return self._server.service

    @staticmethod
    def png(name="film.png", grey=90):
        file = io.BytesIO()
        Image.new("L", (64, 48), grey).save(file, "PNG")
        return Desk.file(name, file.getvalue())

    @staticmethod
    def file(name, content):
        return {"name": name, "mimeType": "application/octet-stream", "buffer": content}

    def upload(self, *files):
        self.page.set_input_files("#files", list(files))

    def compare(self, *files, report=""):
        self.page.locator("#give-earlier").click()
        self.page.set_input_files("#earlier-files", list(files))
        self.page.get_by_label("Its report").fill(report)
        self.press("Compare")

    def shows(self, label, pane="#picture"):
        """Waits until the canvas has drawn the picture of that label."""
        expect(self.page.locator(pane)).to_have_attribute("aria-label", re.compile(label))

    def grey(self, x=0.5, y=0.5, pane="#picture"):
        """Of the canvas at that place; "hot" under a heatmap."""
        red, _, blue, _ = self.page.locator(pane).evaluate(_PIXEL, [x, y])
        return red if red == blue else "hot"

    def drafted(self):
        expect(self.page.locator("#sections:not([inert]) .section").first).to_be_visible()

    def open(self, *files):
        self.upload(*files or [self.png()])
        self.drafted()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def mark(self, title, status):
        """Opens the finding's fold first, if it is in one."""
        name = f"{status}: {title}"
        fold = self.page.locator("details:not([open])").filter(has=self.page.get_by_label(name))
        if fold.count():
            fold.locator("summary").click()
        self.press(name)

    def write(self, text, title="Findings"):
        self.press(f"Edit: {title}")
        self.page.get_by_role("textbox", name=title).fill(text)
        self.press(f"Done: {title}")

    def download(self, label):
        self.page.get_by_label("Export format").select_option(label=label)
        with self.page.expect_download() as started:
            self.press("Export")
        return started.value.path().read_bytes()

    def exported(self):
        return json.loads(self.download("JSON"))


@pytest.fixture(scope="module")
def window():
    """Not for the session: while Playwright runs, no other test can start an event loop."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.new_page()  # keeps the window, which costs far more than a tab
        yield context


@pytest.fixture(scope="module")
def server():
    async def application(scope, receive, send):
        await shared.service(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        shared = SimpleNamespace(origin=origin, service=None)
        running = uvicorn.Server(uvicorn.Config(application, lifespan="off", log_level="error"))
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        yield shared
        running.should_exit = True
        thread.join(30)


@pytest.fixture
def page(window):
    with window.new_page() as tab:
        yield tab


@pytest.fixture
def handler(page, server):
    """Every test fails on a script error, a policy breach or an outside request."""
    urls, faults, origin = [], [], server.origin
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    yield Desk(page, server)
    if server.service:
        server.service.holding = None
    assert not [fault for fault in faults if "responded with a status" not in fault]
    assert not [url for url in urls if not url.startswith((origin, "data:", f"blob:{origin}"))]


@pytest.fixture(scope="session")
def scan(film):
    """Makes a zipped CT, 2 mm a slice. Slice n, from 0, has n HU, which its window shows as n."""

    def make(slices, side=32, **tags):
        ct = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "PixelRepresentation": 1}
        ct |= {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelSpacing": [1, 1]}
        ct |= {"RescaleSlope": 1, "RescaleIntercept": 0, "WindowCenter": 128, "WindowWidth": 256}
        ct["ImageOrientationPatient"] = [1, 0, 0, 0, 1, 0]
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for at in range(slices):
                pixels, place = np.full((side, side), at, np.int16), [0, 0, 2 * at]
                content = film(at + 1, pixels, **ct | {"ImagePositionPatient": place} | tags)
                archive.writestr(f"{slices - at}.dcm", content)
        return Desk.file("scan.zip", file.getvalue())

    return make


@pytest.fixture
def service(handler, chest):
    """The page, open on the stand-in chest model."""
    return handler.visit(chest)
