"""What a user's module overwrites is each worker's own. What it only adds to stays shared."""

import importlib
import sys
import textwrap
import traceback
import uuid

import pytest

import treadle
from tests.test_worker_state import run

HEAD = """
import collections, io, random, threading, time, numpy as np
def pause():
    time.sleep(0.001)
"""
SCRATCH = {
    "array": """
        BUF = np.empty(100_000)
        def work(i):
            BUF[:] = i; pause(); return BUF.sum()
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


@pytest.mark.parametrize("kind", SCRATCH)
def test_scratch_state_gives_the_loops_results(own, load, kind):
    work = load(SCRATCH[kind]).work
    expected = [work(i) for i in range(60)]
    for path in ("map", "calls", "lane", "executor", "batches", "mapper"):
        assert run(own, path, work, range(60)) == expected, path


def test_two_jobs_initializers_keep_their_globals_apart(own, load):
    module = load("""
        def start(scale):
            global SCALE
            SCALE = scale
        def work(i):
            pause(); return SCALE * i
    """)

    def through_the_module(i):
        return module.work(i), max(module.SCALE for _ in range(200))

    with (
        own.executor(initializer=module.start, initargs=[2]) as double,
        own.executor(initializer=module.start, initargs=[3]) as triple,
    ):
        view = own.options(initializer=lambda: module.start(5))
        maps = [it.map(through_the_module, range(50)) for it in (double, view, triple)]
        assert list(map(list, maps)) == [[(n * i, n) for i in range(50)] for n in (2, 5, 3)]


@pytest.mark.parametrize("durable", [True, False])
def test_later_jobs_find_what_a_lone_job_has_left(own, load, durable):
    module = load("""
        SCALE, OPTIONS = 1, {"shift": 0}
        def configure(n):
            global SCALE
            SCALE = OPTIONS["shift"] = n
        def work(i):
            pause(); return SCALE * i + OPTIONS["shift"]
    """)
    for n in range(2, 12):
        own.options(durable=durable).submit(module.configure, n).result()
        assert own.map(module.work, range(8)).result() == [n * i + n for i in range(8)]


def test_caches_counts_and_what_a_lock_guards_stay_shared(own, load):
    module = load("""
        LOCK, STATE, CACHE, SEEN, LOADS, MODEL = threading.Lock(), {"n": 0}, {}, [], [], None
        def model():
            global MODEL
            if MODEL is None:
                MODEL = LOADS.append(1) or "model"
            return MODEL
        def work(i):
            with LOCK:
                STATE["n"] = STATE["n"] + 1
            CACHE[i] = model(); SEEN.append(i); pause()
        def reset():
            CACHE.clear()
        def look():
            return STATE["n"], len(CACHE), len(SEEN), len(LOADS)
    """)
    own.submit(module.model).result()
    own.map(module.work, range(100)).result()
    assert own.submit(module.look).result() == (100, 100, 100, 1)


@pytest.mark.parametrize(
    "source",
    [
        "BUF = np.empty(9); HALF = BUF[:4]\ndef work(i):\n  BUF[:] = i; pause(); return HALF[0]",
        "from {} import BUF\ndef work(i):\n  BUF[:] = i; pause(); return BUF[0]",
        "import {} as it\ndef work(i):\n  it.BUF[:] = i; pause(); return it.BUF[0]",
        "class A: buf = [0]\ndef work(i):\n  A.buf[0] = i; pause(); return A.buf[0]",
    ],
)
def test_scratch_that_can_have_no_copy_is_for_one_worker_at_a_time(own, load, source):
    work = load(source.format(load("BUF = np.empty(9)").__name__)).work
    assert [own.submit(work, i).result() for i in range(20)] == list(range(20))
    alone = own.options(isolated=True, concurrency=1)
    assert alone.map(work, range(20)).result() == list(range(20))
    with pytest.raises(treadle.TreadleError, match=r"overwrites own_\w+\.\w+ .* use a runtime"):
        own.map(work, range(2000)).result()


def test_other_packages_objects_and_functions_named_like_methods_are_left_alone(own, load):
    other = load("def seed(i):\n  return i")
    module = load(f"""
        import logging, {other.__name__} as other
        LOG, LOCAL = logging.Logger("x"), threading.local()
        class Base:
            def clear(self):
                self.n = 0
        class Derived(Base):
            def clear(self):
                Base.clear(self)
        def work(i):
            LOG.level = LOCAL.i = i
            Derived().clear(); pause()
            return other.seed(LOCAL.i)
    """)
    assert own.map(module.work, range(100)).result() == list(range(100))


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


def test_a_registered_modules_scratch_is_each_workers_own(start, folder, monkeypatch):
    source = textwrap.dedent(SCRATCH["array"]).replace("def work", "@treadle.task\ndef work")
    (folder / "tasks.py").write_text(
        f"{HEAD}import treadle\n{source}".replace("BUF.sum()", "BUF[9]")
    )
    monkeypatch.chdir(folder)
    with treadle.connect(start("--register", "tasks", "--workers", "2").address) as client:
        assert client.map("work", range(100)).result() == list(range(100))
