import asyncio
import threading
import time

import pytest

import treadle
from tests.harness import python
from treadle._rpc.waiter import THREAD, block_on


def test_another_client_fetches_by_id_or_from_the_queue(client, queue):
    mine = client.options(queue=queue, meta={"order": 7})
    job = mine.submit(abs, -1)
    with treadle.connect(client.address) as other:
        assert other.job(job.id).result() == 1
        taken = next(other.results(queue))
        assert (taken.id, taken.status().meta, taken.status().deliveries) == (
            job.id,
            {"order": 7},
            1,
        )
        taken.ack()
        taken.ack()
        assert list(other.results(queue, timeout=0)) == []
        assert taken.result() == 1


def test_jobs_come_in_the_order_in_which_they_finish(client, queue, gate):
    slow = client.options(queue=queue).submit(gate.door.wait)
    visitor = gate.next()
    failing = client.options(queue=queue).submit(lambda: 1 / 0)
    results = client.results(queue)
    assert next(results) == failing
    visitor.release()
    assert next(results) == slow


def test_each_job_goes_to_one_of_several_consumers(client, queue):
    jobs = client.options(queue=queue).submit_many(abs, range(300))
    for job in jobs:
        job.result()
    taken = []

    def consume():
        for job in client.results(queue, timeout=0):
            taken.append(job.id)
            job.ack()

    consumers = [threading.Thread(target=consume) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for consumer in consumers:
            step(consumer)
    assert sorted(taken) == sorted(job.id for job in jobs)


def test_a_killed_consumers_job_is_delivered_again(client, queue):
    job = client.options(queue=queue).submit(abs, 1)
    script = """
import sys, treadle
for job in treadle.connect(sys.argv[1]).results(sys.argv[2]):
    print(job.id); sys.stdin.read()
"""
    with python(script, client.address, queue, stdin=-1) as consumer:
        assert consumer.stdout.readline().strip() == job.id
        assert list(client.results(queue, timeout=0)) == []
        consumer.kill()
    assert next(client.results(queue)).status().deliveries == 2


def test_a_job_is_delivered_again_when_its_lease_ends(client, queue):
    job = client.options(queue=queue).submit(abs, 1)
    holder = client.results(queue, lease=0.2)
    began = time.monotonic()
    assert next(holder) == job
    assert next(client.results(queue)) == job
    assert time.monotonic() - began >= 0.2


def test_nack_puts_a_job_back_after_its_delay(client, queue):
    job = client.options(queue=queue).submit(abs, 1)
    results = client.results(queue)
    next(results).nack()
    assert next(results) == job
    job.nack(delay=3600)
    results.close()
    assert list(client.results(queue, timeout=0.05)) == []
    job.nack(delay=0.05)
    assert next(client.results(queue)).status().deliveries == 3


def test_a_job_that_keeps_coming_back_becomes_a_dead_letter(start):
    with start("--max-deliveries=3").connect() as client:
        job = client.options(queue="mail").submit(abs, 1)
        results = client.results("mail")
        for _ in range(3):
            next(results).nack()
        dead = client.results("mail.dead")
        next(dead).nack()
        assert next(dead) == job
        assert client.jobs(queue="mail.dead") == [job]
        assert list(client.results("mail", timeout=0)) == []


def test_a_result_that_cannot_be_loaded_does_not_break_the_iterator(client, queue):
    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    client.options(queue=queue, meta="readable").submit(Unloadable)
    job = next(client.results(queue))
    assert job.status().meta == "readable"
    with pytest.raises(treadle.SerializationError):
        job.result()


def test_only_a_finished_job_can_be_acknowledged(client, gate):
    job = client.submit(gate.door.wait)
    gate.next()
    for answer in (job.ack, job.nack):
        with pytest.raises(treadle.TreadleError, match="has not finished"):
            answer()


def test_an_ack_does_not_swallow_the_outcome_of_a_retry(client, queue, folder):
    client.options(queue=queue).submit((folder / "input").read_text)
    results = client.results(queue)
    failed = next(results)
    (folder / "input").write_text("there")
    assert client.job(failed.id).retry().result() == "there"
    assert (failed.ack(), failed.nack(), failed.renew()) == (False, False, False)
    assert next(results).ack()
    assert list(client.results(queue, timeout=0)) == []


def test_a_consumer_whose_lease_has_ended_settles_nothing_of_the_next(client, queue):
    job = client.options(queue=queue).submit(abs, 1)
    first, second = client.results(queue, lease=0.01), client.results(queue)
    late, holder = next(first), next(second)
    assert (late.nack(), late.renew(), late.ack()) == (False, False, False)
    assert list(client.results(queue, timeout=0)) == []
    assert holder.nack()
    assert next(second) == job


def test_a_renewal_sets_the_lease_anew(client, queue):
    job = client.options(queue=queue).submit(abs, 1)
    results = client.results(queue, lease=3600)
    held = next(results)
    assert held.renew()
    assert list(client.results(queue, timeout=0)) == []
    assert held.renew(0.01)
    assert next(client.results(queue)) == job
    with pytest.raises(TypeError, match="from results"):
        job.renew()


def test_batches_take_and_settle_many_at_once(client, queue):
    jobs = client.options(queue=queue).submit_many(bytes, [1, 10_000, -1, 2, 3])
    for job in jobs:
        block_on(job._handle.wait(THREAD))
    batches = client.results(queue, timeout=0).batches(3)
    first, second = next(batches), next(batches)
    assert (len(first), len(second), {*first, *second}) == (3, 2, set(jobs))
    values = [job.result() for job in first + second if job != jobs[2]]
    assert sorted(map(len, values)) == [1, 2, 3, 10_000]
    left = first.pop()
    assert (first.ack(), second.renew(60)) == (True, True)
    batches.close()
    again = client.results(queue).batches(10)
    taken = next(again)
    assert set(taken) == {left, *second}
    assert not second.ack()
    assert taken.nack()
    assert next(again).ack()
    assert list(client.results(queue, timeout=0)) == []
    with pytest.raises(ValueError, match="size"):
        client.results(queue).batches(0)


def test_batches_in_asyncio(client, queue):
    async def consume():
        async with await treadle.aio.connect(client.address) as consumer:
            values = []
            async for batch in consumer.results(queue, timeout=0).batches(8):
                values += [await job for job in batch]
                assert await batch.renew()
                assert await batch.ack()
            return sorted(values)

    for job in client.options(queue=queue).submit_many(abs, range(20)):
        job.result()
    assert asyncio.run(consume()) == list(range(20))
