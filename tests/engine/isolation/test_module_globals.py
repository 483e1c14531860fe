"""Items that overwrite a module's globals take turns. Those that only add to them do not."""

import importlib
import sys
import textwrap
import traceback
import uuid

import pytest

import treadle
from tests.engine.isolation.paths import run
from tests.harness import eventually

HEAD = """
import contextvars, io, random, threading, time, numpy as np
def pause():
    time.sleep(0.001)
"""
SCRATCH = {
    "array": """
        BUF = np.empty(100_000)
        def work(i):
            BUF[:] = i; pause(); return BUF.sum()
    """,
    "cached": """
        import functools
        @functools.lru_cache(maxsize=4)
        def scratch(size):
            return np.empty(size)
        def work(i):
            buffer = scratch(9); buffer[:] = i; pause(); return buffer.sum()
    """,
    "closure": """
        def make():
            buffer = np.empty(9)
            def total(i):
                buffer[:] = i; pause(); return buffer.sum()
            return total
        total = make()
        def work(i):
            return total(i)
    """,
    "out": """
        ONES, BUF = np.ones(9), np.empty(9)
        def work(i):
            np.multiply(ONES, i, out=BUF); pause(); return BUF.sum()
    """,
    "list": """
        PARTS = []
        def add(i):
            PARTS.append(i)
        def flush():
            text = repr(PARTS); PARTS.clear(); return text
        def work(i):
            add(i); pause(); return flush()
    """,
    "rows": """
        GRID = [[0] * 3 for _ in range(3)]
        def work(i):
            for row in GRID:
                for j in range(3):
                    row[j] = i + j
            pause(); return sum(map(sum, GRID))
    """,
    "view": """
        BUF = np.empty(9)
        def work(i):
            part = BUF[:3]; part.fill(i); pause(); return part.sum()
    """,
    "argument": """
        BUF = bytearray(3)
        def fill(target, i):
            target[:] = [i] * 3
        def work(i):
            fill(BUF, i); pause(); return bytes(BUF)
    """,
    "name": """
        CURRENT = None
        def look():
            pause(); return [CURRENT for _ in range(2)]
        def work(i):
            global CURRENT
            CURRENT = i
            return look()
    """,
    "restored": """
        OPTIONS = {"scale": 1}
        def work(i):
            before, OPTIONS["scale"] = OPTIONS["scale"], i
            pause()
            during, OPTIONS["scale"] = OPTIONS["scale"], before
            return before, during
    """,
    "one entry": """
        KEY = VALUE = None
        def work(i):
            global KEY, VALUE
            if KEY != i // 2:
                KEY = i // 2; VALUE = KEY * 10
            pause(); return VALUE
    """,
    "lazy": """
        BUF = None
        def work(i):
            global BUF
            if BUF is None:
                BUF = np.empty(9)
            BUF[...] = i; pause(); return BUF.sum()
    """,
    "stack": """
        PATH = []
        def work(i):
            PATH.append(i); pause(); path = list(PATH); PATH.pop(); return path
    """,
    "generator": """
        RNG = random.Random()
        work = lambda i: (RNG.seed(i), pause(), RNG.random())
    """,
    "stream": """
        TEXT = io.StringIO()
        def work(i):
            TEXT.seek(0); TEXT.truncate(); TEXT.write(str(i)); pause(); return TEXT.getvalue()
    """,
    "guarded argument": """
        BUF = np.empty(9)
        def work(i):
            if i is None:
                return 0
            i = float(i); BUF[:] = i; pause(); return BUF.sum()
    """,
    "emptied if used": """
        PARTS = []
        def work(i):
            if PARTS:
                PARTS.clear()
            PARTS.append(i); pause(); return list(PARTS)
    """,
    "update": """
        CONFIG = {}
        def work(i):
            CONFIG.update(rate=i); pause(); return CONFIG["rate"]
    """,
    "keys": """
        CONFIG = {}
        def work(i):
            for key, value in {"rate": i}.items():
                CONFIG[key] = value
            pause(); return CONFIG["rate"]
    """,
    "class": """
        class Config:
            rate = 0
        def work(i):
            Config.rate = i; pause(); return Config.rate
    """,
    "class data": """
        class Summer:
            buf = np.empty(9)
            def total(self, i):
                self.buf[:] = i; pause(); return self.buf.sum()
        def work(i):
            return Summer().total(i)
    """,
    "default": """
        def work(i, buf=np.empty(9)):
            buf[:] = i; pause(); return buf.sum()
    """,
    "decorator": """
        def noting(function):
            def wrapper(i):
                global CURRENT
                CURRENT = i
                return function()
            return wrapper
        @noting
        def look():
            pause(); return CURRENT
        def work(i):
            return look(i)
    """,
    "getter": """
        BUF = np.empty(9); HALF = BUF[:4]
        def get():
            return BUF
        def work(i):
            buf = get(); buf[:] = i; pause(); return HALF.sum()
    """,
    "other setting": """
        import types
        CONFIG, KEY, STATE = types.SimpleNamespace(is_off=False), "key", {}
        def work(i):
            if CONFIG.is_off:
                return None
            CONFIG.rate = i; pause(); return CONFIG.rate
    """,
    "named key": """
        KEY, STATE = "key", {}
        def work(i):
            STATE[KEY] = i; pause(); return STATE[KEY]
    """,
    "fields": """
        ROW = {}
        def work(i):
            for name in ("a", "b"):
                ROW[name] = i
            pause(); return dict(ROW)
    """,
    "values": """
        GENERATORS = {"a": random.Random()}
        def work(i):
            for generator in GENERATORS.values():
                generator.seed(i)
            pause(); return GENERATORS["a"].random()
    """,
    "own class": """
        class Job:
            def run(self, i):
                type(self).current = i; pause(); return self.current
        def work(i):
            return Job().run(i)
    """,
    "mock": """
        from unittest import mock
        import math
        def work(i):
            with mock.patch("math.tau", i):
                pause(); return math.tau
    """,
    "instance": """
        class Parser:
            def start(self, text):
                self.text = text
            def parse(self, text):
                self.start(text); pause(); return int(self.text)
        PARSER = Parser()
        def work(i):
            "Its documentation."
            return PARSER.parse(str(i)), work.__doc__
    """,
}


@pytest.fixture
def load(folder, monkeypatch):
    """Imports a new module with that source."""
    monkeypatch.syspath_prepend(folder)
    names = []

    def load(source):
        names.append(f"own_{uuid.uuid4().hex}")
        (folder / f"{names[-1]}.py").write_text(HEAD + textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    yield load
    for name in names:
        del sys.modules[name]


@pytest.fixture
def own(client):
    """A client whose bundle has only this test's modules."""
    with treadle.connect(client.address) as own:
        yield own


@pytest.mark.filterwarnings("ignore:.*take turns")
@pytest.mark.parametrize("kind", SCRATCH)
def test_scratch_state_gives_the_loops_results(own, load, kind):
    work = load(SCRATCH[kind]).work
    expected = [work(i) for i in range(30)]
    for path in ("map", "calls", "lane", "executor", "batches", "mapper"):
        assert run(own, path, work, range(30)) == expected, path


def test_a_script_may_overwrite_a_module_and_is_told_what_that_costs(own, load):
    module = load("""
        SCALE = SHIFT = 0
        def configure(n):
            global SCALE
            SCALE = n
        def work():
            pause(); return SCALE + SHIFT
    """)

    def by_function(i):
        module.configure(i)
        return module.work()

    def by_attribute(i):
        module.SHIFT = module.SCALE = i
        return module.work() // 2

    for function in (by_function, by_attribute):
        with pytest.warns(RuntimeWarning, match=r"take turns, .* overwrites own_\w+\.S"):
            assert own.map(function, range(200)).result() == list(range(200))


@pytest.mark.filterwarnings("ignore:.*take turns")
@pytest.mark.parametrize("runtime", ["threads", True])
def test_coroutines_and_reducers_take_turns_too(own, load, runtime):
    own = own.options(runtime=runtime)
    module = load("""
        import asyncio
        BUF = [0]
        async def later(i):
            BUF[0] = i; await asyncio.sleep(0.001); return BUF[0]
        def reduce(key, _):
            BUF[0] = key; pause(); return BUF[0]
    """)
    assert own.map(module.later, range(30)).result() == list(range(30))
    assert [it.result() for it in own.submit_many(module.later, range(30))] == list(range(30))
    job = own.map_reduce(range(200), lambda i: [(i, i)], reduce=module.reduce)
    assert job.result() == {i: i for i in range(200)}


@pytest.mark.filterwarnings("ignore:.*take turns")
def test_calls_that_wait_for_a_coroutines_turn_leave_it_a_worker(own, load, gate):
    module = load("""
        import asyncio
        BUF = [0]
        async def later(door):
            BUF[0] = "later"; await asyncio.to_thread(door.wait); return BUF[0]
        def now(i):
            BUF[0] = i; return BUF[0]
    """)
    holder = own.submit(module.later, gate.door)
    visitor = gate.next()
    waiters = own.submit_many(module.now, range(2))
    eventually(lambda: all(it.status().warning for it in waiters))
    visitor.release()
    assert [it.result() for it in (holder, *waiters)] == ["later", 0, 1]


def test_each_pythons_processes_keep_a_coroutines_global_from_the_others(
    script, folder, each_python
):
    module = """
        import asyncio
        async def echo(n):
            global N
            N = n; await asyncio.sleep(0.001); return N
    """
    (folder / "echoing.py").write_text(textwrap.dedent(module))
    source = """
        import echoing
        print(client.options(runtime=True).map(echoing.echo, range(8)).result())
    """
    assert script(source, python=each_python) == f"{list(range(8))}\n"


@pytest.mark.filterwarnings("ignore:.*take turns")
def test_children_see_their_parents_setting_and_may_overwrite_too(own, load):
    module = load("""
        import treadle
        BUF = [0]
        def child(i):
            BUF[0] = i; pause(); return BUF[0] * SCALE
        def parent(scale):
            global SCALE
            SCALE = scale
            return treadle.current().client.map(child, range(4)).result()
    """)
    for scale in (5, 7):
        assert own.submit(module.parent, scale).result() == [scale * i for i in range(4)]


@pytest.mark.filterwarnings("ignore:.*take turns")
def test_a_holder_that_is_blocked_for_good_fails_the_waiter(own, load, gate):
    module = load("def note(n):\n  global LAST\n  LAST = n")
    other, door = load("def note(n):\n  global LAST\n  LAST = n"), gate.door
    own.submit(lambda: (module, other)).result()  # Now they share an engine.
    blocked = own.submit(lambda: (module.note(1), door.wait()))
    visitor = gate.next()
    own.submit(other.note, 2).result()
    with pytest.raises(treadle.TreadleError, match=r"overwrite own_\w+\.LAST, but job .* blocked"):
        own.submit(module.note, 2).result()
    visitor.release()
    blocked.result()


@pytest.mark.filterwarnings("ignore:.*take turns")
@pytest.mark.parametrize("runtime", ["threads", True])
def test_a_parent_whose_scratch_a_peer_has_overwritten_fails(own, load, runtime):
    module = load("""
        import treadle
        BUF = [0]
        def parent(i):
            BUF[0] = i
            treadle.current().client.submit(time.sleep, 0.05).result()
            return BUF[0]
    """)
    with pytest.raises(treadle.TreadleError, match=r"overwritten own_\w+\.BUF while this one"):
        [it.result() for it in own.options(runtime=runtime).submit_many(module.parent, range(10))]


@pytest.mark.filterwarnings("ignore:.*take turns")
def test_an_initializers_scratch_takes_turns_and_waiting_is_not_timed(own, load):
    module = load("""
        def start():
            global WORK
            WORK = np.zeros(3)
        def work(i):
            WORK[:] = i; time.sleep(0.6); return WORK[0]
    """)
    view = own.options(initializer=module.start, item_timeout=1.1)
    assert view.map(module.work, range(3)).result() == [0, 1, 2]


def test_nobody_sees_a_global_that_is_half_filled(own, load):
    module = load("""
        TABLE, WORDS = None, []
        def work(_):
            global TABLE
            if TABLE is None:
                TABLE = {}
                for n in range(50):
                    TABLE[n] = pause()
            if not WORDS:
                for n in range(50):
                    WORDS.append(pause())
            return len(TABLE), len(WORDS)
    """)
    assert {it.result() for it in own.submit_many(module.work, range(20))} == {(50, 50)}


@pytest.mark.parametrize("test", ["len(TABLE) == 0", "TABLE == None"])
def test_a_fill_is_guarded_however_its_test_is_spelt(own, load, test):
    module = load(f"""
        TABLE = {"None" if "None" in test else "{}"}
        def work(_):
            global TABLE
            if {test}:
                TABLE = {{}}
                for n in range(50):
                    TABLE[n] = pause()
            return len(TABLE)
    """)
    assert {it.result() for it in own.submit_many(module.work, range(20))} == {50}


def test_two_jobs_initializers_keep_their_globals_apart(own, load):
    module = load("""
        def start(scale):
            global SCALE
            SCALE = scale
        def work(i):
            pause(); return SCALE * i
    """)
    with (
        own.executor(initializer=module.start, initargs=[2]) as double,
        own.executor(initializer=module.start, initargs=[3]) as triple,
    ):
        view = own.options(initializer=lambda: module.start(5))
        maps = [it.map(module.work, range(50)) for it in (double, view, triple)]
        assert list(map(list, maps)) == [[n * i for i in range(50)] for n in (2, 5, 3)]
    with pytest.raises(NameError):
        own.submit(module.work, 1).result()


SHARED = {
    "cache": "CACHE[i] = i; LOG.append(i); COUNTS['calls'] += 1",
    "own slice": "OUT[i * 2 : i * 2 + 2] = i",
    "lock": "with GATE: COUNTS['calls'] = i",
    "lazy": "model()",
    "helper under a lock": "with GATE: note(i)",
    "flag": "if not LOADED: load()",
    "full cache": "CACHE[i] = i\n    if len(CACHE) > 0: CACHE.clear()",
    "branch not taken": "if i < 0: RNG.seed(i)",
    "copy of a list": "deck = LOG[:]; random.shuffle(deck)",
    "copy of an argument": "with_rate(COUNTS, i)",
    "another's method": "COUNTS.get('calls')",
    "thread's own": "LOCAL.i = i",
    "context variable": "VARIABLE.reset(VARIABLE.set(i))",
    "base class": "Derived().clear()",
    "module's function": "other.seed(i)",
    "deep expression": "+".join(["i"] * 1200),
}


@pytest.mark.parametrize("kind", SHARED)
def test_code_that_overwrites_nothing_runs_side_by_side(own, load, kind):
    other = load("def seed(i):\n  return i")
    module = load(
        textwrap.dedent(f"""
            import {other.__name__} as other
            CACHE, LOG, COUNTS, OUT = {{}}, [], {{"calls": 0}}, np.zeros(4)
            GATE, LOCAL, RNG = threading.Lock(), threading.local(), random.Random()
            VARIABLE = contextvars.ContextVar("variable")
            MODEL, LOADED, BOTH = None, False, threading.Barrier(2)
            def model():
                global MODEL
                if MODEL is not None:
                    return MODEL
                MODEL = "model"
            def load():
                global LOADED
                LOADED = True
            def note(i):
                COUNTS["last"] = i
            def with_rate(options, rate):
                options = dict(options); options["rate"] = rate
            class Base:
                def clear(self):
                    self.n = 0
                def get(self, key):
                    self.last = key
            class Derived(Base):
                def clear(self):
                    Base.clear(self)
        """)
        # One after the other, since two that both find the flag unset do take turns.
        + f"def work(i):\n    i and BOTH.wait(5)\n    {SHARED[kind]}\n    i or BOTH.wait(5)\n"
        + "    return BOTH.wait(5)"
    )
    assert sorted(job.result() for job in own.submit_many(module.work, range(2))) == [0, 1]


def test_the_module_and_its_closures_still_travel(own, load):
    module = load("""
        BUF = [0]
        def make(n):
            def fill(i):
                BUF[0] = i * n
                return BUF[0]
            return fill
        def fail():
            BUF.clear()
            raise KeyError(1)
    """)
    assert own.submit(lambda: module).result() is module
    assert own.submit(module.make, 3).result()(2) == 6
    with pytest.raises(KeyError) as caught:
        own.submit(module.fail).result()
    assert "raise KeyError(1)" in "".join(traceback.format_exception(caught.value))


@pytest.mark.filterwarnings("ignore:.*take turns")
def test_a_registered_modules_scratch_gives_the_loops_results(start, folder, monkeypatch):
    source = textwrap.dedent(SCRATCH["array"]).replace("def work", "@treadle.task\ndef work")
    (folder / "tasks.py").write_text(
        f"{HEAD}import treadle\n{source}".replace("BUF.sum()", "BUF[9]")
    )
    monkeypatch.chdir(folder)
    with treadle.connect(start("--register", "tasks", "--workers", "2").address) as client:
        assert client.map("work", range(100)).result() == list(range(100))
