"""A stored pickle names a public class or function by the private module that it was in."""

import pytest

import treadle
from treadle._backends.submission import Submission
from treadle._pickling import PYTHON_VERSION, Nested, Pickled, dump

# As in the release with the store's format 3.
RELEASED = {
    "_activity": "Span",
    "_client": "Client connect",
    "_current": "Context Current current",
    "_executor.executor": "Executor",
    "_job": "ItemError Job",
    "_local": "local",
    "_pickling.shared": "Shared",
    "_profile": "Diagnosis Profile",
    "_results": "Batch Results",
    "_sources": "Files csv jsonl lines parquet",
    "_status": "JobState JobStatus",
    "_streams.stream": "Stream",
    "_task": "task",
    "_timeline.timeline": "Timeline",
}


def reference(module, name):
    return f"c{module}\n{name}\n.".encode()


@pytest.mark.parametrize("python", [PYTHON_VERSION, "3.10"])
def test_each_released_name_loads_also_from_a_pickle_within_a_pickle(python):
    for module, names in RELEASED.items():
        for name in names.split():
            data = reference(f"treadle.{module}", name)
            for each in (data, dump(Nested(data), "")):
                assert Pickled(each, (), "it", python).load() is getattr(treadle, name)


def test_a_job_whose_function_has_moved_runs(client):
    job = Submission(client._server, client._options, int)
    job.pack(job.spec.call.arguments, (("a.txt",), {}), "")
    job.mark(job.spec.call.function)
    job.spec.call.function.data.embedded = reference("treadle._sources", "lines")
    assert client.job(job.submit()).result() == treadle.lines("a.txt")


@pytest.mark.parametrize("module", ["treadle._job", "treadles._job", "gone"])
def test_a_name_that_was_never_ours_is_an_error(module):
    with pytest.raises(treadle.SerializationError, match="cannot load it"):
        Pickled(reference(module, "Nothing"), (), "it", PYTHON_VERSION).load()
