"""The entropy estimator and the reservoir sampler behind the estimate of listening."""

import numpy as np
import pytest
from scipy import stats

from env_server.policies.intervention import Reservoir
from env_server.policies.listening_estimate import estimate_entropy


def test_estimate_entropy_small_counts_matches_series():
    # With n = 6, two singletons and two doubletons, the terms after the first 5 decay by 5/7 each.
    head = sum(count / 6 * sum(1 / k for k in range(count, 6)) for count in (1, 1, 2, 2))
    tail = 2 / 6 * sum((5 / 7) ** k / (5 + k) for k in range(1, 200))
    counts = np.array([[1, 1, 2, 2], [6, 0, 0, 0], [0, 0, 0, 0]])
    assert estimate_entropy(counts) == pytest.approx([(head + tail) / np.log(2), 0, 0], abs=0.005)


def test_reservoir_long_stream_samples_uniformly():
    reservoir = Reservoir(500, np.random.default_rng(0))
    for chunk in np.split(np.arange(100_000), 200):
        reservoir.add(np.arange(len(chunk)), chunk, None)
    sample, absent_column = reservoir.get_sample()
    assert len(set(sample)) == 500
    assert absent_column is None
    assert stats.kstest(sample / 100_000, "uniform").pvalue > 0.01
