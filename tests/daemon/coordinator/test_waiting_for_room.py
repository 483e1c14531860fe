"""Jobs whose results do not fit in the store yet."""

import contextlib
import gzip
import operator
import os

import pytest

import treadle
from tests.harness import PATIENCE, needs_lane, workers_are_free

LIMIT = 8 << 20
LARGE = 3 << 20


def crowd(client):
    """Leaves less room than LARGE, until the job that it gives is acknowledged."""
    job = client.options(queue="crowd").submit(os.urandom, 9 << 19)
    job.result()
    return job


@pytest.fixture
def daemon(start):
    return start(f"--max-store-size={LIMIT}")


@pytest.mark.parametrize("kind", ["call", "async", "failure", "map", "map_reduce", "executor"])
def test_a_job_that_waits_for_room_gives_up_its_slot(daemon, gate, kind):
    door = gate.door

    def large(_=None):
        door.ring()
        return os.urandom(LARGE)

    async def large_later():
        return large()

    def fail():
        raise KeyError(large())

    with daemon.connect() as client, client.options(retries=1).executor() as executor:
        blocker = crowd(client)
        submit = {
            "call": lambda: client.submit(large),
            "async": lambda: client.submit(large_later),
            "failure": lambda: client.submit(fail),
            "map": lambda: client.map(large, [0]),
            "map_reduce": lambda: client.map_reduce([0], lambda n: [(n, large())]),
            "executor": lambda: executor.submit(large),
        }[kind]
        job = submit()
        gate.next()
        daemon.await_log("results wait for room")
        assert workers_are_free(client, gate)
        blocker.ack()
        if kind == "failure":
            with pytest.raises(KeyError):
                job.result(PATIENCE)
        else:
            assert job.result(PATIENCE)


def test_past_a_bound_only_the_jobs_of_the_same_queue_are_held_back(daemon, gate, folder):
    door = gate.door

    def large(number):
        (folder / f"started.{number}").touch()
        door.ring()
        return os.urandom(LARGE)

    with daemon.connect() as client:
        blocker = crowd(client)
        jobs = client.options(queue="large").submit_many(large, range(40))
        for _ in range(11):  # 32 MiB
            gate.next()
        # These take turns with that queue, so it would have gone on meanwhile.
        for number in range(40):
            assert client.submit(abs, -number).result(PATIENCE) == number
        assert len(list(folder.glob("started.*"))) <= 12
        blocker.ack()
        left = set(jobs)
        for job in client.results("large", timeout=PATIENCE):
            assert len(job.result()) == LARGE
            assert job.ack()
            left.remove(job)
            if not left:
                break
        assert not left


@needs_lane
@pytest.mark.unsanitized  # An engine is then past the memory limit as it starts.
def test_many_queues_that_wait_are_bounded_too_and_lanes_go_on(start, gate, folder):
    door = gate.door

    def large(number):
        (folder / f"started.{number}").touch()
        door.ring()
        return bytes(LARGE)

    daemon = start(f"--max-store-size={LIMIT}", "--memory-limit=512M")
    with daemon.connect() as client, client.executor() as executor:
        crowd(client)
        jobs = [client.options(queue=f"queue{n}").submit(large, n) for n in range(60)]
        for _ in range(22):  # An eighth of the memory limit
            gate.next()
        for number in range(60):
            assert executor.submit(abs, -number).result(PATIENCE) == number
        assert len(list(folder.glob("started.*"))) <= 23
        assert all(job.cancel() for job in reversed(jobs))
        assert client.submit(abs, -1).result(PATIENCE) == 1


def test_a_call_needs_no_slot_to_store_its_value(daemon, gate):
    with daemon.connect() as client:
        blocker = crowd(client)
        job = client.submit(os.urandom, LARGE)
        daemon.await_log("results wait for room")
        client.submit_many(gate.door.wait, range(2))
        for _ in range(2):
            gate.next()
        blocker.ack()
        assert len(job.result(PATIENCE)) == LARGE


def test_the_wait_for_a_slot_afterwards_does_not_count_towards_the_timeout(daemon, gate):
    with daemon.connect() as client:
        blocker = crowd(client)
        job = client.options(timeout=1).map(os.urandom, [LARGE])
        daemon.await_log("results wait for room")
        client.submit(gate.door.wait)
        visitor = gate.next()
        client.submit(gate.door.wait)
        gate.next()
        blocker.ack()
        with pytest.raises(TimeoutError, match="has not finished"):
            job.result(timeout=1.5)
        visitor.release()
        assert len(job.result(PATIENCE)[0]) == LARGE


def test_later_results_do_not_take_the_room_for_which_a_large_one_waits(daemon):
    sizes = [200_000] * 25 + [2_500_000] + [200_000] * 60
    with daemon.connect() as client:
        client.pause()
        jobs = [client.submit(os.urandom, size) for size in sizes]
        client.resume()
        daemon.await_log("results wait for room")
        for job, size in zip(jobs, sizes, strict=True):
            assert len(job.result(PATIENCE)) == size
            job.ack()
            if job in jobs[:25]:  # A slow reader frees a little at a time.
                with contextlib.suppress(TimeoutError):
                    jobs[-1].result(timeout=0.15)


def test_a_reducers_changes_to_spilled_values_count_towards_the_limit(start):
    def reduce(_, values):
        for value in values:
            value["noise"] = os.urandom(10_000)
        return len(values)

    def mapper(first):
        return ((0, {"n": n, "text": f"{n:2000}"}) for n in range(first, first + 500))

    with start(f"--max-store-size={LIMIT}", "--table-memory=4M").connect() as client:
        job = client.map_reduce(range(0, 10_000, 500), mapper, reduce=reduce)
        with pytest.raises(treadle.LimitExceeded, match="the job needs"):
            job.result(PATIENCE)
        assert len(client.submit(os.urandom, LIMIT // 2).result(PATIENCE)) == LIMIT // 2


def test_a_reducers_later_changes_take_the_room_of_its_earlier_ones(start):
    def reduce(_, values):
        for _ in range(8):
            for value in values:
                value["n"] += 1
        return sum(value["n"] for value in values)

    def mapper(first):
        return ((0, {"n": 0, "text": f"{n:2000}"}) for n in range(first, first + 500))

    with start("--max-store-size=48M", "--table-memory=4M").connect() as client:
        job = client.map_reduce(range(0, 10_000, 500), mapper, reduce=reduce)
        assert job.result(PATIENCE) == {0: 80_000}


def test_the_copy_of_a_compressed_file_counts_towards_the_limit(daemon, folder):
    def count_lines(size):
        (path := folder / f"{size}.txt.gz").write_bytes(
            gzip.compress(b"%999d\n" % 0 * (size // 1000))
        )
        job = client.map_reduce(treadle.lines(path), lambda _: [(0, 1)], combine=operator.add)
        return job.result(PATIENCE)[0]

    with daemon.connect() as client:
        with pytest.raises(treadle.LimitExceeded, match="the job needs"):
            count_lines(2 * LIMIT)
        for _ in range(4):
            assert count_lines(4_000_000) == 4000


def test_a_job_waits_for_the_room_that_a_finished_series_holds(daemon):
    with daemon.connect() as client:
        table = client.put(os.urandom(9 << 19))
        series = client.options(queue="crowd").submit_many(lambda _: len(table), range(3))
        assert [job.result() for job in series] == [9 << 19] * 3
        job = client.submit(os.urandom, LARGE)
        with pytest.raises(TimeoutError):
            job.result(7)  # Past the time after which a job that cannot fit fails.
        for each in series:
            each.ack()
        assert len(job.result(PATIENCE)) == LARGE


def test_results_that_are_taken_at_once_keep_passing_one_that_waits(daemon):
    with daemon.connect() as client:
        blocker, view = crowd(client), client.options(queue="busy")
        large = view.submit(os.urandom, LARGE)
        daemon.await_log("results wait for room")
        for _ in range(40):
            small = view.submit(os.urandom, 200_000)
            assert len(small.result(PATIENCE)) == 200_000
            small.ack()
        blocker.ack()
        assert len(large.result(PATIENCE)) == LARGE


@pytest.mark.parametrize("count", [200, 600])
def test_the_retry_that_a_reader_waits_for_runs_while_later_results_wait(daemon, gate, count):
    door = gate.door

    def work(number):
        if number == 0 and treadle.current().attempt == 1:
            door.wait()
            raise OSError("once")
        return os.urandom(200_000 if number else 0)

    with daemon.connect() as client:
        jobs = client.options(retries=1).submit_many(work, range(count))
        first = gate.next()
        daemon.await_log("results wait for room")
        first.release()
        assert [len(job.result(PATIENCE)) for job in jobs] == [0] + [200_000] * (count - 1)


@pytest.mark.parametrize("size", [30_000, 200_000, 700_000])
def test_later_results_leave_room_for_the_slow_call_that_a_reader_waits_for(daemon, gate, size):
    door, count = gate.door, 2 * LIMIT // size

    def work(number):
        if number == 0:
            door.wait()
        return os.urandom(size)

    with daemon.connect() as client:
        jobs = client.submit_many(work, range(count))
        first = gate.next()
        daemon.await_log("results wait for room")
        first.release()
        assert [len(job.result(PATIENCE)) for job in jobs] == [size] * count


def test_a_slow_submit_many_uploads_its_function_again_for_each_batch(start):
    table = os.urandom(100_000)

    def items():
        for _ in range(5):
            yield from range(500)
            taken = 0
            for batch in client.results("slow", timeout=PATIENCE).batches(500):
                batch.ack()
                if (taken := taken + len(batch)) == 500:
                    break
            for _ in range(3):  # These need the room.
                client.submit(os.urandom, 3_500_000).result(PATIENCE)

    with start(f"--max-store-size={LIMIT}").connect() as client:
        assert len(client.options(queue="slow").submit_many(lambda _: len(table), items())) == 2500
