"""The dashboard's timeline."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.daemon.web.dashboard.page import await_colours, figure, open_job, press, region
from tests.harness.activity import await_spans


def point(page, across, worker=0):
    """A place on the timeline of two workers."""
    box = page.locator(".timeline canvas").bounding_box()
    return box["x"] + 64 + (box["width"] - 64) * across, box["y"] + 40 + 40 * worker


def test_the_timeline_is_coloured_by_state_or_by_job(page, timeline):
    by_state = {"running": 0.02, "blocked": 0.02, "io": 0.02}
    await_colours(page, by_state, absent=["job-1", "job-2"])
    press(page, "By job")
    await_colours(page, {"job-0": 0.02, "job-1": 0.02, "job-2": 0.02}, absent=["blocked", "io"])
    expect(page.get_by_label("Jobs in view").locator("a")).to_have_text(["naps", "sums", "locks"])


def test_large_jobs_differ_in_colour_however_many_small_ones_come_between(page, timeline):
    hues = page.evaluate("""async () => {
      const hues = new (await import("./hues.js")).Hues();
      return [0, 1, 2, 3, 4].map((n) => {
        for (let i = 0; i < 6; i++) hues.charge(hues.label({ id: `${n}-${i}` }, n, []), 0.001);
        const large = hues.label({ id: `${n}` }, n, []);
        hues.charge(large, 1);
        return large.hue;
      });
    }""")
    assert len(set(hues)) == 5


def test_spans_below_a_pixel_show_as_their_mix(page, timeline):
    shares = page.evaluate("""async () => {
      const [{ Raster }, { Row }, { rgb }] = await Promise.all(
        ["raster", "row", "theme"].map((name) => import(`./${name}.js`)));
      const row = new Row();
      for (let t = 0; t < 10000; t++) {
        // Running for 0.9, on a core for half of that; and then, last in each pixel, no work.
        const spans = { starts: [t, t + 0.9], ends: [t + 0.9, t + 1], cpuSeconds: [0.45, 0],
                        states: [1, 2], causes: [0, 0], phases: [2, 0] };
        for (const index of [0, 1]) row.push(spans, index, null);
      }
      const raster = new Raster();
      const view = { start: 0, end: 10000, seconds: 10000, recording: { rows: [row] } };
      raster.paint(view, { width: 500, rows: 1, pitch: 6, thickness: 6 }, false);
      const pixels = new Uint32Array(raster.image.data.buffer);
      return ["running", "waiting"].map((name) => {
        const [wanted] = new Uint32Array(new Uint8Array([...rgb(name), 255]).buffer);
        return pixels.filter((pixel) => pixel === wanted).length / pixels.length;
      });
    }""")
    assert shares == pytest.approx([0.45, 0.1], abs=0.01)


def test_the_pointer_hovers_zooms_pans_and_opens_a_job(page, timeline, idle):
    tooltip, live = page.get_by_role("tooltip"), page.get_by_role("button", name="Live")
    page.mouse.move(*point(page, 0.9, worker=1))
    expect(tooltip).to_contain_text(re.compile(r"Worker1.*Duration"))

    page.mouse.move(*point(page, 0.85))
    page.mouse.wheel(0, -600)
    await_colours(page, {"blocked": 0.05}, absent=["io"])
    while not re.search(r"I/O wait\d\d", page.get_by_label("States").text_content()):
        page.mouse.move(*point(page, 0.02))
        page.mouse.down()
        page.mouse.move(*point(page, 0.98), steps=2)
        page.mouse.up()
        page.evaluate("new Promise(requestAnimationFrame)")
    await_colours(page, {"io": 0.02})
    expect(live).to_have_attribute("aria-pressed", "false")
    live.click()
    expect(live).to_have_attribute("aria-pressed", "true")

    open_job(page, idle, idle.jobs["naps"].id)
    expect(page.locator(".summary")).to_contain_text("spans")
    page.mouse.move(*point(page, 0.62))
    expect(tooltip).to_contain_text(re.compile(r"I/O wait: sleeping.*naps.*Map.*% of a core"))

    page.go_back()
    press(page, "Last activity")
    page.mouse.click(*point(page, 0.8))
    expect(page.get_by_role("heading", level=1)).to_have_text("locks")


def test_the_keys_alone_reach_a_span_and_its_job(page, timeline):
    summary, tooltip = page.locator(".summary"), page.get_by_role("tooltip")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(timeline).to_be_focused()
    expect(timeline).to_have_css("outline-style", "solid")
    expect(page.locator("#timeline-keys")).to_be_visible()

    for key in "++":
        page.keyboard.press(key)
    expect(summary).not_to_contain_text("Last activity")
    for _ in range(6):
        page.keyboard.press("ArrowRight")
    await_colours(page, {"blocked": 0.05}, absent=["io"])

    page.keyboard.press("ArrowDown")
    expect(tooltip).to_contain_text("Worker0")
    page.keyboard.press("ArrowDown")
    expect(tooltip).to_contain_text("Worker1")
    page.keyboard.press("ArrowUp")
    expect(tooltip).to_contain_text("Worker0")
    first = tooltip.text_content()
    page.keyboard.press(",")
    expect(tooltip).not_to_have_text(first)
    page.keyboard.press(".")
    expect(tooltip).to_have_text(first)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1, name="locks")).to_be_focused()


def test_an_idle_daemon_leads_to_its_last_activity(page, timeline):
    timeline.press("l")
    for _ in range(10):
        timeline.press("+")
    await_colours(page, {"waiting": 0.3}, absent=["running"])
    press(page, "Show the last activity")
    await_colours(page, {"running": 0.02})


def test_the_view_stays_when_the_daemons_clock_is_set(page, timeline):
    def shift_the_origin(route):
        answer = route.fetch().json()
        route.fulfill(json=answer | {"origin": "2001-02-03T04:05:06Z"})

    timeline.press("ArrowLeft")
    expect(page.locator(".summary")).not_to_contain_text("Last activity")
    view = page.locator(".summary").text_content()
    page.route("**/api/GetActivity", shift_the_origin, times=1)
    for _ in range(2):  # The page asks again only when it has shown the answer before.
        page.wait_for_event("request", lambda request: request.url.endswith("/GetActivity"))
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.locator(".summary").text_content() == view


def test_the_page_keeps_no_more_spans_than_the_daemon(page, start):
    daemon = start("--http=127.0.0.1:0", "--max-spans=100")
    page.goto(daemon.dashboard)
    expect(region(page, "Jobs")).to_be_visible()
    page.evaluate("import('./recording.js').then((it) => { window.mine = new it.Recording() })")
    with daemon.connect() as client:
        for _ in range(5):
            for job in client.submit_many(time.sleep, [0.002] * 100):
                job.result()
            await_spans(client, None, lambda spans: not any(it.open and it.job_id for it in spans))
            kept = page.evaluate("mine.fetch().then(() => mine.rows.map((row) => row.length))")
    assert 50 < sum(kept) <= 100 + len(kept)


def test_it_says_when_activity_is_not_recorded(page, start):
    page.goto(start("--http=127.0.0.1:0", "--max-spans=0", "--gil=on").dashboard)
    expect(page.get_by_text("This daemon does not record activity.")).to_be_visible()
    expect(figure(page, "GIL")).to_contain_text("On")
