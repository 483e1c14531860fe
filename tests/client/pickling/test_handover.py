"""Each value and function is what it was when it was handed over."""

import asyncio
import datetime
import sys
import types

import numpy as np
import pytest

import treadle
from tests.harness import PATIENCE, older_python, write_files
from tests.harness.holders import HOLDERS, Box
from treadle.routines import select, send_case


@pytest.fixture(scope="module")
def both():
    with treadle.local(2, runtime={"plain": sys.executable}) as client:
        yield client


@pytest.fixture(params=[None, "plain"])
def view(both, request):
    return both.options(runtime=request.param)


@pytest.fixture(params=["map", "executor", "chunks"])
def run_map(view, request):
    if request.param == "map":
        yield lambda function, items: view.map(function, items).result()
        return
    size = 7 if request.param == "chunks" else 1
    with view.executor() as pool:
        yield lambda function, items: list(pool.map(function, items, chunksize=size))


@pytest.mark.parametrize("kind", HOLDERS)
def test_items_and_results_are_as_they_were_and_share_nothing(run_map, kind):
    make, inner = HOLDERS[kind]
    reused = make()

    def refill(number):
        inner(reused)[0] = number
        return reused

    def bump(item):
        inner(item)[0] += 1
        return inner(item)[0]

    assert run_map(bump, [make()] * 50) == [1] * 50
    assert run_map(bump, map(refill, range(50))) == list(range(1, 51))
    results = run_map(refill, range(50))
    assert [inner(each)[0] for each in results] == list(range(50))
    assert {type(each) for each in results} == {type(reused)}


def test_each_try_gets_the_item_as_it_was(view):
    def grow(item):
        item.append(1)
        return len(item) if treadle.current().attempt > 1 else 1 / 0

    assert view.options(retries=1).map(grow, [[0], [0, 0]]).result() == [2, 3]


def test_a_new_result_that_holds_a_reused_object_is_as_it_was(client):
    seen = []
    job = client.options(concurrency=1).map(lambda n: seen.append(n) or [{"a": seen}], range(99))
    assert [len(each[0]["a"]) for each in job] == list(range(1, 100))


def test_an_item_keeps_its_own_aliases_cycles_and_details(client):
    part, cycle = [], []
    cycle.append(cycle)
    odd = [datetime.datetime(2020, 1, 1, fold=1), np.arange(3, dtype=">i4"), Box]
    for a, b, c, d in client.map(lambda it: it, [(part, part, cycle, odd)] * 20):
        assert (a is b, c[0] is c, d[0].fold, d[1].dtype.str, d[2]) == (True, True, 1, ">i4", Box)


def test_items_bring_their_modules_and_shared_values(script, folder):
    write_files(folder, {"shapes.py": "class Shape:\n    pass"})
    source = """
        import shapes
        table = client.put([7])
        items = ([shapes.Shape(), table] for _ in range(9))
        print(set(client.map(lambda it: (type(it[0]).__name__, it[1][0]), items)))
    """
    assert script(source) == "{('Shape', 7)}\n"


def test_a_mappers_items_are_as_they_were(client):
    row = {}
    rows = (row.update(n=[n]) or row for n in range(20))
    job = client.map_reduce(rows, lambda it: [("n", it["n"][0])])
    assert job.result() == {"n": list(range(20))}


def test_a_registered_functions_items_and_results_are_as_they_were(start, folder):
    source = """
        import treadle
        ROW = {}
        @treadle.task
        def refill(item):
            ROW["n"] = item["n"]
            return ROW
    """
    write_files(folder, {"rows.py": source})
    row = {}
    with start("--register=rows", env={"PYTHONPATH": str(folder)}).connect() as client:
        job = client.options(concurrency=1).map(
            "refill", (row.update(n=[n]) or row for n in range(50))
        )
        assert job.result() == [{"n": [n]} for n in range(50)]


def test_what_a_job_sends_to_a_stream_is_as_it_was(client):
    def count(out):
        row = [0]
        for row[0] in range(200):
            select(send_case(out, row)) if row[0] % 2 else out.send(row)

    stream = client.stream()
    client.options(durable=False).submit(count, stream.sender())
    assert list(stream) == [[n] for n in range(200)]


def test_a_new_put_shows_no_change_to_an_earlier_one(view):
    for each in (view, view.options(durable=False)):
        for _ in range(3):
            grow = each.submit(lambda it: it.append(1) or len(it), view.put([]))
            assert grow.result() == 1


def test_a_request_id_stands_for_equal_values_from_put(client, queue):
    once = client.options(request_id=queue)
    assert once.submit(len, client.put([1])) == once.submit(len, client.put([1]))


def test_equal_values_from_put_are_apart_under_a_request_id(client, queue):
    def submit():
        a, b = client.put([]), client.put([])
        once = client.options(request_id=queue)
        return once.submit(lambda *lists: lists[0].append(1) or list(map(len, lists)), a, b, a)

    assert submit() == submit()
    assert submit().result() == [1, 0, 1]


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("size", [1, 100_000])
def test_asyncio_takes_each_argument_as_it_is_at_the_call(client, durable, size):
    row = [np.zeros(size)]

    def first(it):
        return it[0][0]

    async def main():
        async with treadle.aio.connect(client.address) as base:
            view, stream = base.options(durable=durable), await base.stream()
            calls = [
                view.submit(first, row),
                view.submit(lambda: first(row)),
                view.map(first, [row]),
                view.map(lambda it: it[0], np.array(row)),
                view.map_reduce([row], lambda it: [(first(it), first(row))]),
            ]
            many, shared, sent = view.submit_many(first, [row]), view.put(row), stream.send(row)
            row[0] += 1
            row.clear()
            await sent
            quick = base.options(durable=False)
            calls.append(view.submit(first, await shared))
            calls.append(quick.submit(lambda it: first(it.recv()), stream.receiver()))
            return await asyncio.gather(*await asyncio.gather(*calls), *await many)

    assert asyncio.run(main()) == [0, 0, [0], [0], {0: [0]}, 0, 0, 0]


def test_each_result_of_a_large_value_is_its_own(client):
    for make in (lambda: np.zeros(100_000), lambda: Box(np.zeros(100_000))):
        job = client.options(durable=False).submit(make)
        for _ in range(3):
            array = getattr(value := job.result(), "content", value)
            assert not array.any()
            array += 1


@pytest.mark.parametrize("initializer", [None, int])
def test_an_executor_sees_globals_and_helpers_as_they_are_at_each_submit(view, initializer):
    names = {"__name__": "script", "factor": 2, "table": [0]}
    names["helper"] = types.FunctionType((lambda: factor).__code__, names)  # noqa: F821
    fixed = types.FunctionType((lambda: helper()).__code__, names)  # noqa: F821
    mutable = types.FunctionType((lambda: table[0]).__code__, names)  # noqa: F821
    with view.executor(initializer) as pool:
        for number in (2, 3, 2, 3):
            names["factor"] = names["table"][0] = number
            futures = [pool.submit(each) for each in (fixed, mutable) * 4]
            assert [each.result(PATIENCE) for each in futures] == [number] * 8
        names["helper"] = lambda: "new"
        assert pool.submit(fixed).result(PATIENCE) == "new"


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_submodules_that_only_inner_code_uses_are_imported(start, script, version):
    source = """
        import concurrent.futures, wsgiref.util, xml.dom.minidom
        def nested():
            def inner():
                return xml.dom.minidom.parseString("<a/>").documentElement.tagName
            return inner()
        def in_class(package=wsgiref):
            class Inner:
                scheme = package.util.guess_scheme({})
            return Inner.scheme
        print(client.submit(nested).result(), client.submit(in_class).result())
    """
    python = sys.executable if version == "3.14" else older_python(version)
    assert script(source, python=python, address=start().address) == "a http\n"


def test_a_traceback_names_the_script_whatever_cloudpickle_calls_it(script):
    source = """
        import cloudpickle, traceback
        reduce = cloudpickle.cloudpickle._code_reduce
        def as_in_3_1_3(code):
            return reduce(code.replace(co_filename="<dynamic-code>"))
        cloudpickle.cloudpickle._code_reduce = as_in_3_1_3
        cloudpickle.Pickler._dispatch_table[type(reduce.__code__)] = as_in_3_1_3
        def fail():
            return (lambda: 1 / 0)()
        try:
            client.submit(fail).result()
        except ZeroDivisionError as error:
            for frame in traceback.extract_tb(error.__traceback__)[-2:]:
                print(frame.filename == __file__, frame.lineno)
    """
    assert script(source) == "True 9\nTrue 9\n"
