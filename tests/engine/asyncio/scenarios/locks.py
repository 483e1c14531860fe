import contextlib
import random

from tests.engine.asyncio.scenarios import outcome, raised


async def a_lock_excludes(aio):
    lock, total = aio.Lock(), 0

    async def add():
        nonlocal total
        for _ in range(30):
            async with lock:
                before = total
                await aio.sleep(0)
                total = before + 1

    await aio.gather(*(add() for _ in range(8)))
    return total, lock.locked(), raised(lock.release)


async def waiters_that_give_up_take_nothing(aio):
    async def contend(guard, holders, limit, seed):
        chance = random.Random(seed)
        for _ in range(15):
            with contextlib.suppress(TimeoutError):
                async with aio.timeout(chance.random() / 3000), guard:
                    holders.append(seed)
                    try:
                        assert len(holders) <= limit
                        await aio.sleep(0)
                    finally:
                        holders.remove(seed)

    seen = []
    for guard, limit in (aio.Lock(), 1), (aio.Semaphore(3), 3), (aio.BoundedSemaphore(2), 2):
        holders = []
        await aio.gather(*(contend(guard, holders, limit, seed) for seed in range(10)))
        for _ in range(limit):
            seen.append(guard.locked())
            await guard.acquire()
        seen.append(guard.locked())
    return seen, raised(aio.BoundedSemaphore(1).release), raised(aio.Semaphore, -1)


async def an_event_wakes_all(aio):
    event = aio.Event()
    waiters = [aio.create_task(event.wait()) for _ in range(30)]
    await aio.sleep(0)
    event.set()
    seen = await aio.gather(*waiters)
    event.clear()
    return seen, event.is_set(), await outcome(aio.wait_for(event.wait(), 0.001))


async def a_condition_takes_turns(aio):
    condition, order = aio.Condition(), []

    async def take(turn):
        async with condition:
            await condition.wait_for(lambda: len(order) == turn)
            order.append(turn)
            condition.notify_all()

    await aio.gather(*map(take, reversed(range(12))))
    async with condition:
        late = await outcome(aio.wait_for(condition.wait(), 0.001)), condition.locked()
    return order, late, raised(condition.notify), (await outcome(condition.wait()))[0]


async def a_barrier_lets_parties_through(aio):
    barrier = aio.Barrier(4)
    places = sorted(await aio.gather(*(barrier.wait() for _ in range(12))))
    await barrier.abort()
    return places, await outcome(barrier.wait())


async def a_queue_loses_nothing(aio):
    queue, taken = aio.Queue(3), []

    async def put(first):
        for number in range(first, first + 40):
            await queue.put(number)

    async def take():
        while True:
            with contextlib.suppress(TimeoutError):
                taken.append(await aio.wait_for(queue.get(), 0.0001))
                queue.task_done()

    takers = [aio.create_task(take()) for _ in range(4)]
    await aio.gather(*map(put, range(0, 160, 40)))
    await queue.join()
    queue.shutdown()
    return sorted(taken), [await outcome(each) for each in takers], raised(queue.task_done)


async def kinds_of_queue(aio):
    seen = []
    for queue in aio.Queue(3), aio.LifoQueue(3), aio.PriorityQueue(3):
        for number in 2, 3, 1:
            queue.put_nowait(number)
        seen += [queue.full(), raised(queue.put_nowait, 4), [await queue.get() for _ in range(3)]]
        seen += [raised(queue.get_nowait), await outcome(aio.wait_for(queue.get(), 0.001))]
    return seen
