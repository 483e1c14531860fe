"""Jobs outlive their daemon."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.harness import ends


def test_waits_go_on_through_a_kill_and_no_retry_is_spent(start, gate):
    door = gate.door

    def work():
        door.wait()
        return 1 / (treadle.current().attempt - 3)

    daemon = start()
    with daemon.connect() as client, ThreadPoolExecutor() as pool:
        job = client.options(retries=1, queue="q").submit(work)
        waits = pool.submit(job.result), pool.submit(next, client.results("q"))
        for attempt in (1, 2):
            gate.next()
            while job.status().attempts < attempt:  # The engine's report may still be on its way.
                pass
            daemon.kill()
            daemon.start()
        gate.next().release()
        gate.next().release()
        assert [wait.result() for wait in waits] == [1, job]


def test_a_long_map_resumes_from_its_finished_chunks(start, gate):
    door = gate.door

    def work(i):
        time.sleep(0.002)
        if i == 500:
            door.wait()
        return i, treadle.current().attempt

    daemon = start()
    with daemon.connect() as client:
        values = iter(client.map(work, range(1000)))
        seen = [next(values) for _ in range(200)]
        gate.next()
        daemon.kill()
        daemon.start()
        gate.next().release()
        seen += values
        assert [i for i, _ in seen] == list(range(1000))
        assert [i for i, attempt in client.jobs()[0].result() if attempt == 1][:200] == list(
            range(200)
        )


def test_a_resent_submit_makes_no_second_job(start):
    daemon = start()
    with daemon.connect() as client:
        transport, send = client._connection.transport, client._connection.transport.call

        def lose_the_answer(method, request, **options):
            del transport.call
            send(method, request, **options)
            daemon.kill()
            daemon.start()
            raise treadle.Unavailable

        transport.call = lose_the_answer
        job = client.submit(abs, -1)
        assert client.jobs() == [job]


def test_the_calls_of_a_batch_and_of_a_loop_survive_a_kill(start):
    daemon = start()
    with daemon.connect() as client:
        client.pause()
        jobs = client.submit_many(abs, range(0, -600, -1))
        jobs += [client.submit(abs, -number) for number in range(600, 700)]
        daemon.kill()
        daemon.start()
        client.resume()
        assert [job.result() for job in jobs] == list(range(700))
        daemon.kill()
        daemon.start()
        assert {(it.state, it.attempts) for it in client.statuses()} == {("succeeded", 1)}
        assert [client.job(job.id).result() for job in jobs[::99]] == list(range(0, 700, 99))


def test_cancellations_acks_and_delays_are_kept(start, gate):
    daemon = start("--stop-grace=600")
    with daemon.connect() as client:
        jobs = client.options(queue="q").submit_many(abs, range(3))
        results = client.results("q")
        acked, delayed, held = (next(results) for _ in jobs)
        acked.ack()
        delayed.nack(delay=600)
        stuck = client.submit(gate.door.wait)
        gate.next()
        request = treadle.v1.service_pb2.CancelJobRequest(job_id=stuck.id)
        client._connection.call("CancelJob", lambda: request)
        daemon.kill()
        daemon.start()
        with pytest.raises(treadle.JobCancelled):
            stuck.result()
        assert list(client.results("q", timeout=0)) == [held]
        assert held.status().deliveries == 2


@pytest.mark.parametrize("frozen", [False, True])
def test_no_engine_or_subprocess_outlives_its_daemon(start, gate, frozen):
    door = gate.door

    def work():
        door.ring(subprocess.Popen(["sleep", "600"]).pid)
        sum(range(10**15))

    daemon = start()
    with daemon.connect() as client:
        client.submit(work)
        client.options(isolated=True).submit(work)
    visitors = [gate.next(), gate.next()]
    if frozen:
        os.kill(visitors[0].pid, signal.SIGSTOP)
    daemon.kill()
    assert all(ends(visitor.pid) and ends(visitor.note) for visitor in visitors)


def test_an_outage_longer_than_the_timeout_is_reported_and_the_client_recovers(start):
    daemon = start()
    with daemon.connect(timeout=1) as client:
        job = client.submit(abs, -1)
        daemon.kill()
        with pytest.raises(treadle.Unavailable):
            job.result()
        with pytest.raises(TimeoutError):
            job.result(timeout=0.1)
        daemon.start()
        assert job.result() == 1
