"""A store that reaches `--max-store-size`."""

import os
import shutil
import threading
from contextlib import contextmanager

import pytest

import treadle
from tests.harness import PATIENCE, eventually, on_a_small_disk


def test_a_full_store_refuses_jobs_rather_than_drop_a_named_queues_result(start):
    with start("--max-store-size=8M", "--min-retention=0").connect() as client:
        named = client.options(queue="named")
        jobs = [named.submit(os.urandom, 3_300_000) for _ in range(2)]
        assert [len(job.result()) for job in jobs] == [3_300_000] * 2
        with pytest.raises(treadle.LimitExceeded, match="--max-store-size"):
            client.submit(abs, 1)
        for job in jobs:
            job.ack()
        eventually(lambda: len(client.jobs()) == 1)
        assert named.submit(abs, -1).result() == 1


def test_refused_uploads_do_not_fill_the_store(start):
    daemon = start("--max-store-size=20M", "--min-retention=0", "--max-queued-jobs=1")
    with daemon.connect() as client:
        client.pause()
        client.submit(abs, 1)
        with pytest.raises(treadle.LimitExceeded, match="queue is full"):
            client.submit(len, os.urandom(1 << 20))
        assert os.listdir(daemon.folder / "blobs") == []
        with pytest.raises(treadle.LimitExceeded, match="store is full"):
            client.map(len, (os.urandom(1 << 20) for _ in range(40)))
        eventually(lambda: len(os.listdir(daemon.folder / "blobs")) < 14)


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


def test_a_new_job_gets_the_room_of_deleted_rows_on_a_disk_that_is_too_full(start, folder):
    daemon, ballast = on_a_small_disk(start, folder, LIMIT)
    with daemon.connect() as client:
        job = client.options(on_error="skip").map(fail_with_text, [40_000] * 1000)
        with pytest.raises(treadle.LimitExceeded, match="the job needs"):
            job.result(PATIENCE)
        ballast.write_bytes(bytes(max(shutil.disk_usage(ballast.parent).free - 600_000, 0)))
        assert client.submit(abs, -1).result(PATIENCE) == 1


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


def test_a_refused_job_leaves_another_clients_equal_upload(start):
    from treadle._backends.submission import Submission

    data = os.urandom(2 << 20)
    daemon = start()
    with daemon.connect() as client, daemon.connect() as other:
        other.options(request_id="taken").submit(abs, 1)
        slow = Submission(client._server, client._options, len)
        slow.pack_function(slow.spec.call, len)
        slow.pack_arguments(slow.spec.call, (data,), {}, "the arguments")
        slow.upload_packed()
        with pytest.raises(treadle.TreadleError, match="already used"):
            other.options(request_id="taken").submit(len, data)
        assert client.job(slow.submit()).result() == len(data)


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
