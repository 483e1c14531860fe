"""What server/engine/fibers/ defines. A `timeout` is in seconds, and None is for ever."""

from collections.abc import Callable, Iterable
from select import poll
from typing import Any, Generic, NoReturn, TypeVar

from typing_extensions import Self

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_Handle = TypeVar("_Handle", bound=Handle[Any])
_Context = TypeVar("_Context", bound=Context)
_Builtin = TypeVar("_Builtin")

IN_ENGINE: bool
HAS_FIBERS: bool

def refuse() -> NoReturn: ...

class Chan(Generic[_T]):
    def _set_capacity(self, capacity: int) -> None: ...
    def send(self, value: _T, timeout: float | None = None) -> None:
        """Waits for a receiver, or for room. Raises ChanClosed, or TimeoutError."""
    def recv(self, timeout: float | None = None) -> _T:
        """Waits for a value. Raises ChanClosed once there can be none, or TimeoutError."""
    def try_send(self, value: _T) -> bool:
        """Sends only if that takes no waiting, and returns whether it did."""
    def try_recv(self) -> tuple[_T | None, bool]:
        """A value and True; or None and False, if it would have to wait."""
    def close(self) -> None:
        """Fails all sends, waiting or future. Buffered values can still be received."""
    def _is_closed(self) -> bool: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> _T: ...
    def __len__(self) -> int: ...

class Mutex:
    def acquire(self, timeout: float | None = None) -> bool:
        """Returns False if `timeout` seconds pass first."""
    def release(self) -> None:
        """Lets the next in."""
    def locked(self) -> bool:
        """Whether it is held."""
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class Context:
    def _derive(self, parent: Context, timeout: float | None) -> None: ...
    def cancel(self) -> None:
        """Ends it, and all that are derived from it."""
    def done(self) -> bool:
        """Whether it has ended."""
    def _expired(self) -> bool: ...
    def deadline(self) -> float | None:
        """When it will end by itself, as time.monotonic() counts."""

class WaitGroup:
    def _add(self, count: int) -> None: ...
    def done(self) -> None:
        """Counts down by one."""

class ErrGroup:
    def _open(self, parent: _Context) -> _Context: ...
    def _set_limit(self, limit: int | None) -> None: ...
    def _first_failed(self) -> Handle[Any] | None: ...

class Timer:
    def _set(self, seconds: float | None, repeat: bool) -> bool:
        """Returns whether it had been set."""

class Handle(Generic[_T_co]):
    def done(self) -> bool:
        """Whether the routine has ended."""
    def _collect(self) -> _T_co: ...

def select(
    cases: tuple[tuple[Any, ...] | None, ...], timeout: float | None
) -> tuple[int, Any] | None:
    """A case is (chan, value) to send, or (source,) for a Chan, Timer, Context, Handle or group.

    In a routine a source may also be a descriptor, which is ready when it can be read.
    """

def spawn(
    kind: type[_Handle],
    function: Callable[..., object],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    group: WaitGroup | ErrGroup | None = None,
    timeout: float | None = None,
) -> _Handle:
    """Gives None instead, if `timeout` passes before the group has room."""

# For treadle_engine.fibers.cooperation. Only a routine may call those that wait.

def intercept(
    builtin: _Builtin,
    replacement: Callable[..., object] | None,
    signals: bool,
    closes: bool = False,
) -> _Builtin:
    """In routines, `builtin(...)` becomes `replacement(original, ...)`. Returns `original`.

    With `signals`, each call of the method, by any thread, wakes a retry() of its object.
    """

def retry(object: object, attempt: Callable[[], object], timeout: float | None) -> bool: ...
def delay_interrupt() -> None:
    """Has the routine interrupted in a moment, and for no reason before then."""

def pause(seconds: float) -> None: ...
def is_ready(fd: int, writing: bool) -> bool: ...
def await_descriptor(fd: int, writing: bool, timeout: float | None) -> bool: ...
def await_descriptors(
    readers: Iterable[int], writers: Iterable[int], timeout: float | None
) -> bool: ...
def kernel_timeout(fd: int, writing: bool) -> float | None:
    """The socket's SO_SNDTIMEO or SO_RCVTIMEO."""

def require_large_frame() -> None:
    """Raises RecursionError unless the stack has room for one."""

def masks_of(poll: poll) -> dict[int, int]: ...
def identity(*ignored: object) -> int:
    """The running routine's, which is odd, as no thread's is; or 0."""

acquire_lock: Callable[..., bool]
acquire_rlock: Callable[..., bool]
release_rlock: Callable[..., None]
ask_rlock: Callable[..., int]
save_rlock: Callable[..., object]
restore_rlock: Callable[..., None]

socket_recv: Callable[..., bytes]
socket_recv_into: Callable[..., int]
socket_send: Callable[..., int]
socket_sendall: Callable[..., None]
