"""Arguments and results cross a lane unchanged."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import needs_lane
from tests.harness.lane import in_lane

pytestmark = needs_lane


def echo(*args, **kwargs):
    return args, kwargs


def same(a, b):
    """Stricter than ==, which takes 1 for True and 0.0 for -0.0."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b, strict=True))
    return repr(a) == repr(b)


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([2**63 - 1, 2**63, -(2**63), -(2**63) - 1, "\ud800", "é" * 3000, b"x" * 4096])
    | st.floats()
    | st.text()
    | st.binary()
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner),
)


@settings(max_examples=300)
@given(st.lists(VALUES, max_size=3), st.dictionaries(st.text(), VALUES, max_size=2))
def test_any_value_comes_back_as_it_was_sent(client, args, kwargs):
    job = client.options(durable=False).submit(echo, *args, **kwargs)
    assert same(job.result(), (tuple(args), kwargs))
    assert in_lane(job)


def test_what_is_shared_deep_or_of_a_subclass_keeps_that(lane):
    class Count(int):
        pass

    shared, loop, deep = [1], [], ()
    loop.append(loop)
    for _ in range(100):
        deep = (deep,)
    a, b, ring, nest, count = lane.submit(echo, shared, shared, loop, deep, Count(3)).result()[0]
    assert (a is b, ring[0] is ring, nest, type(count)) == (True, True, deep, Count)


ARRAYS = {
    "small": lambda: np.arange(1024.0),
    "large": lambda: np.arange(1 << 20).reshape(1024, -1),
    "empty": lambda: np.zeros((0, 3), bool),
    "scalar": lambda: np.array(1.5, "f2"),
    "fortran": lambda: np.asfortranarray(np.arange(90_000).reshape(300, 300)),
    "strided": lambda: np.arange(100_000)[::3],
    "big-endian": lambda: np.arange(5, dtype=">i4"),
    "times": lambda: np.arange(50_000).astype("M8[s]"),
    "records": lambda: np.ones(3, [("a", "i1"), ("b", "f8")]),
    "objects": lambda: np.array([1, "a", None]),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_arrive_whole_and_writable_and_the_original_is_left_alone(lane, kind):
    def scribble(array):
        kept = array.copy()
        array[...] = np.zeros((), array.dtype)
        return kept

    array = ARRAYS[kind]()
    job = lane.submit(scribble, array)
    back = job.result()
    assert (back.dtype, back.flags.writeable, in_lane(job)) == (array.dtype, True, True)
    np.testing.assert_array_equal(back, ARRAYS[kind](), strict=True)
    np.testing.assert_array_equal(array, back, strict=True)


def mapping_of(address):
    with open("/proc/self/maps") as lines:
        for line in lines:
            first, end = (int(each, 16) for each in line.split()[0].split("-"))
            if first <= address < end:
                return line
    return None


@pytest.mark.parametrize(
    ("value", "address"),
    [
        (np.ones(1 << 18), lambda it: it.ctypes.data),
        (pa.table({"n": range(1 << 18)}), lambda it: it["n"].chunk(0).buffers()[1].address),
    ],
    ids=["numpy", "arrow"],
)
def test_large_buffers_are_views_at_both_ends_for_as_long_as_they_are_used(lane, value, address):
    there, back = lane.submit(lambda it: (mapping_of(address(it)), it), value).result()
    place = address(back)
    assert "memfd:treadle-lane" in there
    assert "memfd:treadle-lane" in mapping_of(place)
    assert np.array_equal(back, value)
    del back
    assert "memfd:treadle-lane" not in (mapping_of(place) or "")


def test_arguments_are_as_they_were_when_submitted(lane, queue):
    lane.pause(queue)
    values, array = [1], np.zeros(1 << 16)
    job = lane.options(queue=queue).submit(lambda a, b: (a, b.sum()), values, array)
    values.append(2)
    array += 1
    assert job.status().state == "queued"
    lane.resume(queue)
    assert job.result() == ([1], 0)


def test_a_large_value_that_comes_twice_crosses_once(lane):
    assert lane.submit(lambda it: it[0] is it[1], [bytes(10_000)] * 2).result()
