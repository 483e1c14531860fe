"""What `treadle.asyncio` is in an engine: asyncio's API, with tasks stepped on all workers.

The stored pickles of nested jobs may name these modules, so their paths stay.
"""

from .futures import Future, wrap_future
from .groups import TaskGroup
from .locks import Barrier, BoundedSemaphore, Condition, Event, Lock, Semaphore
from .loop import Handle, run
from .queues import LifoQueue, PriorityQueue, Queue
from .running import get_running_loop
from .streams import (
    StreamReader,
    StreamReaderProtocol,
    open_connection,
    open_unix_connection,
    start_server,
    start_unix_server,
)
from .tasks import (
    Task,
    all_tasks,
    create_task,
    current_task,
    ensure_future,
    run_coroutine_threadsafe,
    sleep,
)
from .threads import to_thread
from .timeouts import Timeout, timeout, timeout_at
from .transports import Server
from .waiting import as_completed, gather, shield, wait, wait_for

TimerHandle = Handle
get_event_loop = get_running_loop

__all__ = [
    "Barrier",
    "BoundedSemaphore",
    "Condition",
    "Event",
    "Future",
    "Handle",
    "LifoQueue",
    "Lock",
    "PriorityQueue",
    "Queue",
    "Semaphore",
    "Server",
    "StreamReader",
    "StreamReaderProtocol",
    "Task",
    "TaskGroup",
    "Timeout",
    "TimerHandle",
    "all_tasks",
    "as_completed",
    "create_task",
    "current_task",
    "ensure_future",
    "gather",
    "get_event_loop",
    "get_running_loop",
    "open_connection",
    "open_unix_connection",
    "run",
    "run_coroutine_threadsafe",
    "shield",
    "sleep",
    "start_server",
    "start_unix_server",
    "timeout",
    "timeout_at",
    "to_thread",
    "wait",
    "wait_for",
    "wrap_future",
]
