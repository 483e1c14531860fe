"""A user's own `combine`: the order of its calls, and what it holds meanwhile."""

import contextlib
import decimal
import gc
import operator
import random
import sys
import time
import weakref
from decimal import Decimal
from fractions import Fraction

import pytest

import treadle


@pytest.fixture(scope="module")
def clients():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(treadle.local(workers)) for workers in (1, 2, 3, 16)]


def bracket(a, b):
    """Its result shows how it was grouped."""
    return f"({a} {b})"


@pytest.mark.parametrize("count", [5, 64, 700, 5000, 60_000])
@pytest.mark.parametrize("general", [False, True], ids=["plain", "mixed"])
def test_the_grouping_is_the_same_for_any_workers_and_timing(clients, count, general):
    def pairs(n):
        yield "every", str(n)
        yield n * n % 97, str(n)
        yield Fraction(0) if general and n % 997 == 3 else 0, str(n)

    def mapper(n):
        if random.random() < 20 / count:
            time.sleep(0.002)  # So that workers take each other's chunks.
        return pairs(n)

    results = [it.map_reduce(range(count), mapper, combine=bracket).result() for it in clients]
    assert all(result == results[0] for result in results)
    expected = {}
    for n in range(count):
        for key, value in pairs(n):
            expected.setdefault(key, []).append(value)
    bare = str.maketrans("", "", "()")
    assert {key: text.translate(bare).split() for key, text in results[0].items()} == expected


def test_checkpoints_change_no_grouping(start, client):
    def mapper(n):
        time.sleep(0.0001)
        yield n % 3, str(n)

    with start("--checkpoint-interval=0.002").connect() as saving:
        jobs = [it.map_reduce(range(3000), mapper, combine=bracket) for it in (saving, client)]
        assert jobs[0].result() == jobs[1].result()


def test_a_worker_that_goes_back_gives_the_first_spelling_and_the_first_nan(client, gate):
    door, last = gate.door, 1023

    def mapper(n):
        if n == 0:
            door.wait()  # The other worker does all the rest, from the second half backwards.
            return
        if n == 1:
            door.ring()
        yield (1.0 if n == 1 else True if n == last else 1), n
        yield ("plain", n == 1 or 1), n
        yield "nan first", float("nan") if n == 1 else n
        yield "nan later", float("nan") if n == 512 else n
        yield "tie", 5.0 if n == 1 else 5

    job = client.map_reduce(range(last + 1), mapper, combine=max)
    for visitor in [gate.next(), gate.next()]:
        visitor.release()
    expected = {1.0: last, ("plain", True): last, "nan first": float("nan"), "nan later": last}
    assert sorted(map(repr, job.result().items())) == sorted(
        map(repr, [*expected.items(), ("tie", 5.0)])
    )


def test_a_key_holds_few_partial_results(clients):
    class Partial:
        def __init__(self, count, most=0):
            alive = vars(treadle.current().local).setdefault("alive", weakref.WeakSet())
            alive.add(self)
            self.count, self.most = count, max(most, len(alive))

    def combine(a, b):
        return Partial(a.count + b.count, max(a.most, b.most))

    job = clients[0].map_reduce(
        range(20_000),
        lambda _: [(0, Partial(1))],
        combine=combine,
        reduce=lambda _, it: (it[0].count, it[0].most),
    )
    count, most = job.result()[0]
    assert count == 20_000
    assert most <= 8


@pytest.mark.parametrize("items", [1, 200, 40_000])
def test_a_value_that_grows_is_copied_only_a_few_times(client, items):
    class Counted(list):
        copied = 0

    def combine(a, b):
        both = Counted([*a, *b])
        both.copied = a.copied + b.copied + len(both)
        return both

    total = 40_000
    each = total // items
    job = client.map_reduce(
        range(items),
        lambda n: ((0, Counted([n * each + i])) for i in range(each)),
        combine=combine,
        reduce=lambda _, it: (list(it[0]), it[0].copied),
    )
    values, copied = job.result()[0]
    assert values == list(range(total))
    assert copied < 80 * total


@pytest.mark.unsanitized
def test_text_under_one_key_takes_memory_in_step_with_the_result(start):
    daemon = start()
    with daemon.connect() as client:
        job = client.map_reduce(range(2000), lambda n: [(0, f"{n:5000}")], combine=operator.add)
        assert job.result() == {0: "".join(f"{n:5000}" for n in range(2000))}
        with open(f"/proc/{daemon.engines()[0].pid}/status") as status:
            peak = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    assert peak < 250e6


@pytest.mark.parametrize("combine", [operator.add, operator.or_])
def test_a_built_in_that_copies_leaves_the_mappers_value_alone(client, combine):
    kind = list if combine is operator.add else set
    shared = kind([-1])
    job = client.map_reduce(
        range(3000), lambda n: [(n % 2, shared), (n % 2, kind([len(shared)]))], combine=combine
    )
    assert job.result() == dict.fromkeys((0, 1), kind([-1, 1] * 1500))


def test_a_combine_sees_a_value_as_it_was_yielded(client):
    def mapper(_):
        counts = [0]
        shared = (counts,)
        yield 0, ([0],)
        for counts[0] in range(10):
            yield 0, shared

    job = client.map_reduce([0], mapper, combine=lambda a, b: ([a[0][0] + b[0][0]],))
    assert job.result() == {0: ([45],)}


def test_a_combine_sees_a_pair_that_is_filled_again_as_it_was_yielded(client):
    def mapper(_):
        pair = (0, [0])
        yield 0, []
        for pair[1][0] in range(5):
            yield pair

    job = client.map_reduce([0], mapper, combine=lambda a, b: a + b)
    assert job.result() == {0: [0, 1, 2, 3, 4]}


def test_one_items_decimal_context_rounds_no_other_key(client):
    amount = Decimal("1.0000000001")

    def mapper(n):
        yield "money", amount
        if n % 7 == 0:
            with decimal.localcontext(prec=3):
                yield from [("other", Decimal(0))] * 70

    job = client.map_reduce(range(20_000), mapper, combine=lambda a, b: a + b)
    assert job.result() == {"money": 20_000 * amount, "other": 0}


def test_a_kept_frame_cannot_reach_a_loop_that_has_ended(client):
    def mapper(_):
        sys.kept = sys._getframe(1).f_locals["emit"]
        return []

    client.map_reduce([0], mapper).result()
    with pytest.raises(RuntimeError, match="has ended"):
        client.submit(lambda: vars(sys).pop("kept")((0, 0))).result()


@pytest.mark.parametrize("options", [{}, {"on_error": "skip"}, {"item_timeout": 60}])
def test_a_failing_combine_fails_the_job_and_names_its_key(client, options):
    job = client.options(**options).map_reduce(
        range(50_000), lambda n: [("k", "text" if n == 30_000 else (n,))], combine=operator.add
    )
    with pytest.raises(TypeError) as caught:
        job.result()
    assert any("the key 'k'" in note for note in caught.value.__notes__)


def test_the_collector_seldom_visits_what_a_job_holds_and_is_as_before_afterwards(start):
    def collections():
        return sum(each["collections"] for each in gc.get_stats()), gc.get_threshold()

    with start("--workers=1").connect() as client:
        before, threshold = client.submit(collections).result()
        job = client.map_reduce(range(1_000_000), lambda n: [(0, [n])], reduce=lambda _, v: len(v))
        assert job.result() == {0: 1_000_000}
        after, restored = client.submit(collections).result()
    assert after - before < 8
    assert restored == threshold


def test_a_union_keeps_each_member_once_and_as_it_first_came(clients):
    def mapper(n):
        yield n % 3, {n % 500, f"é{n % 7}", (n % 2, None)}
        yield "mixed", {float(n % 900)} if n % 7001 == 20 else {n % 900}
        yield "empty", set()

    expected = {}
    for n in range(60_000):
        for key, members in mapper(n):
            expected.setdefault(key, set()).update(members)
    for client in clients:
        for reduce in (None, lambda _, values: values[0]):
            job = client.map_reduce(range(60_000), mapper, combine=operator.or_, reduce=reduce)
            result = job.result()
            assert result == expected
            assert {it for it in result["mixed"] if isinstance(it, float)} == {20.0}


class Total:
    def __init__(self, amount):
        self.amount = amount

    def __add__(self, other):
        self.amount += getattr(other, "amount", other)
        return self


class TwoWayTotal(Total):
    __radd__ = Total.__add__


class Reset(Total):
    """What came before it does not count."""

    def __radd__(self, other):
        return self


@pytest.mark.parametrize("kind", [Total, TwoWayTotal])
def test_numbers_may_be_added_to_an_object(client, kind):
    job = client.map_reduce(range(999), lambda n: [(0, n or kind(5))], combine=operator.add)
    assert job.result()[0].amount == 5 + sum(range(999))


def test_a_sum_fails_if_the_place_of_its_numbers_matters(client):
    def mapper(n):
        yield "meter", Reset(0) if n == 500 else 1

    with pytest.raises(TypeError, match="before a Reset differs from adding it after") as caught:
        client.map_reduce(range(999), mapper, combine=operator.add).result()
    assert "'meter'" in str(caught.value.__notes__)
