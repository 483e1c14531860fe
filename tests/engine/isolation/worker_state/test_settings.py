"""Settings, such as decimal's, belong to a job, and begin as its caller's."""

import contextlib
import decimal
import io
import os
import sys
import time
import warnings

import numpy as np
import pytest

import treadle
from tests.engine.isolation.paths import every_path, run


def test_each_coroutine_of_a_map_has_its_own_captured_values_and_the_settings(client):
    import asyncio

    scratch = np.empty(100_000)

    async def total(i):
        scratch[:] = i
        await asyncio.sleep(0.001)
        return scratch.sum(), np.geterr()["divide"]

    view = client.options(initializer=lambda: np.seterr(divide="raise"), concurrency=8)
    assert view.map(total, range(50)).result() == [(i * 100_000, "raise") for i in range(50)]


def settings(_=None):
    return (
        str(decimal.Decimal(1) / 3),
        np.geterr()["divide"],
        str(np.array([1 / 3])),
        os.environ.get("TREADLETEST"),
    )


def change_settings(_=None):
    decimal.getcontext().prec = 5
    np.seterr(divide="raise")
    np.set_printoptions(precision=2)
    os.environ["TREADLETEST"] = "set"


PLAIN = ("0." + "3" * 28, "warn", "[0.33333333]", None)
CHANGED = ("0.33333", "raise", "[0.33]", "set")


@every_path
def test_an_initializers_settings_hold_in_every_task_and_in_no_other_job(client, path):
    def look(_):
        time.sleep(0.002)
        return settings()

    assert run(client, path, look, range(20), change_settings) == [CHANGED] * 20
    run(client, path, change_settings, range(8))
    assert run(client, path, look, range(8)) == [PLAIN] * 8


@every_path
def test_the_callers_settings_go_with_its_jobs(client, path, monkeypatch):
    assert run(client, path, settings, range(4)) == [PLAIN] * 4
    with decimal.localcontext(), np.errstate(), np.printoptions(), monkeypatch.context() as patch:
        patch.setenv("TREADLETEST", "")
        change_settings()
        assert run(client, path, settings, range(4)) == [CHANGED] * 4
    assert run(client, path, settings, range(4)) == [PLAIN] * 4


@pytest.mark.parametrize("way", ["lane", "executor", "batches"])
def test_each_submission_has_the_callers_state_of_that_moment(client, way, folder, monkeypatch):
    def look():
        context = decimal.getcontext()
        return os.getcwd(), os.environ.get("TREADLETEST"), context.prec, context.traps[inexact]

    inexact = decimal.Inexact
    changes = [
        lambda: None,
        lambda: monkeypatch.chdir(folder),
        lambda: monkeypatch.setenv("TREADLETEST", "a"),
        lambda: monkeypatch.setenv("TREADLETEST", "b"),
        lambda: setattr(decimal.getcontext(), "prec", 7),
        lambda: decimal.getcontext().traps.__setitem__(inexact, True),
        lambda: decimal.setcontext(decimal.Context()),
    ]
    view = client.options(durable=False, retries=int(way == "batches"))
    with decimal.localcontext(), view if way == "lane" else view.executor() as submitter:
        expected, jobs = [], []
        for change in changes:
            change()
            for _ in range(3):
                expected.append(look())
                jobs.append(submitter.submit(look))
        assert [job.result() for job in jobs] == expected


MODULE = """
import contextvars, decimal, os, time, numpy as np
VARIABLE = contextvars.ContextVar("variable", default="default")
VARIABLE.set("imported")
time.sleep(0.05)
np.seterr(divide="raise")
decimal.getcontext().prec = 5
os.environ["TREADLETEST"] = "set"
def look(_):
    time.sleep(0.002)
    numbers = np.geterr()["divide"], decimal.getcontext().prec
    return VARIABLE.get(), *numbers, os.getenv("TREADLETEST")
"""


@every_path
def test_what_a_module_sets_as_it_is_imported_holds_in_every_task(
    client, path, folder, monkeypatch
):
    name = f"sets_{path.replace(' ', '_')}"
    (folder / f"{name}.py").write_text(MODULE)

    def look(item):
        decimal.getcontext()
        return __import__(name).look(item)

    with treadle.connect(client.address, include=folder / f"{name}.py") as own:
        for _ in range(2):
            assert set(run(own, path, look, range(20))) == {("imported", "raise", 5, "set")}


def test_jobs_that_run_at_once_keep_apart(client, gate):
    door = gate.door

    def job(tag):
        os.environ["TREADLETEST"] = tag
        warnings.simplefilter("error" if tag == "a" else "ignore")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            door.wait()
            for _ in range(100):
                print(tag if sys.stdout is output else "?", end="")
            try:
                warnings.warn(tag, stacklevel=1)
            except UserWarning:
                print("!")
        print("logged")
        return os.environ["TREADLETEST"], output.getvalue()

    jobs = client.submit_many(job, ["a", "b"])
    for visitor in [gate.next(), gate.next()]:
        visitor.release()
    assert [job.result() for job in jobs] == [("a", "a" * 100 + "!\n"), ("b", "b" * 100)]
    assert [job.logs() for job in jobs] == ["logged\n"] * 2


@pytest.mark.parametrize("path", ["calls", "map", "lane", "runtime"])
def test_the_callers_later_settings_hold_over_those_of_its_modules(
    client, path, folder, monkeypatch
):
    name = f"overridden_{path}"
    (folder / f"{name}.py").write_text(MODULE + "os.chdir(os.path.dirname(__file__))\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("TREADLETEST", "")
    with decimal.localcontext(), np.errstate(), monkeypatch.context() as patch:
        patch.chdir(".")
        module = __import__(name)
    monkeypatch.setenv("TREADLETEST", "later")
    assert set(run(client, path, module.look, range(8))) == {("imported", "warn", 28, "later")}
    assert run(client, path, lambda _: (settings()[:2], os.getcwd()), [0]) == [
        (PLAIN[:2], os.getcwd())
    ]


def test_the_callers_settings_hold_whichever_job_imports_a_module(client, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    (folder / "imported_first.py").write_text("def look(): pass")
    (folder / "imported_later.py").write_text(
        "import decimal, imported_first\ndecimal.getcontext().prec = 5\n"
        "def look(): return decimal.getcontext().prec"
    )
    with decimal.localcontext():
        later = __import__("imported_later")
    with treadle.connect(client.address, include=["imported_later"]) as own:
        own.submit(later.imported_first.look).result()
        assert own.submit(later.look).result() == 28
