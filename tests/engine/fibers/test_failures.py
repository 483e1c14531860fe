"""What a routine leaves behind when it ends, such as an exception, is not lost in silence."""

import threading
import time

import pytest

from tests.harness import PATIENCE
from treadle.routines import Chan, go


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
