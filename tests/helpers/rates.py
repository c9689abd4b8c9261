"""A statistical assertion on the rate of random events."""

import numpy as np


def assert_rate(events, probability, variance_factor=1):
    """Assert that the mean of the boolean `events` is within 4 standard errors of `probability`.

    `variance_factor` inflates the binomial variance, for correlated events.
    """
    assert events.size > 400
    standard_error = np.sqrt(variance_factor * probability * (1 - probability) / events.size)
    assert abs(events.mean() - probability) < 4 * standard_error
