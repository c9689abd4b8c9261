"""Means with 95% confidence intervals, over seeds, episodes and items."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use, so importing this does not delay the services

from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.config.env_names import GAMES, SWITCH_RIDDLE

Limits = tuple[float, float]  # a minimum and a maximum
UNLIMITED = (-np.inf, np.inf)
UNIT_LIMITS = (0.0, 1.0)
TAIL_PROBABILITY = 0.025
BOOTSTRAP_RESAMPLES = 2000
# The bounds that follow from a built-in environment's reward function.
RETURN_LIMITS: dict[str, Limits] = {
    **dict.fromkeys(GAMES, UNIT_LIMITS),
    SWITCH_RIDDLE: (-1.0, 1.0),
    **dict.fromkeys(("simple", "simple_spread", "simple_reference"), (-np.inf, 0.0)),
}
TAG_RETURN_LIMITS: dict[str, Limits] = {"agent": (-np.inf, 0.0), "adversary": (0.0, np.inf)}


class Interval(NamedTuple):
    """A mean and the bounds of its 95% interval, which are None for fewer than two values."""

    mean: float
    low: float | None
    high: float | None


def get_return_limits(env: str, team: str) -> Limits:
    """Return the bounds that are certain for a team's return. Observed extremes are never used."""
    if env == "simple_tag":
        return TAG_RETURN_LIMITS.get(team, UNLIMITED)
    return RETURN_LIMITS.get(env, UNLIMITED)


def compute_interquartile_mean(values: Floats) -> Interval:
    """Return the mean of the middle half of `values`, with a seeded percentile bootstrap interval.

    The interval needs about 10 values or more.
    """
    compute_trimmed_mean = partial(scipy.stats.trim_mean, proportiontocut=0.25)
    result = scipy.stats.bootstrap(
        (values,),
        compute_trimmed_mean,
        n_resamples=BOOTSTRAP_RESAMPLES,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    low, high = result.confidence_interval
    return Interval(float(compute_trimmed_mean(values)), float(low), float(high))


def compute_t_interval(
    values: Floats, comparisons: int = 1, limits: Limits = UNLIMITED
) -> Interval:
    """Return Student's t-interval, mean ± t s / √n. Use it for means over seeds.

    Args:
        values: independent samples.
        comparisons: the number of intervals that 95% holds for together (Bonferroni).
        limits: declared or certain bounds, at which the interval is clipped.
    """
    mean = float(np.mean(values))
    if len(values) < 2:
        return Interval(mean, None, None)
    quantile = scipy.special.stdtrit(len(values) - 1, 1 - TAIL_PROBABILITY / comparisons)
    margin = float(quantile * np.std(values, ddof=1) / np.sqrt(len(values)))
    return clip_interval(Interval(mean, mean - margin, mean + margin), limits)


def clip_interval(interval: Interval, limits: Limits) -> Interval:
    """Return the interval with its bounds clipped to `limits`. It always contains its mean."""
    mean, low, high = interval
    if low is None or high is None:
        return interval
    clipped_low, clipped_high = np.clip([low, high], *limits).tolist()
    # A mean may round past a limit.
    return Interval(mean, min(clipped_low, mean), max(clipped_high, mean))


def compute_mean_interval(
    values: Floats, limits: Limits = UNLIMITED, other_values: Floats | None = None
) -> Interval:
    """Return an interval for the mean of returns, which may be skewed, two-valued or constant.

    Where every value is 0 or 1 it is Clopper and Pearson's.

    Args:
        values: [episodes] independent returns.
        limits: declared or certain bounds, at which the interval is clipped.
        other_values: returns of other policies in the same environment. If `values` is constant,
            they show how far an episode that was not sampled could be from it.
    """
    support = (float(values.min()), float(values.max()))
    if support[0] == support[1]:
        support = _get_constant_support(support[0], limits, other_values)
    if support == UNIT_LIMITS and len(values) > 1 and np.isin(values, UNIT_LIMITS).all():
        return _compute_beta_interval(
            float(values.mean()), float(values.var()), len(values), support
        )
    return _compute_robust_interval(values, support, limits)


def compute_paired_interval(
    first: Floats, second: Floats, limits: Limits = UNLIMITED, comparisons: int = 1
) -> Interval:
    """Return an interval for the mean of `first - second`.

    Args:
        first: [episodes] returns.
        second: [episodes] another policy's returns in the same episodes.
        limits: declared or certain bounds of one return.
        comparisons: the number of intervals that 95% holds for together (Bonferroni).
    """
    differences = first - second
    support = (float(differences.min()), float(differences.max()))
    # Among ties, or in a constant sample, a difference of the other sign may just be unsampled.
    if support[0] == support[1] or not differences.all():
        magnitude = float(np.abs(differences).max())
        if not magnitude:
            magnitude = float(np.ptp(first))
        if not magnitude:
            magnitude = float(np.ptp(_get_constant_support(float(first[0]), limits, None)))
        support = (-magnitude, magnitude)
    return _compute_robust_interval(
        differences, support, get_difference_limits(limits), comparisons
    )


def compute_item_interval(accuracies: Floats, item_indices: Ints) -> Interval:
    """Return an interval for the accuracy on other items like these.

    Episodes that share an item are not independent, so the sample size is the number of items
    (Kish's effective number, where some are drawn more often).

    Args:
        accuracies: [episodes] values from 0 to 1.
        item_indices: [episodes] each episode's item, numbered from 0 without gaps.
    """
    mean = float(accuracies.mean())
    episode_counts = np.bincount(item_indices)
    if len(episode_counts) < 2:
        return Interval(mean, None, None)
    item_means = np.bincount(item_indices, accuracies) / episode_counts
    squared_weights = np.square(episode_counts / len(accuracies))
    variance = np.average(np.square(item_means - mean), weights=squared_weights)
    return _compute_beta_interval(mean, variance, 1 / squared_weights.sum(), UNIT_LIMITS)


def subtract_intervals(first: Interval, second: Interval) -> Interval:
    """Return an interval for the difference of two independent means (Newcombe's method)."""
    mean = first.mean - second.mean
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Interval(mean, None, None)
    below = float(np.hypot(first.mean - first.low, second.high - second.mean))
    above = float(np.hypot(first.high - first.mean, second.mean - second.low))
    return Interval(mean, mean - below, mean + above)


def _get_constant_support(value: float, limits: Limits, other_values: Floats | None) -> Limits:
    """Return the range that an unsampled value may have, where every sample equals `value`."""
    candidates = [value, 0.0, *filter(np.isfinite, limits)]
    if other_values is not None:
        candidates += [float(other_values.min()), float(other_values.max())]
    if any(candidates):
        return min(candidates), max(candidates)
    return UNIT_LIMITS if limits[1] > 0 else (-1.0, 0.0)


def _compute_robust_interval(
    values: Floats, support: Limits, limits: Limits, comparisons: int = 1
) -> Interval:
    """Return the union of Student's interval and the beta interval.

    Student's alone covers 88% on 30 log-normal values and 54% on 30 returns with rare failures.
    The beta interval alone is too narrow on fewer than 20 values.
    """
    t_interval = compute_t_interval(values, comparisons)
    if t_interval.low is None or t_interval.high is None:
        return t_interval
    _, low, high = _compute_beta_interval(
        t_interval.mean, float(values.var()), len(values), support, comparisons
    )
    assert low is not None and high is not None
    union = Interval(t_interval.mean, min(low, t_interval.low), max(high, t_interval.high))
    return clip_interval(union, limits)


def _compute_beta_interval(
    mean: float,
    variance: float,
    sample_count: float,
    support: Limits,
    comparisons: int = 1,
) -> Interval:
    """Return quantiles of a Bayesian bootstrap that has one more sample at each end of `support`.

    The lower bound adds a sample at the minimum, and the upper bound one at the maximum. The
    bootstrap distribution is approximated by the beta distribution with its mean and variance.
    That is exact for two-valued samples, where it gives Clopper and Pearson's bounds.
    """
    minimum, maximum = support
    width = maximum - minimum
    unit_mean = (mean - minimum) / width
    unit_square = variance / width**2 + unit_mean**2
    total_weight = sample_count + 1
    tail = TAIL_PROBABILITY / comparisons
    bounds = []
    for extra_value, probability in ((0, tail), (1, 1 - tail)):
        center = (sample_count * unit_mean + extra_value) / total_weight
        square = (sample_count * unit_square + extra_value) / total_weight
        bootstrap_variance = (square - center**2) / (total_weight + 1)
        quantile = center
        if bootstrap_variance > 0 and 0 < center < 1:
            concentration = center * (1 - center) / bootstrap_variance - 1
            alpha = center * concentration
            quantile = scipy.special.betaincinv(alpha, concentration - alpha, probability)
        bounds.append(float(minimum + width * quantile))
    return Interval(float(mean), *bounds)


def get_difference_limits(limits: Limits) -> Limits:
    """Return the limits of the difference of two values that are each within `limits`."""
    minimum, maximum = limits
    return minimum - maximum, maximum - minimum
