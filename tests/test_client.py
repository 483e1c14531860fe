"""The client's surface: its names, options, listings and connections."""

import logging
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.harness import IS_LOCAL, ends, python, run


def test_the_public_names():
    assert [name for name in treadle.__all__ if getattr(treadle, name)] == [
        *("Batch", "ChanClosed", "Client", "Context", "ContextCancelled", "Current", "Deadlock"),
        *("Diagnosis", "Executor", "Files", "ItemError", "Job"),
        *("JobCancelled", "JobNotFound", "JobState", "JobStatus", "JobTimedOut", "LimitExceeded"),
        *("Profile", "RemoteError", "Results", "SerializationError", "Shared", "Span", "Stream"),
        *("StreamBroken", "Timeline", "TreadleError", "Unauthenticated", "Unavailable"),
        "WorkerCrashed",
        *("__version__", "connect", "csv", "current", "jsonl", "lines", "local", "parquet", "task"),
    ]


def test_importing_it_does_not_import_grpc():
    script = "import sys, treadle; treadle.Client, treadle.lines; print('grpc' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout == "False\n"


@pytest.mark.parametrize("address", ["unix:/nowhere/treadle.sock", "127.0.0.1:1"])
def test_no_daemon_at_the_address(address):
    with pytest.raises(treadle.Unavailable, match=f"no daemon answers at {re.escape(address)}"):
        treadle.connect(address, timeout=0.1)


def test_the_address_comes_from_the_environment(client, monkeypatch):
    with pytest.raises(treadle.TreadleError, match="TREADLE_ADDRESS"):
        treadle.connect()
    with pytest.raises(ValueError, match="neither unix:PATH nor HOST:PORT"):
        treadle.connect("/some/path")
    monkeypatch.setenv("TREADLE_ADDRESS", client.address)
    with treadle.connect() as other:
        assert other.submit(abs, -1).result() == 1


def test_a_request_id_names_one_job(client, queue):
    once = client.options(request_id=queue)
    large = list(range(100_000))
    assert once.map(abs, large) == once.map(abs, large)
    with pytest.raises(treadle.TreadleError, match="already used for a different job"):
        once.map(abs, [1])
    assert once.submit_many(abs, [1, 2]) == once.submit_many(abs, [1, 2])


def test_listing_filters_and_pages(client, queue):
    many = client.options(queue=queue).submit_many(abs, range(1200))
    failed = client.options(queue=queue, name="' OR 1 --").submit(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        failed.result()
    assert client.jobs(queue=queue) == [failed, *reversed(many)]
    assert client.jobs(queue=queue, state="failed") == client.jobs(name="' OR 1 --") == [failed]
    assert failed.status().error == "ZeroDivisionError: division by zero"


def test_an_unknown_id(client):
    real = client.submit(abs, 1).id
    for wrong in (
        "nonsense",
        "",
        f"{int(real[:8], 16) ^ 1:08x}{real[8:]}",
        "0" * 8 + "-" + "9" * 19,
    ):
        with pytest.raises(treadle.JobNotFound):
            client.job(wrong)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": float("nan")},
        {"item_timeout": "1"},
        {"retries": -1},
        {"priority": 2**40},
        {"on_error": "ignore"},
        {"retry_on": "ValueError"},
        {"meta": {1, 2}},
        {"queue": ""},
    ],
)
def test_a_bad_option_is_named(client, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        client.options(**options)


def test_an_unknown_option_is_named(client):
    with pytest.raises(TypeError, match="unknown option 'retrys'"):
        client.options(retrys=1)


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(16) as pool:
        values = pool.map(lambda i: client.submit(abs, -i).result(), range(400))
    assert list(values) == list(range(400))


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


def test_after_a_fork_the_child_is_told_and_the_parent_works():
    script = """
import os, sys, treadle, warnings
warnings.simplefilter("ignore")
with treadle.local(1) as client:
    client.submit(abs, 1).result()
    if (child := os.fork()) == 0:
        for attempt in (lambda: client.submit(abs, 2), lambda: treadle.connect(client.address)):
            try:
                print(attempt().submit(abs, -2).result())
            except treadle.TreadleError as error:
                print("fork" in str(error))
        sys.exit()
    print(os.waitpid(child, 0)[1], client.submit(abs, -3).result())
"""
    assert run(sys.executable, "-uc", script).stdout == f"True\n{2 if IS_LOCAL else True}\n0 3\n"
