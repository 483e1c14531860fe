"""A job as another's source."""

import dataclasses
import operator

import pytest

import treadle


def test_stages_are_submitted_at_once_and_run_in_turn_on_one_worker(start, queue):
    @dataclasses.dataclass(frozen=True)
    class Parity:
        odd: bool

    with start("--workers=1").connect() as client:
        client.pause(queue)
        first = client.options(queue=queue, on_error="skip").map(
            lambda n: 1 // n + n, range(100_000)
        )
        urgent = client.options(priority=9)
        second = urgent.map_reduce(first, lambda n: [((n % 50_000, "x"), 1)], combine=operator.add)
        third = urgent.map_reduce(
            second, lambda kv: [(Parity(kv[0][0] % 2 == 1), kv[1])], combine=operator.add
        )
        last = urgent.map(lambda pair: (pair[0].odd, pair[1]), third)
        assert client.submit(abs, -1).result() == 1
        assert (last.status().state, last.status().attempts) == ("queued", 0)
        client.resume(queue)
        assert sorted(last.result()) == [(False, 50_000), (True, 49_999)]
        assert client.map(str, first).result() == list(map(str, first.result()))
        assert client.map(str, client.map(str, [])).result() == []


def test_a_failure_passes_down_the_chain_and_a_retry_mends_it(client, folder):
    flag = folder / "mended"
    first = client.map(lambda n: n if flag.exists() else {}["key"], [1, 2])
    second = client.map(str, first)
    with pytest.raises(treadle.TreadleError, match=f"job {first.id}, has not succeeded: KeyError"):
        second.result()
    flag.touch()
    first.retry()
    assert second.retry().result() == ["1", "2"]


def test_either_end_can_be_cancelled_while_it_waits(client, queue):
    client.pause(queue)
    first = client.options(queue=queue).map(abs, [1])
    second, third = client.map(abs, first), client.map(abs, first)
    assert second.cancel()
    assert first.status().state == "queued"
    assert first.cancel()
    with pytest.raises(treadle.TreadleError, match="was cancelled"):
        third.result()


def test_a_chain_survives_a_kill_and_its_source_outlasts_retention(start):
    daemon = start("--retention=0.2")
    with daemon.connect() as client:
        for name in ("one", "two"):
            client.pause(name)
        first = client.options(queue="one").map(lambda n: "x" * n, [100_000, 1])
        second = client.options(queue="two").map(len, first)
        daemon.kill()
        daemon.start()
        client.resume("one")
        next(client.results("one")).ack()
        client.submit(abs, 1)
        while client.jobs(name="abs"):  # Until a later job has expired.
            list(client.results("nothing", timeout=0.05))
        client.resume("two")
        assert second.result() == [100_000, 1]


def test_what_cannot_be_a_source_is_refused(client, start):
    for durable in (True, False):
        with pytest.raises(treadle.TreadleError, match="a call has one value"):
            client.map(abs, client.options(durable=durable).submit(list))
    with pytest.raises(treadle.JobNotFound, match="never existed here"):
        start().connect().map(abs, client.map(abs, [1]))


def test_an_error_in_place_of_a_value_fails_its_item_and_the_source_stays_as_it_is(client):
    first = client.options(on_error="return").map(lambda n: 1 // n, [1, 0, 1])
    second = client.options(on_error="skip").map(str, first)
    assert second.result() == ["1", "1"]
    assert "item 1 of the result" in str(next(second.errors()).exception)
    with pytest.raises(treadle.TreadleError, match="another job's input"):
        first.retry()


def test_registered_functions_chain_in_json_and_load_no_pickle(start, folder):
    (folder / "stages.py").write_text(
        "import treadle\n"
        "@treadle.task\ndef pairs(n): return [((n % 2, 'k'), n)]\n"
        "@treadle.task\ndef show(pair): return repr(pair)\n"
    )
    with start("--register=stages", env={"PYTHONPATH": str(folder)}).connect() as client:
        sums = client.map_reduce([1, 3], "pairs", combine="add")
        assert (
            client.map("show", sums).result()
            == client.map(repr, sums).result()
            == ["((1, 'k'), 4)"]
        )
        with pytest.raises(treadle.TreadleError, match="takes only JSON"):
            client.map("show", client.map(abs, [1])).result()
