"""Workers wait for the store, so a large result takes little of the engine's memory."""

import contextlib
import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

from tests.harness import PATIENCE, eventually

MIB = 1 << 20


@dataclasses.dataclass(slots=True)
class Slotted:
    data: bytes


MAKERS = {
    "bytes": lambda *_: bytes(MIB),
    "nested": lambda *_: {"parts": [None] * 8 + [bytes(MIB)]},
    "view": lambda *_: np.zeros(MIB + 1, "u1")[1:],
    "instance": lambda *_: Slotted(bytes(MIB)),
}


def peak_mebibytes(daemon):
    statuses = (Path(f"/proc/{engine.pid}/status").read_text() for engine in daemon.engines())
    return max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) >> 10


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", ["map", "executor", "map_reduce"])
@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ("bytes", 100),
        *(pytest.param(shape, 1000, marks=pytest.mark.slow) for shape in MAKERS),
    ],
)
def test_the_engine_holds_little_of_a_large_result(start, kind, shape, count):
    daemon, make = start(), MAKERS[shape]
    with daemon.connect() as client:
        if kind == "executor":
            with client.options(retries=1).executor() as executor:  # It has no lane.
                values = sum(1 for _ in executor.map(make, range(count)))
        elif kind == "map":
            values = sum(1 for _ in client.map(make, range(count)))
        else:
            values = sum(
                1 for _ in client.map_reduce(range(count), lambda n: [(n, n)], reduce=make)
            )
        assert values == count
        assert max(blob.stat().st_size for blob in (daemon.folder / "blobs").iterdir()) < 4 * MIB
        # It is 60 to 250 for any count: Python reuses what it has freed only after a while.
        assert peak_mebibytes(daemon) < 500


def test_a_large_value_that_many_items_return_is_stored_a_few_times(start):
    text = "x" * MIB
    with start("--max-store-size=200M").connect() as client:
        assert sum(map(len, client.map(lambda _: text, range(2000)))) == 2000 * MIB


def test_an_executors_batch_that_finds_no_room_waits_for_the_earlier_ones(start, gate):
    with (
        start("--max-queued-jobs=1").connect() as client,
        client.options(retries=1).executor() as executor,
    ):
        first = executor.submit(gate.door.wait)
        visitor = gate.next()
        second = executor.submit(abs, -2)
        eventually(lambda: executor._sender._refused)
        visitor.release()
        assert (first.result(PATIENCE), second.result(PATIENCE)) == (None, 2)


def test_an_executor_without_a_lane_stays_within_the_store(start):
    def size(folder):
        total = 0
        for path in folder.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    daemon = start("--max-store-size=50M")
    with daemon.connect() as client, client.options(retries=1).executor() as executor:
        futures = [executor.submit(bytes, MIB) for _ in range(200)]
        for future in futures:
            assert len(future.result(PATIENCE)) == MIB
            assert size(daemon.folder) <= 50 * MIB
