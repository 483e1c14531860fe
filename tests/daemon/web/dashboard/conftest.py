"""The dashboard's tests run in Chromium, against real daemons."""

import contextlib
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from loadtest.bench.dashboard import chromium
from tests.daemon.web.dashboard.page import PATIENCE_MS, occupy_a_worker, press
from tests.harness import Daemon, Gate
from tests.harness.activity import finished

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, start):
    """Fails the test if the page reports an error, or asks another origin for anything.

    It takes `start` so that it closes before the daemons stop.
    """
    context = browser.new_context(viewport={"width": 1200, "height": 900}, color_scheme="light")
    page = context.new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.excused = []
    errors, origins = [], set()
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda said: said.type == "error" and errors.append(said.text))
    page.on("request", lambda request: origins.add(urlsplit(request.url).netloc))
    yield page
    context.close()
    unexcused = [error for error in errors if not any(text in error for text in page.excused)]
    assert not unexcused, unexcused
    assert len(origins - {""}) == 1


@pytest.fixture
def daemon(start):
    daemon = start("--http=127.0.0.1:0")
    with daemon.connect() as daemon.client:
        yield daemon


@pytest.fixture(scope="package")
def idle(tmp_path_factory):
    """A daemon whose two workers have slept, computed and fought for a lock. Only look at it."""
    folder = tmp_path_factory.mktemp("idle")
    daemon = Daemon(folder / "d", "--http=127.0.0.1:0").start()
    try:
        with daemon.connect() as client, contextlib.closing(Gate(folder / "gate")) as gate:
            daemon.jobs, began = {}, time.monotonic()
            for name in "naps", "sums", "locks":
                job = client.options(name=name).map(occupy_a_worker, [(name, gate.door, began)] * 2)
                for visitor in [gate.next(), gate.next()]:
                    visitor.release()
                daemon.jobs[name] = finished(client, job)
            yield daemon
    finally:
        assert daemon.stop() == 0


@pytest.fixture
def timeline(page, idle):
    """The canvas, fitted to that daemon's work."""
    page.goto(idle.dashboard)
    expect(page.locator(".summary")).to_contain_text("spans")
    press(page, "Last activity")
    expect(page.locator(".summary")).to_contain_text("Last activity")
    return page.locator(".timeline canvas")
