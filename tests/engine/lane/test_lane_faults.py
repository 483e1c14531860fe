"""What becomes of a lane, and of everybody else, when one of its ends dies or misbehaves."""

import contextlib
import gc
import os
import random
import signal
import threading
import time
import urllib.request
from concurrent import futures

import psutil
import pytest

import treadle
from tests.harness import PATIENCE, ROOT, ends, needs_lane, python, workers_are_free
from treadle._backends.lane.route import Route
from treadle.v1 import job_pb2, service_pb2

pytestmark = needs_lane


def soon(condition):
    """For what no event tells of."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def lane_mappings(process):
    return [
        each
        for each in process.memory_maps(grouped=False)
        if "treadle-lane (" in each.path or each.path.endswith("memfd:treadle-lane")
    ]


def engine_of(client):
    return psutil.Process(client.submit(os.getpid).result())


@pytest.mark.parametrize("way", ["jobs", "executor"])
def test_a_task_that_crashes_fails_alone_and_the_rest_run(start, way):
    with start().connect() as client, client.executor() as pool:
        submit = pool.submit if way == "executor" else client.options(durable=False).submit
        tasks = [submit(os.abort) if n == 500 else submit(lambda it: it, [n]) for n in range(1000)]
        with pytest.raises(treadle.WorkerCrashed, match="SIGABRT"):
            tasks.pop(500).result()
        assert [task.result() for task in tasks] == [[n] for n in range(1000) if n != 500]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_task_that_will_not_stop_costs_its_engine_and_no_other_task(start, gate, how):
    with start("--stop-grace=0.2", "--bystander-grace=0.2").connect() as client:
        lane = client.options(durable=False, timeout=0.2 if how == "timeout" else None)
        stuck = lane.submit(gate.door.wait)
        engine = gate.next().pid
        others = lane.submit_many(lambda n: time.sleep(0.02) or n, range(100))
        assert how == "timeout" or stuck.cancel()
        with pytest.raises(treadle.JobTimedOut if how == "timeout" else treadle.JobCancelled):
            stuck.result()
        assert [job.result() for job in others] == list(range(100))
        assert ends(engine)
        assert gate.is_empty()


@pytest.mark.threads_only
def test_a_task_beside_one_that_will_not_stop_runs_again(start, gate, folder):
    def bystander(door):
        if (folder / "again").exists():
            return "again"
        (folder / "again").touch()
        door.ring()
        time.sleep(3600)

    with start("--stop-grace=0.2", "--bystander-grace=0.2").connect() as client:
        lane = client.options(durable=False)
        jobs = [lane.submit(gate.door.wait), lane.submit(bystander, gate.door)]
        _visitors = gate.next(), gate.next()
        assert jobs[0].cancel()
        assert jobs[1].result() == "again"


def test_the_daemons_death_fails_the_tasks_and_the_next_daemon_gets_new_ones(start, gate):
    daemon = start("--workers=1")
    with daemon.connect() as client:
        lane = client.options(durable=False)
        jobs = [lane.submit(gate.door.wait), lane.submit(abs, 1)]
        gate.next()
        daemon.kill()
        for job in jobs:
            with pytest.raises(treadle.Unavailable):
                job.result()
        daemon.start()
        assert lane.submit(abs, -1).result() == 1


def test_closing_the_client_ends_its_waits_and_its_tasks(client, gate):
    other = treadle.connect(client.address)
    lane = other.options(durable=False)
    job = lane.submit(lambda door: (door.ring(), time.sleep(3600)), gate.door)
    gate.next()
    other.close()
    for attempt in (job.result, lambda: lane.submit(abs, 1)):
        with pytest.raises(treadle.TreadleError, match="closed"):
            attempt()
    assert workers_are_free(client, gate)


def test_an_idle_lane_leaves_nothing_at_either_end_and_comes_back(start):
    with start().connect() as client:
        lane, engine, here = client.options(durable=False), engine_of(client), psutil.Process()
        gc.collect()

        def holdings():
            return engine.num_fds(), engine.num_threads(), len(lane_mappings(engine))

        before = holdings()
        for _ in range(2):
            assert len(lane.submit(bytes, bytes(1 << 20)).result()) == 1 << 20
            assert lane_mappings(engine)
            soon(lambda: not client._server.lane_threads and holdings() == before)
            soon(lambda: not lane_mappings(here))


CLIENT = """
import os, sys, time, treadle
lane = treadle.connect(sys.argv[1]).options(durable=False)
lane.submit(abs, 1).result()
"""


def test_a_killed_client_leaves_nothing_though_its_forked_child_lives(start, gate):
    daemon = start()
    source = (
        CLIENT
        + """
def wait(_): treadle.current().context.wait()  # It needs no interrupt, so its engine stays.
jobs = [lane.submit(wait, bytes(200_000)) for _ in range(200)]
while jobs[1].status().state != "running": pass
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print("ready")
time.sleep(3600)
"""
    )
    with daemon.connect() as client:
        engine = engine_of(client)
        before = engine.num_fds()
        with python(source, daemon.address, stdin=-1) as owner:
            assert owner.stdout.readline() == "ready\n"
            owner.kill()
            assert workers_are_free(client, gate)
            soon(lambda: (engine.num_fds(), lane_mappings(engine)) == (before, []))


def test_a_client_that_stops_reading_holds_no_worker_and_later_gets_everything(start, gate):
    daemon = start()
    source = (
        CLIENT
        + """
jobs = [lane.submit(lambda n: bytes(50_000 if n % 2 else 200_000), n) for n in range(5000)]
print("stopping")
os.kill(os.getpid(), 19)
print(sum(len(jobs.pop().result()) for _ in range(5000)), flush=True)
"""
    )
    with daemon.connect() as client, python(source, daemon.address) as owner:
        assert owner.stdout.readline() == "stopping\n"
        os.waitid(os.P_PID, owner.pid, os.WSTOPPED)
        assert workers_are_free(client, gate)
        assert len(lane_mappings(engine_of(client))) < 10
        owner.send_signal(signal.SIGCONT)
        assert owner.stdout.read() == f"{2500 * 250_000}\n"


@pytest.mark.parametrize("seed", range(4))
def test_rubbish_in_a_ring_harms_nobody_else(start, gate, seed):
    daemon = start()
    source = (
        CLIENT
        + """
import ctypes, random, threading
rng = random.Random(int(sys.argv[2]))
own = os.open("/proc/self/mem", os.O_RDONLY)

def ring_with(mark):
    for _ in range(6000):
        for line in open("/proc/self/maps"):
            start = int(line.split("-")[0], 16)
            try:
                is_lane = "rw-s" in line and "treadle-lane" in line
                if is_lane and mark in os.pread(own, 40_000, start):
                    return start
            except OSError:
                pass  # An earlier round's, which has just closed.
        time.sleep(0.01)

for round in range(30):
    lane.pause("held")
    view = lane.options(queue="held", name=str(round))
    jobs = [view.submit(abs, -n) for n in range(200)]
    jobs.append(view.submit(len, mark := b"round %d ends" % round))
    memory = (ctypes.c_ubyte * 16_000).from_address(ring_with(mark))
    for _ in range(200):
        at = rng.randrange(2000, len(memory))
        if at % 64 >= 8:  # A spoilt stamp would only hide the rest.
            memory[at] = rng.choice([0, 1, 2, 5, 9, 255, rng.randrange(256)])
    lane.resume("held")
    try:
        jobs[-1].result(0.2)
    except Exception:
        pass
    view._shortcut.close()
    if len(lane._server.lane_threads) > 12: break
print("done", flush=True)
os._exit(0)
"""
    )
    with daemon.connect() as client:
        bystander = client.options(durable=False).submit(gate.door.wait)
        visitor = gate.next()
        with python(source, daemon.address, seed) as owner:
            assert owner.stdout.read() == "done\n"
        visitor.release()
        assert (bystander.result(), bystander._handle._stored()) == (None, None)
        assert workers_are_free(client, gate)
        assert psutil.Process(visitor.pid).status() != psutil.STATUS_ZOMBIE


LANE = job_pb2.JobSpec(lane={"socket": "mine", "runner": {"codec": 1, "data": {"embedded": b"N."}}})


def test_registered_only_has_no_lane(start):
    daemon = start("--register=examples.tasks", "--registered-only", env={"PYTHONPATH": str(ROOT)})
    with daemon.connect() as client:
        assert not client._connection.info.lane_folder
        updates = []
        heard = threading.Event()
        client._server.session().run(LANE, lambda it: (updates.append(it), heard.set()))
        assert heard.wait(PATIENCE)
        assert b"--registered-only" in updates[0].refusal


def test_a_lane_cannot_be_durable(client):
    request = service_pb2.SubmitJobsRequest(submissions=[{"spec": LANE}])
    with pytest.raises(treadle.TreadleError, match="OpenSession"):
        client._connection.transport.call("SubmitJobs", request)


@pytest.mark.threads_only
def test_a_busy_lane_lets_its_engine_retire_and_its_daemon_drain(start):
    daemon = start("--recycle-size=200M", "--drain-grace=3600")
    with daemon.connect() as client:
        lane = client.options(durable=False)
        flood = lane.submit_many(time.sleep, [0.005] * 100_000)
        old = lane.options(name="pid").submit(os.getpid).result()
        client.submit(lambda: vars(os).update(kept=b"x" * (400 << 20))).result()
        assert ends(old)
        assert all(job._handle._stored() is None for job in flood)
        assert daemon.stop() == 0
        with pytest.raises(treadle.Unavailable):
            flood[-1].result()


def test_a_task_that_can_take_neither_the_lane_nor_the_store_fails(client, monkeypatch):
    def raising(error):
        def fail(*_):
            raise error

        return fail

    monkeypatch.setattr("treadle._backends.lane.io_thread.Member", raising(OSError()))
    monkeypatch.setattr("treadle._backends.lane.backend.store", raising(treadle.Unavailable("no")))
    with treadle.connect(client.address) as own, pytest.raises(treadle.Unavailable):
        own.options(durable=False).submit(abs, 1).result(PATIENCE)


def test_metrics_count_its_tasks_and_not_the_lane(start):
    daemon = start("--http=127.0.0.1:0")
    address = daemon.dashboard.partition("#")[0]
    request = urllib.request.Request(
        f"{address.rstrip('/')}/metrics",
        headers={"Authorization": f"Bearer {(daemon.folder / 'token').read_text().strip()}"},
    )

    def counts():
        with urllib.request.urlopen(request) as page:
            lines = dict(line.rsplit(" ", 1) for line in page.read().decode().splitlines())
        return [
            float(lines[f'treadle_jobs_finished_total{{state="{it}"}}'])
            for it in ("succeeded", "failed")
        ]

    with daemon.connect() as client:
        jobs = client.options(durable=False).submit_many(lambda n: 1 / (n % 100), range(1000))
        jobs[-1].result()
        soon(lambda: not client._server.lane_threads)
        soon(lambda: counts() == [990, 10])
        assert "<lambda>" in {span.job_name for span in client.activity()}


@pytest.mark.parametrize("kills", [6, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_every_task_has_its_value_whenever_engines_are_killed(start, kills):
    daemon, rng, stop, counts = start(), random.Random(1), threading.Event(), []

    def produce(submit):
        def work(n, padding):
            return n, len(padding)

        sent = 0
        while not stop.is_set():
            sizes = [200_000 if n % 50 == 0 else n for n in range(300)]
            tasks = [submit(work, sent + n, bytes(size)) for n, size in enumerate(sizes)]
            assert [task.result() for task in tasks] == list(enumerate(sizes, sent))
            sent += len(tasks)
            progress.release()
        counts.append(sent)

    with daemon.connect() as client, client.executor() as pool:
        progress = threading.Semaphore(0)
        ways = pool.submit, client.options(durable=False).submit
        threads = [threading.Thread(target=produce, args=(it,)) for it in ways]
        [thread.start() for thread in threads]
        try:
            for _ in range(kills):
                engine = client.options(durable=False, name="pid").submit(os.getpid).result()
                while progress.acquire(blocking=False):
                    pass
                for _ in range(rng.randrange(3, 12)):
                    assert progress.acquire(timeout=PATIENCE)
                os.kill(engine, signal.SIGKILL)
                assert ends(engine)
        finally:
            stop.set()
            [thread.join() for thread in threads]
    assert len(counts) == 2
    print(f"{kills} kills, {sum(counts):,} tasks")


def test_a_stopped_client_is_left_few_large_results(start, folder):
    daemon = start("--workers=1")
    source = (
        CLIENT
        + f"""
def work(n, parent=os.getpid()):
    os.kill(parent, 19) if n == 0 else open("{folder}/done%d" % n, "w").close()
    return bytes(20 << 20)
jobs = lane.options(queue="held").submit_many(work, range(20))
print("submitted", flush=True)
print(sum(len(jobs.pop().result()) for _ in range(20)) >> 20, flush=True)
"""
    )
    with daemon.connect() as client:
        client.pause("held")
        with python(source, daemon.address) as owner:
            assert owner.stdout.readline() == "submitted\n"
            client.resume("held")
            os.waitid(os.P_PID, owner.pid, os.WSTOPPED)
            for _ in range(30):  # Each takes its turn with the lane, on the one worker.
                client.submit(abs, 1).result()
            done = len(list(folder.glob("done*")))
            owner.send_signal(signal.SIGCONT)
            assert owner.stdout.read() == "400\n"
    assert done <= 5


def test_finished_tasks_hold_no_descriptor(client):
    with treadle.connect(client.address) as own:
        own.submit(abs, 1).result()
        before = psutil.Process().num_fds()
        jobs = [own.options(durable=False, meta=n).submit(abs, n) for n in range(12)]
        assert [job.result() for job in jobs] == list(range(12))
        soon(lambda: psutil.Process().num_fds() < before + 6)


def interrupt_the_main_thread():
    if threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt
    return "whole"


class InterruptsItsLoading:
    def __reduce__(self):
        return interrupt_the_main_thread, ()


@pytest.mark.parametrize("afterwards", ["waits", "tries again"])
def test_ctrl_c_while_a_result_is_loaded_leaves_its_future_whole(client, gate, afterwards):
    def task(door, make):
        door.wait()
        return make()

    def interrupt_one(pool):
        # A callback holds the thread that settles futures, so this one is the first to load.
        is_held, may_go = threading.Event(), threading.Event()
        holder, holder_visitor = pool.submit(task, gate.door, int), gate.next()
        future, visitor = pool.submit(task, gate.door, InterruptsItsLoading), gate.next()
        holder.add_done_callback(lambda _: (is_held.set(), may_go.wait()))
        try:
            holder_visitor.release()
            assert is_held.wait(PATIENCE)
            visitor.release()
            with pytest.raises(KeyboardInterrupt):
                future.result(PATIENCE)
            assert not future.done()
        finally:
            may_go.set()
        return future

    with client.executor() as pool:
        for _ in range(20):
            future, deadline = interrupt_one(pool), time.monotonic() + PATIENCE
            while afterwards == "tries again" and not future.done():
                assert time.monotonic() < deadline
                with contextlib.suppress(KeyboardInterrupt):
                    assert future.result() == "whole"
            assert futures.wait([future], PATIENCE).done
            assert future.result() == "whole"


def test_a_lane_is_not_opened_where_ctrl_c_could_cut_that_short(client, monkeypatch):
    start_io_thread, threads = Route.start_io_thread, []

    def noting(route):
        threads.append(threading.get_ident())
        start_io_thread(route)

    monkeypatch.setattr(Route, "start_io_thread", noting)
    with client.executor() as pool:
        assert pool.submit(abs, -1).result() == 1
    assert len(threads) == 1
    assert threads != [threading.get_ident()]
