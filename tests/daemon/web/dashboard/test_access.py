"""Signing in to the dashboard, and what other sites and jobs cannot do to it."""

import http.server
import json
import threading
import time

import pytest
from playwright.sync_api import expect

from tests.daemon.web.dashboard.page import figure, names, press, region
from tests.harness import spin

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'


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
