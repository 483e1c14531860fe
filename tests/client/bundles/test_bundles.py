"""A project's own modules travel with its jobs."""

import io
import json
import os
import sys
import sysconfig
import zipfile

import pytest

import treadle
from tests.harness import BUILD, older_python, python, run, write_files
from treadle._backends import payloads
from treadle._backends.submission import Submission
from treadle.v1 import service_pb2

REFUSED = """
def refused(submit):
    try:
        submit()
    except treadle.TreadleError as error:
        print(type(error).__name__, error)
"""


def bundles_in(daemon):
    return [
        set(zipfile.ZipFile(blob).namelist()) - {".treadle-bundle.json"}
        for blob in (daemon.folder / "blobs").iterdir()
    ]


def test_a_project_is_edited_and_an_older_job_finishes_with_the_old_code(
    start, script, folder, gate
):
    """From Python 3.10, with NumPy and a dataclass."""
    write_files(
        folder,
        {
            "model.py": """
                from dataclasses import dataclass
                import numpy as np
                @dataclass
                class Fit:
                    weights: np.ndarray
                    version: str
            """,
            "solver.py": """
                import numpy as np
                from model import Fit
                def solve(values, wait=lambda: None):
                    wait()
                    import tuning
                    return Fit(np.asarray(values) * tuning.FACTOR, "old")
            """,
            "tuning.py": "FACTOR = 2",
        },
    )
    daemon = start()

    def main(source):
        return script(
            "\nimport numpy, socket, solver\n" + source,
            python=older_python("3.10"),
            address=daemon.address,
        )

    wait = f"s = socket.socket(socket.AF_UNIX); s.connect({gate.door.address!r}); "
    wait += "s.send(b'[0, 0]\\n'); s.recv(1)"
    running = main(
        f"def wait(): {wait}\nprint(client.submit(solver.solve, [1, 2], wait).id)"
    ).strip()
    visitor = gate.next()
    queued = main(
        "client.pause('q'); print(client.options(queue='q').submit(solver.solve, [3]).id)"
    ).strip()

    write_files(folder, {"tuning.py": "FACTOR = 10"})
    (folder / "solver.py").write_text((folder / "solver.py").read_text().replace("old", "new"))
    assert (
        main("print(client.submit(solver.solve, numpy.arange(3)).result())")
        == "Fit(weights=array([ 0, 10, 20]), version='new')\n"
    )
    visitor.release()
    assert (
        main(f"print(client.job({running!r}).result())")
        == "Fit(weights=array([2, 4]), version='old')\n"
    )
    daemon.kill()
    daemon.start()
    assert (
        main(f"client.resume('q'); print(client.job({queued!r}).result())")
        == "Fit(weights=array([6]), version='old')\n"
    )


def test_a_reload_ships_the_new_code_even_of_a_module_that_the_job_does_not_name(
    script, folder, each_python
):
    write_files(
        folder, {"front.py": "import back\ndef get(): return back.VALUE", "back.py": "VALUE = 1"}
    )
    source = """
        import importlib, front, back
        def get(client):
            print(client.submit(front.get).result())
        get(client)
        open("back.py", "w").write("VALUE = 22")
        get(client)
        get(treadle.connect(client.address))
        importlib.reload(back)
        get(client)
    """
    assert script(source, python=each_python).split() == ["1", "1", "1", "22"]


def test_only_what_is_needed_ships_and_only_once(start, script, folder):
    write_files(
        folder,
        {
            "app/__init__.py": "",
            "app/work.py": """
                import json, functools
                # We import secrets_here nowhere.
                @functools.cache
                def run(n):
                    from . import deep
                    from importlib import import_module
                    import spaced.inner as inner
                    return deep.A + import_module("plugin").B + inner.C + n
            """,
            "app/deep/__init__.py": "A = 1",
            "app/notes.txt": "",
            "app/.hidden.py": "",
            "app/env/pyvenv.cfg": "",
            "app/env/huge.py": "",
            "plugin.py": "B = 2",
            "spaced/inner.py": "C = 3",
            "secrets_here.py": "",
        },
    )
    daemon = start()
    source = """
        import os, secrets_here, app.work
        uploads = []
        upload = treadle._backends.payloads.upload_bytes
        treadle._backends.payloads.upload_bytes = lambda *args: uploads.append(1) or upload(*args)
        assert client.submit(abs, -1).result() == 1 and not uploads
        assert [job.result() for job in client.submit_many(app.work.run, range(2))] == [6, 7]
        print(len(uploads), client.submit(lambda: app.work and os.getpid()).result())
    """
    uploads, engine = script(source, address=daemon.address).split()
    assert uploads == "1"
    assert script(source, address=daemon.address).split() == ["0", engine]
    assert bundles_in(daemon) == [
        {"app/__init__.py", "app/work.py", "app/deep/__init__.py", "plugin.py", "spaced/inner.py"}
    ]


def test_later_submissions_touch_none_of_the_files(script, folder):
    write_files(folder, {"big/__init__.py": "def f(): pass", "big/other.py": ""})
    source = """
        import os, sys, big
        client.submit(big.f).result()
        touched = []
        reads = ("open", "os.listdir", "os.scandir")
        sys.addaudithook(lambda event, args: event in reads and touched.append(args))
        stat, os.stat = os.stat, lambda *args, **more: touched.append(args) or stat(*args, **more)
        client.submit(big.f).result()
        print(touched)
    """
    assert script(source) == "[]\n"


def test_modules_are_found_through_bodies_arguments_and_items(script, folder, each_python):
    write_files(
        folder,
        {f"{name}.py": f"class It:\n    name = {name!r}" for name in ("body", "argument", "item")},
    )
    source = """
        import argument, item
        def lazy():
            from body import It
            return It.name
        def fresh():
            return treadle.connect(client.address)
        print(fresh().submit(lazy).result())
        print(fresh().submit(getattr, argument.It(), "name").result())
        items = [0] * 5000 + [item.It()]
        print(fresh().map(lambda it: getattr(it, "name", ""), items).result()[-1])
        assert type(fresh().submit(item.It).result()) is item.It
    """
    assert script(source, python=each_python).split() == ["body", "argument", "item"]


def test_a_package_that_is_run_as_main_keeps_its_relative_imports(client, folder):
    main = f"""
        import treadle
        def job():
            from .sibling import VALUE
            return VALUE
        print(treadle.connect({client.address!r}).submit(job).result())
    """
    write_files(
        folder, {"tool/__init__.py": "", "tool/sibling.py": "VALUE = 5", "tool/__main__.py": main}
    )
    assert run(sys.executable, "-m", "tool", cwd=folder).stdout == "5\n"


def test_a_traceback_has_the_modules_own_path_and_the_lines_that_ran(script, folder):
    write_files(folder, {"failing.py": "def fail():\n    raise SystemExit('old line')\n"})
    source = """
        import failing
        client.pause("later")
        job = client.options(queue="later").submit(failing.fail)
        open("failing.py", "w").write("# Another file\\n# altogether.\\n")
        client.resume("later")
        try:
            job.result()
        except treadle.RemoteError as error:
            print(error.traceback)
    """
    assert f"\"{folder}/failing.py\", line 2, in fail\n    raise SystemExit('old line')" in script(
        source
    )


def test_an_editable_install_ships_and_an_installed_package_only_if_included(script, folder):
    write_files(
        folder,
        {
            "site-packages/editable.pth": str(folder / "elsewhere"),
            "elsewhere/edited.py": "def f(): return 'editable'",
            "site-packages/installed/__init__.py": """
                from importlib import metadata, resources
                def f():
                    return resources.read_text(__name__, "words.txt") + metadata.version(__name__)
            """,
            "site-packages/installed/words.txt": "installed",
            "site-packages/installed-1.5.dist-info/METADATA": "Name: installed\nVersion: 1.5\n",
        },
    )
    source = (
        REFUSED
        + """
import site; site.addsitedir("site-packages")
import edited, installed
print(client.submit(edited.f).result())
refused(client.options(runtime="threads").submit(installed.f).result)
print(treadle.connect(client.address, include="installed").submit(installed.f).result())
refused(treadle.connect(client.address, exclude=["edited"]).submit(edited.f).result)
"""
    )
    editable, missing, included, excluded = [
        line
        for line in script(source).splitlines()
        if line[:1].islower() or line.startswith("Serial")
    ]
    assert (editable, included) == ("editable", "installed1.5")
    assert "No module named 'installed'" in missing
    assert "No module named 'edited'" in excluded


def test_included_data_is_beside_the_modules_and_under_its_relative_path(start, script, folder):
    reader = "def read(): return open(__file__.replace('__init__.py', 'table.csv')).read()"
    write_files(
        folder,
        {"pkg/__init__.py": reader, "pkg/table.csv": "a", "data/é b.txt": "b", "data/big.log": ""},
    )
    daemon = start()
    source = """
        import pkg
        print(client.submit(lambda: pkg.read() + open("data/é b.txt").read()).result())
    """
    options = "include=['pkg/*.csv', 'data'], exclude='*.log'"
    assert script(source, address=daemon.address, connect=options) == "ab\n"
    assert bundles_in(daemon) == [{"pkg/__init__.py", "pkg/table.csv", "data/é b.txt"}]


def test_an_include_that_names_nothing_is_refused(client):
    with pytest.raises(FileNotFoundError, match="no_such_thing"):
        treadle.connect(client.address, include=["no_such_thing"])
    with pytest.raises(ValueError, match="part of every Python"):
        treadle.connect(client.address, include=["json"])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("fast.cpython-312-darwin.so", b"\xcf\xfa\xed\xfe"),
        ("fast.cp314-win_amd64.pyd", b"MZ"),
        ("fast.so", b"\x7fELF" + bytes(14) + b"\x08\x00"),
        (f"fast{sysconfig.get_config_var('EXT_SUFFIX')}", None),
    ],
)
def test_a_binary_for_another_platform_is_refused_by_name(script, folder, name, data):
    data = data or next((BUILD / "tests").glob("needs_gil*")).read_bytes()
    write_files(
        folder,
        {
            "native/__init__.py": "def f(): return 1",
            f"native/{name}": data,
            "pure.py": "def f(): return 2",
        },
    )
    source = (
        REFUSED
        + "import native, pure\n"
        + "refused(lambda: client.options(runtime='threads').submit(native.f))\n"
        + "print(client.submit(pure.f).result())"
    )
    refusal, other = script(source).splitlines()
    assert refusal.startswith(
        f"SerializationError cannot ship {folder}/native/{name}: it is a binary"
    )
    assert other == "2"
    write_files(folder, {"native/fast.py": ""})
    assert script("\nimport native; print(client.submit(native.f).result())") == "1\n"


def test_a_binary_for_the_engine_ships(script, folder):
    built = next((BUILD / "tests").glob("needs_gil*"))
    write_files(folder, {"native/__init__.py": "", f"native/{built.name}": built.read_bytes()})
    source = """
        def load():
            import native.needs_gil
            return native.needs_gil.__name__
        print(client.submit(load).result())
    """
    assert script(source) == "native.needs_gil\n"


def test_a_bundle_past_the_limit_names_its_largest_files_without_reading_them(
    start, script, folder
):
    write_files(folder, {"data/small.txt": "x", "data/vast.bin": ""})
    os.truncate(folder / "data/vast.bin", 1 << 40)
    source = REFUSED + "refused(lambda: client.submit(int))"
    shown = script(source, address=start("--max-bundle-size=1M").address, connect="include='data'")
    assert shown.startswith("LimitExceeded")
    assert "1,048,576 (the daemon's --max-bundle-size)" in shown
    assert f"The largest are {folder}/data/vast.bin" in shown


def submit_with_bundle(client, data):
    job = Submission(client._server, client._options, int)
    job.pack(job.spec.call.function, int, "")
    job.pack(job.spec.call.arguments, ((), {}), "")
    job.spec.call.function.bundle = payloads.upload_bytes(client._server, data)
    request = service_pb2.SubmitJobsRequest(submissions=[{"spec": job.spec}])
    return client.job(client._connection.call("SubmitJobs", lambda: request).job_ids[0])


def zipped(name, data=b"x", compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def test_a_bundle_cannot_write_outside_its_folder_or_beyond_its_size(start, folder):
    with start("--max-bundle-size=1M").connect() as client:
        for data, complaint in [
            (zipped("../../../../escaped.py"), "leads out of its folder"),
            (zipped(f"{folder}/escaped.py"), "leads out of its folder"),
            (zipped("bomb", bytes(1 << 24), zipfile.ZIP_DEFLATED), "it is compressed"),
            (b"rubbish", "not a zip file"),
        ]:
            with pytest.raises(treadle.SerializationError, match=complaint):
                submit_with_bundle(client, data).result()
        assert not list(folder.rglob("escaped.py"))
        with pytest.raises(treadle.LimitExceeded, match="the bundle"):
            submit_with_bundle(client, zipped("large", bytes(1 << 20)))
        assert submit_with_bundle(client, zipped("fine.py")).result() == 0


def test_a_request_id_means_the_same_job_whatever_was_submitted_before(script, folder, queue):
    write_files(folder, {"one.py": "def f(): pass", "two.py": "def f(): pass"})
    submit = f"print(client.options(request_id={queue!r}).submit(two.f).id)"
    assert script(f"\nimport one, two; client.submit(one.f); {submit}") == script(
        f"\nimport two; {submit}"
    )


def test_a_local_daemon_sees_the_callers_modules_only_as_bundles(folder):
    write_files(folder, {"helper.py": "def where(): return __file__"})
    source = "import treadle, helper; print(treadle.local(1).submit(helper.where).result())"
    with python(source, cwd=folder) as process:
        assert process.stdout.read().endswith("/bundle/helper.py\n")


def test_exclusion_fits_folders_above_a_match_and_endings_do_not_fit_modules(start, script, folder):
    write_files(
        folder,
        {
            "app/__init__.py": "",
            "app/log.py": "",
            "venv/lib/x.csv": "",
            "a.csv": "",
            "run.sh": "#!/bin/sh\nexit 7",
        },
    )
    (folder / "run.sh").chmod(0o755)
    daemon = start()
    source = "\nimport app, subprocess\n"
    source += "print(client.submit(lambda: app and subprocess.call('./run.sh')).result())"
    options = "include=['**/*.csv', 'run.sh'], exclude=['venv/', '*.log']"
    assert script(source, address=daemon.address, connect=options) == "7\n"
    assert bundles_in(daemon) == [{"app/__init__.py", "app/log.py", "a.csv", "run.sh"}]


def test_an_editable_install_can_read_its_own_version(script, folder):
    origin = json.dumps({"dir_info": {"editable": True}, "url": (folder / "shop").as_uri()})
    write_files(
        folder,
        {
            "shop/src/shop/__init__.py": "from importlib.metadata import version\n"
            "def f(): return version('my-shop')",
            "site-packages/shop.pth": str(folder / "shop/src"),
            "site-packages/my_shop-3.dist-info/METADATA": "Name: my-shop\nVersion: 3\n",
            "site-packages/my_shop-3.dist-info/direct_url.json": origin,
        },
    )
    source = "\nimport site; site.addsitedir('site-packages')\n"
    assert script(source + "import shop; print(client.submit(shop.f).result())") == "3\n"


def test_a_client_sees_what_has_been_mended_after_a_failure(start, script, folder):
    write_files(folder, {"data/big.bin": bytes(2 << 20)})
    source = """
        import contextlib, importlib, os
        def late():
            return importlib.import_module("01_late").VALUE
        with contextlib.suppress(treadle.LimitExceeded):
            print(client.submit(late))
        os.remove("data/big.bin")
        with contextlib.suppress(ModuleNotFoundError):
            print(client.submit(late).result())
        open("01_late.py", "w").write("VALUE = 5")
        importlib.invalidate_caches()
        print(client.submit(late).result())
    """
    address = start("--max-bundle-size=1M").address
    assert script(source, address=address, connect="include='data'") == "5\n"


def test_a_module_that_the_engines_standard_library_would_hide_is_named(script, folder):
    write_files(folder, {"compression.py": "def f(): pass"})
    source = REFUSED + "import compression; refused(client.submit(compression.f).result)"
    assert "the module compression has the name" in script(source, python=older_python("3.10"))
