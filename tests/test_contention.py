"""Workers share modules without counting references, and jobs notice nothing of it."""

import abc
import collections
import dataclasses
import enum
import gc
import importlib
import itertools
import os
import pickle
import re
import sys
import textwrap
import threading
import time
import typing
import uuid
import warnings
import weakref
from pathlib import Path

import psutil
import pytest

import treadle
from tests.harness import PATIENCE

DEFINITIONS = r"""
    import collections, dataclasses, decimal, enum, re

    WORD = re.compile(r"(?P<word>\w+)")
    CENT = decimal.Decimal("0.01")
    STOP = frozenset({"a b", "c d"})
    Pair = collections.namedtuple("Pair", "left right")

    class Size(enum.Enum):
        SMALL = 1.5

    @dataclasses.dataclass(frozen=True)
    class Row:
        size: Size

    def first(text, match=WORD.match):
        return Pair(match(text)["word"], Row(Size(1.5)).size.name)
"""

RESOURCES = """
    import weakref

    ended = []

    class Resource:
        def __init__(self, name):
            self.name = name
        def __del__(self):
            ended.append(self.name)

    class Plain:
        pass

    class Slotted:
        __slots__ = ("held",)

    def holding(holder, name):
        holder.held = Resource(name)
        return holder

    def closure(resource):
        return lambda: resource

    direct = Resource("direct")
    in_dict = {"key": [Resource("in_dict")]}
    in_tuple = (1, Resource("in_tuple"))
    in_frozenset = frozenset([Resource("in_frozenset")])
    in_instance = holding(Plain(), "in_instance")
    in_slot = holding(Slotted(), "in_slot")
    in_attribute = holding(lambda: None, "in_attribute")
    in_closure = closure(Resource("in_closure"))
    in_default = lambda resource=Resource("in_default"): None
    in_method = [Resource("in_method")].append
    watched = Plain()
    weakref.finalize(watched, ended.append, "watched")
"""


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Runs a function as a job, and gives it a Modules. The engine is this file's alone."""
    with treadle.local(workers=2) as client:
        modules = Modules(tmp_path_factory.mktemp("modules"))
        yield lambda function, *arguments: client.submit(function, modules, *arguments).result()


class Modules:
    """Lets a job import modules of its own making."""

    def __init__(self, folder):
        self.folder = str(folder)

    def load(self, source):
        name = f"made_{uuid.uuid4().hex}"
        Path(self.folder, f"{name}.py").write_text(textwrap.dedent(source))
        if self.folder not in sys.path:
            sys.path.append(self.folder)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    def shared(self, source):
        module = self.load(source)
        self.settle()
        return module

    def settle(self):
        """Waits for two later modules in turn, so that the engine is done with all earlier ones."""
        for _ in range(2):
            await_immortal(self.load("MARK = float('0.5')").MARK)


def await_immortal(*objects):
    """Nothing announces it."""
    deadline = time.monotonic() + PATIENCE
    while mortal := [each for each in objects if not sys._is_immortal(each)]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"still mortal: {mortal}")
        time.sleep(0.005)


def on_two_threads(function):
    """What it returns on each of two threads that are alive at once."""
    results, both = [], threading.Barrier(2, timeout=PATIENCE)

    def run():
        both.wait()
        results.append(function())
        both.wait()

    threads = [threading.Thread(target=run) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def test_what_a_running_job_imports_loses_its_counts_and_still_works(inside):
    def job(modules):
        import json

        it = modules.load(DEFINITIONS)
        values = it.WORD, it.CENT, it.STOP, it.Pair, it.Pair.left, it.Size.SMALL, it.Row, it.first
        await_immortal(*values, re.Match, json._default_encoder, json.decoder.WHITESPACE)
        gc.collect()
        return tuple(it.first("one two")), json.dumps([1])

    assert inside(job) == (("one", "SMALL"), "[1]")


def test_a_module_outlives_the_thread_that_imported_it(inside):
    def job(modules):
        def load():
            with (
                turn
            ):  # Python's list of a folder's files is not safe for two threads that add some.
                return modules.load(DEFINITIONS)

        turn = threading.Lock()
        loaded = on_two_threads(load)
        values = [value for it in loaded for value in (it.WORD, it.Pair, it.Size.SMALL, it.first)]
        await_immortal(*values)
        for _ in range(3):
            gc.collect()
        await_immortal(*values)
        return [it.first("one").left for it in loaded]

    assert inside(job) == ["one", "one"]


def test_a_module_is_left_alone_until_its_import_has_ended(inside):
    def job(modules):
        sys.modules["_meanwhile"] = modules.settle
        it = modules.load("""
            import sys
            EARLY = float("1.5")
            sys.modules.pop("_meanwhile")()
            was_immortal = sys._is_immortal(EARLY)
            LATE = float("2.5")
        """)
        await_immortal(it.EARLY, it.LATE)
        return it.was_immortal

    assert inside(job) is False


def test_finalizers_run_as_soon_as_a_global_is_replaced(inside):
    names = ["direct", "watched", *re.findall(r"^ +(in_\w+) =", RESOURCES, re.MULTILINE)]
    # Python itself leaves a module's functions to the collector.
    functions = ["in_attribute", "in_default"]

    def job(modules):
        it = modules.shared(RESOURCES)
        for name in names:
            setattr(it, name, None)
        at_once = set(it.ended)
        gc.collect()
        return at_once, set(it.ended)

    at_once, in_the_end = inside(job)
    assert at_once >= set(names) - set(functions)
    assert in_the_end == set(names)


def test_what_is_put_in_a_shared_table_is_finalized(inside):
    def job(modules):
        kinds = modules.load(RESOURCES)
        it = modules.shared("""
            empty, table, assigned = {}, {1: 2}, {1: 2}
            def reset():
                global assigned
                assigned = None
        """)
        for name in ("empty", "table", "assigned"):
            getattr(it, name)["key"] = kinds.Resource(name)
        it.empty = it.table = None
        it.reset()
        at_once = set(kinds.ended)
        gc.collect()
        return at_once, set(kinds.ended)

    at_once, in_the_end = inside(job)
    assert at_once >= {"empty", "assigned"}
    assert in_the_end == {"empty", "assigned", "table"}


def test_large_data_stays_mortal(inside):
    def job(modules):
        it = modules.shared("""
            blob, text = bytes(1 << 20), "x" * int(1e6)
            nested = (blob,)
            rows = tuple((float(n),) for n in range(50_000))
            table = {n: float(n) for n in range(100_000)}
        """)
        large = it.blob, it.text, it.nested, it.rows, it.rows[0], it.table, it.table[0]
        return [sys._is_immortal(each) for each in large]

    assert inside(job) == [False] * 7


def test_a_reload_finalizes_the_old_globals_and_runs_the_new_code(inside):
    def job(modules):
        kinds = modules.load(RESOURCES)
        source = f"""
            import {kinds.__name__} as kinds
            held = [kinds.Resource("global")]
            class Holder:
                held = kinds.Resource("class")
                def method(self): return super().__init__
            def version(): return 1
        """
        it = modules.shared(source)
        await_immortal(it.version)
        Path(it.__file__).write_text(textwrap.dedent(source).replace("return 1", "return 22"))
        importlib.reload(it)
        gc.collect()
        return it.version(), sorted(kinds.ended)

    assert inside(job) == (22, ["class", "global"])


def test_a_removed_module_finalizes_its_globals(inside):
    def job(modules):
        it = modules.shared(RESOURCES)
        ended = it.ended
        del sys.modules[it.__name__], it
        modules.settle()
        gc.collect()
        return ended

    assert {"direct", "in_dict", "watched"} <= set(inside(job))


def test_removed_modules_do_not_pile_up(start, folder):
    def job(modules):
        references = []
        for _ in range(30):
            it = modules.load("def function(): pass")
            references.append(weakref.ref(it))
            # The standard library is shared whatever jobs do, and each round takes all new modules.
            await_immortal(importlib.import_module(next(unused)))
            del sys.modules[it.__name__], it
        await_immortal(importlib.import_module(next(unused)))
        await_immortal(importlib.import_module(next(unused)))
        gc.collect()
        return sum(reference() is not None for reference in references)

    pages = [*range(855, 859), *range(860, 867), *range(1250, 1259)]
    codecs = [
        *(f"cp{n}" for n in pages),
        *(f"iso8859_{n}" for n in range(2, 12)),
        "koi8_r",
        "koi8_u",
    ]
    unused = iter([f"encodings.{name}" for name in codecs])
    with start().connect() as client:
        assert 0 < client.submit(job, Modules(folder)).result() <= 16


def test_a_travelling_class_that_a_module_holds_is_still_freed(inside):
    def job(modules):
        class Travelling:
            def method(self):
                return self

        it = modules.load("registry = {}")
        it.registry.update(kind=Travelling, method=Travelling.method, instance=Travelling())
        modules.settle()
        references = [weakref.ref(each) for each in it.registry.values()]
        it.registry.clear()
        del Travelling
        gc.collect()
        return [reference() for reference in references]

    assert inside(job) == [None] * 3


def test_a_long_map_keeps_only_those_of_its_classes_that_hold_nothing_else(client):
    class WithMethod(typing.NamedTuple):
        x: int

        def double(self):
            return 2 * self.x

    @dataclasses.dataclass
    class Holder:
        inner: WithMethod

    class Plain:
        cache = None

    @dataclasses.dataclass
    class Caching:
        cache: typing.ClassVar = {}

    class Typed(typing.NamedTuple):
        x: int
        y: str = "why"

    @dataclasses.dataclass(frozen=True)
    class Row:
        shop: str
        tax: float = 0.2

    Pair, Size = collections.namedtuple("Pair", "a b"), enum.Enum("Size", "SMALL")
    # They are loaded, and so looked at, in this order.
    kinds = WithMethod, Holder, Plain, Caching, collections.namedtuple("Last", "a")

    def job(_):
        await_immortal(Pair, Pair.__new__, Typed, Size.SMALL, Row, Row.__init__, kinds[-1])
        return list(map(sys._is_immortal, kinds[:-1])), Row(Pair(Size.SMALL, Typed(1)))

    expected = [False] * 4, Row(Pair(Size.SMALL, Typed(1)))
    assert client.map(job, range(2)).result() == [expected] * 2


def test_an_engine_that_has_kept_many_classes_makes_way(start):
    def job(_):
        await_immortal(*kinds[:1000])
        return os.getpid()

    kinds = [collections.namedtuple(f"Kind{number}", "a") for number in range(1001)]
    daemon = start()
    with daemon.connect() as client:
        (first,) = client.map(job, [0]).result()
        daemon.await_log("gets no more jobs")
        assert client.submit(os.getpid).result() != first


def test_imports_race_with_workers_that_use_and_change_the_modules(inside):
    def job(modules):
        source = DEFINITIONS + "    TABLE = {n: [str(n) * 2] for n in range(200)}"
        loaded, done, wrong = [modules.load(source)], threading.Event(), []

        def use(it, turn):
            it.TABLE[turn % 300] = [it.Row(it.Size.SMALL), str(turn)]
            it.TABLE.pop((turn + 7) % 300, None)
            it.CENT = it.CENT + 0
            if it.first(f"w{turn} x") != (f"w{turn}", "SMALL"):
                wrong.append(turn)

        def use_the_newest():
            for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                use(loaded[-1], turn)
            return True

        finished = []
        other = threading.Thread(target=lambda: finished.append(use_the_newest()))
        other.start()
        try:
            for _ in range(10):
                loaded.append(it := modules.load(source))
                # This thread owns the objects, so its counting can undo their change.
                for turn in itertools.count():
                    use(it, turn)
                    if all(map(sys._is_immortal, (it.WORD, it.Size.SMALL, it.Pair))):
                        break
                gc.collect()
        finally:
            done.set()
            other.join()
        return wrong, finished

    assert inside(job) == ([], [True])


def test_each_thread_has_its_own_patterns_and_purge_empties_all(inside):
    def job(_):
        text, purged = uuid.uuid4().hex, threading.Barrier(2, action=re.purge)
        data = pickle.dumps(re.compile(text, re.IGNORECASE))

        def compile_around_a_purge():
            first = re.compile(text)
            is_cached = re.compile(text) is first
            purged.wait()
            return first, is_cached, re.compile(text) is first, pickle.loads(data)

        one, other = on_two_threads(compile_around_a_purge)
        return one, other, [one[0] is other[0], one[3] is other[3]]

    one, other, are_the_same = inside(job)
    assert one == other
    assert are_the_same == [False, False]
    assert one[1:3] == (True, False)
    assert one[3].flags == re.IGNORECASE | re.UNICODE


def test_the_cached_modules_behave_as_outside_an_engine(inside):
    def outcomes(_):
        from datetime import datetime
        from urllib import parse

        def attempt(function, *arguments):
            try:
                return function(*arguments)
            except Exception as error:
                return type(error).__name__, str(error)

        re.purge()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            re.compile("[[a]")
        pattern = re.compile("a")
        parse.clear_cache()
        return [
            [(each.category, each.filename) for each in caught],
            [re.findall("a", "aA", flags) for flags in (0, re.IGNORECASE, 2, 0)],
            re.findall(b"a", b"aa"),
            re.compile(pattern) is pattern,
            [attempt(re.compile, *each) for each in (["("], [1], [[]], [pattern, re.IGNORECASE])],
            [attempt(re.sub, "(a)(b)", each, "ab") for each in (r"\2\1", r"\3")],
            all(re.fullmatch(f"x{{{n}}}", "x" * n) for n in range(600)),
            (len(re._cache), len(re._cache2)),
            [attempt(datetime.strptime, "2026-02", each) for each in ("%Y-%m", "%Y", "%Q", 1)],
            time.strptime("Mon Mar  2 10:00:00 2026")[:3],
            [attempt(parse.urlsplit, each) for each in ("//a/b?c", "//a/b?c", b"/b", "//[")],
            parse.urlsplit("a#b", allow_fragments=False),
            parse.urlsplit.cache_info().hits,
            pickle.loads(pickle.dumps(parse.urlsplit)) is parse.urlsplit,
            parse.quote("a b/é"),
        ]

    assert inside(outcomes) == outcomes(None)


def test_isinstance_on_an_abstract_class_follows_registrations_and_proxies(inside):
    def job(_):
        class Base(abc.ABC):  # noqa: B024
            pass

        class Proxy:
            def __init__(self, kind):
                self.kind = kind

            __class__ = property(lambda self: self.kind)

        def answers(*values):
            return [isinstance(value, Base) for value in values * 3][-len(values) :]

        before = answers(1, "a", Proxy(int))
        Base.register(int)
        made = [answers(type("Made", bases, {})()) for bases in [(), (Base,)] * 200]
        return before, answers(1, "a", Proxy(int), Proxy(str)), made == [[False], [True]] * 200

    assert inside(job) == ([False] * 3, [True, False, True, False], True)


def test_strptime_follows_the_time_zone_on_every_thread(start):
    def job():
        import os

        def zone_after(name):
            os.environ["TZ"] = f"{name}0"
            time.tzset()
            return on_two_threads(lambda: time.strptime(name, "%Z").tm_zone)

        return zone_after("ABC"), zone_after("XYZ")

    with start().connect() as client:
        zones = client.options(isolated=True).submit(job).result()
        assert zones == (["ABC", "ABC"], ["XYZ", "XYZ"])


DIFFERENT_JOB = """
import collections, dataclasses, enum, re
PATTERN = re.compile("a{{1,{number}}}")
TABLE = {{str(n): ({number}, n) for n in range(20)}}
Pair = collections.namedtuple("Pair", "left right")
class Kind(enum.Enum):
    ONLY = {number}, 0.5
@dataclasses.dataclass
class Row:
    kind: Kind
    limits = [1.5, (2.5, 3.5)]
def job():
    found = re.sub("(b{{1,{number}}})", r"\\1\\1", "b") + PATTERN.match("a")[0]
    return Pair(found, Row(Kind.ONLY).kind.value[0] + TABLE["0"][1])[:]
"""


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.unsanitized
@pytest.mark.timeout(900)
def test_memory_stays_flat_over_many_different_jobs(start, count):
    def holdings():
        re.purge()
        for _ in range(3):
            gc.collect()
        return os.getpid(), len(gc.get_objects()), sys.getallocatedblocks()

    def run(numbers):
        for some in itertools.batched(numbers, 50, strict=True):
            jobs = []
            for number in some:
                exec(DIFFERENT_JOB.format(number=number), names := {"__name__": "__main__"})
                jobs.append(client.submit(names["job"]))
            assert [job.result() for job in jobs] == [("bba", number) for number in some]
        pid, objects, blocks = client.submit(holdings).result()
        return pid, objects, blocks, psutil.Process(pid).memory_info().rss

    warm = max(100, count // 5)
    with start().connect() as client:
        before = run(range(1, warm + 1))
        after = run(range(warm + 1, warm + count + 1))
    pids, objects, blocks, resident = (new - old for new, old in zip(after, before, strict=True))
    assert pids == 0
    # A class that stayed would keep dozens of objects. Python itself never frees a constant of
    # code that it has loaded, and each job here brings a new one.
    assert objects < 1000
    assert blocks < 3000 + 2 * count
    assert resident < 24 << 20
