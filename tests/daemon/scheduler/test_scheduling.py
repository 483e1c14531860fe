import threading
import time

import pytest

import treadle


@pytest.fixture
def single(start):
    """A client of a daemon with one worker, on which the order of jobs shows."""
    with start("--workers=1").connect() as client:
        yield client


def order_of(jobs):
    return "".join(label for _, label in sorted(job.result() for job in jobs))


def stamp(label):
    return time.monotonic(), label


def behind_a_blocker(client, gate, submit):
    client.submit(gate.door.wait)
    visitor = gate.next()
    jobs = submit()
    # Orders reach the engine in sequence, so once this is back, it has the others.
    client.options(queue="marker").submit(abs, 0).cancel()
    visitor.release()
    return jobs


def test_higher_priority_runs_first_however_long_the_queue(single, gate):
    def submit():
        return [
            *single.options(priority=-1).submit_many(stamp, list("z")),
            *single.submit_many(stamp, ["m"] * 600),
            *single.options(priority=5).submit_many(stamp, list("ab")),
        ]

    # The engine holds 256, with the blocker. Beyond those, "z" may fill a gap until the next come.
    assert order_of(behind_a_blocker(single, gate, submit)).startswith("ab" + "m" * 255)


def test_queues_take_turns(single, gate):
    def submit():
        return [
            *single.options(queue="bulk").submit_many(stamp, ["b"] * 1000),
            *single.options(queue="small").submit_many(stamp, list("sss")),
        ]

    assert order_of(behind_a_blocker(single, gate, submit)).startswith("bsbsbsbb")


def test_a_pause_holds_jobs_that_the_engine_already_has_and_survives_a_restart(start, gate):
    daemon = start("--workers=1")
    with daemon.connect() as client:

        def submit():
            job = client.options(queue="q").submit(abs, -1)
            client.pause("q")
            return job

        held = behind_a_blocker(client, gate, submit)
        for _ in range(2):
            client.submit(abs, 0).result()
            assert held.status().state == "queued"
            daemon.kill()
            daemon.start()
        client.resume("q")
        assert held.result() == 1


@pytest.mark.parametrize("slow_in", ["mapper", "reduce"])
def test_a_small_job_gets_its_turn_beside_a_huge_mapreduce(client, gate, slow_in):
    door, rang = gate.door, set()

    def dawdle(where, key):
        if where == slow_in:
            if threading.get_ident() not in rang:
                rang.add(threading.get_ident())
                door.ring()
            time.sleep(0.01)
        return [(key, 1)]

    huge = client.map_reduce(
        range(200_000), lambda i: dawdle("mapper", i), reduce=lambda key, _: dawdle("reduce", key)
    )
    gate.next()
    gate.next()
    assert client.submit(abs, -1).result() == 1
    assert client.map(abs, [-1, -2]).result() == [1, 2]
    assert huge.cancel() is True


def test_slow_items_after_many_quick_ones_are_shared_out(client, gate):
    door = gate.door

    def work(i):
        if i in (5000, 5001, 5002, 99_999):
            door.wait()
        if i == 5000:
            time.sleep(0.2)

    job = client.map(work, range(100_000))
    # First the other worker gets to the end, or it could take both later items for quick ones.
    for _ in range(2):
        for visitor in [gate.next(), gate.next()]:
            visitor.release()
    assert len(job.result()) == 100_000


@pytest.mark.parametrize(("count", "options"), [(300, {}), (5, {"isolated": True})])
def test_jobs_that_wait_for_another_keep_none_from_starting(start, count, options):
    with start().connect() as client:
        client.pause("later")
        awaited = client.options(queue="later", priority=-1).submit(abs, -7).id
        view = client.options(**options)
        waiting = view.submit_many(
            lambda it: treadle.current().client.job(it).result(), [awaited] * count
        )
        assert view.submit(abs, -1).result() == 1
        client.resume("later")
        assert [job.result() for job in waiting] == [7] * count
