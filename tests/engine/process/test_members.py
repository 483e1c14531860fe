"""Several processes run one map, one MapReduce or one lane, and give what the plain loop gives."""

import ctypes
import gzip
import importlib
import locale
import operator
import os
import random
import signal
import sys
import time
import warnings
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import treadle
from tests.harness import PATIENCE, ends, needs_lane, older_python, spin


@pytest.fixture(scope="module")
def daemon():
    with treadle.local(3, runtime={"old": older_python("3.10")}, table_memory="3M") as client:
        yield client


@pytest.fixture(params=[True, "old"], ids=["own", "old"])
def processes(daemon, request):
    return daemon.options(runtime=request.param)


def meeting(gate, count, job):
    """The processes of that many visitors, which were all at the gate at once."""
    visitors = [gate.next() for _ in range(count)]
    for visitor in visitors:
        visitor.release()
    job.result()
    return {visitor.pid for visitor in visitors}


def test_a_map_and_a_map_reduce_use_every_process_unless_concurrency_says_less(processes, gate):
    door = gate.door
    assert len(meeting(gate, 3, processes.map(door.wait, range(3)))) == 3
    assert len(meeting(gate, 3, processes.map_reduce(range(3), lambda _: door.wait() or ()))) == 3
    pids = processes.options(concurrency=1).map(lambda _: os.getpid(), range(5000)).result()
    assert len(set(pids)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("combine", [None, operator.add, max, lambda a, b: (a * 31 + b) % 1009])
def test_a_map_reduce_gives_what_the_threads_give(daemon, processes, seed, combine):
    def mapper(n):
        rng = random.Random(n * 10 + seed)
        for _ in range(30):
            key = rng.randrange(10 ** (seed + 2))
            yield rng.choice([key, str(key), (key, "x"), *[Fraction(key, 2)] * (seed == 1)]), n

    expected = defaultdict(list)
    for key, value in (pair for n in range(4000) for pair in mapper(n)):
        expected[key].append(value)
    if combine is not None:  # The last one's result depends on the tree in which it is applied.
        expected = daemon.map_reduce(range(4000), mapper, combine=combine).result()
    assert processes.map_reduce(range(4000), mapper, combine=combine).result() == expected


def test_files_of_every_kind_are_read_once_each(daemon, processes, folder):
    rows = [{"n": n, "word": f"wörd {n % 7}"} for n in range(120_000)]
    text = "n,word\n" + "".join(f'{row["n"]},"{row["word"]}"\n' for row in rows)
    (folder / "a.csv").write_text(text)
    (folder / "b.csv.gz").write_bytes(gzip.compress(text.encode(), 1))
    (folder / "c.csv").write_text("n,word\n1,one\n")
    source = treadle.csv(folder / "*.csv*", types={"n": int})
    job = processes.map_reduce(source, lambda row: [(row["word"], row["n"])], combine=operator.add)
    expected = Counter(one=1)
    for row in rows:
        expected[row["word"]] += 2 * row["n"]
    assert job.result() == expected
    assert processes.map(len, treadle.lines(folder / "b.csv.gz")).result() == [
        len(line) for line in text.splitlines()
    ]

    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), folder / "d.parquet", 50_000)
    job = processes.map(operator.itemgetter("n"), treadle.parquet(folder / "d.parquet"))
    if job.status().runtime == "old":
        with pytest.raises(ModuleNotFoundError, match="reading Parquet needs pyarrow"):
            job.result()
    else:
        assert job.result() == list(range(120_000))


def test_chains_children_shared_values_seeds_and_coroutines(daemon, processes):
    async def slow(x):
        import asyncio

        await asyncio.sleep(0.01)
        return x + 1

    def parent(x):
        child = treadle.current().client.submit(abs, -x)
        return child.result(), child.status().runtime == treadle.current().client.job(
            treadle.current().id
        ).status().runtime

    first = processes.map(slow, range(300))
    assert processes.map(abs, first).result() == list(range(1, 301))
    assert processes.map(parent, range(9)).result() == [(x, True) for x in range(9)]
    table = daemon.put(np.arange(10**6))
    assert processes.submit(lambda it: (int(it[-1]), it.flags.owndata), table).result() == (
        999_999,
        False,
    )
    draws = [
        each.options(seed=1).map(lambda _: treadle.current().random.random(), range(99)).result()
        for each in (daemon, processes)
    ]
    assert draws[0] == draws[1]


def test_routines_run_on_threads_with_the_same_channels(processes):
    def job():
        from treadle.routines import Chan, ErrGroup, free_threading

        squares = Chan()
        with ErrGroup() as group:
            for n in range(20):
                group.go(squares.send, n * n)
            return sorted(squares.recv() for _ in range(20)), free_threading()

    assert processes.submit(job).result() == ([n * n for n in range(20)], False)


def test_what_a_job_changes_in_its_process_is_its_own(daemon, folder):
    def change():
        os.chdir(folder)
        os.environ["MINE"] = "1"
        random.seed(1)
        # Its child runs in between, in whichever process.
        seen = treadle.current().client.submit(os.getcwd).result()
        return seen, os.getcwd(), os.environ["MINE"], random.random()

    def look(_):
        return os.getcwd(), os.environ.get("MINE"), random.random() == random.Random(1).random()

    for view in (daemon.options(runtime=True), daemon.options(runtime=True, durable=False)):
        expected = os.getcwd(), str(folder), "1", random.Random(1).random()
        assert view.submit(change).result() == expected
        assert {job.result() for job in view.submit_many(look, range(30))} == {
            (os.getcwd(), None, False)
        }


def test_the_processes_of_a_job_agree_on_hashes(processes, gate):
    job = processes.map(lambda _, door=gate.door: (door.wait(), hash("text"))[1], range(3))
    assert len(meeting(gate, 3, job)) == 3
    assert len(set(job.result())) == 1


def test_a_kill_of_all_its_processes_counts_once_against_a_map(gate):
    with treadle.local(4, runtime=True) as client:
        job = client.map(lambda n, door=gate.door: door.wait() or n, range(4))
        for visitor in [gate.next() for _ in range(4)]:
            os.kill(visitor.pid, signal.SIGTERM)
        for _ in range(4):
            gate.next().release()
        assert job.result() == [0, 1, 2, 3]


@needs_lane
def test_cancelling_a_task_cancels_a_child_that_has_taken_its_process(gate):
    def parent(door):
        treadle.current().client.submit(lambda: door.wait(treadle.current().id)).result()

    with treadle.local(1, runtime=True) as client:
        for _ in range(3):
            task = client.options(durable=False).submit(parent, gate.door)
            child = client.job(gate.next().note)
            assert task.cancel()
            with pytest.raises(treadle.JobCancelled):
                child.result(PATIENCE)


def test_a_map_that_is_done_does_not_time_out_behind_a_call_that_holds_the_gil(gate, folder):
    def hold_the_gil(path):
        descriptor = os.open(path, os.O_RDONLY)
        return ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)

    os.mkfifo(fifo := folder / "fifo")
    with treadle.local(2, runtime=True) as client:
        meeting(gate, 2, client.map(lambda _, door=gate.door: door.wait(), range(2)))
        job = client.options(timeout=5).map(lambda n, door=gate.door: door.wait() or n, range(2))
        first, second = gate.next(), gate.next()
        first.release()
        call = client.submit(hold_the_gil, fifo)
        with open(fifo, "wb") as pipe:
            second.release()
            with pytest.raises(TimeoutError, match="has not finished yet"):
                job.result(8)
            pipe.write(b"!")
        assert (job.result(), call.result(), call.status().attempts) == ([0, 1], 1, 1)


def test_an_import_shares_its_own_changes_but_not_those_of_its_job(folder):
    (folder / "touching.py").write_text(
        "import locale, os, warnings\n"
        "warnings.filterwarnings('ignore', 'imported')\n"
        "with warnings.catch_warnings():\n"
        "    warnings.filterwarnings('ignore', 'passing')\n"
        "os.umask(os.umask(0))\n"
        "os.chdir(os.getcwd())\n"
        "locale.getlocale()\n"
        "locale.setlocale(locale.LC_TIME, 'C.utf8')\n"
    )

    def look():
        messages = {it[1].pattern for it in warnings.filters if hasattr(it[1], "pattern")}
        os.umask(mask := os.umask(0))
        locales = [locale.setlocale(it) for it in (locale.LC_NUMERIC, locale.LC_TIME)]
        return messages, mask, os.getcwd(), *locales

    def change_and_import():
        warnings.filterwarnings("error", "mine")
        os.umask(0o123)
        os.chdir(folder)
        locale.setlocale(locale.LC_NUMERIC, "C.utf8")
        sys.path.append(str(folder))
        importlib.import_module("touching")
        warnings.filterwarnings("error", "later")
        return look()

    with treadle.local(1, runtime=True) as client:
        messages, *rest, _ = client.submit(look).result()
        own = messages | {"imported", "mine", "later"}, 0o123, str(folder), "C.utf8", "C.utf8"
        assert client.submit(change_and_import).result() == own
        assert client.submit(look).result() == (messages | {"imported"}, *rest, "C.utf8")


@pytest.mark.parametrize("kind", ["map", "map_reduce"])
def test_a_killed_member_costs_no_item(processes, gate, folder, kind):
    door, marker = gate.door, folder / "killed"

    def item(n):
        if n == 700 and not marker.exists():
            marker.touch()
            door.wait()
        return [(n % 10, n)]

    if kind == "map":
        job, expected = processes.map(item, range(2000)), [[(n % 10, n)] for n in range(2000)]
    else:
        job = processes.map_reduce(range(2000), item)
        expected = {key: list(range(key, 2000, 10)) for key in range(10)}
    os.kill(gate.next().pid, signal.SIGKILL)
    assert job.result() == expected


def test_a_call_does_not_wait_behind_a_long_one_while_a_process_is_free(daemon, gate):
    view = daemon.options(runtime=True)
    assert [job.result() for job in view.submit_many(abs, range(2000))] == list(range(2000))
    held, *quick = view.submit_many(lambda it: it and it.wait(), [gate.door, *[0] * 300])
    visitor = gate.next()
    assert {job.result() for job in quick} == {0}
    visitor.release()
    held.result()


@needs_lane
def test_a_lane_spreads_over_the_processes_and_a_crash_fails_only_its_task(daemon, gate, folder):
    def crash():
        with open(folder / "tries", "a") as tries:
            tries.write("x")
        os.abort()

    lane = daemon.options(runtime=True, durable=False)
    held = [lane.submit(gate.door.wait) for _ in range(2)]
    visitors = [gate.next() for _ in held]
    tasks = [lane.submit(crash) if n == 50 else lane.submit(len, bytes(n << 11)) for n in range(99)]
    with pytest.raises(treadle.WorkerCrashed, match="SIGABRT"):
        tasks.pop(50).result()
    assert [task.result() for task in tasks] == [n << 11 for n in range(99) if n != 50]
    assert (folder / "tries").read_text() == "x"
    for visitor in visitors:
        visitor.release()
    assert [(job.result(), job._handle._stored()) for job in held] == [(None, None)] * 2
    assert held[0].status().runtime == "client"


@needs_lane
def test_a_lanes_task_does_not_wait_for_a_process_that_another_lane_holds(daemon, gate):
    lanes = [daemon.options(runtime=True, durable=False, name=name) for name in "abc"]
    jobs, visitors = [], []
    for lane in lanes:
        jobs.append(lane.submit(gate.door.wait))
        visitors.append(gate.next())
    assert len({visitor.pid for visitor in visitors}) == 3
    for visitor in visitors:
        visitor.release()
    assert [job.result() for job in jobs] == [None] * 3


@needs_lane
def test_a_lanes_task_is_cancelled_in_whichever_process_has_it(daemon, gate):
    lane = daemon.options(runtime=True, durable=False)
    jobs = [lane.submit(lambda door: door.ring() or spin(), gate.door) for _ in range(3)]
    assert len({gate.next().pid for _ in jobs}) == 3
    assert all(job.cancel() for job in jobs)
    assert lane.submit(abs, -1).result() == 1


def test_processes_end_when_they_are_idle_and_leave_no_file(start):
    daemon = start("--engine-idle=0.2", "--table-memory=64K")
    with daemon.connect() as client:
        job = client.options(runtime=True).map_reduce(
            range(50_000), lambda n: [(os.getpid(), None), (str(n), time.time())]
        )
        pids = [key for key in job.result() if isinstance(key, int)]
        assert all(map(ends, pids))
        assert not list((daemon.folder / "scratch").glob("job-*"))


def test_no_kind_of_job_takes_references_to_constants_that_it_does_not_own(folder):
    """Before Python 3.12 these are counted, and the last release of one ends the process."""

    def counts(_=None):
        return [sys.getrefcount(it) for it in (None, True, False, (), 0, 1, "", NotImplemented)]

    def talk(n):
        from treadle.routines import Chan

        channel = Chan(1)
        channel.send(None)
        channel.try_recv()
        return [(None, None), (True, ()), ("", [0]), (n % 2, False)]

    (folder / "rows.csv").write_text("a,b,c\n" + "1,,true\n" * 5000)
    rows = treadle.csv(folder / "rows.csv", types={"b": int, "c": bool})

    def work():
        one.map(talk, range(5000)).result()
        one.map_reduce(range(5000), talk).result()
        one.map_reduce(rows, dict.items, combine=lambda a, b: b).result()
        return one.map(counts, [0]).result()[0]

    with treadle.local(1, runtime={"old": older_python("3.10")}) as client:
        one = client.options(runtime="old")
        before, after = work(), work()
    assert max(abs(a - b) for a, b in zip(before, after, strict=True)) < 1000
