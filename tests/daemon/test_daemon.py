"""Starting and stopping treadled, and its data folder."""

import os
import shutil
import signal
import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from tests.harness import BUILD, ends, refusal, run


def contents(folder):
    """But for SQLite's shared-memory index, which holds nothing of its own."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".db-shm")
    return {path: path.read_bytes() for path in files}


def test_a_second_daemon_is_refused_and_the_first_carries_on(start, folder):
    daemon = start()
    assert "another treadled is using it" in refusal(f"--data-dir={daemon.folder}")
    thief = refusal(f"--data-dir={folder}/other", f"--listen={daemon.address}")
    assert "another process is listening" in thief
    with daemon.connect() as client:
        assert client.submit(abs, -1).result() == 1


def test_the_folder_and_socket_are_private(start):
    daemon = start()
    for path in (daemon.folder, *daemon.folder.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_by_default_there_is_a_worker_for_each_usable_core(start):
    cpu = min(os.sched_getaffinity(0))
    with start(env={"TREADLE_WORKERS": ""}, prefix=["taskset", "-c", str(cpu)]).connect() as client:
        assert client.workers == 1


def test_the_gil_can_be_turned_on(start):
    with start("--gil=on").connect() as client:
        assert client.map(lambda _: sys._is_gil_enabled(), range(50)).result() == [True] * 50


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--workers=0", "--workers"),
        ("--gil=maybe", "--gil"),
        ("--memory-limit=lots", "--memory-limit"),
        ("--listen=nonsense", "neither unix:PATH nor HOST:PORT"),
        ("--listen=unix:/" + "x" * 200, "longer than 107 bytes"),
        ("--listen=unix:/nowhere/at/all", "cannot listen on unix:/nowhere/at/all"),
        ("--wrokers=2", "--wrokers"),
    ],
)
def test_a_bad_flag_is_named(folder, flag, complaint):
    assert complaint in refusal(f"--data-dir={folder}", flag)


def test_a_bad_variable_is_named(folder):
    environment = {**os.environ, "TREADLE_DATA_DIR": str(folder), "TREADLE_WORKERS": "many"}
    assert "TREADLE_WORKERS" in refusal(env=environment)


@pytest.mark.parametrize(
    ("flags", "host"),
    [
        (["--embedded"], "treadle-engine"),
        pytest.param([], "python3.14t", marks=pytest.mark.unsanitized),
    ],
)
def test_a_missing_engine_is_named(folder, flags, host):
    shutil.copy(BUILD / "bin" / "treadled", folder)
    done = run(folder / "treadled", f"--data-dir={folder}/data", *flags)
    assert done.returncode == 1
    assert host in done.stderr.splitlines()[-1]


def test_the_daemon_links_no_python_and_the_engine_no_grpc():
    (module,) = (BUILD / "lib" / "treadle").glob("_treadle_engine*.so")
    assert "libpython" not in run("ldd", BUILD / "bin" / "treadled").stdout
    libraries = run("ldd", module).stdout
    assert "libprotobuf" in libraries
    assert "libpython" not in libraries
    assert "libgrpc" not in libraries


def test_sigterm_lets_running_jobs_finish_and_keeps_the_rest(start, gate):
    daemon = start("--workers=1", "--drain-grace=600")
    with daemon.connect() as client:
        running, queued = client.submit(gate.door.wait), client.submit(abs, -2)
        visitor = gate.next()
        daemon.process.terminate()
        daemon.await_log("stopping")
        # The recall is on its way before the answer to any later request.
        client.submit(abs, 0)
        visitor.release()
        assert daemon.wait() == 0
        assert ends(visitor.pid, within=0)
        assert not (daemon.folder / "treadle.sock").exists()
        daemon.start()
        assert (running.result(), queued.result()) == (None, 2)
        assert running.status().attempts == queued.status().attempts == 1


def test_a_second_signal_cuts_the_drain_short(start, gate):
    daemon = start("--drain-grace=600")
    with daemon.connect() as client:
        job = client.submit(gate.door.wait)
        gate.next()
        daemon.process.terminate()
        daemon.await_log("stopping")
        assert daemon.stop(signal.SIGINT) == 0
        daemon.start()
        gate.next().release()
        assert job.result() is None


def make_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def overwrite_the_middle(path):
    data = path.read_bytes()
    path.write_bytes(data[:8192] + b"\x55" * (len(data) - 8192))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (make_newer, "format version 99"),
        (overwrite_the_middle, "treadle.db is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "treadle.db is damaged"),
        (lambda path: path.write_bytes(b"not a database" * 100), "treadle.db is damaged"),
        (lambda path: path.write_bytes(b""), "treadle.db is damaged"),
        (os.unlink, "no treadle.db"),
    ],
)
def test_a_damaged_or_newer_store_is_refused_untouched(start, damage, complaint):
    daemon = start()
    with daemon.connect() as client:
        client.submit(len, os.urandom(100_000)).result()
    daemon.stop()
    damage(daemon.folder / "treadle.db")
    before = contents(daemon.folder)
    message = refusal(f"--data-dir={daemon.folder}")
    assert complaint in message
    assert str(daemon.folder) in message
    assert contents(daemon.folder) == before


def test_a_newer_format_that_is_still_in_the_log_is_refused_untouched(start):
    daemon = start()
    daemon.stop()
    script = "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1])\n"
    script += "db.execute('PRAGMA user_version = 99'); os._exit(0)"
    run(sys.executable, "-c", script, daemon.folder / "treadle.db", check=True)
    before = contents(daemon.folder)
    assert "format version 99" in refusal(f"--data-dir={daemon.folder}")
    assert contents(daemon.folder) == before
