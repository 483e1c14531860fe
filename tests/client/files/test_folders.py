"""Which files a source has, in which order and version, however they reach the engine."""

import os

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import treadle
from tests.harness import write_files
from treadle._backends import inputs


@pytest.fixture(params=["in place", "on the server", "uploaded"])
def read(request, client, start, folder):
    def read(source, paths, **options):
        each = paths if isinstance(paths, list) else [paths]
        on_server = request.param == "on the server"
        files = source([f"{folder}/{it}" for it in each], on_server=on_server, **options)
        return client.map(lambda item: item, files).result()

    if request.param == "in place":
        yield read
        return
    daemon = start("--listen=127.0.0.1:0", f"--allow-files={folder}")
    with treadle.connect(daemon.tcp_address, token=(daemon.folder / "token").read_text()) as client:
        yield read


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_a_table_holds_what_it_does_for_arrow(read, folder):
    for number, name in enumerate(["a", "b/c", "_temporary/0/a", "_old/a", "b/_c", ".staging/a"]):
        write_parquet(folder / f"_t/{name}.parquet", n=[number])
    write_files(folder, {"_t/_committed_1": "{}", "_t/_SUCCESS": "", "_t/.a.parquet.crc": "x"})
    (folder / "_t/_").symlink_to(folder / "_t/b")
    expected = pyarrow.dataset.dataset(folder / "_t").to_table().to_pylist()
    assert expected == [{"n": 0}, {"n": 1}]
    by_a_shell = ["_t/_SUCCESS", "_t/_committed_1", "_t/_temporary", "_t/a.parquet", "_t/b"]
    for paths in ("_t", "_t/", "_t/*", "_t/**", "_t/**/[ac].parquet", by_a_shell):
        assert read(treadle.parquet, paths) == expected
    assert read(treadle.parquet, "_t/_temporary") == [{"n": 2}]
    assert read(treadle.parquet, "_t/_o*") == [{"n": 3}]
    assert read(treadle.parquet, "_t/b/*.parquet") == [{"n": 4}, {"n": 1}]


def test_lines_leave_out_only_what_spark_adds(read, folder):
    names = ["__init__.py", "_temporary/0/part-0", "_committed_1", "part-0"]
    write_files(folder, {f"t/{name}": name for name in names})
    for paths in ("t", "t/*"):
        assert read(treadle.lines, paths) == ["__init__.py", "part-0"]


def test_only_folders_below_the_given_path_give_columns(read, folder):
    write_parquet(folder / "lr=1/parquet/city=Oslo/year=2024/a", n=["1"])
    texts = {"csv": "n\n1\n", "jsonl": '{"n": "1"}'}
    write_files(folder, {f"lr=1/{k}/city=Oslo/year=2024/a": v for k, v in texts.items()})
    for source in (treadle.parquet, treadle.csv, treadle.jsonl):
        top = f"lr=1/{source.__name__}"
        for paths in (top, f"{top}/", f"{top}/city=*", f"{top}/**/a", f"{top}/../../{top}"):
            assert read(source, paths) == [{"n": "1", "city": "Oslo", "year": "2024"}]
        assert read(source, f"{top}/city=Oslo/*/a") == [{"n": "1", "year": "2024"}]
        assert read(source, f"{top}/city=Oslo/year=2024/a") == [{"n": "1"}]
        assert read(source, top, columns=["city"]) == [{"city": "Oslo"}]


@pytest.mark.parametrize("ending", ["", ",\n"], ids=["by Arrow", "by record"])
def test_a_csv_folders_column_has_its_type_and_yields_to_the_files_own(client, folder, ending):
    write_files(folder, {"n=9/year=2024/a.csv": "n,m\n1,2\n" + ending})
    job = client.map(dict, treadle.csv(folder, types={"year": int}))
    assert job.result() == [{"n": "1", "m": "2", "year": 2024}]
    with pytest.raises(ValueError, match="by its folder, has '2024' in column 'year'"):
        client.map(dict, treadle.csv(folder, types={"year": bool})).result()


def test_a_list_keeps_its_order_and_names_no_file_twice(read, folder):
    write_files(folder, {"logs/a": "a", "logs/b": "b", "logs/c": "c"})
    (folder / "link").symlink_to(folder / "logs")
    assert read(treadle.lines, ["logs/b", "logs/a"]) == ["b", "a"]
    assert read(treadle.lines, ["logs", "logs/a"]) == ["a", "b", "c"]
    assert read(treadle.lines, ["logs/c", "link", "logs/*", "logs/./c"]) == ["c", "a", "b"]


@pytest.mark.parametrize("on_server", [False, True])
def test_a_file_may_grow_before_its_job_starts_but_not_change(start, folder, on_server):
    old, changes = "old\n" * 2000, {"same": "new\n" * 2000, "less": "old\n", "more": "n\n" * 5000}
    changes["tail"] = old[4:] + "new\n" * 2
    write_files(folder, {f"in/{n}": "" for n in range(300)})
    write_files(folder, dict.fromkeys([*changes, "grown"], old))
    for path in [folder / name for name in [*changes, "grown"]]:
        os.utime(path, (1, 1))
    with start(f"--allow-files={folder}").connect() as client:
        client.pause("q")
        view = client.options(queue="q")
        jobs = {
            name: view.map(str, treadle.lines(folder / name, on_server=on_server))
            for name in changes
        }
        grown = view.map(str, treadle.lines([folder / "grown", folder / "in"], on_server=on_server))
        write_files(folder, changes | {"grown": old + "new\n"})
        client.resume("q")
        assert grown.result() == ["old"] * 2000 + ["new"]
        for name, job in jobs.items():
            with pytest.raises(OSError, match=f"{name} has changed since the job was submitted"):
                job.result()
        assert jobs["less"].retry().result() == ["old"]


def test_a_restart_does_not_hide_that_a_file_was_rewritten(start, folder, gate):
    (path := folder / "a").write_text("old\n")
    daemon, door = start(), gate.door
    with daemon.connect() as client:
        job = client.map(lambda line: door.wait() if line == "old" else line, treadle.lines(path))
        gate.next()
        daemon.kill()
        path.write_text("rewritten\n")
        daemon.start()
        with pytest.raises(OSError, match="a has changed since the job was submitted"):
            job.result()
        assert job.retry().result() == ["rewritten"]


def test_a_file_may_grow_while_it_is_uploaded_but_not_change(folder):
    (path := folder / "a").write_bytes(b"old\n")
    pieces = inputs._read_one_version(str(path))
    assert next(pieces) == b"old\n"
    path.write_bytes(b"old\nnew\n")
    assert list(pieces) == [b"new\n"]
    pieces = inputs._read_one_version(str(path))
    next(pieces)
    path.write_bytes(b"rewritten\n")
    with pytest.raises(OSError, match="changed while it was being uploaded"):
        list(pieces)
