"""A store or a disk that fills, readers that never pause, and damaged rows."""

import os
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

import treadle
from tests.harness import PATIENCE, eventually, on_a_small_disk
from tests.shortages import failing_writes

LIMIT = 8 << 20


def disk_use(folder):
    sizes = []
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                sizes.append(os.stat(os.path.join(parent, name)).st_size)
            except FileNotFoundError:
                continue
    return sum(sizes)


@pytest.fixture(params=["limit", "disk"])
def small(request, start, folder):
    """A daemon with 8 MiB."""
    if request.param == "limit":
        return start(f"--max-store-size={LIMIT}")
    return on_a_small_disk(start, folder, LIMIT)[0]


@pytest.mark.parametrize("size", [30_000, 200_000])
def test_results_wait_for_room_and_acks_make_it(small, size):
    count = 2 * LIMIT // size
    with small.connect() as client:
        client.pause("named")
        jobs = client.options(queue="named").submit_many(os.urandom, [size] * count)
        client.resume("named")
        small.await_log("results wait for room")
        assert disk_use(small.folder) <= LIMIT
        with pytest.raises(treadle.LimitExceeded, match="is full"):
            client.submit(abs, 1)
        assert jobs.pop().cancel()
        taken = set()
        for job in client.results("named"):
            if job.status().state == "succeeded":
                assert len(job.result()) == size
                taken.add(job)
            assert job.ack()
            if len(taken) == len(jobs):
                break
        assert taken == set(jobs)
        assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize("size", [3000, 30_000, 1_500_000])
def test_reading_in_order_gets_more_than_the_store_holds(start, size):
    count = LIMIT * 3 // 2 // size
    with start(f"--max-store-size={LIMIT}").connect() as client:
        client.pause()
        jobs = client.submit_many(os.urandom, [size] * count)
        client.resume()
        assert {len(job.result(PATIENCE)) for job in jobs} == {size}
        jobs[0].ack()  # It is gone, and so off its queue.


def test_a_result_that_nobody_has_read_is_never_removed_for_room(start):
    with start(f"--max-store-size={LIMIT}", "--min-retention=0").connect() as client:
        unread = [client.submit(bytes, 500_000), client.map(bytes, [250_000] * 2)]
        half_read = client.map(bytes, [100_000] * 4)
        next(iter(half_read))
        for _ in range(30):
            assert len(client.map(os.urandom, [500_000]).result()[0]) == 500_000
        assert len(client.jobs()) < 20
        with pytest.raises(treadle.LimitExceeded, match="--max-store-size"):  # noqa: PT012
            for _ in range(30):
                client.submit(len, os.urandom(500_000))
        assert [len(job.result()) for job in (*unread, half_read)] == [500_000, 2, 4]


@contextmanager
def within_the_limit(daemon):
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], disk_use(daemon.folder))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert peak[0] <= LIMIT


def fail_with_text(size):
    """The exception cannot be pickled, so only its text is stored."""
    raise ValueError(os.urandom(size // 2).hex(), threading.Lock())


@pytest.mark.parametrize("kind", ["call", "map", "spill", "failed items"])
def test_a_job_that_cannot_fit_fails_alone(small, kind):
    with small.connect() as client:
        kept = client.submit(abs, -1)
        with within_the_limit(small):
            if kind == "call":
                job = client.submit(os.urandom, 2 * LIMIT)
            elif kind == "map":
                job = client.map(os.urandom, [100_000] * 400)
            elif kind == "spill":
                job = client.map_reduce(range(400), lambda n: [(n, os.urandom(100_000))])
            else:
                job = client.options(on_error="skip").map(fail_with_text, [40_000] * 1000)
            with pytest.raises(treadle.LimitExceeded, match=r"the job needs .* is full"):
                job.result(PATIENCE)
        assert len(client.submit(os.urandom, LIMIT // 2).result(PATIENCE)) == LIMIT // 2
        assert (kept.result(), job.status().state) == (1, "failed")


def print_text(size):
    for _ in range(size // 1000):
        print(os.urandom(500).hex())


@pytest.mark.parametrize(
    ("work", "size", "count", "at_once"),
    # Each ack of a failure rewrites its row, so many at once briefly lengthen SQLite's log.
    [(fail_with_text, 60_000, 400, 2), (print_text, 10**6, 30, 30), (os.urandom, 60_000, 400, 400)],
)
def test_failures_logs_and_rows_stay_within_the_limit(start, work, size, count, at_once):
    daemon = start(f"--max-store-size={LIMIT}")
    with daemon.connect() as client, within_the_limit(daemon):
        client.pause("named")
        jobs = client.options(queue="named").submit_many(work, [size] * count)
        client.resume("named")
        eventually(lambda: jobs[-1].status().finished_at or "wait for room" in "".join(daemon.log))
        for batch in client.results("named", timeout=PATIENCE).batches(at_once):
            assert batch.ack()
            if (count := count - len(batch)) == 0:
                break


def test_a_batch_of_long_failures_can_be_acknowledged_on_a_full_store(small):
    with small.connect() as client:
        client.pause("named")
        left = len(client.options(queue="named").submit_many(fail_with_text, [60_000] * 400))
        client.resume("named")
        small.await_log("results wait for room")
        for batch in client.results("named", timeout=PATIENCE).batches(left):
            assert batch.ack()
            if (left := left - len(batch)) == 0:
                break
        assert left == 0


def test_acks_and_cancels_work_on_a_disk_that_another_program_has_filled(start, folder):
    daemon, ballast = on_a_small_disk(start, folder, 40 << 20)
    with daemon.connect() as client:
        client.pause("held")
        queued = client.options(queue="held").submit_many(abs, range(100))
        for job in client.options(queue="named").submit_many(os.urandom, [30_000] * 400):
            job.result()
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(41 << 20))
        assert all(job.cancel() for job in queued)
        assert sum(job.ack() for job in client.results("named", timeout=0)) == 400
        assert client.submit(abs, -1).result() == 1


def test_a_refused_job_leaves_another_clients_equal_upload(start):
    from treadle._submission import Submission

    data = os.urandom(2 << 20)
    daemon = start()
    with daemon.connect() as client, daemon.connect() as other:
        other.options(request_id="taken").submit(abs, 1)
        slow = Submission(client._connection, client._options, len)
        slow.pack_function(slow.spec.call, len)
        slow.pack_arguments(slow.spec.call, (data,), {}, "the arguments")
        slow.upload_packed()
        with pytest.raises(treadle.TreadleError, match="already used"):
            other.options(request_id="taken").submit(len, data)
        assert client.job(slow.submit()).result() == len(data)


def test_the_log_stays_short_under_searches_that_never_pause(start):
    daemon = start("--max-store-size=64M")
    done = threading.Event()

    def search():
        with daemon.connect() as client:
            while not done.is_set():
                client.jobs(name="none")

    searchers = [threading.Thread(target=search) for _ in range(3)]
    with daemon.connect() as client:
        client.pause()
        client.submit_many(abs, range(20_000))
        for searcher in searchers:
            searcher.start()
        try:
            for number in range(1200):
                client.submit(abs, number)
            assert (daemon.folder / "treadle.db-wal").stat().st_size < 8 << 20
        finally:
            done.set()
            for searcher in searchers:
                searcher.join()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE definitions SET work = x'ffff' WHERE job = 2",
        "UPDATE definitions SET work = x'' WHERE job = 2",
        "UPDATE definitions SET options = x'ffff' WHERE job = 2",
        "DELETE FROM definitions WHERE job = 2",
        "INSERT INTO checkpoints VALUES (2, x'ffff')",
    ],
)
def test_one_damaged_row_fails_only_its_job(start, damage):
    daemon = start()
    with daemon.connect() as client:
        client.pause()
        ids = [client.map_reduce([n], lambda n: [(n, n)]).id for n in range(3)]
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db, db:
        db.execute(damage)
    with daemon.start().connect() as client:
        client.resume()
        first, damaged, last = map(client.job, ids)
        with pytest.raises(treadle.TreadleError, match="cannot load the job"):
            damaged.result()
        assert (first.result(), last.result()) == ({0: [0]}, {2: [2]})
        assert sum(job.ack() for job in client.results(timeout=0)) == 3


def test_a_damaged_failure_does_not_stop_its_queue(start):
    daemon = start()
    with daemon.connect() as client:
        for job in client.submit_many(int, ["x", "y"]):
            with pytest.raises(ValueError, match="invalid literal"):
                job.result()
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db, db:
        db.execute("UPDATE jobs SET failure = x'ffff' WHERE id = 1")
    with daemon.start().connect() as client:
        assert sum(job.ack() for job in client.results(timeout=0)) == 2
        with pytest.raises(treadle.TreadleError, match="is damaged"):
            client.jobs()[-1].result()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE jobs SET value = NULL WHERE id = 1",
        "DELETE FROM batches WHERE job = 4",
        "DELETE FROM batches WHERE job = 2 AND position = 0",
        "DELETE FROM batches WHERE job = 2 AND position > 1",
        "DELETE FROM batches WHERE job = 3 AND position = 0",
        "UPDATE jobs SET state = 99 WHERE id = 1",
        "UPDATE jobs SET kind = 99 WHERE id = 2",
    ],
)
def test_a_damaged_result_never_passes_for_a_whole_one(start, damage):
    daemon, size = start(), 1 << 20
    with daemon.connect() as client:
        client.submit(abs, -1).result()
        client.map(bytes, [size] * 4).result()
        client.map_reduce(range(200), lambda n: [(n, os.urandom(size // 10))]).result()
        client.submit(bytes, 2000).result()  # Too long for its job's own row.
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db, db:
        db.execute(damage)
    with daemon.start().connect() as client:
        errors = []
        for job in client.jobs():
            try:
                job.result()
            except treadle.TreadleError as error:
                errors.append(str(error))
        assert ["is damaged" in error for error in errors] == [True]
        assert sum(job.ack() for job in client.results(timeout=0)) == 4


def test_a_job_waits_out_a_passing_read_error(start, folder):
    flag = folder / "unreadable"
    daemon = start(program="treadled-faulty", env={"FAULTS_UNREADABLE": str(flag)})
    with daemon.connect() as client:
        client.pause()
        job_id = client.submit(abs, -1).id
    daemon.stop()
    with daemon.start().connect() as client:
        flag.touch()
        client.resume()
        daemon.await_log("cannot load job")
        flag.unlink()
        job = client.job(job_id)
        assert (job.result(), job.status().attempts) == (1, 1)


def test_a_dead_clients_jobs_are_cancelled_though_the_disk_was_full(start, gate, folder):
    flag, door = folder / "full", gate.door
    daemon = start(program="treadled-faulty", env={"FAULTS_DISK_FULL": str(flag)})
    owner = daemon.connect()
    job = owner.options(durable=False).map(
        lambda _: (door.ring(), treadle.current().context.wait()), [0]
    )
    gate.next()
    flag.touch()
    with pytest.warns(RuntimeWarning, match="dropped"):
        owner.close()
    daemon.await_log("work is on hold")
    flag.unlink()
    with daemon.connect() as client:
        eventually(lambda: client.job(job.id).status().state == "cancelled")


def test_a_store_that_is_full_of_inputs_does_not_wait_for_ever(start):
    with start(f"--max-store-size={LIMIT}").connect() as client:
        client.pause()
        jobs = []
        with pytest.raises(treadle.LimitExceeded):  # noqa: PT012
            for _ in range(10):
                jobs.append(client.submit(lambda _: os.urandom(1_500_000), os.urandom(1_450_000)))
        client.resume()
        states = []
        for job in client.results():
            states.append(job.status().state)
            job.ack()
            if len(states) == len(jobs):
                break
        assert states == ["failed"] + ["succeeded"] * (len(jobs) - 1)


@pytest.mark.parametrize("pattern", ["chains", "all but one"])
def test_every_way_of_reading_makes_room(start, pattern):
    with start(f"--max-store-size={LIMIT}").connect() as client:
        for _ in range(20):
            if pattern == "chains":
                assert client.map(len, client.map(os.urandom, [500_000])).result() == [500_000]
            else:
                jobs = client.submit_many(os.urandom, [3000] * 150)
                assert {len(job.result()) for job in jobs[1:]} == {3000}


def test_a_stored_job_may_be_sent_again_while_commits_fail(start, gate, folder):
    flag = folder / "full"
    daemon = start(program="treadled-faulty", env={"FAULTS_DISK_FULL": str(flag)})
    with daemon.connect() as client:
        view = client.options(request_id="once")
        job = view.submit(gate.door.wait)
        visitor = gate.next()
        with failing_writes(flag):
            visitor.release()
            daemon.await_log("work is on hold")
            assert view.submit(gate.door.wait) == job
            with pytest.raises(treadle.LimitExceeded):
                client.options(request_id="new").submit(abs, 1)
            with pytest.raises(treadle.TreadleError):
                view.submit(abs, 1)
        assert job.result() is None


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_a_stored_job_may_be_sent_again_though_its_upload_has_no_room(small, transport):
    data = os.urandom(3_500_000)
    with small.connect(transport=transport) as client:
        view = client.options(request_id="once", queue="kept")
        job = view.submit(len, data)
        with pytest.raises(treadle.LimitExceeded, match="is full"):
            client.submit(len, data[::-1])
        assert view.submit(len, data) == job
        assert job.result() == len(data)
