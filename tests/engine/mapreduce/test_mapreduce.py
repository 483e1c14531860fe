"""MapReduce equals the sequential loop."""

import collections
import contextlib
import datetime
import enum
import functools
import math
import operator
import random
import traceback
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from tests.engine.mapreduce.comparison import spelled

NAN = float("nan")
Point = collections.namedtuple("Point", "x y")


class Level(enum.IntEnum):
    ONE = 1


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Letter(enum.StrEnum):
    A = "a"


class Folded(str):
    """It equals, and is hashed as, its lower case."""

    def __eq__(self, other):
        return isinstance(other, str) and self.lower() == other.lower()

    def __ne__(self, other):
        return not self == other

    def __hash__(self):
        return hash(self.lower())


class Apart(tuple):
    """A dict keeps it apart from the tuple that it equals."""

    def __hash__(self):
        return 7 + super().__hash__()


class Day(datetime.date):
    pass


class Reversed(list):
    """Its sum is still associative."""

    def __add__(self, other):
        return Reversed([*other, *self])


class Modular(int):
    def __add__(self, other):
        return Modular((int(self) + other) % 7)

    __radd__ = __add__


def one_nan(key):
    if isinstance(key, tuple):
        fields = tuple(map(one_nan, key))
        return key if all(map(operator.is_, key, fields, strict=True)) else fields
    return NAN if key != key else key


def sequential(items, mapper, combine=None, reduce=None):
    groups = {}
    for item in items:
        for key, value in mapper(item):
            _, values = groups.setdefault(one_nan(key), (key, []))
            values[:] = [combine(values[0], value)] if combine and values else [*values, value]
    finish = reduce or (lambda key, values: values[0] if combine else values)
    return {key: finish(key, values) for key, values in groups.values()}


@pytest.fixture(scope="module")
def clients():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(treadle.local(workers)) for workers in (1, 2, 8)]


equal_to_others = [0, 1, 1.0, True, False, -0.0, 2.5, Fraction(5, 2), Decimal(1), Level.ONE, NAN]
noon = datetime.datetime(2026, 3, 1, 12, 0, 0, 999_999)
moments = [noon, noon.replace(fold=1), noon.date(), Day(2026, 3, 1), noon - noon, noon.time()]
moments += [noon.replace(tzinfo=datetime.UTC), datetime.timedelta(-3, 5, 7)]
moments += [noon.replace(hour=13, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))]
subclasses = [*Colour, Letter.A, Folded("A"), Apart([1]), (1,), np.str_("a"), np.float64(1)]
texts = ["a", b"a", "", "\0", "é", "\u0100", "\0\1", "😀", "\ud83d\ude00"]
keys = st.recursive(
    st.sampled_from([*equal_to_others, None, 2**70, 2.0**70, frozenset([1])])
    | st.sampled_from(moments)
    | st.sampled_from(subclasses)
    | st.sampled_from(texts)
    | st.text(st.characters(exclude_categories=()), max_size=2)
    | st.integers()
    | st.floats(),
    lambda inner: st.lists(inner, max_size=2).map(tuple) | st.builds(Point, inner, inner),
    max_leaves=3,
)
# Sums of quarters are exact, so they must equal the loop's to the bit.
summable = st.integers(-9, 9) | st.booleans() | st.integers(-99, 99).map(lambda n: n / 4)
huge = st.integers() | st.sampled_from([2**63 - 1, -(2**63), 2**62, Fraction(1, 3)])
folds = st.sampled_from(
    [
        (None, st.integers() | st.none()),
        (operator.add, summable),
        (operator.add, huge),
        (operator.add, st.text("abc", max_size=2)),
        (min, summable | st.floats() | st.integers(-(2**63), 2**63 - 1)),
        (max, summable | st.floats() | st.integers(-(2**63), 2**63 - 1)),
        (max, st.integers() | st.floats(allow_nan=False)),
        (min, st.sampled_from([1, 1.0, True, Fraction(1), Level.ONE, 2, Fraction(3, 2)])),
        (max, st.tuples(st.sampled_from([1, 1.0, 2]), st.sampled_from(texts[2:]))),
        (None, keys | st.text(min_size=120, max_size=130) | st.lists(st.none(), max_size=1)),
        (operator.add, st.lists(keys, max_size=2)),
        (operator.add, st.lists(st.integers(), max_size=2).map(Reversed)),
        (operator.add, st.integers(0, 6).map(Modular)),
        (operator.add, st.integers(-999, 999).map(lambda n: Decimal(n) / 100) | st.integers(0, 9)),
        (operator.or_, st.sets(st.sampled_from([0, 1, 1.0, "a", "é", (1, 2), None]), max_size=2)),
        (operator.or_, st.frozensets(st.integers(0, 200), max_size=90)),
        (min, st.text("abc")),
        (lambda a, b: a + b, st.tuples(st.integers(0, 99))),
    ]
)


@pytest.mark.timeout(600)  # In processes, each example goes through files.
@settings(max_examples=1200)
@given(st.data(), folds, st.booleans(), st.integers(0, 2), st.integers(0, 2**32))
def test_equals_the_loop_for_any_keys_values_chunks_and_workers(
    clients, data, fold, reduces, at, seed
):
    combine, values = fold
    key_pool = data.draw(st.lists(keys, min_size=1, max_size=8))
    value_pool = data.draw(st.lists(values, min_size=1, max_size=6))
    rng = random.Random(seed)
    items = [
        [(rng.choice(key_pool), rng.choice(value_pool)) for _ in range(rng.choice([0, 1, 1, 5]))]
        for _ in range(rng.choice([1, 3, 40, 700, 2500]))
    ]
    reduce = (lambda key, values: (repr(key), values)) if reduces else None
    result = clients[at].map_reduce(items, iter, combine=combine, reduce=reduce).result()
    assert spelled(result) == spelled(sequential(items, iter, combine, reduce))


def each_of(pairs):
    yield from pairs


@pytest.mark.parametrize("mapper", [iter, each_of])
@pytest.mark.parametrize("flags", [[], ["--table-memory=32K"]], ids=["in memory", "spilling"])
def test_sums_under_short_keys_equal_the_loops(start, mapper, flags):
    texts = [fill * size for fill in "a\0\1" for size in range(18)]
    pool = [*texts, *(f"b{it}" for it in texts), *(f"{it}b" for it in texts), "é", "aé"]
    pool += [True, 1, 1.0, 0, -1, 97, 128, 2**30 - 1, 2**30, -(2**30), *range(200, 900)]
    terms = [1] * 20 + [0, -1, True, 2**30 - 1, 1 - 2**30, 2**63 - 1, -(2**63), 2**70]
    rng = random.Random(1)
    items = [[(rng.choice(pool), rng.choice(terms)) for _ in range(30)] for _ in range(3000)]
    items += [[("half", 1), ("half", 0.5), ("half", 1), ("none", 1), ("none", -1)]] * 100
    items += [[("truth", True)], [("truths", True), ("truths", 0), ("truths", 0)]]
    with start(*flags).connect() as client:
        result = client.map_reduce(items, mapper, combine=operator.add).result()
    assert spelled(result) == spelled(sequential(items, mapper, operator.add))


@pytest.mark.parametrize("key", [int, lambda n: Point(n, 0)], ids=["plain", "past the aliases"])
def test_a_sum_under_many_keys(client, key):
    count = 300_000
    view = client.options(concurrency=1)
    job = view.map_reduce(range(2 * count), lambda n: [(key(n % count), n)], combine=operator.add)
    assert job.result() == {key(n): 2 * n + count for n in range(count)}


def test_a_generators_traceback_starts_in_its_own_code(client):
    def mapper(n):
        yield n, 1
        raise KeyError(n)

    with pytest.raises(KeyError) as raised:
        client.map_reduce([1], mapper).result()
    frames = [frame.name for frame in traceback.extract_tb(raised.tb)]
    assert frames[-1] == "mapper"
    assert "drive" not in frames


def test_equal_keys_far_apart_are_one_group_under_the_first(client):
    items = [True, *range(2, 50_000), 1.0, *range(2, 50_000), 1]
    result = client.map_reduce(items, lambda key: [(key, repr(key))]).result()
    assert result[1] == ["True", "1.0", "1"]
    assert next(key for key in result if key == 1) is True


def test_keys_that_cannot_be_sorted(client):
    def mapper(_):
        return [("a", 1), (None, 1), (("a", None), 1)]

    result = client.map_reduce(range(5000), mapper, combine=operator.add).result()
    assert result == {"a": 5000, None: 5000, ("a", None): 5000}


def test_all_nans_are_one_key(client):
    items = [float("nan"), -math.nan, np.float64("nan"), np.float32("nan"), Decimal("nan")]
    ((key, count),) = (
        client.map_reduce(items, lambda k: [(k, 1)], combine=operator.add).result().items()
    )
    assert math.isnan(key)
    assert count == 5


def test_a_nan_of_a_float_subclass_hides_no_extreme(client):
    values = [np.float64(1)] * 1024
    values[16:18] = np.float64("nan"), np.float64(99)
    assert client.map_reduce(values, lambda v: [(0, v)], combine=max).result() == {0: 99}


def test_long_and_deep_keys(client):
    deep = ()
    for _ in range(40):
        deep = (deep,)
    items = ["x" * 254, "x" * 255, "é" * 70_000, tuple(range(300)), deep] * 2
    assert client.map_reduce(items, lambda k: [(k, 1)], combine=max).result() == dict.fromkeys(
        items, 1
    )


def test_a_float_sum_is_exact_for_any_number_of_workers(clients):
    rng = random.Random(1)
    items = [rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20) for _ in range(20_000)]
    for client in clients:
        job = client.map_reduce(items, lambda x: [("sum", x)], combine=operator.add)
        assert job.result() == {"sum": math.fsum(items)}


@given(st.lists(st.floats(-1e200, 1e200) | st.sampled_from([1.0, 2.0**-53, 2.0**-110]), min_size=1))
def test_a_float_sum_is_correctly_rounded(client, terms):
    job = client.map_reduce(terms, lambda x: [(0, x)], combine=operator.add)
    assert job.result() == {0: math.fsum(terms)}


def test_a_custom_float_fold_is_the_same_for_any_number_of_workers(clients):
    rng = random.Random(2)
    items = [rng.uniform(-1, 1) * 10 ** rng.randint(-9, 9) for _ in range(20_000)]
    jobs = [
        c.map_reduce(items, lambda x: [(0, x)], combine=lambda a, b: a + b) for c in clients * 2
    ]
    assert len({job.result()[0] for job in jobs}) == 1


def test_combine_may_update_its_first_argument(client):
    job = client.map_reduce(range(20_000), lambda i: [(i % 3, [i])], combine=operator.iadd)
    assert job.result() == {key: list(range(key, 20_000, 3)) for key in range(3)}


def test_enums_of_one_name_stay_apart(client):
    first, second = enum.Enum("Kind", "A"), enum.Enum("Kind", "A")
    job = client.map_reduce(range(2000), lambda n: [(first.A, 1), (second.A, 2)], combine=max)
    assert job.result() == {first.A: 1, second.A: 2}


def test_a_decimal_sum_rounds_by_its_context_for_any_number_of_workers(clients):
    items = [Decimal(1) / n for n in range(1, 5000)]
    jobs = [
        it.map_reduce(items, lambda x: [(0, x), (0, 1)], combine=operator.add) for it in clients
    ]
    (total,) = {job.result()[0] for job in jobs}
    assert len(total.as_tuple().digits) == 28
    assert abs(total - sum(items) - len(items)) < Decimal("1e-20")


amounts = st.builds(
    Decimal.scaleb, st.integers(-(10**11), 10**11).map(Decimal), st.integers(-11, 1)
)
edges = st.sampled_from(
    ["-0.0", "0E-9", "Infinity", "9223372036.854775807", "-9223372036.854775808"]
)


@given(st.lists(amounts | edges.map(Decimal) | st.integers(-9, 9), min_size=1, max_size=5))
def test_a_sum_of_decimals_has_the_loops_digits(client, terms):
    job = client.map_reduce(terms * 100, lambda x: [(0, x)], combine=operator.add)
    assert repr(job.result()[0]) == repr(functools.reduce(operator.add, terms * 100))


def test_decimals_and_floats_do_not_add_up(client):
    job = client.map_reduce([Decimal(1), 0.5] * 100, lambda x: [(0, x)], combine=operator.add)
    with pytest.raises(TypeError, match="unsupported operand"):
        job.result()


def test_a_few_decimals_round_as_in_the_loop(clients):
    items = [Decimal("1e27"), *[Decimal("0.4")] * 63]
    for client in clients:
        job = client.map_reduce(items, lambda x: [(0, x)], combine=operator.add)
        assert job.result() == {0: sum(items)} == {0: items[0]}


def test_a_result_keeps_what_its_values_share_and_their_cycles(client):
    def reduce(key, values):
        values.append(values)
        return [values, values]

    for first, second in (
        client.map_reduce(list("ab"), lambda k: [(k, 1)], reduce=reduce).result().values()
    ):
        assert first is second is first[1]


def test_many_keys_stream_in_batches(client):
    job = client.map_reduce(range(200_000), lambda i: [((str(i), i), i / 2)], combine=min)
    assert sorted(job, key=lambda pair: pair[1]) == [((str(i), i), i / 2) for i in range(200_000)]


@pytest.mark.parametrize("items", [[], range(100)])
def test_no_pairs_give_an_empty_result(client, items):
    assert client.map_reduce(items, lambda _: [], combine=operator.add).result() == {}


def test_an_unhashable_key_names_its_type_and_item(client):
    job = client.map_reduce(["ok", "culprit"], lambda w: [([w] if w != "ok" else w, 1)])
    with pytest.raises(TypeError, match=r"of type list.*item 1: 'culprit'"):
        job.result()


def stop_at_five(item):
    return [(item, 1)] if item != 5 else next(iter(()))


def stop_at_five_lazily(item):
    yield from stop_at_five(item)


@pytest.mark.parametrize("mapper", [stop_at_five, stop_at_five_lazily])
def test_stop_iteration_fails_the_job(client, mapper):
    with pytest.raises(RuntimeError, match="StopIteration"):
        client.map_reduce(range(10), mapper).result()


@pytest.mark.parametrize(
    "returned", [None, ("ab", 1), {"ab": 1}, ["ab"], [{1: 1, 2: 2}], [{1, 2}], [(1, 2, 3)], 5]
)
def test_a_mapper_that_gives_no_pairs_is_told_so(client, returned):
    with pytest.raises(TypeError, match=r"must return or yield \(key, value\) pairs"):
        client.map_reduce([0], lambda _: returned).result()


@pytest.mark.parametrize("kind", [tuple, set, collections.deque, iter, lambda it: dict(it).items()])
def test_any_iterable_of_any_pairs_will_do(client, kind):
    job = client.map_reduce(range(9), lambda n: kind([Point("a", n), ("b", 1)]), combine=max)
    assert job.result() == {"a": 8, "b": 1}


def test_a_failing_reducer_names_its_key(client):
    with pytest.raises(ZeroDivisionError) as caught:
        client.map_reduce([1, 0], lambda i: [(f"k{i}", i)], reduce=lambda _, v: 1 / v[0]).result()
    assert "the key 'k0'" in caught.value.__notes__[0]


def test_reducers_run_in_parallel(client, gate):
    door = gate.door
    job = client.map_reduce(list("abcdef"), lambda k: [(k, 1)], reduce=lambda key, _: door.wait())
    for visitor in [gate.next(), gate.next()]:
        visitor.release()
    for _ in range(4):
        gate.next().release()
    assert job.result() == dict.fromkeys("abcdef")
