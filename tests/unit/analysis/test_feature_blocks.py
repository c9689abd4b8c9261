"""Detecting one-hot blocks among an observation's columns."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from analysis.io.observations import FeatureBlock, collapse_one_hot


@given(st.lists(st.sampled_from([1, 2, 3, 7]), min_size=1, max_size=4))
def test_collapse_one_hot_mixed_columns_recovers_attributes(sizes):
    """A size of 1 denotes a continuous feature, and any other the width of a one-hot block."""
    generator = np.random.default_rng(0)
    features = []
    encoded_features = []
    for size in sizes:
        if size == 1:
            feature = generator.normal(size=200)
            encoded_features.append(feature)
        else:
            feature = generator.integers(size, size=200)
            encoded_features.append(np.eye(size)[feature])
        features.append(feature)
    encoded_block = FeatureBlock("obs", np.column_stack(encoded_features))
    blocks = collapse_one_hot([encoded_block], lambda _: None)
    np.testing.assert_array_equal(
        np.column_stack([block.values for block in blocks]), np.column_stack(features)
    )
