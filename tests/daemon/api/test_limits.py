"""A request that passes one of the daemon's limits is refused."""

import pytest

import treadle


@pytest.mark.parametrize(
    "options",
    [
        {"name": "n" * 257},
        {"queue": "q" * 257},
        {"request_id": "r" * 257},
        {"meta": "m" * 70_000},
        {"meta": "m" * (17 << 20)},
    ],
    ids=["name", "queue", "request_id", "meta", "message"],
)
def test_what_is_too_long_is_refused(client, options):
    with pytest.raises(treadle.LimitExceeded):
        client.options(**options).submit(abs, 1)


def test_a_full_queue_refuses_jobs_until_there_is_room(start):
    with start("--max-queued-jobs=700").connect() as client:
        client.pause()
        with pytest.raises(treadle.LimitExceeded, match="--max-queued-jobs") as caught:
            client.submit_many(abs, range(5000))
        assert caught.value.submitted == client.jobs()[::-1] != []
        client.resume()
        for job in caught.value.submitted:
            job.result()
        assert len(client.submit_many(abs, range(700))) == 700


def test_endless_input_is_refused_at_the_limit(start):
    with start("--max-input-size=1M").connect() as client:
        with pytest.raises(treadle.LimitExceeded, match="--max-input-size"):
            client.map(abs, iter(int, 1))
        with pytest.raises(treadle.LimitExceeded):
            client.submit(len, bytes(2 << 20))
        client._connection.info.max_input_bytes = 1 << 40
        with pytest.raises(treadle.LimitExceeded):
            client.submit(len, bytes(2 << 20))
        assert client.jobs() == []
