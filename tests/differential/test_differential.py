"""Ordinary functions give on every path what they give in a plain loop, and in a process pool."""

import asyncio
import copy
import functools
import importlib
import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pytest

import treadle
import treadle.joblib
from tests.differential import ordinary_functions
from tests.differential.ordinary_functions.values import Point, Row
from tests.harness import ROOT


def describe(value, seen):
    """All that a program can tell of a value: its types, its order, and which parts are one."""
    kind = type(value)
    if value is None or kind in (bool, int, float, complex, str, bytes):
        return repr(value)
    if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
        return value
    if kind in (list, dict, set, bytearray, np.ndarray):
        if id(value) in seen:
            return "the same as", list(seen).index(id(value))
        seen[id(value)] = value
    if kind is np.ndarray:
        members = describe(value.tolist(), seen) if value.dtype.hasobject else value.tobytes()
        return value.dtype, value.shape, value.flags.writeable, members
    if kind in (list, tuple):
        return kind, [describe(member, seen) for member in value]
    if kind is dict:
        return kind, [describe(pair, seen) for pair in value.items()]
    if kind in (set, frozenset):
        return kind, sorted(map(repr, value))
    if isinstance(value, BaseException):  # Its notes say where it was raised.
        details = {name: it for name, it in vars(value).items() if name != "__notes__"}
        return kind, str(value), describe([value.args, details], seen)
    if not (hasattr(value, "__dict__") or hasattr(value, "__next__")):
        return kind, repr(value)
    _, *parts = value.__reduce_ex__(4)
    return kind, describe([list(it) if hasattr(it, "__next__") else it for it in parts], seen)


def outcome(path, function, items):
    try:
        return "returns", describe(path(function, items), {})
    except Exception as error:
        return "raises", describe(error, {})


def copies(items):
    return map(copy.deepcopy, items)


def loop(function, items):
    function = copy.deepcopy(function)
    return [copy.deepcopy(function(item)) for item in copies(items)]


def submit(target, function, items):
    return [each.result() for each in [target.submit(function, item) for item in items]]


def submit_many(client, function, items):
    return [job.result() for job in client.submit_many(function, items)]


def map_whole(client, function, items):
    return client.map(function, items).result()


def map_streamed(target, function, items):
    return list(target.map(function, items))


def chain(client, function, items):
    return client.map(function, client.map(lambda item: item, items)).result()


def mapper(client, function, items):
    job = client.map_reduce(items, lambda item: [("all", function(item))])
    return job.result().get("all", [])


def nested(client, function, items):
    def parent(items):
        return treadle.current().client.map(function, items).result()

    return client.submit(parent, list(copies(items))).result()


def streams(client, function, items):
    def serve(inbox, outbox):
        for item in inbox:
            outbox.send(function(item))

    with client.stream() as inbox, client.stream() as outbox:
        for item in items:
            inbox.send(item)
        job = client.options(durable=False).submit(serve, inbox.receiver(), outbox.sender())
        inbox.close()
        job.result()
        return list(outbox)


def aio_submit(runner, client, function, items):
    async def main():
        return [await job for job in [await client.submit(function, item) for item in items]]

    return runner.run(main())


def aio_map(runner, client, function, items):
    async def main():
        return [value async for value in await client.map(function, items)]

    return runner.run(main())


def parallel(client, function, items):
    """joblib draws items ahead, and makes one task of a batch, whatever its backend."""
    with joblib.parallel_config(backend="treadle", client=client):
        return joblib.Parallel(batch_size=1)(map(joblib.delayed(function), copies(items)))


@pytest.fixture(scope="module", params=["in a script", "in a module"])
def cases(request, tmp_path_factory):
    """A script's functions travel by value, as all those of `tests` do; a module's by name."""
    if request.param == "in a script":
        yield ordinary_functions.CASES
        return
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ordinary_functions.__path__[0], folder / "users_functions")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("users_functions").CASES
    for name in [name for name in sys.modules if name.startswith("users_functions")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def check(cases):
    expected = {name: outcome(loop, function, items()) for name, (function, items) in cases.items()}

    def check(path, *arguments):
        path = functools.partial(path, *arguments)
        found = {
            name: outcome(path, function, items()) for name, (function, items) in cases.items()
        }
        wrong = [name for name in cases if found[name] != expected[name]]
        assert not wrong, "\n".join(
            f"{name}\n  loop: {expected[name]!s:.400}\n  here: {found[name]!s:.400}"
            for name in wrong
        )

    return check


@pytest.fixture(scope="module")
def client():
    with treadle.local(workers=2, runtime={"plain": sys.executable}) as client:
        yield client


def test_the_comparison_tells_apart_what_equality_does_not():
    inner = []
    values = [1, 1.0, True, 0.0, -0.0, np.float64(1), np.ones(1), np.ones(1, "f4")]
    values += [[inner, inner], [[], []], {"a": 1, "b": 2}, {"b": 2, "a": 1}, (1, 2)]
    values += [Point(1, 2), Row(a=1, b=2)]
    assert len({repr(describe(value, {})) for value in values}) == len(values)


def test_a_process_pool(check):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        # It pickles an item later, on a thread of its own.
        check(lambda function, items: submit(pool, function, copies(items)))


@pytest.mark.parametrize(
    "path", [submit, submit_many, map_whole, map_streamed, chain, mapper, nested, streams]
)
def test_the_engine(check, client, path):
    check(path, client)


@pytest.mark.parametrize("path", [submit, submit_many, map_whole])
def test_jobs_that_are_not_durable(check, client, path):
    check(path, client.options(durable=False))


@pytest.mark.parametrize("path", [submit, map_whole])
def test_a_runtime(check, client, path):
    check(path, client.options(runtime="plain"))


@pytest.mark.parametrize("path", [submit, map_whole, streams])
def test_grpc(check, client, path):
    with treadle.connect(client.address, transport="grpc") as remote:
        check(path, remote)


@pytest.mark.parametrize("path", [submit, map_streamed])
@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"runtime": "plain"}], ids=str)
def test_an_executor(check, client, options, path):
    """Either option keeps its tasks off the lane."""
    with client.options(**options).executor() as pool:
        check(path, pool)


@pytest.mark.parametrize(("path", "durable"), [(aio_submit, False), (aio_map, True)])
def test_asyncio(check, client, path, durable):
    async def connect():
        return await treadle.aio.connect(client.address)

    with asyncio.Runner() as runner:
        opened = runner.run(connect())
        try:
            check(path, runner, opened.options(durable=durable))
        finally:
            runner.run(opened.close())


@pytest.mark.unsanitized  # The engine is in a Python of its own, which has joblib.
def test_joblib(check):
    with treadle.local(workers=2, python=str(ROOT / ".envs/jobs/bin/python")) as client:
        check(parallel, client)


@pytest.mark.slow
@pytest.mark.parametrize("path", [submit, map_whole, mapper])
def test_a_dask_cluster(check, path):
    import treadle.dask
    from loadtest.bench.hosts import cluster

    with cluster(2) as hosts, treadle.dask.connect(hosts.client, workers=2) as client:
        check(path, client)
