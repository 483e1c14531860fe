"""A job that names no runtime runs where its imports work."""

import contextlib
import importlib
import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

import treadle
from tests.harness import ROOT, run, write_files
from tests.harness.network import TOKEN, on_tcp
from treadle import routines
from treadle._rpc import methods
from treadle.v1 import job_pb2, service_pb2

pytestmark = pytest.mark.threads_only


def place_of(job):
    job.result()
    status = job.status()
    return status.runtime, status.runtime_reason


def imports_within():
    import pandas

    return pandas.__version__


@pytest.mark.parametrize("durable", [True, False])
def test_each_job_goes_where_its_own_imports_are(client, durable):
    view, lacking = client.options(durable=durable), ("client", "the threads' Python lacks pandas")
    for _ in range(2):
        assert place_of(view.submit(abs, 1)) == ("threads", "that is the default")
        assert place_of(view.submit(imports_within)) == lacking
        assert place_of(view.submit(len, pd.Series([1]))) == lacking
    assert place_of(view.map(len, [[], pd.Series([1])])) == lacking
    assert place_of(view.map(len, view.map(lambda n: pd.Series([n]), range(3)))) == lacking
    for value in (pd.Timestamp(0), pd.Timedelta(0), pd.NaT, pd.NA):
        assert place_of(view.submit(str, value)) == place_of(view.map(str, [value])) == lacking
    by_id = client.job(client.map(lambda n: pd.Series([n]), range(3)).id)
    assert place_of(view.map(len, by_id))[0] == "client"
    assert place_of(view.options(runtime=True).submit(int)) == ("client", "the job asks for it")
    with pytest.raises(ModuleNotFoundError, match="runtime="):
        view.options(runtime="threads").submit(imports_within).result()


def test_a_decision_is_kept_until_a_missing_module_appears(client, folder, monkeypatch):
    def job():
        with contextlib.suppress(ImportError):
            import appears_later  # noqa: F401
        return treadle.current().index

    monkeypatch.syspath_prepend(folder)
    with treadle.connect(client.address) as own:
        assert place_of(own.submit(job))[0] == place_of(own.submit(job))[0] == "threads"
        with monkeypatch.context() as patch:
            patch.setattr(own._server.bundler, "reach", None)
            assert place_of(own.submit(job))[0] == "threads"
        write_files(folder, {"appears_later.py": "import pandas"})
        importlib.invalidate_caches()
        assert place_of(own.submit(job))[0] == "client"


def test_a_job_with_routines_stays_on_the_threads(client):
    def job():
        try:
            import pandas  # noqa: F401
        except ImportError:
            return routines.go(abs, -1).result()

    runtime, reason = place_of(client.submit(job))
    assert (runtime, "uses routines" in reason) == ("threads", True)


def test_an_import_in_one_of_the_users_modules_counts_and_the_command_says_so(
    client, script, folder
):
    files = {"a.py": "import b\ndef f(): return b.g()", "c.py": "def f(): 'import pandas'"}
    write_files(folder, {**files, "b.py": "def g():\n  import pandas\n  return 1"})
    source = """
        import a, c
        for job in client.submit(a.f), client.submit(c.f):
            print(job.id, job.result(), job.status().runtime)
    """
    first, second = (line.split() for line in script(source).splitlines())
    assert (first[1:], second[1:]) == (["1", "client"], ["None", "threads"])
    shown = run(
        "treadle", "status", first[0], env={**os.environ, "TREADLE_ADDRESS": client.address}
    )
    assert "client (the threads' Python lacks pandas)" in shown.stdout


def install(folder, name, version, text=""):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {f"{name}.py": f"VERSION = {version!r}\n{text}"}
    write_files(folder, {**files, f"{name}-{version}.dist-info/METADATA": metadata})


def test_another_version_and_a_need_for_the_gil_lead_to_processes(start, script, folder):
    ours, theirs = folder / "ours/site-packages", folder / "theirs"
    needs_gil = "import sys\nsys._is_gil_enabled = lambda: True"
    for name, version, text in ("older", "1", ""), ("same", "2", ""), ("locked", "2", needs_gil):
        install(ours, name, "2")
        install(theirs, name, version, text)
    source = f"""
        import sys
        sys.path.append({str(ours)!r})
        import locked, older, same
        for module in older, same, locked:
            job = client.submit(getattr, module, "VERSION")
            print(job.result(), job.status().runtime_reason)
    """
    assert script(source, address=start(env={"PYTHONPATH": str(theirs)}).address).splitlines() == [
        "2 older is 2 here, but 1 on the threads",
        "2 that is the default",
        "2 locked needs the GIL",
    ]


def test_a_binary_of_the_users_own_leads_to_processes(script, folder):
    binary = f"native/fast{sysconfig.get_config_var('EXT_SUFFIX')}"
    header = Path(sys.executable).read_bytes()[:64]
    write_files(folder, {"native/__init__.py": "def f(): return 2", binary: header})
    source = """
        import native
        job = client.submit(native.f)
        print(job.result(), job.status().runtime_reason)
    """
    assert script(source) == f"2 {binary} is compiled for the client's Python\n"


def refusal_of_a_python(client):
    python = job_pb2.ClientPython(executable=os.fsencode(sys.executable))
    spec = job_pb2.JobSpec(call={"name": "add"}, options={"runtime": "client", "python": python})
    request = service_pb2.SubmitJobsRequest(submissions=[{"spec": spec}])
    with pytest.raises(treadle.TreadleError) as refusal:
        client._connection.call(methods.SUBMIT_JOBS, request)
    return str(refusal.value)


def test_a_remote_client_may_name_no_python_and_is_told_the_remedy(start, folder):
    with treadle.connect(on_tcp(start, folder).tcp_address, token=TOKEN) as client:
        with pytest.raises(ModuleNotFoundError, match=r"'pandas'.*pip install.*runtime="):
            client.submit(imports_within).result()
        with pytest.raises(treadle.TreadleError, match="unix socket"):
            client.options(runtime=True).submit(int)
        assert "unix socket" in refusal_of_a_python(client)
        assert not client._server.environment().executable


def test_registered_only_takes_no_python(start):
    daemon = start("--register=examples.tasks", "--registered-only", env={"PYTHONPATH": str(ROOT)})
    with daemon.connect() as client:
        assert not client._server.info.allows_client_python
        assert "own Python" in refusal_of_a_python(client)


def test_a_queued_job_whose_python_has_gone_fails_with_that_cause(client, script, folder, queue):
    venv.create(folder / "env", system_site_packages=True, symlinks=True)
    source = f"print(client.options(runtime=True, queue={queue!r}).submit(int).id)"
    client.pause(queue)
    job = client.job(script(f"\n{source}", python=folder / "env/bin/python").strip())
    shutil.rmtree(folder / "env")
    client.resume(queue)
    with pytest.raises(treadle.TreadleError, match=r"env/bin/python.*No such file"):
        job.result()
