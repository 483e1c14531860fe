"""`treadle run`."""

import os
import pty
import signal
import subprocess

import pytest

from tests.harness import PATIENCE, Script, ends, run, write_files


@pytest.fixture
def command(client, folder):
    """Saves a script, and returns the command that runs it."""

    def command(source, *arguments):
        write_files(folder, {"script.py": source})
        return ["treadle", "run", "--address", client.address, "script.py", *arguments]

    return command


@pytest.fixture
def run_script(command, folder):
    return lambda *given: run(*command(*given), cwd=folder)


@pytest.fixture
def launch(command, folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return lambda *given, **files: Script(command(*given), cwd=folder, **(pipes | files))


def test_a_script_is_main_on_a_private_daemon_and_never_runs_in_the_client(folder):
    source = """
        import dataclasses, pickle, sys, treadle
        from helper import double

        @dataclasses.dataclass
        class Point:
            x: int

        if __name__ == "__main__":
            child = treadle.current().client.submit(lambda it: Point(double(it.x)), Point(2))
            print(pickle.loads(pickle.dumps(child.result())), sys.argv, __file__)
            print(treadle.current().client.workers, open("beside.txt").read())
        """
    helper = """
        import treadle
        treadle.current()
        def double(n): return 2 * n
        """
    write_files(folder, {"app/main.py": source, "app/helper.py": helper, "beside.txt": "here"})
    done = run("treadle", "run", "--workers", 1, "app/main.py", "--workers", "-h", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == (
        f"Point(x=4) ['app/main.py', '--workers', '-h'] {folder}/app/main.py\n1 here\n"
    )


def test_over_tcp_it_needs_none_of_the_clients_files(start, folder):
    daemon = start("--listen=127.0.0.1:0", f"--listen=unix:{folder}/socket")
    source = """
        import os, helper
        os.remove(__file__)
        helper.fail()  # Here.
        """
    write_files(folder, {"script.py": source, "helper.py": "def fail(): raise KeyError(7)"})
    where = ["--address", daemon.tcp_address, "--token-file", daemon.folder / "token"]
    done = run("treadle", "run", *where, "script.py", cwd=folder)
    assert done.returncode == 1
    assert done.stderr.startswith(
        "Traceback (most recent call last):\n"
        f'  File "{folder}/script.py", line 4, in <module>\n    helper.fail()  # Here.\n'
    )
    assert "def fail(): raise KeyError(7)" in done.stderr
    assert done.stderr.endswith("KeyError: 7\n")


@pytest.mark.parametrize(
    ("ending", "status", "complaint"),
    [
        ("sys.exit(7)", 7, ""),
        ("sys.exit()", 0, ""),
        ("sys.exit('no good')", 1, "no good\n"),
        ("os.abort()", 1, "SIGABRT"),
    ],
)
def test_its_ending_gives_the_exit_status_and_loses_no_output(
    run_script, ending, status, complaint
):
    done = run_script(f"import os, sys\nprint('once', end='')\n{ending}")
    assert (done.returncode, done.stdout) == (status, "once")
    assert complaint in done.stderr
    assert bool(done.stderr) == bool(complaint)


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbfprint('caf\xc3\xa9')\r\nraise OSError('\xc3\xa9')\r\n",
        b"# coding: cp1252\nprint('caf\xe9')\nraise OSError('\xe9')",
    ],
)
def test_scripts_are_read_as_python_reads_them(run_script, source):
    done = run_script(source)
    assert done.stdout == "café\n"
    assert done.stderr.endswith("    raise OSError('é')\nOSError: é\n")


def test_a_syntax_error_shows_its_line(run_script):
    done = run_script("print('never')\nif x = 1: pass\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert "line 2\n    if x = 1: pass\n" in done.stderr


def test_bad_arguments(run_script, client, folder):
    assert "does not exist" in run("treadle", "run", folder / "absent.py").stderr
    done = run("treadle", "run", "--workers", 1, "--address", client.address, __file__)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--workers is for a private daemon" in done.stderr


def test_output_of_every_origin_arrives_in_order(run_script, folder):
    done = run_script("""
        import atexit, ctypes, os, subprocess, sys, threading
        print("print")
        subprocess.run(["echo", "subprocess"])
        os.write(1, b"descriptor\\n")
        print("error", file=sys.stderr)
        if os.fork() == 0:
            print("fork")
            os._exit(0)
        os.wait()
        left_open = open("left_open.txt", "w")
        left_open.write("flushed")
        threading.Timer(0.05, print, ["thread"]).start()
        atexit.register(ctypes.CDLL(None).printf, b"C")
        atexit.register(print, "atexit")
        """)
    assert done.stdout == "print\nsubprocess\ndescriptor\nfork\nthread\natexit\nC"
    assert done.stderr.startswith("error\n")
    assert (folder / "left_open.txt").read_text() == "flushed"


def test_a_flood_of_bytes_passes_whole_and_unchanged(launch):
    source = """
        import sys
        for n in range(3000):
            print(n)
        sys.stdout.buffer.write(bytes(range(256)) * 100_000)
        """
    with launch(source) as process:
        out, _ = process.communicate(timeout=PATIENCE)
    assert out == b"".join(b"%d\n" % n for n in range(3000)) + bytes(range(256)) * 100_000


def test_routines_print_and_their_deadlock_ends_the_script(run_script):
    done = run_script("""
        from treadle.routines import Chan, go
        def wait():
            print("waiting")
            Chan().recv()  # Here.
        go(wait).result()
        """)
    assert (done.returncode, done.stdout) == (1, "waiting\n")
    assert "blocked for good" in done.stderr
    assert "Chan().recv()  # Here." in done.stderr
    assert "run_script" not in done.stderr


def test_the_lines_that_routines_print_stay_whole(run_script):
    done = run_script("""
        import io, pickle
        from treadle.routines import ErrGroup
        def count(name):
            for number in range(200):
                print(name, number, sep=":")
        with ErrGroup() as group:
            for name in "abcd":
                group.go(count, name)
        print("elsewhere", file=(other := io.StringIO()), flush=True)
        assert other.getvalue() == "elsewhere\\n"
        assert pickle.loads(pickle.dumps(print)) is print
        """)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == sorted(f"{x}:{n}" for x in "abcd" for n in range(200))


def test_a_terminal_gets_only_text(launch):
    ours, theirs = pty.openpty()
    with launch("print('\\x1b[2J é')", stdout=theirs) as process, open(ours, "rb") as terminal:
        os.close(theirs)
        assert terminal.readline().decode() == "\\x1b[2J é\r\n"
        assert process.wait(PATIENCE) == 0


WAITS = """
    import os, time
    try:
        print(os.getpid())
        time.sleep(600)
    finally:
        print("unwound")
    """


def test_output_comes_while_it_runs_and_ctrl_c_cancels_it(launch):
    with launch(WAITS) as process:
        engine = int(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE) == (b"unwound\n", b"treadle: interrupted\n")
    assert process.returncode == 130
    assert ends(engine)


def test_it_ends_with_its_reader(launch):
    with launch("import os\nwhile True: print(os.getpid())") as process:
        engine = int(process.stdout.readline())
        process.stdout.close()
        assert process.stderr.read() == b""
    assert ends(engine)


def test_a_script_whose_engine_is_killed_is_not_run_again(launch):
    with launch(WAITS) as process:
        os.kill(int(process.stdout.readline()), signal.SIGKILL)
        out, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out) == (1, b"")
    assert b"cannot run again" in errors


def test_losing_the_daemon_is_not_the_scripts_failure(start, folder):
    daemon = start()
    write_files(folder, {"script.py": WAITS})
    command = ["treadle", "run", "--address", daemon.address, folder / "script.py"]
    with Script(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        daemon.stop()
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 3
    assert b"the daemon is lost" in errors


def test_a_forked_child_exits_by_itself(run_script):
    done = run_script("""
        import os, sys
        if (child := os.fork()) == 0:
            sys.exit(3)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        """)
    assert (done.returncode, done.stdout) == (0, "3\n")


def test_a_routines_thread_is_waited_for(run_script):
    done = run_script("""
        import threading
        from treadle.routines import go
        go(lambda: threading.Timer(0.2, print, ["late"]).start()).result()
        """)
    assert (done.returncode, done.stdout) == (0, "late\n")


def test_a_script_reads_the_commands_standard_input(command, folder):
    source = "import sys; print(input(), sum(map(int, sys.stdin)), repr(sys.stdin.read()))"
    text = "é\n" + "".join(f"{n}\n" for n in range(100_000))
    assert run(*command(source), cwd=folder, input=text).stdout == "é 4999950000 ''\n"


@pytest.mark.parametrize(
    "reading", ["open(0).read()", "open('/dev/stdin').read()", "subprocess.check_call('cat')"]
)
def test_the_input_never_passes_for_an_empty_one(command, folder, reading):
    script = command(f"import subprocess; {reading}; print('read')")
    done = run(*script, cwd=folder, input="text")
    assert (done.returncode, done.stdout) == (1, "")
    assert run(*script, cwd=folder, stdin=subprocess.DEVNULL).stdout == "read\n"


def test_a_script_that_does_not_read_leaves_the_input_to_others(command, folder):
    done = run("sh", "-c", '"$@" && cat', "sh", *command("print(1)"), cwd=folder, input="rest")
    assert done.stdout == "1\nrest"


def test_a_script_that_waits_for_input_prints_and_can_be_interrupted(launch):
    source = """
        try:
            while True:
                print(input("next\\n").upper())
        finally:
            print("unwound")
        """
    with launch(source, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"next\n"
        os.write(process.stdin.fileno(), b"a\n")
        assert process.stdout.readline() + process.stdout.readline() == b"A\nnext\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == b"unwound\n"
        assert process.wait(PATIENCE) == 130
