"""The dashboard, in Chromium, against real daemons."""

import builtins
import contextlib
import http.server
import json
import os
import re
import threading
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import treadle
from loadtest.bench.dashboard import chromium
from tests.harness import PATIENCE, Daemon, Gate, spin
from tests.recorded import at_least_as_long, await_spans, burn, finished

PATIENCE_MS = PATIENCE * 1000 / 2
expect.set_options(timeout=PATIENCE_MS)

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'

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


def point(page, across, worker=0):
    """A place on the timeline of two workers."""
    box = page.locator(".timeline canvas").bounding_box()
    return box["x"] + 64 + (box["width"] - 64) * across, box["y"] + 40 + 40 * worker


@pytest.fixture(scope="module")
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


@pytest.fixture(scope="module")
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


def test_the_link_signs_in_and_leaves_the_address_bar(page, idle):
    page.goto(idle.dashboard)
    expect(figure(page, "Cores busy")).to_contain_text("of 2 workers")
    expect(figure(page, "GIL")).to_contain_text("Off")
    assert "key" not in page.url
    page.reload()
    expect(names(page)).to_have_text(["locks", "sums", "naps"])

    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    page.goto(idle.dashboard)  # Only the fragment changes.
    expect(names(page)).to_have_count(3)


def test_the_form_takes_the_token_or_the_link_and_nothing_else(page, idle):
    page.excused = ["401"]
    page.goto(idle.dashboard + "0")
    expect(page.get_by_text("That link is not this daemon's.")).to_be_visible()
    field = page.get_by_label("Link or token")
    for wrong in "wrong", "ключ":
        field.fill(wrong)
        field.press("Enter")
        expect(page.get_by_text("not this daemon's link or token")).to_be_visible()

    for secret, kept in ((idle.folder / "token").read_text(), 0), (idle.dashboard, 1):
        field.fill(secret)
        field.press("Enter")
        expect(names(page)).to_have_count(3)
        assert page.evaluate("localStorage.length") == kept
        press(page, "Sign out")


def test_an_empty_daemon_shows_a_first_job_that_works(page, daemon):
    page.goto(daemon.dashboard)
    expect(page.get_by_role("heading", name="No jobs yet")).to_be_visible()
    example = page.locator(".welcome pre").inner_text().replace("DATA_DIR", str(daemon.folder))
    exec(example.replace("10**6", "10**4") + "\nclient.close()", {"__name__": "__main__"})

    expect(page.get_by_role("heading", name="No jobs yet")).to_be_hidden()
    expect(page.locator("tbody tr")).to_contain_text(["200 of 200"])
    expect(figure(page, "Latency")).to_contain_text("p99")
    region(page, "Throughput").locator("canvas").press("ArrowLeft")
    expect(region(page, "Throughput")).to_contain_text(re.compile(r"\d:\d\d.*Finished\d"))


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


def test_a_jobs_page_explains_it_and_dims_other_jobs(page, start, gate, folder):
    def compute_under_a_lock(_):
        with shared_lock():
            while not (folder / "enough").exists():
                burn(0.01)

    daemon = start("--http=127.0.0.1:0", "--workers=3")
    with daemon.connect() as client:
        # One worker has the other job, one holds the lock and one waits for it, until it is enough.
        client.submit(gate.door.wait)
        visitor = gate.next()
        job = client.options(meta={"n": 1}).map(compute_under_a_lock, range(8))
        open_job(page, daemon, job.id)
        expect(region(page, "Diagnosis")).to_contain_text("Lock contention")
        await_colours(page, {"blocked": 0.02, "other": 0.01}, absent=["io"])
        (folder / "enough").touch()
        profile = finished(client, job).profile()
        visitor.release()
    expect(figure(page, "Progress")).to_contain_text("8 of 8 items")
    page.reload()
    expect(figure(page, "Effective parallelism")).to_contain_text(re.compile(r"(0\.\d|1\.0)×"))  # noqa: RUF001
    findings = region(page, "Diagnosis").get_by_role("listitem")
    expect(findings).to_contain_text([diagnosis.finding for diagnosis in profile.diagnoses])
    expect(region(page, "Time by phase")).to_contain_text("Map")

    with page.expect_download() as download:
        press(page, "Download trace")
    assert job.id in json.dumps(json.loads(download.value.path().read_text())["traceEvents"])


def test_a_jobs_page_follows_its_log_and_attempts_and_cancels_it(page, daemon, gate):
    door = gate.door

    def work():
        print("première", flush=True)
        door.wait()
        if treadle.current().attempt == 1:
            os._exit(1)
        spin()

    job = daemon.client.options(retries=1).submit(work)
    visitor = gate.next()
    open_job(page, daemon, job.id)
    expect(page.get_by_role("log")).to_have_text("première")
    page.get_by_role("log").select_text()
    visitor.release()
    gate.next().release()
    expect(page.get_by_role("log")).to_contain_text(re.compile(r"première.*première", re.DOTALL))
    assert page.evaluate("String(getSelection())").startswith("première")
    attempts = region(page, "Attempts").get_by_role("listitem")
    expect(attempts).to_have_text([re.compile("^1.*[Cc]rashed"), re.compile("^2Running")])

    press(page, "Cancel")
    press(page, "Cancel job")
    expect(page.locator(".job-title .badge")).to_have_text("Cancelled")
    assert job.status().state == "cancelled"


def test_an_unknown_job_gets_a_clear_message(page, idle):
    page.excused = ["404", "400"]
    open_job(page, idle, "no-such-job")
    expect(page.get_by_role("heading", level=1)).to_have_text("No such job")
    page.get_by_role("link", name="All jobs").click()
    expect(names(page)).to_have_count(3)


def test_the_table_filters_and_pages(page, daemon):
    for n in range(17):
        daemon.client.options(name=f"job {n}").submit(abs, n).result()
    daemon.client.options(name="broken", queue="Night").submit(divmod, 1, 0)
    page.goto(daemon.dashboard)
    expect(names(page)).to_have_count(15)
    press(page, "Older")
    expect(names(page)).to_have_text(["job 2", "job 1", "job 0"])
    press(page, "Newer")
    expect(names(page)).to_have_count(15)

    page.get_by_role("searchbox").fill("job 16")
    expect(names(page)).to_have_text(["job 16"])
    page.get_by_role("combobox").select_option(label="Failed")
    expect(page.get_by_text("No job matches.")).to_be_visible()
    page.get_by_role("searchbox").fill("night")
    expect(names(page)).to_have_text(["broken"])


def test_the_keys_cancel_a_job_while_new_ones_leave_the_focus_alone(page, daemon):
    job = daemon.client.options(name="endless").submit(spin)
    page.goto(daemon.dashboard)
    expect(page.locator("tbody .badge")).to_have_text(["Running"])
    names(page).press("Tab")
    cancel = page.get_by_role("button", name="Cancel endless")
    expect(cancel).to_be_focused()
    daemon.client.submit_many(abs, range(20))
    expect(page.get_by_text("The list has changed")).to_be_visible()
    expect(cancel).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Keep it")).to_be_focused()
    page.keyboard.press("Enter")
    expect(cancel).to_be_focused()
    assert job.status().state == "running"
    for key in "Enter", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator("tbody .badge")).to_have_text(["Cancelled"])
    expect(names(page)).to_be_focused()
    page.get_by_role("searchbox").focus()
    expect(names(page)).to_have_count(15)


def test_what_a_job_says_stays_text(page, daemon):
    def hostile():
        print(HOSTILE)
        time.sleep(0.2)
        raise ValueError(HOSTILE)

    job = daemon.client.options(name=HOSTILE, meta=HOSTILE, retries=1).submit(hostile)
    with pytest.raises(ValueError, match="img"):
        job.result()
    page.goto(daemon.dashboard)
    expect(names(page)).to_have_text([HOSTILE])
    press(page, "By job")
    expect(page.get_by_label("Jobs in view")).to_have_text(HOSTILE)
    assert page.locator("main img, main script").count() == 0

    names(page).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(page.get_by_role("log")).to_contain_text(HOSTILE)
    expect(page.get_by_label("Traceback")).to_contain_text(f"ValueError: {HOSTILE}")
    expect(region(page, "Details")).to_contain_text(json.dumps(HOSTILE))
    assert page.locator("main img, main script").count() == 0
    assert page.title() == f"{HOSTILE} · Treadle"


def test_the_theme_follows_the_system_until_it_is_chosen(page, timeline):
    light, dark = "rgb(245, 246, 248)", "rgb(14, 17, 22)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    expect(page.get_by_role("button", name="Light theme")).to_be_visible()
    await_colours(page, {"running": 0.02})
    assert page.evaluate("import('./theme.js').then((it) => it.rgb('card'))") == [23, 27, 34]

    press(page, "Light theme")
    page.reload()
    expect(page.get_by_role("button", name="Dark theme")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_nothing_overflows_a_phone(page, idle):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(idle.dashboard)
    expect(names(page)).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    names(page).first.click()
    expect(region(page, "Diagnosis")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_says_when_the_daemon_is_gone_and_recovers_after_a_restart(page, daemon):
    page.excused = ["ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "503"]
    began = time.monotonic()
    nap = daemon.client.options(name="sleep")
    nap.submit(lambda: time.sleep(at_least_as_long(began, 0.2))).result()
    page.goto(daemon.dashboard)
    expect(page.locator(".summary")).to_contain_text("spans")
    press(page, "Last activity")
    await_colours(page, {"io": 0.1})
    banner = page.get_by_text("The daemon does not answer.")
    assert daemon.stop() == 0
    expect(banner).to_be_visible()

    daemon.command[-1] = f"--http={urlsplit(daemon.dashboard).netloc}"
    daemon.start()
    expect(banner).to_be_hidden()
    daemon.client.submit(burn, 0.2).result()
    expect(names(page)).to_have_text(["burn", "sleep"])
    press(page, "By job")
    expect(page.get_by_label("Jobs in view")).to_have_text("burn")


def test_a_hidden_tab_asks_for_nothing(page, idle):
    page.clock.install()
    page.goto(idle.dashboard)
    expect(names(page)).to_have_count(3)
    hide = """hidden => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(hide, True)
    page.evaluate(
        "() => { const real = fetch; asked = 0; fetch = (...a) => (asked++, real(...a)) }"
    )
    page.clock.run_for(10_000)
    assert page.evaluate("asked") == 0
    with page.expect_request("**/api/GetActivity"):
        page.evaluate(hide, False)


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


class EmptyPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Elsewhere</title>")


def test_another_site_can_neither_read_nor_cancel(page, daemon):
    job = daemon.client.submit(spin)
    page.goto(daemon.dashboard)
    expect(page.locator("tbody .badge")).to_have_text(["Running"])
    address, key = daemon.dashboard.split("#key=")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyPage) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            other = page.context.new_page()
            other.goto(f"http://127.0.0.1:{site.server_port}/")
        finally:
            site.shutdown()
    outcomes = other.evaluate(
        """async ([address, key, jobId]) => {
          const post = { method: "POST", body: JSON.stringify({ jobId }), credentials: "include" };
          const ways = [{}, { mode: "no-cors" }, { headers: { Authorization: `Bearer ${key}` } }];
          const texts = ["GetJob", "CancelJob"].flatMap((method) => ways.map((way) =>
            fetch(`${address}api/${method}`, { ...post, ...way }).then((r) => r.text(), () => "")));
          return [localStorage.length, ...await Promise.all(texts)];
        }""",
        [address, key, job.id],
    )
    assert outcomes == [0, *[""] * 6]
    assert daemon.client.submit(abs, -1).result() == 1
    assert job.status().state == "running"
    assert job.cancel()
