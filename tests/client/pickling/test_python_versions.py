"""Clients of every supported Python, against the one engine."""

import json
import os
import pickle
import re
import subprocess
import sys
import time

import cloudpickle
import pytest
from jupyter_client.manager import KernelManager

import treadle
from tests.harness import PATIENCE, ROOT, older_python, run
from treadle.v1 import payload_pb2, service_pb2

SHAPES = ROOT / "tests" / "scripts" / "code_shapes.py"
OLDEST = older_python("3.10")


def test_every_shape_of_code_goes_and_comes_back(client, each_python):
    done = run(each_python, SHAPES, client.address)
    assert done.stdout == "all shapes agree 7\n", done.stderr


def test_a_traceback_has_the_scripts_name_and_lines_even_where_the_file_is_not(
    script, folder, each_python
):
    shown = script(
        """
        import os, traceback
        def inner(x):
            return 1 / x
        def leave():
            raise SystemExit(3)
        try:
            client.submit(lambda: inner(0)).result()
        except ZeroDivisionError:
            print(traceback.format_exc())
        os.remove(__file__)
        try:
            client.submit(leave).result()
        except treadle.RemoteError as error:
            print(error.traceback)
        """,
        python=each_python,
    )
    assert f'"{folder}/script.py", line 4, in inner\n    return 1 / x\n' in shown
    assert f'"{folder}/script.py", line 8, in <lambda>\n' in shown
    assert f'"{folder}/script.py", line 6, in leave\n    raise SystemExit(3)\n' in shown


def test_a_script_that_is_edited_while_it_runs_sends_the_code_that_it_is_running(
    script, each_python
):
    source = """
        def version():
            return "first"
        text = open(__file__).read()
        open(__file__, "w").write(text.replace('"first"', '"other"'))
        print(client.submit(version).result())
    """
    assert script(source, python=each_python) == "first\n"


def test_without_source_the_function_is_named_unless_its_bytecode_will_do(script, each_python):
    source = """
        exec("def conjured(): return 1")
        try:
            print(client.submit(lambda: conjured()).result())
        except treadle.SerializationError as error:
            print(error)
    """
    shown = script(source, python=each_python)
    if each_python == sys.executable:
        assert shown == "1\n"
    else:
        assert "no source for the function 'conjured' of <string>" in shown


def test_source_that_has_changed_is_never_run_in_place_of_the_loaded_code(script, folder):
    (folder / "maker.py").write_text("def make():\n    return lambda: 1\n")
    source = """
        import maker
        open("maker.py", "w").write("def make():\\n    return lambda: 2\\n")
        try:
            client.submit(maker.make())
        except treadle.SerializationError as error:
            print(error)
    """
    assert "has changed since it was loaded" in script(source, python=OLDEST)


def test_a_lambda_from_the_command_line_runs(client, each_python):
    source = (
        "import sys, treadle; print(treadle.connect(sys.argv[1]).submit(lambda: 6 * 7).result())"
    )
    assert run(each_python, "-c", source, client.address, "more").stdout == "42\n"


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf# \xc3\xa9\r\nif 1:\r\n\tf = ('\xc3\xa9', lambda: '\xc3\xa9')[1]\r\n",
        b"# coding: latin-1\n\x0c\nf = ('\xe9', lambda: '\xe9')[1]\n",
        "from __future__ import annotations\ndef f():\n"
        "    def g(x: Nowhere): return 'é'\n    return g('\u2028')\n".encode(),
        "f = lambda: \\\n  'é'\n".encode(),
    ],
    ids=["bom-crlf-tabs", "latin-1-form-feed", "future", "first-line"],
)
def test_scripts_as_people_save_them(client, folder, data):
    tail = b"import sys, treadle; print(ascii(treadle.connect(sys.argv[1]).submit(f).result()))"
    (folder / "saved.py").write_bytes(data + tail)
    done = run(OLDEST, folder / "saved.py", client.address)
    assert done.stdout == "'\\xe9'\n", done.stderr


def test_each_job_keeps_a_class_as_it_was_submitted(script, each_python, queue):
    source = f"""
        import time
        class Model:
            def go(self):
                return K
        def run(model):
            time.sleep(0.02)
            return model.go(), hasattr(model, "gone")
        client.pause({queue!r})
        Model.gone, jobs = True, []
        for K in range(4):
            jobs.append(client.options(queue={queue!r}).submit(run, Model()))
            if K == 1:
                del Model.gone
        client.resume({queue!r})
        print([job.result() for job in jobs])
    """
    assert script(source, python=each_python) == "[(0, True), (1, True), (2, False), (3, False)]\n"


def test_a_default_that_only_3_10_allows_still_works(script):
    source = """
        from dataclasses import dataclass
        @dataclass
        class Inner:
            n: int = 1
        @dataclass
        class Outer:
            inner: Inner = Inner(2)
        print(client.submit(lambda: Outer().inner.n).result())
    """
    assert script(source, python=OLDEST) == "2\n"


def test_annotations_that_name_nothing_do_not_stop_a_function(client):
    def annotated(x: OnlyForTypeCheckers, y=2):  # noqa: F821
        return x * y

    assert client.submit(annotated, 3).result() == 6


def test_a_result_with_code_can_be_read_by_another_version_than_submitted_it(client, script):
    job = client.submit(lambda n: lambda x: x * n, 6)
    assert script(f"\nprint(client.job({job.id!r}).result()(7))", python=OLDEST) == "42\n"

    job = client.submit(eval, "lambda: 1", {})
    assert job.result()() == 1
    failed = run(
        OLDEST.replace("bin/python", "bin/treadle"), "result", job.id, "--address", client.address
    )
    assert "'<lambda>' of <string> has no source, only bytecode of Python 3.14" in failed.stderr


def test_foreign_bytecode_in_a_plain_cloudpickle_is_never_loaded(client):
    source = "import cloudpickle, sys; sys.stdout.buffer.write(cloudpickle.dumps(lambda: 1))"
    request = service_pb2.SubmitJobsRequest()
    call = request.submissions.add().spec.call
    for payload, data in (
        (call.function, subprocess.check_output([OLDEST, "-c", source])),
        (call.arguments, pickle.dumps(((), {}))),
    ):
        payload.codec, payload.python_version = payload_pb2.CODEC_PICKLE, "3.10"
        payload.data.embedded = data

    def submit():
        return client.job(client._connection.call("SubmitJobs", lambda: request).job_ids[0])

    with pytest.raises(treadle.SerializationError, match=r"only bytecode of Python 3\.10"):
        submit().result()
    call.function.python_version, call.function.data.embedded = "3.14", cloudpickle.dumps(lambda: 1)
    assert submit().result() == 1


def test_notebook_cells(client, folder, each_python, monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", str(folder))
    monkeypatch.setenv("IPYTHONDIR", str(folder / "ipython"))
    (folder / "kernels/tested").mkdir(parents=True)
    command = [each_python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (folder / "kernels/tested/kernel.json").write_text(
        json.dumps({"argv": command, "display_name": "tested", "language": "python"})
    )
    manager = KernelManager(kernel_name="tested", transport="ipc", ip=str(folder / "kernel"))
    manager.start_kernel(cwd=folder)
    kernel = manager.client()

    def cell(source):
        shown = []

        def collect(message):
            content = message["content"]
            shown.extend([content.get("text", ""), *content.get("traceback", ())])

        kernel.execute_interactive(source, timeout=PATIENCE, output_hook=collect)
        return "".join(shown)

    try:
        kernel.start_channels()
        kernel.wait_for_ready(PATIENCE)
        cell(f"%colors nocolor\nimport treadle\nclient = treadle.connect({client.address!r})")
        cell("import math\n%pwd\ndef root(x):\n    return math.sqrt(x)")
        cell("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: float")
        assert cell("print(client.map(lambda x: P(root(x)), [4]).result() == [P(2.0)])") == "True\n"
        assert "return math.sqrt(x)" in cell("client.submit(root, -1).result()")
        assert re.search(r"-> 4 +return math.sqrt", cell("client.submit(root, -1).result()"))
        timed = cell("%time print(client.map(lambda x: x + 1, [4]).result())")
        assert timed.startswith("[5]\n")
        cell("%%time\ndef timed(x):\n    return x * 3")
        assert cell("print(client.submit(timed, 4).result())") == "12\n"
        cell("import asyncio\nawait asyncio.sleep(0)\ndef root(x):\n    return -x")
        assert cell("print(client.submit(root, 4).result())") == "-4\n"

        cell("%load_ext autoreload\n%autoreload 2")
        for version, value in enumerate((1, 222)):
            (folder / "edited.py").write_text(f"def get():\n    return {value}\n")
            os.utime(folder / "edited.py", (0, time.time() + 5 * version))
            shown = cell("import edited\nprint(edited.get(), client.submit(edited.get).result())")
            assert shown == f"{value} {value}\n"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
