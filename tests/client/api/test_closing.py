"""Closing a client waits for its jobs, or warns of those that it drops."""

import asyncio
import time

import pytest

import treadle


def write_slowly(path):
    time.sleep(0.2)
    path.write_text("done")


def test_leaving_a_private_daemon_waits_for_the_jobs_that_can_run(folder):
    def leave():
        with treadle.local(1) as client:
            client.pause("held")
            client.options(queue="held").submit_many(abs, [1, 2])
            client.submit_many(write_slowly, [folder / "a", folder / "b"])

    with pytest.warns(RuntimeWarning, match="dropped 2 unfinished"):
        leave()
    assert (folder / "a").read_text() == (folder / "b").read_text() == "done"


@pytest.mark.parametrize("retries", [0, 1], ids=["lane", "daemon"])
@pytest.mark.parametrize("keeps_jobs", [False, True])
def test_it_waits_for_jobs_that_are_not_durable_too(folder, retries, keeps_jobs):
    def leave(submit_to, name):
        with treadle.local(1, folder / "data" if keeps_jobs else None) as client:
            client.pause("held")
            quick = client.options(durable=False, retries=retries)
            submit_to(quick.options(queue="held")).submit(abs, 1)
            submit_to(quick).submit(write_slowly, folder / name)

    for name, submit_to in {"job": lambda it: it, "task": treadle.Client.executor}.items():
        with pytest.warns(RuntimeWarning, match="dropped 1 unfinished"):
            leave(submit_to, name)
        assert (folder / name).read_text() == "done"


def test_it_does_not_wait_for_a_job_whose_stream_is_open(folder):
    def leave():
        with treadle.local(2) as client:
            held, done = client.stream(), client.stream()
            quick = client.options(durable=False)
            quick.submit(list, held.receiver())
            quick.submit(lambda paths: list(map(write_slowly, paths)), done.receiver())
            with done:
                done.send(folder / "a")

    with pytest.warns(RuntimeWarning, match="dropped 1 unfinished"):
        leave()
    assert (folder / "a").read_text() == "done"


def test_any_client_counts_the_jobs_that_end_with_it(client, queue):
    other = treadle.connect(client.address)
    other.pause(queue)
    held = other.options(durable=False, queue=queue)
    held.submit_many(abs, [1, 2])
    held.map(abs, [1])
    with pytest.warns(RuntimeWarning, match="dropped 3 unfinished"):
        other.close()


def test_an_output_that_nobody_asks_for_is_written_or_named(client, folder):
    with treadle.local(1) as private:
        private.options(output=folder / "a.jsonl").map(abs, [-1])
    assert (folder / "a.jsonl").read_text() == '{"value":1}\n'
    other = treadle.connect(client.address)
    other.options(output=folder / "b.jsonl").map(abs, [-1])
    with pytest.warns(RuntimeWarning, match=r"without writing .*b\.jsonl"):
        other.close()


def test_so_does_leaving_it_in_asyncio(folder):
    async def main():
        async with treadle.aio.local(1) as client:
            await client.submit(write_slowly, folder / "a")

    asyncio.run(main())
    assert (folder / "a").read_text() == "done"


def test_an_exception_does_not_wait_for_a_private_daemons_jobs():
    def leave():
        with treadle.local(1) as client:
            client.submit(time.sleep, 3600)
            raise KeyError

    with pytest.warns(RuntimeWarning, match="dropped 1 unfinished"), pytest.raises(KeyError):
        leave()
