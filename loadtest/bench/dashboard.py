"""How smooth the dashboard's timeline is, in headless Chromium, with many workers and spans."""

import contextlib
import os
import re
import shutil
import statistics
import time
from collections.abc import Iterator

from playwright.sync_api import Browser, Page, sync_playwright

import treadle

from .figures import Rows, duration, measured

WORKERS = 64
SPANS_IN_VIEW = 100_000
# Enough that a view of two thirds of them, which has room to pan, still holds SPANS_IN_VIEW.
SPANS_KEPT = 200_000
FRAMES = 240

TIME_FRAMES = """
window.frames_ = [];
const request = requestAnimationFrame;
window.nextFrame = () => new Promise(request);
window.requestAnimationFrame = (draw) => request((now) => {
  const start = performance.now();
  draw(now);
  const summary = document.querySelector(".summary")?.textContent ?? "";
  frames_.push({ start, end: performance.now(), summary });
});
"""

# One input for each frame, as from a hand that never rests.
GESTURE = """
async ([frames, axis, delta]) => {
  const canvas = document.querySelector(".timeline canvas");
  const box = canvas.getBoundingClientRect();
  const where = { clientX: box.x + box.width / 2, clientY: box.y + 40, cancelable: true };
  const ends = [];
  await nextFrame();
  frames_.length = 0;
  for (let frame = 0; frame <= frames; frame++) {
    const sign = Math.floor(frame / 20) % 2 ? -1 : 1;
    canvas.dispatchEvent(new WheelEvent("wheel", { ...where, [axis]: sign * delta }));
    await nextFrame();
    ends.push(performance.now());
  }
  return { gaps: ends.slice(1).map((end, i) => end - ends[i]), draws: frames_ };
}
"""


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """The one that `scripts/ensure-chromium` finds, kept off the network."""
    names = filter(None, [os.environ.get("CHROMIUM")])
    found = map(shutil.which, [*names] or ["chromium", "chromium-browser", "google-chrome"])
    if not (path := next(filter(None, found), None)):
        raise RuntimeError("no Chromium was found: run scripts/ensure-chromium, or set CHROMIUM")
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        with contextlib.closing(browser):
            yield browser


def _fill(client: treadle.Client) -> None:
    """Calls that compute and then sleep spread over all workers, and make several spans each."""

    def work(n: int) -> None:
        sum(range(n % 7 * 500))
        time.sleep(0.002 + n % 5 * 0.002)

    while len(client.activity()) < SPANS_KEPT * 0.95:
        for job in client.submit_many(work, range(10_000)):
            job.result()


def _spans(summary: str) -> int:
    found = re.search(r"([\d,]+) spans", summary)
    return int(found[1].replace(",", "")) if found else 0


def _first_draw(page: Page, link: str) -> float:
    """From the start of navigation. The page draws once it has every span."""
    page.goto("about:blank")
    page.goto(link)
    page.locator(".summary", has_text="spans").wait_for()
    return float(next(f["end"] for f in page.evaluate("frames_") if _spans(f["summary"])))


def _report(what: str, milliseconds: list[float]) -> tuple[float, float]:
    """Returns the median and the 95th percentile."""
    median, p95 = statistics.median(milliseconds), statistics.quantiles(milliseconds, n=20)[-1]
    figures = f"median {median:6.1f}   p95 {p95:6.1f}"
    print(f"  {what:<40}{figures}   worst {max(milliseconds):6.1f} ms")
    return median, p95


def _gesture(page: Page, name: str, axis: str, delta: float) -> tuple[float, float]:
    result = page.evaluate(GESTURE, [FRAMES, axis, delta])
    in_view = [_spans(draw["summary"]) for draw in result["draws"]]
    if min(in_view) < SPANS_IN_VIEW or len(set(in_view)) == 1:
        raise SystemExit(f"the {name} showed {min(in_view):,} to {max(in_view):,} spans")
    print(f"  {name}: {min(in_view):,} to {max(in_view):,} spans in view")
    _report("  drawing", [draw["end"] - draw["start"] for draw in result["draws"]])
    return _report("  from frame to frame", result["gaps"])


def dashboard() -> Rows:
    print(f"\ndashboard with {WORKERS} workers, at 1440 by 900, without a GPU", flush=True)
    daemon = treadle.local(WORKERS, http="127.0.0.1:0", max_spans=SPANS_KEPT)
    with daemon as client, chromium() as browser:
        _fill(client)
        assert client.dashboard
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(TIME_FRAMES)
        loads = [_first_draw(page, client.dashboard) for _ in range(5)]
        yield measured("The dashboard's first drawing", duration(statistics.median(loads) / 1000))

        canvas = page.locator(".timeline canvas")
        canvas.press("f")
        zoom = _gesture(page, "zoom", "deltaY", -5)
        canvas.press("f")
        canvas.dispatch_event("wheel", {"deltaY": -100})
        pan = _gesture(page, "pan", "deltaX", 15)
    what = "From frame to frame while it zooms or pans: the median and the 95th percentile"
    yield measured(
        what, ", ".join(duration(worse / 1000) for worse in map(max, zoom, pan, strict=True))
    )
