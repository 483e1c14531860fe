"""Engines share one budget of worker slots."""

import os
import time

import pytest

import treadle
from tests.harness import ends, spin


@pytest.fixture
def projects(start, folder):
    """Clients of one daemon, whose jobs each need another bundle."""
    clients = []

    def projects(count, *flags):
        daemon = start(*flags)
        for number in range(count):
            (folder / f"project{number}").touch()
            clients.append(daemon.connect(include=folder / f"project{number}"))
        return clients

    yield projects
    for client in clients:
        client.close()


def test_no_more_runs_at_once_than_there_are_workers(projects):
    def item(_):
        start = time.monotonic()
        time.sleep(0.002)
        return start, time.monotonic(), os.getpid()

    clients = projects(3)
    jobs = [
        client.map(item, range(150)) for client in (*clients, clients[0].options(isolated=True))
    ]
    calls = [job for client in clients for job in client.submit_many(item, range(30))]
    runs = [run for job in jobs for run in job.result()] + [job.result() for job in calls]
    assert len({pid for _, _, pid in runs}) == 4
    assert max(sum(start <= time < end for start, end, _ in runs) for time, _, _ in runs) == 2
    assert {span.worker for span in clients[0].activity()} == {0, 1}


def test_a_slot_goes_to_another_engine_when_its_call_ends(projects, gate):
    first, second = projects(2)
    held = [first.submit(gate.door.wait) for _ in range(2)]
    visitors = [gate.next() for _ in held]
    waiting = second.submit(os.getpid)
    with pytest.raises(TimeoutError):
        waiting.result(timeout=0.5)
    assert waiting.status().state == "queued"
    visitors[0].release()
    assert waiting.result() != visitors[1].pid


def test_small_jobs_do_not_wait_out_other_engines_maps_even_on_one_worker(projects):
    *busy, other = projects(3, "--workers=1")
    maps = [client.map(time.sleep, [0.001] * 1_000_000) for client in busy]
    for job in maps:
        assert next(iter(job)) is None
    assert [other.submit(abs, -n).result() for n in range(3)] == [0, 1, 2]
    assert all(job.cancel() for job in maps)


def test_priority_holds_across_engines(projects, gate):
    low, high = projects(2, "--workers=1")
    high.submit(int).result()
    low.submit(gate.door.wait)
    visitor = gate.next()
    late = low.submit_many(lambda _: time.monotonic(), range(5))
    early = high.options(priority=1).submit_many(lambda _: time.monotonic(), range(5))
    for client in low, high:
        # Orders reach an engine in sequence, so once this is back, it has its jobs and its grant.
        client.options(queue="marker").submit(abs, 0).cancel()
    with pytest.raises(TimeoutError):
        early[0].result(timeout=0.2)
    visitor.release()
    assert max(job.result() for job in early) < min(job.result() for job in late)


def test_a_crash_or_a_stuck_job_gives_its_slots_back(projects, gate):
    first, second = projects(2, "--workers=1", "--stop-grace=0.1")
    with pytest.raises(treadle.WorkerCrashed):
        first.submit(os.abort).result()
    stuck = first.submit(gate.door.wait)
    gate.next()
    waiting = second.submit(abs, -1)
    assert stuck.cancel()
    assert waiting.result() == 1


def test_past_the_cap_engines_make_way_and_every_job_finishes(projects):
    clients = projects(4, "--max-engines=2")
    pids = [client.submit(os.getpid).result() for client in clients]
    assert ends(pids[0])
    assert ends(pids[1])
    assert clients[3].submit(os.getpid).result() == pids[3]

    endless = clients[0].submit(spin)
    jobs = [client.map(abs, [-1] * 100) for client in clients * 2]
    assert all(job.result() == [1] * 100 for job in jobs)
    assert endless.cancel()


def test_an_idle_engine_retires(projects):
    (client,) = projects(1, "--engine-idle=0.1")
    assert ends(client.submit(os.getpid).result())
    assert client.submit(abs, -1).result() == 1
