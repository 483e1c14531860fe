"""`treadle.Executor` and the joblib backend do what a pool does, in ordinary scripts."""

import sys

import pytest

from tests.harness import run, write_files


@pytest.fixture
def program(folder):
    def program(source, python=sys.executable, **files):
        write_files(
            folder, {f"{name}.py": text for name, text in {"main": source, **files}.items()}
        )
        done = run(python, "main.py", "argument", cwd=folder)
        assert done.returncode == 0, done.stderr
        return done

    return program


def test_tasks_have_the_callers_python_and_its_modules_where_they_are(program, folder, each_python):
    (folder / "data.txt").write_text("beside")
    helper = """
        import pathlib, sqlite3, sys
        DATABASE = sqlite3.connect(":memory:")
        def look(n):
            (found,) = DATABASE.execute("select ?", [n]).fetchone()
            return found, pathlib.Path(__file__).with_name("data.txt").read_text(), sys.argv[1]
    """
    source = """
        import sys, treadle, helper
        with treadle.Executor(2) as pool:
            assert pool.submit(eval, "__import__('sys').executable").result() == sys.executable
            print(*pool.map(helper.look, range(2)))
    """
    expected = "(0, 'beside', 'argument') (1, 'beside', 'argument')\n"
    assert program(source, each_python, helper=helper).stdout == expected


def test_a_guarded_script_is_imported_and_what_it_changes_later_is_seen_too(program, each_python):
    source = """
        import dataclasses, functools, os, random, threading, treadle, helper
        helper.SCALE = 3
        LOCK, PID = threading.Lock(), os.getpid()
        LIMIT = PREPARED = None
        SETTINGS = {"offset": 0}

        @dataclasses.dataclass
        class Point:
            x: int
            def shifted(self):
                return Point(self.x + SETTINGS["offset"])

        @functools.cache
        def limit():
            return LIMIT

        def task(point):
            with LOCK:
                return point.shifted(), helper.SCALE, limit(), late, PID == os.getpid(), PREPARED

        def prepare():
            global PREPARED
            PREPARED = "prepared"

        def configure():
            global LIMIT
            LIMIT = 9
            SETTINGS["offset"] = 10

        if __name__ == "__main__":
            configure()
            late = "first"
            with treadle.Executor(2, initializer=prepare) as pool:
                seen = pool.submit(task, Point(1)).result()
                print(seen == (Point(11), 3, 9, late, True, "prepared"))
                late = "second"
                print(*pool.submit(lambda: (task(Point(1))[3], PREPARED)).result())
    """
    assert program(source, each_python, helper="SCALE = 1").stdout == "True\nsecond prepared\n"


def test_a_script_that_makes_a_pool_outside_its_guard_is_never_run_again(program):
    source = """
        import treadle
        print("once", flush=True)
        def run():
            with treadle.Executor(1) as pool:
                print(pool.submit(lambda: 1).result(), flush=True)
        run()
        if __name__ == "__main__":
            run()
    """
    assert program(source).stdout == "once\n1\n1\n"


def test_workers_exit_as_programs_do_and_write_to_the_callers_streams(program, folder, each_python):
    source = """
        import atexit, subprocess, sys, treadle
        def start():
            global log
            log = open("log", "a")
            atexit.register(log.close)
        def talk():
            print("out")
            print("error", file=sys.stderr)
            subprocess.run("echo child; echo failure >&2", shell=True)
        with treadle.Executor(2, initializer=start) as pool:
            list(pool.map(lambda n: log.write(f"{n}\\n"), range(100)))
            pool.submit(talk).result()
        print(len(open("log").readlines()))
    """
    done = program(source, each_python)
    assert (done.stdout, done.stderr) == ("out\nchild\n100\n", "error\nfailure\n")


def test_managers_work_values_are_freed_and_a_closed_pool_says_so(program):
    source = """
        import multiprocessing, time, weakref, treadle
        class Value: ...
        if __name__ == "__main__":
            with multiprocessing.Manager() as manager, treadle.Executor(2) as pool:
                queue = manager.Queue()
                pool.submit(lambda it: it.put("sent"), queue).result()
                print(queue.get())
                for size in (1, 2):
                    values = pool.map(lambda _: Value(), range(4), chunksize=size)
                    given = [weakref.ref(next(values)) for _ in range(4)]
                    # The thread that has delivered one may hold it for a moment longer.
                    deadline = time.monotonic() + 20
                    while any(it() for it in given) and time.monotonic() < deadline:
                        time.sleep(0.01)
                    print([it() for it in given])
            try:
                pool.submit(int)
            except RuntimeError as error:
                print(error)
    """
    assert program(source).stdout.splitlines() == [
        "sent",
        *["[None, None, None, None]"] * 2,
        "cannot schedule new futures after shutdown",
    ]


def test_a_reloaded_module_reaches_the_tasks(program):
    source = """
        import importlib, pathlib, treadle, helper
        with treadle.Executor(1) as pool:
            print(pool.submit(helper.value).result())
            pathlib.Path("helper.py").write_text("def value(): return 200")
            print(pool.submit(importlib.reload(helper).value).result())
    """
    assert program(source, helper="def value(): return 1").stdout == "1\n200\n"


@pytest.mark.parametrize("width", [4, 100_000])
def test_joblibs_tasks_write_to_a_mapped_file(program, width):
    source = f"""
        import joblib, numpy as np, pandas as pd, treadle.joblib
        table = np.memmap("table", "f8", "w+", shape=(6, {width}))
        def fill(row, n):
            row[::2] = pd.Series([n]).sum()
            table[n, 1] = -n
        with joblib.parallel_config(backend="treadle"):
            joblib.Parallel(2)(joblib.delayed(fill)(table[n], n) for n in range(6))
        print(table[:, :4].tolist() == [[n, -n, n, 0] for n in range(6)])
    """
    assert program(source).stdout == "True\n"
