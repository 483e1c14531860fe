"""How a job's failure reaches its caller."""

import dataclasses
import functools
import os
import threading
import traceback

import pytest

import treadle
from tests.harness import workers_are_free


def test_an_exception_comes_with_its_frames_cause_and_item(client):
    def inner(item):
        try:
            return {}[item]
        except KeyError as error:
            raise ValueError("bad") from error

    with pytest.raises(ValueError, match="bad") as caught:
        client.map(lambda item: item == "fine" or inner(item), ["fine", "odd"]).result()
    assert isinstance(caught.value.__cause__, KeyError)
    text = "".join(traceback.format_exception(caught.value))
    assert 'raise ValueError("bad") from error' in text
    assert "while processing item 1: 'odd'" in text


@pytest.mark.parametrize(
    "fail",
    [
        lambda: b"\xff".decode(),
        lambda: open("/nowhere/at/all"),  # noqa: SIM115
        lambda: compile("1 +", "it.py", "eval"),
        lambda: __import__("json").loads("{"),
        lambda: __import__("subprocess").run("false", check=True),
    ],
)
def test_built_in_exceptions_keep_their_type_and_text(client, fail):
    with pytest.raises(Exception) as here:  # noqa: PT011
        fail()
    with pytest.raises(here.type) as there:
        client.submit(fail).result()
    assert str(there.value) == str(here.value)


def test_an_exception_whose_constructor_differs_from_its_args(client):
    class Refused(Exception):
        def __init__(self, code, reason):
            super().__init__(f"{code}: {reason}")
            self.code = code

    def refuse():
        raise Refused(7, "no")

    with pytest.raises(Refused, match=r"^7: no$") as caught:
        client.submit(refuse).result()
    assert caught.value.code == 7
    assert traceback.extract_tb(caught.tb)[-1].name == "refuse"


def test_a_frozen_exception_keeps_its_name_and_message(client):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        reason: str

    def fail(*_):
        raise Frozen("no")

    for job in (client.map(fail, [1]), client.map_reduce([[(1, 1)]], iter, reduce=fail)):
        with pytest.raises(treadle.RemoteError, match=r"(?s)^Frozen: no.*in fail"):
            job.result()


def test_an_exception_that_cannot_be_pickled_arrives_as_remote_error(client):
    def hold():
        error = OSError("held \udcff")
        error.lock = threading.Lock()
        raise error

    with pytest.raises(treadle.RemoteError, match="OSError: held") as caught:
        client.submit(hold).result()
    assert "in hold" in caught.value.traceback


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt()])
def test_exiting_fails_only_that_job(client, gate, error):
    def leave():
        raise error

    engine = client.submit(os.getpid).result()
    with pytest.raises(treadle.RemoteError) as caught:
        client.submit(leave).result()
    assert caught.value.type_name == type(error).__name__
    assert workers_are_free(client, gate)
    assert client.submit(os.getpid).result() == engine


def test_endless_recursion_is_an_ordinary_error(client):
    def descend(_):
        return list(map(descend, [0]))

    with pytest.raises(RecursionError):
        client.submit(descend, 0).result()


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("submit", "stage"),
    [
        (lambda c: c.submit(threading.Lock), "cannot pickle the result"),
        (lambda c: c.submit(Unloadable), "cannot load the result"),
        (lambda c: c.submit(id, threading.Lock()), "cannot pickle the arguments"),
        (lambda c: c.submit(id, Unloadable()), "cannot load the arguments"),
        (lambda c: c.submit(functools.partial(id, Unloadable())), "cannot load the function"),
        (lambda c: c.map(id, [Unloadable()]), "cannot load the input items 0 to 0"),
        (lambda c: c.map(lambda i: threading.Lock(), [1]), "cannot pickle the result"),
        (
            lambda c: c.map_reduce([1], lambda i: [(i, threading.Lock())]),
            "cannot pickle (the result|a key or a value)",  # The latter between processes.
        ),
    ],
)
def test_a_serialization_error_names_its_stage(client, submit, stage):
    with pytest.raises(treadle.SerializationError, match=stage):
        submit(client).result()
    assert client.submit(abs, -1).result() == 1
