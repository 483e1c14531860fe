"""Finds things on the dashboard's page, and waits for them."""

import builtins
import contextlib
import threading
import time

from playwright.sync_api import expect

from tests.harness import PATIENCE
from tests.harness.activity import at_least_as_long

PATIENCE_MS = PATIENCE * 1000 / 2

# Waits until colours of theme.css have a share of the timeline's pixels, and others hardly any.
AWAIT_COLOURS = """
async ([least, absent, patience]) => {
  const { rgb } = await import("./theme.js");
  const canvas = document.querySelector(".timeline canvas");
  for (const deadline = performance.now() + patience; ; ) {
    await new Promise(requestAnimationFrame);
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
    const pixels = new Uint32Array(data.buffer);
    const share = (name) => {
      const [wanted] = new Uint32Array(new Uint8Array([...rgb(name), 255]).buffer);
      return pixels.filter((pixel) => pixel === wanted).length / pixels.length;
    };
    const shares = Object.fromEntries([...Object.keys(least), ...absent].map((n) => [n, share(n)]));
    const holds = (name) => (name in least ? shares[name] >= least[name] : shares[name] < 0.005);
    if (Object.keys(shares).every(holds)) return;
    if (performance.now() > deadline) throw new Error(JSON.stringify(shares));
  }
}
"""


def await_colours(page, least, absent=()):
    page.locator(".timeline canvas").wait_for()
    page.evaluate(AWAIT_COLOURS, [least, list(absent), PATIENCE_MS])


def shared_lock():
    """The same lock in every job of an engine."""
    return vars(builtins).setdefault("dashboard_test_lock", threading.Lock())


def occupy_a_worker(item):
    """Lasts as long as all before it, so jobs have the same places on any machine's timeline."""
    name, door, began = item
    door.wait()
    seconds = at_least_as_long(began, 0.4)
    until = time.monotonic() + seconds
    if name == "naps":
        time.sleep(seconds)
    with shared_lock() if name == "locks" else contextlib.nullcontext():
        while time.monotonic() < until:
            pass


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def figure(page, name):
    return page.get_by_role("group", name=name, exact=True)


def names(page):
    return page.locator("tbody a")


def open_job(page, daemon, job_id):
    page.goto(daemon.dashboard)
    expect(region(page, "Jobs")).to_be_visible()
    page.evaluate("id => location.hash = `#/jobs/${id}`", job_id)
