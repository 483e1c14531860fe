"""Jobs run the code that the client has loaded, on its included files as they are."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
from tests.harness import PATIENCE, run, write_files

MODULE = """
    import functools
    FACTOR = 2
    CALLS = 0
    class Box:
        size = 3
        @staticmethod
        def label():
            return "a"
    @functools.cache
    def get(offset=4):
        global CALLS
        CALLS += 1
        return FACTOR + Box.size + offset + 5, Box.label()
"""
EDITS = [
    ("R = 2", "R = 7"),
    ("size = 3", "size = 7"),
    ("t=4", "t=7"),
    ("+ 5", "+ 7"),
    ('"a"', '"b"'),
]
EDIT = """
def edit(old, new, name="helper.py"):
    text = open(name).read()
    with open(name, "w") as file:
        file.write(text.replace(old, new))
"""


@pytest.mark.parametrize("imports", ["treadle, helper", "helper, treadle"])
def test_a_module_that_is_edited_after_its_import_runs_as_imported(
    client, folder, each_python, imports
):
    write_files(folder, {"helper.py": MODULE})
    source = f"""{EDIT}
import importlib, {imports}
edit("R = 2", "R = 30")
client = treadle.connect({client.address!r})
for _ in range(2):
    assert client.submit(helper.get).result() == helper.get()
    print(client.options(durable=False).submit(helper.get).result()[0])
    importlib.reload(helper)
"""
    done = run(each_python, "-c", source, cwd=folder)
    assert done.stdout == "14\n42\n", done.stderr


@pytest.mark.parametrize(
    ("flag", "change"),
    [("-B", each) for each in EDITS] + [("-s", ("import functools", "import functools, os"))],
)
def test_an_edit_before_treadle_is_imported_is_an_error_that_names_the_file(
    client, folder, monkeypatch, flag, change
):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    write_files(folder, {"helper.py": MODULE})
    source = f"""{EDIT}
import helper
edit(*{change!r})
import treadle
treadle.connect({client.address!r}).submit(helper.get)
"""
    done = run(sys.executable, flag, "-c", source, cwd=folder)
    assert f"cannot ship {folder}/helper.py: it has been edited" in done.stderr


def test_a_module_that_is_written_and_then_imported_before_treadle_is_no_error(
    client, folder, each_python
):
    write_files(folder, {"helper.py": MODULE})
    source = f"""{EDIT}
edit("R = 2", "R = 30")
import helper
helper.get()
import treadle
print(treadle.connect({client.address!r}).submit(helper.get).result())
"""
    done = run(each_python, "-c", source, cwd=folder)
    assert done.stdout == "(42, 'a')\n", done.stderr


@pytest.fixture(scope="module")
def address():
    with treadle.local(2, runtime={"plain": sys.executable}) as client:
        yield client.address


@pytest.fixture(params=["job", "map", "lane", "executor", "batches", "runtime"])
def call(request, address, folder, monkeypatch):
    """Runs a function with the folder `data` and the tables included."""
    write_files(folder, {"data/a.txt": "old", "tables/x/1.csv": ""})
    with contextlib.closing(sqlite3.connect(folder / "data/db.sqlite")) as database:
        database.execute("CREATE TABLE t (n)")
    monkeypatch.chdir(folder)
    way = request.param
    with treadle.connect(address, include=["data", "tables/**/*.csv"]) as client:
        options = {"lane": {"durable": False}, "runtime": {"runtime": "plain"}}
        view = client.options(retries=1) if way == "batches" else client
        if way == "map":
            yield lambda function: client.map(lambda _: function(), [0]).result(PATIENCE)[0]
        elif way in ("executor", "batches"):
            with view.executor() as pool:
                yield lambda function: pool.submit(function).result(PATIENCE)
        else:
            view = client.options(**options.get(way, {}))
            yield lambda function: view.submit(function).result(PATIENCE)


def look():
    return Path("data/a.txt").read_text(), sorted(
        name for _, _, names in os.walk(".") for name in names if name[0] != "."
    )


def test_included_files_are_as_they_are_at_each_submission(call, folder):
    assert call(look) == call(look) == look()
    for name, text in [("data/a.txt", "new"), ("data/b.txt", ""), ("tables/y/2.csv", "")]:
        write_files(folder, {name: text})
        assert call(look) == look()
    (folder / "data/b.txt").unlink()
    assert call(look) == look()


def query(statement):
    with contextlib.closing(sqlite3.connect("data/db.sqlite")) as database, database:
        return database.execute(statement).fetchall()


def test_a_write_to_the_included_files_is_an_error_and_is_undone(call):
    writes = {
        "data/db.sqlite": lambda: query("INSERT INTO t VALUES (1)"),
        "data/new.txt": lambda: Path("data/new.txt").write_text("lost"),
        "data/a.txt": lambda: Path("data/a.txt").write_text("new"),
        "out/deep/b": lambda: subprocess.call("mkdir -p out/deep; echo > out/deep/b", shell=True),
        "tables/x/1.csv": lambda: os.remove("tables/x/1.csv"),
    }
    for name, write in writes.items():
        with pytest.raises(treadle.TreadleError, match=f"has changed {name} among"):
            call(write)
        assert call(lambda: (look(), query("SELECT * FROM t"))) == (look(), [])


def test_a_job_that_fails_leaves_no_change_for_the_next(call):
    with pytest.raises(ZeroDivisionError):
        call(lambda: Path("data/a.txt").write_text("new") / 0)
    assert call(look) == look()


def test_a_write_beside_a_module_is_an_error_each_time(script, folder):
    module = """
        LOG = open(__file__ + ".log", "w")
        def note():
            print("lost", file=LOG, flush=True)
    """
    write_files(folder, {"noting.py": module})
    source = """
        import noting
        for _ in range(2):
            try:
                client.submit(noting.note).result()
            except treadle.TreadleError as error:
                print("has changed noting.py.log" in str(error))
    """
    assert script(source) == "True\nTrue\n"


SHAPES = {
    "shapes.py": "class Square:\n    def __init__(self, side): self.area = side * side",
    "report.py": "def area(it): return it.area",
}


def test_a_chained_job_has_the_modules_of_its_source(script, folder):
    write_files(folder, SHAPES)
    source = """
        import shapes
        squares = client.map(shapes.Square, [2, 3])
        same = client.map(lambda it: it, squares)
        print(client.map(lambda it: it.area, same).result(), squares.id)
    """
    shown, _, job_id = script(source).rpartition(" ")
    assert shown == "[4, 9]"
    (folder / "shapes.py").unlink()
    source = f"""
        import report
        squares = client.job({job_id.strip()!r})
        print(client.map(lambda it: it.area, squares).result())
        print(client.map(report.area, client.map(lambda it: it, squares)).result())
    """
    assert script(source) == "[4, 9]\n[4, 9]\n"


def test_a_nested_job_has_the_modules_of_its_parent(script, folder):
    write_files(folder, SHAPES)
    source = """
        def parent():
            import report, shapes
            inner = treadle.current().client
            return inner.map(report.area, inner.map(shapes.Square, [2, 3])).result()
        print(client.submit(parent).result(), client.options(durable=False).submit(parent).result())
    """
    assert script(source) == "[4, 9] [4, 9]\n"
