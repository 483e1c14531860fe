"""Usage: python -m loadtest.bench.routines.on_asyncio CASE COUNT"""

import asyncio
import sys
from asyncio import Queue, TaskGroup
from socket import socket

from . import cases
from .cases import CAPACITY, CONNECTIONS, MESSAGE, SOURCES, WAVE


async def _gather(senders: int, count: int) -> int:
    numbers: Queue[int] = Queue(senders * CAPACITY)
    total = 0

    async def produce() -> None:
        for number in range(count // senders):
            await numbers.put(number)

    async with TaskGroup() as group:
        for _ in range(senders):
            group.create_task(produce())
        for _ in range(count):
            total += await numbers.get()
    return total


async def buffered(count: int) -> int:
    return await _gather(1, count)


async def select(count: int) -> int:
    """Queues have no select, so the senders share one."""
    return await _gather(SOURCES, count)


async def round_trips(count: int) -> int:
    requests: Queue[int] = Queue()
    replies: Queue[int] = Queue()
    number = 0

    async def reply() -> None:
        for _ in range(count):
            replies.put_nowait(await requests.get() + 1)

    async with TaskGroup() as group:
        group.create_task(reply())
        for _ in range(count):
            requests.put_nowait(number)
            number = await replies.get()
    return number


async def spawn(count: int) -> int:
    done: list[int] = []

    async def report() -> None:
        done.append(1)

    for _ in range(count // WAVE):
        async with TaskGroup() as group:
            for _ in range(WAVE):
                group.create_task(report())
    return sum(done)


async def echo(count: int) -> int:
    async def serve(end: socket) -> None:
        reader, writer = await asyncio.open_connection(sock=end)
        while data := await reader.read(4096):
            writer.write(data)
        writer.close()

    async def converse(end: socket) -> int:
        reader, writer = await asyncio.open_connection(sock=end)
        received = 0
        for _ in range(count // CONNECTIONS):
            writer.write(MESSAGE)
            received += len(await reader.readexactly(len(MESSAGE)))
        writer.close()
        return received

    clients = []
    async with TaskGroup() as group:
        for near, far in cases.connected():
            group.create_task(serve(far))
            clients.append(group.create_task(converse(near)))
    return sum(client.result() for client in clients)


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        case = globals()[sys.argv[1]]
        print(*cases.measure(lambda count: runner.run(case(count)), int(sys.argv[2])))
