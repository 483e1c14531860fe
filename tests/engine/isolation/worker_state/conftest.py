import sys

import pytest

import treadle


@pytest.fixture(scope="module")
def client():
    with treadle.local(workers=2, runtime={"plain": sys.executable}) as client:
        yield client
