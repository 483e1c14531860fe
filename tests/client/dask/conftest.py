"""These tests run on a real Dask cluster of three hosts."""

import pytest

import treadle
import treadle.dask
from loadtest.bench.hosts import cluster as make_cluster
from tests.client.dask.clusters import MISSING, shadowed


@pytest.fixture(scope="package")
def hosts(tmp_path_factory):
    """Its scheduler has no Treadle."""
    with make_cluster(3, shadowed(tmp_path_factory.mktemp("scheduler"), MISSING)) as hosts:
        yield hosts


@pytest.fixture
def cluster(hosts):
    with treadle.dask.connect(hosts.client, workers=2) as cluster:
        yield cluster
