"""The joblib backend."""

import functools
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pyarrow
import pytest
import scipy.sparse
from joblib import Parallel, delayed, parallel_config
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import treadle
import treadle.joblib
from tests.harness import ROOT, ends, run, spin, workers_are_free

JOBS_PYTHON = str(ROOT / ".envs" / "jobs" / "bin" / "python")


pytestmark = pytest.mark.unsanitized  # The engine is in a Python of its own.


@pytest.fixture(scope="module")
def client():
    with treadle.local(workers=3, python=JOBS_PYTHON, runtime={"plain": sys.executable}) as client:
        yield client


@pytest.fixture(autouse=True, params=[None, "threads"], ids=["processes", "threads"])
def backend(client, request):
    with parallel_config(backend="treadle", client=client, runtime=request.param):
        yield request.param


@pytest.fixture
def uploads(client, monkeypatch):
    """The size of each upload of over a megabyte."""
    sizes = []
    transport = client._connection.transport
    call = transport.call

    def counting(method, request, **options):
        if method == "UploadBlob":
            pieces = list(request)
            request = iter(pieces)
            if (size := sum(len(piece.data) for piece in pieces)) > 1 << 20:
                sizes.append(size)
        return call(method, request, **options)

    monkeypatch.setattr(transport, "call", counting)
    return sizes


def test_a_grid_search_gives_the_sequential_results_and_uploads_its_data_once(uploads):
    x, y = make_classification(2000, 100, random_state=0)

    def search():
        tree = DecisionTreeClassifier(max_features=5, random_state=0)
        results = GridSearchCV(tree, {"max_depth": [1, 2, 3, 4]}, cv=3).fit(x, y).cv_results_
        return {name: list(column) for name, column in results.items() if "time" not in name}

    with parallel_config(backend="sequential"):
        expected = search()
    assert not uploads
    assert search() == expected
    assert uploads == [pytest.approx(x.nbytes, rel=0.01)]


def test_many_small_tasks_run_where_they_should_and_return_in_order(client, backend):
    engine = client.submit(os.getpid).result()
    values = Parallel()(delayed(lambda x: (x, os.getpid()))(x) for x in range(3000))
    assert [(x, pid == engine) for x, pid in values] == [(x, bool(backend)) for x in range(3000)]


def test_big_arguments_are_found_in_containers_and_uploaded_once(uploads):
    array = np.arange(600_000.0)[::2]
    matrix = scipy.sparse.csr_array(np.ones((500, 500)))
    table = pyarrow.table({"a": np.arange(200_000)})

    def look(first, nested, *, named):
        arrays = [first, nested[0]["array"], named.data]
        return [(it.sum(), it.flags.writeable) for it in arrays], nested[1].num_rows

    task = delayed(functools.partial(look, array))(({"array": array}, table), named=matrix)
    sums = [(array.sum(), False), (array.sum(), False), (250_000, False)]
    assert Parallel(batch_size=2)([task] * 12) == [(sums, 200_000)] * 12
    assert len(uploads) == 3


def test_an_array_that_changes_between_calls_is_sent_again():
    array = np.zeros(200_000)
    with Parallel() as parallel:
        assert parallel([delayed(np.sum)(array)]) == [0]
        array += 1
        assert parallel([delayed(np.sum)(array)]) == [200_000]


@pytest.mark.parametrize(
    ("settings", "dtype"), [({"mmap_mode": "c"}, int), ({"max_nbytes": None}, int), ({}, object)]
)
def test_a_writable_array_is_its_batchs_own(settings, dtype):
    def bump(array):
        array[0] += 1
        return array[0]

    task = delayed(bump)(np.zeros(200_000, dtype))
    assert Parallel(batch_size=1, **settings)([task] * 5) == [1] * 5


@pytest.mark.parametrize("mode", ["r", "c"])
def test_the_objects_in_a_large_array_are_their_batchs_own(mode):
    array = np.zeros(200_000, object)
    array[0] = []
    task = delayed(lambda it: it[0].append(1) or len(it[0]))(array)
    assert Parallel(batch_size=1, mmap_mode=mode)([task] * 5) == [1] * 5


def test_n_jobs_counts_the_daemons_workers():
    assert [joblib.effective_n_jobs(n) for n in (None, -1, -2, -9, 2)] == [3, 3, 2, 1, 2]
    assert Parallel(n_jobs=1)([delayed(os.getpid)()]) == [os.getpid()]
    with pytest.raises(ValueError, match="no meaning"):
        Parallel(n_jobs=0)([])


def test_n_jobs_limits_how_many_run_at_once(client, gate):
    tasks = [delayed(gate.door.wait)()] * 4
    values = Parallel(n_jobs=2, batch_size=1, return_as="generator")(tasks)
    for _ in range(2):
        visitors = [gate.next(), gate.next()]
        assert client.submit(abs, -1).result() == 1  # On the third worker.
        assert gate.is_empty()
        for visitor in visitors:
            visitor.release()
    assert list(values) == [None] * 4


def test_generators_overlap_and_yield_as_tasks_finish(gate):
    tasks = [delayed(gate.door.wait)(), delayed(abs)(-1)]
    values = Parallel(batch_size=1, return_as="generator_unordered")(tasks)
    assert next(values) == 1
    assert Parallel()([delayed(abs)(-2)]) == [2]
    gate.next().release()
    assert list(values) == [None]


def test_an_exception_stops_the_other_tasks_and_leaves_the_parallel_usable(client, gate):
    door = gate.door

    def busy():
        door.ring()
        spin()

    def fail():
        door.wait()
        raise KeyError("mine")

    with Parallel(batch_size=1) as parallel, ThreadPoolExecutor(1) as thread:
        call = thread.submit(parallel, [delayed(busy)(), delayed(fail)()])
        for visitor in [gate.next(), gate.next()]:
            visitor.release()
        with pytest.raises(KeyError, match="mine"):
            call.result()
        assert parallel([delayed(abs)(-1)]) == [1]
    assert workers_are_free(client, gate)


def test_a_timeout_stops_the_tasks(client, gate):
    with pytest.raises((TimeoutError, multiprocessing.TimeoutError)):
        Parallel(timeout=0.2)([delayed(spin)()] * 9)
    assert workers_are_free(client, gate)


def test_closing_a_generator_stops_the_tasks(client, gate):
    task = delayed(lambda door: door.ring() or spin())(gate.door)
    values = Parallel(return_as="generator")([task])
    gate.next()
    with pytest.warns(UserWarning, match="cancelled"):
        values.close()
    assert workers_are_free(client, gate)


@pytest.mark.parametrize("count", [1, 200_000])
def test_a_late_argument_that_cannot_be_pickled_raises(count):
    locks = np.full(count, threading.Lock())
    with pytest.raises(treadle.SerializationError, match="lock"):
        Parallel(batch_size=1)(delayed(len)(it) for it in [*[""] * 20, locks])


@pytest.mark.parametrize("inner", [None, "treadle"])
def test_a_nested_parallel_stays_in_its_process(inner):
    def outer():
        import treadle.joblib  # noqa: F401

        pids = Parallel(n_jobs=-1, backend=inner)([delayed(os.getpid)()] * 3)
        return set(pids) == {os.getpid()}

    assert Parallel()([delayed(outer)()] * 4) == [True] * 4


def test_a_runtime_runs_the_tasks(client):
    def look(array):
        return sys.prefix, array.sum(), array.flags.writeable

    with parallel_config(backend="treadle", client=client, runtime="plain"):
        assert Parallel()([delayed(look)(np.ones(200_000))]) == [(sys.prefix, 200_000, False)]


@pytest.mark.parametrize(
    ("flags", "prefix"),
    [({}, sys.prefix), ({"python": JOBS_PYTHON}, ROOT / ".envs" / "jobs")],
    ids=["this Python", "an engine with joblib"],
)
def test_a_private_daemon_is_reused_and_stops_at_exit(folder, flags, prefix):
    (folder / "script.py").write_text(f"""if True:
        import joblib, psutil, sys, treadle.joblib
        for _ in range(2):
            with joblib.parallel_config(backend="treadle", workers=1, **{flags}):
                (prefix,) = joblib.Parallel()([joblib.delayed(lambda: sys.prefix)()])
        print(prefix, *(child.pid for child in psutil.Process().children()), sep="\\n")
    """)
    done = run(sys.executable, folder / "script.py")
    assert (done.returncode, done.stderr) == (0, "")
    found, daemon = done.stdout.splitlines()
    assert os.path.samefile(found, prefix)
    assert ends(int(daemon), within=0)


def test_settings_that_do_not_fit_a_client_are_refused(client):
    with pytest.raises(TypeError, match="workers= is for a private daemon"):
        parallel_config(backend="treadle", client=client, workers=2)
    with pytest.raises(TypeError, match=r"must be a treadle\.Client"):
        parallel_config(backend="treadle", client=client.address)
