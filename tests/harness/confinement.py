"""Runs a program with fewer rights, or with mounts of its own."""

import os
import shlex
from pathlib import Path

import pytest

from tests.harness.programs import run

# A command's prefix, so that files' modes bind root too.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []


needs_namespaces = pytest.mark.skipif(
    run("unshare", "--map-root-user", "--mount", "--net", "true").returncode != 0,
    reason="this system allows no namespaces",
)


def inside_mount(*mount):
    """A command's prefix, so that it alone sees what these arguments of mount(8) do."""
    script = f'mount {shlex.join(map(str, mount))} && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


def on_a_small_disk(start, folder, size):
    """Starts the test's first daemon. Also gives the path of a file that can fill its disk."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if run(*unshare, "true").returncode != 0:
        pytest.skip("this system allows no mount namespaces")
    data = shlex.quote(str(folder / "data0"))
    mount = f'mkdir {data} && mount -t tmpfs -o size={size} none {data} && exec "$@"'
    daemon = start(f"--listen=unix:{folder}/socket", prefix=[*unshare, "sh", "-c", mount, "sh"])
    return daemon, Path(f"/proc/{daemon.process.pid}/root{daemon.folder}/ballast")
