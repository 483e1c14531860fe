"""Turns errors into one message and an exit status."""

import contextlib
import enum
import sys
import traceback
from collections.abc import Iterator
from typing import NoReturn

import click

from treadle._errors import TreadleError, Unauthenticated, Unavailable
from treadle._text import printable


class Exit(enum.IntEnum):
    FAILED = 1
    USAGE = 2
    NO_DAEMON = 3
    NOT_FINISHED = 4
    INTERRUPTED = 130


def fail(status: Exit, message: str) -> NoReturn:
    click.echo("treadle: " + printable(message.rstrip(), keep="\n"), err=True)
    sys.exit(status)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """For the command's own errors. A job's are for `fail_with`."""
    try:
        yield
    except (Unavailable, Unauthenticated) as error:
        fail(Exit.NO_DAEMON, str(error))
    except TreadleError as error:
        fail(Exit.FAILED, str(error))
    except BrokenPipeError:
        raise  # Click ends quietly.
    except (OSError, ValueError, LookupError) as error:
        fail(Exit.USAGE, str(error))
    except KeyboardInterrupt:
        fail(Exit.INTERRUPTED, "interrupted")


def fail_with(status: Exit, what: str, error: BaseException) -> NoReturn:
    """Shows the frames of the user's code, without the command's own that lead to them."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("treadle.", "runpy")
    ):
        frames = frames.tb_next
    fail(status, f"{what}\n{''.join(traceback.format_exception(type(error), error, frames))}")
