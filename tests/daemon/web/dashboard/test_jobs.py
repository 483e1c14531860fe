"""The dashboard's table of jobs, and a job's page."""

import json
import os
import re

from playwright.sync_api import expect

import treadle
from tests.daemon.web.dashboard.page import (
    await_colours,
    figure,
    names,
    open_job,
    press,
    region,
    shared_lock,
)
from tests.harness import spin
from tests.harness.activity import burn, finished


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
