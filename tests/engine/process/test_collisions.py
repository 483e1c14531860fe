"""Our code shares a worker process with the user's libraries, whatever their versions."""

import re
import sys
from datetime import datetime
from pathlib import Path

import pytest

import treadle
from tests.harness import BUILD, ROOT, run

USE_EVERYTHING = """
    import operator, pathlib

    def use(n):
        import duckdb, grpc, numpy, pandas, pyarrow, sklearn.cluster, threadpoolctl
        from google.protobuf import json_format, struct_pb2

        frame = pandas.DataFrame({"n": numpy.arange(n + 2.0)})
        [(total,)] = duckdb.sql("select sum(n) from frame").fetchall()
        sklearn.cluster.KMeans(2, n_init=1).fit(frame)
        grpc.insecure_channel("unix:nothing").close()
        rows = pyarrow.table(frame).num_rows
        message = json_format.ParseDict({"rows": rows}, struct_pb2.Struct())
        child = treadle.current().client.submit(abs, -1).result()
        threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return total, message["rows"], child, threads

    assert client.map(use, range(2)).result() == [(1, 2, 1, {1}), (3, 3, 1, {1})]

    import pandas
    frame = pandas.DataFrame({"key": ["a", "b", "a"], "n": [1, 2, 3]})
    frame.to_csv("table.csv", index=False)
    frame.to_parquet("table.parquet")
    for source in treadle.csv("table.csv", types={"n": int}), treadle.parquet("table.parquet"):
        job = client.options(runtime=True).map_reduce(
            source, lambda row: [(row["key"], row["n"])], combine=operator.add
        )
        print(sorted(job.result().items()))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["old-packages", "new-packages"])
def test_jobs_use_real_libraries_that_are_older_and_newer_than_ours(script, name):
    printed = script(USE_EVERYTHING, python=ROOT / ".envs" / name / "bin/python")
    assert printed == "[('a', 4), ('b', 2)]\n" * 2


def test_a_python_with_no_package_at_all_runs_a_map_reduce_over_a_csv_file(start, folder):
    (folder / "table.csv").write_text('key,at\n"a, b",2024-01-02T03:04:05Z\n')
    source = treadle.csv(folder / "table.csv", types={"at": datetime})
    with start(f"--runtime=bare={ROOT}/.envs/python3.10/bin/python").connect() as client:
        job = client.options(runtime="bare").map_reduce(
            source, lambda row: [(row["key"], row["at"].isoformat())]
        )
        assert job.result() == {"a, b": ["2024-01-02T03:04:05+00:00"]}


def test_a_process_gets_no_library_and_no_symbol_under_a_name_that_others_use(client):
    maps = client.options(runtime=True).submit(Path("/proc/self/maps").read_text).result()
    mapped = {Path(it) for it in re.findall(r"/\S+\.so\S*", maps)}
    ours = [it for it in mapped if not it.is_relative_to(sys.prefix) and it.is_relative_to(ROOT)]
    assert {it.parent for it in ours} == {(BUILD / "lib/treadle-process").resolve()}
    listing = run(ROOT / ".envs/server/bin/nm", "--dynamic", "--defined-only", *ours).stdout
    names = re.findall(r"^\w+ [^A] ([^@\s]+)", listing, re.MULTILINE)
    assert len(names) > 10_000
    assert {it for it in names if not it.startswith("treadle_")} == {"PyInit__treadle_engine"}
    assert all(it.name.startswith(("treadle_", "_treadle_")) for it in ours)
