"""Confidence intervals from balanced half-samples of the blocks (McCarthy 1969).

A bootstrap repeats rows, which changes every count of distinct or unrepeated messages. A half of
the blocks is itself a log, only shorter, so it shows both the variance and the remaining bias.
"""

import math

import numpy as np
from scipy import special

from analysis.metrics.resampling import (
    MAX_UNSEEN_MASS,
    MIN_SAMPLE_ROWS,
    Blocks,
    Estimator,
    Statistic,
    Undefined,
)
from analysis.statistics.intervals import TAIL_PROBABILITY, Limits

MIN_BLOCKS = 8
MIN_DEFINED_FRACTION = 0.9
# Bias that falls as 1/√n is this multiple of the change from half of the log to all of it.
BIAS_FACTOR = 1 / (math.sqrt(2) - 1)
UNKNOWN_SIZE_REASON = (
    "the weights are not counts of up to 10 million rows, so the sample's size is unknown"
)


def compute_interval(statistic: Statistic, blocks: Blocks, limits: Limits) -> tuple[float, float]:
    """Return the 95% interval: ± t standard errors, extended on one side by the remaining bias.

    Args:
        statistic: the metric, as a function of a [blocks] mask.
        blocks: the blocks that the mask selects from.
        limits: the metric's minimum and maximum, at which the interval is clipped.

    Raises:
        Undefined: if the log supports no interval.
    """
    _check_sample(statistic, blocks)
    indices = np.arange(blocks.count)
    # The rows of a Hadamard matrix, except the constant one.
    half_masks = (np.bitwise_count(indices[1:, None] & indices) % 2).astype(float)
    half_values = []
    for mask in half_masks:
        try:
            half_values.append((statistic(mask), statistic(1 - mask)))
        except Undefined:
            continue
    if len(half_values) < MIN_DEFINED_FRACTION * len(half_masks):
        raise Undefined("it is undefined in too many resamples")

    center = statistic(blocks.full_mask)
    standard_error = math.sqrt(np.mean((np.array(half_values) - center) ** 2))
    margin = special.stdtrit(len(half_values), 1 - TAIL_PROBABILITY) * standard_error
    correction = BIAS_FACTOR * (center - np.mean(half_values))
    low = np.clip(center - margin + min(correction, 0), *limits)
    high = np.clip(center + margin + max(correction, 0), *limits)
    reported_value = blocks.evaluate_statistic(statistic)
    return float(min(low, reported_value)), float(max(high, reported_value))


def _check_sample(statistic: Statistic, blocks: Blocks) -> None:
    if blocks.weights is not None:
        raise Undefined(UNKNOWN_SIZE_REASON)
    if not blocks.is_sample or blocks.count < MIN_BLOCKS:
        raise Undefined(
            f"an interval needs {MIN_SAMPLE_ROWS} rows, and {MIN_BLOCKS} episodes if there are any"
        )
    if not isinstance(statistic, Estimator):
        return
    if statistic.interval_error:
        raise Undefined(statistic.interval_error)
    if statistic.unseen_mass <= MAX_UNSEEN_MASS:
        return
    cause = f"over {MAX_UNSEEN_MASS:.0%} of the rows have a value that does not recur"
    if statistic.is_corrected:
        raise Undefined(f"{cause}, so the remaining bias is unknown. Use a longer log")
    raise Undefined(f"{cause}. The value is exact for a complete list, and biased for a sample")
