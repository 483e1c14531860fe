"""Channels under random use by many routines. PYTEST_DONT_REWRITE"""

import contextlib
import gc
import random
import time

import pytest

import treadle
from tests.engine.fibers.bodies import park
from tests.harness import PATIENCE
from treadle.routines import (
    Chan,
    ChanClosed,
    ErrGroup,
    recv_case,
    select,
    send_case,
    with_cancel,
)


def churn(seed, rounds):
    """Passes numbered messages about under collections and cancellation; returns both tallies."""
    chance = random.Random(seed)
    sent, received = [], []

    def produce(chans, context, chance, name):
        for number in range(200):
            message = [name, number]
            message.append(message)
            cases = [send_case(chan, message) for chan in chance.sample(chans, 2)]
            with contextlib.suppress(TimeoutError):
                if select(*cases, recv_case(context), timeout=chance.choice([None, 1e-4]))[0] == 2:
                    return
                sent.append((name, number))
            if chance.random() < 0.002:
                gc.collect()

    def consume(chans, chance):
        cases = [recv_case(chan) for chan in chans]
        while any(cases):
            try:
                message = select(*cases, timeout=chance.choice([None, 1e-4]))[1]
                received.append(tuple(message[2][:2]))
            except ChanClosed as closed:
                cases[closed.index] = None
            except TimeoutError:
                sum(range(chance.randrange(20_000)))

    with park(500):
        for turn in range(rounds):
            chans = [Chan(chance.choice([0, 0, 1, 16])) for _ in range(4)]
            context = with_cancel()
            with ErrGroup() as consumers:
                for _ in range(chance.randint(1, 8)):
                    consumers.go(consume, chans, random.Random(chance.random()))
                with ErrGroup() as producers:
                    for name in range(chance.randint(1, 16)):
                        own = random.Random(chance.random())
                        producers.go(produce, chans, context, own, (turn, name))
                    time.sleep(chance.random() / 100)
                    gc.collect()
                    if chance.random() < 0.5:
                        context.cancel()
                for chan in chans:
                    chan.close()
    return sorted(sent), sorted(received)


@pytest.mark.parametrize("rounds", [10, pytest.param(150, marks=pytest.mark.slow)])
def test_no_message_is_lost_or_doubled_under_stress(each_width, rounds):
    kept = [each_width.submit(churn, seed, rounds) for seed in range(2)]
    chance = random.Random(0)
    for seed in range(2, 2 + rounds // 2):
        doomed = each_width.options(timeout=0.05 + chance.random() / 10).submit(churn, seed, 10**6)
        with pytest.raises(treadle.JobTimedOut):
            doomed.result(timeout=PATIENCE)
    for job in kept:
        sent, received = job.result(timeout=PATIENCE)
        assert sent
        assert sent == received
        assert job.status().attempts == 1
