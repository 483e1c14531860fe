"""Many jobs in one interpreter, as if each had its own."""

import gc
import importlib
import logging
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.harness import BUILD, PATIENCE, ends


def test_each_log_holds_only_its_own_jobs_text(client, gate):
    door = gate.door

    def chatter(tag):
        door.wait()
        for i in range(300):
            print(tag, i)
        print(tag, file=sys.stderr)
        sys.stdout.buffer.write(f"{tag}\n".encode())
        logging.getLogger("library").warning(tag)
        thread = threading.Thread(target=print, args=(tag,), kwargs={"end": ""})
        thread.start()
        thread.join()

    jobs = {tag: client.submit(chatter, tag) for tag in ("é", "b")}
    for visitor in [gate.next(), gate.next()]:
        visitor.release()
    for tag, job in jobs.items():
        job.result()
        assert job.logs() == "".join(f"{tag} {i}\n" for i in range(300)) + f"{tag}\n" * 3 + tag


def test_a_flood_keeps_its_last_megabyte(client):
    job = client.submit(lambda: [print(i, "x" * 1000) for i in range(20_000)] and None)
    job.result()
    log = job.logs()
    assert 1 << 20 <= len(log) <= 1.1 * (1 << 20)
    assert log.splitlines()[0].endswith("bytes dropped]")
    assert log.splitlines()[-1].startswith("19999 ")


def test_native_writes_reach_the_daemons_log_as_text(start):
    daemon = start()
    with daemon.connect() as client:
        for descriptor in (1, 2):
            client.submit(os.write, descriptor, b"native \x1b[2J\n")
            assert daemon.await_log("native").endswith("wrote: native \\x1b[2J\n")


def test_a_long_call_into_c_does_not_hold_up_the_loading_of_other_jobs(start, gate):
    door = gate.door
    with start().connect() as client:
        client.submit(lambda: (gc.disable(), door.ring(), sum(range(10**15))))
        gate.next()
        for _ in range(20):
            assert client.submit(lambda a=1, *, b=2: a + b).result(timeout=30) == 3


def test_no_job_leaves_another_in_a_folder_that_is_gone(client, folder):
    def wander(path):
        os.chdir(path)
        os.rmdir(path)

    home = client.submit(os.getcwd).result()
    (folder / "doomed").mkdir()
    with pytest.raises(treadle.TreadleError, match="isolated=True"):
        client.submit(wander, folder / "doomed").result()
    client.options(isolated=True).submit(wander, folder / "doomed").result()
    assert client.submit(os.path.abspath, "x").result() == os.path.join(home, "x")


@pytest.mark.unsanitized
@pytest.mark.parametrize("method", ["forkserver", "spawn", "fork"])
def test_a_job_can_use_its_own_process_pool(start, method):
    def square(x):
        return x * x

    def pooled():
        with multiprocessing.get_context(method).Pool(2) as pool:
            return pool.map(square, range(20)), pool.apply(os.readlink, ["/proc/self/exe"])

    daemon = start()
    with daemon.connect() as client:
        for _ in range(2):
            squares, program = client.submit(pooled).result()
            assert squares == [x * x for x in range(20)]
            assert method == "fork" or "python" in os.path.basename(program)
    assert len(daemon.engines()) <= 2  # With the spare.


def test_a_child_that_returns_from_the_job_does_no_harm(client):
    def fork():
        child = os.fork()
        return "child" if child == 0 else os.waitpid(child, 0)[1]

    assert client.submit(fork).result() == 0


def test_an_extension_that_needs_the_gil_is_named_and_its_engine_replaced(start):
    def import_it():
        __import__("needs_gil")
        return os.getpid(), sys._is_gil_enabled()

    with start(env={"PYTHONPATH": str(BUILD / "tests")}).connect() as client:
        with pytest.warns(RuntimeWarning, match="'needs_gil'"):
            engine, enabled = client.submit(import_it).result()
        assert enabled
        assert client.submit(lambda: sys._is_gil_enabled()).result() is False
        assert ends(engine)


def test_an_extension_that_is_only_loading_is_not_taken_for_one_that_needs_the_gil(start):
    def keep_loading():
        while not treadle.current().context.done():
            sys.modules.pop("_csv", None)
            __import__("_csv")

    with start().connect() as client:
        loading = client.submit(keep_loading)
        jobs = client.submit_many(abs, range(1000))
        assert [job.result() for job in jobs] == list(range(1000))
        assert not [status.warning for status in client.statuses() if status.warning]
        assert loading.cancel()


@pytest.mark.parametrize(
    ("setting", "pooled"), [({}, False), ({"OPENBLAS_NUM_THREADS": "2"}, True)]
)
def test_blas_has_one_thread_unless_told_otherwise(start, monkeypatch, setting, pooled):
    def threads_started():
        before = len(os.listdir("/proc/self/task"))
        import numpy as np

        np.ones((500, 500)) @ np.ones((500, 500))
        return len(os.listdir("/proc/self/task")) - before

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with start(env=setting).connect() as client:
        expected = pooled and len(os.sched_getaffinity(0)) > 1
        assert bool(client.submit(threads_started).result()) is expected


def test_workers_do_not_count_references_to_a_table_unless_its_module_replaces_it(script, folder):
    (folder / "lookup.py").write_text(
        "import sys, time\n"
        "ASSIGNED, NAMED = {'a'}, {'b'}\n"
        "def reset():\n"
        "    global ASSIGNED\n"
        "    ASSIGNED = None\n"
        "def counts(_):\n"
        f"    deadline = time.monotonic() + {PATIENCE / 2}\n"
        "    while sys.getrefcount(NAMED) < 2**40 and time.monotonic() < deadline:\n"
        "        time.sleep(0.005)\n"
        "    return [sys.getrefcount(it) > 2**40 for it in (NAMED, ASSIGNED)]\n"
    )
    printed = script("\nimport lookup\nprint(client.map(lookup.counts, [0]).result())")
    assert printed == "[[True, False]]\n"


def test_workers_import_a_package_and_its_module_at_once(start, folder):
    for number in range(100):
        (package := folder / f"package{number}").mkdir()
        (package / "__init__.py").write_text("from .part import VALUE\n")
        (package / "part.py").write_text(f"VALUE = {number}\n")

    def race():
        sys.path.append(str(folder))
        together = threading.Barrier(2, timeout=PATIENCE)

        def load(suffix):
            for number in range(100):
                together.wait()
                try:
                    yield importlib.import_module(f"package{number}{suffix}").VALUE
                except RuntimeError as error:
                    yield repr(error)

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda suffix: list(load(suffix)), ["", ".part"]))

    with start().connect() as client:
        assert client.submit(race).result() == [list(range(100))] * 2


def test_stopping_a_job_that_waits_for_an_import_holds_up_no_other(start, gate, folder):
    (folder / "held.py").write_text("import sys\nsys.door.wait()\n")

    def load(door):
        sys.door = door
        sys.path.append(str(folder))
        door.ring()
        return importlib.import_module("held").__name__

    with start("--workers=3", "--stop-grace=0.5").connect() as client:
        importer = client.submit(load, gate.door)
        gate.next()
        importing = gate.next()
        stopped = client.submit(load, gate.door)
        gate.next()
        bystander = client.submit(load, gate.door)
        gate.next()
        assert stopped.cancel()
        importing.release()
        assert importer.result(PATIENCE) == bystander.result(PATIENCE) == "held"
        assert bystander.status().attempts == 1
