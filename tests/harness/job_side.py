"""For tests whose bodies run in a job.

The engine has no pytest, so a module of such tests says PYTEST_DONT_REWRITE in its docstring.
"""

import contextlib
import functools
import inspect
import re

import pytest

import treadle
from tests.harness import PATIENCE


@pytest.fixture(scope="session", params=[1, 2, 8], ids="{}-workers".format)
def each_width(request):
    with treadle.local(workers=request.param) as client:
        yield client


def in_job(body):
    """Makes `body` a test that runs as a job, on 1, 2 and 8 workers. It may take fixtures."""

    @functools.wraps(body)
    def test(each_width, **fixtures):
        job = each_width.submit(body, **fixtures)
        try:
            job.result(timeout=PATIENCE)
        finally:
            job.cancel()
        assert "treadle:" not in job.logs(), job.logs()

    names = ["each_width", *inspect.signature(body).parameters]
    test.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    return test


@contextlib.contextmanager
def raises(kind, match=""):
    """Gives a list, in which it then puts the exception."""
    caught = []
    try:
        yield caught
    except kind as error:
        if not re.search(match, str(error)):
            raise
        caught.append(error)
    else:
        raise AssertionError(f"{kind.__name__} was not raised")
