"""A MapReduce's keys and values are what they were when they were handed over."""

import collections
import copy
import dataclasses
import enum
import fractions
import itertools
import json
import operator
import threading

import numpy as np
import pytest

import treadle
from tests.harness.holders import HOLDERS, Box


@dataclasses.dataclass(slots=True)
class Slotted:
    content: object


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenSlotted:
    content: object


class Bare:
    def method(self):
        pass


@dataclasses.dataclass(frozen=True)
class Frozen:
    compared: object
    ignored: object = dataclasses.field(default=None, compare=False)


class Finalized(Box):
    def __del__(self):
        self.content.clear()


class OddError(Exception):
    def __init__(self, first, second):
        super().__init__(first)
        self.content = second

    def __reduce__(self):
        return OddError, (self.args[0], self.content)


KINDS = HOLDERS | {
    "finalizer": (lambda: Finalized([0]), lambda it: it.content),
    "exception": (lambda: ValueError([0]), lambda it: it.args[0]),
    "own exception": (lambda: OddError("text", [0]), lambda it: it.content),
    "slots": (lambda: Slotted([0]), lambda it: it.content),
    "frozen": (lambda: Frozen([0]), lambda it: it.compared),
    "frozen slots": (lambda: FrozenSlotted([0]), lambda it: it.content),
    "counter": (collections.Counter, lambda it: it),
    "default dict": (lambda: collections.defaultdict(list, a=[0]), lambda it: it["a"]),
    "deque": (lambda: collections.deque([0]), lambda it: it),
    "bytes": (lambda: bytearray(1), lambda it: it),
    "array of lists": (lambda: np.array([[0], None], dtype=object), lambda it: it[0]),
}
OPTIONS = pytest.mark.parametrize("options", [{}, {"retries": 1}], ids=["", "retries"])


@OPTIONS
@pytest.mark.parametrize("kind", KINDS)
def test_a_reused_value_is_as_it_was_yielded_or_returned(client, kind, options):
    make, inner = KINDS[kind]
    reused = make()

    def refill(number):
        inner(reused)[0] = number
        return reused

    def mapper(n):
        yield n % 50, refill(n)
        yield n % 50, refill(n + 1)

    def run(**folds):
        return client.options(**options).map_reduce(range(100), mapper, **folds).result()

    def number(value):
        assert type(value) is type(reused)
        return inner(value)[0]

    lists = {key: [key, key + 1, key + 50, key + 51] for key in range(50)}
    assert {key: list(map(number, values)) for key, values in run().items()} == lists
    for folded in (
        run(combine=lambda a, b: refill(int(inner(a)[0] + inner(b)[0]) % 256)),
        run(reduce=lambda _, them: refill(sum(int(inner(it)[0]) for it in them) % 256)),
    ):
        assert {k: number(it) for k, it in folded.items()} == {
            k: sum(them) % 256 for k, them in lists.items()
        }


def test_a_new_value_that_shows_a_reused_one_is_as_it_was(client):
    array, data, table, members = np.zeros(2), bytearray(1), {}, set()

    def mapper(n):
        array[0] = data[0] = table[0] = n
        members.clear()
        members.add(n)
        yield "view", array[:1]
        yield "memory", memoryview(data)
        yield "values", table.values()
        yield "set", members
        yield "box", Box(data)

    def reduce(_, values):
        return [int(*getattr(it, "content", it)) for it in values]

    result = client.map_reduce(range(99), mapper, reduce=reduce).result()
    assert list(result.values()) == [list(range(99))] * 5


def test_a_combine_may_return_a_reused_object_inside_a_new_one(client):
    total = [0]

    def combine(a, b):
        total[0] = a[0][0] + b[0][0]
        return total, a[1] + b[1]

    job = client.map_reduce(range(900), lambda n: [(n % 3, ([n], 1))], combine=combine)
    assert job.result() == {key: ([sum(range(key, 900, 3))], 300) for key in range(3)}


@OPTIONS
@pytest.mark.parametrize(
    ("one", "combine"),
    [
        ([1], operator.iadd),
        (np.ones(1), operator.iadd),
        (collections.Counter("a"), operator.iadd),
        ([1], lambda a, b: a.extend(b) or a),
    ],
)
def test_a_fold_in_place_changes_no_captured_value(client, one, combine, options):
    expected = copy.deepcopy(one)
    for _ in range(99):
        expected = combine(expected, one)
    view = client.options(**options)
    job = view.map_reduce(range(700), lambda n: [(n % 7, one)], combine=combine)
    assert job.result() == dict.fromkeys(range(7), expected)


def test_a_reducer_changes_only_its_own_values(client):
    shared = []
    job = client.map_reduce(
        range(50), lambda n: [(n, shared)], reduce=lambda n, them: them[0].append(n) or them[0]
    )
    assert job.result() == {n: [n] for n in range(50)}


@pytest.mark.threads_only
def test_a_copy_keeps_its_aliases_and_cycles_and_what_cannot_be_copied(client):
    def mapper(n):
        part, box = [n], Box(None)
        box.content = (part, part, box, threading.Lock())
        yield n, box
        part.clear()

    def reduce(_, boxes):
        a, b, box, lock = boxes[0].content
        return a, a is b, box is boxes[0], lock.locked()

    job = client.map_reduce(range(9), mapper, reduce=reduce)
    assert job.result() == {n: ([n], True, True, False) for n in range(9)}


@pytest.mark.threads_only
def test_a_copy_releases_nothing_and_keeps_its_original_alive(client, folder):
    class Temporary:
        def __init__(self, n):
            self.path = folder / str(n)
            self.path.write_text(str(n))

        def __del__(self):
            self.path.unlink()

    def mapper(n):
        held = Temporary(n)
        yield n, held

    job = client.map_reduce(range(9), mapper, reduce=lambda _, held: held[0].path.read_text())
    assert job.result() == {n: str(n) for n in range(9)}


@pytest.mark.threads_only
def test_a_copied_exception_has_its_traceback_and_its_cause(client):
    def mapper(n):
        try:
            raise FileNotFoundError(2, "gone", str(n)) from KeyError(n)
        except OSError as error:
            yield n, error
            error.filename = "changed"

    def reduce(_, errors):
        (it,) = errors
        return it.errno, it.filename, it.__cause__.args, it.__traceback__.tb_frame.f_code.co_name

    job = client.map_reduce(range(3), mapper, reduce=reduce)
    assert job.result() == {n: (2, str(n), (n,), "mapper") for n in range(3)}


def test_a_value_that_nobody_else_holds_is_not_copied(start):
    class Part:
        def __deepcopy__(self, memo):
            return "copied"

    with start("--workers=1").connect() as client:
        job = client.map_reduce(
            range(3000),
            lambda n: [(n % 2, [Part()])],
            combine=lambda a, b: [*a, *b],
            reduce=lambda _, them: them[0].count("copied"),
        )
        assert job.result() == {0: 0, 1: 0}


def test_an_immutable_value_is_not_copied(client):
    values = [(Frozen(1),), Frozen((1, 2)), FrozenSlotted(Frozen(1)), fractions.Fraction(1, 3)]
    job = client.map_reduce(
        [0],
        lambda _: [(n, value) for n, value in enumerate(values) for _ in range(2)],
        reduce=lambda _, them: them[0] is them[1],
    )
    assert job.result() == dict.fromkeys(range(4), True)


@OPTIONS
def test_a_reused_key_is_as_it_was_yielded(client, options):
    @dataclasses.dataclass(unsafe_hash=True)
    class Key:
        number: int

    key = Key(0)

    def mapper(_):
        for key.number in range(5):
            yield key, 1
            yield (key, "inside"), 1

    job = client.options(**options).map_reduce(range(20), mapper, combine=operator.add)
    keys = [each for n in range(5) for each in (Key(n), (Key(n), "inside"))]
    assert job.result() == dict.fromkeys(keys, 20)


def test_each_try_of_a_mapper_gets_the_item_as_it_was(client):
    def mapper(item):
        item.append(1)
        yield "size", len(item) if treadle.current().attempt > 1 else 1 / 0

    job = client.options(retries=1).map_reduce([[0], [0, 0]], mapper)
    assert job.result() == {"size": [2, 3]}


@pytest.mark.parametrize(
    "wrap", [lambda it: it, lambda it: (1, (it,)), Frozen, lambda it: frozenset([it])]
)
@pytest.mark.parametrize("part", [object(), Bare(), lambda: 0, Bare().method])
def test_a_key_that_equals_only_itself_is_refused(client, part, wrap):
    key = wrap(part)
    job = client.options(on_error="skip").map_reduce(range(99), lambda n: [(key, n)])
    with pytest.raises(TypeError, match=f"key .* {type(key).__name__}, is not equal to a copy"):
        job.result()


@pytest.mark.parametrize("flags", [[], ["--table-memory=1"]], ids=["in memory", "spilled"])
def test_keys_that_are_the_same_everywhere_form_one_group(start, flags):
    class Local:
        pass

    colour = enum.Enum("Colour", "RED").RED
    keys = [
        Local,
        Bare,
        colour,
        int,
        len,
        json.loads,
        ...,
        Frozen(1, object()),
        (Local, json.dumps),
    ]
    keys.append((fractions.Fraction(1, 3), None))
    with start(*flags).connect() as client:
        job = client.map_reduce(range(40), lambda _: [(k, 1) for k in keys], combine=operator.add)
        assert job.result() == dict.fromkeys(keys, 40)


def in_two_passes(values):
    for row in values:
        row[1]["n"] += 1


def through_a_kept_part(values):
    rows = [row for _, row in values]
    for row in rows:
        row["n"] += 1


def in_windows(values):
    for window in itertools.batched(values, 3000, strict=False):
        for _, row in window:
            row["n"] += 1


def from_both_ends(values):
    for index, (_, row) in enumerate(values):
        row["n"] += 1
        if index % 5000 == 0:
            values[-1], values[len(values) // 2], values[len(values) // 3]


def test_a_reducers_changes_to_spilled_values_last(start):
    count, changes = 20_000, [in_two_passes, through_a_kept_part, in_windows, from_both_ends]

    def reduce(_, values):
        right = []
        for times, change in enumerate(changes, 1):
            change(values)
            right.append(all(row["n"] == n + times for n, row in values))
        return isinstance(values, list), len(values), right

    def mapper(first):
        return ((0, (n, {"n": n, "text": f"{n:2000}"})) for n in range(first, first + 500))

    with start("--table-memory=4M").connect() as client:
        job = client.map_reduce(range(0, count, 500), mapper, reduce=reduce)
        assert job.result() == {0: (False, count, [True] * len(changes))}
