"""A MapReduce on a cluster equals that of one daemon, and the sequential loop."""

import collections
import dataclasses
import datetime
import enum
import math
import operator
import os
import random
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
import treadle.dask
from tests.client.dask.clusters import emit, host_of_engine, sequential
from treadle._backends.cluster import shuffle

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Cell:
    name: str
    kind: type = int


class Caseless:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text.lower() == (other.text.lower() if type(other) is Caseless else other)

    def __hash__(self):
        return hash(self.text.lower())


def exactly(result):
    """Tells 1 from 1.0 and True, and takes NaN for NaN."""
    return sorted(map(repr, result.items()))


def test_every_host_maps_and_merges_and_their_hash_seeds_differ(hosts, cluster):
    def where(_):
        return os.getpid(), hash("seed")

    job = cluster.map_reduce(
        range(600), lambda it: [(it % 50, where(it))], reduce=lambda key, at: (where(key), set(at))
    )
    merged, mapped = zip(*job.result().values(), strict=True)
    assert len({seed for each in mapped for _, seed in each}) == 3
    assert len({host_of_engine(hosts, pid) for pid, _ in merged}) > 1


NUMBERS = st.sampled_from([0, 1, True, 1.0, -0.0, 0.1, 1e16, -1e16, 2**62, -(2**70), math.nan])
KEYS = st.sampled_from([1, 1.0, True, Fraction(1), "a", None, ("a", 1), Point("a", 1.0), 0.5])


@settings(max_examples=12)
@given(st.lists(st.tuples(KEYS, NUMBERS), min_size=20, max_size=60), st.integers(2, 7))
def test_folds_equal_those_of_one_host(cluster, client, pairs, shares):
    # A float among integers past 64 bits is added in Python, and so rounded.
    summable = [pair for pair in pairs if pair[1] != -(2**70)]
    jobs = [
        [each.map_reduce(items, emit, combine=fold) for each in (view, client)]
        for view in [cluster.options(shares=shares)]
        for fold, items in ((operator.add, summable), (min, pairs), (max, pairs))
    ]
    for ours, theirs in jobs:
        assert exactly(ours.result()) == exactly(theirs.result())


def test_floats_are_summed_exactly(cluster):
    rng = random.Random(1)
    terms = [rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20) for _ in range(3000)]
    job = cluster.map_reduce(terms, lambda it: [("sum", it), ("big", 2**62)], combine=operator.add)
    assert job.result() == {"sum": math.fsum(terms), "big": 3000 * 2**62}


@pytest.mark.parametrize("combine", [None, operator.add, lambda a, b: a + b, max])
def test_values_keep_input_order(cluster, combine):
    pairs = [(random.Random(it).choice([1, Fraction(1), "a", 2.5]), f"{it},") for it in range(3000)]
    result = cluster.map_reduce(pairs, emit, combine=combine).result()
    assert exactly(result) == exactly(sequential(pairs, combine))


def test_general_keys_group_across_hosts_and_are_spread_over_them(cluster):
    noon, zone = datetime.datetime(2024, 5, 1, 12), datetime.timezone(datetime.timedelta(hours=2))
    deep = "end"
    for _ in range(20):
        deep = (deep,)
    alike = [
        [Fraction(3), 3, Decimal("3.0"), numpy.int8(3), 3 + 0j, numpy.float32(3)],
        [0.25, Fraction(1, 4), Decimal("0.25")],
        [Decimal("0.1"), Fraction(1, 10)],
        [Point("a", 1), ("a", True), ("a", Fraction(1))],
        [numpy.str_("text"), "text"],
        [frozenset(["a", "b", 1]), frozenset([1.0, "b", "a"])],
        [noon.replace(tzinfo=zone), noon.replace(hour=10, tzinfo=datetime.UTC)],
        *([key] for key in (noon, noon.date(), Colour.RED, Colour.GREEN, str, uuid.UUID(int=9))),
        *([Cell(f"cell {it}")] for it in range(20)),
        [deep],
        [(None, frozenset([Cell("inner")]))],
    ]
    keys = [each[turn % len(each)] for turn in range(12) for each in alike]
    pairs = list(zip(keys, range(len(keys)), strict=True))
    job = cluster.options(shares=12).map_reduce(pairs, emit)
    ours, theirs = (
        {key: (type(key), values) for key, values in each.items()}
        for each in (job.result(), sequential(pairs))
    )
    assert ours == theirs
    assert job.status().warning is None

    nans = [math.nan, Decimal("nan"), numpy.float32("nan")]
    job = cluster.map_reduce(nans, lambda key: [(key, 1)], combine=operator.add)
    assert exactly(job.result()) == ["(nan, 3)"]


def test_keys_with_their_own_equality_are_merged_on_one_host(cluster):
    pairs = [(f"word{it}", it) for it in range(40)] + [
        (Caseless(f"WORD{it}"), 0) for it in range(50)
    ]
    with pytest.warns(RuntimeWarning, match="Caseless, which has its own __eq__"):
        assert cluster.map_reduce(pairs, emit).result() == sequential(pairs)


def test_a_shuffle_that_spills_on_both_sides_keeps_order(hosts):
    def spread(item):
        return [("hot", str(item) * 40), (item % 5000, item), (Fraction(item % 7), -item)]

    items = range(60_000)
    with treadle.dask.connect(hosts.client, workers=2, table_memory="1M") as cluster:
        job = cluster.map_reduce(items, spread, reduce=lambda _, it: (type(it).__name__, list(it)))
        result = job.result()
    assert result["hot"][0] == "SpilledValues"
    expected = sequential(pair for item in items for pair in spread(item))
    assert exactly({key: values for key, (_, values) in result.items()}) == exactly(expected)


def test_many_merges_are_reached_in_stages(cluster, monkeypatch):
    monkeypatch.setattr(shuffle, "FAN", 2)
    monkeypatch.setattr("treadle._backends.cluster.driver._MERGE_BYTES", 1000)
    pairs = [(it % 300, it) for it in range(1500)]
    job = cluster.options(shares=5).map_reduce(pairs, emit)
    assert job.result() == sequential(pairs)
    assert len(job._handle.record.parts) > 4


@given(st.integers(1, 40), st.lists(st.integers(0, 1000), max_size=300), st.integers(1, 300))
def test_each_piece_reaches_one_merge(shares, sizes, count):
    def add(method, inputs, *args):
        return getattr(shuffle, method)(*args, *inputs)

    sources = [{at: [it] for at, size in enumerate(sizes) if size} for it in range(shares)]
    merges = shuffle.balance(sizes, count)
    merged = [shuffle.pool(*it) for it in shuffle.route(sources, merges, add, "pick")]
    assert len(merges) <= count
    assert all(merged)
    assert [pair for each in merged for pair in sorted(each.items())] == [
        (at, list(range(shares))) for at, size in enumerate(sizes) if size
    ]


def test_the_shuffles_graph_is_not_quadratic():
    tasks = []
    shuffle.route(range(2000), shuffle.balance([1] * 8000, 1000), lambda *it: tasks.append(it))
    assert len(tasks) < 2000 * 1000 / 50
