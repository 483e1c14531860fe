"""The dashboard as a whole: its theme, its layout, and its connection to the daemon."""

import time
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.daemon.web.dashboard.page import await_colours, names, press, region
from tests.harness.activity import at_least_as_long, burn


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
