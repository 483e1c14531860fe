"""The command and its arguments."""

import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import click

import treadle

from . import driver, report
from .load import Load
from .requests import WORKS

_MOST_CLIENTS = 10_000
_CLIENTS_AT_A_RATE = 64


def _positive(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (value > 0 and math.isfinite(value)):
        raise click.BadParameter(f"{value:g} is not a positive, finite number.")
    return value


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.argument("clients", metavar="N", type=click.IntRange(1, _MOST_CLIENTS), required=False)
@click.option(
    "--chunk-size",
    "sizes",
    metavar="LO HI",
    type=click.IntRange(min=1),
    nargs=2,
    help="Each request's words, or steps.  [default: 1000 3000; for crunch, 2000000 4000000]",
)
@click.option(
    "--work",
    type=click.Choice(list(WORKS)),
    default="words",
    show_default=True,
    help="A word count, or a CPU-heavy loop.",
)
@click.option("--seed", default=1, show_default=True, help="For the sizes and the words.")
@click.option("--rate", type=float, callback=_positive, help="Send so many a second.")
@click.option("--duration", type=float, callback=_positive, help="Seconds to keep up --rate.")
@click.option("--own-connections", is_flag=True, help="Give each request its own connection.")
@click.option(
    "--timeout",
    default=60.0,
    callback=_positive,
    show_default=True,
    help="Seconds to wait for an answer, or through an outage.",
)
@click.option("--workers", type=click.IntRange(1, 4096), help="For a private daemon.")
@click.option("--gil", type=click.Choice(["on", "off"]), help="For a private daemon.")
@click.option("--compare-gil", is_flag=True, help="Run the load with the GIL on, and then off.")
@click.option(
    "--address", envvar="TREADLE_ADDRESS", show_envvar=True, help="unix:PATH or HOST:PORT."
)
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The token, for TCP; or set TREADLE_TOKEN.",
)
@click.option("--ca-file", help="Use TLS, trusting these certificates; or set TREADLE_CA_FILE.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@click.version_option(treadle.__version__, message="treadle-loadtest %(version)s")
def main(
    *,
    clients: int | None,
    sizes: tuple[int, int] | None,
    work: str,
    seed: int,
    rate: float | None,
    duration: float | None,
    own_connections: bool,
    timeout: float,
    workers: int | None,
    gil: str | None,
    compare_gil: bool,
    address: str | None,
    token_file: Path | None,
    ca_file: str | None,
    as_json: bool,
) -> None:
    """Sends N requests at once to a Treadle daemon, and checks and times every answer.

    With --rate and --duration it sends them on a schedule, and N, by default 64, is the most in
    flight. With no address it starts a private daemon.

    Exits with 1 if an answer was wrong or a request failed, 2 on bad input, and 3 if the daemon
    cannot be reached or refuses the token.
    """
    low, high = sizes or WORKS[work].default_sizes
    for broken, rule in (
        (low > high, f"--chunk-size needs LO no greater than HI, not {low} and {high}"),
        ((rate is None) != (duration is None), "--rate and --duration go together"),
        (math.isinf((rate or 0) * (duration or 0)), "--rate times --duration is too many requests"),
        (clients is None and rate is None, "give N, or --rate and --duration"),
        (compare_gil and gil, "--compare-gil runs both modes, so it takes no --gil"),
        (
            address and (compare_gil or gil or workers),
            "--compare-gil, --gil and --workers are for a private daemon, "
            "so they cannot go with --address or TREADLE_ADDRESS",
        ),
        (not address and (token_file or ca_file), "--token-file and --ca-file need --address"),
    ):
        if broken:
            raise click.UsageError(rule)
    load = Load(
        clients=clients or _CLIENTS_AT_A_RATE,
        sizes=(low, high),
        work=work,
        seed=seed,
        rate=rate,
        duration=duration or 0,
        own_connections=own_connections,
        timeout=timeout,
    )

    with _reporting_errors():
        driver.allow_many_connections()
        if address:
            token = token_file.read_text("utf-8") if token_file else None
            runs = [_run_at(load, address, token, ca_file)]
        else:
            modes = ("on", "off") if compare_gil else (gil,)
            runs = [_run_privately(load, workers, mode) for mode in modes]
        (report.print_json if as_json else report.print_table)(load, runs)
    if problems := [problem for run in runs for problem in run.tally.problems]:
        bad = sum(run.tally.wrong + run.tally.failed for run in runs)
        _fail(1, f"{bad:,} of {load.total * len(runs):,} requests went wrong", *problems)


def _run_at(load: Load, address: str, token: str | None, ca_file: str | None) -> driver.Run:
    connect = functools.partial(treadle.connect, address, token=token, ca_file=ca_file)
    connect().close()  # Without a timeout, it gives up on a wrong address in a moment.
    patiently = functools.partial(connect, timeout=load.timeout)
    with patiently() as client:
        return driver.run(load, client, patiently)


def _run_privately(load: Load, workers: int | None, gil: str | None) -> driver.Run:
    with treadle.local(workers, gil=gil) as client:
        return driver.run(load, client)


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    # Nobody misses the jobs of a run that is cut short.
    warnings.filterwarnings("ignore", "the client has closed, and dropped", RuntimeWarning)
    try:
        yield
    except (treadle.Unavailable, treadle.Unauthenticated) as error:
        _fail(3, str(error))
    except treadle.TreadleError as error:
        _fail(1, str(error))
    except TimeoutError as error:
        _fail(1, f"the warm-up ran out of time: {error}")
    except BrokenPipeError:
        raise  # Click ends quietly.
    except (OSError, ValueError) as error:
        _fail(2, str(error))
    except KeyboardInterrupt:
        _fail(130, "interrupted")


def _fail(status: int, *messages: str) -> NoReturn:
    for line in "\n".join(messages).splitlines():
        click.echo(f"treadle-loadtest: {line if line.isprintable() else ascii(line)}", err=True)
    sys.exit(status)
