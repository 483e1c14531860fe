import concurrent.futures
import contextlib
import contextvars
import gc
import threading
import types

from tests.engine.asyncio.scenarios import described, fail, give, hang, hanging, outcome, raised


async def values_and_names(aio):
    task = aio.create_task(aio.sleep(0.001, (1, 2)), name=7)
    other = aio.ensure_future(give(None))
    seen = [await task, await task, await other, task.get_name(), other.get_name()[:5]]
    return seen, task.done(), task.cancel(), aio.ensure_future(task) is task, aio.isfuture(task)


async def a_futures_states(aio):
    future, failed, cancelled = aio.Future(), aio.Future(), aio.Future()
    seen = [raised(future.result), raised(future.exception), future.done()]
    future.set_result(1)
    failed.set_exception(KeyError)
    seen += [raised(future.set_result, 2), future.cancel(), cancelled.cancel("why")]
    seen += [raised(cancelled.set_result, 1), raised(aio.Future().set_exception, 5)]
    return seen, [await outcome(each) for each in (future, failed, cancelled)]


async def done_callbacks(aio):
    future, calls = aio.Future(), aio.Queue()

    def unwanted(_):
        calls.put_nowait("unwanted")

    for callback in unwanted, calls.put_nowait, unwanted:
        future.add_done_callback(callback)
    removed = future.remove_done_callback(unwanted)
    future.set_result(0)
    first = await calls.get()
    future.add_done_callback(calls.put_nowait)
    return removed, first is future, await calls.get() is future, calls.empty()


async def misuse(aio):
    @types.coroutine
    def rubbish():
        yield 5

    async def narcissus():
        await aio.current_task()

    task, vain = aio.create_task(give(1)), aio.create_task(narcissus())
    await aio.wait([vain])
    seen = [raised(aio.create_task, 5), raised(aio.ensure_future, 5), raised(task.set_result, 1)]
    attempts = [rubbish(), vain, aio.wait([]), aio.wait(task)]
    attempts += [aio.sleep(float("nan")), aio.wait([task], return_when="never")]
    return seen, [(await outcome(each))[0] for each in attempts]


async def cancelling(aio):
    log = []
    (task,) = await hanging(aio, 1, log)
    return task.cancel("why"), await outcome(task), task.cancelled(), task.cancelling(), log


async def a_cancellation_can_be_refused(aio):
    started = aio.Event()

    async def stubborn():
        try:
            started.set()
            await aio.Future()
        except aio.CancelledError:
            left = aio.current_task().uncancel()
        return await aio.sleep(0.001, left)

    task = aio.create_task(stubborn())
    await started.wait()
    task.cancel()
    return await task, task.cancelled()


async def cancelling_itself(aio):
    async def run(take_back, wait):
        aio.current_task().cancel("mine")
        if take_back:
            aio.current_task().uncancel()
        return await aio.sleep(0, "slept") if wait else "returned"

    tasks = [aio.create_task(run(a, b)) for a in (False, True) for b in (False, True)]
    return [await outcome(task) for task in tasks]


async def cancellation_reaches_the_awaited_task(aio):
    (inner,) = await hanging(aio, 1)
    started = aio.Event()

    async def outer():
        started.set()
        await inner

    task = aio.create_task(outer())
    await started.wait()
    task.cancel()
    return await outcome(task), inner.cancelled()


async def no_cancellation_is_lost(aio):
    async def churn():
        while True:
            await aio.create_task(give(sum(range(100))))

    tasks = [aio.create_task(churn()) for _ in range(20)]
    for task in tasks:
        await aio.sleep(0)
        task.cancel()
    return [await outcome(task) for task in tasks]


async def gathering(aio):
    twice, cancelled = aio.ensure_future(give("twice")), aio.Future()
    cancelled.cancel()
    mixed = [give(1), fail(KeyError(2)), cancelled]
    return (
        await aio.gather(),
        await aio.gather(twice, aio.sleep(0.002, "slow"), twice, *map(give, range(100))),
        [repr(each) for each in await aio.gather(*mixed, return_exceptions=True)],
        await outcome(aio.gather(give(1), cancelled)),
    )


async def a_failure_leaves_the_rest_of_a_gather(aio):
    (task,) = await hanging(aio, 1)
    return await outcome(aio.gather(task, fail(KeyError(1)))), task.done(), task.cancelling()


async def cancelling_a_gather(aio):
    seen = []
    for keep in False, True:
        tasks = await hanging(aio, 5)
        gathered = aio.gather(*tasks, return_exceptions=keep)
        seen.append((gathered.cancel("stop"), await outcome(gathered)))
        await aio.wait(tasks)
        seen.append([task.cancelled() for task in tasks])
    return seen


async def waiting(aio):
    (stuck,) = await hanging(aio, 1)
    quick, bad = aio.create_task(give(1)), aio.create_task(fail(KeyError()))
    names = {stuck: "stuck", quick: "quick", bad: "bad"}
    results = [
        await aio.wait([stuck, quick], return_when=aio.FIRST_COMPLETED),
        await aio.wait([stuck, bad], return_when=aio.FIRST_EXCEPTION),
        await aio.wait([stuck, quick], timeout=0.002, return_when=aio.FIRST_EXCEPTION),
        await aio.wait([stuck], timeout=0),
        await aio.wait(task for task in (quick, bad)),
    ]
    return [[sorted(map(names.get, half)) for half in result] for result in results]


async def waiting_with_a_limit(aio):
    log = []
    (task,) = await hanging(aio, 1, log)
    (other,) = await hanging(aio, 1, log)
    done = aio.Future()
    done.set_result("done")
    attempts = [(give(1), 60), (give(2), None), (fail(KeyError()), 60), (task, 0.002)]
    attempts += [(other, 0), (done, 0)]
    return [await outcome(aio.wait_for(*each)) for each in attempts], log


async def shielding(aio):
    inner, doomed = aio.Future(), aio.Future()
    seen = [await outcome(aio.wait_for(aio.shield(inner), 0.002)), inner.done()]
    guarded, lost = aio.shield(inner), aio.shield(doomed)
    inner.set_result(1)
    doomed.cancel()
    return seen, await guarded, await outcome(lost), await outcome(aio.shield(fail(KeyError())))


async def in_order_of_completion(aio):
    futures = [aio.Future() for _ in range(3)]
    order, seen = [2, 0, 1], []
    for each, index in zip(aio.as_completed(futures), order, strict=True):
        futures[index].set_result(index)
        seen.append(await each)
    same = {each async for each in aio.as_completed(futures)} == set(futures)
    late = [await outcome(each) for each in aio.as_completed([aio.Future()], timeout=0.002)]
    return seen, same, late


async def a_group_waits_for_all(aio):
    leaves = []

    async def branch(depth):
        if depth == 0:
            return leaves.append(1)
        await aio.sleep(0)
        for _ in range(3):
            group.create_task(branch(depth - 1))

    async with aio.TaskGroup() as group:
        group.create_task(branch(4))
    return len(leaves), raised(group.create_task, give(1))


async def a_failure_ends_its_group(aio):
    log, started = [], aio.Semaphore(0)

    async def run(body_waits):
        async with aio.TaskGroup() as group:
            for _ in range(3):
                group.create_task(hang(aio, started, log))
                await started.acquire()
            group.create_task(fail(KeyError(1)))
            if body_waits:
                await hang(aio)

    seen = [await outcome(run(waits)) for waits in (False, True)]
    return seen, log, await aio.sleep(0, "not cancelled")


async def members_add_others_while_one_fails(aio):
    async def breed(group):
        while True:
            group.create_task(give(1))
            await aio.sleep(0)

    async def doom():
        await aio.sleep(0.001)
        raise KeyError(1)

    async def run():
        async with aio.TaskGroup() as group:
            for each in breed(group), breed(group), breed(group), doom():
                group.create_task(each)

    return await outcome(run())


async def cancelling_a_group(aio):
    log, started = [], aio.Semaphore(0)

    async def run():
        async with aio.TaskGroup() as outer, aio.TaskGroup() as inner:
            for group in outer, inner:
                group.create_task(hang(aio, started, log))

    task = aio.create_task(run())
    await started.acquire()
    await started.acquire()
    task.cancel()
    return await outcome(task), log


async def time_limits(aio):
    async def limited(delay, change):
        async with aio.timeout(delay) as limit:
            change(limit)
            await aio.sleep(0.003 if limit.when() is None else 60)
        return limit.expired()

    async def nested():
        async with aio.timeout(0.002):
            with contextlib.suppress(TimeoutError):
                async with aio.timeout(60):
                    await hang(aio)

    now = aio.get_running_loop().time()
    attempts = [limited(0.001, repr), limited(-1, repr), limited(None, repr), nested()]
    attempts += [limited(0, lambda it: it.reschedule(None))]
    attempts += [limited(60, lambda it: it.reschedule(now))]
    return [await outcome(each) for each in attempts], aio.current_task().cancelling()


async def a_limit_never_outlives_its_block(aio):
    async def flirt():
        for turn in range(30):
            with contextlib.suppress(TimeoutError):
                async with aio.timeout(0.0001):
                    await aio.sleep(turn * 0.000005)
            await aio.sleep(0)
        return aio.current_task().cancelling()

    return await aio.gather(*(flirt() for _ in range(8)))


async def tasks_keep_their_variables(aio):
    variable = contextvars.ContextVar("variable")
    variable.set("parent")

    async def child(number):
        inherited, me = variable.get(), aio.current_task()
        variable.set(number)
        for _ in range(20):
            await aio.sleep(0)
            assert (variable.get(), aio.current_task()) == (number, me)
        return inherited, await aio.to_thread(variable.get)

    async def look():
        return variable.get("unset")

    apart = aio.create_task(look(), context=contextvars.Context())
    return await aio.gather(*map(child, range(16))), variable.get(), await apart


async def callbacks_and_timers(aio):
    loop, calls = aio.get_running_loop(), aio.Queue()
    due = loop.time() + 0.003
    never = loop.call_later(60, calls.put_nowait, "cancelled")
    never.cancel()
    timer = loop.call_at(due, lambda: calls.put_nowait(loop.time() >= due - 1e-6))
    seen = [await calls.get()]
    for schedule in loop.call_soon, loop.call_soon_threadsafe:
        schedule(calls.put_nowait, schedule is None)
        seen.append(await calls.get())
    return seen, never.cancelled(), timer.when() == due, calls.empty(), loop.is_running()


async def errors_that_nobody_sees(aio):
    loop, reports = aio.get_running_loop(), aio.Queue()
    loop.set_exception_handler(lambda _, it: reports.put_nowait(described(it["exception"])))
    loop.call_soon(lambda: 1 / 0)
    seen = [await reports.get()]
    aio.Future().set_exception(KeyError("dropped"))
    gc.collect(0)
    return seen, await reports.get()


async def threads(aio):
    loop, meeting = aio.get_running_loop(), threading.Barrier(4)

    def call_back(coroutine):
        return aio.run_coroutine_threadsafe(coroutine, loop).result()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        seen = [
            await loop.run_in_executor(pool, pow, 2, 3),
            await aio.wrap_future(pool.submit(int)),
        ]
    seen += [await outcome(aio.to_thread(int, "x")), await aio.to_thread(call_back, give(1))]
    seen.append(await outcome(aio.to_thread(call_back, fail(KeyError(2)))))
    return seen, sorted(await aio.gather(*(aio.to_thread(meeting.wait) for _ in range(4))))


async def cancellation_crosses_threads(aio):
    loop, started, ended = aio.get_running_loop(), aio.Event(), aio.Event()

    async def remote():
        try:
            started.set()
            await aio.Future()
        finally:
            ended.set()

    future = await aio.to_thread(aio.run_coroutine_threadsafe, remote(), loop)
    await started.wait()
    await aio.to_thread(future.cancel)
    plain, cancelled = concurrent.futures.Future(), aio.Event()
    plain.add_done_callback(lambda _: loop.call_soon_threadsafe(cancelled.set))
    aio.wrap_future(plain).cancel()
    return await ended.wait(), await cancelled.wait(), plain.cancelled()


async def the_tasks_of_a_loop(aio):
    tasks = await hanging(aio, 3)
    return aio.all_tasks() == {*tasks, aio.current_task()}, len(tasks[0].get_stack())
