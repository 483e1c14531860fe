"""Each worker of a job behaves as a process would, and no job sees what another has set."""

import contextlib
import decimal
import functools
import io
import multiprocessing
import operator
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import treadle
from tests.harness import run as run_program

PATHS = ["calls", "map", "lane", "executor", "batches", "runtime", "runtime executor", "mapper"]


@pytest.fixture(scope="module")
def client():
    with treadle.local(workers=2, runtime={"plain": sys.executable}) as client:
        yield client


def run(client, path, function, items, initializer=None):
    """`[function(item) for item in items]`, by that path."""
    view = client.options(
        initializer=initializer,
        runtime="plain" if "runtime" in path else None,
        retries=int(path == "batches"),  # That keeps an executor out of the lane.
        durable=path != "lane",
    )
    if path in ("calls", "lane"):
        return [job.result() for job in view.submit_many(function, items)]
    if path == "mapper":
        pairs = view.map_reduce(list(enumerate(items)), lambda it: [(it[0], function(it[1]))])
        return [values[0] for _, values in sorted(pairs.result().items())]
    if path in ("map", "runtime"):
        return view.map(function, items).result()
    with view.executor() as pool:
        return list(pool.map(function, items))


every_path = pytest.mark.parametrize("path", PATHS)


@every_path
def test_seeded_global_generators_give_the_loops_numbers(client, path):
    from random import gauss, seed

    from numpy.random import rand

    def draw(i):
        seed(i)
        np.random.seed(i)
        time.sleep(0.002)
        return random.random(), gauss(0, 1), np.random.normal(), rand(), np.random.sample()

    assert run(client, path, draw, range(40)) == [draw(i) for i in range(40)]


@every_path
def test_generators_that_nobody_seeds_do_not_repeat(client, path):
    from random import random as uniform

    from numpy.random import rand

    run(client, path, lambda _: (random.seed(1), np.random.seed(1)), range(8))
    drawn = [run(client, path, lambda _: (uniform(), rand()), range(8)) for _ in range(2)]
    assert len({number for each in drawn for pair in each for number in pair}) == 32


def test_libraries_find_the_workers_generator(client):
    def job():
        np.random.seed(3)
        own = np.random.mtrand._rand
        first = isinstance(own, np.random.RandomState), own.rand()
        np.random.set_bit_generator(np.random.PCG64(4))
        random.seed(5)
        drawn = []
        thread = threading.Thread(target=lambda: drawn.append(random.random()))
        thread.start()
        thread.join()
        return first, np.random.rand(), drawn

    assert client.submit(job).result() == (
        (True, np.random.RandomState(3).rand()),
        np.random.RandomState(np.random.PCG64(4)).rand(),
        [random.Random(5).random()],
    )


@pytest.mark.parametrize("path", ["map", "executor", "batches", "mapper"])
def test_a_large_captured_array_belongs_to_one_worker(client, path):
    scratch = np.empty(100_000)

    def total(i):
        scratch[:] = i
        time.sleep(0.001)
        return scratch.sum()

    assert run(client, path, total, range(100)) == [i * 100_000 for i in range(100)]


def test_each_coroutine_of_a_map_has_its_own_captured_values_and_the_settings(client):
    import asyncio

    scratch = np.empty(100_000)

    async def total(i):
        scratch[:] = i
        await asyncio.sleep(0.001)
        return scratch.sum(), np.geterr()["divide"]

    view = client.options(initializer=lambda: np.seterr(divide="raise"), concurrency=8)
    assert view.map(total, range(50)).result() == [(i * 100_000, "raise") for i in range(50)]


def settings(_=None):
    return (
        str(decimal.Decimal(1) / 3),
        np.geterr()["divide"],
        str(np.array([1 / 3])),
        os.environ.get("TREADLETEST"),
    )


def change_settings(_=None):
    decimal.getcontext().prec = 5
    np.seterr(divide="raise")
    np.set_printoptions(precision=2)
    os.environ["TREADLETEST"] = "set"


PLAIN = ("0." + "3" * 28, "warn", "[0.33333333]", None)
CHANGED = ("0.33333", "raise", "[0.33]", "set")


@every_path
def test_an_initializers_settings_hold_in_every_task_and_in_no_other_job(client, path):
    def look(_):
        time.sleep(0.002)
        return settings()

    assert run(client, path, look, range(20), change_settings) == [CHANGED] * 20
    run(client, path, change_settings, range(8))
    assert run(client, path, look, range(8)) == [PLAIN] * 8


@every_path
def test_the_callers_settings_go_with_its_jobs(client, path, monkeypatch):
    assert run(client, path, settings, range(4)) == [PLAIN] * 4
    with decimal.localcontext(), np.errstate(), np.printoptions(), monkeypatch.context() as patch:
        patch.setenv("TREADLETEST", "")
        change_settings()
        assert run(client, path, settings, range(4)) == [CHANGED] * 4
    assert run(client, path, settings, range(4)) == [PLAIN] * 4


@pytest.mark.parametrize("way", ["lane", "executor", "batches"])
def test_each_submission_has_the_callers_state_of_that_moment(client, way, folder, monkeypatch):
    def look():
        context = decimal.getcontext()
        return os.getcwd(), os.environ.get("TREADLETEST"), context.prec, context.traps[inexact]

    inexact = decimal.Inexact
    changes = [
        lambda: None,
        lambda: monkeypatch.chdir(folder),
        lambda: monkeypatch.setenv("TREADLETEST", "a"),
        lambda: monkeypatch.setenv("TREADLETEST", "b"),
        lambda: setattr(decimal.getcontext(), "prec", 7),
        lambda: decimal.getcontext().traps.__setitem__(inexact, True),
        lambda: decimal.setcontext(decimal.Context()),
    ]
    view = client.options(durable=False, retries=int(way == "batches"))
    with decimal.localcontext(), view if way == "lane" else view.executor() as submitter:
        expected, jobs = [], []
        for change in changes:
            change()
            for _ in range(3):
                expected.append(look())
                jobs.append(submitter.submit(look))
        assert [job.result() for job in jobs] == expected


@every_path
def test_a_relative_path_is_in_the_callers_folder(client, path, folder, monkeypatch):
    def read(name):
        with open(name) as file:
            return file.read()

    for name in ("a", "b"):
        (folder / name).mkdir()
        (folder / name / "which").write_text(name)
        monkeypatch.chdir(folder / name)
        assert run(client, path, read, ["which"] * 4) == [name] * 4


def test_a_kept_job_runs_in_its_callers_folder_after_a_restart(folder, monkeypatch):
    for name in ("a", "b", "gone"):
        (folder / name).mkdir()
    monkeypatch.chdir(folder / "a")
    with treadle.local(1, folder / "data") as client:
        client.pause("default")
        kept = client.submit(os.getcwd).id
        monkeypatch.chdir(folder / "gone")
        homeless = client.submit(lambda: open("file", "w").close()).id
    monkeypatch.chdir(folder / "b")
    (folder / "gone").rmdir()
    with treadle.local(1, folder / "data") as client:
        client.resume("default")
        assert client.job(kept).result() == str(folder / "a")
        with pytest.raises(FileNotFoundError):
            client.job(homeless).result()


MODULE = """
import contextvars, decimal, os, time, numpy as np
VARIABLE = contextvars.ContextVar("variable", default="default")
VARIABLE.set("imported")
time.sleep(0.05)
np.seterr(divide="raise")
decimal.getcontext().prec = 5
os.environ["TREADLETEST"] = "set"
def look(_):
    time.sleep(0.002)
    numbers = np.geterr()["divide"], decimal.getcontext().prec
    return VARIABLE.get(), *numbers, os.getenv("TREADLETEST")
"""


@every_path
def test_what_a_module_sets_as_it_is_imported_holds_in_every_task(
    client, path, folder, monkeypatch
):
    name = f"sets_{path.replace(' ', '_')}"
    (folder / f"{name}.py").write_text(MODULE)

    def look(item):
        decimal.getcontext()
        return __import__(name).look(item)

    with treadle.connect(client.address, include=folder / f"{name}.py") as own:
        for _ in range(2):
            assert set(run(own, path, look, range(20))) == {("imported", "raise", 5, "set")}


def test_jobs_that_run_at_once_keep_apart(client, gate):
    door = gate.door

    def job(tag):
        os.environ["TREADLETEST"] = tag
        warnings.simplefilter("error" if tag == "a" else "ignore")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            door.wait()
            for _ in range(100):
                print(tag if sys.stdout is output else "?", end="")
            try:
                warnings.warn(tag, stacklevel=1)
            except UserWarning:
                print("!")
        print("logged")
        return os.environ["TREADLETEST"], output.getvalue()

    jobs = client.submit_many(job, ["a", "b"])
    for visitor in [gate.next(), gate.next()]:
        visitor.release()
    assert [job.result() for job in jobs] == [("a", "a" * 100 + "!\n"), ("b", "b" * 100)]
    assert [job.logs() for job in jobs] == ["logged\n"] * 2


def test_a_stream_that_wraps_stdout_reaches_the_log(client):
    class Loud:
        def __init__(self, inner):
            self.write = lambda text: inner.write(text.upper())

    def job():
        sys.stdout = Loud(sys.stdout)
        print("quiet")

    for function, log in [(job, "QUIET\n"), (lambda: print("quiet"), "quiet\n")]:
        submitted = client.submit(function)
        submitted.result()
        assert submitted.logs() == log


@pytest.mark.unsanitized
def test_child_processes_get_their_jobs_environment(client):
    from os import environ

    def children(value):
        if value:
            environ["TREADLETEST"] = value
            del environ["PATH"]
        script = 'printf %s "$TREADLETEST"'
        seen = [
            subprocess.check_output(["/bin/sh", "-c", script], close_fds=close, text=True)
            for close in (True, False)
        ]
        seen.append(value * (os.system(f'test "$TREADLETEST" = "{value}"') == 0))
        for method in ("forkserver", "spawn", "fork"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                seen.append(pool.apply(os.getenv, ["TREADLETEST", ""]))
        return seen, "PATH" in dict(os.environ)

    assert client.submit(children, "own").result() == (["own"] * 6, False)
    assert client.submit(children, "").result() == ([""] * 6, True)


def change_folder(path):
    os.chdir(path)
    return os.getcwd()


def change_zone(name):
    os.environ["TZ"] = name
    time.tzset()
    return time.strftime("%Z", time.localtime(0))


@pytest.mark.parametrize(
    ("change", "argument", "value", "look"),
    [(change_folder, "/", "/", os.getcwd), (change_zone, "ABC0", "ABC", lambda: time.tzname)],
)
def test_what_threads_cannot_have_alone_needs_a_process(client, change, argument, value, look):
    runtime, isolated = client.options(runtime="plain"), client.options(isolated=True)
    before = client.submit(look).result()
    for job in (client.submit(change, argument), isolated.map(change, [argument] * 2)):
        with pytest.raises(treadle.TreadleError, match=r"use a runtime, or .*isolated=True"):
            job.result()
    assert isolated.submit(change, argument).result() == value
    assert isolated.options(concurrency=1).map(change, [argument] * 2).result() == [value] * 2
    assert runtime.map(change, [argument] * 8).result() == [value] * 8
    assert client.submit(look).result() == before
    assert runtime.map(lambda _: look(), range(8)).result() == [before] * 8
    assert client.submit(change_folder, ".").result() == os.getcwd()


@pytest.mark.parametrize("runtime", [None, "plain"])
def test_an_initializer_runs_once_on_each_worker_whichever_task_comes_there(
    client, runtime, folder
):
    def connect():
        global database
        database = sqlite3.connect(":memory:")  # Only this thread may use it.
        treadle.current().local.tag = "ready"
        with open(folder / "runs", "a") as file:
            file.write("x")

    def query(i):
        time.sleep(0.002)
        return database.execute("select ?", [i]).fetchone()[0], treadle.current().local.tag

    view = client.options(initializer=connect, runtime=runtime)
    rival = client.options(runtime=runtime).map(time.sleep, [0.002] * 100)
    assert view.map(query, range(100)).result() == [(i, "ready") for i in range(100)]
    assert rival.result() == [None] * 100
    if runtime is None:
        assert (folder / "runs").read_text() in ("x", "xx")
        (folder / "runs").unlink()
        rival = client.map(time.sleep, [0.002] * 100)
        totals = view.map_reduce(
            range(100),
            lambda i: [(i % 2, query(i)[0])],
            combine=lambda a, b: query(a + b)[0],
            reduce=lambda _, values: query(values[0])[0],
        )
        assert totals.result() == {0: 2450, 1: 2500}
        rival.result()
    assert (folder / "runs").read_text() in ("x", "xx")


@pytest.mark.parametrize("path", ["calls", "map", "runtime", "mapper"])
def test_an_initializer_that_raises_fails_the_job_with_its_error(client, path):
    with pytest.raises(ZeroDivisionError):
        run(client, path, abs, range(4), lambda: 1 / 0)


def test_an_initializer_can_be_stopped_and_must_be_a_plain_function(client):
    job = client.options(initializer=lambda: time.sleep(600), timeout=0.1).map(abs, [1])
    with pytest.raises(treadle.JobTimedOut):
        job.result()

    async def later():
        pass

    for wrong in (later, "name"):
        with pytest.raises(ValueError, match="initializer must be a function"):
            client.options(initializer=wrong)
    with pytest.raises(ValueError, match="initializer is code"):
        client.options(initializer=print).submit("name")


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("stall", ["loop", "sleep"])
def test_no_job_starts_where_an_exception_has_been_injected(start, gate, durable, stall):
    door = gate.door

    def hold_a_lock():
        vars(operator).setdefault("lock", threading.Lock()).acquire()
        door.ring()
        while True:
            stall == "sleep" and time.sleep(600)

    with start("--workers=1").connect() as client:
        view = client.options(durable=durable)
        stuck = view.submit(hold_a_lock)
        later = view.submit_many(lambda _: "lock" in vars(operator), range(20))
        gate.next()
        assert stuck.cancel()
        assert [job.result() for job in later] == [False] * 20
        assert {job.status().attempts for job in later} == {1}


@pytest.mark.parametrize("path", ["map", "lane", "executor", "batches", "mapper"])
def test_what_a_scripts_class_holds_or_reaches_belongs_to_one_worker(client, path):
    namespace = {"__name__": "__main__", "np": np, "time": time}
    exec(STATEFUL, namespace)
    expected = [(i * 1000, i * 1000, i, i) for i in range(60)]
    assert run(client, path, namespace["use"], range(60)) == expected
    assert run(client, path, namespace["Model"](), range(60)) == expected
    models = [(namespace["Model"](), i) for i in range(60)]
    assert run(client, path, lambda pair: pair[0](pair[1]), models) == expected
    calls = [functools.partial(namespace["fill"], i) for i in range(60)]
    assert run(client, path, lambda call: call(), calls) == [i * 1000 for i in range(60)]


STATEFUL = """
scratch, latest = np.empty(1000), 0

def fill(i):
    scratch[:] = i
    time.sleep(0.001)
    return scratch.sum()

def remember(i):
    global latest
    latest = i

class Model:
    own = np.empty(1000)

    def __call__(self, i):
        self.own[:] = i
        remember(i)
        return fill(i), Model.own.sum(), self.latest, self.look()

    @property
    def latest(self):
        return latest

    @staticmethod
    def look():
        return latest

def use(i):
    result = Model()(i)
    assert latest == i and scratch[0] == i
    return result
"""


@pytest.mark.parametrize("way", ["calls", "lane", "executor", "initializer", "batches"])
def test_a_class_is_as_it_was_at_each_submission(client, way):
    namespace = {"__name__": "__main__"}
    exec("B = 0\nclass Rule:\n A = 0\n def values(self): return self.A, B", namespace)
    rule = namespace["Rule"]
    view = client.options(durable=way == "calls", retries=int(way == "batches"))
    if way not in ("calls", "lane"):
        view = view.executor(initializer=int if way == "initializer" else None)
    with contextlib.nullcontext() if way in ("calls", "lane") else view:
        for a, b in [(0, 0), (1, 0), (1, 1), (0, 0)]:
            rule.A, namespace["B"] = a, b
            jobs = [view.submit(lambda: rule().values()) for _ in range(4)]
            jobs += [view.submit(lambda it: it.values(), rule()) for _ in range(4)]
            assert [job.result() for job in jobs] == [(a, b)] * 8


@pytest.mark.parametrize("durable", [True, False])
def test_no_call_sees_what_another_has_done_to_a_class(client, durable):
    class Tally:
        count, seen = 0, []

    def job(tally):
        Tally.count += 1
        tally.seen.append(1)
        Tally.extra = getattr(Tally, "extra", 0) + 1
        return tally.count, len(Tally.seen), tally.extra

    jobs = client.options(durable=durable).submit_many(job, [Tally() for _ in range(10)])
    assert [each.result() for each in jobs] == [(1, 1, 1)] * 10


def test_an_executors_tasks_keep_what_they_store_on_a_class(client):
    class Model:
        calls = 0

        def count(self, _):
            Model.calls += 1
            return Model.calls

    with client.executor() as pool:
        assert max(pool.submit(Model().count, i).result() for i in range(10)) >= 5


SCRIPT_CLASSES = """
import abc, json, sys, time, typing, numpy as np, treadle

class Plain: scratch = np.zeros(10)
class Lazy: scratch = None
class Added(Lazy): pass
class Shape(typing.Protocol): ...
class Typed(Shape): scratch = np.zeros(10)
class Meta(abc.ABCMeta):
    def __setattr__(cls, name, value): super().__setattr__(name, value)
class Custom(metaclass=Meta): scratch = np.zeros(10)
class Config: layers, depth = [64, 32], 2

def prepare():
    global SCALE
    SCALE, Added.scratch = 7, np.zeros(10)

def fill(i):
    if Lazy.scratch is None:
        Lazy.scratch = np.zeros(10)
    for cls in (Plain, Lazy, Added, Typed, Custom):
        cls.scratch *= 0
        cls.scratch += i
    Config.latest = i
    time.sleep(0.002)
    sums = [cls().scratch.sum() for cls in (Plain, Lazy, Added, Typed, Custom)]
    shown = json.dumps(sorted(it for it in vars(Config).items() if it[0][0] != "_"))
    del Config.latest
    return sums, shown, hasattr(Config, "latest"), type(Plain) is type

SCALE = 1
def scaled(i): return SCALE * i
class Scaler:
    def __call__(self, i): return SCALE * i

with treadle.connect(sys.argv[1]) as client:
    view = client.options(initializer=prepare)
    mapped = view.map(fill, range(40))
    reduced = view.map_reduce(range(40), lambda i: [(i, fill(i))])
    called = view.submit(lambda it: it(2), scaled)
    items = view.map(lambda it: it(2), [scaled, Scaler()] * 10)
    prepare()
    expected = [fill(i) for i in range(40)]
    assert mapped.result() == expected
    assert reduced.result() == {i: [it] for i, it in enumerate(expected)}
    assert (called.result(), items.result()) == (14, [14] * 20)
"""


def test_what_a_worker_assigns_to_a_class_or_a_global_is_its_own_everywhere(client):
    done = run_program(sys.executable, "-c", SCRIPT_CLASSES, client.address)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("path", ["calls", "map", "lane", "runtime"])
def test_the_callers_later_settings_hold_over_those_of_its_modules(
    client, path, folder, monkeypatch
):
    name = f"overridden_{path}"
    (folder / f"{name}.py").write_text(MODULE + "os.chdir(os.path.dirname(__file__))\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("TREADLETEST", "")
    with decimal.localcontext(), np.errstate(), monkeypatch.context() as patch:
        patch.chdir(".")
        module = __import__(name)
    monkeypatch.setenv("TREADLETEST", "later")
    assert set(run(client, path, module.look, range(8))) == {("imported", "warn", 28, "later")}
    assert run(client, path, lambda _: (settings()[:2], os.getcwd()), [0]) == [
        (PLAIN[:2], os.getcwd())
    ]


@pytest.mark.parametrize("path", ["calls", "lane", "runtime"])
def test_a_folder_that_takes_anothers_name_is_the_one_that_jobs_get(
    client, path, folder, monkeypatch
):
    for turn in ("first", "second"):
        (folder / "work").mkdir()
        (folder / "work" / turn).touch()
        monkeypatch.chdir(folder / "work")
        assert run(client, path, os.listdir, ["."] * 2) == [[turn]] * 2
        (folder / "work").rename(folder / turn)


def test_what_outlasts_a_job_keeps_nothing_of_its_environment(client, folder):
    def job(value):
        import tempfile
        from concurrent.futures import ThreadPoolExecutor

        if value:
            os.environ["TMPDIR"] = value
        pool = vars(operator).setdefault("pool", ThreadPoolExecutor(1))
        child = treadle.current().client.submit(os.getenv, "TMPDIR")
        seen = pool.submit(os.getenv, "TMPDIR").result(), child.result(), tempfile.gettempdir()
        return [each == str(folder) for each in seen]

    assert client.submit(job, str(folder)).result() == [True] * 3
    assert client.submit(job, None).result() == [False] * 3


def test_a_patch_of_stdout_inside_a_redirection_gives_that_back(client):
    def job():
        from unittest import mock

        with contextlib.redirect_stdout(io.StringIO()) as output:
            print("a")
            with mock.patch("sys.stdout"):
                print("b")
            print("c")
        return output.getvalue()

    assert client.submit(job).result() == "a\nc\n"


def test_a_jobs_umask_reaches_no_other_and_is_never_ignored(client, folder):
    def read_mask():
        os.umask(mask := os.umask(0))
        (folder / "plain").touch()
        return mask

    def make_private():
        os.umask(0o077)
        (folder / "private").touch()
        return (folder / "private").stat().st_mode & 0o777

    before = client.submit(read_mask).result()
    with pytest.raises(treadle.TreadleError, match=r"umask.*isolated=True"):
        client.submit(make_private).result()
    assert not (folder / "private").exists()
    assert client.submit(read_mask).result() == before
    assert client.options(isolated=True).submit(make_private).result() == 0o600


@pytest.mark.parametrize("path", ["calls", "map", "lane", "executor"])
def test_a_worker_that_puts_the_recursion_limit_back_leaves_the_others_theirs(client, path):
    def descend(depth):
        return descend(depth - 1) + 1 if depth else time.sleep(0.001) or 0

    def deep(depth):
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(5000)
        try:
            time.sleep(0.001)
            return before, descend(depth)
        finally:
            sys.setrecursionlimit(before)

    assert run(client, path, deep, [3000] * 40) == [(1000, 3000)] * 40


def test_the_callers_settings_hold_whichever_job_imports_a_module(client, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    (folder / "imported_first.py").write_text("def look(): pass")
    (folder / "imported_later.py").write_text(
        "import decimal, imported_first\ndecimal.getcontext().prec = 5\n"
        "def look(): return decimal.getcontext().prec"
    )
    with decimal.localcontext():
        later = __import__("imported_later")
    with treadle.connect(client.address, include=["imported_later"]) as own:
        own.submit(later.imported_first.look).result()
        assert own.submit(later.look).result() == 28
