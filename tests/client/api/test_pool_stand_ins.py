"""`treadle.Executor` and the joblib backend do what a pool does, in ordinary scripts."""

import signal
import subprocess
import sys

import cloudpickle
import pytest

from tests.harness import PATIENCE, run, write_files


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


def test_a_global_that_the_program_has_not_changed_is_each_processs_own(program):
    source = """
        import os, treadle
        MISSING = object()
        OPTIONS, state, CACHE = {"limit": MISSING}, {"pid": os.getpid()}, {}
        def override(**values):
            OPTIONS.update(values)
        def shadow(state):
            state["pid"] = 0
        def prepare():
            CACHE["rate"] = 7
        def cached(n):
            return CACHE.setdefault(n, n * CACHE.get("rate", 1))
        def look():
            return OPTIONS["limit"] is MISSING, state["pid"] == os.getpid(), OPTIONS.get("added")
        if __name__ == "__main__":
            shadow({})
            with treadle.Executor(1, initializer=prepare) as pool:
                print(*pool.submit(look).result())
                print(pool.submit(cached, 10).result(), cached(1), pool.submit(cached, 20).result())
                globals()["override"](added=1)
                print(pool.submit(look).result()[2])
    """
    assert program(source).stdout == "True True None\n70 1 140\n1\n"


def test_what_a_function_under_way_has_changed_is_seen(program):
    source = """
        import treadle
        RATE = 1
        def main(_):
            global RATE
            RATE = 2
            with treadle.Executor(1) as pool:
                print(pool.submit(lambda: RATE).result())
        if __name__ == "__main__":
            list(map(main, [0]))
    """
    assert program(source).stdout == "2\n"


def test_a_worker_knows_its_parent_and_the_daemon_stays_out_of_the_programs_log(program):
    source = """
        import logging, multiprocessing as mp, os, treadle
        def look():
            parent = mp.parent_process()
            return mp.current_process().name[:12], parent.pid, parent.is_alive()
        if __name__ == "__main__":
            logging.basicConfig(level=logging.INFO)
            with treadle.Executor(1) as pool:
                print(pool.submit(look).result() == ("SpawnProcess", os.getpid(), True))
    """
    done = program(source)
    assert (done.stdout, done.stderr) == ("True\n", "")


@pytest.mark.parametrize(
    "waiting", ["with pool: task.result()", "with pool: pass", "task.result()"]
)
def test_ctrl_c_stops_the_running_tasks(folder, gate, waiting):
    (folder / "door").write_bytes(cloudpickle.dumps(gate.door))
    source = f"""if True:
        import pickle, treadle
        pool = treadle.Executor(1)
        task = pool.submit(pickle.load(open("door", "rb")).wait)
        {waiting}
    """
    with subprocess.Popen([sys.executable, "-c", source], cwd=folder) as program:
        try:
            gate.next()
            program.send_signal(signal.SIGINT)
            assert program.wait(PATIENCE) == -signal.SIGINT
        finally:
            program.kill()


def test_joblibs_workers_do_not_all_start_from_the_scripts_seed(program):
    source = """
        import joblib, random, numpy as np, treadle.joblib
        random.seed(0), np.random.seed(0)
        def draw():
            return random.random(), np.random.random()
        if __name__ == "__main__":
            with joblib.parallel_config(backend="treadle"):
                drawn = joblib.Parallel(2)(joblib.delayed(draw)() for _ in range(4))
            print(set(draw()).isdisjoint(number for pair in drawn for number in pair))
    """
    assert program(source).stdout == "True\n"


def test_joblib_keeps_the_callers_python_although_the_threads_have_the_package_too(program):
    source = """
        import sys, joblib, numpy as np, treadle.joblib
        def look():
            return sys.executable, np.__file__
        with joblib.parallel_config(backend="treadle"):
            print(joblib.Parallel(2)(joblib.delayed(look)() for _ in range(2)) == [look()] * 2)
    """
    assert program(source).stdout == "True\n"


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
