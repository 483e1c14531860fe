"""A real Dask cluster on this machine, for the tests and the benchmarks.

Each worker has a network namespace to itself, joined by a bridge to one more, which holds the
scheduler and the calling thread. None has a route beyond that. Where namespaces cannot be made,
which takes root and iproute2, all listen on loopback.
"""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import distributed

PATIENCE = 60
_HUB = "10.99.0.1"
_QUIET = {"DASK_LOGGING__DISTRIBUTED": "warning"}


def can_make_namespaces() -> bool:
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return False
    probe = ["unshare", "--net", "sh", "-c", "ip link add type veth && ip link add type bridge"]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0


class Worker(NamedTuple):
    address: str
    process: subprocess.Popen[bytes]

    def received_bytes(self) -> int:
        """From other hosts. Only with namespaces."""
        lines = Path(f"/proc/{self.process.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.split()[0] == "eth0:")


class Hosts:
    """Use it on one thread. The threads and processes which that starts share its namespace."""

    def __init__(self, resources: contextlib.ExitStack, scheduler_env: Mapping[str, str]) -> None:
        self.has_namespaces = can_make_namespaces()
        self.workers: dict[str, Worker] = {}
        self._resources = resources
        self._numbers = itertools.count(2)
        self._folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="dask-"))
        if self.has_namespaces:
            home = resources.enter_context(open("/proc/thread-self/ns/net"))  # noqa: SIM115
            os.unshare(os.CLONE_NEWNET)
            resources.callback(os.setns, home, os.CLONE_NEWNET)
            _ip([], "link set lo up", "link add hub type bridge", "link set hub up")
            _ip([], f"address add {_HUB}/24 dev hub")
        host, card = _HUB if self.has_namespaces else "127.0.0.1", Path(self._folder, "card.json")
        flags = [f"--host={host}", "--port=0", "--no-dashboard", f"--dashboard-address={host}:0"]
        self._start([], "dask_scheduler", [*flags, f"--scheduler-file={card}"], scheduler_env)
        self.client: Any = resources.enter_context(
            distributed.Client(scheduler_file=str(card), timeout=PATIENCE, set_as_default=False)
        )
        self.address: str = json.loads(card.read_text())["address"]

    def add(self, count: int = 1, env: Mapping[str, str] = {}, threads: int = 1) -> list[Worker]:
        """Returns once they have joined."""
        started = []
        for number in itertools.islice(self._numbers, count):
            host, enter = self._new_host(number) if self.has_namespaces else ("127.0.0.1", [])
            flags = [self.address, f"--host={host}", f"--name=host{number}", "--no-nanny"]
            flags += [f"--nthreads={threads}", "--memory-limit=0", "--no-dashboard"]
            flags += [f"--dashboard-address={host}:0", f"--local-directory={self._folder}"]
            own = {"PYTHONHASHSEED": str(number), **env}
            started.append((f"host{number}", self._start(enter, "dask_worker", flags, own)))
        self.client.wait_for_workers(len(self.workers) + count, PATIENCE)
        known = self.client.scheduler_info(n_workers=-1)["workers"]
        addresses = {each["name"]: address for address, each in known.items()}
        added = [Worker(addresses[name], process) for name, process in started]
        self.workers.update((each.address, each) for each in added)
        return added

    def kill(self, address: str) -> None:
        """Returns once the scheduler has let it go."""
        process = self.workers.pop(address).process
        process.kill()
        process.wait()
        self.client.sync(self.client.scheduler.remove_worker, address=address, stimulus_id="killed")

    def _new_host(self, number: int) -> tuple[str, list[str]]:
        """Its address, and what to put before a command to run it there."""
        hold = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
        holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._resources.enter_context(holder)
        assert holder.stdout is not None
        holder.stdout.readline()
        host, enter = f"10.99.0.{number}", ["nsenter", f"--target={holder.pid}", "--net"]
        _ip([], f"link add to{number} type veth peer name eth0 netns {holder.pid}")
        _ip([], f"link set to{number} master hub up")
        _ip(enter, "link set lo up", f"address add {host}/24 dev eth0", "link set eth0 up")
        return host, enter

    def _start(
        self, enter: list[str], program: str, flags: list[str], env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        command = [*enter, sys.executable, "-m", f"distributed.cli.{program}", *flags]
        process = subprocess.Popen(command, env={**os.environ, **_QUIET, **env})
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process


@contextlib.contextmanager
def cluster(workers: int, scheduler_env: Mapping[str, str] = {}) -> Iterator[Hosts]:
    with contextlib.ExitStack() as resources:
        hosts = Hosts(resources, scheduler_env)
        if workers:
            hosts.add(workers)
        yield hosts


def _ip(enter: list[str], *commands: str) -> None:
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
