"""Modules that a job makes and imports, and ways to wait until the engine has shared them."""

import importlib
import sys
import textwrap
import threading
import time
import uuid
from pathlib import Path

from tests.harness import PATIENCE


class Modules:
    """Lets a job import modules of its own making."""

    def __init__(self, folder):
        self.folder = str(folder)

    def load(self, source):
        name = f"made_{uuid.uuid4().hex}"
        Path(self.folder, f"{name}.py").write_text(textwrap.dedent(source))
        if self.folder not in sys.path:
            sys.path.append(self.folder)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    def shared(self, source):
        module = self.load(source)
        self.settle()
        return module

    def settle(self):
        """Waits for two later modules in turn, so that the engine is done with all earlier ones."""
        for _ in range(2):
            await_immortal(self.load("MARK = float('0.5')").MARK)


def await_immortal(*objects):
    """Nothing announces it."""
    deadline = time.monotonic() + PATIENCE
    while mortal := [each for each in objects if not sys._is_immortal(each)]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"still mortal: {mortal}")
        time.sleep(0.005)


def on_two_threads(function):
    """What it returns on each of two threads that are alive at once."""
    results, both = [], threading.Barrier(2, timeout=PATIENCE)

    def run():
        both.wait()
        results.append(function())
        both.wait()

    threads = [threading.Thread(target=run) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results
