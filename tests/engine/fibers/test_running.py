"""How routines share the engine's threads. PYTEST_DONT_REWRITE"""

import ctypes
import gc
import json
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from select import select as select_descriptors

import pytest

import treadle
from tests.engine.fibers.bodies import park
from tests.harness import PATIENCE, spin, workers_are_free
from tests.harness.job_side import in_job, raises
from treadle.routines import (
    Chan,
    Deadlock,
    WaitGroup,
    go,
)

LIMIT = 200_000


def threads():
    return len(os.listdir("/proc/self/task"))


@in_job
def test_parked_routines_hold_no_threads():
    go(int).result()
    before = threads()
    with park(5000):
        assert threads() < before + 10


def test_routines_compute_on_all_workers(client):
    def meet():
        ready, places = WaitGroup(8), set()

        def attend():
            places.add(threading.get_native_id())
            ready.done()
            ready.wait()

        for handle in [go(attend) for _ in range(8)]:
            handle.result()
        return len(places)

    assert client.submit(meet).result() >= 2


@in_job
def test_a_routine_stays_on_its_thread():
    def wander():
        places = set()
        for _ in range(20):
            places.add(threading.get_native_id())
            time.sleep(0.001)
        return len(places)

    assert {handle.result() for handle in [go(wander) for _ in range(50)]} == {1}


@in_job
def test_routines_that_never_pause_let_their_siblings_run():
    stop = []

    def hog():
        while not stop:
            pass

    hogs = [go(hog) for _ in range(17)]
    go(lambda: stop.append(time.sleep(0.01))).result()
    for handle in hogs:
        handle.result()


def test_hogs_leave_room_for_other_jobs(client, gate):
    def hog(door):
        for handle in [go(spin) for _ in range(4)]:
            handle.join(0.02)
        door.ring()
        handle.join()

    job = client.submit(hog, gate.door)
    gate.next()
    assert client.submit(lambda: go(int, "7").result()).result(timeout=PATIENCE) == 7
    job.cancel()
    assert workers_are_free(client, gate)


def test_a_blocked_thread_is_shown_and_a_spare_takes_its_work(start):
    def block():
        readable, writable = os.pipe()
        blocked = go(os.read, readable, 1)
        assert not blocked.join(0.3)
        go(os.write, writable, b"x").result()
        return blocked.result()

    with start("--workers=1").connect() as client:
        job = client.submit(block)
        assert job.result(timeout=PATIENCE) == b"x"
        stalls = [span for span in client.activity() if span.cause == "stall"]
        assert {(span.state, span.job_id) for span in stalls} == {("blocked", job.id)}


@in_job
def test_endless_recursion_is_an_error():
    def plain():
        plain()

    class ThroughC:
        def __repr__(self):
            return repr([self.__class__()])

    nested = []
    for _ in range(100_000):
        nested = [nested]
    for function, *args in [plain], [repr, ThroughC()], [json.dumps, nested], [repr, nested]:
        with raises(RecursionError):
            go(function, *args).result()

    def descend(depth):
        return descend(depth - 1) if depth else time.sleep(0.001)

    for handle in [go(descend, sys.getrecursionlimit() - 50) for _ in range(10)]:
        handle.result()


@in_job
def test_endless_recursion_through_a_large_frame_is_an_error():
    class ThroughALargeFrame:
        def fileno(self):
            return select_descriptors([self], [], [], 0)

    # Whether a frame steps over Python's own check depends on where the recursion starts.
    def start_lower(calls):
        return list(map(start_lower, [calls - 1])) if calls else ThroughALargeFrame().fileno()

    for calls in range(0, 200, 5):
        with raises(RecursionError):
            go(start_lower, calls).result()


@in_job
def test_tracing_and_profiling_stay_with_their_routine():
    seen, ready, finish = set(), Chan(), Chan()

    def note(frame, event, argument):
        seen.add(frame.f_code.co_name)

    def own():
        return sys.gettrace(), sys.getprofile()

    def other():
        return sys.gettrace(), sys.getprofile()

    def traced():
        sys.settrace(note)
        sys.setprofile(note)
        ready.send(None)
        finish.recv()
        return own()

    handle = go(traced)
    ready.recv()
    others = [go(other).result() for _ in range(50)]
    finish.send(None)
    assert handle.result() == (note, note)
    others += [go(other).result() for _ in range(50)]
    assert set(others) == {(None, None)}
    assert seen & {"own", "other"} == {"own"}


@pytest.mark.unsanitized
def test_too_many_routines_are_refused_and_the_rest_go_on(start):
    def flood():
        with park(LIMIT):
            with raises(treadle.LimitExceeded, str(LIMIT)):
                go(int)
            with open("/proc/self/maps") as maps:
                return sum(1 for _ in maps)

    with start().connect() as client:
        assert client.submit(flood).result() < 30_000  # Linux allows 65,530 by default.
        assert client.submit(lambda: go(int).result()).result() == 0


@in_job
def test_the_collector_sees_what_parked_routines_hold():
    wake, parked = Chan(), WaitGroup(100)

    def hold(number):
        def only_here():
            return number

        cycle = [only_here]
        cycle.append(cycle)
        parked.done()
        return [cycle.pop(0), cycle.clear(), wake.recv()][0]()

    handles = [go(hold, number) for number in range(100)]
    parked.wait()
    gc.collect()
    go(gc.collect).result()
    for _ in handles:
        wake.send(None)
    assert [handle.result() for handle in handles] == list(range(100))


def test_maps_and_tasks_of_an_executor_have_routines(client):
    def square(number):
        return sum(handle.result() for handle in [go(int, number) for _ in range(number)])

    expected = [number**2 for number in range(60)]
    assert client.map(square, range(60)).result() == expected
    with client.executor() as executor:
        assert list(executor.map(square, range(60))) == expected
        with pytest.raises(Deadlock):
            executor.submit(lambda: go(Chan().recv).result()).result(PATIENCE)


@in_job
def test_routines_submit_jobs():
    def ask(number):
        return treadle.current().client.submit(pow, number, 2).result()

    assert [handle.result() for handle in [go(ask, n) for n in range(6)]] == [0, 1, 4, 9, 16, 25]


@in_job
def test_a_routine_may_fork():
    def fork():
        if (pid := os.fork()) == 0:
            time.sleep(0.001)
            os._exit(7)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    with park(10):
        assert go(fork).result() == 7


@in_job
def test_a_routine_may_wait_under_native_code():
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.POINTER(ctypes.c_int))
    def compare(a, b):
        time.sleep(0)
        return a[0] - b[0]

    def sort(seed):
        numbers = (ctypes.c_int * 50)(*random.Random(seed).sample(range(50), 50))
        ctypes.CDLL(None).qsort(numbers, 50, 4, compare)
        return sorted(numbers, key=lambda n: time.sleep(0) or n) == list(numbers)

    assert all(handle.result() for handle in [go(sort, seed) for seed in range(10)])


def test_a_thread_starts_routines_while_every_worker_waits_for_one(client):
    def through_a_thread(number):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: go(abs, -number).result()).result()

    assert client.map(through_a_thread, range(40)).result(timeout=PATIENCE) == list(range(40))
