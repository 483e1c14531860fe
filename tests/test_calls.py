"""Calls and maps, and their failures."""

import dataclasses
import functools
import os
import shlex
import signal
import sys
import threading
import traceback
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import treadle
from tests.harness import python, workers_are_free


def test_a_closure_gets_its_arguments(client):
    base = 10
    job = client.submit(lambda a, fn, self: base + a + fn + self, 1, fn=2, self=3)
    assert job.result() == 16
    status = job.status()
    assert (status.state, status.name, status.attempts) == ("succeeded", "<lambda>", 1)
    assert (status.done, status.total) == (1, 1)
    assert status.submitted_at <= status.started_at <= status.finished_at


def test_jobs_run_on_threads_of_one_process_without_the_gil(client, gate):
    assert client.submit(lambda: sys._is_gil_enabled()).result() is False
    job = client.map(gate.door.wait, [1, 2])
    first, second = sorted([gate.next(), gate.next()], key=lambda visitor: visitor.note)
    assert first.pid == second.pid != os.getpid()
    first.release()
    next(iter(job))
    assert job.status().state == "running"
    second.release()
    assert job.result() == [None, None]


def test_current_describes_the_job_also_to_its_threads(client):
    def describe(_):
        with ThreadPoolExecutor(1) as pool:
            current = pool.submit(treadle.current).result()
        return current.id, current.attempt, current.index

    job = client.map(describe, ["a", "b"])
    assert job.result() == [(job.id, 1, 0), (job.id, 1, 1)]
    with pytest.raises(treadle.TreadleError, match="inside a job"):
        treadle.current()


def test_objects_of_the_callers_own_classes_travel_both_ways(client):
    @dataclasses.dataclass
    class Point:
        x: int

    assert client.map(lambda p: Point(p.x + 1), [Point(1), Point(2)]).result() == [
        Point(2),
        Point(3),
    ]
    assert client.submit(np.cumsum, np.arange(4)).result().tolist() == [0, 1, 3, 6]


def test_a_class_that_comes_back_keeps_its_own_methods(client):
    scale = [1]

    class Scaled:
        def get(self):
            return scale[0]

    returned = client.submit(Scaled).result()
    scale[0] = 2
    assert (returned.get(), Scaled().get()) == (2, 2)


def test_submit_many_tells_what_it_stored_before_an_error(client, queue):
    with pytest.raises(ZeroDivisionError) as caught:
        client.options(queue=queue).submit_many(abs, (1 / (700 - i) for i in range(999)))
    assert caught.value.submitted == client.jobs(queue=queue)[::-1] != []


def test_submit_many_gives_a_job_for_each_item(client):
    table = list(range(5000))
    jobs = client.submit_many(lambda i: table[i] * "x" if i != 7 else 1 / 0, range(2100))
    assert jobs[-1].result() == "x" * 2099
    with pytest.raises(ZeroDivisionError):
        jobs.pop(7).result()
    assert [len(job.result()) for job in jobs] == [i for i in range(2100) if i != 7]
    assert jobs[3].result() == "xxx"


def test_submit_many_keeps_small_and_large_items_in_order(client, queue):
    sizes = [1, 2, 5000, 3, 200_000, 200_000, 4, 900, 1100]
    items = [Fraction(size) if size == 3 else "x" * size for size in sizes]
    jobs = client.options(queue=queue, meta={"n": 1}).submit_many(
        lambda it: (it, treadle.current().id), items
    )
    assert [job.result() for job in jobs] == [
        (it, job.id) for it, job in zip(items, jobs, strict=True)
    ]
    assert client.jobs(queue=queue)[::-1] == jobs
    assert [job.status().meta for job in jobs] == [{"n": 1}] * len(jobs)


def test_one_call_of_a_batch_is_cancelled_or_retried_by_itself(client, queue):
    client.pause(queue)
    first, second, third = client.options(queue=queue).submit_many(abs, [-1, -2, -3])
    assert second.cancel()
    client.resume(queue)
    assert (first.result(), third.result()) == (1, 3)
    assert second.retry().result() == 2


def test_jobs_of_a_loop_start_though_nobody_waits_for_them(client, gate):
    door = gate.door
    for number in range(200):
        client.submit(abs, number)
    client.submit(door.ring)
    gate.next()


def test_a_module_function_that_a_job_has_replaced_is_found_anew(start):
    def replace():
        sys.modules["shlex"].quote = str.upper

    with start("--workers=1").connect() as client:
        assert [client.submit(shlex.quote, "a").result() for _ in range(4)] == ["a"] * 4
        client.submit(replace).result()
        assert client.submit(shlex.quote, "a").result() == "A"


def test_a_large_argument_and_a_large_result(client):
    data = os.urandom(64 << 20)
    assert client.submit(lambda it: it[::-1], data).result() == data[::-1]


def test_a_million_items_stream_in_order(client):
    job = client.map(lambda i: i * 2, (i for i in range(1_000_000)))
    assert all(value == 2 * i for i, value in zip(range(1_000_000), job, strict=True))
    assert job.status().done == job.status().total == 1_000_000


def test_a_generator_is_never_held_whole(client):
    class Item:
        def __reduce__(self):
            return bytes, (os.urandom(10_000),)

    alive, most = weakref.WeakSet(), 0

    def items():
        nonlocal most
        for _ in range(2000):
            alive.add(item := Item())
            most = max(most, len(alive))
            yield item

    assert client.map(len, items()).result() == [10_000] * 2000
    assert most < 100


def test_large_items_after_small_ones_are_not_drawn_all_at_once(client):
    def items():
        yield from [b""] * 4369
        yield from (bytes(1 << 20) for _ in range(200))

    tracemalloc.start()
    try:
        job = client.map(len, items())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(job) == 200 << 20
    assert peak < 150 << 20


def test_values_stream_while_the_map_runs(client, gate):
    door = gate.door
    values = iter(client.map(lambda i: door.wait() if i else "first", range(2)))
    visitor = gate.next()
    assert next(values) == "first"
    visitor.release()
    assert list(values) == [None]


def test_an_empty_map(client):
    assert client.map(abs, []).result() == []


def test_a_wait_that_runs_out_leaves_the_job_running(client, gate):
    for submit in (client.submit, lambda fn: client.submit_many(fn, [0])[0]):
        job = submit(gate.door.wait)
        visitor = gate.next()
        with pytest.raises(TimeoutError):
            job.result(timeout=0.01)
        visitor.release()
        assert job.result() is None
        assert job.result(timeout=0) is None


def test_the_progress_bar_shows_the_name_as_text(client, capsys):
    client.options(name="[bold]\x1b[2Jx").map(abs, range(50)).result(progress=True)
    shown = capsys.readouterr().err
    assert "[bold]\\x1b[2Jx" in shown
    assert "50/50" in shown


def test_an_exception_comes_with_its_frames_cause_and_item(client):
    def inner(item):
        try:
            return {}[item]
        except KeyError as error:
            raise ValueError("bad") from error

    with pytest.raises(ValueError, match="bad") as caught:
        client.map(lambda item: item == "fine" or inner(item), ["fine", "odd"]).result()
    assert isinstance(caught.value.__cause__, KeyError)
    text = "".join(traceback.format_exception(caught.value))
    assert 'raise ValueError("bad") from error' in text
    assert "while processing item 1: 'odd'" in text


@pytest.mark.parametrize(
    "fail",
    [
        lambda: b"\xff".decode(),
        lambda: open("/nowhere/at/all"),  # noqa: SIM115
        lambda: compile("1 +", "it.py", "eval"),
        lambda: __import__("json").loads("{"),
        lambda: __import__("subprocess").run("false", check=True),
    ],
)
def test_built_in_exceptions_keep_their_type_and_text(client, fail):
    with pytest.raises(Exception) as here:  # noqa: PT011
        fail()
    with pytest.raises(here.type) as there:
        client.submit(fail).result()
    assert str(there.value) == str(here.value)


def test_an_exception_whose_constructor_differs_from_its_args(client):
    class Refused(Exception):
        def __init__(self, code, reason):
            super().__init__(f"{code}: {reason}")
            self.code = code

    def refuse():
        raise Refused(7, "no")

    with pytest.raises(Refused, match=r"^7: no$") as caught:
        client.submit(refuse).result()
    assert caught.value.code == 7
    assert traceback.extract_tb(caught.tb)[-1].name == "refuse"


def test_a_frozen_exception_keeps_its_name_and_message(client):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        reason: str

    def fail(*_):
        raise Frozen("no")

    for job in (client.map(fail, [1]), client.map_reduce([[(1, 1)]], iter, reduce=fail)):
        with pytest.raises(treadle.RemoteError, match=r"(?s)^Frozen: no.*in fail"):
            job.result()


def test_an_exception_that_cannot_be_pickled_arrives_as_remote_error(client):
    def hold():
        error = OSError("held \udcff")
        error.lock = threading.Lock()
        raise error

    with pytest.raises(treadle.RemoteError, match="OSError: held") as caught:
        client.submit(hold).result()
    assert "in hold" in caught.value.traceback


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt()])
def test_exiting_fails_only_that_job(client, gate, error):
    def leave():
        raise error

    engine = client.submit(os.getpid).result()
    with pytest.raises(treadle.RemoteError) as caught:
        client.submit(leave).result()
    assert caught.value.type_name == type(error).__name__
    assert workers_are_free(client, gate)
    assert client.submit(os.getpid).result() == engine


def test_endless_recursion_is_an_ordinary_error(client):
    def descend(_):
        return list(map(descend, [0]))

    with pytest.raises(RecursionError):
        client.submit(descend, 0).result()


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("submit", "stage"),
    [
        (lambda c: c.submit(threading.Lock), "cannot pickle the result"),
        (lambda c: c.submit(Unloadable), "cannot load the result"),
        (lambda c: c.submit(id, threading.Lock()), "cannot pickle the arguments"),
        (lambda c: c.submit(id, Unloadable()), "cannot load the arguments"),
        (lambda c: c.submit(functools.partial(id, Unloadable())), "cannot load the function"),
        (lambda c: c.map(id, [Unloadable()]), "cannot load the input items 0 to 0"),
        (lambda c: c.map(lambda i: threading.Lock(), [1]), "cannot pickle the result"),
        (
            lambda c: c.map_reduce([1], lambda i: [(i, threading.Lock())]),
            "cannot pickle the result",
        ),
    ],
)
def test_a_serialization_error_names_its_stage(client, submit, stage):
    with pytest.raises(treadle.SerializationError, match=stage):
        submit(client).result()
    assert client.submit(abs, -1).result() == 1


def test_ctrl_c_ends_a_wait_and_spares_the_client(gate):
    script = """
import sys, socket, treadle
def hold(path):
    with socket.socket(socket.AF_UNIX) as gate:
        gate.connect(path); gate.sendall(b"[0, 0]\\n"); gate.recv(1)
with treadle.local(2) as client:
    try:
        client.submit(hold, sys.argv[1]).result()
    except KeyboardInterrupt:
        print(client.submit(abs, -5).result())
"""
    with python(script, gate.door.address, start_new_session=True) as process:
        gate.next()
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "5\n"


def test_a_repeated_call_follows_its_globals_and_finds_a_module_that_appears(
    client, folder, monkeypatch
):
    factor = 1

    def scaled(number):
        return number * factor

    def imports():
        import appears_later

        return appears_later.VALUE

    jobs = []
    for factor in range(12):  # noqa: B007
        jobs += [client.submit(scaled, 2), client.submit(scaled, number=3)]
    assert [job.result() for job in jobs] == [n * each for each in range(12) for n in (2, 3)]
    with pytest.raises(ModuleNotFoundError):
        client.submit(imports).result()
    (folder / "appears_later.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(folder)
    assert client.submit(imports).result() == 7


@pytest.mark.parametrize("durable", [True, False])
def test_a_repeated_call_follows_its_functions_attributes(script, durable):
    script(f"""
    def describe(attribute):
        return getattr(describe, attribute)

    view = client.options(durable={durable})
    for attribute in ("__doc__", "__name__", "__qualname__", "__module__"):
        for text in ("first", "second"):
            setattr(describe, attribute, text)
            assert [view.submit(describe, attribute).result() for _ in range(3)] == [text] * 3
    """)
