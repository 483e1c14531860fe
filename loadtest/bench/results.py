"""Keeps a run's figures, and fills the docs' tables from them. As a program, it does the latter.

A page marks each table that is filled, and keeps its own text around it:

    <!-- figures: NAME... -->      the rows of those benchmarks
    <!-- headlines: NAME... -->    their rows for the README
    <!-- setup -->                 the machine and the commit
    <!-- end -->
"""

import dataclasses
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

from .figures import HEADLINE, Row, to_markdown

_ROOT = Path(__file__).parents[2]
FILE = _ROOT / "build" / "bench.json"
PAGES = [_ROOT / "docs" / "benchmarks.md", _ROOT / "README.md"]
MARKED = re.compile(
    r"(<!-- (figures|headlines|setup):?([\w ]*) -->\n).*?(?=<!-- end -->)", re.DOTALL
)

_MEASURED_CODE = ["server", "client_py", "proto"]


@dataclasses.dataclass
class Results:
    setup: dict[str, str]
    rows: dict[str, list[Row]]
    """By the name of their benchmark."""

    @classmethod
    def load(cls) -> Results:
        return cls(**json.loads(FILE.read_text())) if FILE.exists() else cls({}, {})

    @classmethod
    def resume(cls) -> Results:
        """Keeps the saved figures only if they are of this code on this machine."""
        saved, setup = cls.load(), _describe_setup()
        return saved if saved.setup == setup else cls(setup, {})

    def save(self) -> None:
        FILE.write_text(json.dumps(dataclasses.asdict(self), indent=1, ensure_ascii=False))

    def fill(self, page: str) -> str:
        """Raises LookupError if the page needs a benchmark that has not run."""
        wanted = [name for _, _, names in MARKED.findall(page) for name in names.split()]
        if missing := [name for name in wanted if name not in self.rows]:
            raise LookupError(f'figures are missing; run make bench BENCH="{" ".join(missing)}"')
        return MARKED.sub(lambda found: f"{found[1]}{self._tables(found[2], found[3])}\n", page)

    def _tables(self, kind: str, names: str) -> str:
        if kind == "setup":
            return to_markdown({"Setup": key, "This run": it} for key, it in self.setup.items())
        rows = (row for name in names.split() for row in self.rows[name])
        return to_markdown(row for row in rows if (HEADLINE in row) == (kind == "headlines"))


def _describe_setup() -> dict[str, str]:
    def git(*arguments: str) -> str:
        command = ["git", *arguments, "--", *_MEASURED_CODE]
        return subprocess.run(command, cwd=_ROOT, capture_output=True, text=True).stdout.strip()

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    edits = ", with uncommitted changes" if git("status", "--porcelain") else ""
    return {
        "Processor": model[1] if model else platform.machine(),
        "Cores": str(os.process_cpu_count()),
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Linux": platform.release().partition("-")[0],
        "The client's Python": platform.python_version(),
        "Treadle's last change": (git("log", "-1", "--format=%h, %cs") or "unknown") + edits,
    }


if __name__ == "__main__":
    try:
        filled = {page: Results.load().fill(page.read_text()) for page in PAGES}
    except LookupError as error:
        sys.exit(str(error))
    for page, text in filled.items():
        page.write_text(text)
