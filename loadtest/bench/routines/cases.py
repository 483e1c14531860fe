"""The work, for any runtime with Go's model. Needs only the standard library.

Each case takes a count, and returns a number that must be the same in every runtime.
"""

import gc
import itertools
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

HOST = "127.0.0.1"
CAPACITY = 128
SOURCES = 8
WAVE = 10_000
CONNECTIONS = 64
MESSAGE = bytes(64)


def measure(case: Callable[[int], int], count: int) -> tuple[float, int]:
    """The time of its second run."""
    case(count)
    gc.collect()
    start = time.perf_counter()
    result = case(count)
    return time.perf_counter() - start, result


def footprint() -> int:
    """This process's resident memory and page tables, in bytes."""
    with open("/proc/self/status") as status:
        return sum(int(it.split()[1]) << 10 for it in status if it.startswith(("VmRSS", "VmPTE")))


def produce(send: Callable[[int], object], count: int) -> None:
    for number in range(count):
        send(number)


def serve(receive: Callable[[int], bytes], send: Callable[[bytes], object]) -> None:
    while data := receive(4096):
        send(data)


def converse(receive: Callable[[int], bytes], send: Callable[[bytes], object], count: int) -> int:
    received = 0
    for turn in range(1, count + 1):
        send(MESSAGE)
        while received < turn * len(MESSAGE):
            received += len(receive(4096))
    return received


def connected(timeout: float | None = None) -> list[tuple[socket.socket, socket.socket]]:
    with socket.create_server((HOST, 0)) as listener:
        pairs = [
            (socket.create_connection(listener.getsockname()), listener.accept()[0])
            for _ in range(CONNECTIONS)
        ]
    for end in itertools.chain.from_iterable(pairs):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        end.settimeout(timeout)
    return pairs


def _reply(requests: Any, replies: Any) -> None:
    for number in requests:
        replies.send(number + 1)


def _park(started: Any, gate: Any) -> None:
    started.send(1)
    gate.recv()
    started.send(1)


def _total(chan: Any, count: int) -> int:
    """Iterating is the fastest way to receive from runloom's channels, whose recv gives a pair."""
    return sum(itertools.islice(chan, count))


class Cases:
    """Call them in a routine. `go` takes a function of no arguments."""

    def __init__(self, go: Callable[[Callable[[], object]], object], chan: Callable[[int], Any]):
        self.go, self.chan = go, chan

    def buffered(self, count: int) -> int:
        numbers = self.chan(CAPACITY)
        self.go(partial(produce, numbers.send, count))
        return _total(numbers, count)

    def round_trips(self, count: int) -> int:
        requests, replies = self.chan(0), self.chan(0)
        self.go(partial(_reply, requests, replies))
        requests.send(0)
        for number in itertools.islice(replies, count - 1):
            requests.send(number)
        last = _total(replies, 1)
        requests.close()
        return last

    def sources(self, count: int) -> list[Any]:
        """Channels to select from, each with a routine that sends its share."""
        chans = [self.chan(CAPACITY) for _ in range(SOURCES)]
        for chan in chans:
            self.go(partial(produce, chan.send, count // SOURCES))
        return chans

    def spawn(self, count: int) -> int:
        """In waves, since runloom cannot hold them all."""
        go, done, total = self.go, self.chan(WAVE), 0

        def report() -> None:
            done.send(1)

        for _ in range(count // WAVE):
            for _ in range(WAVE):
                go(report)
            total += _total(done, WAVE)
        return total

    def echo(self, count: int, timeout: float | None = None) -> int:
        return self.echo_over(connected(timeout), "sendall", count)

    def echo_with_timeouts(self, count: int) -> int:
        return self.echo(count, 60)

    def echo_over(self, pairs: list[tuple[Any, Any]], send: str, count: int) -> int:
        done = self.chan(2 * CONNECTIONS)

        def run(talk: Callable[..., int | None], end: Any, *args: int) -> None:
            received = talk(end.recv, getattr(end, send), *args)
            end.close()
            done.send(received or 0)

        for near, far in pairs:
            self.go(partial(run, serve, far))
            self.go(partial(run, converse, near, count // CONNECTIONS))
        return _total(done, 2 * CONNECTIONS)

    def parked(self, count: int, sleep: Callable[[float], object]) -> tuple[float, int]:
        """The bytes that each takes, and how many have then woken. It needs a fresh process."""
        started, gate = self.chan(count), self.chan(0)
        park = partial(_park, started, gate)
        before = footprint()
        for _ in range(count):
            self.go(park)
        _total(started, count)
        sleep(0.5)
        each = (footprint() - before) / count
        produce(gate.send, count)
        return each, _total(started, count)
