"""NumPy's objects go to a daemon and come back, whatever the version of NumPy on each side.

Usage: numpy_values.py ADDRESS [RUNTIME]. It prints the name of each value that does not arrive.
"""

import sys
import warnings

import numpy as np

import treadle


def values():
    return {
        "plain": np.arange(6.0),
        "large": np.arange(100_000),
        "empty": np.empty((0, 3)),
        "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
        "transposed": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        "rolled": np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0),
        "strided": np.arange(10)[::2],
        "text": np.array(["a", "é"]),
        "objects": np.array([1, "a", None], dtype=object),
        "times": np.array(["2020-01-02"], dtype="M8[ns]"),
        "fields": np.array([(1, 2.5)], dtype=[("a", "i4"), ("b", "f8")]),
        "records": np.rec.array([(1, 2.5)], dtype=[("a", "i4"), ("b", "f8")]),
        "masked": np.ma.array([1, 2], mask=[False, True]),
        "float": np.float32(1.5),
        "bool": np.bool_(True),
        "date": np.datetime64("2020-01-02"),
        "dtype": np.dtype("u2"),
        "types": [np.bool_, np.float64, np.str_, np.ndarray],
        "functions": [np.add, np.sum, np.arange, np.linalg.norm, np.concatenate],
        "generator": np.random.default_rng(1),
        "state": np.random.RandomState(1),
        "seeds": np.random.SeedSequence(1),
        "bits": np.random.Philox(1),
    }


def describe(value):
    """In plain values, which are the same in every version."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__.rstrip("_"), value.dtype.str, value.shape, value.tolist()
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return value.random()
    if isinstance(value, np.random.BitGenerator):
        return value.random_raw()
    if isinstance(value, np.random.SeedSequence):
        return value.generate_state(1).tolist()
    if isinstance(value, list):
        return [each.__name__.rstrip("_") for each in value]
    return str(value)


def make(name):
    return values()[name]


def fail(name):
    return np.sum(np.ones(1), axis=3) if name == "axis" else np.add(np.array(["a"]), np.ones(1))


warnings.filterwarnings("ignore", "numpy is .* here")
base = treadle.connect(sys.argv[1])
client = base.options(runtime=sys.argv[2]) if sys.argv[2:] else base
ways = {
    "result": lambda name: describe(client.submit(make, name).result()),
    "map's results": lambda name: describe(client.map(make, [name] * 3).result()[2]),
    "executor's result": lambda name: describe(pool.submit(make, name).result()),
    "argument": lambda name: client.submit(describe, make(name)).result(),
    "item": lambda name: client.map(describe, [make(name)]).result()[0],
    "put": lambda name: client.submit(describe, client.put(make(name))).result(),
    "pair": lambda name: describe(base.map_reduce([name], lambda n: [(0, make(n))]).result()[0][0]),
}
with client.executor() as pool:
    for name in values():
        for way, send in ways.items():
            try:
                assert send(name) == describe(make(name))
            except Exception as error:
                print(name, "as", way, repr(error))
for name, kind in ("axis", IndexError), ("types", TypeError):
    try:
        client.submit(fail, name).result()
    except kind:
        print(name, "raised")
