"""Usage: python -m loadtest.bench.routines.on_runloom HUBS default|throughput|memory CASE COUNT"""

import socket
import struct
import sys

import runloom

from .cases import CONNECTIONS, HOST, Cases, measure


class _Fibers(Cases):
    def select(self, count: int) -> int:
        select, cases = runloom.select, [("recv", chan) for chan in self.sources(count)]
        return sum(select(cases)[1][0] for _ in range(count))

    def native_echo(self, count: int) -> int:
        listener = runloom.TCPConn.listen(HOST, 0)
        with socket.fromfd(listener.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy:
            port = copy.getsockname()[1]
        pairs = [
            (runloom.TCPConn.connect(HOST, port), listener.accept()) for _ in range(CONNECTIONS)
        ]
        listener.close()
        for pair in pairs:
            for end in pair:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, struct.pack("i", 1))
        return self.echo_over(pairs, "send_all", count)


def main(hubs: str, goal: str, case: str, count: str) -> None:
    if goal != "default":
        runloom.optimize(goal)
    if case.startswith("echo"):
        runloom.monkey.patch()
    cases = _Fibers(runloom.fiber_fast if goal == "throughput" else runloom.fiber, runloom.Chan)

    def root() -> None:
        if case == "parked":
            print(*cases.parked(int(count), runloom.sleep))
        else:
            print(*measure(getattr(cases, case), int(count)))

    runloom.run(int(hubs), root)


if __name__ == "__main__":
    main(*sys.argv[1:])
