"""Futures, and their bridges to those of concurrent.futures."""

import concurrent.futures
import contextlib
import reprlib
from asyncio import CancelledError, InvalidStateError, isfuture
from typing import TYPE_CHECKING, Any

from treadle_host.failures import Interrupted

from . import native
from .running import get_running_loop

if TYPE_CHECKING:
    from .loop import Loop


class Future[T](native.Future):
    """Setting one that is done is no error if another thread has done that during this step."""

    _source_traceback = None

    def __init__(self, *, loop: Loop | None = None) -> None:
        self._attach(loop or get_running_loop())

    def set_result(self, result: T) -> None:
        if not self._try_set_result(result):
            self._refuse()

    def set_exception(self, exception: BaseException | type[BaseException]) -> None:
        error = exception() if isinstance(exception, type) else exception
        if isinstance(error, StopIteration):
            cause, error = error, RuntimeError("StopIteration cannot be raised into a Future")
            error.__cause__ = error.__context__ = cause
        if not self._try_set_exception(error):
            self._refuse()

    def _refuse(self) -> None:
        if not self._lost_race():
            raise InvalidStateError("invalid state")

    # These are what the standard library asks of a future.
    _asyncio_future_blocking = property(lambda _: True, lambda *_: None)
    _cancel_message = property(native.Future._get_cancel_message)
    _loop = property(native.Future.get_loop)

    def _report_unretrieved(self) -> None:
        error = self.exception()
        if not isinstance(error, Interrupted):
            message = f"{type(self).__name__} exception was never retrieved"
            context = {"message": message, "exception": error, "future": self}
            self.get_loop().call_exception_handler(context)

    def _state_text(self) -> str:
        return "cancelled" if self.cancelled() else "finished" if self.done() else "pending"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._state_text()}>"


class Waiter(Future[Any]):
    """A waiter's place in the standard library's locks and streams.

    Those look at a waiter and then serve it, and another thread may cancel it in between. It then
    counts as served first, which is a case that they know how to undo.
    """

    _served = False

    def _refuse(self) -> None:
        self._served = True

    def cancelled(self) -> bool:
        return super().cancelled() and not self._served


def copy_outcome(source: Any, target: Future[Any]) -> None:
    """`source` is done. It may be of concurrent.futures."""
    if source.cancelled():
        target.cancel()
    elif (error := source.exception()) is None:
        target._try_set_result(source.result())
    elif type(error) is concurrent.futures.CancelledError:
        target._try_set_exception(CancelledError(*error.args))
    else:
        with contextlib.suppress(InvalidStateError):
            target.set_exception(error)


def wrap_future(future: Any, *, loop: Loop | None = None) -> Any:
    if isfuture(future):
        return future
    if not isinstance(future, concurrent.futures.Future):
        raise TypeError(f"a concurrent.futures.Future is expected, not {reprlib.repr(future)}")
    wrapper = (loop or get_running_loop()).create_future()
    wrapper.add_done_callback(lambda it: it.cancelled() and future.cancel())
    future.add_done_callback(lambda it: copy_outcome(it, wrapper))
    return wrapper
