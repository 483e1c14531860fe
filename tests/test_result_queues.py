import threading
import time

import pytest

import treadle
from tests.harness import python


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
