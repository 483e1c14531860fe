"""compat.install(), with libraries that import asyncio themselves. PYTEST_DONT_REWRITE"""

import os
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

import treadle.asyncio
from tests.harness import PATIENCE, ROOT, run, write_files

LIBRARY = """
import asyncio
from asyncio import Queue, gather

class Inbox(Queue):
    pass

async def fan_out(work):
    inbox = Inbox()
    await gather(*(asyncio.create_task(work(inbox)) for _ in range(2)))
    return {inbox.get_nowait() for _ in range(2)}, type(inbox).__mro__[1].__module__
"""


@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_library_runs_in_parallel_in_that_job_alone(script, folder, imported):
    write_files(folder, {"library.py": LIBRARY})
    source = f"""
        import threading
        from treadle.asyncio import compat

        async def main():
            if {imported == "before"}:
                import library
            compat.install()
            import library
            begun = []

            async def work(inbox):
                begun.append(1)
                while len(begun) < 2:
                    pass
                await inbox.put(threading.get_native_id())

            threads, base = await library.fan_out(work)
            return len(threads), base

        print(*client.options(isolated=True).submit(main).result())
        print(client.submit(lambda: __import__("asyncio").Queue.__module__).result())
    """
    assert script(source) == "2 treadle_engine.parallel.queues\nasyncio.queues\n"


@pytest.fixture
def postgres():
    """Its prefix, and the folder of its socket. It refuses to run as root."""
    user = {"user": "nobody"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="treadle-test-") as name:
        folder, prefix = Path(name), Path(name, "prefix")
        folder.chmod(0o777)
        run(ROOT / "scripts/create-env", "postgres", prefix, timeout=600, check=True)
        data = ["-D", folder / "data"]
        run(prefix / "bin/initdb", *data, "-U", "test", "--no-sync", check=True, **user)
        command = [prefix / "bin/postgres", *data, "-k", folder, "-c", "listen_addresses="]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **user) as server:
            try:
                assert any("ready to accept" in line for line in server.stderr)
                threading.Thread(target=server.stderr.read, daemon=True).start()
                yield prefix, folder
            finally:
                server.terminate()
                server.wait(PATIENCE)


async def use_psycopg(address):
    treadle.asyncio.compat.install()
    import asyncio

    import psycopg

    async def connect():
        return await psycopg.AsyncConnection.connect(address, autocommit=True)

    async def count(connection, first):
        threads = set()
        for number in range(first, first + 100):
            await connection.execute("insert into numbers values (%s)", [number])
            cursor = await connection.execute("select generate_series(1, %s::int)", [number])
            assert await cursor.fetchall() == [(n,) for n in range(1, number + 1)]
            threads.add(threading.get_native_id())
        return threads

    async def alone(first):
        async with await connect() as connection:
            return await count(connection, first)

    async with await connect() as shared:
        await shared.execute("create table numbers (n int primary key)")
        work = [alone(first) for first in range(0, 400, 100)]
        work += [count(shared, first) for first in range(400, 800, 100)]
        threads = set().union(*await asyncio.gather(*work))
        try:
            await asyncio.wait_for(shared.execute("select pg_sleep(60)"), 0.2)
        except TimeoutError:
            cursor = await shared.execute("select count(*), sum(n) from numbers")
            return await cursor.fetchone(), len(threads)


@pytest.mark.slow
def test_psycopg_runs_in_parallel_on_a_real_postgresql(postgres, start):
    prefix, sockets = postgres
    # psycopg finds libpq through pg_config.
    env = {"PATH": f"{os.environ['PATH']}:{prefix}/bin"}
    daemon = start("--workers=2", f"--python={ROOT}/.envs/jobs/bin/python", env=env)
    with daemon.connect() as client:
        address = f"host={sockets} user=test dbname=postgres"
        job = client.options(isolated=True).submit(use_psycopg, address)
        totals, threads = job.result(timeout=PATIENCE)
        assert (totals, job.logs()) == ((800, sum(range(800))), "")
        assert threads >= 2
