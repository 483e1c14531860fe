"""Fuzzes the client's decoder of result batches."""

import contextlib
import pickle

from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from treadle._columns import decode_pairs
from treadle.v1.payload_pb2 import Pairs

pickles = st.sampled_from([[], [1], [1, 2], 5]).map(pickle.dumps)
columns = st.recursive(
    st.dictionaries(
        st.sampled_from(["strings", "integers", "floats"]), st.binary(max_size=17), max_size=1
    )
    | st.fixed_dictionaries({"pickled": pickles}),
    lambda inner: st.lists(inner, max_size=3).map(lambda fields: {"tuples": {"fields": fields}}),
)
batches = st.builds(lambda k, v: Pairs(keys=k, values=v).SerializeToString(), columns, columns)


@settings(max_examples=1000)
@given(batches, st.none() | st.integers(0, 40))
def test_any_batch_gives_pairs_or_a_serialization_error(batch, cut):
    with contextlib.suppress(treadle.SerializationError):
        assert all(len(pair) == 2 for pair in decode_pairs(batch[:cut], "3.14"))
