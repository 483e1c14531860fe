"""The classes that jobs bring do not make an engine's memory grow."""

import collections
import dataclasses
import enum
import gc
import itertools
import os
import re
import sys
import typing
import weakref

import psutil
import pytest

from tests.engine.core.sharing.modules import await_immortal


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
