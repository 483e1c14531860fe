"""The code on the manual's page about Dask really runs."""

import os
import sys

from tests.harness import ROOT, run, write_files
from tests.harness.pages import blocks


def test_the_docs_code_runs(hosts, folder):
    write_files(folder, {"books/a.txt": "the cat sat\non the mat\n", "books/b.txt": "the dog\n"})
    (folder / "page").write_text("\n".join(blocks(ROOT / "docs/guides/cluster.md", "python")))
    env = {**os.environ, "DASK_SCHEDULER_ADDRESS": hosts.address}
    done = run(sys.executable, "page", cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
