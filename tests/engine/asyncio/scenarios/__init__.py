"""Programs that must do the same on the standard asyncio and on treadle.asyncio.

Each is given the module, and returns what it has seen. None depends on the order in which tasks
that are ready run, or shares state without a lock.
"""


async def outcome(awaitable):
    """Its value; or its exception's type and arguments, with those of a group's members."""
    try:
        return await awaitable
    except BaseException as error:
        return described(error)


def described(error):
    if hasattr(error, "exceptions"):
        return type(error).__name__, sorted(map(described, error.exceptions))
    return type(error).__name__, error.args


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return type(error).__name__
    return None


async def fail(error):
    raise error


async def give(value):
    return value


async def hang(aio, started=None, log=None):
    try:
        if started is not None:
            started.release()
        await aio.Future()
    except aio.CancelledError as error:
        if log is not None:
            log.append(error.args)
        raise


async def hanging(aio, count, log=None):
    """Tasks that have started."""
    started = aio.Semaphore(0)
    tasks = [aio.create_task(hang(aio, started, log)) for _ in range(count)]
    for _ in tasks:
        await started.acquire()
    return tasks
