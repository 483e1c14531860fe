"""Every shape of code that a script may send. Each must give there what it gives here.

Usage: python code_shapes.py ADDRESS [RUNTIME]
"""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import math
import os.path
import pathlib
import re
import sys
import types
import typing
from dataclasses import InitVar, dataclass, field

import treadle

SCALE = 3
UserId = typing.NewType("UserId", int)
T = typing.TypeVar("T")
first, second = lambda x: x + 1, lambda x: x * 10
whole, real = lambda: 1, lambda: 1.0
curried = lambda a: lambda b: lambda: (a, b, "é", SCALE)  # noqa: E731
spread = dict(é=lambda x, y=(lambda: 5): (  # noqa: C408
    x + y()  # A comment.
))  # fmt: skip


def plain(x: "Missing", /, y: typing.List["Point"] = 2, *rest, z=SCALE, **more) -> UserId:  # noqa: F821, UP006
    """A docstring
    of two lines."""
    text = """a
b"""
    return x * y * z * SCALE, rest, more, text, math.sqrt(4), os.path.join("a", "b")


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def counter(start):
    Number = int

    def step(by=1):
        nonlocal start
        amount: Number = by
        start += amount
        return start

    def count_down(n):
        return [] if n == 0 else [n, *count_down(n - 1)]

    return lambda: (step(), step(2), count_down(2))


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@doubled
@doubled
def decorated(x):
    return x + 1


@functools.lru_cache(maxsize=None)  # noqa: UP033
def cached(n):
    return n if n < 2 else cached(n - 1) + cached(n - 2)


@contextlib.contextmanager
def managed():
    yield "inside"


def generating():
    async def coroutine():
        return 7

    with managed() as word, contextlib.suppress(StopIteration):
        yield word
        yield [i * SCALE for i in range(3)], {i: (lambda i=i: i)() for i in range(2)}
        match word:
            case "inside":
                yield f"{word!r:>10}"
        coroutine().send(None)


class Shape(abc.ABC):
    sides: typing.ClassVar[int] = 0

    def __init__(self, size):
        self.__size = size

    @abc.abstractmethod
    def area(self): ...

    @property
    def size(self):
        return (lambda: self.__size)()

    @classmethod
    def unit(cls):
        return cls(1)


@functools.total_ordering
class Square(Shape):
    def __init__(self, size):
        super().__init__(size * 2)

    def area(self):
        return self.size**2

    @functools.cached_property
    def slow(self):
        return Square.half(self.size)

    @staticmethod
    def half(x):
        return x / 2

    def __eq__(self, other):
        return self.size == other.size

    def __lt__(self, other):
        return self.size < other.size


class Slotted:
    __slots__ = ("__hidden", "a")

    def __init__(self):
        self.a, self.__hidden = 1, 2

    def __eq__(self, other):
        return (self.a, self.__hidden) == (other.a, other.__hidden)


@dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int = 0

    def lifted(self):
        return Point3(self.x, self.y, 1)


@dataclass(frozen=True, order=True)
class Point3(Point):
    z: "int" = field(default=9, repr=False, metadata={"unit": "m"})


@dataclass(slots=True)
class Basket(typing.Generic[T]):
    limit: typing.ClassVar[int] = 5
    extra: InitVar[int] = 0
    items: list[T] = field(default_factory=lambda: [SCALE])
    _: dataclasses.KW_ONLY
    owner: str | None = None
    total: int = field(init=False)

    def __post_init__(self, extra):
        self.total = sum(self.items) + extra

    def __repr__(self):
        return f"a basket of {self.total}"


class Colour(enum.Enum):
    RED = 1
    GREEN = enum.auto()
    CRIMSON = RED

    def other(self):
        return Colour.GREEN if self is Colour.RED else Colour.RED

    @classmethod
    def _missing_(cls, value):
        return cls.RED


class Planet(enum.Enum):
    EARTH = (6, 2)

    def __init__(self, mass, radius):
        self.density = mass / radius


class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2
    BOTH = 3


class Word(str, enum.Enum):
    HELLO = "hello"


class Row(typing.NamedTuple):
    key: str
    value: int = 4

    def twice(self):
        return self._replace(value=self.value * 2)


class Settings(typing.TypedDict, total=False):
    depth: int


class Coordinate(bytes, enum.Enum):
    def __new__(cls, value, label):
        member = bytes.__new__(cls, [value])
        member._value_, member.label = value, label
        return member

    X = (0, "across")
    Y = (2, "up")


@functools.singledispatch
def shown(value):
    return "other"


shown.register(list, lambda value: [shown(each) for each in value])


class Overloaded:
    @functools.singledispatchmethod
    def take(self, value, more=0):
        return "other", more

    take.register(int, lambda self, value, more=0: value + more)

    def add(self, a, b):
        return a + b

    add_one = functools.partialmethod(add, 1)


@typing.runtime_checkable
class Sized(typing.Protocol):
    def size(self) -> int: ...


class Box(Sized):
    def size(self):
        return 8


class Refusal(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


Pair = collections.namedtuple("Pair", "left right", defaults=[0])


def dataclass_behaviour():
    point = Point(1).lifted()
    with contextlib.suppress(dataclasses.FrozenInstanceError):
        point.x = 5
    fields = [(each.name, each.type, dict(each.metadata)) for each in dataclasses.fields(point)]
    basket = Basket(2, owner="me")
    return (
        (repr(point), dataclasses.asdict(point), dataclasses.replace(point, y=2), fields),
        (
            Point(1) < Point(1, 2),
            len({Point(1), Point(1, 0)}),
            Point.y,
            Point3.z,
            Point.__match_args__,
        ),
        (repr(basket), basket, Basket.limit, hasattr(basket, "__dict__")),
    )


def refuse():
    raise Refusal(7, "no")


def factory(n):
    @dataclass
    class Made:
        value: int = n

        def scaled(self):
            return self.value * SCALE

    class Entry(typing.NamedTuple):
        key: int

    Made.entry = Entry(n)
    return (lambda x: x + n), (lambda x: math.floor(x) * n), Made()


def main():
    client = treadle.connect(sys.argv[1]).options(runtime=(sys.argv[2:] or [None])[0])

    def there(function, *args):
        return client.submit(function, *args).result()

    for function, *args in [
        (first, 2),
        (second, 2),
        (lambda: (repr(whole()), repr(real())),),
        (lambda: curried(1)(2)(),),
        (spread["é"], 1),
        (plain, 1, 2, 3),
        (fib, 10),
        (counter(5),),
        (decorated, 1),
        (cached, 80),
        (lambda: list(generating()),),
        (lambda: (Square.unit().area(), Square(2).slow, Square(1) >= Square(2), Shape.sides),),
        (dataclass_behaviour,),
        (
            lambda: (
                Colour.RED.other(),
                Colour.CRIMSON,
                Colour(99),
                list(Colour),
                Planet.EARTH.density,
            ),
        ),
        (lambda: (Mode.READ | Mode.WRITE, Mode.BOTH, Word("hello").upper()),),
        (lambda: (Row("a").twice(), Row._fields, Pair(1)._asdict(), repr(Pair(1, 2))),),
        (lambda: (Settings(depth=1), Box().size(), UserId(4), pathlib.Path("a") / "b"),),
        (lambda: (Coordinate(2), Coordinate.Y.label, bytes(Coordinate.Y)),),
        (lambda: (shown([1, [2]]), Overloaded().take(2, 3), Overloaded().add_one(2)),),
        (lambda: [isinstance(it, Sized) for it in (1, types.SimpleNamespace(size=len))],),
        (lambda path: (path, re.error), pathlib.Path("a")),
        (functools.partial(plain, 2, z=5),),
        (Square(3).area,),
    ]:
        assert there(function, *args) == function(*args), function

    for value in (Square(1), Slotted(), Point3(1), Basket(1), Row("a"), Pair(1)):
        echoed = there(lambda it: it, value)
        assert (type(echoed), echoed) == (type(value), value)
    for value in (Colour.RED, Planet.EARTH, Mode.BOTH, Word.HELLO, Point, Colour, Row):
        assert there(lambda it: it, value) is value
    assert Square.area.__globals__ is globals()

    assert there(lambda it: it, fib)(10) == 55
    add, times, made = there(factory, 4)
    assert (add(1), times(2.5), made.scaled(), dataclasses.astuple(made)) == (5, 8, 12, (4,))
    assert (there(times, 3), there(type(made).scaled, made)) == (12, 12)
    assert client.map(Point, range(50)).result() == [Point(x) for x in range(50)]
    if len(sys.argv) == 2:
        grouped = client.map_reduce(
            range(4), lambda n: [(Colour(n % 2 + 1), Point(n))], combine=max
        )
        assert grouped.result() == {Colour.RED: Point(2), Colour.GREEN: Point(3)}

    try:
        there(refuse)
    except Refusal as error:
        print("all shapes agree", error.code)


main()
