"""The daemon that `treadle.local()` starts."""

import logging
import os
import sys
import threading

import pytest

import treadle
from tests.harness import PATIENCE, ends, python, run


def test_closing_ends_a_wait_and_the_private_daemon(gate):
    client = treadle.local(1)
    daemon = client.submit(os.getppid).result()
    job = client.submit(gate.door.wait)
    engine = gate.next().pid
    threading.Thread(target=client.close).start()
    with pytest.raises(treadle.TreadleError):
        job.result()
    assert ends(daemon)
    assert ends(engine)


def test_a_private_daemon_ends_with_its_killed_owner(folder):
    script = "import os, sys, treadle; print(treadle.local().submit(os.getppid).result()); input()"
    with python(script, stdin=-1, env={**os.environ, "TMPDIR": str(folder)}) as owner:
        daemon = int(owner.stdout.readline())
        owner.kill()
    assert ends(daemon)


def test_a_private_daemon_keeps_its_jobs_in_any_folder(folder, caplog):
    caplog.set_level(logging.INFO, "treadle.daemon")
    for data_dir in (folder / "é ?#%41", folder / ("long" * 40)):
        with treadle.local(1, data_dir) as client:
            job = client.submit(abs, -3)
            with pytest.raises(treadle.TreadleError, match="another treadled is using it"):
                treadle.local(1, data_dir)
        with treadle.local(1, data_dir) as client:
            assert client.job(job.id).result() == 3
    assert "1 workers" in caplog.text


def test_a_private_daemon_imports_the_callers_modules(folder):
    (folder / "helper.py").write_text("def double(x):\n    return 2 * x\n")
    (folder / "main.py").write_text(
        "import helper, treadle\nprint(treadle.local().submit(helper.double, 4).result())"
    )
    assert run(sys.executable, folder / "main.py").stdout == "8\n"


def test_a_private_daemons_warnings_are_logged_as_such(caplog):
    logged = threading.Event()
    caplog.handler.addFilter(lambda it: it.levelno == logging.WARNING and not logged.set())
    with treadle.local(1) as client:
        with pytest.raises(treadle.WorkerCrashed):
            client.submit(os._exit, 1).result()
        assert logged.wait(PATIENCE)
