"""Fuzzes the client's decoders of result batches."""

import array
import contextlib
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from treadle._backends import extension
from treadle._worker.columns import decode_pairs, load_pairs
from treadle.v1.payload_pb2 import Pairs

pickles = st.sampled_from([[], [1], [1, 2], 5]).map(pickle.dumps)
sizes = st.binary(max_size=5) | st.lists(st.integers(0, 2), max_size=2).map(
    lambda each: array.array("I", each).tobytes()
)
columns = st.recursive(
    st.dictionaries(
        st.sampled_from(["strings", "integers", "floats"]), st.binary(max_size=17), max_size=1
    )
    | st.fixed_dictionaries({"pickled": pickles}),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda fields: {"tuples": {"fields": fields}})
        | st.dictionaries(
            st.sampled_from(["lists", "sets"]),
            st.fixed_dictionaries({"sizes": sizes, "members": inner}),
            max_size=1,
        )
    ),
)
batches = st.builds(lambda k, v: Pairs(keys=k, values=v).SerializeToString(), columns, columns)


@settings(max_examples=1000)
@given(batches, st.none() | st.integers(0, 40))
def test_any_batch_gives_pairs_or_a_serialization_error(batch, cut):
    with contextlib.suppress(treadle.SerializationError):
        assert all(len(pair) == 2 for pair in decode_pairs(batch[:cut], "3.14"))


@pytest.fixture(scope="module")
def loader(client):
    with treadle.connect(client.address, transport="local") as local:
        return extension.find(local._server).PairLoader()


def texts(*fields):
    return {"strings": "\0".join(fields).encode(errors="surrogatepass")}


def all_in_last(layout):
    return lambda column, count: {
        layout: {
            "sizes": array.array("I", [0] * (count - 1) + [count]).tobytes(),
            "members": column,
        }
    }


words = st.sampled_from(["", "a", "é", "\ud800", "a" * 40])
layouts = st.sampled_from([lambda column, _: column, all_in_last("lists"), all_in_last("sets")])
sound_batches = st.builds(
    lambda rows, layout: Pairs(
        keys={"tuples": {"fields": [texts(*(row[i] for row in rows)) for i in (0, 1)]}},
        values=layout(texts(*(row[2] for row in rows)), len(rows)),
    ).SerializeToString(),
    st.lists(st.tuples(words, words, words), min_size=1),
    layouts,
)


@settings(max_examples=1000)
@given(batches | sound_batches, st.none() | st.integers(0, 40))
def test_the_extension_loads_what_python_does(loader, batch, cut):
    def outcome(load):
        try:
            load(pairs := {})
        except treadle.SerializationError, TypeError:  # A list can be no key.
            return None
        return repr(pairs)

    natively = outcome(lambda into: load_pairs(loader, into, batch[:cut], "3.14"))
    assert natively == outcome(lambda into: into.update(decode_pairs(batch[:cut], "3.14")))
