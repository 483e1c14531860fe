"""Usage: python -m loadtest.bench.routines.on_threads CASE COUNT"""

import sys
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from socket import socket

from . import cases
from .cases import CAPACITY, CONNECTIONS, SOURCES


def _gather(senders: int, count: int) -> int:
    numbers: Queue[int] = Queue(senders * CAPACITY)
    with ThreadPoolExecutor(senders) as pool:
        for _ in range(senders):
            pool.submit(cases.produce, numbers.put, count // senders)
        return sum(numbers.get() for _ in range(count))


def buffered(count: int) -> int:
    return _gather(1, count)


def select(count: int) -> int:
    """Queues have no select, so the senders share one."""
    return _gather(SOURCES, count)


def _reply(requests: Queue[int], replies: Queue[int], count: int) -> None:
    for _ in range(count):
        replies.put(requests.get() + 1)


def round_trips(count: int) -> int:
    requests: Queue[int] = Queue()
    replies: Queue[int] = Queue()
    number = 0
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_reply, requests, replies, count)
        for _ in range(count):
            requests.put(number)
            number = replies.get()
    return number


def echo(count: int) -> int:
    def serve(end: socket) -> None:
        with end:
            cases.serve(end.recv, end.sendall)

    def converse(end: socket) -> int:
        with end:
            return cases.converse(end.recv, end.sendall, count // CONNECTIONS)

    nears, fars = zip(*cases.connected(), strict=True)
    with ThreadPoolExecutor(2 * CONNECTIONS) as pool:
        pool.map(serve, fars)
        return sum(pool.map(converse, nears))


if __name__ == "__main__":
    print(*cases.measure(globals()[sys.argv[1]], int(sys.argv[2])))
