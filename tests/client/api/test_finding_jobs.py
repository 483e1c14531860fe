"""Finding a job again: by its id, by its request id, or in a listing."""

import pytest

import treadle


def test_a_request_id_names_one_job(client, queue):
    once = client.options(request_id=queue)
    large = list(range(100_000))
    assert once.map(abs, large) == once.map(abs, large)
    with pytest.raises(treadle.TreadleError, match="already used for a different job"):
        once.map(abs, [1])
    assert once.submit_many(abs, [1, 2]) == once.submit_many(abs, [1, 2])


def test_listing_filters_and_pages(client, queue):
    many = client.options(queue=queue).submit_many(abs, range(1200))
    failed = client.options(queue=queue, name="' OR 1 --").submit(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        failed.result()
    assert client.jobs(queue=queue) == [failed, *reversed(many)]
    assert client.jobs(queue=queue, state="failed") == client.jobs(name="' OR 1 --") == [failed]
    assert failed.status().error == "ZeroDivisionError: division by zero"


def test_an_unknown_id(client):
    real = client.submit(abs, 1).id
    for wrong in (
        "nonsense",
        "",
        f"{int(real[:8], 16) ^ 1:08x}{real[8:]}",
        "0" * 8 + "-" + "9" * 19,
    ):
        with pytest.raises(treadle.JobNotFound):
            client.job(wrong)
