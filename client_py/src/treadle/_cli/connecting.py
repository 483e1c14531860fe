"""The options that name a daemon."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import treadle

from .exits import Exit, fail, reporting_errors

Command = Callable[..., None]


def daemon_options(command: Command) -> Command:
    """Gives a command `address`, `token` and `ca_file`."""

    @click.option(
        "--address", envvar="TREADLE_ADDRESS", show_envvar=True, help="unix:PATH or HOST:PORT."
    )
    @click.option(
        "--token-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The token, for TCP; or set TREADLE_TOKEN.",
    )
    @click.option(
        "--ca-file",
        envvar="TREADLE_CA_FILE",
        show_envvar=True,
        help="Use TLS, trusting these certificates.",
    )
    @functools.wraps(command)
    def wrapper(token_file: Path | None, **rest: Any) -> None:
        with reporting_errors():
            token = token_file.read_text("utf-8", "replace") if token_file else None
        return command(token=token or os.getenv("TREADLE_TOKEN"), **rest)

    return wrapper


def connected(command: Command, *, or_local: bool = False) -> Command:
    """Gives a command those options, and a client as its first argument."""

    @daemon_options
    @functools.wraps(command)
    def wrapper(address: str | None, token: str | None, ca_file: str | None, **rest: Any) -> None:
        def open_client(**local_flags: Any) -> treadle.Client:
            if address is None and or_local:
                return treadle.local(**local_flags)
            if address is None:
                fail(Exit.USAGE, "no daemon is named: pass --address, or set TREADLE_ADDRESS")
            return treadle.connect(address, token=token, ca_file=ca_file)

        with reporting_errors():
            if or_local:
                return command(open_client, private=address is None, **rest)
            with open_client() as client:
                return command(client, **rest)

    return wrapper
