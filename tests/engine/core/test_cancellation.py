"""cancel() and timeouts stop running work."""

import os
import random
import subprocess
import threading
import time

import pytest

import treadle
from tests.harness import BUILD, NEVER_KILLS, ends, spin, workers_are_free


@pytest.mark.parametrize("work", [spin, lambda: time.sleep(3600)])
def test_cancel_ends_a_loop_or_a_sleep_and_later_jobs_get_a_fresh_engine(start, gate, work):
    door = gate.door
    with start(NEVER_KILLS).connect() as client:
        jobs = [client.submit(lambda: (door.ring(), work())) for _ in range(2)]
        engine = gate.next().pid
        gate.next()
        for job in jobs:
            assert job.cancel() is True
            with pytest.raises(treadle.JobCancelled):
                job.result()
        assert workers_are_free(client, gate)
        assert client.submit(os.getpid).result() != engine


def test_the_context_comes_first_and_then_the_exception(client, gate):
    door = gate.door

    def stubborn():
        try:
            door.ring()
            while not treadle.current().context.done():
                pass
            print("context")
            spin()
        except Exception:
            print("swallowed")
        finally:
            print("cleaned up")

    job = client.submit(stubborn)
    gate.next()
    job.cancel()
    assert job.logs() == "context\ncleaned up\n"


def test_a_job_that_returns_on_its_context_is_still_cancelled(client, gate):
    door = gate.door
    job = client.submit(lambda: (door.ring(), treadle.current().context.wait()))
    gate.next()
    assert job.cancel() is True


def test_cancelling_a_queued_or_finished_job(client, gate):
    blockers = [client.submit(gate.door.wait) for _ in range(2)]
    visitors = [gate.next(), gate.next()]
    queued = client.submit(gate.door.ring)
    assert queued.cancel() is True
    assert queued.status().attempts == 0
    for visitor in visitors:
        visitor.release()
    assert [job.result() for job in blockers] == [None, None]
    assert blockers[0].cancel() is False
    assert gate.is_empty()


def test_cancelling_a_map_that_is_waiting_for_its_turn_spares_the_engine(start, gate):
    door = gate.door
    with start("--workers=1").connect() as client:
        waiting = client.map(lambda i: time.sleep(0.02) if i else door.ring(), range(10_000))
        gate.next()
        blocker = client.submit(door.wait)
        visitor = gate.next()
        assert waiting.cancel() is True
        visitor.release()
        blocker.result()
        assert client.submit(os.getpid).result() == visitor.pid


@pytest.mark.threads_only
def test_a_job_that_cannot_be_interrupted_costs_its_engine_but_bystanders_finish(start, gate):
    with start("--stop-grace=0.3", "--bystander-grace=600").connect() as client:
        bystander = client.submit(gate.door.wait)
        visitor = gate.next()
        stuck = client.submit(gate.door.wait)
        gate.next()
        assert stuck.cancel() is True
        assert client.submit(os.getpid).result() != visitor.pid
        visitor.release()
        assert bystander.result() is None
        assert workers_are_free(client, gate)
        assert bystander.status().attempts == 1
        assert ends(visitor.pid)


@pytest.mark.threads_only
def test_a_slow_bystander_runs_again(start, gate):
    with start("--stop-grace=0.3", "--bystander-grace=0").connect() as client:
        bystander = client.submit(gate.door.wait)
        gate.next()
        with pytest.raises(treadle.JobTimedOut):
            client.options(timeout=1).submit(lambda: sum(range(10**15))).result()
        gate.next().release()
        assert bystander.result() is None


def test_a_timeout_counts_running_time_for_each_attempt(client, queue):
    client.pause(queue)
    job = client.options(queue=queue, timeout=0.5).submit(abs, -1)
    with pytest.raises(TimeoutError):
        job.result(0.6)
    client.resume(queue)
    assert job.result() == 1

    second_time = client.options(timeout=0.5, retries=1)
    assert second_time.submit(lambda: treadle.current().attempt == 2 or spin()).result() is True
    with pytest.raises(treadle.JobTimedOut):
        client.options(timeout=0.1).map(lambda _: spin(), range(5)).result()


def test_a_maps_timeout_does_not_count_its_wait_for_a_worker(start, gate):
    door = gate.door
    with start("--workers=1").connect() as client:
        job = client.options(timeout=1.5).map(
            lambda i: time.sleep(0.02) if i else door.wait(), range(5)
        )
        first_item = gate.next()
        client.options(priority=1).submit(door.wait)
        client.submit(abs, 0).cancel()  # Once this is back, the engine has the call above.
        first_item.release()
        usurper = gate.next()
        with pytest.raises(TimeoutError):
            job.result(timeout=2)
        usurper.release()
        assert job.result() == [None] * 5


def test_a_late_interrupt_never_hits_the_next_item_or_job(client):
    def burn(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass
        return seconds

    # Items end all around the moment at which they are interrupted. Those between them cannot time
    # out, but on a stalled machine; so only an interrupt that had been sent early would count.
    rng = random.Random(1)

    def item(i):
        began = time.monotonic()
        try:
            burn(rng.uniform(0.02, 0.07) if i % 2 else 0.001)
        except BaseException:
            if time.monotonic() - began < 0.019:
                return "hit early"
            raise

    job = client.options(item_timeout=0.02, on_error="return").map(item, range(160))
    neighbours = client.submit_many(burn, [0.001] * 200)
    assert {type(value) for value in job.result()} == {type(None), treadle.JobTimedOut}
    assert [job.result() for job in neighbours] == [0.001] * 200


@pytest.mark.parametrize("command", ["echo $$; exec sleep 600", "sleep 600 & echo $!; wait"])
def test_cancelling_kills_a_jobs_subprocesses(start, gate, command):
    door = gate.door

    def run():
        child = subprocess.Popen(
            command, shell=True, stdout=subprocess.PIPE, start_new_session=True
        )
        door.ring(int(child.stdout.readline()))
        child.wait()

    with start(NEVER_KILLS).connect() as client:
        job = client.submit(run)
        visitor = gate.next()
        client.submit(door.wait)
        bystander = gate.next()  # It keeps the engine alive.
        assert job.cancel()
        assert ends(visitor.note)
        bystander.release()


@pytest.mark.threads_only
def test_a_finished_job_takes_its_subprocesses_along_but_not_its_neighbours(client, gate):
    door = gate.door

    def keep():
        child = subprocess.Popen(["sleep", "600"])
        door.wait(child.pid)
        return child.poll()

    def leave():
        orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
        return int(orphan), os.posix_spawnp("sleep", ["sleep", "600"], os.environ)

    neighbour = client.submit(keep)
    visitor = gate.next()
    orphan, child = client.submit(leave).result()
    assert ends(child)
    visitor.release()
    assert neighbour.result() is None
    assert ends(visitor.note)
    assert ends(orphan)


def test_threads_that_a_cancelled_job_leaves_end_with_their_engine(client, gate):
    door = gate.door
    job = client.submit(lambda: (threading.Thread(target=spin).start(), door.ring(), spin()))
    engine = gate.next().pid
    job.cancel()
    assert ends(engine)


@pytest.mark.unsanitized
@pytest.mark.threads_only
def test_a_clock_jump_fires_no_timeout_and_ends_no_lease(start, gate, folder):
    offset = folder / "offset"
    offset.write_bytes(bytes(8))
    shifted = {
        "LD_PRELOAD": str(BUILD / "tests" / "libshifted_clock.so"),
        "CLOCK_OFFSET": str(offset),
    }
    with start(env=shifted).connect() as client:
        client.options(queue="q").submit(abs, 1)
        holder = client.results("q", lease=600)
        next(holder)
        door = gate.door
        job = client.options(timeout=600, item_timeout=600).submit(
            lambda: (door.wait(), time.sleep(0.2))
        )
        visitor = gate.next()
        with open(offset, "r+b") as file:
            file.write((86_400).to_bytes(8, "little"))
        assert client.submit(lambda: time.time()).result() > time.time() + 80_000
        visitor.release()
        assert job.result() == (None, None)
        assert list(client.results("q", timeout=0)) == []
