"""How routines run, belong to their job, and end. PYTEST_DONT_REWRITE"""

import asyncio
import contextlib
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
from tests.harness import NEVER_KILLS, PATIENCE, spin, workers_are_free
from tests.inside import in_job, raises
from treadle.routines import (
    Chan,
    ChanClosed,
    Deadlock,
    ErrGroup,
    Mutex,
    WaitGroup,
    after,
    go,
    recv_case,
    select,
    send_case,
    with_cancel,
)

LIMIT = 200_000


def threads():
    return len(os.listdir("/proc/self/task"))


def park(count):
    """Returns once that many routines wait on the channel that it gives."""
    chan, started = Chan(), WaitGroup(count)

    def wait():
        started.done()
        for _ in chan:
            pass

    for _ in range(count):
        go(wait)
    started.wait()
    return chan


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


def test_routines_end_with_their_job(client):
    def leave():
        started = WaitGroup(4)

        def stay(name, wait):
            try:
                started.done()
                wait()
            finally:
                print(f"{name}\n", end="")  # one write, so that threads do not mix their lines

        go(stay, "channel", Chan().recv)
        go(stay, "sleep", lambda: time.sleep(1000))
        go(stay, "event", threading.Event().wait)
        go(stay, "spin", spin)
        started.wait()
        time.sleep(0.02)

    job = client.submit(leave)
    job.result(timeout=PATIENCE)
    assert sorted(job.logs().split()) == ["channel", "event", "sleep", "spin"]


@pytest.mark.parametrize(
    "wait", [spin, lambda: Chan().recv(timeout=1000), lambda: time.sleep(1000)]
)
def test_cancellation_reaches_routines(start, gate, wait):
    def work(door):
        def stubborn():
            try:
                door.ring()
                wait()
            finally:
                door.ring("interrupted")

        def polite():
            treadle.current().context.wait()
            door.ring("saw the context")

        go(polite)
        go(stubborn).result()

    with start(NEVER_KILLS).connect() as client:
        job = client.submit(work, gate.door)
        gate.next()
        assert job.cancel()
        assert {gate.next().note, gate.next().note} == {"interrupted", "saw the context"}
        assert workers_are_free(client, gate)


def test_a_jobs_time_runs_while_only_its_routines_do(client):
    job = client.options(timeout=0.3).submit(lambda: go(spin).result())
    with pytest.raises(treadle.JobTimedOut):
        job.result(timeout=PATIENCE)


def test_only_exceptions_that_nobody_collects_are_logged_and_fail_the_job(client):
    def work():
        def fail(message):
            raise ValueError(message)

        go(fail, "dropped").join()
        kept = go(fail, "kept")
        kept.join()
        with raises(ValueError):
            go(fail, "collected").result()
        group = ErrGroup()
        group.go(fail, "in a group").join()
        return "fine"

    job = client.submit(work)
    with pytest.raises(ValueError, match="dropped"):
        job.result()
    reported = [line for line in job.logs().splitlines() if line.startswith("ValueError")]
    assert sorted(reported) == [f"ValueError: {it}" for it in ("dropped", "in a group", "kept")]
    assert job.logs().count("fail failed, and nobody asked why") == 3


def test_a_deadlock_fails_the_job_with_each_stack(each_width):
    def tangle():
        mutex = Mutex()
        mutex.acquire()

        def wants_the_mutex():
            with mutex:
                pass

        def wants_a_value():
            select(recv_case(Chan()), recv_case(with_cancel()))

        for _ in range(3):
            go(wants_a_value)
        go(wants_the_mutex).result()

    with pytest.raises(Deadlock) as caught:
        each_width.submit(tangle).result(timeout=PATIENCE)
    parts = [part.split("in ")[-1].split()[0] for part in str(caught.value).split(" at\n")[1:2]]
    assert parts == ["tangle"], str(caught.value)
    for words in "3 routines wait", "in wants_a_value", "1 routine waits", "in wants_the_mutex":
        assert words in str(caught.value)


def test_a_deadlock_is_found_in_a_map_and_without_routines(client):
    with pytest.raises(Deadlock):
        client.submit(lambda: Chan().recv()).result(timeout=PATIENCE)
    with pytest.raises(Deadlock):
        client.map(lambda _: go(Chan().recv).result(), range(8)).result(timeout=PATIENCE)


@in_job
def test_a_long_wait_that_can_end_is_no_deadlock():
    chan = Chan()
    go(lambda: chan.send(time.sleep(0.25)))
    chan.recv()
    go(lambda: chan.send(after(0.25).recv()))
    chan.recv()
    threading.Timer(0.25, chan.send, [None]).start()
    chan.recv()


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


def churn(seed, rounds):
    """Passes numbered messages about under collections and cancellation; returns both tallies."""
    chance = random.Random(seed)
    sent, received = [], []

    def produce(chans, context, chance, name):
        for number in range(200):
            message = [name, number]
            message.append(message)
            cases = [send_case(chan, message) for chan in chance.sample(chans, 2)]
            with contextlib.suppress(TimeoutError):
                if select(*cases, recv_case(context), timeout=chance.choice([None, 1e-4]))[0] == 2:
                    return
                sent.append((name, number))
            if chance.random() < 0.002:
                gc.collect()

    def consume(chans, chance):
        cases = [recv_case(chan) for chan in chans]
        while any(cases):
            try:
                message = select(*cases, timeout=chance.choice([None, 1e-4]))[1]
                received.append(tuple(message[2][:2]))
            except ChanClosed as closed:
                cases[closed.index] = None
            except TimeoutError:
                sum(range(chance.randrange(20_000)))

    with park(500):
        for turn in range(rounds):
            chans = [Chan(chance.choice([0, 0, 1, 16])) for _ in range(4)]
            context = with_cancel()
            with ErrGroup() as consumers:
                for _ in range(chance.randint(1, 8)):
                    consumers.go(consume, chans, random.Random(chance.random()))
                with ErrGroup() as producers:
                    for name in range(chance.randint(1, 16)):
                        own = random.Random(chance.random())
                        producers.go(produce, chans, context, own, (turn, name))
                    time.sleep(chance.random() / 100)
                    gc.collect()
                    if chance.random() < 0.5:
                        context.cancel()
                for chan in chans:
                    chan.close()
    return sorted(sent), sorted(received)


@pytest.mark.parametrize("rounds", [10, pytest.param(150, marks=pytest.mark.slow)])
def test_no_message_is_lost_or_doubled_under_stress(each_width, rounds):
    kept = [each_width.submit(churn, seed, rounds) for seed in range(2)]
    chance = random.Random(0)
    for seed in range(2, 2 + rounds // 2):
        doomed = each_width.options(timeout=0.05 + chance.random() / 10).submit(churn, seed, 10**6)
        with pytest.raises(treadle.JobTimedOut):
            doomed.result(timeout=PATIENCE)
    for job in kept:
        sent, received = job.result(timeout=PATIENCE)
        assert sent
        assert sent == received
        assert job.status().attempts == 1


def test_a_thread_starts_routines_while_every_worker_waits_for_one(client):
    def through_a_thread(number):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: go(abs, -number).result()).result()

    assert client.map(through_a_thread, range(40)).result(timeout=PATIENCE) == list(range(40))


@pytest.mark.parametrize("kind", ["routines", "coroutine"])
def test_stopping_does_not_wait_for_other_jobs_long_calls(start, gate, kind):
    def with_routines(door):
        chan = park(2)
        door.ring()
        chan.recv(PATIENCE)

    async def awaiting(door):
        door.ring()
        await asyncio.Future()

    with start("--workers=2", NEVER_KILLS).connect() as client:
        job = client.submit(with_routines if kind == "routines" else awaiting, gate.door)
        gate.next()
        others = [client.submit(gate.door.wait) for _ in range(2)]
        visitors = [gate.next() for _ in range(2)]
        assert job.cancel()
        assert job.logs() == ""
        for visitor in visitors:
            visitor.release()
        assert [(other.result(), other.status().attempts) for other in others] == [(None, 1)] * 2
