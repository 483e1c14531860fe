"""What `import treadle` offers, and what it leaves unloaded."""

import sys

import treadle
import treadle.dask
from tests.harness import run


def test_the_public_names():
    assert [name for name in treadle.__all__ if getattr(treadle, name)] == [
        *("Batch", "ChanClosed", "Client", "Context", "ContextCancelled", "Current", "Deadlock"),
        *("Diagnosis", "Executor", "Files", "ItemError", "Job"),
        *("JobCancelled", "JobNotFound", "JobState", "JobStatus", "JobTimedOut", "LimitExceeded"),
        *("Options", "Profile", "RemoteError", "Results", "SerializationError", "Shared", "Span"),
        *("Stream", "StreamBroken", "Timeline", "TreadleError", "Unauthenticated"),
        *("Unavailable", "WorkerCrashed"),
        *("__version__", "connect", "csv", "current", "jsonl", "lines", "local", "parquet", "task"),
    ]


def test_importing_it_does_not_import_grpc():
    script = "import sys, treadle; treadle.Client, treadle.lines; print('grpc' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout == "False\n"


def test_importing_treadle_does_not_import_dask():
    script = "import sys, treadle; treadle.Client; print({'dask', 'distributed'} & {*sys.modules})"
    assert run(sys.executable, "-c", script).stdout == "set()\n"
