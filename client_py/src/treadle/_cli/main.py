"""The commands and their arguments."""

import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import treadle
from treadle._api.job import with_rows
from treadle._api.timeline.viewer import Viewer
from treadle._backends.daemon.handle import DaemonHandle
from treadle._files.output import Output
from treadle._text import printable

from . import live, output
from .connecting import connected, daemon_options
from .exits import Exit, fail, fail_with, reporting_errors
from .job_file import load_job
from .sources import open_source, source_options

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
top_option = click.option(
    "--top",
    type=click.IntRange(min=0),
    help="How many rows to print; 0 for all.  [default: 20; with --json, all]",
)
output_option = click.option(
    "-o",
    "--output",
    "target",
    metavar="FILE",
    help="Write a .jsonl, .csv or .parquet file instead.",
)
workers_option = click.option(
    "--workers", type=click.IntRange(1, 4096), help="For a private daemon."
)
script_type = click.Path(exists=True, dir_okay=False, path_type=Path)
job_argument = click.argument("job_id", metavar="JOB")
queue_argument = click.argument("queue", default="default")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(treadle.__version__, message="treadle %(version)s")
def main() -> None:
    """Runs and inspects jobs on a Treadle daemon.

    Exits with 1 if the job or request failed, 2 on bad input, 3 if the daemon cannot be reached or
    refuses the token, and 4 if a wait ran out.
    """
    sys.set_int_max_str_digits(0)  # A result is printed whole.


@main.command()
@click.argument("script", metavar="JOB.py", type=script_type)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@source_options
@click.option("--skip-errors", is_flag=True, help="Leave out the items that fail, and count them.")
@output_option
@workers_option
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait.")
@top_option
@json_option
@functools.partial(connected, or_local=True)
def mapreduce(
    open_client: Callable[..., treadle.Client],
    *,
    private: bool,
    script: Path,
    files: tuple[str, ...],
    skip_errors: bool,
    target: str | None,
    workers: int | None,
    detach: bool,
    top: int | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Runs a MapReduce over the lines or rows of files, globs or folders; "-" is standard input.

    JOB.py defines `mapper`, and may define `combine` and `reduce`. With no address, a private
    daemon runs the job.
    """
    if detach and target:
        fail(Exit.USAGE, "--detach writes nothing; pass --output to `treadle result`")
    if detach and private:
        fail(Exit.USAGE, "--detach needs a daemon that stays: pass --address")
    _check_workers(workers, private)
    functions = load_job(script)
    with open_source(files, **reading) as source, open_client(workers=workers) as client:
        job = client.options(
            name=printable(script.stem), on_error="skip" if skip_errors else "raise", output=target
        ).map_reduce(source, **functions)
        if detach:
            return output.print_json({"id": job.id}) if as_json else click.echo(job.id)
        try:
            return _print_result(job, None, top, as_json)
        except KeyboardInterrupt:
            job.cancel()
            raise


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", metavar="SCRIPT.py", type=script_type)
@click.argument("arguments", metavar="[ARG]...", nargs=-1)
@workers_option
@functools.partial(connected, or_local=True)
def run(
    open_client: Callable[..., treadle.Client],
    *,
    private: bool,
    script: Path,
    arguments: tuple[str, ...],
    workers: int | None,
) -> None:
    """Runs a whole script as a job, prints what it writes, and exits with its status.

    All that follows SCRIPT.py is the script's. With no address, a private daemon runs the job.
    """
    from . import running

    _check_workers(workers, private)
    with open_client(workers=workers) as client:
        sys.exit(running.run(client, script, arguments))


def _check_workers(workers: int | None, private: bool) -> None:
    if workers and not private:
        fail(Exit.USAGE, "--workers is for a private daemon; the one at --address has its own")


def _print_result(job: treadle.Job, timeout: float | None, top: int | None, as_json: bool) -> None:
    saved = with_rows(job._handle).output
    try:
        value = job.result(timeout, progress=sys.stderr.isatty())
    except (treadle.Unavailable, treadle.Unauthenticated, treadle.JobNotFound):
        raise
    except Exception as error:
        state = job.status().state
        # The job's own code may raise TimeoutError too.
        if isinstance(error, TimeoutError) and state != "failed":
            fail(Exit.NOT_FINISHED, str(error))
        if saved is not None and state not in ("failed", "cancelled"):
            fail(Exit.FAILED, f"cannot write {saved.given}: {error}")
        fail_with(Exit.FAILED, f"job {job.id} {state}", error)
    status = job.status()
    if saved is None:
        output.print_result(status.kind, value, top=top, as_json=as_json)
    if status.failed_items:
        output.print_skipped(status.failed_items, job.errors())


@main.command()
@click.option("--state", type=click.Choice([state.value for state in treadle.JobState]))
@click.option("--queue")
@click.option("--name")
@click.option(
    "--limit", type=click.IntRange(min=0), help="0 for all.  [default: 50; with --json, all]"
)
@json_option
@connected
def jobs(client: treadle.Client, *, limit: int | None, as_json: bool, **filters: Any) -> None:
    """Lists jobs, newest first."""
    statuses = client.statuses(**filters)
    limit = (None if as_json else 50) if limit is None else limit or None
    shown = list(itertools.islice(statuses, limit))
    (output.print_json if as_json else output.print_jobs)(shown)
    if next(statuses, None) is not None:
        click.echo(f"the newest {limit} jobs; --limit 0 shows all", err=True)


@main.command()
@job_argument
@json_option
@connected
def status(client: treadle.Client, *, job_id: str, as_json: bool) -> None:
    """Shows a job's state and progress."""
    (output.print_json if as_json else output.print_status)(client.job(job_id).status())


@main.command()
@job_argument
@click.option(
    "--timeout", type=click.FloatRange(min=0), help="Seconds to wait.  [default: for ever]"
)
@output_option
@top_option
@json_option
@connected
def result(
    client: treadle.Client,
    *,
    job_id: str,
    timeout: float | None,
    target: str | None,
    top: int | None,
    as_json: bool,
) -> None:
    """Waits for a job, and prints or writes its result."""
    handle = DaemonHandle(client._server, job_id)
    handle.output = Output(target) if target else None
    _print_result(treadle.Job(handle), timeout, top, as_json)


@main.command()
@job_argument
@json_option
@connected
def cancel(client: treadle.Client, *, job_id: str, as_json: bool) -> None:
    """Stops a job."""
    job = client.job(job_id)
    if not job.cancel():
        fail(Exit.FAILED, f"job {job.id} had already {job.status().state}")
    output.print_json(job.status()) if as_json else click.echo(f"job {job.id} cancelled")


@main.command()
@job_argument
@connected
def retry(client: treadle.Client, *, job_id: str) -> None:
    """Queues a finished job again, for the items that have no value."""
    click.echo(f"job {client.job(job_id).retry().id} queued")


@main.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has finished.")
@connected
def logs(client: treadle.Client, *, job_id: str, follow: bool) -> None:
    """Prints what a job has printed or logged."""
    for text in client.job(job_id).stream_logs(follow=follow):
        click.echo(printable(text, keep="\n\t"), nl=False)


@main.command()
@click.argument("job_id", metavar="[JOB]", required=False)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    help="Show at most so many, up to the latest work.  [default: 10; with JOB, all]",
)
@click.option("-f", "--follow", is_flag=True, help="Keep it live, until JOB has finished.")
@json_option
@connected
def timeline(
    client: treadle.Client,
    *,
    job_id: str | None,
    seconds: float | None,
    follow: bool,
    as_json: bool,
) -> None:
    """Draws what each worker did, lately or during a job."""
    if follow and as_json:
        fail(Exit.USAGE, "--json prints the spans once, so it cannot go with --follow")
    viewer = Viewer(client._server, job_id, seconds, None)
    found = viewer.look()
    if not viewer.is_recording:
        fail(Exit.FAILED, str(found.missing))
    if as_json:
        output.print_spans(found)
    elif follow:
        live.follow(viewer, found)
    else:
        found.show()


@main.command()
@queue_argument
@connected
def pause(client: treadle.Client, *, queue: str) -> None:
    """Starts no more of a queue's jobs. Those that are running go on."""
    client.pause(queue)
    click.echo(f"queue {printable(queue)} paused")


@main.command()
@queue_argument
@connected
def resume(client: treadle.Client, *, queue: str) -> None:
    """Starts a paused queue's jobs again."""
    client.resume(queue)
    click.echo(f"queue {printable(queue)} resumed")


@main.command()
@json_option
@daemon_options
def doctor(*, address: str | None, token: str | None, ca_file: str | None, as_json: bool) -> None:
    """Checks the address, token, versions, GIL and disk, and says what to do about each fault.

    With no address it checks the server that is installed here. Exits with 1 on a fault.
    """
    from .doctor.checks import examine

    with reporting_errors():
        findings = list(examine(address, token, ca_file))
    (output.print_json if as_json else output.print_findings)(findings)
    if any(finding.level == "fault" for finding in findings):
        sys.exit(Exit.FAILED)
