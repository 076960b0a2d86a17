"""Fixtures for tests in a real browser, against a viewer in this process."""

import shutil
import socket
import threading
import time
from contextlib import contextmanager
from functools import partial

import desk
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from runback.app.server import Access, create_app

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
NO_GPU = "--disable-gpu --disable-software-rasterizer"
REPORT_SIDEWAYS_SCROLLING = """addEventListener("load", () => {
    if (document.documentElement.scrollWidth > innerWidth) console.error(`${location} scrolls sideways`);
})"""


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
def listener():
    """The socket that a relative address leads to. A test's server takes a copy of it."""
    with socket.create_server(("127.0.0.1", 0)) as opened:
        yield opened


@pytest.fixture(scope="module")
def window(listener):
    """One page for a module's tests, since a new one costs more than most of them do.

    It is not shared further, since Playwright's event loop would be in the way of other modules' own.
    """
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET.split(), *NO_GPU.split()]) as browser,
    ):
        expect.set_options(timeout=30_000)
        context = browser.new_context(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", reduced_motion="reduce")
        context.add_init_script(REPORT_SIDEWAYS_SCROLLING)
        yield context.new_page()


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


@contextmanager
def _watched(page, width):
    page.set_viewport_size({"width": width, "height": 768})
    page.refusals, faults = [], []
    listeners = {
        "console": lambda message: message.type in ("error", "warning") and faults.append(message.text),
        "pageerror": lambda error: faults.append(str(error)),
        "dialog": lambda dialog: faults.append(dialog.message) or dialog.dismiss(),
    }
    for event, listen in listeners.items():
        page.on(event, listen)
    yield page
    for event, listen in listeners.items():
        page.remove_listener(event, listen)
    for other in page.context.pages[1:]:
        other.close()
    page.goto("about:blank")
    page.unroute_all()
    page.context.clear_cookies()
    for fault in faults:
        assert "Failed to load" in fault and any(status in fault for status in page.refusals), fault


@pytest.fixture
def watched(window):
    """`watched(width)` lends the page. A dialog, a console error or sideways scrolling fails the test.

    The browser logs every refused request. A test that causes one adds its status to the page's `refusals`.
    """
    return partial(_watched, window)


@pytest.fixture
def tab(watched, viewer):
    """It is left before the viewer stops."""
    with watched(1024) as page:
        yield page


@pytest.fixture
def server():
    provider = desk.provider_of(desk.takes_the_hint)
    with provider.listening() as url:
        provider.url = f"{url}/v1"
        yield provider
