"""The client's native extension, which a process initializes only once."""

import subprocess
import sys

from tests.harness import PATIENCE

_SCRIPT = """
import contextlib, importlib.util, threading, treadle
from concurrent.futures import ThreadPoolExecutor
from treadle._backends import extension

create, meeting = importlib.util.module_from_spec, threading.Barrier(2, timeout=0.5)

def create_and_meet(spec):
    module = create(spec)
    with contextlib.suppress(threading.BrokenBarrierError):
        meeting.wait()
    return module

with treadle.local(1) as client, ThreadPoolExecutor(2) as pool:
    importlib.util.module_from_spec = create_and_meet
    for native in pool.map(extension.find, [client._server] * 2):
        print(type(native.PairLoader()).__name__)
"""


def test_two_threads_may_be_the_first_to_need_it():
    output = subprocess.check_output([sys.executable, "-c", _SCRIPT], text=True, timeout=PATIENCE)
    assert output.split() == ["PairLoader"] * 2
