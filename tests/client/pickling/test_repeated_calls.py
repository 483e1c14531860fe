"""A function that is submitted again is sent as it is now."""

import shlex
import sys

import pytest


def test_a_module_function_that_a_job_has_replaced_is_found_anew(start):
    def replace():
        sys.modules["shlex"].quote = str.upper

    with start("--workers=1").connect() as client:
        assert [client.submit(shlex.quote, "a").result() for _ in range(4)] == ["a"] * 4
        client.submit(replace).result()
        assert client.submit(shlex.quote, "a").result() == "A"


def test_a_repeated_call_follows_its_globals_and_finds_a_module_that_appears(
    client, folder, monkeypatch
):
    factor = 1

    def scaled(number):
        return number * factor

    def imports():
        import appears_later

        return appears_later.VALUE

    jobs = []
    for factor in range(12):  # noqa: B007
        jobs += [client.submit(scaled, 2), client.submit(scaled, number=3)]
    assert [job.result() for job in jobs] == [n * each for each in range(12) for n in (2, 3)]
    with pytest.raises(ModuleNotFoundError):
        client.submit(imports).result()
    (folder / "appears_later.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(folder)
    assert client.submit(imports).result() == 7


@pytest.mark.parametrize("durable", [True, False])
def test_a_repeated_call_follows_its_functions_attributes(script, durable):
    script(f"""
    def describe(attribute):
        return getattr(describe, attribute)

    view = client.options(durable={durable})
    for attribute in ("__doc__", "__name__", "__qualname__", "__module__"):
        for text in ("first", "second"):
            setattr(describe, attribute, text)
            assert [view.submit(describe, attribute).result() for _ in range(3)] == [text] * 3
    """)
