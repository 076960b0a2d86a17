"""Fixtures for tests in a real browser, against a viewer in this process."""

import shutil
import socket
import threading
import time

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from runback.app.server import Access, create_app

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


class Viewer:
    """A server that can be stopped, and started again on the port that the system gave it."""

    def __init__(self, store, token):
        self._store, self._access, self.port = store, Access(token), 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        settings = uvicorn.Config(create_app(self._store, self._access), log_config=None, ws="none", lifespan="off")
        self._server = uvicorn.Server(settings)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        while self._thread.is_alive() and not self._server.started:
            time.sleep(0.01)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture(scope="module")
def chromium():
    """For one module, since Playwright's event loop would be in the way of other modules' own."""
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET.split()) as browser,
    ):
        expect.set_options(timeout=30_000)
        yield browser


@pytest.fixture
def viewer(store):
    """Starts a viewer on the test's store."""
    started = []

    def start(token=None):
        started.append(Viewer(store, token))
        return started[-1]

    yield start
    for one in started:
        one.stop()


@pytest.fixture
def tab(chromium, viewer):
    """A page that fails the test on a dialog or a console error. It closes before the viewer does.

    The browser logs every refused request. A test that causes one adds its status to `tab.refusals`.
    """
    context = chromium.new_context(viewport={"width": 1024, "height": 768})
    opened, faults = context.new_page(), []
    opened.refusals = []
    opened.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    opened.on("pageerror", lambda error: faults.append(str(error)))
    opened.on("dialog", lambda dialog: faults.append(dialog.message))
    yield opened
    context.close()
    for fault in faults:
        assert "Failed to load" in fault and any(status in fault for status in opened.refusals), fault
