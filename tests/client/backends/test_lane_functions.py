"""A lane sends a function once, yet each task sees it as it was when submitted."""

import dataclasses
import sys

import numpy as np

from tests.harness import needs_lane, write_files

pytestmark = needs_lane


def test_a_function_is_loaded_once_on_each_worker(lane):
    def identify():
        return id(sys._getframe().f_code)

    assert len({job.result() for job in [lane.submit(identify) for _ in range(2000)]}) <= 2


def test_each_task_sees_what_its_function_refers_to_as_that_is_now(lane):
    names, cell, items = {"factor": 2}, 10, []
    exec("def helper(x): return x * factor\ndef task(x=1, *, y=0): return helper(x) + y", names)
    task, seen = names["task"], []

    def look():
        seen.append((lane.submit(task).result(), lane.submit(closure).result()))

    def closure():
        return cell

    look()
    names["factor"], cell = 3, 11
    look()
    task.__defaults__, cell = (2,), items
    look()
    task.__kwdefaults__["y"] = 1
    items.append(1)
    look()
    names["helper"] = abs
    look()
    assert seen == [(2, 10), (3, 11), (6, []), (7, [1]), (3, [1])]


def test_what_a_task_changes_of_its_function_does_not_reach_the_next(lane):
    names, items, count = {"calls": 0}, [], 0
    exec("def task():\n global calls\n calls += 1\n return calls", names)

    def counter():
        nonlocal count
        return (count := count + 1)

    for function in (names["task"], counter, lambda: items.append(1) or len(items)):
        assert [lane.submit(function).result() for _ in range(5)] == [1] * 5


def test_more_functions_than_the_engine_has_places_for(lane):
    functions = [lambda n=n: n for n in range(700)]
    for _ in range(2):
        assert [job.result() for job in list(map(lane.submit, functions))] == list(range(700))


def test_shared_values_and_a_scripts_classes(lane):
    @dataclasses.dataclass
    class Point:
        x: int

    handles = [lane.put(np.full(10, n)) for n in range(40)]
    jobs = [lane.submit(lambda it, at: Point(it[at.x]), each, Point(1)) for each in handles]
    assert [job.result() for job in jobs] == [*map(Point, range(40))]


def test_modules_travel_and_a_reload_takes_effect(script, folder):
    write_files(folder, {"helper.py": "def f(): return 1", "other.py": "class C: n = 5"})
    source = """
    import importlib, pathlib, helper, other
    lane, task = client.options(durable=False), lambda: helper.f()
    print(lane.submit(abs, -1).result(), lane.submit(task).result())
    print(lane.submit(getattr, other.C(), "n").result())
    pathlib.Path("helper.py").write_text("def f(): return 222")
    importlib.reload(helper)
    job = lane.submit(task)
    print(job.result(), job._handle._stored())
    """
    assert script(source) == "1 1\n5\n222 None\n"


def test_a_functions_attributes_are_as_they_were_when_submitted(lane):
    def scale():
        return getattr(scale, "by", 1)

    def count():
        count.calls = getattr(count, "calls", 0) + 1
        return count.calls

    def count_globally():
        globals()["calls"] = globals().get("calls", 0) + 1
        return globals()["calls"]

    assert lane.submit(scale).result() == 1
    scale.by = 10
    assert lane.submit(scale).result() == 10
    for counter in (count, count_globally):
        assert [lane.submit(counter).result() for _ in range(5)] == [1] * 5
