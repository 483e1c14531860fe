"""Jobs in the processes of an ordinary Python get what jobs in the engine get."""

import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from pathlib import Path

import pytest

import treadle
from tests.harness import ROOT, ends, older_python, run, spin, write_files

OLD = older_python("3.10")
FLAG = f"--runtime=old={OLD}"


@pytest.fixture(scope="module")
def engine():
    with treadle.local(workers=2, runtime={"old": OLD, "same": sys.executable}) as client:
        yield client


@pytest.fixture
def old(engine):
    return engine.options(runtime="old")


def test_calls_and_maps_run_in_warm_single_threaded_processes(old, engine, gate):
    def look(door):
        door.wait()
        return sys.version_info[:2], threading.active_count(), os.getpid()

    def both():
        jobs = [old.submit(look, gate.door) for _ in range(2)]
        for visitor in [gate.next() for _ in jobs]:
            visitor.release()
        return {job.result() for job in jobs}

    first = both()
    assert [each[:2] for each in first] == [((3, 10), 1)] * 2
    assert both() == first
    assert old.map(lambda x: x * x, range(3000)).result() == [x * x for x in range(3000)]
    assert old.map(lambda _: treadle.current().index, list("abc")).result() == [0, 1, 2]
    assert engine.options(runtime="same").submit(lambda: sys._is_gil_enabled()).result()


@pytest.mark.parametrize(
    ("client_python", "runtime"), [(sys.executable, "old"), (OLD, "same")], ids=["down", "up"]
)
def test_every_shape_of_code_goes_and_comes_back(engine, client_python, runtime):
    done = run(client_python, ROOT / "tests/scripts/code_shapes.py", engine.address, runtime)
    assert done.stdout == "all shapes agree 7\n", done.stderr


def test_items_and_values_may_need_packages_that_the_engine_lacks(engine, script, folder):
    write_files(
        folder,
        {
            "loud.py": "import rich.text\ndef shout(it): return rich.text.Text(str(it).upper())",
            "lines.txt": "c\nd\n",
        },
    )
    source = """
        import loud, rich.text
        old = client.options(runtime="old")
        print(*old.map(loud.shout, [rich.text.Text("a"), "b"]).result())
        print(*old.map(loud.shout, treadle.lines("lines.txt")).result())
    """
    assert script(source, address=engine.address) == "A B\nC D\n"


def test_errors_come_with_their_item_and_traceback_and_follow_the_options(old):
    def flaky(x):
        if x == 1 and treadle.current().attempt == 1:
            raise KeyError(x)
        return 10 // (x - 2)

    job = old.options(on_error="skip", retries=1, retry_on=KeyError).map(flaky, range(4))
    assert job.result() == [-5, -10, 10]
    (error,) = job.errors()
    assert (error.index, error.item, type(error.exception)) == (2, 2, ZeroDivisionError)
    assert error.exception.__notes__ == ["while processing item 2: 2"]
    assert error.exception.__traceback__.tb_frame.f_code.co_name == "flaky"

    with pytest.raises(treadle.RemoteError, match="SystemExit"):
        old.submit(sys.exit, 3).result()
    with pytest.raises(treadle.SerializationError, match="cannot pickle the result"):
        old.submit(lambda: threading.Lock()).result()
    with pytest.raises(ModuleNotFoundError, match=f"{OLD} -m pip install"):
        old.submit(__import__, "no_such_package").result()


def test_a_function_that_cannot_load_fails_the_map_rather_than_each_item(old):
    class Unloadable:
        def __call__(self, item): ...
        def __reduce__(self):
            return int, ("x",)

    with pytest.raises(treadle.SerializationError, match="cannot load the function"):
        old.options(on_error="skip").map(Unloadable(), range(3)).result()


def test_a_crash_costs_only_its_item(old, gate):
    neighbour = old.submit(gate.door.wait)
    visitor = gate.next()
    job = old.options(on_error="return").map(lambda x: os.abort() if x == 1 else x, range(3))
    first, crash, last = job.result()
    assert (first, type(crash), last) == (0, treadle.WorkerCrashed, 2)
    assert "was ended by SIGABRT (item 1)" in str(crash)
    assert "in <lambda>" in str(crash)
    assert [error.item for error in job.errors()] == [1]
    visitor.release()
    assert (neighbour.result(), neighbour.status().attempts) == (None, 1)

    job = old.options(retries=1).submit(os._exit, 4)
    with pytest.raises(treadle.WorkerCrashed, match="exited with status 4"):
        job.result()
    assert job.status().attempts == 2


def test_a_kill_from_outside_is_not_the_jobs_fault(old, gate):
    job = old.submit(gate.door.wait)
    os.kill(gate.next().pid, signal.SIGKILL)
    gate.next().release()
    assert job.result() is None


@pytest.mark.parametrize(
    "stuck",
    [
        spin,
        lambda: time.sleep(3600),
        lambda: sum(range(10**12)),
        lambda: subprocess.run(["sleep", "3600"]),
    ],
    ids=["spin", "sleep", "inside C", "subprocess"],
)
def test_cancellation_ends_the_process_and_spares_its_neighbour(old, gate, stuck):
    neighbour = old.submit(gate.door.wait)
    waiting = gate.next()
    job = old.submit(lambda door: door.ring() or stuck(), gate.door)
    pid = gate.next().pid
    assert job.cancel()
    assert ends(pid)
    assert old.submit(abs, -1).result() == 1
    waiting.release()
    assert (neighbour.result(), neighbour.status().attempts) == (None, 1)


def test_the_context_and_finally_blocks_work(old, gate):
    def watchful(door):
        try:
            door.ring()
            print("done:", treadle.current().context.wait())
            spin()
        finally:
            print("cleaned up")

    job = old.submit(watchful, gate.door)
    gate.next()
    job.cancel()
    assert job.logs().endswith("cleaned up\n")


def test_timeouts(old):
    with pytest.raises(treadle.JobTimedOut):
        old.options(timeout=0.2).submit(spin).result()
    job = old.options(item_timeout=0.5, on_error="skip").map(
        lambda x: spin() if x == "b" else x, list("abc")
    )
    assert job.result() == ["a", "c"]
    assert [(error.item, type(error.exception)) for error in job.errors()] == [
        ("b", treadle.JobTimedOut)
    ]


def test_each_log_holds_only_its_own_text(old):
    jobs = old.submit_many(
        lambda tag: [print(tag, file=out) for out in (sys.stdout, sys.stderr)], list("abcd")
    )
    for job, tag in zip(jobs, "abcd", strict=True):
        job.result()
        assert job.logs() == f"{tag}\n{tag}\n"


def test_the_timeline_measures_the_process(old):
    def work():
        until = time.process_time() + 0.3
        while time.process_time() < until:
            sum(range(1000))
        time.sleep(0.3)

    job = old.submit(work)
    job.result()
    profile = job.profile()
    assert 0.28 < profile.cpu_seconds < 0.6
    assert min(profile.by_state["running"], profile.by_state["io_wait"]) > 0.25


def test_runtimes_share_the_budget(old, engine, gate):
    held = [client.submit(gate.door.wait) for client in (old, engine)]
    visitors = [gate.next() for _ in held]
    waiting = engine.options(runtime="same").submit(abs, -1)
    with pytest.raises(TimeoutError):
        waiting.result(timeout=0.5)
    for visitor in visitors:
        visitor.release()
    assert waiting.result() == 1


def test_a_map_resumes_after_a_kill_and_no_process_outlives_the_daemon(start, gate):
    def item(x, door=gate.door):
        if x == 5 and treadle.current().attempt == 1:
            door.wait()
        return treadle.current().attempt

    daemon = start(FLAG, "--workers=1")
    with daemon.connect() as client:
        job = client.options(runtime="old").map(item, range(8))
        pid = gate.next().pid
        assert next(iter(job)) == 1
        daemon.kill()
        assert ends(pid)
        daemon.start()
        attempts = job.result()
        assert (attempts[0], attempts[5:]) == (1, [2, 2, 2])


def test_a_job_whose_runtime_is_gone_says_so_and_can_be_retried(start):
    daemon = start(FLAG)
    with daemon.connect() as client:
        client.pause()
        job = client.options(runtime="old").submit(abs, -1)
        daemon.stop()
        daemon.command.remove(FLAG)
        daemon.start()
        client.resume()
        with pytest.raises(treadle.TreadleError, match="no longer has the runtime 'old'"):
            job.result()
        daemon.stop()
        daemon.command.append(FLAG)
        daemon.start()
        assert job.retry().result() == 1


def test_the_memory_limit_counts_the_processes(start):
    def hog():
        kept = b"x" * (400 << 20)
        time.sleep(3600)
        return kept

    with start(FLAG, "--memory-limit=256M").connect() as client:
        job = client.options(runtime="old").submit(hog)
        with pytest.raises(treadle.WorkerCrashed, match="memory limit"):
            job.result()


def test_an_unknown_runtime_is_refused(engine):
    with pytest.raises(treadle.TreadleError, match="no runtime 'olde'; it has old, same"):
        engine.options(runtime="olde").submit(int)


def test_a_binary_that_a_runtime_needs_stays_out_of_the_engines_bundle(engine, script, folder):
    ending = sysconfig.get_config_var("EXT_SUFFIX")
    files = {"pure.py": "def f(): return 1", "native/__init__.py": "def f(): return 2"}
    write_files(folder, {**files, f"native/fast{ending}": Path(sys.executable).read_bytes()[:64]})
    source = """
        import native, pure
        print(client.options(runtime="same").submit(native.f).result())
        print(client.submit(pure.f).result())
    """
    assert script(source, address=engine.address) == "2\n1\n"


def test_a_job_that_succeeds_may_leave_a_helper_running(old):
    pid = old.submit(lambda: subprocess.Popen(["sleep", "600"]).pid).result()
    assert not ends(pid, within=0.2)
    os.kill(pid, signal.SIGKILL)
