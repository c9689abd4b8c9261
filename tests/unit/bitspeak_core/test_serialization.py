import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from bitspeak_core.errors import BadInput
from bitspeak_core.training.serialization import (
    copy_arrays_into,
    deserialize_state,
    serialize_state,
)

LEAVES = (
    st.integers()
    | st.floats(allow_nan=False)
    | np_st.arrays(
        st.sampled_from([bool, np.uint8, np.int64, np.float32]),
        np_st.array_shapes(min_dims=0, min_side=0),
    )
)
KEYS = st.text("abc.0:@#", min_size=1, max_size=3)
TREES = st.dictionaries(
    KEYS,
    st.recursive(
        LEAVES, lambda children: st.dictionaries(KEYS, children, max_size=3), max_leaves=5
    ),
    max_size=3,
)


@given(TREES)
def test_serialize_state_round_trips(tree):
    with deserialize_state(serialize_state(tree)) as state:
        np.testing.assert_equal(state, tree)
        assert serialize_state(state) == serialize_state(tree)


def test_copy_arrays_into_mismatched_shape_is_rejected():
    with (
        pytest.raises(BadInput, match="shape"),
        deserialize_state(serialize_state({"a": np.zeros(1)})) as state,
    ):
        copy_arrays_into({"a": np.zeros(3)}, state)
