"""Holds jobs at a known point until the test lets them go on."""

import json
import os
import select
import socket

from tests.harness.waiting import PATIENCE


class Door:
    """A job's side of a Gate. It can be pickled."""

    def __init__(self, address):
        self.address = address

    def ring(self, note=None):
        """Tells the test that the job is here."""
        self._call(note).close()

    def wait(self, note=None):
        """The same, and then blocks, beyond the reach of any interrupt, until it is let through."""
        with self._call(note) as connection:
            connection.recv(1)

    def _call(self, note):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.address)
        connection.sendall(json.dumps([os.getpid(), note]).encode() + b"\n")
        return connection


class Visitor:
    def __init__(self, connection):
        self._connection = connection
        with connection.makefile() as lines:
            self.pid, self.note = json.loads(lines.readline())

    def release(self):
        self._connection.close()


class Gate:
    """Where a test meets its jobs."""

    def __init__(self, path):
        self.door = Door(str(path))
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)
        self._listener.settimeout(PATIENCE)
        self._visitors = []

    def next(self):
        self._visitors.append(Visitor(self._listener.accept()[0]))
        return self._visitors[-1]

    def is_empty(self):
        return not select.select([self._listener], [], [], 0)[0]

    def close(self):
        self._listener.close()
        for visitor in self._visitors:
            visitor.release()


def spin():
    while True:
        pass


def workers_are_free(client, gate):
    """Whether each worker can hold a job at the same time."""
    jobs = [client.submit(gate.door.wait) for _ in range(client.workers)]
    for visitor in [gate.next() for _ in jobs]:
        visitor.release()
    return all(job.result() is None for job in jobs)
