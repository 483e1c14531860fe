"""What would be dropped, ignored or cut short in silence is an error or a warning."""

import asyncio
import contextlib
import logging
import os
import threading
import time

import pytest

import treadle
from tests.harness import PATIENCE, needs_lane
from treadle.routines import Chan, go


def write_slowly(path):
    time.sleep(0.2)
    path.write_text("done")


def test_text_is_refused_as_the_items(client):
    for submit in (client.map, client.submit_many, lambda fn, it: client.map_reduce(it, fn)):
        with pytest.raises(TypeError, match=r"treadle\.lines\('typo/\*\.txt'\)"):
            submit(len, "typo/*.txt")


@pytest.mark.parametrize("durable", [True, False])
def test_calls_refuse_concurrency(client, durable):
    view = client.options(concurrency=1, durable=durable)
    for use in (lambda: view.submit(int), lambda: view.submit_many(abs, [1]), view.executor):
        with pytest.raises(ValueError, match="concurrency"):
            use()


def test_leaving_a_private_daemon_waits_for_the_jobs_that_can_run(folder):
    def leave():
        with treadle.local(1) as client:
            client.pause("held")
            client.options(queue="held").submit_many(abs, [1, 2])
            client.submit_many(write_slowly, [folder / "a", folder / "b"])

    with pytest.warns(RuntimeWarning, match="dropped 2 unfinished"):
        leave()
    assert (folder / "a").read_text() == (folder / "b").read_text() == "done"


@pytest.mark.parametrize("retries", [0, 1], ids=["lane", "daemon"])
@pytest.mark.parametrize("keeps_jobs", [False, True])
def test_it_waits_for_jobs_that_are_not_durable_too(folder, retries, keeps_jobs):
    def leave(submit_to, name):
        with treadle.local(1, folder / "data" if keeps_jobs else None) as client:
            client.pause("held")
            quick = client.options(durable=False, retries=retries)
            submit_to(quick.options(queue="held")).submit(abs, 1)
            submit_to(quick).submit(write_slowly, folder / name)

    for name, submit_to in {"job": lambda it: it, "task": treadle.Client.executor}.items():
        with pytest.warns(RuntimeWarning, match="dropped 1 unfinished"):
            leave(submit_to, name)
        assert (folder / name).read_text() == "done"


def test_it_does_not_wait_for_a_job_whose_stream_is_open(folder):
    def leave():
        with treadle.local(2) as client:
            held, done = client.stream(), client.stream()
            quick = client.options(durable=False)
            quick.submit(list, held.receiver())
            quick.submit(lambda paths: list(map(write_slowly, paths)), done.receiver())
            with done:
                done.send(folder / "a")

    with pytest.warns(RuntimeWarning, match="dropped 1 unfinished"):
        leave()
    assert (folder / "a").read_text() == "done"


def test_any_client_counts_the_jobs_that_end_with_it(client, queue):
    other = treadle.connect(client.address)
    other.pause(queue)
    held = other.options(durable=False, queue=queue)
    held.submit_many(abs, [1, 2])
    held.map(abs, [1])
    with pytest.warns(RuntimeWarning, match="dropped 3 unfinished"):
        other.close()


def test_an_output_that_nobody_asks_for_is_written_or_named(client, folder):
    with treadle.local(1) as private:
        private.options(output=folder / "a.jsonl").map(abs, [-1])
    assert (folder / "a.jsonl").read_text() == '{"value":1}\n'
    other = treadle.connect(client.address)
    other.options(output=folder / "b.jsonl").map(abs, [-1])
    with pytest.warns(RuntimeWarning, match=r"without writing .*b\.jsonl"):
        other.close()


def test_so_does_leaving_it_in_asyncio(folder):
    async def main():
        async with treadle.aio.local(1) as client:
            await client.submit(write_slowly, folder / "a")

    asyncio.run(main())
    assert (folder / "a").read_text() == "done"


def test_an_exception_does_not_wait_for_a_private_daemons_jobs():
    def leave():
        with treadle.local(1) as client:
            client.submit(time.sleep, 3600)
            raise KeyError

    with pytest.warns(RuntimeWarning, match="dropped 1 unfinished"), pytest.raises(KeyError):
        leave()


def test_a_private_daemons_warnings_are_logged_as_such(caplog):
    logged = threading.Event()
    caplog.handler.addFilter(lambda it: it.levelno == logging.WARNING and not logged.set())
    with treadle.local(1) as client:
        with pytest.raises(treadle.WorkerCrashed):
            client.submit(os._exit, 1).result()
        assert logged.wait(PATIENCE)


def sum_from_a_failing_routine(how):
    chan = Chan()

    def produce():
        try:
            with chan:
                chan.send(1)
                raise KeyError("lost")
        finally:
            time.sleep(3600 if how == "slow cleanup" else 0)

    go(produce)
    return sum(chan)


@pytest.mark.parametrize("how", ["with", "slow cleanup"])
def test_a_routines_exception_that_nobody_collects_fails_the_job(client, how):
    for job in (
        client.submit(sum_from_a_failing_routine, how),
        client.options(durable=False).submit(sum_from_a_failing_routine, how),
        client.map(sum_from_a_failing_routine, [how]),
    ):
        with pytest.raises(KeyError, match="lost"):
            job.result(PATIENCE)


@pytest.mark.parametrize("how", ["with", "slow cleanup"])
@pytest.mark.parametrize("retries", [0, 1], ids=["lane", "batches"])
def test_it_fails_an_executors_task_and_no_other(client, how, retries):
    with client.options(retries=retries).executor() as pool:
        tasks = pool.map(lambda n: go(abs, n).result(), range(50))
        futures = [pool.submit(*it) for it in [(sum_from_a_failing_routine, how), (abs, -1)] * 3]
        assert [repr(it.exception(PATIENCE)) for it in futures] == ["KeyError('lost')", "None"] * 3
        assert list(tasks) == list(range(50))


def test_a_routine_that_meets_a_closed_channel_does_not_fail_the_job(client):
    def work():
        chan = Chan()
        chan.close()
        return go(chan.send, 1).join()

    assert client.submit(work).result(PATIENCE)


def test_no_routine_takes_an_rlock_that_a_finished_one_holds(client):
    def work():
        lock = threading.RLock()
        return [go(lock.acquire, False).result() for _ in range(200)]

    assert client.submit(work).result(PATIENCE) == [True] + [False] * 199


def test_an_exception_that_closes_a_stream_breaks_it(client):
    def work(out):
        try:
            with out:
                out.send(1)
                raise KeyError("lost")
        finally:
            time.sleep(0.3)

    stream = client.stream()
    client.options(durable=False).submit(work, stream.sender())
    assert stream.recv(PATIENCE) == 1
    with pytest.raises(treadle.StreamBroken, match="KeyError"):
        stream.recv(PATIENCE)


@pytest.mark.slow
def test_so_does_a_close_in_finally_however_long_the_cleanup(client):
    def work(out):
        try:
            raise KeyError("lost")
        finally:
            out.close()
            time.sleep(3600)

    stream = client.stream()
    job = client.options(durable=False).submit(work, stream.sender())
    with pytest.raises(treadle.StreamBroken, match="KeyError"):
        stream.recv(PATIENCE)
    job.cancel()


def test_an_exception_in_the_client_does_not_pass_for_the_end_of_its_stream(client):
    stream = client.stream()
    job = client.options(durable=False).submit(sum, stream.receiver())
    with contextlib.suppress(KeyError), stream:
        stream.send(1)
        raise KeyError
    stream.close()
    with pytest.raises(treadle.JobCancelled):
        job.result(PATIENCE)


@needs_lane
@pytest.mark.parametrize("is_cancelled", [True, False])
def test_a_task_that_does_not_succeed_takes_its_children_along(client, gate, is_cancelled):
    def parent(door):
        child = treadle.current().client.submit(time.sleep, 3600)
        door.ring(child.id)
        return child.result() if is_cancelled else 1 / 0

    quick = client.options(durable=False)
    task = quick.submit(parent, gate.door)
    child = client.job(gate.next().note)
    if is_cancelled:
        assert task.cancel()
    with pytest.raises(treadle.JobCancelled):
        child.result(PATIENCE)
