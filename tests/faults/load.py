"""The clients of the fault run, and the check of what they saw."""

import collections
import contextlib
import itertools
import operator
import os
import random
import re
import threading
import time

import treadle
from tests.harness import PATIENCE, eventually

SHORTAGE = re.compile("disk is full|No space left|Too many open files|descriptor")
# A few kills in a row, of an engine that a suspect has to itself, pass for its fault.
RETRIES = 100


def patiently(call):
    """Repeats a call while it is refused for want of disk or descriptors."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return call()
        except treadle.TreadleError as error:
            if not SHORTAGE.search(str(error)) or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


def unique(value):
    """Differs between two runs of one job, so a second outcome would show."""
    return value, os.urandom(8)


def slow_square(i):
    time.sleep(0.001)
    return unique(i * i)


def tree(depth):
    """Counts its leaves."""
    if depth == 0:
        time.sleep(0.005)
        return unique(1)
    client = treadle.current().client.options(queue="default", name="child", retries=RETRIES)
    children = [patiently(lambda: client.submit(tree, depth - 1)) for _ in range(2)]
    return unique(sum(patiently(child.result)[0] for child in children))


# Each kind of work returns how to submit it, and the test of its i-th job's result.


def call_with_blobs(rng):
    data = rng.randbytes(rng.randrange(1_100_000, 1_200_000) if rng.random() < 0.02 else 70_000)
    return lambda client: [client.submit(unique, data)], lambda _, it: it[0] == data


def small_calls(rng):
    items = range(rng.randrange(1, 20))
    return lambda client: client.submit_many(slow_square, items), lambda i, it: it[0] == i * i


def a_map(rng):
    items = range(rng.randrange(1, 200))
    return (
        lambda client: [client.map(slow_square, items)],
        lambda _, it: [value for value, _ in it] == [i * i for i in items],
    )


def a_map_reduce(rng):
    keys = rng.randrange(50, 10_000)
    items = range(2 * keys)
    return (
        lambda client: [client.map_reduce(items, lambda i: [(i // 2, i)], combine=operator.add)],
        lambda _, it: it == {k: 4 * k + 1 for k in range(keys)},
    )


def nested_calls(rng):
    depth = rng.randrange(1, 4)
    return lambda client: [client.submit(tree, depth)], lambda _, it: it[0] == 2**depth


KINDS = [call_with_blobs, small_calls, a_map, a_map_reduce, nested_calls]


def digest(value):
    return hash(repr(sorted(value.items()) if isinstance(value, dict) else value))


class Load:
    """With `tight`, the daemon may remove acknowledged jobs to make room."""

    def __init__(self, daemon, tight):
        self.stop_producing, self.stop_consuming = threading.Event(), threading.Event()
        self.counts = collections.Counter()
        self.submitted = set()
        self.acks = collections.Counter()  # Those that returned True, by job.
        self._daemon = daemon
        self._removal = [treadle.JobNotFound] if tight else []
        self._outcomes = {}
        self._changed = threading.Condition()

    def produce(self, seed):
        """Submits each kind of work at least once."""
        rng = random.Random(seed)
        more = iter(lambda: None if self.stop_producing.is_set() else rng.choice(KINDS), None)
        with self._connect() as client:
            client = client.options(queue="work", retries=RETRIES)
            for kind in itertools.chain(KINDS, more):
                submit, is_right = kind(rng)
                jobs = patiently(lambda submit=submit: self._submit(client, submit))
                self.submitted.update(job.id for job in jobs)
                for i, job in enumerate(jobs):
                    with contextlib.suppress(*self._removal):
                        assert is_right(i, self._read(job))

    def consume(self):
        with self._connect() as client:
            while not self.stop_consuming.is_set():
                with contextlib.suppress(treadle.Unavailable):  # It outlasted the short timeout.
                    patiently(lambda: self._take_batches(client))

    def consume_late(self, seed):
        rng = random.Random(seed)
        with self._connect() as client:
            while not self.stop_consuming.is_set():
                with contextlib.suppress(treadle.Unavailable):  # It outlasted the short timeout.
                    patiently(lambda: self._overstay(client, rng))

    def check(self):
        """Returns the statuses of the stored jobs."""
        with self._daemon.connect() as client:
            eventually(lambda: all(it.finished_at for it in client.statuses()))
            statuses = list(client.statuses())
            work = {it.id: it for it in statuses if it.queue == "work"}
            assert self._removal or work.keys() >= self.submitted, "jobs are lost"
            assert work.keys() <= self.submitted, "jobs are doubled, or stored though refused"
            assert self._removal or set(self.acks.values()) == {1}, "jobs were acknowledged twice"
            left = {job.id for job in client.results("work", timeout=0)}
            assert not left & self.acks.keys(), "acks are lost"
            for id in work:
                with contextlib.suppress(*self._removal):
                    self._read(client.job(id))
        return statuses

    def _connect(self):
        return patiently(lambda: self._daemon.connect(timeout=120))

    def _submit(self, client, submit):
        try:
            return submit(client)
        except treadle.TreadleError:
            self._count("refusals")
            raise

    def _take_batches(self, client):
        with contextlib.closing(client.results("work", timeout=0.2).batches(8)) as batches:
            for job in itertools.chain.from_iterable(batches):
                self._settle(job)

    def _overstay(self, client, rng):
        """Holds a job past its lease: for a moment, or until the other consumer acks it."""
        with contextlib.closing(client.results("work", timeout=0.2, lease=0.01)) as results:
            for job in results:
                with self._changed:
                    wait = rng.choice([0.01, 1])
                    is_late = self._changed.wait_for(lambda job=job: job.id in self.acks, wait)
                if is_late and rng.random() < 0.5:
                    assert not patiently(job.nack)
                self._settle(job)

    def _settle(self, job):
        with contextlib.suppress(*self._removal):
            self._read(job)
        if not patiently(job.ack):
            return self._count("late acks")
        with self._changed:
            self.acks[job.id] += 1
            self._changed.notify_all()

    def _read(self, job):
        value = patiently(lambda: job.result(PATIENCE))
        outcome = digest(value)
        assert self._outcomes.setdefault(job.id, outcome) == outcome, "a job has two outcomes"
        return value

    def _count(self, what):
        with self._changed:
            self.counts[what] += 1
