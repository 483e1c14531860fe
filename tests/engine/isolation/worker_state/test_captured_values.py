"""What a function captures, its classes included, belongs to one worker."""

import contextlib
import functools
import sys
import time

import numpy as np
import pytest

from tests.engine.isolation.paths import run
from tests.harness import run as run_program


@pytest.mark.parametrize("path", ["map", "executor", "batches", "mapper"])
def test_a_large_captured_array_belongs_to_one_worker(client, path):
    scratch = np.empty(100_000)

    def total(i):
        scratch[:] = i
        time.sleep(0.001)
        return scratch.sum()

    assert run(client, path, total, range(100)) == [i * 100_000 for i in range(100)]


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
