"""The progress bar of `result(progress=True)`."""

import contextlib
from collections.abc import Callable, Iterator

from treadle._text import printable
from treadle.v1 import job_pb2


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[job_pb2.Job], None]]:
    """Gives the function to call with each new status. The bar goes to standard error."""
    if not shown:
        yield lambda job: None
        return

    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=console.Console(stderr=True), redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda job: bar.update(
            task,
            description=printable(job.name),
            completed=job.done,
            total=job.total if job.HasField("total") else None,
        )
