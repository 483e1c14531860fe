"""An initializer runs once on each worker of its job."""

import operator
import sqlite3
import threading
import time

import pytest

import treadle
from tests.engine.isolation.paths import run


@pytest.mark.parametrize("runtime", [None, "plain"])
def test_an_initializer_runs_once_on_each_worker_whichever_task_comes_there(
    client, runtime, folder
):
    def connect():
        global database
        database = sqlite3.connect(":memory:")  # Only this thread may use it.
        treadle.current().local.tag = "ready"
        with open(folder / "runs", "a") as file:
            file.write("x")

    def query(i):
        time.sleep(0.002)
        return database.execute("select ?", [i]).fetchone()[0], treadle.current().local.tag

    view = client.options(initializer=connect, runtime=runtime)
    rival = client.options(runtime=runtime).map(time.sleep, [0.002] * 100)
    assert view.map(query, range(100)).result() == [(i, "ready") for i in range(100)]
    assert rival.result() == [None] * 100
    if runtime is None:
        assert (folder / "runs").read_text() in ("x", "xx")
        (folder / "runs").unlink()
        rival = client.map(time.sleep, [0.002] * 100)
        totals = view.map_reduce(
            range(100),
            lambda i: [(i % 2, query(i)[0])],
            combine=lambda a, b: query(a + b)[0],
            reduce=lambda _, values: query(values[0])[0],
        )
        assert totals.result() == {0: 2450, 1: 2500}
        rival.result()
    assert (folder / "runs").read_text() in ("x", "xx")


@pytest.mark.parametrize("path", ["calls", "map", "runtime", "mapper"])
def test_an_initializer_that_raises_fails_the_job_with_its_error(client, path):
    with pytest.raises(ZeroDivisionError):
        run(client, path, abs, range(4), lambda: 1 / 0)


def test_an_initializer_can_be_stopped_and_must_be_a_plain_function(client):
    job = client.options(initializer=lambda: time.sleep(600), timeout=0.1).map(abs, [1])
    with pytest.raises(treadle.JobTimedOut):
        job.result()

    async def later():
        pass

    for wrong in (later, "name"):
        with pytest.raises(ValueError, match="initializer must be a function"):
            client.options(initializer=wrong)
    with pytest.raises(ValueError, match="initializer is code"):
        client.options(initializer=print).submit("name")


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("stall", ["loop", "sleep"])
def test_no_job_starts_where_an_exception_has_been_injected(start, gate, durable, stall):
    door = gate.door

    def hold_a_lock():
        vars(operator).setdefault("lock", threading.Lock()).acquire()
        door.ring()
        while True:
            stall == "sleep" and time.sleep(600)

    with start("--workers=1").connect() as client:
        view = client.options(durable=durable)
        stuck = view.submit(hold_a_lock)
        later = view.submit_many(lambda _: "lock" in vars(operator), range(20))
        gate.next()
        assert stuck.cancel()
        assert [job.result() for job in later] == [False] * 20
        assert {job.status().attempts for job in later} == {1}
