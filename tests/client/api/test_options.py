"""An option or an argument that cannot hold is refused by name."""

import pytest


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": float("nan")},
        {"item_timeout": "1"},
        {"retries": -1},
        {"priority": 2**40},
        {"on_error": "ignore"},
        {"retry_on": "ValueError"},
        {"meta": {1, 2}},
        {"queue": ""},
    ],
)
def test_a_bad_option_is_named(client, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        client.options(**options)


def test_an_unknown_option_is_named(client):
    with pytest.raises(TypeError, match="unknown option 'retrys'"):
        client.options(retrys=1)


def test_text_is_refused_as_the_items(client):
    for submit in (client.map, client.submit_many, lambda fn, it: client.map_reduce(it, fn)):
        with pytest.raises(TypeError, match=r"treadle\.lines\('typo/\*\.txt'\)"):
            submit(len, "typo/*.txt")


@pytest.mark.parametrize("durable", [True, False])
def test_calls_refuse_concurrency(client, durable):
    view = client.options(concurrency=1, durable=durable)
    for use in (lambda: view.submit(int), lambda: view.submit_many(abs, [1]), view.executor):
        with pytest.raises(ValueError, match="concurrency"):
            use()
