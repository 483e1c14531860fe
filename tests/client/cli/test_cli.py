import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treadle
from tests.harness import ROOT, python, run

WORD_COUNT = ROOT / "examples" / "word_count.py"


@pytest.fixture
def cli(client):
    return lambda *arguments: run("treadle", *arguments, "--address", client.address)


@pytest.fixture
def text(folder):
    (folder / "in.txt").write_text("b a b\n[red] \x1b[2J b a\n")
    return folder / "in.txt"


def test_mapreduce_on_a_private_daemon_prints_a_table_of_plain_text(text):
    done = run("treadle", "mapreduce", WORD_COUNT, text)
    assert done.returncode == 0
    assert done.stdout.split() == [
        "KEY",
        "VALUE",
        "b",
        "3",
        "a",
        "2",
        "\\x1b[2J",
        "1",
        "[red]",
        "1",
    ]


def test_a_detached_job_is_found_by_the_other_commands(cli, text):
    job = cli("mapreduce", WORD_COUNT, text, "--detach").stdout.strip()
    result = cli("result", job, "--json", "--top", 2)
    assert json.loads(result.stdout) == [{"key": "b", "value": 3}, {"key": "a", "value": 2}]
    status = json.loads(cli("status", job, "--json").stdout)
    assert (status["state"], status["name"], status["done"]) == ("succeeded", "word_count", 2)
    assert json.loads(cli("jobs", "--json", "--limit", 1).stdout) == [status]
    assert f"{job}  word_count  succeeded  2/2" in cli("jobs", "--name", "word_count").stdout
    assert "succeeded" in cli("status", job).stdout
    too_late = cli("cancel", job)
    assert (too_late.returncode, too_late.stderr) == (
        1,
        f"treadle: job {job} had already succeeded\n",
    )


def test_a_failing_job_shows_the_users_frames_alone(cli, folder, text):
    (folder / "job.py").write_text("def mapper(line):\n    yield line, 1 / 0\n")
    done = cli("mapreduce", folder / "job.py", text)
    assert done.returncode == 1
    assert "yield line, 1 / 0" in done.stderr
    assert "_job.py" not in done.stderr


def test_a_job_files_prints_and_misnamed_functions(cli, folder, text):
    (folder / "job.py").write_text(
        "print('hello')\nmapper = lambda line: [(0, 1)]\ncombine = max\n"
    )
    assert json.loads(cli("mapreduce", folder / "job.py", text, "--json").stdout) == [
        {"key": 0, "value": 1}
    ]
    (folder / "job.py").write_text("mapper = reducer = len")
    assert "must be named `reduce`" in cli("mapreduce", folder / "job.py", text).stderr


def test_waiting_cancelling_and_retrying(cli, client, queue):
    assert cli("pause", queue).returncode == 0
    job = client.options(queue=queue).submit(lambda: {1: 0.5})
    assert cli("result", job.id, "--timeout", 0).returncode == 4
    assert cli("cancel", job.id).returncode == 0
    assert cli("result", job.id).returncode == 1
    assert cli("retry", job.id).returncode == cli("resume", queue).returncode == 0
    assert json.loads(cli("result", job.id, "--json").stdout) == [[1, 0.5]]


def test_logs_follow_a_running_job(client, gate):
    door = gate.door
    job = client.submit(lambda: (print("one\x07"), door.wait(), print("two")))
    visitor = gate.next()
    script = "from treadle._cli.main import main; main()"
    with python(script, "logs", "-f", job.id, "--address", client.address) as follower:
        assert follower.stdout.readline() == "one\\x07\n"
        visitor.release()
        assert follower.stdout.read() == "two\n"
    assert follower.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["jobs"], 2, "TREADLE_ADDRESS"),
        (["jobs", "--address", "unix:/nowhere"], 3, "no daemon answers at unix:/nowhere"),
        (["mapreduce", WORD_COUNT, "missing.txt"], 2, "missing.txt"),
        (["mapreduce", WORD_COUNT, WORD_COUNT, "--encoding", "klingon"], 2, "klingon"),
        (["mapreduce", ROOT / "examples" / "demo.py", WORD_COUNT], 2, "must define `mapper`"),
    ],
)
def test_bad_input_gets_one_line_and_its_exit_status(arguments, status, complaint):
    done = run("treadle", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert complaint in done.stderr


def test_both_programs_have_one_version():
    for program in ("treadle", "treadled"):
        assert run(program, "--version").stdout == f"{program} {treadle.__version__}\n"


@pytest.fixture
def totals(folder):
    """Runs `treadle mapreduce` with a job that sums the column `n` by the column `k`."""
    job = "import operator\ndef mapper(row): yield row['k'], row['n']\ncombine = operator.add\n"
    (folder / "job.py").write_text(job)
    return lambda *arguments, **options: run(
        "treadle", "mapreduce", "job.py", *arguments, cwd=folder, **options
    )


def test_each_format_is_known_by_its_ending_and_standard_input_by_an_option(totals, folder):
    (folder / "a.tsv.gz").write_bytes(gzip.compress(b"k\tn\nx\t1\nx\t2\n"))
    (folder / "sums.csv").write_text("k,n\nx,1\nx,2\nTotal,3\n")
    (folder / "a.jsonl").write_text('{"k": "x", "n": 3}')
    pq.write_table(pa.table({"k": ["x"], "n": [3]}), folder / "a.parquet")
    for arguments in (
        ["a.tsv.gz", "--types=n=int", "--delimiter=\\t"],
        ["sums.csv", "--types=n=int", "--totals=skip"],
        ["*.jsonl", "--columns=k,n"],
        ["a.parquet"],
        ["-", "--format=csv", "--skip-rows=1", "--names=k,n", "--types=n=int"],
    ):
        done = totals(*arguments, "--output=out.jsonl", input="Title\nx;3\n")
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        assert (folder / "out.jsonl").read_text() == '{"key":"x","value":3}\n'
        (folder / "out.jsonl").unlink()
    for arguments, complaint in {
        ("a.*",): "several formats (csv, jsonl, parquet); pass --format",
        ("a.parquet", "--encoding=latin-1"): "--encoding is not for parquet",
        ("a.tsv.gz", "--types=n=list"): "COLUMN=TYPE",
        ("a.jsonl", "-o", "out.txt"): "must end in",
        ("-", "a.jsonl"): "standard input goes with no other file",
    }.items():
        done = totals(*arguments)
        assert done.returncode == 2
        assert complaint in done.stderr


def test_standard_input_outlasts_the_command_and_skipped_rows_are_reported(totals, client, folder):
    address = f"--address={client.address}"
    client.pause()
    options = ["--format=jsonl", "--skip-errors", "--detach", address]
    job = totals("-", *options, input='{"k": "x", "n": 3}\n\x1b[2J\n').stdout.strip()
    client.resume()
    done = run("treadle", "result", job, "-o", folder / "out.csv", address)
    assert (folder / "out.csv").read_text() == "key,value\nx,3\n"
    assert done.stderr.startswith("1 failed item, such as:")
    assert "<stdin>, line 2, is not one JSON object" in done.stderr
