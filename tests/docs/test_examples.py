"""The examples for real data, each against an answer that is found in another way."""

import csv
import gzip
import json
import random
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.harness import ROOT, run


def example(name, *arguments):
    done = run(sys.executable, ROOT / "examples" / name, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def by_sql(query, **tables):
    with closing(sqlite3.connect(":memory:")) as db:
        for name, rows in tables.items():
            db.execute(f"CREATE TABLE {name} ({', '.join(rows[0])})")
            marks = ", ".join(f":{column}" for column in rows[0])
            db.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
        return db.execute(query).fetchall()


def test_web_logs(folder):
    rng = random.Random(1)
    hits = [
        {
            "page": f"/{rng.randrange(40)}",
            "status": rng.choice([200, 304, 500]),
            "size": rng.randrange(9),
        }
        for _ in range(5000)
    ]
    lines = [
        f'192.0.2.1 - - [01/Feb/2024:00:00:00 +0000] "GET {it["page"]}?a=1 HTTP/1.1" '
        f'{it["status"]} {it["size"] or "-"} "-" "agent"\n'.encode()
        for it in hits
    ]
    (folder / "access.log").write_bytes(b"".join(lines[:2000]) + b"\xff\x16 rubbish\n")
    (folder / "access.log.1.gz").write_bytes(gzip.compress(b"".join(lines[2000:])))
    assert "1 lines were skipped" in example(
        "web_logs.py", folder / "out.parquet", folder / "access*"
    )
    query = "SELECT page, count(*), sum(size), avg(status >= 400) FROM hits GROUP BY 1 ORDER BY 1"
    rows = pq.read_table(folder / "out.parquet").to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == by_sql(query, hits=hits)


def test_join(folder):
    rng = random.Random(1)
    customers = [{"customer": f"{n:03}", "country": rng.choice("ABC")} for n in range(300)]
    orders = [
        {"amount": f"{rng.randrange(10_000) / 100:.2f}", "customer": f"{rng.randrange(20, 320):03}"}
        for _ in range(5000)
    ]
    for name, rows in (("customers", customers), ("orders", orders)):
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    example("join.py", folder / "out.csv", folder / "customers.csv", folder / "orders.csv")
    query = """SELECT coalesce(country, 'unknown'), printf('%.2f', sum(amount))
               FROM orders LEFT JOIN customers USING (customer) GROUP BY 1 ORDER BY 1"""
    _, *rows = csv.reader((folder / "out.csv").read_text().splitlines())
    assert sorted(map(tuple, rows)) == by_sql(query, customers=customers, orders=orders)


def test_pagerank(folder):
    rng, pages = random.Random(1), 60
    links = {(rng.randrange(pages - 5), n % pages) for n in range(400)}
    text = "".join(json.dumps({"from": str(a), "to": str(b)}) + "\n" for a, b in links)
    (folder / "links.jsonl").write_text(text)
    example("pagerank.py", folder / "out.jsonl", folder / "links.jsonl")
    flows = np.zeros((pages, pages))
    for a, b in links:
        flows[b, a] = 1 / sum(source == a for source, _ in links)
    exact = np.linalg.solve(np.eye(pages) - 0.85 * flows, np.full(pages, 0.15))
    rows = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
    assert {int(it["page"]): it["rank"] for it in rows} == pytest.approx(
        dict(enumerate(exact)), rel=1e-3
    )
