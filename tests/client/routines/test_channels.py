"""Channels, select and timers. PYTEST_DONT_REWRITE"""

import asyncio
import collections
import gc
import pickle
import random
import threading
import time
import weakref

import treadle
from tests.harness.job_side import in_job, raises
from treadle import routines
from treadle.routines import (
    Chan,
    ChanClosed,
    ErrGroup,
    Mutex,
    RWMutex,
    Select,
    Timer,
    WaitGroup,
    after,
    go,
    merge,
    recv_case,
    select,
    select_async,
    send_case,
    tick,
)


@in_job
def test_a_channel_drains_before_it_is_closed():
    chan = Chan(2)
    assert [chan.try_send(n) for n in range(3)] == [True, True, False]
    assert (len(chan), chan.capacity, chan.closed) == (2, 2, False)
    chan.close()
    chan.close()
    for send in chan.send, chan.try_send:
        with raises(ChanClosed):
            send(9)
    assert (chan.recv(), chan.try_recv()) == (0, (1, True))
    for receive in chan.recv, chan.try_recv:
        with raises(ChanClosed):
            receive()
    assert chan
    assert list(chan) == []


@in_job
def test_without_capacity_a_send_needs_its_receiver():
    chan = Chan()
    assert (chan.try_send(1), chan.try_recv()) == (False, (None, False))
    with raises(TimeoutError):
        chan.send(1, timeout=0.01)
    with raises(TimeoutError):
        chan.recv(timeout=0.01)
    value = object()
    receiver = go(chan.recv)
    chan.send(value)
    assert receiver.result() is value


@in_job
def test_closing_wakes_all_who_wait():
    empty, full = Chan(), Chan()
    waiting = [go(empty.recv) for _ in range(5)] + [go(full.send, 1) for _ in range(5)]
    assert not waiting[-1].join(0.02)
    empty.close()
    full.close()
    for handle in waiting:
        with raises(ChanClosed):
            handle.result()


@in_job
def test_bad_arguments_are_named():
    for call, kind, words in [
        (lambda: Chan(-1), ValueError, "negative"),
        (lambda: Chan(1.5), TypeError, "integer"),
        (lambda: Chan().recv(timeout="1"), TypeError, "real number"),
        (lambda: Chan().recv(timeout=float("nan")), ValueError, "NaN"),
        (lambda: Chan().recv(wait=1), TypeError, "'wait'"),
        (lambda: Chan().send(), TypeError, "'value'"),
        (lambda: pickle.dumps(Chan()), TypeError, "pickle"),
        (lambda: select(Chan()), TypeError, "recv_case"),
        (lambda: recv_case(Chan().sender()), TypeError, "cannot receive from a Sender"),
        (lambda: send_case(Chan().receiver(), 1), TypeError, "cannot send to a Receiver"),
        (lambda: tick(0), ValueError, "period"),
        (lambda: after(None), TypeError, "number of seconds"),
        (lambda: after("1"), TypeError, "real number"),
        (lambda: ErrGroup(limit=0), ValueError, "at least 1"),
        (lambda: ErrGroup(4), TypeError, "parent must be a Context"),
        (lambda: WaitGroup().done(), ValueError, "more often"),
        (lambda: WaitGroup().add(-1), ValueError, "done"),
        (lambda: Mutex().release(), RuntimeError, "not locked"),
        (lambda: RWMutex().release_read(), RuntimeError, "not locked"),
        (lambda: treadle.current().context.cancel(), RuntimeError, "with_cancel"),
    ]:
        with raises(kind, words):
            call()


@in_job
def test_views_go_one_way():
    chan = Chan(1)
    sender, receiver = chan.sender(), chan.receiver()
    assert not hasattr(sender, "recv")
    assert not hasattr(receiver, "send")
    assert not hasattr(receiver, "close")
    assert select(send_case(sender, 1)) == (0, None)
    assert select(recv_case(receiver)) == (0, 1)
    with sender:
        sender.send(2)
    assert list(receiver) == [2]


@in_job
def test_merge_keeps_each_sources_order():
    def produce(chan, name):
        with chan:
            for number in range(200):
                chan.send((name, number))

    chans = [Chan(n) for n in range(4)]
    for name, chan in enumerate(chans):
        go(produce, chan, name)
    seen = collections.defaultdict(list)
    for name, number in merge(*chans):
        seen[name].append(number)
    assert seen == {name: list(range(200)) for name in range(4)}
    assert list(merge()) == []


@in_job
def test_a_cycle_through_a_channel_is_collected():
    class Node:
        pass

    node = Node()
    node.chan = Chan(1)
    node.chan.send(node)
    gone = weakref.ref(node)
    del node
    gc.collect()
    assert gone() is None


@in_job
def test_select_is_fair_and_fires_one_case():
    chans = [Chan(4000) for _ in range(4)]
    prepared = Select(*(send_case(chan, None) for chan in chans))
    counts = collections.Counter(prepared.select()[0] for _ in range(4000))
    assert [len(chan) for chan in chans] == [counts[index] for index in range(4)]
    assert min(counts.values()) > 800  # Seven standard deviations below the mean.


@in_job
def test_select_with_nothing_ready():
    chan = Chan()
    assert select(recv_case(chan), send_case(chan, 1), None, default=True) == (-1, None)
    with raises(TimeoutError):
        select(recv_case(chan), send_case(chan, 1), timeout=0.01)


@in_job
def test_a_closed_case_is_named_and_can_be_left_out():
    first, second = Chan(1), Chan(1)
    second.send("last")
    first.close()
    second.close()
    prepared, values = Select(recv_case(first), recv_case(second)), []
    while prepared:
        try:
            values.append(prepared.select())
        except ChanClosed as closed:
            prepared[closed.index] = None
    assert values == [(1, "last")]


@in_job
def test_select_takes_handles_contexts_and_groups():
    never = recv_case(Chan())
    for source in go(int), routines.with_timeout(0.01), WaitGroup(), ErrGroup():
        assert select(never, recv_case(source)) == (1, source)


@in_job
def test_timers_are_channels():
    began = time.monotonic()
    index, due = select(recv_case(Chan()), recv_case(after(0.02)))
    assert index == 1
    assert began + 0.02 <= due <= time.monotonic()

    timer = Timer(1000)
    waiter = go(timer.recv)
    assert not waiter.join(0.01)
    assert timer.reset(0)
    waiter.result()
    assert (timer.try_recv(), timer.stop()) == ((None, False), False)

    times = [due for due, _ in zip(tick(0.005), range(4), strict=False)]
    periods = [(due - times[0]) / 0.005 for due in times]
    assert periods == sorted(set(periods))
    assert all(abs(period - round(period)) < 0.01 for period in periods)


@in_job
def test_a_jobs_threads_use_channels_and_start_routines():
    chan = Chan()
    thread = threading.Thread(target=lambda: chan.send(go(chan.recv).result() + 1))
    thread.start()
    chan.send(1)
    assert chan.recv() == 2
    thread.join()


@in_job
def test_coroutines_await_channels():
    async def main():
        numbers, doubled = Chan(), Chan()

        async def double():
            with doubled:
                async for number in numbers:
                    await doubled.send_async(2 * number)

        def produce():
            with numbers:
                for number in range(50):
                    numbers.send(number)
            return "done"

        task, producer = asyncio.create_task(double()), go(produce)
        assert await select_async(None, recv_case(doubled)) == (1, 0)
        assert [n async for n in doubled.receiver()] == list(range(2, 100, 2))
        assert (await producer, await task) == ("done", None)
        with raises(TimeoutError):
            await Chan().recv_async(timeout=0.01)

    asyncio.run(main())
    go(asyncio.run, main()).result()


@in_job
def test_a_cancelled_await_loses_and_doubles_nothing():
    chan, chance = Chan(), random.Random(1)

    async def attempt(operation):
        task = asyncio.ensure_future(operation)
        await asyncio.sleep(chance.choice([0, 0, 0.0001]))
        task.cancel()
        await asyncio.wait([task])
        return [] if task.cancelled() else [task.result()]

    async def send():
        for number in range(300):
            while not await attempt(chan.send_async(number)):
                pass

    async def receive():
        received = []
        while len(received) < 300:
            try:
                async with asyncio.timeout(chance.random() / 5000):
                    received.append(await chan.recv_async())
            except TimeoutError:
                received += await attempt(chan.recv_async())
        return received

    go(asyncio.run, send())
    assert asyncio.run(receive()) == list(range(300))
