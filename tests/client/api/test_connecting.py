"""Finding a daemon, and sharing the connection among threads and processes."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.harness import IS_LOCAL, run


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


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(16) as pool:
        values = pool.map(lambda i: client.submit(abs, -i).result(), range(400))
    assert list(values) == list(range(400))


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
