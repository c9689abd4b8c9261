"""Each 95% interval, against simulated samples whose true mean is known."""

import numpy as np
import pytest
from scipy import stats

from analysis.statistics.intervals import (
    UNLIMITED,
    compute_interquartile_mean,
    compute_item_interval,
    compute_mean_interval,
    compute_paired_interval,
    compute_t_interval,
    get_return_limits,
    subtract_intervals,
)

TRIAL_COUNT = 600
# A function from a generator and a size to a sample, and the true mean.
RETURN_DISTRIBUTIONS = {
    "normal": (lambda generator, size: generator.normal(-7, 2, size), -7),
    "exponential": (lambda generator, size: -generator.exponential(7, size), -7),
    "log-normal": (lambda generator, size: generator.lognormal(size=size), np.exp(0.5)),
    "binary": (lambda generator, size: 1.0 * (generator.random(size) < 0.6), 0.6),
    "rare loss": (lambda generator, size: generator.choice([-1.0, 1], size, p=[0.02, 0.98]), 0.96),
    "rare failure": (
        lambda generator, size: np.where(
            generator.random(size) < 0.97, 500, generator.uniform(0, 500, size)
        ),
        492.5,
    ),
}


def measure_coverage(sample_interval, true_value, trial_count=TRIAL_COUNT):
    generator = np.random.default_rng(0)
    intervals = [sample_interval(generator) for _ in range(trial_count)]
    return np.mean([low <= true_value <= high for _, low, high in intervals])


@pytest.mark.parametrize("name", RETURN_DISTRIBUTIONS)
@pytest.mark.parametrize(("size", "minimum", "maximum"), [(30, 0.9, 1), (300, 0.94, 0.99)])
def test_mean_interval_simulated_returns_covers_true_mean(name, size, minimum, maximum):
    sample, true_mean = RETURN_DISTRIBUTIONS[name]
    coverage = measure_coverage(
        lambda generator: compute_mean_interval(sample(generator, size)), true_mean
    )
    assert minimum <= coverage <= maximum


@pytest.mark.parametrize("success_count", [0, 1, 13, 40])
def test_mean_interval_binary_returns_is_clopper_pearson(success_count):
    values = 1.0 * (np.arange(40) < success_count)
    expected = stats.binomtest(success_count, 40).proportion_ci()
    assert compute_mean_interval(values)[1:] == pytest.approx(expected)


def test_mean_interval_constant_returns_allows_for_unsampled_episodes():
    probability = 0.025 ** (1 / 100)
    values = np.full(100, 500.0)
    assert compute_mean_interval(values) == pytest.approx((500, 500 * probability, 500))
    low = compute_mean_interval(values, other_values=np.array([-500.0])).low
    assert low == pytest.approx(1000 * probability - 500)
    assert compute_mean_interval(np.zeros(100), (-np.inf, 0)) == pytest.approx(
        (0, probability - 1, 0)
    )
    assert compute_mean_interval(values[:1]) == (500, None, None)


def test_mean_interval_two_observed_values_is_not_clipped_at_them():
    assert compute_mean_interval(np.array([0.5, 0.5, 0.2])).high == pytest.approx(0.83, abs=0.001)


@pytest.mark.parametrize(("gain", "loss"), [(0.3, 0.1), (0.02, 0.005), (0.01, 0.01), (0.99, 0)])
def test_compute_paired_interval_binary_returns_covers_true_gain(gain, loss):
    def sample_interval(generator):
        signs = generator.choice([1.0, -1, 0], 200, p=[gain, loss, 1 - gain - loss])
        return compute_paired_interval(1.0 * (signs >= 0), 1.0 * (signs <= 0))

    assert measure_coverage(sample_interval, gain - loss) >= 0.94


@pytest.mark.parametrize("comparisons", [1, 8])
def test_compute_paired_interval_skewed_losses_covers_all_comparisons(comparisons):
    generator = np.random.default_rng(0)

    def sample_is_covered():
        returns = -generator.exponential(7, 200)
        faulted_returns = returns - generator.exponential(10, 200) * (generator.random(200) < 0.2)
        _, low, high = compute_paired_interval(returns, faulted_returns, comparisons=comparisons)
        return low <= 2 <= high

    trials = [all(sample_is_covered() for _ in range(comparisons)) for _ in range(TRIAL_COUNT)]
    assert 0.93 <= np.mean(trials) <= 0.99


def test_compute_paired_interval_one_discordant_episode_includes_zero():
    returns = np.ones(200)
    interval = compute_paired_interval(returns, np.r_[0, returns[1:]])
    assert interval.low < 0 < interval.high


@pytest.mark.parametrize("item_count", [10, 100])
def test_compute_item_interval_repeated_items_covers_accuracy_and_gap(item_count):
    def sample_interval(generator):
        item_indices = np.r_[np.arange(item_count), generator.integers(item_count, size=2000)]
        is_correct = generator.random(item_count) < 0.7
        return compute_item_interval(1.0 * is_correct[item_indices], item_indices)

    def sample_gap_interval(generator):
        trained = compute_mean_interval(1.0 * (generator.random(2000) < 0.95))
        return subtract_intervals(trained, sample_interval(generator))

    assert 0.94 <= measure_coverage(sample_interval, 0.7) < 1
    assert 0.94 <= measure_coverage(sample_gap_interval, 0.25) < 1


@pytest.mark.parametrize("seed_count", [10, 20])
@pytest.mark.parametrize("distribution", [stats.t(2), stats.expon()])
def test_interquartile_mean_simulated_seeds_covers_true_value(seed_count, distribution):
    true_value = distribution.ppf(np.linspace(0.25, 0.75, 2001)).mean()
    coverage = measure_coverage(
        lambda generator: compute_interquartile_mean(
            distribution.rvs(seed_count, random_state=generator)
        ),
        true_value,
        trial_count=200,
    )
    assert 0.88 <= coverage <= 0.99


def test_t_interval_three_normal_seeds_covers_true_mean():
    coverage = measure_coverage(lambda generator: compute_t_interval(generator.normal(size=3)), 0)
    assert 0.93 <= coverage <= 0.97


def test_get_return_limits_user_environment_is_unlimited():
    assert get_return_limits("referential", "agent") == (0, 1)
    assert get_return_limits("simple_tag", "adversary") == (0, np.inf)
    assert get_return_limits("CartPole-v1", "agent") == UNLIMITED
