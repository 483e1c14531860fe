"""What a project's modules cost: on the first job, on later ones, and in a runtime."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import treadle

from .figures import Rows, compared
from .harness import WORKERS, Contender, race, timed

# Each round is a new process, as each run of a script is. Its imports are not timed.
_FIRST_JOB = """
import concurrent.futures.process, multiprocessing, sys, time, treadle, project

if __name__ == "__main__":
    client = treadle.connect(sys.argv[1]) if ":" in sys.argv[1] else None
    start = time.perf_counter()
    runner = client or concurrent.futures.ProcessPoolExecutor(
        2, multiprocessing.get_context(sys.argv[1] or None)
    )
    value = runner.submit(project.answer).result()
    print(time.perf_counter() - start, value)
"""


def _write_project(folder: Path, name: str, modules: int) -> None:
    (folder / name).mkdir()
    (folder / name / "__init__.py").write_text("from .part0 import answer\n")
    filler = "".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(100))
    for number in range(modules):
        (folder / name / f"part{number}.py").write_text(f"def answer():\n    return 42\n{filler}")


def new_bundle() -> Rows:
    with tempfile.TemporaryDirectory() as name, treadle.local(WORKERS) as client:
        folder, edits = Path(name), itertools.count()
        _write_project(folder, "project", 20)
        (folder / "main.py").write_text(_FIRST_JOB)

        def first_job(argument: str) -> Contender:
            def contender() -> tuple[float, str]:
                (folder / "project" / "edit.py").write_text(f"EDIT = {next(edits)}")
                command = [sys.executable, "main.py", argument]
                seconds, value = subprocess.check_output(command, cwd=folder, text=True).split()
                return float(seconds), value

            return contender

        ours, default, forked = race(
            "The first job of an edited project of 22 modules",
            {
                "Treadle, a new bundle": first_job(client.address),
                "ProcessPoolExecutor, start-up": first_job(""),
                "ProcessPoolExecutor, start-up by fork": first_job("fork"),
            },
            rounds=11,
        ).values()
    others = {"The pool's start": default, "The pool's start by `fork`": forked}
    yield from compared("The first job of an edited project of 22 modules", ours, others)


def bundle_size() -> Rows:
    with tempfile.TemporaryDirectory() as name, treadle.local(WORKERS) as owner:
        sys.path.insert(0, name)

        def submits(modules: int) -> Contender:
            _write_project(Path(name), f"project{modules}", modules)
            answer = __import__(f"project{modules}").answer
            client = treadle.connect(owner.address)
            return timed(lambda: [client.submit(answer).result() for _ in range(200)])

        small, large = race(
            "200 later jobs, one after another",
            {"a bundle of 1 module": submits(1), "a bundle of 5,000, 15 MB": submits(5000)},
        ).values()
        sys.path.remove(name)
    work = "200 later jobs in turn, with 5,000 modules"
    yield from compared(work, large, {"Treadle with 1 module": small})
